"""Features of a record alone: products, ratios and differences, and gaps between timestamps."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from imbframe.compiled import Floats, Singles, kernel
from imbframe.plugin.features import Events, FeatureGroup, Stream, Use

_MOST_NUMBERS, _MOST_TIMESTAMPS = 7, 4


class Arithmetic:
    """Products, ratios and differences of two numbers, and the gap between two timestamps."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        for a, b in combinations(stream.timestamps[:_MOST_TIMESTAMPS], 2):
            use: Use = "default" if a == stream.time else "candidate"
            yield FeatureGroup([f"time from {b} to {a}"], partial(_gap, a, b), use=use)
        if len(numbers := sorted(stream.numbers[:_MOST_NUMBERS])) > 1:
            names = [f"{a} {sign} {b}" for a, b in combinations(numbers, 2) for sign in "*/-"]
            yield FeatureGroup(names, partial(_combine, numbers))


def _gap(later: str, earlier: str, events: Events) -> Floats:
    return (events.values(later) - events.values(earlier))[:, None]


def _combine(numbers: list[str], events: Events) -> Singles:
    return _combinations(np.array([events.values(name) for name in numbers]))


@kernel
def _combinations(columns: Floats) -> Singles:
    count, size = columns.shape
    out = np.empty((size, 3 * count * (count - 1) // 2), np.float32)
    for i in range(size):
        k = 0
        for first in range(count):
            for second in range(first + 1, count):
                a, b = columns[first, i], columns[second, i]
                out[i, k], out[i, k + 1], out[i, k + 2], k = a * b, a / b, a - b, k + 3
    return out
