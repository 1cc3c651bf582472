"""Exponential decay in event time, which the builders share, and the choice of their entities."""

from collections.abc import Iterator

import numpy as np

from imbframe.compiled import inlined
from imbframe.plugin.features import Stream, Use

SCALES = 4
HalfLives = tuple[float, float, float, float]
_DEFAULT_ENTITIES = 6


def half_lives(stream: Stream) -> HalfLives:
    first, second, third, fourth = stream.half_lives.values()
    return first, second, third, fourth


def key_fields(stream: Stream) -> Iterator[tuple[str, Use]]:
    """The entities, then the fields that may be ids, each with the use of its features."""
    for rank, name in enumerate([*stream.entities, *stream.identifiers]):
        is_default = rank < min(len(stream.entities), _DEFAULT_ENTITIES)
        yield name, "default" if is_default else "candidate"


@inlined
def elapsed(time: float, updated: float, scales: HalfLives) -> float:
    """The time since a profile was updated, which is negative for a late record.

    No record is as late as the longest half-life: such a profile has the time of a wrong clock.
    """
    return time - updated if time - updated > -scales[-1] else 0.0


@inlined
def decay_factors(gap: float, half_life: float) -> tuple[float, float]:
    """The weights of a profile's past and of an event `gap` later. The later of the two has 1."""
    factor = np.exp2(np.float32(max(-abs(gap) / half_life, -60.0)))
    return (factor, 1.0) if gap >= 0 else (1.0, factor)
