"""The numbers behind the plots, from a model's sample of scored rows."""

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
BINS, FEWEST_IN_BIN = 10, 10
_POINTS, _RARE_ROWS = 120, 50


@dataclass(frozen=True)
class Curves:
    """One model's curves. NaN is undefined, and leaves a gap."""

    ends: Floats  # of the windows, in scored rows
    gmeans: Floats
    aucareas: Floats
    pair_aucs: dict[tuple[int, int], float]  # by class codes
    precisions: Floats  # at each of RECALLS
    average_precision: float
    stated: Floats  # the mean probability of each bin
    observed: Floats  # how often it came true


def present(quality: Quality, labels: list[Any]) -> list[int]:
    """The codes of the classes that have scored rows, in the order of the classes."""
    return [code for code in sorted_codes(labels) if quality.rows[code]]


def judged(quality: Quality, labels: list[Any]) -> list[int]:
    """The classes whose probabilities are plotted: the rarer of two, or else all."""
    codes = present(quality, labels)
    return [min(reversed(codes), key=lambda c: quality.rows[c])] if len(codes) == 2 else codes


def window_rows(quality: Quality) -> int:
    """Enough rows to expect 50 of the rarest class, but from 2% to 20% of them all."""
    scored = int(quality.rows.sum())
    enough = _RARE_ROWS * scored / quality.rows[quality.rows > 0].min(initial=max(scored, 1))
    return max(int(float(f"{np.clip(enough, scored / 50, scored / 5):.2g}")), 1)


def trace(result: Result, labels: list[Any], window: int, codes: list[int]) -> Curves:
    """`codes` are the classes for precision and calibration."""
    position, truth, answers, proba = result.pool.sample()
    proba, scored = with_columns(proba, len(labels)), result.quality.rows.sum()

    # A class is thinned evenly, which changes neither its recall nor any pair's AUC.
    ends = np.unique(np.linspace(min(window, scored), scored, _POINTS).round())
    spans = map(slice, np.searchsorted(position, ends - window), np.searchsorted(position, ends))
    windows = [
        measure(confusion_matrix(truth[s], answers[s], len(labels)), truth[s], proba[s], labels)
        for s in spans
    ]

    # Precision and calibration do depend on the classes' shares, so rows get their weights back.
    weights, hits, scores = result.pool.steps[truth], truth[:, None] == codes, proba[:, codes]
    pairs = combinations(present(result.quality, labels), 2)
    return Curves(
        ends,
        np.array([quality.gmean for quality in windows]),
        np.array([quality.aucarea for quality in windows]),
        dict(zip(pairs, result.quality.pair_aucs.tolist(), strict=True)),
        *_precision_recall(hits, scores, weights),
        *_calibration(hits.ravel(), scores.ravel(), np.repeat(weights, len(codes))),
    )


def _precision_recall(hits: Any, scores: Floats, weights: Any) -> tuple[Floats, float]:
    """Each column's curve and its area, averaged over the columns."""
    curves, areas = [], []
    for hit, score in zip(hits.T, scores.T, strict=True):
        if hit.any() and not hit.all():
            precision, recall, _ = precision_recall_curve(hit, score, sample_weight=weights)
            precision, recall = precision[-2::-1], recall[-2::-1]  # by rising recall, from a row on
            curves.append(precision[np.searchsorted(recall, RECALLS)])
            areas.append(np.diff(recall, prepend=0) @ precision)
    if not curves:
        return np.full_like(RECALLS, np.nan), np.nan
    return np.mean(curves, axis=0), float(np.mean(areas))


def _calibration(hits: Any, scores: Floats, weights: Any) -> tuple[Floats, Floats]:
    bins = np.clip((scores * BINS).astype(np.int64), 0, BINS - 1)
    full = np.bincount(bins, minlength=BINS) >= FEWEST_IN_BIN
    rows, stated, observed = (np.bincount(bins, weights * v, BINS)[full] for v in (1, scores, hits))
    return stated / rows, observed / rows
