"""The most important features of a backtest: the causes that its alerts are explained by."""

from collections import defaultdict

import numpy as np

from imbframe.compiled import Floats
from imbframe.engine.predictor import Predictor
from imbframe.engine.rows import NULL, Predictions

_FIRST_ALERTS, _ALERTS_A_BATCH, _SHOWN = 200, 2, 15


class AlertImportance:
    """Explains a predictor's first alerts, then a few of each batch, which stand for the rest."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._explained = predictor, 0
        self._totals: defaultdict[str, float] = defaultdict(float)
        predictor.observer = self._observe

    def shares(self) -> dict[str, float]:
        """The largest shares of all the weight that spoke for alerts, by cause."""
        ranked = sorted(self._totals.items(), key=lambda item: -item[1])[:_SHOWN]
        return {title: weight / sum(self._totals.values()) for title, weight in ranked if weight}

    def _observe(self, X: Floats, predictions: Predictions) -> None:
        alerts = np.flatnonzero(
            ~np.isin(predictions.codes, [NULL, self._predictor.model.normal_code])
        )
        if count := min(len(alerts), max(_FIRST_ALERTS - self._explained, _ALERTS_A_BATCH)):
            rows = alerts[(2 * np.arange(count) + 1) * len(alerts) // (2 * count)]
            explainer, _, weights = self._predictor.attribute(X[rows], predictions[rows])
            sums = np.maximum(weights, 0).mean(axis=0) * len(alerts)
            for title, weight in zip(explainer.titles, sums.tolist(), strict=True):
                self._totals[title] += weight
            self._explained += count
