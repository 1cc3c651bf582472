"""Pool members' probabilities as a weighted product, with weights fitted on their recent scores."""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.softmax import softmax
from imbframe.methods.window import Window

_FLOOR = 1e-4  # added to a probability, so that no member has a veto
_ROWS, _HALF_LIFE, _CLASS_ROWS, _RATIO = 500, 3000, 100, 3.0
_WEIGHT_PRIOR, _BIAS_PRIOR = 10.0, 3.0  # how firmly members are taken as equal, and as unbiased
_TOTAL = 1.0
_LONGEST_STEP = 0.5


def opinions(scores: Floats) -> Floats:
    """What the stack takes: the logarithms of (rows, members, classes) probabilities."""
    return np.log(scores + _FLOOR)


class Stack:
    """Softmax regression on the members' opinions, with one weight a member, never negative."""

    def __init__(self, members: int) -> None:
        self.weights, self._biases = np.full(members, _TOTAL / members), np.zeros(0)
        self._window = Window(_ROWS, _HALF_LIFE, _CLASS_ROWS)

    def widen(self, classes: int) -> None:
        """Make room for new classes. Past opinions say nothing of them, and are dropped."""
        if classes > len(self._biases):
            self._biases = np.zeros(classes)
            self._window = Window(_ROWS, _HALF_LIFE, _CLASS_ROWS)

    def pool(self, said: Floats) -> Floats:
        """(rows, classes) probabilities, as if the classes were equally common."""
        return softmax(_logits(said, self.weights, self._biases))

    def learn(self, said: Floats, y: Ints, elapsed: float, rng: np.random.Generator) -> None:
        """Refit on opinions of rows not yet learned, each standing for `elapsed` rows of the stream."""
        window, shape = self._window, said.shape[1:]
        window.half_life = _HALF_LIFE / elapsed
        window.add(said.reshape(len(said), -1), y, shape[1], rng)
        weights, totals = window.weights(_RATIO)
        said, fitted = window.X.reshape(-1, *shape), np.concatenate([self.weights, self._biases])
        for _ in range(6):
            proba = softmax(_logits(said, self.weights, self._biases + np.log(totals)))
            moved = _newton_step(
                said, proba, window.y, weights, fitted, _WEIGHT_PRIOR, _BIAS_PRIOR, _TOTAL
            )
            self.weights, self._biases = fitted[: shape[0]], fitted[shape[0] :]
            if moved < 0.1:
                break

    def get_state(self) -> dict[str, Any]:
        return {
            "weights": self.weights.copy(),
            "biases": self._biases.copy(),
            "window": self._window.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.weights, self._biases = state["weights"].copy(), state["biases"].copy()
        self._window.set_state(state["window"])


@kernel
def _logits(said: Floats, weights: Floats, biases: Floats) -> Floats:
    logits = np.empty((len(said), len(biases)))
    for i in range(len(said)):
        for c in range(len(biases)):
            total = biases[c]
            for m in range(len(weights)):
                total += weights[m] * said[i, m, c]
            logits[i, c] = total
    return logits


@kernel
def _newton_step(
    said: Floats,
    proba: Floats,
    y: Ints,
    weights: Floats,
    fitted: Floats,
    _WEIGHT_PRIOR: float,
    _BIAS_PRIOR: float,
    _TOTAL: float,
) -> float:
    """Move `fitted`, the members' weights and then the biases; return the largest change."""
    rows, members, classes = said.shape
    size = members + classes
    slope, curvature, mean = np.zeros(size), np.zeros((size, size)), np.empty(size)
    for k in range(size):
        curvature[k, k] = _WEIGHT_PRIOR if k < members else _BIAS_PRIOR
        slope[k] = curvature[k, k] * (fitted[k] - (k < members) * _TOTAL / members)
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
    step = np.zeros(size)
    for _ in range(100):  # coordinate descent on the quadratic, which respects the bounds
        for k in range(size):
            pull = slope[k]
            for other in range(size):
                pull += curvature[max(k, other), min(k, other)] * step[other]
            step[k] = max(step[k] - pull / curvature[k, k], -fitted[k] if k < members else -np.inf)
    longest = 0.0
    for k in range(size):
        longest = max(longest, abs(step[k]))
    for k in range(size):
        fitted[k] += step[k] * _LONGEST_STEP / max(longest, _LONGEST_STEP)
    return longest
