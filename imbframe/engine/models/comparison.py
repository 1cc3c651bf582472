"""A paired comparison of two models, on rows that neither has learned."""

import numpy as np
from scipy.special import stdtrit

from imbframe.compiled import Floats
from imbframe.methods.base.chunker import Chunk

_CONFIDENCE, _REPEATED = 0.999, 0.99
_FEWEST_ROWS = 10
_CHUNKS = 500  # whose results are kept


class PairedComparison:
    """Compares how high two models rank each row of the rarer classes among the other rows.

    A row's loss is the logarithm of its rank, so the top of the ranking, where alerts are raised,
    counts most. Only the later half of the chunks is judged, since a young model improves.

    Attributes:
        chunks: For each, its rows compared, the sum of their gains, and the sum of the squares.
    """

    def __init__(self, chunks: Floats | None = None) -> None:
        self.chunks = np.empty((0, 3)) if chunks is None else chunks

    @property
    def rows(self) -> int:
        return int(self.chunks[:, 0].sum())

    @property
    def is_ahead(self) -> bool:
        return bool(self._recent()[1] > 0)

    def add(self, chunk: Chunk, incumbent: Floats, candidate: Floats) -> None:
        """Take both models' scores for a chunk."""
        totals, sizes = np.zeros(3), np.bincount(chunk.y)
        for code in np.flatnonzero(sizes[: min(incumbent.shape[1], candidate.shape[1])]):
            if code != sizes.argmax():
                is_own = chunk.y == code
                old, new = (_log_ranks(s[:, code], is_own, chunk) for s in (incumbent, candidate))
                # The other rows are a sample too, which adds to the variance.
                inflation = len(chunk) / (len(chunk) - sizes[code])
                totals += sizes[code], (old - new).sum(), inflation * ((old - new) ** 2).sum()
        if totals[0]:
            self.chunks = np.vstack([self.chunks[1 - _CHUNKS :], totals])

    def is_won(self, margin: float = 0.0, *, is_strict: bool = False) -> bool:
        """Whether the candidate is better, or less than `margin` worse, by a one-sided t-test.

        If it `is_strict`, that must hold in the chunks other than its best as well. The rare rows
        of one chunk may all be of one episode, and a search for features tries many candidates.
        """
        if is_strict and len(self.chunks):
            others = np.delete(self.chunks, self.chunks[:, 1].argmax(), axis=0)
            if len(others) < 2 or not _is_significant(others.sum(axis=0), margin, _REPEATED):
                return False
        recent = self.chunks.sum(axis=0) if is_strict else self._recent()
        return _is_significant(recent, margin, _CONFIDENCE)

    def _recent(self) -> Floats:
        return self.chunks[len(self.chunks) // 2 :].sum(axis=0)


def _is_significant(totals: Floats, margin: float, confidence: float) -> bool:
    rows, total, squares = totals
    if rows < _FEWEST_ROWS:
        return False
    variance = max(squares - total**2 / rows, 0) / (rows - 1)
    return bool(total / rows + margin > stdtrit(rows - 1, confidence) * np.sqrt(variance / rows))


def _log_ranks(scores: Floats, is_own: np.ndarray, chunk: Chunk) -> Floats:
    """For each own row, its log rank among the others; within a tie, the mean over its places."""
    order = np.argsort(-scores[~is_own])
    others, weights = -scores[~is_own][order], chunk.weights[~is_own][order]
    ranks = np.concatenate([[0.0], np.cumsum(weights / weights.mean())])
    low = ranks[np.searchsorted(others, -scores[is_own], "left")] + 0.5
    high = ranks[np.searchsorted(others, -scores[is_own], "right")] + 1.5
    return (high * np.log(high) - low * np.log(low)) / (high - low) - 1
