"""Notice, from scored rows, that a model has stopped ranking a class as well as it did.

A row's misrank is the share of the chunk's other classes' rows that score higher for its class, so
its mean is 1 − AUC. Neither a change in the class shares nor a shift of all scores moves it.
"""

from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel

_RISE = 0.2  # in mean misrank: the change that the test looks for
_ALARM = 7.0  # in nats of evidence for that change
_FLOOR = 0.02  # a model is never taken to be better than this, or a few bad rows would alarm
_HALF_LIFE = 300  # of the usual misrank, in rows of the class
_DOUBT = 3.0  # rows at chance that a class's usual misrank starts from
_FEWEST_OTHERS = 10
_ROWS, _SUM, _SQUARES, _JUMPS, _EVIDENCE = range(5)  # a class's tally; all but the last fade


class Drift(NamedTuple):
    onset: int  # the chunk's first row after the change
    code: int  # the class that showed it
    usual: float  # its mean misrank until then


class DriftDetector:
    """Page's cumulative sum on the misranks of each class but the chunk's largest."""

    def __init__(self) -> None:
        self._tallies = np.zeros((0, _EVIDENCE + 1))

    def learn(self, scores: Floats, y: Ints) -> Drift | None:
        """Take a chunk's out-of-sample scores. After a drift, the detector starts afresh."""
        if new := scores.shape[1] - len(self._tallies):
            self._tallies = np.pad(self._tallies, ((0, new), (0, 0)))
        sizes = np.bincount(y).tolist()
        for code, size in enumerate(sizes):
            if not size or code == sizes.index(max(sizes)) or len(y) - size < _FEWEST_OTHERS:
                continue
            values = misranks(scores[:, code], y == code)
            first, usual = _watch(self._tallies[code], values)
            if first >= 0:
                self._tallies[:] = 0
                onset = int(np.flatnonzero(y == code)[first]) if first else 0
                enough = np.count_nonzero(y[onset:] != code) >= _FEWEST_OTHERS
                return Drift(onset if enough else 0, code, usual)
        return None

    def get_state(self) -> dict[str, Any]:
        return {"tallies": self._tallies.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._tallies = state["tallies"].copy()


def misranks(scores: Floats, own: Bools) -> Floats:
    """For each row in the mask `own`, the share of the other rows above it. A tie counts half.

    >>> misranks(np.array([0.9, 0.5, 0.5, 0.1]), np.array([True, True, False, False])).tolist()
    [0.0, 0.25]
    """
    mine, others = scores[own], np.sort(scores[~own])
    below = others.searchsorted(mine, "left") + others.searchsorted(mine, "right")
    return np.asarray(1 - below / (2 * max(len(others), 1)))


@kernel
def _watch(tally: Floats, values: Floats) -> tuple[int, float]:
    """The first of `values` after a change, or −1 if there is none; and the usual misrank."""
    rows = tally[_ROWS]
    usual = min(max((tally[_SUM] + _DOUBT / 2) / (rows + _DOUBT), _FLOOR), 0.5)
    # Real streams err in runs, and rows in a run say less: (1 − r) / (1 + r) as much, where r is
    # the correlation of one misrank with the next.
    spread = tally[_SQUARES] - tally[_SUM] ** 2 / max(rows, 1.0)
    correlation = min(max((spread - tally[_JUMPS] / 2) / (spread + 0.5), 0.0), 0.9)
    worth = (1 - correlation) / (1 + correlation)
    # A misrank varies less than a coin with the same mean, so the coin's likelihood is cautious.
    miss, hit = worth * np.log(1 + _RISE / usual), worth * np.log(1 - _RISE / (1 - usual))
    start, evidence = 0, tally[_EVIDENCE]
    for i in range(len(values)):
        evidence = max(evidence + values[i] * miss + (1 - values[i]) * hit, 0.0)
        start = i + 1 if evidence == 0 else start
        for k in range(_EVIDENCE):
            tally[k] *= 0.5 ** (1 / _HALF_LIFE)
        tally[_ROWS] += 1
        tally[_SUM] += values[i]
        tally[_SQUARES] += values[i] ** 2
        tally[_JUMPS] += (values[i] - values[i - 1]) ** 2 if i else 2 * (values[i] - usual) ** 2
    tally[_EVIDENCE] = evidence
    if evidence < _ALARM:  # a bad patch that is over by the end of the chunk is no drift
        return -1, usual
    first, best, excess = start, -np.inf, 0.0
    for i in range(len(values) - 1, start - 1, -1):  # the tail that stands out most
        excess += values[i] - usual
        if excess / np.sqrt(len(values) - i) > best:
            first, best = i, excess / np.sqrt(len(values) - i)
    return first, usual
