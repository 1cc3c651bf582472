"""Calibrate a model's scores, and apply a policy to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.base.validation import class_key
from imbframe.methods.decision.budget import Quantiles
from imbframe.methods.decision.calibration import Calibration
from imbframe.methods.decision.drift import DriftDetector
from imbframe.methods.decision.policies import Budget, Cost, Policy, Threshold
from imbframe.methods.numerics.decay import class_sizes

_RECALL_HALF_LIFE, _RECALL_PRIOR = 5000, 300  # in rows of the class
_IN_SAMPLE_WEIGHT = 0.1  # of such scores, in a budget's quantile
_PARTS = ("calibration", "quantiles", "detector")


class Decision:
    """Learn from a model's scores, taken just before it learns a chunk; then decide for it.

    Classes are codes, which index `labels` and the columns of the scores. New ones come last.
    `drifts` counts the times that the model lost its grip on a class, or that a share jumped.
    """

    def __init__(self, policy: Policy = "gmean") -> None:
        self.policy = policy
        self.labels: list[Any] = []
        self.drifts = 0
        self.calibration, self.quantiles = Calibration(), Quantiles()
        self.detector = DriftDetector()
        self._tallies = np.zeros((0, 3))  # fading hits, fading rows, and all rows of each class
        self._drifting = False  # whether the last chunk showed a drift

    def learn(
        self, scores: Floats, y: Ints, labels: Sequence[Any], *, in_sample: bool = False
    ) -> None:
        """Add a scored chunk. A model's first chunk can only be scored `in_sample`."""
        classes, known = len(labels), len(self.labels)
        sizes = np.bincount(y, minlength=classes)
        scores, balanced, lost = widened(scores, classes), np.empty((0, 0)), False
        judged, truth = scores, y
        if classes > known:
            self._tallies = np.pad(self._tallies, ((0, classes - known), (0, 0)))
            if known and not in_sample:  # no model foresees a new class
                judged, truth = scores[y < known], y[y < known]
        if known and not in_sample and len(truth):
            old = widened(judged, known)
            balanced = self.calibration.balanced(old)
            _count_hits(self._tallies, _best_gmean(balanced, self._tallies), truth)
            lost = self.detector.learn(old, truth) is not None
        self._tallies[:, 2] += sizes
        self.labels = list(labels)

        jumped = self.calibration.count(sizes, balanced)
        self.drifts += (lost or jumped) and not self._drifting  # one change can span two chunks
        self._drifting = lost or jumped
        if len(truth) and not lost:  # scores from before a model adapts say nothing of its next
            self.calibration.learn(judged, truth, in_sample=in_sample)
        share = self.policy.share if isinstance(self.policy, Budget) else 1.0
        self.quantiles.learn(scores, share, _IN_SAMPLE_WEIGHT if in_sample else 1.0)

    def probabilities(self, scores: Floats) -> Floats:
        """The calibrated scores alone."""
        balanced = self.calibration.balanced(widened(scores, len(self.labels)))
        return self.calibration.probabilities(balanced)

    def decide(self, scores: Floats, credit: float | None = 0.0) -> tuple[Floats, Ints, float]:
        """The probabilities, each row's class, and the alerts that a budget has left in hand.

        Pass that `credit` to the next call, and the budget holds however the rows are batched.
        With None, it holds within this batch.
        """
        scores, left = widened(scores, len(self.labels)), credit or 0.0
        if isinstance(self.policy, str) and self.policy == "raw":
            return scores, scores.argmax(axis=1), left
        balanced = self.calibration.balanced(scores)
        proba = self.calibration.probabilities(balanced)
        match self.policy:
            case Cost():
                return proba, _cheapest(proba, self.policy.over(self.labels)), left
            case Threshold(probability, normal):
                code = self._normal(normal)
                flagged = 1 - proba[:, code] >= probability
            case Budget(share, normal):
                code = self._normal(normal)
                flagged, left = self.quantiles.flag(scores, code, share, credit)
            case _:
                return proba, _best_gmean(balanced, self._tallies), left
        suspects = np.where(np.arange(proba.shape[1]) == code, -1.0, proba).argmax(axis=1)
        return proba, np.where(flagged, suspects, code), left

    def get_state(self) -> dict[str, Any]:
        return {
            **{part: getattr(self, part).get_state() for part in _PARTS},
            "labels": list(self.labels),
            "tallies": self._tallies.copy(),
            "drifts": self.drifts,
            "drifting": self._drifting,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for part in _PARTS:
            getattr(self, part).set_state(state[part])
        self.labels, self._tallies = list(state["labels"]), state["tallies"].copy()
        self.drifts, self._drifting = state["drifts"], state["drifting"]

    def _normal(self, label: Any) -> int:
        keys = [class_key(known) for known in self.labels]
        if label is not None and class_key(label) in keys:
            return keys.index(class_key(label))
        return int(self._tallies[:, 2].argmax())


def widened(scores: Floats, classes: int) -> Floats:
    """`scores` with exactly `classes` columns: zeros for classes that the model has not met."""
    if scores.shape[1] < classes:
        return np.hstack([scores, np.zeros((len(scores), classes - scores.shape[1]))])
    return np.ascontiguousarray(scores[:, :classes], dtype=np.float64)


@kernel
def _count_hits(tallies: Floats, answers: Ints, y: Ints) -> None:
    hits = np.zeros(len(tallies))
    for i in range(len(y)):
        hits[y[i]] += answers[i] == y[i]
    for c, size in enumerate(class_sizes(y, len(tallies))):
        past = 0.5 ** (size / _RECALL_HALF_LIFE)
        tallies[c, 0], tallies[c, 1] = past * tallies[c, 0] + hits[c], past * tallies[c, 1] + size


@kernel
def _best_gmean(balanced: Floats, tallies: Floats) -> Ints:
    """G-mean is highest where each class's likelihood is divided by its recall."""
    best, top = np.zeros(len(balanced), dtype=np.int64), np.full(len(balanced), -1.0)
    for c in range(balanced.shape[1]):
        factor = (tallies[c, 1] + _RECALL_PRIOR) / (tallies[c, 0] + _RECALL_PRIOR)
        for i in range(len(balanced)):
            merit = balanced[i, c] * factor
            best[i], top[i] = (c, merit) if merit > top[i] else (best[i], top[i])
    return best


def _cheapest(proba: Floats, costs: Floats) -> Ints:
    # Not a matrix product, whose rounding depends on how many rows there are.
    expected = sum(proba[:, [truth]] * costs[truth] for truth in range(len(costs)))
    return np.asarray(np.argmin(expected, axis=1))
