"""Spend a budget of alerts on the most suspect rows."""

from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.numerics.decay import retention

_BINS, _REACH = 1024, 16.0  # histograms of the log odds, from −16 to 16
_HALF_LIFE, _ALERTS = 3000.0, 30.0  # in rows of the stream, and at least in the budget's alerts
_SPARE_REACH = 3.0  # unused credit goes to rows within this many times the budget's share
_BURST_ROWS, _BURST_ALERTS = 2000, 10  # a budget saves up that many rows' worth, or alerts


class Quantiles:
    """Fading histograms of each class's scores, which tell where a budget's share of rows ends."""

    def __init__(self) -> None:
        self._histograms = np.zeros((0, _BINS))

    def learn(self, scores: Floats, share: float, weight: float) -> None:
        if new := scores.shape[1] - len(self._histograms):
            self._histograms = np.pad(self._histograms, ((0, new), (0, 0)))
        _tally(self._histograms, scores, float(share), weight)

    def flag(
        self, scores: Floats, normal: int, share: float, credit: float | None
    ) -> tuple[Bools, float]:
        """Which rows are flagged, and the credit left. With None, the batch has its own budget."""
        running = np.cumsum(self._histograms[normal])
        edge, reach = np.searchsorted(running, share * running[-1] * np.array([1, _SPARE_REACH]))
        beyond = edge - _places(scores, normal)
        if credit is not None:
            return _ration(beyond, int(edge - reach), share, float(credit))
        allowed = int(share * len(scores))
        flagged = np.zeros(len(scores), dtype=bool)
        flagged[np.argsort(scores[:, normal], kind="stable")[: max(allowed, 1)]] = True
        return flagged & (beyond >= (0 if allowed else 1)), 0.0

    def get_state(self) -> dict[str, Any]:
        return {"histograms": self._histograms.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._histograms = state["histograms"].copy()


@kernel
def _places(scores: Floats, c: int) -> Ints:
    """The bin of each row's score for class `c`."""
    places = np.empty(len(scores), dtype=np.int64)
    for i in range(len(scores)):
        odds = (scores[i, c] + 2e-7) / (abs(1 - scores[i, c]) + 2e-7)
        place = (np.log(odds) + _REACH) * (_BINS / (2 * _REACH))
        places[i] = min(place, _BINS - 1) if place > 0 else 0
    return places


@kernel
def _tally(histograms: Floats, scores: Floats, share: float, weight: float) -> None:
    past = retention(len(scores), share * len(scores), _HALF_LIFE, _ALERTS)
    for c in range(len(histograms)):
        for place in range(_BINS):
            histograms[c, place] *= past
        for place in _places(scores, c):
            histograms[c, place] += weight


@kernel
def _ration(beyond: Ints, least: int, share: float, credit: float) -> tuple[Bools, float]:
    """Flag rows beyond the budget's quantile while credit lasts; rows at it, which may all tie,
    and those down to `least` bins beyond it, only out of credit that the others have left."""
    ceiling = max(_BURST_ROWS * share, _BURST_ALERTS)
    flagged = np.zeros(len(beyond), dtype=np.bool_)
    for i in range(len(beyond)):
        credit = min(credit + share, ceiling)
        if beyond[i] >= least and credit >= (1 if beyond[i] > 0 else ceiling / 2):
            flagged[i] = True
            credit -= 1
    return flagged, credit
