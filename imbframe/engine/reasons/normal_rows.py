"""A small sample of normal rows, against which an alert is explained."""

from functools import cached_property

import numpy as np

from imbframe.compiled import Bools, Floats, Ints

_ROWS, _ROWS_A_CHUNK = 128, 16


class NormalRows:
    """The latest rows of the class that is no alert, a few from each chunk.

    Only each column's own distribution is used. While it has no rows, all is typically missing.
    """

    def __init__(self, categorical: Bools, state: Floats | None = None) -> None:
        self._categorical = categorical
        self._X = np.empty((0, len(categorical))) if state is None else state

    def add(self, X: Floats, rows: Ints) -> None:
        count = min(max(_ROWS - len(self._X), _ROWS_A_CHUNK), len(rows))
        chosen = rows[np.arange(count) * len(rows) // max(count, 1)]
        self._X = np.concatenate([self._X, X[chosen]])[-_ROWS:]
        vars(self).pop("typical", None)

    @cached_property
    def typical(self) -> Floats:
        """Each number's median, with missing as highest, and each category's commonest value."""
        if not len(self._X):
            return np.full(len(self._categorical), np.nan)
        row: Floats = np.sort(self._X, axis=0)[len(self._X) // 2]
        for column in np.flatnonzero(self._categorical):
            values, counts = np.unique(self._X[:, column], return_counts=True)
            row[column] = values[counts.argmax()]
        return row

    def rarities(self, values: Floats, columns: Ints) -> Floats:
        """How unusual these columns' values are: from 0 at the median, to 1 beyond all rows."""
        X = self._X[:, columns]
        below, above = (values > X).sum(axis=0), (values < X).sum(axis=0)
        equal = np.where(np.isnan(values), np.isnan(X), values == X).sum(axis=0)
        as_extreme = equal + 2 * np.minimum(below, above) * ~self._categorical[columns]
        rarities: Floats = 1 - as_extreme / max(len(X), 1)
        return rarities

    def get_state(self, *, serving_only: bool) -> Floats:
        """With `serving_only`, each column is sorted, so that no record can be put together."""
        return np.sort(self._X, axis=0) if serving_only else self._X
