"""Stacking: a weighted product of probabilities, with weights fitted on out-of-sample rows.

Over several members it combines a blend. Over one, it calibrates a model.
"""

from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.numerics.decay import class_totals, sample_classes
from imbframe.methods.numerics.reservoir import DecayedReservoir
from imbframe.methods.numerics.softmax import softmax

_VALIDATION_SHARE, _VALIDATION_ROWS = 0.25, 50
_RATIO = 3.0  # the most that the largest class outweighs the next
_ANCHOR_HALF_LIFE = 5000  # of the long-run values, in rows of the stream
_AGE_SHARE = 0.25  # young models change fast, so a half-life is at most this share of their age
_COMMON_SHARE = 0.02  # a share of the stream's rows outside its largest class
_LONGEST_STEP = 0.5


class StackSettings(NamedTuple):
    """The reservoir that a stack is fitted on, and the strength of its Gaussian priors.

    The priors are centred on the anchor, a slow moving average of the fitted values.
    """

    rows: int
    half_life: float
    class_rows: float
    weight_prior: float
    bias_prior: float


def validation_rows(y: Ints, rng: np.random.Generator) -> Ints:
    """The rows of a chunk on which scores are validated: all of a rare class, some of others."""
    return sample_classes(y, max(int(_VALIDATION_SHARE * len(y)), _VALIDATION_ROWS), rng)


@kernel
def pool(log_probas: Floats, weights: Floats, biases: Floats) -> Floats:
    """(rows, classes) probabilities from (rows, members, classes) log probabilities."""
    logits = np.empty((len(log_probas), len(biases)))
    for c in range(len(biases)):
        for i in range(len(log_probas)):
            logits[i, c] = biases[c]
        for m in range(len(weights)):
            for i in range(len(log_probas)):
                logits[i, c] += weights[m] * log_probas[i, m, c]
    return softmax(logits)


