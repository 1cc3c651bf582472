"""The schema: the fields that are features, their parsers, and their encoding as rows of floats.

A row keeps each value as it came: a number as itself, a category as a number that stands for it,
NaN for what is missing. So it stays valid however the models' own encodings move.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from imbframe.compiled import Bools, Floats, kernel
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.layout import Feature, Layout
from imbframe.engine.fields.rules import FieldRules
from imbframe.engine.settings import EngineSettings
from imbframe.values.parser import Parser

_LARGEST = 1e30  # so that a square, or a cast to single precision, stays finite

Status = Literal["live", "retired", "retyped"]


@dataclass
class Field:
    """A field under one type. One that is no longer live is still read, for the models that use it.

    Attributes:
        columns: Its places in a row, of which a timestamp has two.
        since: The number of the first record that it was read from.
        status: "retired" once it has stopped coming; "retyped" once it has another type.
    """

    name: str
    parser: Parser
    columns: list[int]
    since: int = 0
    status: Status = "live"

    @property
    def features(self) -> list[Feature]:
        return [(self.name + part, self.parser.kind == "category") for part in self.parser.suffixes]


class EncodedBatch(NamedTuple):
    """Records as rows.

    Attributes:
        is_empty: Which have no value for any field.
        unreadable: By field, the rows whose values were taken as missing, ascending.
    """

    X: Floats
    is_empty: Bools
    unreadable: dict[str, list[int]]


class Schema:
    """The fields that are read. `SchemaMonitor` changes them.

    Attributes:
        layout: Replaced by `refresh`, so that a change shows in its identity.
        numeric: The fields at a record's top level that hold only numbers.
        unreadable: By field, how many values were taken as missing.
    """

    def __init__(self, settings: EngineSettings) -> None:
        self.settings, self.rules = settings, FieldRules(settings)
        self.fields: list[Field] = []
        self.unreadable: Counter[str] = Counter()
        self.refresh()

    @property
    def kinds(self) -> dict[str, Any]:
        """The type of each live field."""
        return {field.name: field.parser.kind for field in self.fields if field.status == "live"}

    def add(self, parsers: dict[str, Parser], since: int) -> None:
        """Make these fields live, with these parsers. Any other type of theirs is superseded."""
        parsers = dict(parsers)
        for field in (field for field in [*self.fields] if field.name in parsers):
            is_same = field.parser.kind == parsers[field.name].kind
            field.status = "live" if is_same else "retyped"
        known = self.kinds
        taken = {column for field in self.fields for column in field.columns}
        free = (column for column in count() if column not in taken)
        # Sorted, so that the order of a file's columns or of a message's keys does not matter.
        self.fields = self.fields + [
            Field(name, parser, list(islice(free, len(parser.suffixes))), since)
            for name, parser in sorted(parsers.items())
            if name not in known
        ]
        self.refresh()

    def refresh(self) -> None:
        """Bring the layout up to date with the fields."""
        width = max((max(field.columns) + 1 for field in self.fields), default=0)
        layout = Layout([("", False)] * width, np.zeros(width, bool), np.zeros(width, np.int64))
        for field in self.fields:
            layout.is_live[field.columns] = field.status == "live"
            layout.since[field.columns] = field.since
            for column, feature in zip(field.columns, field.features, strict=True):
                layout.features[column] = feature
        others = {field.name for field in self.fields if field.parser.kind != "number"}
        self.numeric = frozenset(n for n in self.kinds if "." not in n and n not in others)
        self.layout = layout

    def encode(self, batch: Batch) -> EncodedBatch:
        columns = np.empty((len(self.layout.features), len(batch)))
        columns[[not name for name, _ in self.layout.features]] = np.nan
        unreadable = {}
        for field in self.fields:
            features, rows = field.parser.encode(batch.values(field.name))
            for index, column in enumerate(field.columns):
                columns[column] = features[index]
            if rows and field.status != "retyped":
                unreadable[field.name] = rows
        return EncodedBatch(*_transpose(columns), unreadable)

    def get_state(self) -> list[Any]:
        return msgspec.to_builtins(self.fields)

    def set_state(self, state: list[Any]) -> None:
        """A field that the settings now rule out is dropped, so models find it always missing."""
        fields = msgspec.convert(state, list[Field])
        self.fields = [field for field in fields if self.rules.is_feature(field.name)]
        self.refresh()


@kernel
def _transpose(columns: Floats) -> tuple[Floats, Bools]:
    """Rows from columns, with infinities as missing; and which rows are wholly missing."""
    width, size = columns.shape
    X, empty = np.empty((size, width)), np.empty(size, dtype=np.bool_)
    for start in range(0, width, 8):  # a cache line of each row at a time
        for i in range(size):
            for j in range(start, min(start + 8, width)):
                X[i, np.uint64(j)] = columns[np.uint64(j), i]
    for i in range(size):
        present = 0
        for j in range(width):
            value, finite = X[i, j], abs(X[i, j]) < np.inf
            value = _LARGEST if value > _LARGEST else -_LARGEST if value < -_LARGEST else value
            X[i, j], present = value if finite else np.nan, present + finite
        empty[i] = present == 0
    return X, empty
