"""Matches the field names in the settings to the columns of a file."""

from imbframe.engine.fields.batch import Columns
from imbframe.engine.settings import EngineSettings
from imbframe.errors import UserError, suggest
from imbframe.io.tables import Table


def find_column(table: Table, first: Columns, name: str) -> str | None:
    """Return the file's name for the field `name`, or None if it has no such field.

    `name` may be a nested field of the `first` batch. Otherwise it is matched to a column, ignoring
    letter case if there is no exact match.
    """
    if any(value is not None for value in first.values(name)):
        return name
    names = table.columns
    alike = [column for column in names if column.casefold() == name.casefold()]
    return name if name in names else alike[0] if len(alike) == 1 else None


def label_column(table: Table, first: Columns, settings: EngineSettings) -> str:
    """Return the label column: the one in the settings or, by default, the format's class."""
    name, is_default = settings.label, "label" not in settings.model_fields_set
    if found := find_column(table, first, name) or (table.label if is_default else None):
        return found
    more = f" and {len(table.columns) - 40} more" if len(table.columns) > 40 else ""
    raise UserError(
        f"No column is named {name!r}.{suggest(name, table.columns)} Name the class with --label. "
        f"The columns are {', '.join(table.columns[:40])}{more}."
    )
