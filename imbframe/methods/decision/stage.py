"""Apply a policy to calibrated scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.decision.calibration import Calibration, score_bin
from imbframe.methods.decision.drift import DriftDetector
from imbframe.methods.decision.policies import Budget, Cost, Policy, Threshold
from imbframe.methods.inputs import class_key

_RECALL_HALF_LIFE = 5000  # in rows of the class
_BURST_ROWS, _BURST_ALERTS = 2000, 10  # a budget saves up that many rows' worth, or alerts


class Decision:
    """Learn from a model's scores, taken just before it learns a chunk; then decide for it.

    Classes are codes, which index `labels` and the columns of the scores. New ones come last.
    """

    def __init__(self, policy: Policy = "gmean") -> None:
        self.policy = policy
        self.calibration = Calibration()
        self.labels: list[Any] = []
        self.drifts = 0
        self._detector = DriftDetector()
        self.tallies = np.zeros((0, 3))  # fading hits, fading rows, and all rows of each class

    def learn(
        self, scores: Floats, y: Ints, labels: Sequence[Any], *, in_sample: bool = False
    ) -> None:
        """Add a scored chunk. A model's first chunk can only be scored `in_sample`."""
        classes, known = len(labels), len(self.labels)
        sizes = np.bincount(y, minlength=classes)
        self.tallies = widened(self.tallies.T, classes).T.copy()
        if known and not in_sample:
            right = self._best_gmean(self.calibration.probabilities(widened(scores, known))) == y
            self.tallies[:, :2] *= 0.5 ** (sizes[:, None] / _RECALL_HALF_LIFE)
            self.tallies[:, 0] += np.bincount(y, right, classes)
            self.tallies[:, 1] += sizes
            met = y < known
            if met.any() and self._detector.learn(widened(scores, known)[met], y[met]):
                self.drifts += 1
        self.tallies[:, 2] += sizes
        self.labels = list(labels)
        self.calibration.learn(widened(scores, classes), y, in_sample=in_sample)

    def decide(self, scores: Floats, credit: float = 0.0) -> tuple[Floats, Ints, float]:
        """The probabilities, each row's class, and the alerts that a budget has left in hand.

        Pass that `credit` to the next call, and the budget holds however the rows are batched.
        """
        scores = widened(scores, len(self.labels))
        if isinstance(self.policy, str) and self.policy == "raw":
            return scores, scores.argmax(axis=1), credit
        proba = self.calibration.probabilities(scores)
        match self.policy:
            case Cost():
                return proba, _cheapest(proba, self.policy.over(self.labels)), credit
            case Threshold(probability, normal):
                code = self._normal(normal)
                flagged = 1 - proba[:, code] >= probability
            case Budget(share, normal):
                code = self._normal(normal)
                edge = self.calibration.quantile_bin(code, share)
                flagged, credit = _ration(scores, code, edge, share, credit)
            case _:
                return proba, self._best_gmean(proba), credit
        suspects = np.where(np.arange(proba.shape[1]) == code, -1.0, proba).argmax(axis=1)
        return proba, np.where(flagged, suspects, code), credit

    def get_state(self) -> dict[str, Any]:
        return {
            "calibration": self.calibration.get_state(),
            "labels": list(self.labels),
            "tallies": self.tallies.copy(),
            "detector": self._detector.get_state(),
            "drifts": self.drifts,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.calibration.set_state(state["calibration"])
        self.labels, self.tallies = list(state["labels"]), state["tallies"].copy()
        self._detector.set_state(state["detector"])
        self.drifts = state["drifts"]

    def _best_gmean(self, proba: Floats) -> Ints:
        """G-mean is highest where each class's probability is divided by its share and recall."""
        hits, rows, _ = self.tallies[: proba.shape[1]].T
        recalls = (hits + 100) / (rows + 100)
        return np.asarray((proba / (self.calibration.shares * recalls)).argmax(axis=1))

    def _normal(self, label: Any) -> int:
        keys = [class_key(known) for known in self.labels]
        if label is not None and class_key(label) in keys:
            return keys.index(class_key(label))
        return int(self.tallies[:, 2].argmax())


def widened(scores: Floats, classes: int) -> Floats:
    """`scores` with exactly `classes` columns: zeros for classes that the model has not met."""
    if scores.shape[1] < classes:
        return np.hstack([scores, np.zeros((len(scores), classes - scores.shape[1]))])
    return np.ascontiguousarray(scores[:, :classes])


def _cheapest(proba: Floats, costs: Floats) -> Ints:
    # Not a matrix product, whose rounding depends on how many rows there are.
    expected = sum(proba[:, [truth]] * costs[truth] for truth in range(len(costs)))
    return np.asarray(np.argmin(expected, axis=1))


@kernel
def _ration(
    scores: Floats, normal: int, edge: int, share: float, credit: float
) -> tuple[Bools, float]:
    """Flag rows beyond the budget's quantile while credit lasts; rows at it, which may all tie,
    only out of credit that the others have left unused."""
    ceiling = max(_BURST_ROWS * share, _BURST_ALERTS)
    flagged = np.zeros(len(scores), dtype=np.bool_)
    for i in range(len(scores)):
        credit = min(credit + share, ceiling)
        place = score_bin(scores[i, normal])
        if place <= edge and credit >= (1 if place < edge else ceiling / 2):
            flagged[i] = True
            credit -= 1
    return flagged, credit
