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
from imbframe.engine.fields.layout import UNNAMED, Feature, Layout
from imbframe.engine.fields.rules import FieldRules
from imbframe.engine.settings import EngineSettings
from imbframe.values.categories import category_text
from imbframe.values.columns import Column, listed
from imbframe.values.entities import EntityHasher
from imbframe.values.parser import Parser
from imbframe.values.tokens import LONGEST_TEXT, TOKEN_COLUMNS, pack_tokens

_LARGEST = 1e30  # so that a square, or a cast to single precision, stays finite

Status = Literal["live", "retired", "retyped"]


@dataclass
class Field:
    """A field under one type. One that is no longer live is still read, for the models that use it.

    Attributes:
        columns: Its places in a row, as `_column_names` lists them.
        since: The number of the first record that it was read from.
        status: "retired" once it has stopped coming; "retyped" once it has another type.
    """

    name: str
    parser: Parser
    columns: list[int]
    since: int = 0
    status: Status = "live"

    @property
    def has_seconds(self) -> bool:
        """Whether it is a timestamp with a column for its Unix time, which format 1 lacks."""
        return self.parser.kind == "timestamp" and len(self.columns) > len(self.parser.suffixes)

    @property
    def features(self) -> list[Feature]:
        """One for each of its columns."""
        is_category = self.parser.kind == "category"
        suffixes = _column_names(self.parser)[: len(self.columns)]
        return [UNNAMED if part is None else (self.name + part, is_category) for part in suffixes]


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
        presets: The parsers that these fields get, in place of inferred ones of the same type.
    """

    def __init__(self, settings: EngineSettings, entity_key: bytes = b"") -> None:
        self.settings, self.rules = settings, FieldRules(settings)
        self.hasher = EntityHasher(entity_key)
        self.fields: list[Field] = []
        self.unreadable: Counter[str] = Counter()
        self.presets: dict[str, Parser] = {}
        self.refresh()

    @property
    def kinds(self) -> dict[str, Any]:
        """The type of each live field."""
        return {field.name: field.parser.kind for field in self.fields if field.status == "live"}

    @property
    def current_fields(self) -> list[Field]:
        """The fields, each under its latest type alone."""
        return [field for field in self.fields if field.status != "retyped"]

    def add(self, parsers: dict[str, Parser], since: int) -> None:
        """Make these fields live, with these parsers. Any other type of theirs is superseded."""
        presets = {
            n: p for n, p in self.presets.items() if n in parsers and p.kind == parsers[n].kind
        }
        parsers = parsers | presets
        for field in (field for field in [*self.fields] if field.name in parsers):
            is_same = field.parser.kind == parsers[field.name].kind
            field.status = "live" if is_same else "retyped"
        known = self.kinds
        taken = {column for field in self.fields for column in field.columns}
        free = (column for column in count() if column not in taken)
        # Sorted, so that the order of a file's columns or of a message's keys does not matter.
        self.fields = self.fields + [
            Field(name, parser, list(islice(free, len(_column_names(parser)))), since)
            for name, parser in sorted(parsers.items())
            if name not in known
        ]
        self.refresh()

    def refresh(self) -> None:
        """Bring the layout up to date with the fields."""
        width = max((max(field.columns) + 1 for field in self.fields), default=0)
        layout = Layout([UNNAMED] * width, np.zeros(width, bool), np.zeros(width, np.int64))
        for field in self.fields:
            layout.is_live[field.columns] = field.status == "live"
            layout.since[field.columns] = field.since
            for column, feature in zip(field.columns, field.features, strict=True):
                layout.features[column] = feature
        others = {field.name for field in self.fields if field.parser.kind != "number"}
        self.numeric = frozenset(n for n in self.kinds if "." not in n and n not in others)
        self._free = sorted(set(range(width)).difference(*(f.columns for f in self.fields)))
        self.layout = layout

    def encode(self, batch: Batch) -> EncodedBatch:
        columns = np.empty((len(self.layout.features), len(batch)))
        columns[self._free] = np.nan
        unreadable = {}
        for field in self.fields:
            features, rows = self._encode_field(field.parser, batch.values(field.name))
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

    def _encode_field(self, parser: Parser, values: Column) -> tuple[Floats, list[int]]:
        if parser.kind == "entity":
            return self.hasher.encode(listed(values))
        return _encode_text(listed(values)) if parser.kind == "text" else parser.encode(values)


def _column_names(parser: Parser) -> tuple[str | None, ...]:
    """What follows a field's name in that of each column. None marks one for feature builders.

    Those hold the halves of an entity's hash, a text's tokens, and a timestamp's seconds.
    """
    others = {"entity": (None, None), "text": (":length", *[None] * TOKEN_COLUMNS)}
    if parser.kind == "timestamp":
        return *parser.suffixes, None
    return others.get(str(parser.kind), parser.suffixes)


def _encode_text(values: list[Any]) -> tuple[Floats, list[int]]:
    unreadable = [row for row, value in enumerate(values) if isinstance(value, dict | list)]
    texts = [v.strip() if isinstance(v, str) else category_text(v) for v in values]
    for row in unreadable:
        texts[row] = ""
    lengths = np.minimum(np.fromiter(map(len, texts), np.float64, len(texts)), LONGEST_TEXT)
    return np.where(lengths > 0, np.vstack([lengths, pack_tokens(texts)]), np.nan), unreadable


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
