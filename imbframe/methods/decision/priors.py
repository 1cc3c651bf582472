"""Follow how common each class is, and notice when that jumps."""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.numerics.decay import retention

_HALF_LIFE, _CLASS_ROWS = 3000.0, 40.0  # in rows of the stream, and at least of the class
_JUMP = 10.0  # the factor by which a class's odds must change
_SURPRISE = 15.0  # and the evidence for that, in nats
_AFTER_JUMP = 0.25  # the weight of the chunk with a jump, part of which came before it
_HABIT = 0.3  # how much of a chunk's surprise enters the usual one
_LEVEL_ROWS, _LEVEL_PRIOR = 100.0, 10.0  # the audit's half-life and its prior, in rows of the class


class ClassPriors:
    """Fading counts of the classes, which are forgotten at once when a chunk contradicts them."""

    def __init__(self) -> None:
        self._exposure = np.zeros((0, 3))  # rows of the class, rows of the stream, usual surprise
        self._audit = np.zeros((0, 2))  # rows of the class, and the sum of its probabilities

    @property
    def recent(self) -> Floats:
        return _recent(self._exposure)

    @property
    def levelled(self) -> Floats:
        """The shares, scaled so that probabilities based on them add up to the rows that came."""
        return _levelled(self._exposure, self._audit)

    def learn(self, sizes: Ints, foretold: Floats) -> bool:
        """Count a chunk, and say whether a share jumped.

        `foretold` is the sum of each class's probabilities in the chunk, or is empty.
        """
        if new := len(sizes) - len(self._exposure):
            self._exposure = np.pad(self._exposure, ((0, new), (0, 0)))
            self._audit = np.pad(self._audit, ((0, new), (0, 0)))
        return _follow(self._exposure, self._audit, sizes, foretold)

    def get_state(self) -> dict[str, Any]:
        return {"exposure": self._exposure.copy(), "audit": self._audit.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._exposure, self._audit = state["exposure"].copy(), state["audit"].copy()


@kernel
def _recent(exposure: Floats) -> Floats:
    shares, total = np.empty(len(exposure)), 0.0
    for c in range(len(shares)):
        shares[c] = (exposure[c, 0] + 0.1) / (exposure[c, 1] + 1)
        total += shares[c]
    for c in range(len(shares)):
        shares[c] /= total
    return shares


@kernel
def _levelled(exposure: Floats, audit: Floats) -> Floats:
    shares = _recent(exposure)
    for c in range(len(shares)):
        shares[c] *= (audit[c, 0] + _LEVEL_PRIOR) / (audit[c, 1] + _LEVEL_PRIOR)
    return shares


@kernel
def _fit(own: float, rows: float) -> float:
    """The log likelihood of `own` rows in `rows`, at the share that they suggest."""
    share = (own + 0.5) / (rows + 1)
    return float(own * np.log(share) + (rows - own) * np.log(1 - share))


@kernel
def _follow(exposure: Floats, audit: Floats, sizes: Ints, foretold: Floats) -> bool:
    """Test each class's share in a chunk against its past, then fade the chunk in."""
    rows, longest, jumped = 0.0, 0.0, False
    for c in range(len(sizes)):
        rows, longest = rows + sizes[c], max(longest, exposure[c, 1])
    for c in range(len(sizes)):
        own, (before, elapsed, usual) = float(sizes[c]), exposure[c]
        if elapsed == 0:  # a class that took long to appear is a rare one, unless it came in force
            exposure[c, 1] = longest if own < 5 else 0.0
            continue
        old, new = (before + 0.5) / (elapsed + 1), (own + 0.5) / (rows + 1)
        together = _fit(before + own, elapsed + rows)
        surprise = _fit(before, elapsed) + _fit(own, rows) - together
        change = abs(np.log(new * (1 - old) / (old * (1 - new))))
        bar = _SURPRISE * max(1.0, usual)  # where classes come in bursts, a chunk proves less
        exposure[c, 2] += (min(surprise, bar) - usual) * _HABIT
        if surprise > bar and change > np.log(_JUMP):
            exposure[c, 0], exposure[c, 1], jumped = 0.1 * rows * old, 0.1 * rows, True
    for c in range(len(sizes)):
        # Rows that were due and did not come are evidence too, or a vanished class would stay.
        due = rows * exposure[c, 0] / max(exposure[c, 1], 1.0)
        past = retention(rows, max(sizes[c], due), _HALF_LIFE, _CLASS_ROWS)
        kept = _AFTER_JUMP if jumped and sizes[c] >= _CLASS_ROWS else 1.0
        exposure[c, 0] = kept * (past * exposure[c, 0] + sizes[c])
        exposure[c, 1] = kept * (past * exposure[c, 1] + rows)
        if c < len(foretold) and not jumped:
            most = max(sizes[c], foretold[c], 1.0)
            weight = min(_LEVEL_PRIOR / most, 1.0)  # one odd chunk must not set the level
            past = 0.5 ** (weight * max(sizes[c], foretold[c]) / _LEVEL_ROWS)
            audit[c, 0] = past * audit[c, 0] + weight * sizes[c]
            audit[c, 1] = past * audit[c, 1] + weight * foretold[c]
    return jumped
