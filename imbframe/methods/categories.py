"""Bounded codes for categorical features, however many values they take."""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel

MISSING, OTHER = 0, 1  # the two codes that stand for no single value
_RETENTION = 0.9  # of a value's count, from one chunk to the next


class Categories:
    """Give each feature's commonest recent values a code below `slots`; the rest share `OTHER`.

    >>> table = Categories(features=1, slots=4)
    >>> table.learn(np.array([[7.0], [9.0], [9.0]]))
    >>> table.codes(np.array([[9.0], [7.0], [8.0], [np.nan]])).ravel()
    array([2, 3, 1, 0])
    """

    def __init__(self, features: int, slots: int) -> None:
        self.slots = slots
        self.values = np.full((features, slots), np.nan)
        self.counts = np.zeros((features, slots))

    def codes(self, X: Floats) -> Ints:
        """The code of each value in `X` (rows, features)."""
        return _look_up(self.values, np.ascontiguousarray(X))

    def learn(self, X: Floats) -> None:
        """Count a chunk. A new value takes a free code, or that of one less than half as common."""
        self.counts *= _RETENTION
        for column, values, counts in zip(X.T, self.values, self.counts, strict=True):
            seen, sizes = np.unique(column[~np.isnan(column)], return_counts=True)
            commonest = np.argsort(-sizes, kind="stable")
            _admit(values, counts, seen[commonest], sizes[commonest])

    def get_state(self) -> dict[str, Any]:
        return {"values": self.values.copy(), "counts": self.counts.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.values, self.counts = state["values"].copy(), state["counts"].copy()
        self.slots = self.values.shape[1]


@kernel
def _look_up(values: Floats, X: Floats) -> Ints:
    codes = np.empty(X.shape, dtype=np.int64)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            code = MISSING if np.isnan(X[i, j]) else OTHER
            for slot in range(values.shape[1]):  # no early exit, so that it vectorises
                code = max(code, slot if values[j, slot] == X[i, j] else 0)
            codes[i, j] = code
    return codes


@kernel
def _admit(values: Floats, counts: Floats, seen: Floats, sizes: Ints) -> None:
    known = np.zeros(len(seen), dtype=np.bool_)
    for i in range(len(seen)):
        for slot in range(OTHER + 1, len(values)):
            if values[slot] == seen[i]:
                counts[slot] += sizes[i]
                known[i] = True
    for i in range(len(seen)):
        if known[i]:
            continue
        rarest = OTHER + 1
        for slot in range(OTHER + 1, len(values)):
            if counts[slot] < counts[rarest]:
                rarest = slot
        # A value seen once may be an identifier, and evicts nothing.
        if counts[rarest] > 0 and sizes[i] <= max(1.0, 2 * counts[rarest]):
            return
        values[rarest], counts[rarest] = seen[i], sizes[i]
