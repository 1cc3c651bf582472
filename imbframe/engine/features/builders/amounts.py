"""An amount against what is usual for its entity, and the entity's recent extremes."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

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
from imbframe.engine.features.phrases import periods, ratio_text, sentence
from imbframe.plugin.features import Events, FeatureGroup, Profiles, Stream, Wording

_AMOUNT = np.dtype(
    [
        ("updated", "f8"),
        ("counts", "f4", SCALES),
        ("means", "f4", SCALES),
        ("peaks", "f4", 2),  # at the two middle scales
        ("usual", "f4"),
        ("previous", "f4"),
    ]
)
_MOST_AMOUNTS, _MOST_KEYS = 3, 4
_LARGEST_RATIO = 2.0  # to the usual amount, with which one record pulls on that
_USUAL_RECORDS = 50  # that the usual amount remembers at most


class Amounts:
    """An amount against its entity's usual and mean amounts, and the recent peaks."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        scales = list(stream.half_lives)
        for rank, amount in enumerate(stream.amounts[:_MOST_AMOUNTS]):
            for key, use in islice(key_fields(stream), _MOST_KEYS):
                usual = f"usual {amount} by {key}"
                names = [
                    *(f"{amount} / {usual}", usual, f"previous {amount} / {usual}"),
                    *(f"peak {amount} / {usual}, half-life {s}" for s in scales[1:3]),
                    *(f"sum of {amount} by {key}, half-life {s}" for s in scales[:2]),
                    *(f"mean {amount} by {key}, half-life {s}" for s in scales[:2]),
                    *(f"{amount} / mean {amount} by {key}, half-life {s}" for s in scales),
                ]
                transform = partial(_amounts, amount, half_lives(stream))
                yield FeatureGroup(
                    names,
                    transform,
                    {(key,): _AMOUNT},
                    use="candidate" if rank else use,
                    wordings=dict(zip(names, _wordings(amount, key, periods(stream)), strict=True)),
                )


def _wordings(amount: str, key: str, spans: list[str]) -> list[Wording]:
    ratio = partial(sentence, word=ratio_text, compares=False)
    own = partial(Wording, (amount, key))
    earlier = partial(Wording, (key, amount), aspect=f"earlier {amount}")
    return [
        own(ratio(f"{amount} is", after=f"this {key}'s usual")),
        earlier(sentence(f"this {key}'s usual {amount} is")),
        earlier(ratio(f"this {key}'s previous {amount} was", after="its usual")),
        *[earlier(ratio(f"a recent {amount} of this {key} was at least", after="its usual"))] * 2,
        *(
            earlier(sentence(f"{key}: {amount} sums to", after=f"in the last {s}"))
            for s in spans[:2]
        ),
        *(
            earlier(sentence(f"{key}: {amount} averages", after=f"in the last {s}"))
            for s in spans[:2]
        ),
        *(own(ratio(f"{amount} is", after=f"this {key}'s mean of the last {s}")) for s in spans),
    ]


def _amounts(name: str, scales: HalfLives, events: Events, profiles: Profiles) -> Singles:
    return _update(events.times, events.weights, events.values(name), profiles, scales)


@kernel
def _ratio(amount: float, reference: float) -> float:
    return amount / reference if reference > 0 else np.nan


@kernel
def _update(
    times: Floats, weights: Floats, amounts: Floats, profiles: Profiles, scales: HalfLives
) -> Singles:
    """The usual amount is a winsorised mean, so that a run of frauds hardly moves it."""
    out = np.full((len(times), 9 + SCALES), np.nan, np.float32)
    for i, slot in enumerate(profiles.slots):
        own, amount = profiles.table[slot], abs(amounts[i])
        is_known, is_counted = own.counts[-1] > 0, weights[i] > 0 and amount == amount
        gap = elapsed(times[i], own.updated, scales) if is_known else 0.0
        if is_known:
            out[i, 0], out[i, 1] = _ratio(amount, own.usual), own.usual
            out[i, 2] = _ratio(own.previous, own.usual)
        for s in range(SCALES):
            past, weight = decay_factors(gap, scales[s])
            count, mean = own.counts[s] * past, own.means[s]
            if is_known:
                out[i, 9 + s] = _ratio(amount, mean)
            if is_known and s < 2:
                out[i, 5 + s], out[i, 7 + s] = count * mean, mean
            if 1 <= s <= 2:
                peak = own.peaks[s - 1] * past
                out[i, 2 + s] = _ratio(peak, own.usual)
                if is_counted:
                    own.peaks[s - 1] = max(peak, amount * weight)
            if is_counted:
                own.counts[s] = count + weight
                own.means[s] += (amount - mean) * weight / own.counts[s]
        if is_counted:
            records = min(max(own.counts[-1], 1), _USUAL_RECORDS)
            is_settled = records > 3 and own.usual > 0
            pull = min(amount, _LARGEST_RATIO * own.usual) if is_settled else amount
            own.usual += (pull - own.usual) / records
            own.updated, own.previous = times[i] - min(gap, 0), amount
    return out
