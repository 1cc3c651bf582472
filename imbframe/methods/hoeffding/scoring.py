"""Kernels that send rows to their leaves, which predict by naive Bayes or by majority."""

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Floats, Ints, inlined, kernel, vector_kernel
from imbframe.methods.hoeffding.layout import (
    BAYES_ADVANTAGE,
    CENTRE,
    CHILD,
    FEATURE,
    LEAF,
    LOG_SPREAD,
    PRECISION,
    Trees,
)

Indices = NDArray[np.uint32]  # unsigned, so that indexing needs no test for a negative

_BLOCK = 512  # rows that pass through all the trees while they are in the cache
# Both are divided by the shrinkage. One wild value must not outvote all the other features, and
# hundreds of features are not independent evidence.
_FARTHEST = 9.0  # the largest z²/2 that counts
_INDEPENDENT_FEATURES = 16  # beyond this many features, their evidence grows with the square root
_CATEGORY_PRIOR = 0.25  # rows that each class is taken to have had of each code
_FACTORS = 16  # probabilities that are multiplied before a logarithm is taken, lest they underflow


@kernel
def vote(trees: Trees, weights: Floats, shrinkage: float, X: Floats) -> Floats:
    """The weighted mean of the trees' probabilities, as (rows, classes)."""
    classes = trees.totals.shape[1]
    result = np.zeros((len(X), classes))
    for start in range(0, len(X), _BLOCK):
        block = X[start : start + _BLOCK]
        scores, total = np.empty((classes, len(block))), np.zeros((classes, len(block)))
        for t in range(len(weights)):
            if weights[t] > 0:
                leaves = route(trees, t, block)[1]
                log_likelihoods(trees, t, shrinkage, block, leaves, scores)
                _posterior(trees, t, leaves, scores)
                weight = weights[t]
                for c in range(classes):
                    for i in range(len(block)):
                        total[c, i] += weight * scores[c, i]
        for i in range(len(block)):
            for c in range(classes):
                result[start + i, c] = total[c, i]
    return result


@kernel
def validate(trees: Trees, shrinkage: float, X: Floats, y: Ints, weights: Floats) -> Floats:
    """Each tree's probabilities for rows it has not learned, as (trees, classes, rows).

    Each leaf also notes whether naive Bayes or its majority would have been right.
    """
    scores = np.zeros((len(trees.leaves), trees.totals.shape[1], len(X)))
    for t in range(len(trees.leaves)):
        if trees.leaves[t] > 0:
            leaves = route(trees, t, X)[1]
            log_likelihoods(trees, t, shrinkage, X, leaves, scores[t])
            advantages = _naive_bayes_advantage(trees, t, leaves, scores[t], y, weights)
            _posterior(trees, t, leaves, scores[t])
            for leaf in range(len(advantages)):
                trees.tallies[t, leaf, BAYES_ADVANTAGE] += advantages[leaf]
    return scores


@kernel
def route(trees: Trees, t: int, X: Floats) -> tuple[Indices, Indices]:
    """The node at which each row ends, and that node's leaf.

    All rows descend one level at a time, so that there is no branch to mispredict.
    """
    nodes, bounds = trees.nodes[t], trees.bounds[t]
    at, moving = np.zeros(len(X), dtype=np.uint32), np.empty(len(X), dtype=np.uint32)
    feature, child, low, high = nodes[0, FEATURE], nodes[0, CHILD], bounds[0, 0], bounds[0, 1]
    still = np.uint64(0)
    for i in range(len(X) if child else 0):  # all rows start at one node, which is quicker
        node = np.uint32(child + np.uint32((low <= X[i, feature]) & (X[i, feature] <= high)))
        at[i], moving[still] = node, i
        still += np.uint64(nodes[node, CHILD] != 0)
    count = np.int64(still)
    while count:
        still = np.uint64(0)
        for m in range(count):
            row = moving[m]
            node = at[row]
            value = X[row, nodes[node, FEATURE]]
            inside = (bounds[node, 0] <= value) & (value <= bounds[node, 1])
            node = np.uint32(nodes[node, CHILD] + np.uint32(inside))
            at[row], moving[still] = node, row
            still += np.uint64(nodes[node, CHILD] != 0)
        count = np.int64(still)
    for i in range(len(X)):
        moving[i] = nodes[at[i], LEAF]
    return at, moving


