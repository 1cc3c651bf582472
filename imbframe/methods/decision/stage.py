"""The decision stage: calibration of a model's scores, and a policy that picks a class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.decision.alert_calibration import AlertCalibration
from imbframe.methods.decision.budget import ScoreQuantiles, spend_tokens
from imbframe.methods.decision.calibration import Calibration
from imbframe.methods.decision.drift import DriftDetector
from imbframe.methods.decision.policies import Budget, Cost, Policy, Threshold
from imbframe.methods.numerics.columns import with_columns
from imbframe.methods.numerics.decay import class_totals
from imbframe.values.classes import class_key

_RECALL_HALF_LIFE, _RECALL_PRIOR = 5000, 300  # in rows of the class
_IN_SAMPLE_WEIGHT = 0.1  # of such scores, in a budget's quantile
_SWAPPED = 0.3  # a prior of the commonest class, below which alerts are no longer the exception
_PARTS = ("calibration", "quantiles", "detector")


class Decision:
    """The stage after a model, which calibrates its scores and picks a class by a policy.

    It learns from the scores that the model gives each chunk just before learning it. Classes are
    codes, which index `labels` and the columns of the scores. New ones come last.

    Attributes:
        drifts: How many drifts were detected: sharp falls in a class's AUC, and jumps of a prior.
    """

    def __init__(self, policy: Policy = "gmean") -> None:
        self.policy = policy
        self.labels: list[Any] = []
        self.drifts = 0
        self.calibration, self.quantiles = Calibration(), ScoreQuantiles()
        self.detector, self.alerts = DriftDetector(), AlertCalibration()
        self._counts = np.zeros((0, 3))  # of each class: decaying hits, decaying rows, all rows
        self._drifting = False  # whether the last chunk showed a drift
        self._refresh_priors()

    @property
    def class_rows(self) -> Floats:
        """The weight of the rows of each class that it has learned."""
        return self._counts[:, 2]

    def learn(
        self,
        scores: Floats,
        y: Ints,
        labels: Sequence[Any],
        weights: Floats | None = None,
        *,
        in_sample: bool = False,
        drifted: bool | None = None,
    ) -> None:
        """Add a scored chunk. A model's first chunk can only be scored `in_sample`.

        `drifted` is the result of the model's own drift detector. Without one, this stage's runs.
        """
        weights = np.ones(len(y)) if weights is None else weights
        classes, known = len(labels), len(self.labels)
        scored = validated = Chunk(with_columns(scores, classes), y, weights)
        sizes, balanced = class_totals(y, weights, classes), np.empty((0, 0))
        if classes > known:
            self._counts = np.pad(self._counts, ((0, classes - known), (0, 0)))
            if known and not in_sample:  # no model can have predicted a new class
                validated = scored[y < known]
        if known and not in_sample and len(validated):
            old = with_columns(validated.X, known)
            balanced = self.calibration.balanced(old)
            predicted = _best_gmean(balanced, self._counts)
            _count_hits(self._counts, predicted, validated.y, validated.weights)
            if drifted is None:
                drifted = self.detector.learn(old, validated.y) is not None
        self._counts[:, 2] += sizes
        self.labels = list(labels)

        jumped = self.calibration.update_priors(sizes, balanced, validated.weights)
        self._refresh_priors()
        changed = jumped or bool(drifted)
        self.drifts += changed and not self._drifting  # one change can span two chunks
        self._drifting = changed
        if len(validated) and not drifted:  # those scores say nothing of the model once it adapts
            self.calibration.learn(validated, in_sample=in_sample)
            if not in_sample:
                self.alerts.learn(validated, self._usual_priors)
        share = self.policy.share if isinstance(self.policy, Budget) else 1.0
        self.quantiles.learn(scored.X, share, weights * (_IN_SAMPLE_WEIGHT if in_sample else 1))

    def probabilities(self, scores: Floats) -> Floats:
        """The calibrated scores alone."""
        return self._probabilities(scores, self.calibration.balanced(scores))

    def decide(
        self, scores: Floats, tokens: float | None = 0.0, retired: Sequence[int] = ()
    ) -> tuple[Floats, Ints, float]:
        """The probabilities, each row's class, and the tokens left in an alert budget's bucket.

        Pass those `tokens` to the next call, and the budget holds however the rows are batched.
        With None, it holds within this batch. The `retired` classes have no probability.
        """
        left = tokens or 0.0
        if self.policy == "raw":
            return (proba := _without(scores, retired)), proba.argmax(axis=1), left
        scores = with_columns(scores, len(self.labels))
        balanced = _without(self.calibration.balanced(scores), retired)
        proba = self._probabilities(_without(scores, retired), balanced)
        match self.policy:
            case Cost():
                return proba, _cheapest(proba, self.policy.over(self.labels), retired), left
            case Threshold(probability):
                code = self.normal_code(retired)
                flagged = 1 - proba[:, code] >= probability
            case Budget(share) if tokens is None:
                code = self.normal_code(retired)
                flagged = self.quantiles.top_of_batch(scores, code, share)
            case Budget(share):
                code, rows = self.normal_code(retired), float(self.class_rows.sum())
                prices = self.quantiles.prices(scores, proba, code, share)
                flagged, left = spend_tokens(prices, float(share), float(left), rows)
            case _:
                return proba, _best_gmean(balanced, self._counts), left
        alerts = np.where(np.arange(proba.shape[1]) == code, -1.0, proba).argmax(axis=1)
        return proba, np.where(flagged, alerts, code), left

    def get_state(self) -> dict[str, Any]:
        return {
            **{part: getattr(self, part).get_state() for part in _PARTS},
            "alerts": self.alerts.get_state(),
            "labels": list(self.labels),
            "tallies": self._counts.copy(),
            "drifts": self.drifts,
            "drifting": self._drifting,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for part in _PARTS:
            getattr(self, part).set_state(state[part])
        saved = state.get("alerts")  # format 1 has none
        self.alerts = AlertCalibration(saved) if saved else AlertCalibration.for_trained_model()
        self.labels, self._counts = list(state["labels"]), state["tallies"].copy()
        self.drifts, self._drifting = state["drifts"], state["drifting"]
        self._refresh_priors()

    def normal_code(self, retired: Sequence[int] = ()) -> int:
        """The class that is no alert: the policy's, or else the commonest."""
        label, keys = getattr(self.policy, "normal", None), list(map(class_key, self.labels))
        if label is not None and class_key(label) in keys:
            return keys.index(class_key(label))
        return int(
            np.where(np.isin(np.arange(len(keys)), retired), -1, self._counts[:, 2]).argmax()
        )

    def _probabilities(self, scores: Floats, balanced: Floats) -> Floats:
        proba = self.calibration.probabilities(balanced)
        return (
            proba
            if self._majority_has_changed
            else self.alerts.adjust(proba, scores, self._usual_priors)
        )

    def _refresh_priors(self) -> None:
        """The usual priors are shares of all rows so far, which no burst turns over."""
        sizes = self._counts[:, 2] + 0.1
        self._usual_priors = sizes / sizes.sum()
        self._majority_has_changed = (
            len(sizes) > 1 and self.calibration.priors[sizes.argmax()] < _SWAPPED
        )


