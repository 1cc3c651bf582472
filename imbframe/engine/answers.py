"""What the engine gives back for a batch, and the checks that come before any answer."""

from dataclasses import dataclass, field
from reprlib import repr as brief
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.batch import Batch, listed
from imbframe.engine.fields.values import Faults

_LONGEST_ID = 1000


@dataclass(frozen=True)
class Answers:
    """One version's answers to some rows of a batch."""

    rows: Ints  # ascending
    said: Floats  # the code of the answer, then the probabilities; no more columns if it had none
    labels: list[Any]  # by code
    version: int

    @property
    def is_null(self) -> bool:
        return self.said.shape[1] == 1

    def own(self, items: list[Any]) -> list[Any]:
        """Those that belong to its rows, of items for the whole batch."""
        if len(self.rows) and self.rows[-1] - self.rows[0] == len(self.rows) - 1:
            return items[self.rows[0] : self.rows[-1] + 1]
        return [items[row] for row in self.rows.tolist()]


@dataclass
class Outcome:
    """Each row of the batch is in exactly one of `answers`, or in `rejected` with its reason."""

    ids: list[Any]
    rejected: Faults
    answers: list[Answers] = field(default_factory=list)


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


def usable(start: int, stop: int, faults: Faults) -> Ints:
    rows = np.arange(start, stop)
    return rows[~np.isin(rows, list(faults))] if faults else rows