@vector_kernel
def log_likelihoods(
    trees: Trees, t: int, shrinkage: float, X: Floats, leaves: Indices, out: Floats
) -> None:
    """Write ln p(row | class) in each row's leaf, up to a constant, to `out` (classes, rows)."""
    gaussians, shares, counts = trees.gaussians[t], trees.shares[t], trees.counts[t]
    numeric, categorical, codes = gaussians.shape[3], shares.shape[2], shares.shape[3]
    farthest = _FARTHEST / shrinkage
    tempering = min(1.0, np.sqrt(_INDEPENDENT_FEATURES / (shrinkage * X.shape[1])))
    products = np.empty(len(X) if categorical else 0)
    for c in range(len(out)):
        for i in range(len(X)):
            leaf, total = leaves[i], 0.0
            for f in range(numeric):
                gap = X[i, f] - gaussians[leaf, c, CENTRE, f]
                term = gap * gap * gaussians[leaf, c, PRECISION, f]
                term = (farthest if term > farthest else term) + gaussians[leaf, c, LOG_SPREAD, f]
                total += term if term == term else 0.0  # a missing value says nothing
            out[c, i] = -tempering * total
        for start in range(0, categorical, _FACTORS):
            for i in range(len(X)):
                leaf, product = leaves[i], 1.0
                count = counts[leaf, c]
                scale = 1 / (count + codes * _CATEGORY_PRIOR)
                for f in range(start, min(start + _FACTORS, categorical)):
                    code = np.uint32(np.int32(X[i, np.uint64(numeric + f)]))
                    product *= (
                        count * shares[leaf, c, np.uint64(f), code] + _CATEGORY_PRIOR
                    ) * scale
                products[i] = product
            for i in range(len(X)):
                out[c, i] += tempering * quick_log(products[i])


@inlined
def quick_log(x: float) -> float:
    """ln x within 1e-9 for a positive, normal x. It vectorises: 5 times as fast as `np.log`."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa between √½ and √2
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    series = 1 + s * s * (1 / 3 + s * s * (1 / 5 + s * s * (1 / 7 + s * s / 9)))
    return float(np.int32(exponent) * np.log(2.0) + 2 * s * series)


@kernel
def _naive_bayes_advantage(
    trees: Trees, t: int, leaves: Indices, likelihoods: Floats, y: Ints, weights: Floats
) -> Floats:
    """By how much weight naive Bayes was right more often than the majority, in each leaf."""
    priors = trees.log_priors[t]
    advantages = np.zeros(trees.leaves[t])
    for i in range(len(y)):
        leaf, truth = leaves[i], np.uint32(y[i])
        prior = priors[leaf, truth]
        joint = prior + likelihoods[truth, i]
        bayes = majority = True
        for c in range(len(likelihoods)):
            majority &= priors[leaf, c] <= prior
            bayes &= priors[leaf, c] + likelihoods[c, i] <= joint
        advantages[leaf] += weights[i] * (int(bayes) - int(majority))
    return advantages


@kernel
def _posterior(trees: Trees, t: int, leaves: Indices, scores: Floats) -> None:
    """Turn log likelihoods into probabilities, in place."""
    priors, tallies = trees.log_priors[t], trees.tallies[t]
    classes, rows = scores.shape
    top, total = np.full(rows, -np.inf), np.zeros(rows)
    trust, prior = np.empty(trees.leaves[t]), np.empty(trees.leaves[t])
    for c in range(classes):
        for leaf in range(len(trust)):  # a leaf that predicts by its majority ignores likelihoods
            trust[leaf], prior[leaf] = tallies[leaf, BAYES_ADVANTAGE] >= 0, priors[leaf, c]
        row = scores[c]
        for i in range(rows):
            row[i] = prior[leaves[i]] + trust[leaves[i]] * row[i]
        for i in range(rows):
            top[i] = max(top[i], row[i])
    for c in range(classes):
        for i in range(rows):
            # exp(x) = exp(x / 256) ** 256: within 0.02% to x = −40, 7 times as fast as np.exp.
            x = scores[c, i] - top[i]
            u = (x if x > -40.0 else -40.0) / 256
            power = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u * (1 / 120)))))
            for _ in range(8):
                power *= power
            scores[c, i] = power
            total[i] += power
    for i in range(rows):
        total[i] = 1 / total[i]
    for c in range(classes):
        for i in range(rows):
            scores[c, i] *= total[i]