@kernel
def _count_hits(counts: Floats, predicted: Ints, y: Ints, weights: Floats) -> None:
    hits = np.zeros(len(counts))
    for i in range(len(y)):
        hits[y[i]] += weights[i] * (predicted[i] == y[i])
    for c, size in enumerate(class_totals(y, weights, len(counts))):
        past = 0.5 ** (size / _RECALL_HALF_LIFE)
        counts[c, 0], counts[c, 1] = past * counts[c, 0] + hits[c], past * counts[c, 1] + size


@kernel
def _best_gmean(balanced: Floats, counts: Floats) -> Ints:
    """G-mean is highest where each class's likelihood is divided by its recall."""
    best, top = np.zeros(len(balanced), dtype=np.int64), np.full(len(balanced), -1.0)
    for c in range(balanced.shape[1]):
        factor = (counts[c, 1] + _RECALL_PRIOR) / (counts[c, 0] + _RECALL_PRIOR)
        for i in range(len(balanced)):
            merit = balanced[i, c] * factor
            best[i], top[i] = (c, merit) if merit > top[i] else (best[i], top[i])
    return best


def _cheapest(proba: Floats, costs: Floats, retired: Sequence[int]) -> Ints:
    # Not a matrix product, whose rounding depends on how many rows there are.
    expected = sum(proba[:, [truth]] * costs[truth] for truth in range(len(costs)))
    barred = np.isin(np.arange(len(costs)), retired)
    return np.asarray(np.argmin(np.where(barred, np.inf, expected), axis=1))


def _without(proba: Floats, retired: Sequence[int]) -> Floats:
    if not retired:
        return proba
    kept = np.where(np.isin(np.arange(proba.shape[1]), retired), 0.0, proba + 1e-300)
    return kept / kept.sum(axis=1, keepdims=True)
