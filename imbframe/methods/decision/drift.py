"""Drift detection: a test for a sharp fall in a class's AUC.

A row's misrank is the share of the chunk's other classes' rows that score higher for its class, so
its mean is 1 − AUC. Neither a change in the class shares nor a shift of all scores moves it.
"""

from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.numerics.ranks import misranks

_RISE = 0.2  # in mean misrank: the change that the test looks for
_ALARM = 7.0  # in nats of evidence for that change
_FLOOR = 0.02  # a model is never taken to be better than this, or a few bad rows would alarm
_HALF_LIFE = 300  # of the baseline misrank, in rows of the class
_PRIOR_ROWS = 3.0  # rows at chance that a class's baseline starts from
_FEWEST_OTHERS = 10
_ROWS, _SUM, _SQUARES, _JUMPS, _EVIDENCE = range(5)  # a class's statistics; all but the last decay


class Drift(NamedTuple):
    onset: int  # the chunk's first row after the change
    code: int  # the class that showed it
    baseline: float  # its mean misrank until then


class DriftDetector:
    """Page's CUSUM test on the misranks of each class but the chunk's largest."""

    def __init__(self) -> None:
        self._statistics = np.zeros((0, _EVIDENCE + 1))

    def learn(self, scores: Floats, y: Ints) -> Drift | None:
        """Take a chunk's out-of-sample scores. After a drift, the detector starts afresh."""
        if new := scores.shape[1] - len(self._statistics):
            self._statistics = np.pad(self._statistics, ((0, new), (0, 0)))
        sizes = np.bincount(y).tolist()
        for code, size in enumerate(sizes):
            if not size or code == sizes.index(max(sizes)) or len(y) - size < _FEWEST_OTHERS:
                continue
            values = misranks(scores[:, code], y == code)
            first, baseline = _cusum(self._statistics[code], values)
            if first >= 0:
                self._statistics[:] = 0
                onset = int(np.flatnonzero(y == code)[first]) if first else 0
                enough = np.count_nonzero(y[onset:] != code) >= _FEWEST_OTHERS
                return Drift(onset if enough else 0, code, baseline)
        return None

    def get_state(self) -> dict[str, Any]:
        return {"tallies": self._statistics.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._statistics = state["tallies"].copy()


@kernel
def _cusum(statistics: Floats, values: Floats) -> tuple[int, float]:
    """The first of `values` after a change, or −1 if there is none; and the baseline misrank."""
    rows = statistics[_ROWS]
    baseline = min(max((statistics[_SUM] + _PRIOR_ROWS / 2) / (rows + _PRIOR_ROWS), _FLOOR), 0.5)
    # Real streams err in runs, and rows in a run say less: (1 − r) / (1 + r) as much, where r is
    # the correlation of one misrank with the next.
    spread = statistics[_SQUARES] - statistics[_SUM] ** 2 / max(rows, 1.0)
    correlation = min(max((spread - statistics[_JUMPS] / 2) / (spread + 0.5), 0.0), 0.9)
    discount = (1 - correlation) / (1 + correlation)
    # A misrank varies less than a coin with the same mean, so the coin's likelihood is cautious.
    miss, hit = (
        discount * np.log(1 + _RISE / baseline),
        discount * np.log(1 - _RISE / (1 - baseline)),
    )
    start, evidence = 0, statistics[_EVIDENCE]
    for i in range(len(values)):
        evidence = max(evidence + values[i] * miss + (1 - values[i]) * hit, 0.0)
        start = i + 1 if evidence == 0 else start
        for k in range(_EVIDENCE):
            statistics[k] *= 0.5 ** (1 / _HALF_LIFE)
        statistics[_ROWS] += 1
        statistics[_SUM] += values[i]
        statistics[_SQUARES] += values[i] ** 2
        statistics[_JUMPS] += (
            (values[i] - values[i - 1]) ** 2 if i else 2 * (values[i] - baseline) ** 2
        )
    statistics[_EVIDENCE] = evidence
    if evidence < _ALARM:  # a run of errors that is over by the end of the chunk is no drift
        return -1, baseline
    first, best, excess = start, -np.inf, 0.0
    for i in range(len(values) - 1, start - 1, -1):  # the tail that stands out most
        excess += values[i] - baseline
        if excess / np.sqrt(len(values) - i) > best:
            first, best = i, excess / np.sqrt(len(values) - i)
    return first, baseline
