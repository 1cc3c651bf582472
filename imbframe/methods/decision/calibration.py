"""Calibration: from scores that sampling has inflated, to probabilities at the real priors.

The scores are first corrected as if all classes were equally common, which leaves likelihood
ratios. The priors are tracked separately, since they often move faster.
"""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.decision.priors import ClassPriors
from imbframe.methods.numerics.decay import class_totals, retention
from imbframe.methods.numerics.stacking import Stack, StackSettings, pool, validation_rows

_STACK = StackSettings(
    rows=600, half_life=10_000, class_rows=200, weight_prior=10.0, bias_prior=3.0
)
_FLOOR = 1e-6  # added to a score before its logarithm is taken
_FLATTEST = 0.02  # a positive slope keeps the model's order
_TRUST_HALF_LIFE, _TRUST_ROWS = 20_000.0, 200.0  # in rows of the stream, and of the smaller classes
_PRIOR_ROWS = 10  # rows of the rarest class at which a chunk's own shares count half
_HALF_TRUST = 3.0  # in nats: the advantage at which the correction is half trusted


class Calibration:
    """A slope and a bias for each class on the logarithms of the scores: with two classes, Platt's.

    To correct a model that does not need it would only add noise. So the correction applies as far
    as it has beaten the plain scores, on rows that it was not fitted on.
    """

    def __init__(self) -> None:
        self._stack, self._chunks, self._advantage = Stack(1, _STACK), 0, 0.0
        self._priors = ClassPriors()

    @property
    def priors(self) -> Floats:
        """Each class's recent share of the rows."""
        return self._priors.recent

    def balanced(self, scores: Floats) -> Floats:
        """(rows, classes) probabilities, each in proportion to the likelihood of its class."""
        return _corrected(scores, self._stack.weights, self._stack.biases, self._advantage)

    def probabilities(self, balanced: Floats) -> Floats:
        """`balanced` probabilities at the stream's class priors."""
        return _at_priors(balanced, self._priors.corrected)

    def update_priors(self, sizes: Floats, balanced: Floats, weights: Floats) -> bool:
        """Take a chunk's weight in each class, before `learn`, and say whether a prior jumped.

        `balanced` is the out-of-sample prediction of rows with these `weights`, and may be empty.
        """
        expected = _expected_counts(balanced, weights, sizes, self.priors)
        self._stack.widen(len(sizes))
        return self._priors.learn(sizes, expected)

    def learn(self, scored: Chunk, *, in_sample: bool = False) -> None:
        """Add a chunk, with its scores as `X`.

        In-sample scores are too optimistic, so they set only the biases, and are not kept.
        """
        rng, self._chunks = np.random.default_rng(self._chunks), self._chunks + 1
        rows, stack = scored[validation_rows(scored.y, rng)], self._stack
        rows = Chunk(_log_scores(rows.X), rows.y, rows.weights)
        if in_sample:
            stack.fit_biases(rows)
        evidence = float(len(rows) - np.bincount(rows.y).max())  # the rows of the smaller classes
        gain = _gain(rows.X, rows.y, rows.weights, stack.weights, stack.biases)
        past = retention(float(len(scored)), evidence, _TRUST_HALF_LIFE, _TRUST_ROWS)
        self._advantage = past * self._advantage + evidence * gain
        if not in_sample:
            stack.learn(rows, len(scored), rng)

    def get_state(self) -> dict[str, Any]:
        return {
            "stack": self._stack.get_state(),
            "shares": self._priors.get_state(),
            "chunks": self._chunks,
            "advantage": self._advantage,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._stack.set_state(state["stack"])
        self._priors.set_state(state["shares"])
        self._chunks, self._advantage = state["chunks"], state["advantage"]


@kernel
def _log_scores(scores: Floats) -> Floats:
    log_scores = np.empty((len(scores), 1, scores.shape[1]))
    for i in range(len(scores)):
        for c in range(scores.shape[1]):
            log_scores[i, 0, c] = np.log(scores[i, c] + _FLOOR)
    return log_scores


@kernel
def _corrected(scores: Floats, slope: Floats, biases: Floats, advantage: float) -> Floats:
    trust, shifts = (1 + np.tanh(advantage / _HALF_TRUST - 1)) / 2, biases.copy()
    for c in range(len(shifts)):
        shifts[c] *= trust
    return pool(_log_scores(scores), np.full(1, max(1 + trust * (slope[0] - 1), _FLATTEST)), shifts)


@kernel
def _gain(log_scores: Floats, y: Ints, weights: Floats, slope: Floats, biases: Floats) -> float:
    """The log likelihood that the correction gains, with the classes weighing the same."""
    totals, gain = class_totals(y, weights, len(biases)), 0.0
    corrected = pool(log_scores, slope, biases)
    plain = pool(log_scores, np.ones(1), np.zeros(len(biases)))
    for i, c in enumerate(y):
        gain += weights[i] * np.log((corrected[i, c] + 1e-3) / (plain[i, c] + 1e-3)) / totals[c]
    return gain


@kernel
def _expected_counts(balanced: Floats, weights: Floats, sizes: Floats, priors: Floats) -> Floats:
    """The sum of each class's probabilities, at the chunk's own class shares where it has enough
    rows. A gap from the true counts is then the calibration's fault, and not the priors'."""
    chunk_priors, sums = np.empty(balanced.shape[1]), np.zeros(balanced.shape[1])
    for c in range(len(sums)):
        chunk_priors[c] = sizes[c] + priors[c] * (_PRIOR_ROWS / priors.min())
    proba = _at_priors(balanced, chunk_priors)
    for i in range(len(proba)):
        for c in range(len(sums)):
            sums[c] += weights[i] * proba[i, c]
    return sums


@kernel
def _at_priors(balanced: Floats, priors: Floats) -> Floats:
    """Bayes's rule: from equally common classes to classes in proportion to `priors`."""
    proba = np.empty(balanced.shape)
    for i in range(len(balanced)):
        total = 0.0
        for c in range(len(priors)):
            total += balanced[i, c] * priors[c]
        for c in range(len(priors)):
            proba[i, c] = balanced[i, c] * priors[c] / total
    return proba
