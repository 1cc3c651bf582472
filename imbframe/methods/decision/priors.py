"""The class priors of a stream, and a test for a sudden change in them."""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, kernel
from imbframe.methods.numerics.decay import retention

_HALF_LIFE, _CLASS_ROWS = 3000.0, 40.0  # in rows of the stream, and at least of the class
_JUMP = 10.0  # the factor by which a class's odds must change
_JUMP_EVIDENCE = 15.0  # and the evidence for that, in nats
_AFTER_JUMP = 0.25  # the weight of the chunk with a jump, part of which came before it
_BASELINE_RATE = 0.3  # the step of the moving average of the test's statistic
_LEVEL_ROWS, _LEVEL_PRIOR = 100.0, 10.0  # the correction's half-life and prior, in class rows


class ClassPriors:
    """Decaying counts of the classes, which are reset when a chunk contradicts them.

    Attributes:
        recent: Each class's share of the rows.
        corrected: The same, scaled so that a class's probabilities add up to its observed count.
    """

    def __init__(self) -> None:
        self._counts = np.zeros((0, 3))  # rows of the class, rows of the stream, usual statistic
        self._levels = np.zeros((0, 2))  # rows of the class, and the sum of its probabilities
        self.recent, self.corrected = np.zeros((2, 0))

    def learn(self, sizes: Floats, expected: Floats) -> bool:
        """Count a chunk, and say whether a prior jumped.

        `expected` is the sum of each class's probabilities in the chunk, or is empty.
        """
        if new := len(sizes) - len(self._counts):
            self._counts = np.pad(self._counts, ((0, new), (0, 0)))
            self._levels = np.pad(self._levels, ((0, new), (0, 0)))
        has_jumped = _update(self._counts, self._levels, sizes, expected)
        self._refresh()
        return has_jumped

    def get_state(self) -> dict[str, Any]:
        return {"exposure": self._counts.copy(), "audit": self._levels.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._counts, self._levels = state["exposure"].copy(), state["audit"].copy()
        self._refresh()

    def _refresh(self) -> None:
        self.recent, self.corrected = _recent(self._counts), _corrected(self._counts, self._levels)


@kernel
def _recent(counts: Floats) -> Floats:
    shares, total = np.empty(len(counts)), 0.0
    for c in range(len(shares)):
        shares[c] = (counts[c, 0] + 0.1) / (counts[c, 1] + 1)
        total += shares[c]
    for c in range(len(shares)):
        shares[c] /= total
    return shares


@kernel
def _corrected(counts: Floats, levels: Floats) -> Floats:
    shares = _recent(counts)
    for c in range(len(shares)):
        shares[c] *= (levels[c, 0] + _LEVEL_PRIOR) / (levels[c, 1] + _LEVEL_PRIOR)
    return shares


@kernel
def _log_likelihood(own: float, rows: float) -> float:
    """The log likelihood of `own` rows in `rows`, at the share that they suggest."""
    share = (own + 0.5) / (rows + 1)
    return float(own * np.log(share) + (rows - own) * np.log(1 - share))


@kernel
def _update(counts: Floats, levels: Floats, sizes: Floats, expected: Floats) -> bool:
    """Apply a G-test to each class's share in a chunk against its past, then add the chunk."""
    rows, longest, jumped = 0.0, 0.0, False
    for c in range(len(sizes)):
        rows, longest = rows + sizes[c], max(longest, counts[c, 1])
    for c in range(len(sizes)):
        own, (before, elapsed, usual) = float(sizes[c]), counts[c]
        if elapsed == 0:  # a class that took long to appear is rare, unless it came in numbers
            counts[c, 1] = longest if own < 5 else 0.0
            continue
        old, new = (before + 0.5) / (elapsed + 1), (own + 0.5) / (rows + 1)
        together = _log_likelihood(before + own, elapsed + rows)
        g_statistic = _log_likelihood(before, elapsed) + _log_likelihood(own, rows) - together
        change = abs(np.log(new * (1 - old) / (old * (1 - new))))
        threshold = _JUMP_EVIDENCE * max(1.0, usual)  # higher where classes come in bursts
        counts[c, 2] += (min(g_statistic, threshold) - usual) * _BASELINE_RATE
        if g_statistic > threshold and change > np.log(_JUMP):
            counts[c, 0], counts[c, 1], jumped = 0.1 * rows * old, 0.1 * rows, True
    for c in range(len(sizes)):
        # Expected rows that did not come also decay the count, or a vanished class would stay.
        due = rows * counts[c, 0] / max(counts[c, 1], 1.0)
        past = retention(rows, max(sizes[c], due), _HALF_LIFE, _CLASS_ROWS)
        kept = _AFTER_JUMP if jumped and sizes[c] >= _CLASS_ROWS else 1.0
        counts[c, 0] = kept * (past * counts[c, 0] + sizes[c])
        counts[c, 1] = kept * (past * counts[c, 1] + rows)
        if c < len(expected) and not jumped:
            most = max(sizes[c], expected[c], 1.0)
            weight = min(_LEVEL_PRIOR / most, 1.0)  # one odd chunk must not set the level
            past = 0.5 ** (weight * max(sizes[c], expected[c]) / _LEVEL_ROWS)
            levels[c, 0] = past * levels[c, 0] + weight * sizes[c]
            levels[c, 1] = past * levels[c, 1] + weight * expected[c]
    return jumped
