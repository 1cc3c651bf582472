"""How often and how lately an entity has been seen, alone and with each partner."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations, islice, product

import numpy as np

from imbframe.compiled import Floats, Singles, kernel
from imbframe.engine.features.builders.decay import (
    SCALES,
    HalfLives,
    decay_factors,
    elapsed,
    half_lives,
    key_fields,
)
from imbframe.engine.features.phrases import count_text, periods, sentence, span_text
from imbframe.plugin.features import Events, FeatureGroup, Profiles, Stream, Wording

_ACTIVITY = np.dtype([("updated", "f8"), ("age", "f4"), ("counts", "f4", SCALES)])
_PAIR = np.dtype([("updated", "f8"), ("count", "f4")])
_PARTNERS = np.dtype([("updated", "f8"), ("distinct", "f4", 2)])  # at the second and last scales
_MOST_PAIRS, _PAIRED_CATEGORIES = 4, 2


class Activity:
    """Each entity's decayed counts, and the time since it was first and last seen."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        for key, use in key_fields(stream):
            counts = (f"count by {key}, half-life {scale}" for scale in stream.half_lives)
            names = [f"time since {key} was last seen", f"time since {key} was first seen", *counts]
            transform = partial(_activity, half_lives(stream))
            yield FeatureGroup(
                names,
                transform,
                {(key,): _ACTIVITY},
                use=use,
                wordings=dict(zip(names, _activity_wordings(key, stream), strict=True)),
            )


class Pairs:
    """How new a pair of entities is, and how many distinct partners each of the two has."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        uses, (_, short, _, long) = dict(key_fields(stream)), stream.half_lives
        others = [name for name in stream.categories if name not in uses][:_PAIRED_CATEGORIES]
        pairs = sorted(combinations(uses, 2), key=lambda pair: [*uses].index(pair[1]))
        pairs = [*islice(pairs, _MOST_PAIRS), *product(stream.entities[:1], others)]
        for rank, (a, b) in enumerate(pairs):
            names = [f"time since {a} was last seen with this {b}", f"count by {a} and {b}"]
            names += [
                f"distinct {other} by {own}, half-life {scale}"
                for own, other in ((a, b), (b, a))
                for scale in (short, long)
            ]
            yield FeatureGroup(
                names,
                partial(_pairs, half_lives(stream)),
                {(a, b): _PAIR, (a,): _PARTNERS, (b,): _PARTNERS},
                use="candidate" if rank else uses.get(b, "candidate"),
                wordings=dict(zip(names, _pair_wordings(a, b, stream), strict=True)),
            )


def _activity_wordings(key: str, stream: Stream) -> list[Wording]:
    span, new = span_text(stream), f"this {key} is new"
    last = sentence(f"this {key} was last seen", span, "ago", missing=new)
    first = sentence(f"this {key} was first seen", span, "ago", compares=False)
    counts = [
        sentence(f"this {key}'s count in the last {own} is about", count_text)
        for own in periods(stream)
    ]
    return [
        Wording((key,), last, "activity"),
        Wording((key,), first, "age"),
        *(Wording((key,), own, "activity") for own in counts),
    ]


def _pair_wordings(a: str, b: str, stream: Stream) -> list[Wording]:
    (_, short, _, long), new = periods(stream), f"this {b} is new to this {a}"
    last = sentence(f"this {a} was last seen with this {b}", span_text(stream), "ago", missing=new)
    count = sentence(f"this {a}'s count with this {b} is about", count_text)
    partners = [
        ((own, other), f"this {own}'s count of distinct {other} in the last {period} is about")
        for own, other in ((a, b), (b, a))
        for period in (short, long)
    ]
    return [
        *(Wording((b, a), own, f"history with the {a}") for own in (last, count)),
        *(Wording(fields, sentence(text, count_text), "activity") for fields, text in partners),
    ]


def _activity(scales: HalfLives, events: Events, profiles: Profiles) -> Singles:
    return _update_activity(events.times, events.weights, profiles, scales)


def _pairs(scales: HalfLives, events: Events, pairs: Profiles, *sides: Profiles) -> Singles:
    out = np.empty((len(events), 6), np.float32)
    gaps = _update_pairs(events.times, events.weights, pairs, scales, out)
    for column, side in zip((2, 4), sides, strict=True):
        _update_partners(events.times, events.weights, gaps, side, scales, out, column)
    return out


@kernel
def _update_activity(
    times: Floats, weights: Floats, profiles: Profiles, scales: HalfLives
) -> Singles:
    out = np.empty((len(times), 2 + SCALES), np.float32)
    for i, slot in enumerate(profiles.slots):
        own = profiles.table[slot]
        is_known = own.counts[-1] > 0
        gap = elapsed(times[i], own.updated, scales) if is_known else 0.0
        out[i, 0], out[i, 1] = max(gap, 0) if is_known else np.nan, own.age + max(gap, 0)
        for s in range(SCALES):
            past, weight = decay_factors(gap, scales[s])
            out[i, 2 + s] = own.counts[s] * past
            if weights[i]:
                own.counts[s] = out[i, 2 + s] + weight
        if weights[i]:
            own.updated, own.age = times[i] - min(gap, 0), out[i, 1]
    return out


@kernel
def _update_pairs(
    times: Floats, weights: Floats, pairs: Profiles, scales: HalfLives, out: Singles
) -> Floats:
    """Fill the first two columns. Returns the time since each pair was seen, or infinity."""
    gaps = np.full(len(times), np.inf)
    for i, slot in enumerate(pairs.slots):
        own = pairs.table[slot]
        gap = elapsed(times[i], own.updated, scales) if own.count else 0.0
        past, weight = decay_factors(gap, scales[-1])
        out[i, 0], out[i, 1] = max(gap, 0) if own.count else np.nan, own.count * past
        if own.count:
            gaps[i] = max(gap, 0)
        if weights[i]:
            own.updated, own.count = times[i] - min(gap, 0), out[i, 1] + weight
    return gaps


@kernel
def _update_partners(
    times: Floats,
    weights: Floats,
    pair_gaps: Floats,
    profiles: Profiles,
    scales: HalfLives,
    out: Singles,
    column: int,
) -> None:
    """Each partner counts once, decayed from its latest record, so a new record tops it up to 1."""
    for i, slot in enumerate(profiles.slots):
        own = profiles.table[slot]
        gap = elapsed(times[i], own.updated, scales) if own.distinct[1] else 0.0
        for s, half_life in enumerate((scales[1], scales[-1])):
            past, weight = decay_factors(gap, half_life)
            out[i, column + s] = own.distinct[s] * past
            if weights[i]:
                remaining = decay_factors(pair_gaps[i], half_life)[0]
                own.distinct[s] = out[i, column + s] + weight * (1 - remaining)
        if weights[i]:
            own.updated = times[i] - min(gap, 0)
