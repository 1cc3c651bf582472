"""What the columns of `Rows.derived` hold, which has changed as features came and went."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Floats, Ints, Singles, kernel
from imbframe.engine.rows import Rows

_VERSIONS = 64  # that are kept. A row from before those has no derived features any more


class DerivedColumns:
    """The names of the columns, in each version, and the record number from which that holds."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self._starts: list[int] = list(state["starts"]) if state else [0]
        self._names: list[list[str]] = list(state["names"]) if state else [[]]
        self._maps: dict[tuple[str, ...], Ints] = {}

    @property
    def names(self) -> list[str]:
        return self._names[-1]

    def set_names(self, names: list[str], start: int) -> None:
        """Those of the records from this number on."""
        if names != self.names:
            kept = slice(1 - _VERSIONS, -1 if start == self._starts[-1] else None)
            self._starts, self._names = [*self._starts[kept], start], [*self._names[kept], names]
            self._maps = {}

    def beside(self, X: Floats, rows: Rows, names: Sequence[str]) -> Floats:
        """`X`, then these features of the rows, which are missing where they were not built."""
        if not names:
            return X
        if (wanted := tuple(names)) not in self._maps:
            places = [{name: j for j, name in enumerate(own)} for own in [[], *self._names]]
            self._maps = dict([*self._maps.items()][-1:])
            self._maps[wanted] = np.array([[own.get(n, -1) for n in names] for own in places])
        versions = np.searchsorted(self._starts, rows.numbers, "right")
        return _beside(X, np.ascontiguousarray(rows.derived), self._maps[wanted], versions)

    def get_state(self) -> dict[str, Any]:
        return {"starts": list(self._starts), "names": list(self._names)}


@kernel
def _beside(X: Floats, derived: Singles, maps: Ints, versions: Ints) -> Floats:
    out = np.empty((len(X), X.shape[1] + maps.shape[1]))
    for i in range(len(X)):
        for j in range(X.shape[1]):
            out[i, j] = X[i, j]
        for j, column in enumerate(maps[versions[i]]):
            is_there = 0 <= column < derived.shape[1]
            out[i, X.shape[1] + j] = derived[i, np.uint64(column)] if is_there else np.nan
    return out


@kernel
def copy_columns(
    result: NDArray[Any], columns: Ints, rows: Ints, derived: Singles, first: int
) -> None:
    """Copy these columns of a group's result to those from `first` on. A row of −1 is skipped."""
    for i, row in enumerate(rows):
        if row >= 0:
            target = derived[row, first:]
            for j, column in enumerate(columns):
                value = result[i, np.uint64(column)]
                target[j] = value if abs(value) <= 1e30 else np.nan
