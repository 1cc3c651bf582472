"""Ranks of values, and how high scores rank the rows of one class among the others."""

import numpy as np

from imbframe.compiled import Bools, Floats


def average_ranks(values: Floats) -> Floats:
    """Ranks from 1, as by SciPy's `rankdata`, whose import would add a tenth to every start.

    >>> average_ranks(np.array([7, 3, np.nan, 7])).tolist()
    [2.5, 1.0, nan, 2.5]
    """
    ordered = np.sort(values)
    twice = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") + 1
    return np.where(np.isnan(values), np.nan, twice / 2)


def misranks(scores: Floats, own: Bools) -> Floats:
    """For each row in the mask `own`, the share of the other rows above it. A tie counts half.

    >>> misranks(np.array([0.9, 0.5, 0.5, 0.1]), np.array([True, True, False, False])).tolist()
    [0.0, 0.25]
    """
    mine, others = scores[own], np.sort(scores[~own])
    below = others.searchsorted(mine, "left") + others.searchsorted(mine, "right")
    return np.asarray(1 - below / (2 * max(len(others), 1)))


def log_ranks(scores: Floats, is_own: Bools, weights: Floats) -> Floats:
    """For each own row, its log rank among the others; within a tie, the mean over its places."""
    order = np.argsort(-scores[~is_own])
    others, weights = -scores[~is_own][order], weights[~is_own][order]
    ranks = np.concatenate([[0.0], np.cumsum(weights / weights.mean())])
    low = ranks[np.searchsorted(others, -scores[is_own], "left")] + 0.5
    high = ranks[np.searchsorted(others, -scores[is_own], "right")] + 1.5
    return (high * np.log(high) - low * np.log(low)) / (high - low) - 1
