"""Finite, scaled, one-hot floats from rows with categories, missing values and extreme values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.preprocessing.categories import Categories

_MOST_SLOTS, _FEWEST_SLOTS, _ONE_HOT_COLUMNS = 32, 8, 1024
_SAMPLE_ROWS, _RENEWAL = 512, 8  # once the sample is full, every 8th row enters it
_LINEAR, _LIMIT = 3.0, 10.0  # in spreads: values grow by their logarithm from one to the other
_SHIFTED, _RESIZED = 2.0, 4.0  # a shift in spreads, and a factor of the spread, that rescale


class FeatureEncoder:
    """An encoder for learners that take only numbers: numeric columns first, then one-hot ones.

    A number becomes its distance from the median, in robust standard deviations, and a missing one
    becomes 0. The scaling stays fixed, as an incremental learner needs, until a feature has moved
    far from it.

    >>> encoder = FeatureEncoder(np.array([False, True]))
    >>> encoder.learn(np.array([[10.0, 7.0], [20.0, 7.0], [30.0, 8.0]]))
    >>> encoder.transform(np.array([[35.0, 7.0], [1e308, 8.0], [np.nan, np.nan]]))[:, :5]
    array([[ 1.5,  0. ,  0. ,  1. ,  0. ],
           [10. ,  0. ,  0. ,  0. ,  1. ],
           [ 0. ,  1. ,  0. ,  0. ,  0. ]])
    """

    def __init__(self, categorical: Bools) -> None:
        mask = np.asarray(categorical, dtype=bool)
        self._numeric, self._nominal = np.flatnonzero(~mask), np.flatnonzero(mask)
        slots = _ONE_HOT_COLUMNS // max(len(self._nominal), 1)
        slots = min(max(slots, _FEWEST_SLOTS), _MOST_SLOTS)
        self.width = len(self._numeric) + slots * len(self._nominal)
        self._categories = Categories(len(self._nominal), slots)
        self._sample = np.full((len(self._numeric), _SAMPLE_ROWS), np.nan)  # a ring of recent rows
        self._scaling = np.zeros((2, len(self._numeric)))  # centres and spreads; 0 is no spread yet
        self._rows = self._sampled = 0

    def learn(self, X: Floats) -> None:
        """Take a chunk into account, before it is transformed."""
        if len(self._nominal):
            self._categories.learn(X[:, self._nominal])
        room = max(_SAMPLE_ROWS - self._sampled, 0)
        if room:
            rows = np.linspace(0, len(X) - 1, min(room, len(X))).astype(np.int64)
        else:
            rows = np.arange(-self._rows % _RENEWAL, len(X), _RENEWAL)
        self._rows += len(X)
        _add_to_sample(
            self._sample, self._sampled, np.ascontiguousarray(X, np.float64), rows, self._numeric
        )
        self._sampled += len(rows)
        _rescale(self._scaling, np.sort(self._sample, axis=1), room > 0)

    def transform(self, X: Floats, dtype: type[Any] = np.float64) -> NDArray[Any]:
        """(rows, `width`) floats between −10 and 10. A row's do not depend on the other rows."""
        Z = (np.zeros if len(self._nominal) else np.empty)((len(X), self.width), dtype)
        _scale(np.ascontiguousarray(X, dtype=np.float64), self._numeric, self._scaling, Z)
        if len(self._nominal):
            codes = self._categories.codes(X.take(self._nominal, axis=1))
            _one_hot(Z, len(self._numeric), self._categories.slots, codes)
        return Z

    def get_state(self, *, serving_only: bool = False) -> dict[str, Any]:
        return {
            "categories": self._categories.get_state(),
            "sample": self._sample[:, : 0 if serving_only else None].copy(),
            "scaling": self._scaling.copy(),
            "rows": self._rows,
            "sampled": self._sampled,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._categories.set_state(state["categories"])
        if (len(state["sample"]), state["scaling"].shape) != (
            len(self._sample),
            self._scaling.shape,
        ):
            raise ValueError("the state is of other features")
        self._sample[:, : state["sample"].shape[1]] = state["sample"]
        self._scaling = state["scaling"].copy()
        self._rows, self._sampled = state["rows"], state["sampled"]


@kernel
def _add_to_sample(sample: Floats, sampled: int, X: Floats, rows: Ints, columns: Ints) -> None:
    for j, column in enumerate(columns):
        for i, row in enumerate(rows):
            sample[j, (sampled + i) % _SAMPLE_ROWS] = X[row, column]


@kernel
def _one_hot(Z: Floats, start: int, slots: int, codes: Ints) -> None:
    for i in range(len(codes)):
        for j in range(codes.shape[1]):
            Z[i, start + j * slots + codes[i, j]] = 1


@kernel
def _rescale(scaling: Floats, ordered: Floats, is_warming_up: bool) -> None:
    """Measure each feature's sorted sample, and adopt the result where the old one is far off.

    The spread is the distance from the median that holds 68% of the values which differ from it:
    σ for a normal feature, 1 for a flag however rare. All is halved, so that no distance overflows.
    """
    for j in range(len(ordered)):
        values, size = ordered[j], ordered.shape[1]
        while size and np.isnan(values[size - 1]):
            size -= 1
        if size == 0:
            continue
        centre, differing = values[size // 2] / 2, 0
        for i in range(size):
            differing += values[i] / 2 != centre
        low, high, spread = 0, size - 1, 0.0
        for _ in range(int(0.32 * differing) + 1):  # drop the farthest, from either end
            below, above = centre - values[low] / 2, values[high] / 2 - centre
            spread = max(below, above)
            low, high = (low + 1, high) if below > above else (low, high - 1)
        old = scaling[1, j]
        shifted = abs(centre - scaling[0, j]) / _SHIFTED > max(old, spread)
        resized = differing >= 16 and not old / _RESIZED <= spread <= old * _RESIZED
        if is_warming_up or old == 0 or (spread > 0 and shifted) or resized:
            scaling[0, j], scaling[1, j] = centre, spread


@kernel
def _scale(X: Floats, columns: Ints, scaling: Floats, Z: Floats) -> None:
    for i in range(len(X)):
        for j in range(len(columns)):
            z = (X[i, np.uint64(columns[j])] / 2 - scaling[0, j]) / scaling[1, j]
            if not abs(z) <= _LINEAR:
                far = min(_LINEAR + np.log1p(abs(z) - _LINEAR), _LIMIT)
                z = 0.0 if np.isnan(z) or scaling[1, j] == 0 else np.copysign(far, z)
            Z[i, j] = z
