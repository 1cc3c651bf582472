"""Exponential decay and sampling by class, which remember a rare class for longer."""

import numpy as np

from imbframe.compiled import Floats, Ints, inlined, kernel

_SLOWEST = 0.0005  # a class that is alone decays as if this share of the rows were of another


@inlined
def retention(rows: float, own: float, half_life: float, class_rows: float) -> float:
    """The factor by which a class's past decays over `rows` rows, `own` of them of that class.

    A half-life takes both `half_life` rows of the stream and `class_rows` of the class.
    """
    return float(0.5 ** min(rows / half_life, own / class_rows))


@kernel
def decay(y: Ints, classes: int, half_life: float, class_rows: float) -> tuple[Floats, Floats]:
    """The decay factors at the end of a chunk: of each class's past, and of each of its rows.

    A majority class decays no faster than the others together. If its rows were the younger ones,
    any feature with a trend, such as a time stamp, would seem to tell the classes apart.
    """
    past, step, weights = np.ones(classes), np.ones(classes), np.empty(len(y))
    for c, size in enumerate(class_totals(y, np.ones(len(y)), classes)):
        pace = min(size, max(len(y) - size, _SLOWEST * len(y)))
        step[c] = retention(len(y), pace, half_life, class_rows) ** (1 / max(size, 1))
    for i in range(len(y) - 1, -1, -1):
        weights[i] = past[y[i]]
        past[y[i]] *= step[y[i]]
    return past, weights


@kernel
def class_totals(y: Ints, weights: Floats, classes: int) -> Floats:
    """`np.bincount(y, weights, classes)`, for kernels."""
    totals = np.zeros(classes)
    for i, code in enumerate(y):
        totals[code] += weights[i]
    return totals


def sample_classes(y: Ints, most: int, rng: np.random.Generator) -> Ints:
    """A systematic sample of at most `most` rows of each class, as indices in their order."""
    return _sample_classes(y, np.bincount(y), most, rng.random())


@kernel
def _sample_classes(y: Ints, sizes: Ints, most: int, start: float) -> Ints:
    rows, found = np.empty(len(y), dtype=np.int64), 0
    due = np.empty(len(sizes))
    for c in range(len(sizes)):
        due[c] = int(start * sizes[c])
    for i in range(len(y)):
        due[y[i]] += min(most, sizes[y[i]])
        if due[y[i]] >= sizes[y[i]]:
            due[y[i]] -= sizes[y[i]]
            rows[found] = i
            found += 1
    return rows[:found]
