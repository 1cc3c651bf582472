"""A file as the engine's batches, and its columns as the fields that the settings name."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from imbframe.engine.fields.batch import Columns
from imbframe.engine.fields.event_time import FileClock, time_field
from imbframe.engine.fields.inference import infer_fields
from imbframe.engine.fields.rules import FieldRules
from imbframe.engine.quiet import quiet_engine
from imbframe.engine.settings import EngineSettings
from imbframe.errors import UserError, listing, suggest
from imbframe.io.envelopes import unwrap
from imbframe.io.tables import Table, TableOptions
from imbframe.values.column_statistics import SAMPLE_ROWS, ColumnStatistics
from imbframe.values.columns import columns_of
from imbframe.values.parser import Kind, Parser

log = logging.getLogger(__name__)

_PANDAS_INDEX = re.compile(r"Unnamed: 0|__index_level_0__")


def table_options(
    settings: EngineSettings,
    format: str | None,
    delimiter: str | None,
    decimal: str | None,
    header: bool | None,
    date_order: str | None,
    encoding: str | None,
) -> TableOptions:
    """The flags for a file. The settings give the decimal mark and date order that they do not."""
    decimal = decimal or settings.features.decimal
    date_order = date_order or settings.features.date_order
    return TableOptions(format, delimiter, decimal, header, date_order, encoding)  # type: ignore[arg-type]


class FileSource:
    """A table's records, without the envelopes that the daemon would take off too.

    Attributes:
        first: The first batch, which has no rows if the file has none.
        batches: All of them, to be read once.
    """

    def __init__(self, table: Table, settings: EngineSettings) -> None:
        self._table, self._settings = table, settings
        rest = filter(None, map(self._unwrapped, map(Columns, table.batches(SAMPLE_ROWS))))
        self.first = next(rest, Columns({name: [] for name in table.columns}))
        self.batches: Iterator[Columns] = chain([self.first], rest)

    def fitted_settings(self) -> EngineSettings:
        """The settings, with the file's own names for their fields, and its declared types."""
        settings = self._settings
        label, rules = self.label_column(), settings.features
        nominal = dict.fromkeys(sorted(self._table.categorical - {label}), "category")
        indexes = [name for name in self.index_columns() if name not in (*rules.types, label)]
        for name in indexes:
            log.info("%s only numbers the rows, so it is no feature.", name)
        changes = {"types": nominal | rules.types, "exclude": rules.exclude + indexes}
        names = {"label": label, "id": self.find_column(settings.id) or settings.id}
        if settings.time:
            names["time"] = self.column(settings.time, "the time with --time")
        entities = {"entity": list(map(self.entity_column, settings.entity))}
        return settings.model_copy(
            update=names | entities | {"features": rules.model_copy(update=changes)}
        )

    def find_column(self, name: str) -> str | None:
        """The file's name for a field: a nested one's, or a column's in any letter case."""
        if any(value is not None for value in self.first.values(name)):
            return name
        alike = [column for column in self.first.names if column.casefold() == name.casefold()]
        return name if name in alike else alike[0] if len(alike) == 1 else None

    def label_column(self) -> str:
        """The one in the settings or, by default, the one that the format marks as the class."""
        name, is_default = self._settings.label, "label" not in self._settings.model_fields_set
        if found := self.find_column(name) or (self._table.label if is_default else None):
            return found
        raise self._no_column(name, "the class with --label")

    def column(self, name: str, remedy: str) -> str:
        """The file's name for a column that must be there."""
        if found := self.find_column(name):
            return found
        raise self._no_column(name, remedy)

    def entity_column(self, name: str) -> str:
        if "*" in name:
            return self.find_column(name) or name
        return self.column(name, "an entity with --entity")

    def parser(self, name: str, kind: Kind) -> Parser:
        """One that reads a column as this kind, by what the first rows and the settings show."""
        known = self._table.parsers.get(name, FieldRules(self._settings).given)
        return ColumnStatistics.of(self.first.values(name)).parser(kind, known)

    def amount_column(self, name: str) -> tuple[str, Parser]:
        parser = self.parser(name := self.column(name, "the amount with --amount"), "number")
        (numbers,), unreadable = parser.encode(self.first.values(name))
        if len(unreadable) > np.count_nonzero(~np.isnan(numbers)):
            raise UserError(
                f"The column {name!r} holds no numbers. Name one that does with --amount."
            )
        return name, parser

    def clock(self, settings: EngineSettings) -> FileClock | None:
        """The event time that the engine will choose from the first rows, if there is one."""
        rules, name = FieldRules(settings), settings.time
        with suppress(ValueError), quiet_engine():  # the engine will report what is wrong
            records = list(map(rules.features, self.first[: settings.chunk].records()))
            name = time_field(records, rules, infer_fields(records, rules, {}).parsers)
        if not name:
            return None
        parser = self.parser(name, "timestamp")
        if np.isnan(parser.seconds(self.first.values(name))).all():
            raise UserError(
                f"The column {name!r} holds no timestamps. Name one that does with --time."
            )
        return FileClock(name, parser)

    def index_columns(self) -> list[str]:
        """Those that pandas writes for an unnamed index of row numbers, in whatever order."""
        unnamed = ["column1"] if self._table.label is None else []
        return [
            name
            for name in (*unnamed, *filter(_PANDAS_INDEX.fullmatch, self.first.names))
            if getattr(self.first.values(name), "dtype", None) == np.int64
        ]

    def _no_column(self, name: str, remedy: str) -> UserError:
        return UserError(
            f"No column is named {name!r}.{suggest(name, self.first.names)} Name {remedy}. "
            f"The columns are {listing(self.first.names)}."
        )

    def _unwrapped(self, batch: Columns) -> Columns:
        if not (unwrapped := unwrap(batch, self._settings)):
            return batch
        for reason in unwrapped.faults.values():
            raise UserError(f"A row cannot be read: {reason}.")
        return Columns(columns_of([*unwrapped.records.values()]))
