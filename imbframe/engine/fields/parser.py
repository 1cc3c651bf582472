"""The parsing of a batch of records into ids and feature rows."""

from bisect import bisect_left
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.fields.batch import Batch, Faults
from imbframe.engine.fields.schema import Schema
from imbframe.values.columns import listed

NO_VALUE = "it has no value for any feature"
_LONGEST_ID = 1000


def read_ids(batch: Batch, name: str) -> tuple[list[Any], Faults]:
    ids = listed(batch.values(name))
    kinds = set(map(type, ids))
    if kinds <= {int, float, type(None)} or (kinds == {str} and max(map(len, ids)) <= _LONGEST_ID):
        return ids, {}
    return ids, {
        row: f"{name}: {brief(value)} is not a number or text of up to {_LONGEST_ID:,} characters"
        for row, value in enumerate(ids)
        if isinstance(value, dict | list) or len(str(value)) > _LONGEST_ID
    }


class Parsed(NamedTuple):
    """Consecutive records of a batch.

    Attributes:
        records: All of them.
        start: The index in the batch of the first.
        indices: The indices in the batch of those that can be used.
        X: The features of those.
        is_empty: Which of all have no value for any field.
        unreadable: The fields of which some value was taken as missing.
    """

    records: Batch
    start: int
    indices: Ints
    X: Floats
    is_empty: Bools
    unreadable: list[str]


class BatchParser:
    """A cursor over a batch, which parses the remaining records again if the schema changes.

    Attributes:
        next_index: That of the next record.
        rejected: Why each of some records cannot be used. Complete once all have been taken.
    """

    def __init__(self, batch: Batch, schema: Schema) -> None:
        self.batch, self._schema = batch, schema
        self.ids, self.rejected = read_ids(batch, schema.settings.id)
        self.next_index = 0
        self._layout: object = None  # that of the schema when the records were last parsed

    @property
    def remaining(self) -> int:
        return len(self.batch) - self.next_index

    def usable(self) -> Bools:
        """Which of the remaining records can be used."""
        self._parse_remaining()
        return self._usable[self.next_index :]

    def empty(self) -> Bools:
        """Which of the remaining records have no value for any field."""
        self._parse_remaining()
        return self._encoded.is_empty[self.next_index - self._first :]

    def take(self, count: int) -> Parsed:
        """Move past `count` records."""
        start, usable, is_empty = self.next_index, self.usable()[:count], self.empty()[:count]
        self.next_index += len(usable)
        unreadable = []
        for name, rows in self._encoded.unreadable.items():
            low, high = (bisect_left(rows, at - self._first) for at in (start, self.next_index))
            if high > low:
                self._schema.unreadable[name] += high - low
                unreadable.append(name)
                self._explain(name, [self._first + row for row in rows[low:high]])
        for index in (start + np.flatnonzero(~usable)).tolist():
            self.rejected.setdefault(index, NO_VALUE)
        indices = start + np.flatnonzero(usable)
        X = self._encoded.X.take(indices - self._first, axis=0)
        return Parsed(self.batch[start : self.next_index], start, indices, X, is_empty, unreadable)

    def _explain(self, name: str, indices: list[int]) -> None:
        """Name an unreadable value as the reason for each record that has no other."""
        if rejected := [i for i in indices if not self._usable[i] and i not in self.rejected]:
            values, kind = listed(self.batch.values(name)), self._schema.kinds.get(name, "value")
            self.rejected |= {i: f"{name}: {brief(values[i])} is not a {kind}" for i in rejected}

    def _parse_remaining(self) -> None:
        if self._layout is not self._schema.layout:
            self._layout, self._first = self._schema.layout, self.next_index
            self._encoded = self._schema.encode(self.batch[self._first :])
            self._usable = np.ones(len(self.batch), bool)
            if self._schema.fields:
                self._usable[self._first :] = ~self._encoded.is_empty
            self._usable.put(list(self.rejected), False)
