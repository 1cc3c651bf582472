"""Computes the curves that the report plots, from a model's sample of scored rows."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.evaluation.backtest import Backtest, ModelReport
from imbframe.engine.evaluation.pool import present_classes
from imbframe.engine.monitoring import ranking
from imbframe.engine.monitoring.rolling import Quality, confusion_matrix, measure
from imbframe.io.report.wording import rate_period
from imbframe.methods.numerics.columns import with_columns

RECALLS = np.linspace(0, 1, 201)
BINS, MIN_BIN_ROWS = 10, 10
SERIES = "Recall", "Precision", "Alerts", "Average precision", "G-mean", "AUCarea"
_POINTS, _RARE_ROWS = 120, 50


@dataclass(frozen=True)
class Curves:
    """The plotted values of one model. NaN means undefined, and leaves a gap in the plot."""

    ends: Floats  # where each sliding window ends, in scored rows
    series: dict[str, Floats]  # each of SERIES, in those windows
    pair_aucs: dict[tuple[int, int], float]  # by class codes
    precisions: Floats  # at each of RECALLS
    operating_point: tuple[float, float]  # the recall and the precision of its own predictions
    predicted: Floats  # the mean predicted probability in each calibration bin
    observed: Floats  # the share of positives in each calibration bin


def window_rows(quality: Quality) -> int:
    """Return a window size that holds about 50 rows of the rarest class, within 2–20% of all."""
    scored = int(quality.rows.sum())
    enough = _RARE_ROWS * scored / quality.rows[quality.rows > 0].min(initial=max(scored, 1))
    return max(int(float(f"{np.clip(enough, scored / 50, scored / 5):.2g}")), 1)


def compute_curves(backtest: Backtest, entry: ModelReport, window: int, codes: list[int]) -> Curves:
    """Compute an entry's curves. Precision-recall and calibration cover the classes in `codes`."""
    result, labels = entry.result, backtest.labels
    position, truth, predicted, proba = result.pool.sample()
    proba, scored = with_columns(proba, len(labels)), backtest.entries[0].result.quality.rows.sum()
    weights = result.pool.weights()  # they undo the subsampling, which changes the priors

    ends = np.unique(np.linspace(min(window, scored), scored, _POINTS).round())
    spans = map(slice, np.searchsorted(position, ends - window), np.searchsorted(position, ends))
    values = [
        _window_metrics(backtest, codes, truth[s], predicted[s], proba[s], weights[s])
        for s in spans
    ]
    series = dict(zip(SERIES, np.array(values).T, strict=True))
    series["Alerts"] = ranking.ratio(series["Alerts"], _window_lengths(backtest, ends, window))
    if entry.is_baseline and not entry.alerts:
        series |= dict.fromkeys(("Recall", "Precision", "Alerts", "G-mean"), ends * np.nan)

    quality, hits, scores = result.quality, truth[:, None] == codes, proba[:, codes]
    pairs = combinations(present_classes(quality, labels, result.terms), 2)
    recall, precision = ranking.defined_mean(
        np.array([quality.recall, quality.precision])[:, codes]
    )
    calibration = np.empty(0), np.empty(0)  # a baseline's scores are no probabilities
    if not entry.is_baseline:
        calibration = _calibration(hits.ravel(), scores.ravel(), np.repeat(weights, len(codes)))
    return Curves(
        ends,
        series,
        dict(zip(pairs, quality.pair_aucs.tolist(), strict=True)),
        _precisions(hits, scores, weights),
        (recall, precision),
        *calibration,
    )


def _window_metrics(
    backtest: Backtest,
    codes: list[int],
    truth: Ints,
    predicted: Ints,
    proba: Floats,
    weights: Floats,
) -> list[Any]:
    """Return each of `SERIES` for some rows, with the alerts as a count."""
    labels, normal = backtest.labels, backtest.normal
    confusion = confusion_matrix(truth, predicted, len(labels), weights)
    quality = measure(confusion, truth, proba, labels, terms=backtest.entries[0].result.terms)
    is_alert, is_positive = predicted != normal, truth != normal
    caught, alerts = weights @ (is_alert & is_positive), weights @ is_alert
    return [
        ranking.ratio(caught, weights @ is_positive),
        ranking.ratio(caught, alerts),
        alerts,
        ranking.mean_average_precision(truth, proba, weights, codes),
        quality.gmean,
        quality.aucarea,
    ]


def _window_lengths(backtest: Backtest, ends: Floats, window: int) -> Floats:
    """Return each window's length, in the `rate_period` or else in thousands of rows."""
    if backtest.timeline and (period := rate_period(backtest)):
        return (backtest.timeline.at(ends) - backtest.timeline.at(ends - window)) / period[1]
    return np.full(len(ends), window / 1000)


def _precisions(hits: Any, scores: Floats, weights: Floats) -> Floats:
    """Return the precision at each of `RECALLS`, averaged over the classes."""
    curves = []
    for hit, score in zip(hits.T, scores.T, strict=True):
        if hit.any() and not hit.all():
            positives, negatives = ranking.counts_by_score(score, hit, weights)
            recalls = positives.cumsum()[positives > 0] / positives.sum()
            precisions = ranking.precisions(positives, negatives)[positives > 0]
            curves.append(precisions[np.searchsorted(recalls, RECALLS)])
    return np.mean(curves, axis=0) if curves else np.full_like(RECALLS, np.nan)


def _calibration(hits: Any, scores: Floats, weights: Any) -> tuple[Floats, Floats]:
    """Return each bin's mean predicted probability and its observed share of positives."""
    bins = np.clip((scores * BINS).astype(np.int64), 0, BINS - 1)
    full = np.bincount(bins, minlength=BINS) >= MIN_BIN_ROWS
    rows, proba, positives = (np.bincount(bins, weights * v, BINS)[full] for v in (1, scores, hits))
    return proba / rows, positives / rows
