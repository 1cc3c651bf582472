"""The share of a blend's log odds that its long memory has, chosen for the top of the ranking."""

from statistics import median
from typing import Any

import numpy as np

from imbframe.compiled import Floats
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.numerics.ranks import log_ranks, misranks
from imbframe.methods.numerics.softmax import softmax

_SHARES = np.linspace(0, 1, 6)
_RATE, _LEAD = 0.1, 100.0  # of the exponential weights; the most that a share's loss can trail
_CHUNK_ROWS, _HALF_LIFE = 30, 300  # in rare rows: the most that a chunk counts as; of the losses
_AUC_WEIGHT = 3.0
_PRIOR, _COMMON = (
    5.0,
    0.05,
)  # in nats for the long memory, which fall to 0 at this share of rare rows
_RECENT_CHUNKS = 30


class LongShare:
    """Exponential weights over the shares, by how high each has ranked the rare rows.

    Rare classes give too little evidence to follow, and a burst of them favours a short memory for
    no good reason. So the rarer they are, the more the long memory is preferred from the start.
    """

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self._losses: Floats = state["losses"].copy() if state else np.zeros(len(_SHARES))
        self._rare_shares: list[float] = list(state["rare_shares"]) if state else []
        self.value: float = state["value"] if state else 0.5

    def mix(self, stacked: Floats, log_long: Floats, share: float | None = None) -> Floats:
        """The weighted geometric mean of the stack's probabilities and the long memory's."""
        if not (share := self.value if share is None else share):
            return stacked
        return softmax((1 - share) * np.log(stacked + 1e-300) + share * log_long)

    def learn(self, stacked: Floats, log_long: Floats, rows: Chunk) -> None:
        """Take the scores of rows that neither has learned."""
        sizes = np.bincount(rows.y)
        rare = np.flatnonzero((sizes > 0) & (np.arange(len(sizes)) != sizes.argmax()))
        totals = np.bincount(rows.y, rows.weights)
        self._rare_shares = [*self._rare_shares, 1 - totals.max() / totals.sum()][-_RECENT_CHUNKS:]
        if not len(rare):
            return
        losses, evidence = np.zeros(len(_SHARES)), min(int(sizes[rare].sum()), _CHUNK_ROWS)
        for k, share in enumerate(_SHARES):
            scores = self.mix(stacked, log_long, share)
            for code in rare:
                own, is_own = scores[:, code], rows.y == code
                loss = log_ranks(own, is_own, rows.weights) + _AUC_WEIGHT * misranks(own, is_own)
                losses[k] += loss.mean() / len(rare)
        self._losses = self._losses * 0.5 ** (evidence / _HALF_LIFE) + evidence * losses
        self._losses = np.minimum(self._losses - self._losses.min(), _LEAD)
        common = median(self._rare_shares)
        prior = _PRIOR * (_COMMON - common) / (_COMMON + common)
        weights = np.exp(prior * _SHARES - _RATE * self._losses)
        self.value = float(weights @ _SHARES / weights.sum())

    def reset_share(self) -> None:
        """Give the long memory no share, until it earns one."""
        self._losses, self.value = _LEAD * np.sqrt(_SHARES), 0.0

    def get_state(self) -> dict[str, Any]:
        shares = [*map(float, self._rare_shares)]
        return {"losses": self._losses.copy(), "rare_shares": shares, "value": self.value}
