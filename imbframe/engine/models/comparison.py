"""A paired comparison of two models, on rows that neither has learned."""

import numpy as np
from scipy.special import stdtrit

from imbframe.compiled import Floats
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.numerics.ranks import log_ranks

_CONFIDENCE = 0.999
_FEWEST_ROWS = 10
_CHUNKS, _FEW_CHUNKS = 500, 4  # whose results are kept; that are judged at least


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

    def add(self, chunk: Chunk, incumbent: Floats, candidate: Floats) -> int:
        """Take both models' scores for a chunk. Returns how many rows were compared."""
        totals, sizes = np.zeros(3), np.bincount(chunk.y)
        for code in np.flatnonzero(sizes[: min(incumbent.shape[1], candidate.shape[1])]):
            if code != sizes.argmax():
                is_own = chunk.y == code
                old, new = (
                    log_ranks(s[:, code], is_own, chunk.weights) for s in (incumbent, candidate)
                )
                # The other rows are a sample too, which adds to the variance.
                inflation = len(chunk) / (len(chunk) - sizes[code])
                totals += sizes[code], (old - new).sum(), inflation * ((old - new) ** 2).sum()
        if totals[0]:
            self.chunks = np.vstack([self.chunks[1 - _CHUNKS :], totals])
        return int(totals[0])

    def is_won(self, margin: float = 0.0) -> bool:
        """Whether the candidate is better, or less than `margin` worse, by a one-sided t-test."""
        return bool(self.gain()[1] + margin > 0)

    def gain(self) -> tuple[float, float]:
        """The candidate's mean gain in log rank, and its lower bound; NaN on too few rows."""
        rows, total, squares = self._recent()
        if rows < _FEWEST_ROWS:
            return np.nan, np.nan
        error = np.sqrt(max(squares - total**2 / rows, 0) / (rows - 1) / rows)
        return total / rows, total / rows - stdtrit(rows - 1, _CONFIDENCE) * error

    def _recent(self) -> Floats:
        """The totals of the later half of the chunks, or of the last few."""
        return self.chunks[
            max(min(len(self.chunks) // 2, len(self.chunks) - _FEW_CHUNKS), 0) :
        ].sum(axis=0)
