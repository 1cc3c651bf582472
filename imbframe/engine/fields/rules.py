"""The settings' rules for fields: which may be features, and which have a declared type."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from imbframe.engine.fields.batch import MAX_FIELDS, leaves
from imbframe.engine.settings import EngineSettings, FieldChoice
from imbframe.values.cache import BoundedCache
from imbframe.values.parser import Kind, Parser

_LONGEST_NAME = 256
_MAX_VISITED = 4 * MAX_FIELDS  # values of a record, with those that are null or excluded


class FieldRules:
    """The rules of `[features]`, compiled.

    Attributes:
        given: The decimal mark and the date order that the settings give.
        types: The declared types, by name or pattern.
        infers_entities: Whether fields may be inferred to be entities or text. Not where nothing
            would derive features from them.
    """

    def __init__(self, settings: EngineSettings) -> None:
        self.settings, features = settings, settings.features
        self.infers_entities = False
        self.given = Parser(None, features.decimal, features.date_order)
        self._is_chosen, self._excluded = field_filter(features), pattern(features.exclude)
        self.types: dict[str, Kind] = features.types | dict.fromkeys(settings.entity, "entity")
        self._types = [(pattern([name]), kind) for name, kind in self.types.items()]
        self.is_feature = BoundedCache(self._is_feature).__getitem__

    def _is_feature(self, name: str) -> bool:
        return (
            name not in (self.settings.id, self.settings.label)
            and len(name) <= _LONGEST_NAME
            and self._is_chosen(name)
        )

    def declared(self, name: str) -> Kind | None:
        matching = (kind for names, kind in self._types if names.match(name))
        implied: Kind | None = "timestamp" if name == self.settings.time else None
        return self.types.get(name) or next(matching, implied)

    def features(self, record: dict[str, Any]) -> dict[str, Any]:
        """The record's scalars that may be features, by name. An excluded one's value is None.

        Raises `ValueError`, without reading all of it, if the record is past a limit.
        """
        found, count = {}, 0
        values = leaves(record, self._is_expanded)
        for name, value in islice(values, _MAX_VISITED):
            found[name] = value if value is not None and self.is_feature(name) else None
            if (count := count + (found[name] is not None)) > MAX_FIELDS:
                break
        if count > MAX_FIELDS or next(values, None):
            raise ValueError(
                f"it has more than {MAX_FIELDS:,} fields: choose among them in [features]"
            )
        return found

    def _is_expanded(self, name: str) -> bool:
        """Whether an object or list may hold a feature."""
        include = self.settings.features.include
        return self.is_feature(name) or (
            any("*" in other or other.startswith(f"{name}.") for other in include)
            and not self._excluded.match(name)
        )


def field_filter(choice: FieldChoice) -> Callable[[str], bool]:
    """What tells whether a field is included, and is not excluded."""
    included, excluded = pattern(choice.include or ["*"]), pattern(choice.exclude)
    return lambda name: bool(included.match(name)) and not excluded.match(name)


def pattern(names: Iterable[str]) -> re.Pattern[str]:
    """What matches these fields and those inside them. In a name, only `*` is special."""
    alternatives = [re.escape(name).replace(r"\*", ".*") for name in names]
    return re.compile(rf"(?s:{'|'.join(alternatives) or '(?!)'})(\.|\Z)")
