"""Weigh and sample a chunk by class, so that a rare class is remembered for longer."""

import numpy as np

from imbframe.compiled import Floats, Ints, inlined, kernel

_SLOWEST = 0.0005  # a class that is alone fades as if this share of the rows were of another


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
    past, step, weights = np.ones(classes), np.ones(classes), np.empty(len(y))
    for c, size in enumerate(class_sizes(y, classes)):
        pace = min(size, max(len(y) - size, _SLOWEST * len(y)))
        step[c] = retention(len(y), pace, half_life, class_rows) ** (1 / max(size, 1))
    for i in range(len(y) - 1, -1, -1):
        weights[i] = past[y[i]]
        past[y[i]] *= step[y[i]]
    return past, weights


@kernel
def class_sizes(y: Ints, classes: int) -> Ints:
    """`np.bincount(y, minlength=classes)`, for kernels."""
    sizes = np.zeros(classes, dtype=np.int64)
    for code in y:
        sizes[code] += 1
    return sizes


def sample_classes(y: Ints, most: int, rng: np.random.Generator) -> Ints:
    """Rows in their order, at most `most` of each class, spread evenly from a random start."""
    return _sample_classes(y, most, rng.random())


@kernel
def _sample_classes(y: Ints, most: int, start: float) -> Ints:
    sizes = class_sizes(y, y.max() + 1 if len(y) else 0)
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
