"""Pool probabilities as a weighted product, with weights fitted on recent out-of-sample rows.

Over several members this is a blend's stack; over one it is a calibration.
"""

from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.numerics.decay import sample_classes
from imbframe.methods.numerics.reservoir import DecayedReservoir
from imbframe.methods.numerics.softmax import softmax

_JUDGED_SHARE, _JUDGED_ROWS = 0.25, 50
_RATIO = 3.0  # the most that the largest class outweighs the next
_ANCHOR_HALF_LIFE = 5000  # of the long-run values, in rows of the stream
_YOUTH = 0.25  # young models change fast, so a half-life is at most this share of their age
_CROWD = 0.02  # a share of the stream's rows outside its largest class
_LONGEST_STEP = 0.5


class Memory(NamedTuple):
    """The window that a stack is fitted on, and how firmly it is held to its long-run values."""

    rows: int
    half_life: float
    class_rows: float
    weight_prior: float
    bias_prior: float


def validation_rows(y: Ints, rng: np.random.Generator) -> Ints:
    """Enough rows to judge scores by: all of a rare class, and some of a common one."""
    return sample_classes(y, max(int(_JUDGED_SHARE * len(y)), _JUDGED_ROWS), rng)


@kernel
def pool(said: Floats, weights: Floats, biases: Floats) -> Floats:
    """(rows, classes) probabilities from (rows, members, classes) log probabilities."""
    logits = np.empty((len(said), len(biases)))
    for c in range(len(biases)):
        for i in range(len(said)):
            logits[i, c] = biases[c]
        for m in range(len(weights)):
            for i in range(len(said)):
                logits[i, c] += weights[m] * said[i, m, c]
    return softmax(logits)


class Stack:
    """Softmax regression with a weight a member, never negative, and a bias a class."""

    def __init__(self, members: int, memory: Memory) -> None:
        self._members, self._memory = members, memory
        self._fitted = np.full(members, 1 / members)  # the weights, then the biases
        self._anchor = self._fitted.copy()
        self._window, self._age = DecayedReservoir(*memory[:3]), 0

    @property
    def weights(self) -> Floats:
        return self._fitted[: self._members]

    @property
    def biases(self) -> Floats:
        return self._fitted[self._members :]

    def widen(self, classes: int) -> None:
        """Make room for new classes. What was said before says nothing of them, and is dropped."""
        if new := classes - len(self.biases):
            self._fitted, self._anchor = (np.pad(a, (0, new)) for a in (self._fitted, self._anchor))
            self._window = DecayedReservoir(*self._memory[:3])

    def pool(self, said: Floats) -> Floats:
        """(rows, classes) probabilities, as if the classes were equally common."""
        return pool(said, self.weights, self.biases)

    def learn(self, said: Floats, y: Ints, elapsed: int, rng: np.random.Generator) -> None:
        """Refit with rows that the members have not learned, a sample of `elapsed` rows."""
        window, memory = self._window, self._memory
        self._age += elapsed
        window.half_life = min(memory.half_life, _YOUTH * self._age) * len(y) / elapsed
        window.add(said.reshape(len(said), -1), y, len(self.biases), rng)
        kept = window.X.reshape(-1, *said.shape[1:])
        # A chunk's rows share its quirks, so a crowd proves less about a bias than it seems to.
        crowding = (len(y) - np.bincount(y).max()) / elapsed / _CROWD
        priors = memory.weight_prior, memory.bias_prior * (1 + crowding)
        _fit(self._fitted, self._anchor, kept, window.y, *window.weights(_RATIO), priors)
        self._anchor += (1 - 0.5 ** (elapsed / _ANCHOR_HALF_LIFE)) * (self._fitted - self._anchor)

    def prime(self, said: Floats, y: Ints) -> None:
        """Fit the biases alone, on rows that are not kept."""
        totals = np.bincount(y, minlength=len(self.biases)).astype(np.float64) + 1e-12
        priors = 1e9, self._memory.bias_prior
        _fit(self._fitted, self._anchor, said, y, np.ones(len(y)), totals, priors)
        self._anchor = self._fitted.copy()

    def get_state(self) -> dict[str, Any]:
        return {
            "fitted": self._fitted.copy(),
            "age": self._age,
            "anchor": self._anchor.copy(),
            "window": self._window.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._fitted, self._anchor = state["fitted"].copy(), state["anchor"].copy()
        self._window.set_state(state["window"])
        self._age = state["age"]


@kernel
def _fit(
    fitted: Floats,
    anchor: Floats,
    said: Floats,
    y: Ints,
    weights: Floats,
    totals: Floats,
    priors: tuple[float, float],
) -> None:
    """Newton's method, with the weights and the biases each held to `anchor` by their prior."""
    members, biases = said.shape[1], np.empty(len(totals))
    for _ in range(12):
        for c in range(len(totals)):
            biases[c] = fitted[members + c] + np.log(totals[c])
        slope, curvature = _derivatives(said, pool(said, fitted[:members], biases), y, weights)
        for k in range(len(fitted)):
            firmness = priors[0] if k < members else priors[1]
            slope[k] += firmness * (fitted[k] - anchor[k])
            curvature[k, k] += firmness
        step, longest = _bounded_step(slope, curvature, fitted[:members]), 0.0
        for change in step:
            longest = max(longest, abs(change))
        for k in range(len(fitted)):
            fitted[k] += step[k] * (_LONGEST_STEP / max(longest, _LONGEST_STEP))
        if longest < 0.2:
            break


@kernel
def _derivatives(said: Floats, proba: Floats, y: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """The log loss's gradient, and its Hessian's lower triangle, in the weights and the biases."""
    rows, members, classes = said.shape
    size = members + classes
    slope, curvature, mean = np.zeros(size), np.zeros((size, size)), np.empty(members)
    for i in range(rows):
        for m in range(members):
            mean[m] = 0.0
            for c in range(classes):
                mean[m] += proba[i, c] * said[i, m, c]
            slope[m] += weights[i] * (mean[m] - said[i, m, y[i]])
        for c in range(classes):
            mass = weights[i] * proba[i, c]
            slope[members + c] += mass - weights[i] * (y[i] == c)
            curvature[members + c, members + c] += mass
            for other in range(c + 1):
                curvature[members + c, members + other] -= mass * proba[i, other]
            for m in range(members):
                spread = mass * (said[i, m, c] - mean[m])
                curvature[members + c, m] += spread
                for other in range(m + 1):
                    curvature[m, other] += spread * (said[i, other, c] - mean[other])
    return slope, curvature


@kernel
def _bounded_step(slope: Floats, curvature: Floats, weights: Floats) -> Floats:
    """Newton's step, found by coordinate descent so that no weight falls below zero."""
    step = np.zeros(len(slope))
    for _ in range(100):
        for k in range(len(step)):
            pull = slope[k]
            for other in range(len(step)):
                pull += curvature[max(k, other), min(k, other)] * step[other]
            step[k] -= pull / curvature[k, k]
            if k < len(weights):
                step[k] = max(step[k], -weights[k])
    return step
