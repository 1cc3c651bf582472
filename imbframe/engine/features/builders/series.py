"""Numbers against their own recent past, in the whole stream or for each entity."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from imbframe.compiled import Floats, Singles, kernel
from imbframe.engine.features.phrases import number_text, sentence
from imbframe.plugin.features import (
    WHOLE_STREAM,
    Events,
    FeatureGroup,
    Key,
    Profiles,
    Stream,
    Use,
    Wording,
)

_HALF_LIVES = (3.0, 30.0, 300.0)  # in records, so that they suit any rate of readings
_RATES = tuple(1 - 0.5 ** (1 / records) for records in _HALF_LIVES)
_SERIES = np.dtype([("count", "f8"), ("means", "f8", 3), ("variances", "f8", 3)])
_MOST_NUMBERS, _MOST_BY_ENTITY = 12, 6


class Series:
    """A number's distance from its moving means, its recent level and its volatility."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        for name, key in islice(stream.series.items(), _MOST_NUMBERS):
            yield _group(name, key, "default")
        others = [name for name in stream.numbers if name not in stream.series]
        for name in others[:_MOST_NUMBERS]:
            yield _group(name, WHOLE_STREAM, "candidate")
        for entity in [*stream.entities, *stream.identifiers][:1]:
            unprofiled = (name for name in others if name not in (entity, *stream.amounts[:1]))
            for name in islice(unprofiled, _MOST_BY_ENTITY):
                yield _group(name, (entity,), "candidate")


def _group(name: str, key: Key, use: Use) -> FeatureGroup:
    """A sensor's moving mean is left out: it is hardly more than a copy of the reading."""
    by = "".join(f" by {entity}" for entity in key)
    short, middle, long = (f"{by}, half-life {records:.0f} records" for records in _HALF_LIVES)
    names = [
        *(f"{name} - mean {name}{scale}" for scale in (short, middle, long)),
        *(f"volatility of {name}{scale}" for scale in (short, middle)),
        f"z-score of {name}{long}",
        *[f"mean {name}{short}"] * (use == "candidate"),
    ]
    wordings = dict(zip(names, _wordings(name, key), strict=False))
    return FeatureGroup(
        names, partial(_series, name, len(names)), {key: _SERIES}, use=use, wordings=wordings
    )


def _wordings(name: str, key: Key) -> list[Wording]:
    whose = f"this {key[0]}'s" if key else "its"
    spans = [f"over about {records:.0f} records" for records in _HALF_LIVES]
    distance = partial(sentence, f"{name} is", compares=False)
    own = [
        *(distance(partial(_signed, ""), f"{whose} mean {span}") for span in spans),
        *(sentence(f"{name} varies by", after=span) for span in spans[:2]),
        distance(partial(_signed, " standard deviations"), f"{whose} recent mean"),
        sentence(f"{name} averages", after=spans[0]),
    ]
    return [Wording((name, *key), describe) for describe in own]


def _signed(unit: str, distance: float) -> str:
    return f"{number_text(abs(distance))}{unit} {'above' if distance >= 0 else 'below'}"


def _series(name: str, width: int, events: Events, profiles: Profiles) -> Singles:
    return _update(events.values(name), events.weights, profiles)[:, :width]


@kernel
def _update(values: Floats, weights: Floats, profiles: Profiles) -> Singles:
    """Exponentially weighted means and variances, which start as plain averages."""
    out = np.full((len(values), 7), np.nan, np.float32)
    for i, slot in enumerate(profiles.slots):
        own, value = profiles.table[slot], values[i]
        if own.count:
            for s in range(3):
                out[i, s] = value - own.means[s]
            out[i, 5] = out[i, 2] / (np.sqrt(own.variances[2]) + 1e-3 * abs(out[i, 2]) + 1e-30)
            out[i, 6] = own.means[0]
        if weights[i] and value == value:
            own.count += 1
            for s in range(3):
                rate, distance = max(_RATES[s], 1 / own.count), value - own.means[s]
                own.means[s] += rate * distance
                variance = (1 - rate) * (own.variances[s] + rate * distance**2)
                own.variances[s] = variance if variance > 1e-60 else 0.0  # subnormals are slow
        if own.count > 1:
            out[i, 3], out[i, 4] = np.sqrt(own.variances[0]), np.sqrt(own.variances[1])
    return out
