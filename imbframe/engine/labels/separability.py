"""A test of whether a label's rows differ from those of the known classes, as a typo's do not."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln, ndtr
lazy from scipy.spatial.distance import cdist
lazy from scipy.stats import rankdata

from imbframe.compiled import Bools, Floats

_SIGNIFICANCE = 1e-5
_LEAST_AUC = 0.65  # of some feature; a class that differs less could hardly be predicted


def is_separable(
    own: Floats, controls: Sequence[Floats], shares: Floats, categorical: Bools
) -> bool:
    """Whether rows differ from the controls of each class, and from likely mixtures of those.

    A wrong label falls on the rows of one class, or on all by their `shares`, or on some mixture,
    which the nearest controls suggest.
    """
    views, sizes = _views(own, np.concatenate(controls), categorical), [*map(len, controls)]
    classes = np.repeat(np.arange(len(controls)), sizes)
    mine, others = views[: len(own)], views[len(own) :]
    spread = np.ptp([others[classes == c].mean(axis=0) for c in range(len(sizes))], axis=0)
    nearest = classes[cdist(mine * spread, others * spread).argmin(axis=1)]
    mixtures = [*np.eye(len(sizes)), shares, np.bincount(nearest, minlength=len(sizes))]
    weights = ((mixture / sizes)[classes] for mixture in mixtures[: 1 if len(sizes) == 1 else None])
    return all(_differs(mine, others[w > 0], w[w > 0] / w.sum()) for w in weights)


def _views(own: Floats, others: Floats, categorical: Bools) -> Floats:
    """Columns in which a shift of `own` shows: ranks, their distance from the middle, and so on."""
    X = np.nan_to_num(np.concatenate([own, others]), nan=-np.inf)
    ranks = rankdata(X[:, ~categorical], axis=0) / len(X)
    is_own, views = np.arange(len(X)) < len(own), [ranks, np.abs(ranks - 0.5)]
    for column in X[:, categorical].T:  # how typical of `own` the category is, without this row
        codes = np.unique(column, return_inverse=True)[1]
        views.append(_contrast(np.eye(codes.max() + 1)[codes], is_own))
    return np.hstack([*views, _contrast(ranks - 0.5, is_own)])


def _contrast(X: Floats, is_own: Bools) -> Floats:
    """Each row's projection on the difference of the groups' means in the rows' other half."""
    projections, is_even = np.zeros((len(X), 1)), np.arange(len(X)) % 2 == 0
    for half in (is_even, ~is_even):
        direction = X[~half & is_own].mean(axis=0) - X[~half & ~is_own].mean(axis=0)
        projections[half, 0] = rankdata(X[half] @ direction) / half.sum()
    return projections


def _differs(own: Floats, others: Floats, weights: Floats) -> bool:
    """A Mann-Whitney test on each column, with Bonferroni's correction."""
    n, m = len(own), 1 / (weights @ weights)
    below = sum(weights @ np.sign(row - others) for row in own) / n
    tail = (1 - np.abs(below).max()) / 2  # the lowest of AUC and 1 − AUC
    normal = ndtr((tail - 0.5) / np.sqrt((n + m + 1) / (12 * n * m)))
    # That is too cautious for a few rows that are all extreme. This is Irwin and Hall's bound.
    extreme = np.exp(n * np.log(n * (tail + 1 / m)) - gammaln(n + 1))
    return bool(tail <= 1 - _LEAST_AUC and 2 * own.shape[1] * min(normal, extreme) < _SIGNIFICANCE)
