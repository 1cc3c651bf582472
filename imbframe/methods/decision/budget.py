"""The alert budget: a token bucket that caps the alerts, and the price of each row in it."""

from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.numerics.decay import retention

_BINS, _REACH = 1024, 16.0  # histograms of the log odds, from −16 to 16
_HALF_LIFE, _ALERTS = 3000.0, 200.0  # in rows of the stream, and at least in the budget's alerts
_SPARE_REACH = 3.0  # an improbable alert must rank within this many times the budget's share
# The bucket holds this share of the tokens so far, within these bounds; or so many rows' tokens.
_RESERVE, _FEWEST_TOKENS, _MOST_TOKENS, _BURST_ROWS = 0.2, 10, 400, 2000


class ScoreQuantiles:
    """Decaying histograms of each class's scores, which give the threshold for a share of rows."""

    def __init__(self) -> None:
        self._histograms = np.zeros((0, _BINS))

    def learn(self, scores: Floats, share: float, weights: Floats) -> None:
        if new := scores.shape[1] - len(self._histograms):
            self._histograms = np.pad(self._histograms, ((0, new), (0, 0)))
        _add_scores(self._histograms, scores, float(share), weights)

    def top_of_batch(self, scores: Floats, normal: int, share: float) -> Bools:
        """Which rows are flagged, in a batch that has a budget of its own."""
        allowed = int(share * len(scores))
        above, tied = self._ranks(scores, normal)
        flagged = np.zeros(len(scores), dtype=bool)
        flagged[np.argsort(scores[:, normal], kind="stable")[: max(allowed, 1)]] = True
        return flagged & (above + (0 if allowed else tied) < share)

    def prices(self, scores: Floats, proba: Floats, normal: int, share: float) -> Floats:
        """For each row, the share of the bucket that must be left after an alert on it.

        So the last tokens are kept for the most probable alerts, and the others get only those
        that would soon overflow. The rank decides among rows that are all improbable.
        """
        above, tied = self._ranks(scores, normal)
        ranks = np.minimum((above + tied / 2) / (_SPARE_REACH * share), 1)
        is_suspect = (above < _SPARE_REACH * share) | (proba[:, normal] < 0.5)
        return np.where(is_suspect, proba[:, normal] * (1 + ranks) / 2, np.inf)

    def get_state(self) -> dict[str, Any]:
        return {"histograms": self._histograms.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._histograms = state["histograms"].copy()

    def _ranks(self, scores: Floats, normal: int) -> tuple[Floats, Floats]:
        """For each row, the shares of the recent ones that were more suspect, and as suspect."""
        shares, bins = (
            self._histograms[normal] / self._histograms[normal].sum(),
            _bins(scores, normal),
        )
        return (np.cumsum(shares) - shares)[bins], shares[bins]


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
def spend_tokens(prices: Floats, share: float, tokens: float, rows: float) -> tuple[Bools, float]:
    """The token bucket of a model that has learned so many `rows`: the flags, and the tokens left.

    It grows with the model's age, so that a young one does not save up most of its budget.
    """
    reserve = min(max(_RESERVE * share * rows, _FEWEST_TOKENS), _MOST_TOKENS)
    capacity, flagged = max(reserve, _BURST_ROWS * share), np.zeros(len(prices), dtype=np.bool_)
    for i in range(len(prices)):
        tokens = min(tokens + share, max(capacity, tokens))
        if tokens - 1 >= prices[i] * (capacity - 1):
            flagged[i] = True
            tokens -= 1
    return flagged, tokens
