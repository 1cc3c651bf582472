"""The parsing of a batch of records into ids and feature rows."""

import logging
from reprlib import repr as brief
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.fields.batch import Batch, listed
from imbframe.engine.fields.schema import Schema
from imbframe.engine.fields.values import Faults

log = logging.getLogger(__name__)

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


class BatchParser:
    """A cursor over a batch, which parses the remaining records again if the schema grows.

    Args:
        lenient: Whether an unreadable value counts as missing, rather than rejecting its record.

    Attributes:
        next_index: That of the next record.
        rejected: Why each of some records cannot be used. Complete once all have been taken.
    """

    def __init__(self, batch: Batch, schema: Schema, *, lenient: bool = False) -> None:
        self.batch, self._schema, self._lenient = batch, schema, lenient
        self.ids, self.rejected = read_ids(batch, schema.settings.id)
        self.next_index = 0
        self._fields: object = None  # those of the schema when the records were last parsed

    @property
    def remaining(self) -> int:
        return len(self.batch) - self.next_index

    def usable(self) -> Bools:
        """Which of the remaining records can be used."""
        if self._fields is not self._schema.fields:
            self._parse_remaining()
        return self._usable[self.next_index :]

    def take(self, count: int) -> tuple[Ints, Floats]:
        """Move past `count` records. Returns the usable ones' indices, and their features."""
        start, usable = self.next_index, self.usable()[:count]
        self.next_index += len(usable)
        for index in (start + np.flatnonzero(~usable)).tolist():
            self.rejected[index] = self._faults.get(index) or self.rejected[index]
        indices = start + np.flatnonzero(usable)
        return indices, self._X.take(indices - self._first, axis=0)

    def _parse_remaining(self) -> None:
        self._fields, self._first = self._schema.fields, self.next_index
        self._X, faults = self._schema.encode(self.batch[self.next_index :])
        if faults and self._lenient:
            example = faults[min(faults)]
            log.warning("%d of the first records have faults (%s).", len(faults), example)
        self._faults = {} if self._lenient else {self._first + i: faults[i] for i in faults}
        self._usable = np.ones(len(self.batch), bool)
        self._usable.put([*self.rejected, *self._faults], False)
