"""Average precision and AUC from counts of rows by score, which can be summed over blocks."""

import numpy as np

from imbframe.compiled import Bools, Floats, Ints


def score_bins(scores: Floats, is_positive: Bools, most: int | None = None) -> tuple[Ints, int]:
    """Each row's bin, from the highest scores down, and the number of bins.

    There is one for each positive's score and one for each gap, which loses nothing. With `most`,
    only so many of the positives' scores have a bin.
    """
    edges = np.unique(scores[is_positive])
    if most and len(edges) > most:
        edges = edges[np.linspace(0, len(edges) - 1, most).astype(np.int64)]
    below = np.searchsorted(edges, scores)
    is_edge = np.append(edges, np.nan)[below] == scores
    return 2 * (len(edges) - below) - is_edge, 2 * len(edges) + 1


def counts_by_score(scores: Floats, is_positive: Bools, weights: Floats) -> tuple[Floats, Floats]:
    """The weight of the positives and that of the negatives, in each of the `score_bins`."""
    bins, size = score_bins(scores, is_positive)
    counts = np.bincount(2 * bins + is_positive, weights, 2 * size).astype(np.float64)
    return counts[1::2], counts[::2]


def precisions(positives: Floats, negatives: Floats) -> Floats:
    """The precision of the rows up to the end of each bin. Bins are the last axis."""
    return positives.cumsum(-1) / np.maximum((positives + negatives).cumsum(-1), 1e-300)


def average_precision(positives: Floats, negatives: Floats) -> Floats:
    """The mean over the positives of the precision at their scores; NaN without both kinds."""
    total = positives.sum(-1) * (negatives.sum(-1) > 0)
    return ratio((positives * precisions(positives, negatives)).sum(-1), total)


def auc(positives: Floats, negatives: Floats) -> Floats:
    """The chance that a positive is in an earlier bin than a negative. A tie counts half."""
    wins = (negatives * (positives.cumsum(-1) - positives / 2)).sum(-1)
    return ratio(wins, positives.sum(-1) * negatives.sum(-1))


def ratio(part: Floats, whole: Floats) -> Floats:
    """The quotient, or NaN where `whole` is 0."""
    return part / np.where(whole == 0, np.nan, whole)


def defined_mean(values: Floats) -> Floats:
    """The mean along the last axis of the values that are not NaN."""
    return ratio(np.nansum(values, -1), np.count_nonzero(~np.isnan(values), axis=-1))


def mean_average_precision(truth: Ints, proba: Floats, weights: Floats, codes: list[int]) -> float:
    """The mean over these classes, each against the rest."""
    counts = (counts_by_score(proba[:, code], truth == code, weights) for code in codes)
    return float(defined_mean(np.array([average_precision(*own) for own in counts])))
