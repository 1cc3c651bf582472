"""Turn scores that sampling has inflated into probabilities at the stream's real class shares.

The scores are first corrected as if all classes were equally common, which leaves likelihood
ratios. The shares are tracked apart, since they often move faster.
"""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.decision.priors import ClassPriors
from imbframe.methods.numerics.decay import class_sizes, retention
from imbframe.methods.numerics.stacking import Memory, Stack, pool, validation_rows

_MEMORY = Memory(rows=600, half_life=10_000, class_rows=200, weight_prior=10.0, bias_prior=3.0)
_FLOOR = 1e-6  # added to a score before its logarithm is taken
_FLATTEST = 0.02  # a positive slope keeps the model's order
_TRUST_HALF_LIFE, _TRUST_ROWS = 20_000.0, 200.0  # in rows of the stream, and of the smaller classes
_HINDSIGHT = 10  # rows of the rarest class at which a chunk's own shares count half
_DOUBT = 3.0  # in nats: the advantage at which the correction is half trusted


class Calibration:
    """A slope and a bias for each class on the logarithms of the scores: with two classes, Platt's.

    To correct a model that does not need it would only add noise. So the correction applies as far
    as it has beaten the plain scores, on rows that it was not fitted on.
    """

    def __init__(self) -> None:
        self._stack, self._chunks, self._advantage = Stack(1, _MEMORY), 0, 0.0
        self._shares = ClassPriors()

    @property
    def shares(self) -> Floats:
        """Each class's recent share of the rows."""
        return self._shares.recent

    def balanced(self, scores: Floats) -> Floats:
        """(rows, classes) probabilities, each in proportion to the likelihood of its class."""
        return _corrected(scores, self._stack.weights, self._stack.biases, self._advantage)

    def probabilities(self, balanced: Floats) -> Floats:
        """`balanced` probabilities at the stream's class shares."""
        return _at_shares(balanced, self._shares.levelled)

    def count(self, sizes: Ints, balanced: Floats) -> bool:
        """Take a chunk's class sizes, before `learn`, and say whether a share jumped.

        `balanced` is what was said of the chunk beforehand, and is empty if nothing was.
        """
        foretold = _foretold(balanced, sizes, self.shares)
        self._stack.widen(len(sizes))
        return self._shares.learn(sizes, foretold)

    def learn(self, scores: Floats, y: Ints, *, in_sample: bool = False) -> None:
        """Add a chunk. In-sample scores flatter, so they set only the biases, and are not kept."""
        rng, self._chunks = np.random.default_rng(self._chunks), self._chunks + 1
        rows = validation_rows(y, rng)
        said, truth, stack = _logs(scores.take(rows, axis=0)), y[rows], self._stack
        if in_sample:
            stack.prime(said, truth)
        evidence, gain = _gain(said, truth, stack.weights, stack.biases)
        past = retention(float(len(y)), evidence, _TRUST_HALF_LIFE, _TRUST_ROWS)
        self._advantage = past * self._advantage + evidence * gain
        if not in_sample:
            stack.learn(said, truth, len(y), rng)

    def get_state(self) -> dict[str, Any]:
        return {
            "stack": self._stack.get_state(),
            "shares": self._shares.get_state(),
            "chunks": self._chunks,
            "advantage": self._advantage,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._stack.set_state(state["stack"])
        self._shares.set_state(state["shares"])
        self._chunks, self._advantage = state["chunks"], state["advantage"]


@kernel
def _logs(scores: Floats) -> Floats:
    said = np.empty((len(scores), 1, scores.shape[1]))
    for i in range(len(scores)):
        for c in range(scores.shape[1]):
            said[i, 0, c] = np.log(scores[i, c] + _FLOOR)
    return said


@kernel
def _corrected(scores: Floats, slope: Floats, biases: Floats, advantage: float) -> Floats:
    trust, shifts = (1 + np.tanh(advantage / _DOUBT - 1)) / 2, biases.copy()
    for c in range(len(shifts)):
        shifts[c] *= trust
    return pool(_logs(scores), np.full(1, max(1 + trust * (slope[0] - 1), _FLATTEST)), shifts)


@kernel
def _gain(said: Floats, y: Ints, slope: Floats, biases: Floats) -> tuple[float, float]:
    """The rows outside the largest class, and the log likelihood that the correction gains, with
    the classes weighing the same."""
    sizes, gain = class_sizes(y, len(biases)), 0.0
    corrected, plain = pool(said, slope, biases), pool(said, np.ones(1), np.zeros(len(biases)))
    for i, c in enumerate(y):
        gain += np.log((corrected[i, c] + 1e-3) / (plain[i, c] + 1e-3)) / sizes[c]
    return float(len(y) - sizes.max()), gain


@kernel
def _foretold(balanced: Floats, sizes: Ints, shares: Floats) -> Floats:
    """The sum of each class's probabilities at the chunk's own shares, where it tells them. At
    those, the calibration alone is to blame."""
    hindsight, sums = np.empty(balanced.shape[1]), np.zeros(balanced.shape[1])
    for c in range(len(sums)):
        hindsight[c] = sizes[c] + shares[c] * (_HINDSIGHT / shares.min())
    proba = _at_shares(balanced, hindsight)
    for i in range(len(proba)):
        for c in range(len(sums)):
            sums[c] += proba[i, c]
    return sums


@kernel
def _at_shares(balanced: Floats, shares: Floats) -> Floats:
    """Bayes's rule: from equally common classes to classes in proportion to `shares`."""
    proba = np.empty(balanced.shape)
    for i in range(len(balanced)):
        total = 0.0
        for c in range(len(shares)):
            total += balanced[i, c] * shares[c]
        for c in range(len(shares)):
            proba[i, c] = balanced[i, c] * shares[c] / total
    return proba
