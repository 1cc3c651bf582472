"""Features of a record alone: products, ratios and differences, and gaps between timestamps."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from imbframe.compiled import Floats, Singles
from imbframe.methods.preprocessing.combinations import MOST_NUMBERS, OPERATORS, combine_pairs
from imbframe.plugin.features import Events, FeatureGroup, Stream, Use

_MOST_TIMESTAMPS = 4


class Arithmetic:
    """Products, ratios and differences of two numbers, and the gap between two timestamps."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        for a, b in combinations(stream.timestamps[:_MOST_TIMESTAMPS], 2):
            use: Use = "default" if a == stream.time else "candidate"
            yield FeatureGroup([f"time from {b} to {a}"], partial(_gap, a, b), use=use)
        if len(numbers := sorted(stream.numbers[:MOST_NUMBERS])) > 1:
            names = [f"{a} {sign} {b}" for a, b in combinations(numbers, 2) for sign in OPERATORS]
            yield FeatureGroup(names, partial(_combine, numbers))


def _gap(later: str, earlier: str, events: Events) -> Floats:
    return (events.values(later) - events.values(earlier))[:, None]


def _combine(numbers: list[str], events: Events) -> Singles:
    return combine_pairs(np.column_stack([events.values(name) for name in numbers]))
