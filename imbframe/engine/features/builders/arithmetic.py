"""Features of a record alone: products, ratios and differences, and gaps between timestamps."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np

from imbframe.compiled import Floats, Singles
from imbframe.engine.features.phrases import sentence
from imbframe.methods.preprocessing.combinations import MOST_NUMBERS, OPERATORS, combine_pairs
from imbframe.plugin.features import Events, FeatureGroup, Stream, Use, Wording
from imbframe.values.durations import duration_text

_MOST_TIMESTAMPS = 4


class Arithmetic:
    """Products, ratios and differences of two numbers, and the gap between two timestamps."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        for a, b in combinations(stream.timestamps[:_MOST_TIMESTAMPS], 2):
            use: Use = "default" if a == stream.time else "candidate"
            name = f"time from {b} to {a}"
            wording = Wording((b, a), sentence(f"{b} is", _signed_span, a), f"gap to {a}")
            yield FeatureGroup([name], partial(_gap, a, b), use=use, wordings={name: wording})
        if len(numbers := sorted(stream.numbers[:MOST_NUMBERS])) > 1:
            pairs = {
                f"{a} {op} {b}": (a, b) for a, b in combinations(numbers, 2) for op in OPERATORS
            }
            wordings = {
                name: Wording(
                    own, sentence(f"{name} is", missing=f"{name} is undefined"), f"with {own[1]}"
                )
                for name, own in pairs.items()
            }
            yield FeatureGroup(list(pairs), partial(_combine, numbers), wordings=wordings)


def _signed_span(seconds: float) -> str:
    return f"{duration_text(abs(seconds))} {'before' if seconds >= 0 else 'after'}"


def _gap(later: str, earlier: str, events: Events) -> Floats:
    return (events.values(later) - events.values(earlier))[:, None]


def _combine(numbers: list[str], events: Events) -> Singles:
    return combine_pairs(np.column_stack([events.values(name) for name in numbers]))
