"""A bounded memory of a stream, in which old rows fade, slower where a class is rare."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval

from imbframe.compiled import Floats, Ints, inlined, kernel

WINDOW_CONSTRAINTS: dict[str, list[Any]] = {
    "window": [Interval(Integral, 1, None, closed="left")],
    "half_life": [Interval(Real, 0, None, closed="right")],
}
_ARRAYS = ("X", "y", "_weights", "_priorities", "_cuts")
_SLOWEST = 0.0005  # a class that is alone fades as if this share of the rows were of another
_NEGLIGIBLE = 0.01  # of a new row's weight


@inlined
def retention(rows: float, own: float, half_life: float, class_rows: float) -> float:
    """What remains of a class's past after `rows` rows of the stream, `own` of them of that class.

    A half-life takes both `half_life` rows of the stream and `class_rows` of the class.
    """
    return float(0.5 ** min(rows / half_life, own / class_rows))


@kernel
def fade(y: Ints, classes: int, half_life: float, class_rows: float) -> tuple[Floats, Floats]:
    """What remains, at the end of a chunk, of each class's past and of each of the chunk's rows.

    A majority class fades no faster than the others together. If its rows were the younger ones,
    any feature with a trend, such as a time stamp, would seem to tell the classes apart.
    """
    past, step, weights = np.zeros(classes), np.ones(classes), np.empty(len(y))
    for code in y:
        past[code] += 1
    for c in range(classes):
        pace = min(past[c], max(len(y) - past[c], _SLOWEST * len(y)))
        step[c] = retention(len(y), pace, half_life, class_rows) ** (1 / max(past[c], 1.0))
        past[c] = 1.0
    for i in range(len(y) - 1, -1, -1):
        weights[i] = past[y[i]]
        past[y[i]] *= step[y[i]]
    return past, weights


def sample_classes(y: Ints, most: int, rng: np.random.Generator) -> Ints:
    """Rows in their order, at most `most` of each class, spread evenly from a random start."""
    return _sample_classes(y, np.bincount(y), most, rng.random())


class Window:
    """A weighted sample of each class that stands for all its rows, each faded by its age.

    It is a priority sample: a row stays while its weight over a uniform draw is among the highest.

    >>> window, rng = Window(size=50, half_life=1000, class_rows=20), np.random.default_rng(0)
    >>> for _ in range(10):
    ...     window.add(np.zeros((1000, 1)), np.arange(1000) // 998, 2, rng)
    >>> np.bincount(window.y).tolist()
    [50, 20]
    """

    def __init__(self, size: int, half_life: float, class_rows: float) -> None:
        self.size, self.half_life, self.class_rows = size, float(half_life), float(class_rows)
        self.X, self.y = np.empty((0, 0)), np.empty(0, dtype=np.int64)
        self._weights, self._priorities = np.empty(0), np.empty(0)
        self._cuts = np.empty(0)  # of each class: the highest priority that was turned away

    def add(self, X: Floats, y: Ints, classes: int, rng: np.random.Generator) -> None:
        past, fresh = fade(y, classes, self.half_life, self.class_rows)
        cuts, held, ageing = np.zeros(classes), len(self.y), past[self.y]
        cuts[: len(self._cuts)] = self._cuts * past[: len(self._cuts)]
        weights = np.concatenate([self._weights * ageing, fresh])
        priorities = np.concatenate([self._priorities * ageing, fresh / (1 - rng.random(len(y)))])
        y = np.concatenate([self.y, y])
        room = max(self.size * 3 // max(classes, 3), 1)  # many classes share the room of three
        for c in np.flatnonzero(np.bincount(y) > room):
            cuts[c] = max(cuts[c], np.partition(priorities[y == c], -room - 1)[-room - 1])
        self._cuts = np.maximum(cuts, _NEGLIGIBLE)
        kept = np.flatnonzero(priorities > self._cuts[y])
        old = np.searchsorted(kept, held)
        rows = np.empty((len(kept), X.shape[1]), dtype=X.dtype)
        if old:
            self.X.take(kept[:old], axis=0, out=rows[:old], mode="clip")
        X.take(kept[old:] - held, axis=0, out=rows[old:], mode="clip")
        self.X, self.y = rows, y[kept]
        self._weights, self._priorities = weights[kept], priorities[kept]

    def weights(self, ratio: float) -> tuple[Floats, Floats]:
        """The rows' weights, and each class's total: the rows that it is statistically worth.

        The largest class is scaled down to at most `ratio` times the second largest.
        """
        weights, classes = np.maximum(self._weights, self._cuts[self.y]), len(self._cuts)
        sums = np.bincount(self.y, weights, classes) + 1e-12
        totals = sums**2 / (np.bincount(self.y, weights**2, classes) + 1e-12)
        if classes > 1:
            totals = np.minimum(totals, ratio * max(np.sort(totals)[-2], 1.0))
        return weights * (totals / sums)[self.y], totals

    def get_state(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name).copy() for name in _ARRAYS}

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name.lstrip("_")].copy() for name in _ARRAYS})


@kernel
def _sample_classes(y: Ints, sizes: Ints, most: int, start: float) -> Ints:
    rows, found = np.empty(len(y), dtype=np.int64), 0
    due = np.empty(len(sizes), dtype=np.int64)
    for c in range(len(sizes)):
        due[c] = int(start * sizes[c])
    for i in range(len(y)):
        due[y[i]] += min(most, sizes[y[i]])
        if due[y[i]] >= sizes[y[i]]:
            due[y[i]] -= sizes[y[i]]
            rows[found] = i
            found += 1
    return rows[:found]
