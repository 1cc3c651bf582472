"""The alert budget: a quantile of recent scores, and a token bucket that caps the alerts."""

from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.numerics.decay import retention

_BINS, _REACH = 1024, 16.0  # histograms of the log odds, from −16 to 16
_HALF_LIFE, _ALERTS = 3000.0, 30.0  # in rows of the stream, and at least in the budget's alerts
_SPARE_REACH = 3.0  # spare tokens go to rows within this many times the budget's share
_BURST_ROWS, _BURST_ALERTS = 2000, 10  # the bucket's size: the larger of the two


class ScoreQuantiles:
    """Decaying histograms of each class's scores, which give the threshold for a share of rows."""

    def __init__(self) -> None:
        self._histograms = np.zeros((0, _BINS))

    def learn(self, scores: Floats, share: float, weights: Floats) -> None:
        if new := scores.shape[1] - len(self._histograms):
            self._histograms = np.pad(self._histograms, ((0, new), (0, 0)))
        _add_scores(self._histograms, scores, float(share), weights)

    def flag(
        self, scores: Floats, normal: int, share: float, tokens: float | None
    ) -> tuple[Bools, float]:
        """Which rows are flagged, and the tokens left. With None, the batch has its own budget."""
        running = np.cumsum(self._histograms[normal])
        edge, reach = np.searchsorted(running, share * running[-1] * np.array([1, _SPARE_REACH]))
        beyond = edge - _bins(scores, normal)
        if tokens is not None:
            return _spend_tokens(beyond, int(edge - reach), share, float(tokens))
        allowed = int(share * len(scores))
        flagged = np.zeros(len(scores), dtype=bool)
        flagged[np.argsort(scores[:, normal], kind="stable")[: max(allowed, 1)]] = True
        return flagged & (beyond >= (0 if allowed else 1)), 0.0

    def get_state(self) -> dict[str, Any]:
        return {"histograms": self._histograms.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._histograms = state["histograms"].copy()


@kernel
def _bins(scores: Floats, c: int) -> Ints:
    """The bin of each row's score for class `c`."""
    bins = np.empty(len(scores), dtype=np.int64)
    for i in range(len(scores)):
        odds = (scores[i, c] + 2e-7) / (abs(1 - scores[i, c]) + 2e-7)
        index = (np.log(odds) + _REACH) * (_BINS / (2 * _REACH))
        bins[i] = min(index, _BINS - 1) if index > 0 else 0
    return bins


@kernel
def _add_scores(histograms: Floats, scores: Floats, share: float, weights: Floats) -> None:
    past = retention(len(scores), share * len(scores), _HALF_LIFE, _ALERTS)
    for c in range(len(histograms)):
        for index in range(_BINS):
            histograms[c, index] *= past
        for i, index in enumerate(_bins(scores, c)):
            histograms[c, index] += weights[i]


@kernel
def _spend_tokens(beyond: Ints, least: int, share: float, tokens: float) -> tuple[Bools, float]:
    """The token bucket. A row beyond the quantile is flagged if there is a token. While the bucket
    is over half full, the threshold is relaxed to ties and to rows down to `least` bins beyond."""
    capacity = max(_BURST_ROWS * share, _BURST_ALERTS)
    flagged = np.zeros(len(beyond), dtype=np.bool_)
    for i in range(len(beyond)):
        tokens = min(tokens + share, capacity)
        if beyond[i] >= least and tokens >= (1 if beyond[i] > 0 else capacity / 2):
            flagged[i] = True
            tokens -= 1
    return flagged, tokens
