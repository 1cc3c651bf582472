"""The calibration of a row's probability of being an alert, where alerts are rare.

A correction that weighs the classes equally hardly sees the few normal rows among the highest
scores, and priors that follow bursts make rows of different times incomparable.
"""

from statistics import median
from typing import Any

import numpy as np
from scipy.special import expit

from imbframe.compiled import Floats, kernel
from imbframe.methods.base.chunker import Chunk

_GRID = np.linspace(-16, 16, 65)  # log odds of the scores
_KNOTS = np.array([-16, -4, 0, 2, 4, 6, 8, 16])
_RAMPS = np.clip(_GRID[:, None], _KNOTS[:-1], _KNOTS[1:]) - np.clip(0, _KNOTS[:-1], _KNOTS[1:])
_BASIS = np.column_stack([np.ones(len(_GRID)), _RAMPS])  # an intercept, and a slope a segment
_BENDS = np.diff(np.eye(len(_KNOTS))[1:], axis=0)
_PENALTY = 4 * _BENDS.T @ _BENDS + np.diag([0.01] + [0.3] * _RAMPS.shape[1])  # towards slopes of 1
_FLATTEST = 0.02  # a positive slope keeps the model's order
_HALF_LIFE, _YOUNG_ROWS, _ROWS_A_CHUNK = 300.0, 20.0, 10.0  # in rare rows; it grows to the first
_BURST_ROWS, _BURST_FACTOR, _RECENT_CHUNKS = 80.0, 2.0, 5  # a chunk counts as no more rare rows
_YOUNG_CHUNKS = 10
_COMMON, _FIRST_ROWS = 0.15, 30.0  # the share of alerts at which it counts half; rare rows for all


class AlertCalibration:
    """A monotone, piecewise linear logistic regression on the log odds of the scores.

    It is fitted at the classes' real shares, on a decaying histogram of all rows. It takes over
    from the calibrated probabilities as far as alerts are rare.
    """

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        start: dict[str, Any] = {
            "counts": np.zeros((2, len(_GRID))),
            "fitted": np.ones(len(_KNOTS)),
            "recent": [],
        }
        state = state or start | {"totals": np.zeros(3)}
        self._counts: Floats = state["counts"].copy()  # of alerts, and of all rows
        self._fitted: Floats = state["fitted"].copy()
        self._recent: list[float] = list(state["recent"])  # the last chunks' rare rows
        self._totals: Floats = state["totals"].copy()  # chunks, rare rows, and their usual share
        self._refresh()

    @classmethod
    def for_trained_model(cls) -> AlertCalibration:
        """One that takes over only after a half-life, since there is a settled calibration."""
        calibration = cls()
        calibration._totals[1] = -_HALF_LIFE
        return calibration

    def adjust(self, proba: Floats, scores: Floats, priors: Floats) -> Floats:
        """`proba`, with another split between the commonest class and the others."""
        if not self._trust or len(priors) < 2:
            return proba
        return _adjusted(proba, scores, self._curve, priors, self._trust)

    def learn(self, scored: Chunk, priors: Floats) -> None:
        """Add a chunk, with its out-of-sample scores as `X`."""
        if len(priors) < 2:
            return
        is_alert, weights = scored.y != priors.argmax(), scored.weights
        counts = _histogram(_log_odds(scored.X, priors), is_alert * weights, weights)
        chunks, (alerts, rows) = self._totals[0] + 1, counts.sum(axis=1)
        if chunks == 1:
            self._fitted[0] = np.log((1 - priors.max()) / priors.max())
        rare, expected = min(alerts, rows - alerts), counts[1] @ expit(_BASIS @ self._fitted)
        most = max(_BURST_ROWS, _BURST_FACTOR * median(self._recent or [0]))
        # Alerts that were expected and did not come also age the counts.
        elapsed = min(max(rare, min(expected, rows - expected)), most)
        past = 0.5 ** (elapsed / min(_YOUNG_ROWS + _ROWS_A_CHUNK * chunks, _HALF_LIFE))
        self._counts = past * self._counts + min(most / max(rare, 1), 1) * counts
        self._recent = [*self._recent, float(rare)][-_RECENT_CHUNKS:]
        self._totals += 1, rare, (rare / rows - self._totals[2]) / min(chunks, 50)
        self._fit()
        self._refresh()

    def get_state(self) -> dict[str, Any]:
        arrays = {"counts": self._counts, "fitted": self._fitted, "totals": self._totals}
        return {name: own.copy() for name, own in arrays.items()} | {"recent": [*self._recent]}

    def _refresh(self) -> None:
        _, rare_rows, share = self._totals.tolist()
        self._trust = min(max(rare_rows, 0) / _FIRST_ROWS, 1) / (1 + (share / _COMMON) ** 4)
        self._curve = _BASIS @ self._fitted

    def _fit(self) -> None:
        """Damped Newton steps from the last fit."""
        (alerts, rows), centre = self._counts, np.append(self._fitted[0], np.ones(_RAMPS.shape[1]))
        for _ in range(6 if self._totals[0] < _YOUNG_CHUNKS else 2):
            p = expit(_BASIS @ self._fitted)
            gradient = (rows * p - alerts) @ _BASIS + _PENALTY @ (self._fitted - centre)
            step = np.linalg.solve(_BASIS.T * (rows * p * (1 - p)) @ _BASIS + _PENALTY, gradient)
            self._fitted -= step / max(longest := np.abs(step).max(), 1)
            self._fitted[1:] = np.maximum(self._fitted[1:], _FLATTEST)
            if longest < 0.1:
                break


@kernel
def _log_odds(scores: Floats, priors: Floats) -> Floats:
    """Those against the commonest class, with the others weighted by their priors."""
    normal, odds = np.argmax(priors), np.empty(len(scores))
    for i in range(len(scores)):
        others = 0.0
        for c in range(len(priors)):
            others += scores[i, c] * priors[c] * (c != normal)
        odds[i] = np.log((others / (1 - priors[normal]) + 1e-12) / (scores[i, normal] + 1e-12))
    return odds


@kernel
def _place(odds: float) -> tuple[int, float]:
    """The point of the grid below these log odds, and how far on to the next they are."""
    position = (odds - _GRID[0]) / (_GRID[1] - _GRID[0])
    below = int(min(max(position, 0), len(_GRID) - 2))
    return below, position - below


@kernel
def _histogram(odds: Floats, alerts: Floats, weights: Floats) -> Floats:
    counts = np.zeros((2, len(_GRID)))
    for i in range(len(odds)):
        below, beyond = _place(odds[i])
        beyond = min(max(beyond, 0), 1)
        for k, weight in enumerate((alerts[i], weights[i])):
            counts[k, below] += (1 - beyond) * weight
            counts[k, below + 1] += beyond * weight
    return counts


@kernel
def _adjusted(proba: Floats, scores: Floats, curve: Floats, priors: Floats, trust: float) -> Floats:
    normal, adjusted, odds = np.argmax(priors), np.empty(proba.shape), _log_odds(scores, priors)
    for i in range(len(proba)):
        others = 0.0
        for c in range(proba.shape[1]):
            others += proba[i, c] * (c != normal)
        below, beyond = _place(odds[i])
        own = curve[below] + beyond * (curve[below + 1] - curve[below])
        earlier = np.log(others / proba[i, normal])
        ratio = np.exp(trust * (own - earlier)) if np.isfinite(earlier) else 1.0
        for c in range(proba.shape[1]):
            factor = 1.0 if c == normal else ratio
            adjusted[i, c] = proba[i, c] * factor / (proba[i, normal] + others * ratio)
    return adjusted