class Stack:
    """Softmax regression with a weight a member, never negative, and a bias a class."""

    def __init__(self, members: int, settings: StackSettings) -> None:
        self._members, self._settings = members, settings
        self._fitted = np.full(members, 1 / members)  # the weights, then the biases
        self._anchor = self._fitted.copy()
        self._window, self._age = DecayedReservoir(*settings[:3]), 0

    @property
    def weights(self) -> Floats:
        return self._fitted[: self._members]

    @property
    def biases(self) -> Floats:
        return self._fitted[self._members :]

    def widen(self, classes: int) -> None:
        """Make room for new classes. The earlier rows have no scores for them, and are dropped."""
        if new := classes - len(self.biases):
            self._fitted, self._anchor = (np.pad(a, (0, new)) for a in (self._fitted, self._anchor))
            self._window = DecayedReservoir(*self._settings[:3])

    def zero_weight(self, member: int) -> None:
        """Set a member's weight to 0, from which it can grow again."""
        self._fitted[member] = self._anchor[member] = 0.0

    def pool(self, log_probas: Floats) -> Floats:
        """(rows, classes) probabilities, as if the classes were equally common."""
        return pool(log_probas, self.weights, self.biases)

    def learn(self, scored: Chunk, elapsed: int, rng: np.random.Generator) -> None:
        """Refit on out-of-sample log probabilities, sampled from the last `elapsed` rows."""
        log_probas, y = scored.X, scored.y
        window, settings = self._window, self._settings
        self._age += elapsed
        window.half_life = min(settings.half_life, _AGE_SHARE * self._age) * len(y) / elapsed
        window.add(Chunk(log_probas.reshape(len(y), -1), y, scored.weights), len(self.biases), rng)
        kept = window.X.reshape(-1, *log_probas.shape[1:])
        # A chunk's rows are correlated, so many of them say less about a bias than their number.
        commonness = (len(y) - np.bincount(y).max()) / elapsed / _COMMON_SHARE
        priors = settings.weight_prior, settings.bias_prior * (1 + commonness)
        _fit(self._fitted, self._anchor, kept, window.y, *window.weights(_RATIO), priors)
        self._anchor += (1 - 0.5 ** (elapsed / _ANCHOR_HALF_LIFE)) * (self._fitted - self._anchor)

    def fit_biases(self, scored: Chunk) -> None:
        """Fit the biases alone, on rows that are not kept."""
        totals = class_totals(scored.y, scored.weights, len(self.biases)) + 1e-12
        priors = 1e9, self._settings.bias_prior
        _fit(self._fitted, self._anchor, scored.X, scored.y, scored.weights, totals, priors)
        self._anchor = self._fitted.copy()

    def get_state(self, *, serving_only: bool = False) -> dict[str, Any]:
        return {
            "fitted": self._fitted.copy(),
            "age": self._age,
            "anchor": self._anchor.copy(),
            "window": None if serving_only else self._window.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._fitted, self._anchor = state["fitted"].copy(), state["anchor"].copy()
        self._window.set_state(state["window"])
        self._age = state["age"]


@kernel
def _fit(
    fitted: Floats,
    anchor: Floats,
    log_probas: Floats,
    y: Ints,
    weights: Floats,
    totals: Floats,
    priors: tuple[float, float],
) -> None:
    """Newton's method, with the weights and the biases each held to `anchor` by their prior."""
    members, biases = log_probas.shape[1], np.empty(len(totals))
    for _ in range(12):
        for c in range(len(totals)):
            biases[c] = fitted[members + c] + np.log(totals[c])
        gradient, hessian = _derivatives(
            log_probas, pool(log_probas, fitted[:members], biases), y, weights
        )
        for k in range(len(fitted)):
            strength = priors[0] if k < members else priors[1]
            gradient[k] += strength * (fitted[k] - anchor[k])
            hessian[k, k] += strength
        step, longest = _bounded_step(gradient, hessian, fitted[:members]), 0.0
        for change in step:
            longest = max(longest, abs(change))
        for k in range(len(fitted)):
            fitted[k] += step[k] * (_LONGEST_STEP / max(longest, _LONGEST_STEP))
        if longest < 0.2:
            break


@kernel
def _derivatives(
    log_probas: Floats, proba: Floats, y: Ints, weights: Floats
) -> tuple[Floats, Floats]:
    """The log loss's gradient, and its Hessian's lower triangle, in the weights and the biases."""
    rows, members, classes = log_probas.shape
    size = members + classes
    gradient, hessian, mean = np.zeros(size), np.zeros((size, size)), np.empty(members)
    for i in range(rows):
        for m in range(members):
            mean[m] = 0.0
            for c in range(classes):
                mean[m] += proba[i, c] * log_probas[i, m, c]
            gradient[m] += weights[i] * (mean[m] - log_probas[i, m, y[i]])
        for c in range(classes):
            mass = weights[i] * proba[i, c]
            gradient[members + c] += mass - weights[i] * (y[i] == c)
            hessian[members + c, members + c] += mass
            for other in range(c + 1):
                hessian[members + c, members + other] -= mass * proba[i, other]
            for m in range(members):
                spread = mass * (log_probas[i, m, c] - mean[m])
                hessian[members + c, m] += spread
                for other in range(m + 1):
                    hessian[m, other] += spread * (log_probas[i, other, c] - mean[other])
    return gradient, hessian


@kernel
def _bounded_step(gradient: Floats, hessian: Floats, weights: Floats) -> Floats:
    """Newton's step, found by coordinate descent so that no weight falls below zero."""
    step = np.zeros(len(gradient))
    for _ in range(100):
        for k in range(len(step)):
            residual = gradient[k]
            for other in range(len(step)):
                residual += hessian[max(k, other), min(k, other)] * step[other]
            step[k] -= residual / hessian[k, k]
            if k < len(weights):
                step[k] = max(step[k], -weights[k])
    return step


def with_new_member(state: dict[str, Any], members: int) -> dict[str, Any]:
    """The state of a stack of so many members, with one more, whose weight is 0."""
    grown = {name: np.insert(state[name], members, 0.0) for name in ("fitted", "anchor")}
    return state | grown | {"window": None}
