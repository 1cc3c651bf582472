"""Encodes categorical features as a bounded number of codes, however many values they take."""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel

MISSING, OTHER = 0, 1  # the reserved codes: for NaN, and for a value without a code of its own
_DECAY = 0.9  # each value's count is multiplied by this at every chunk


class Categories:
    """An ordinal encoder that keeps codes for each feature's most frequent recent values.

    Codes are below `slots`. All other values share the code `OTHER`.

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
        """Return the code of each value in `X` (rows, features)."""
        return _look_up(self.values, np.ascontiguousarray(X))

    def learn(self, X: Floats) -> None:
        """Count a chunk. A new value takes a free code, or evicts one under half as frequent."""
        self.counts *= _DECAY
        ordered = X.T.copy()
        ordered.sort()
        _update_counts(self.values, self.counts, ordered)

    def get_state(self) -> dict[str, Any]:
        return {"values": self.values.copy(), "counts": self.counts.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        if not state["values"].shape == state["counts"].shape == self.values.shape:
            raise ValueError("the state is of other categorical features")
        self.values, self.counts = state["values"].copy(), state["counts"].copy()


@kernel
def _look_up(values: Floats, X: Floats) -> Ints:
    codes, column, found = np.empty(X.shape, np.int64), np.empty(len(X)), np.empty(len(X), np.int64)
    for j in range(X.shape[1]):
        for i in range(len(X)):
            column[i], found[i] = X[i, j], 0
        for slot in range(OTHER + 1, values.shape[1]):
            value = values[j, slot]
            for i in range(len(X) if value == value else 0):
                found[i] += (slot - found[i]) * (column[i] == value)
        for i in range(len(X)):
            codes[i, j] = max(found[i], OTHER if column[i] == column[i] else MISSING)
    return codes


@kernel
def _update_counts(values: Floats, counts: Floats, ordered: Floats) -> None:
    """Add a chunk's counts, and assign codes to new values. `ordered` is sorted by feature."""
    seen, sizes = np.empty(ordered.shape[1]), np.empty(ordered.shape[1], np.int64)
    for j in range(len(ordered)):
        distinct = 0
        for value in ordered[j]:
            if distinct and value == seen[distinct - 1]:
                sizes[distinct - 1] += 1
            elif value == value:
                seen[distinct], sizes[distinct] = value, 1
                distinct += 1
        for slot in range(OTHER + 1, values.shape[1]):
            for k in range(distinct):
                if seen[k] == values[j, slot]:
                    counts[j, slot], sizes[k] = counts[j, slot] + sizes[k], 0
        while distinct:
            commonest = np.argmax(sizes[:distinct])
            rarest = OTHER + 1 + np.argmin(counts[j, OTHER + 1 :])
            # A value seen once may be an identifier, and evicts nothing.
            if sizes[commonest] <= (max(1.0, 2 * counts[j, rarest]) if counts[j, rarest] else 0):
                break
            values[j, rarest], counts[j, rarest] = seen[commonest], sizes[commonest]
            sizes[commonest] = 0
