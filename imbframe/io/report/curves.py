"""Computes the curves that the report plots, from a model's sample of scored rows."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_curve

from imbframe.compiled import Floats
from imbframe.engine.evaluation.prequential import Result
from imbframe.engine.labels.classes import sorted_codes
from imbframe.engine.monitoring.rolling import Quality, confusion_matrix, measure
from imbframe.methods.base.validation import with_columns

RECALLS = np.linspace(0, 1, 201)
BINS, MIN_BIN_ROWS = 10, 10
_POINTS, _RARE_ROWS = 120, 50


@dataclass(frozen=True)
class Curves:
    """The plotted values of one model. NaN means undefined, and leaves a gap in the plot."""

    ends: Floats  # where each sliding window ends, in scored rows
    gmeans: Floats
    aucareas: Floats
    pair_aucs: dict[tuple[int, int], float]  # by class codes
    precisions: Floats  # at each of RECALLS
    average_precision: float
    predicted: Floats  # the mean predicted probability in each calibration bin
    observed: Floats  # the share of positives in each calibration bin


def present_classes(quality: Quality, labels: list[Any]) -> list[int]:
    """Return the codes of the classes that have scored rows, sorted by label."""
    return [code for code in sorted_codes(labels) if quality.rows[code]]


def plotted_classes(quality: Quality, labels: list[Any]) -> list[int]:
    """Return the classes whose probabilities are plotted: the rarer of two, or else all."""
    codes = present_classes(quality, labels)
    return [min(reversed(codes), key=lambda c: quality.rows[c])] if len(codes) == 2 else codes


def window_rows(quality: Quality) -> int:
    """Return a window size that holds about 50 rows of the rarest class, within 2–20% of all."""
    scored = int(quality.rows.sum())
    enough = _RARE_ROWS * scored / quality.rows[quality.rows > 0].min(initial=max(scored, 1))
    return max(int(float(f"{np.clip(enough, scored / 50, scored / 5):.2g}")), 1)


def compute_curves(result: Result, labels: list[Any], window: int, codes: list[int]) -> Curves:
    """Compute a model's curves. Precision-recall and calibration cover the classes in `codes`."""
    position, truth, predicted, proba = result.pool.sample()
    proba, scored = with_columns(proba, len(labels)), result.quality.rows.sum()

    # Each class is subsampled uniformly, which changes neither its recall nor any pair's AUC.
    ends = np.unique(np.linspace(min(window, scored), scored, _POINTS).round())
    spans = map(slice, np.searchsorted(position, ends - window), np.searchsorted(position, ends))
    windows = [
        measure(confusion_matrix(truth[s], predicted[s], len(labels)), truth[s], proba[s], labels)
        for s in spans
    ]

    # Precision and calibration do depend on the priors, so weights undo the subsampling.
    weights, hits, scores = result.pool.steps[truth], truth[:, None] == codes, proba[:, codes]
    pairs = combinations(present_classes(result.quality, labels), 2)
    return Curves(
        ends,
        np.array([quality.gmean for quality in windows]),
        np.array([quality.aucarea for quality in windows]),
        dict(zip(pairs, result.quality.pair_aucs.tolist(), strict=True)),
        *_precision_recall(hits, scores, weights),
        *_calibration(hits.ravel(), scores.ravel(), np.repeat(weights, len(codes))),
    )


def _precision_recall(hits: Any, scores: Floats, weights: Any) -> tuple[Floats, float]:
    """Return the precision at `RECALLS` and the average precision, averaged over the classes."""
    curves, areas = [], []
    for hit, score in zip(hits.T, scores.T, strict=True):
        if hit.any() and not hit.all():
            precision, recall, _ = precision_recall_curve(hit, score, sample_weight=weights)
            precision, recall = precision[-2::-1], recall[-2::-1]  # ascending; drops recall 0
            curves.append(precision[np.searchsorted(recall, RECALLS)])
            areas.append(np.diff(recall, prepend=0) @ precision)
    if not curves:
        return np.full_like(RECALLS, np.nan), np.nan
    return np.mean(curves, axis=0), float(np.mean(areas))


def _calibration(hits: Any, scores: Floats, weights: Any) -> tuple[Floats, Floats]:
    """Return each bin's mean predicted probability and its observed share of positives."""
    bins = np.clip((scores * BINS).astype(np.int64), 0, BINS - 1)
    full = np.bincount(bins, minlength=BINS) >= MIN_BIN_ROWS
    rows, proba, positives = (np.bincount(bins, weights * v, BINS)[full] for v in (1, scores, hits))
    return proba / rows, positives / rows
