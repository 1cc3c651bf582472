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

# Rows that pass through all the trees while they are in the cache. With a power of two, the
# classes' scores would compete for the same cache lines.
_BLOCK = 1000
_CACHED_GAUSSIANS = 128  # of a tree, in leaves times classes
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
    result = np.empty((len(X), classes))
    for start in range(0, len(X), _BLOCK):
        block = X[start : start + _BLOCK]
        scores, total = np.zeros((classes, len(block))), np.zeros((classes, len(block)))
        at, leaves, rows, work = _scratch(len(block))
        for t in range(len(weights)):
            weight = weights[t]
            if weight > 0:
                route(trees.nodes[t], trees.bounds[t], block, at, leaves)
                bayes = _in_bayes_leaves(trees.tallies[t], leaves, rows)
                order = _by_leaf(leaves, trees.leaves[t], classes, bayes)
                model = trees.gaussians[t], trees.shares[t], trees.counts[t]
                _log_likelihoods(model, shrinkage, block, leaves, order, scores, work)
                _posterior(trees.log_priors[t], trees.tallies[t], leaves, scores, work)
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
    at, leaves, rows, work = _scratch(len(X))
    for t in range(len(trees.leaves)):
        if trees.leaves[t] > 0:
            route(trees.nodes[t], trees.bounds[t], X, at, leaves)
            order = _by_leaf(leaves, trees.leaves[t], scores.shape[1], rows)
            model = trees.gaussians[t], trees.shares[t], trees.counts[t]
            _log_likelihoods(model, shrinkage, X, leaves, order, scores[t], work)
            advantages = _naive_bayes_advantage(trees, t, leaves, scores[t], y, weights)
            _posterior(trees.log_priors[t], trees.tallies[t], leaves, scores[t], work)
            for leaf in range(len(advantages)):
                trees.tallies[t, leaf, BAYES_ADVANTAGE] += advantages[leaf]
    return scores


@kernel
def _scratch(rows: int) -> tuple[Indices, Indices, Ints, Floats]:
    """Arrays that serve all trees. For a single row, allocations would cost more than the work."""
    indices = np.empty((2, rows), dtype=np.uint32)
    return indices[0], indices[1], np.arange(rows), np.empty((2, rows))


@kernel
def route(nodes: Indices, bounds: Floats, X: Floats, at: Indices, leaves: Indices) -> None:
    """Write the node at which each row ends to `at`, and that node's leaf to `leaves`.

    All rows descend one level at a time, so that there is no branch to mispredict.
    """
    moving = leaves  # until the end, the rows that are not yet in a leaf
    for i in range(len(X)):
        at[i] = 0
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
        leaves[i] = nodes[at[i], LEAF]


@kernel
def stable_order(keys: Ints | Indices, rows: Ints, size: int) -> tuple[Ints, Ints]:
    """`rows` sorted by their keys, which are below `size`; and where each key's run starts."""
    starts = np.zeros(size + 2, dtype=np.int64)
    for row in rows:
        starts[keys[row] + 2] += 1
    for key in range(size):
        starts[key + 2] += starts[key + 1]
    ordered = np.empty(len(rows), dtype=np.int64)
    for row in rows:
        ordered[starts[keys[row] + 1]] = row
        starts[keys[row] + 1] += 1
    return ordered, starts


@inlined
def _in_bayes_leaves(tallies: Floats, leaves: Indices, rows: Ints) -> Ints:
    """The rows whose leaves predict by naive Bayes, written to the front of `rows`."""
    count = 0
    for i in range(len(leaves)):
        rows[np.uint64(count)] = i
        count += tallies[leaves[i], BAYES_ADVANTAGE] >= 0
    return rows[:count]


@kernel
def _by_leaf(leaves: Indices, size: int, classes: int, rows: Ints) -> Ints:
    """`rows`, sorted by their leaves if a tree's statistics are too many for the cache."""
    is_cached = min(size, len(leaves)) * classes <= _CACHED_GAUSSIANS
    return rows if is_cached else stable_order(leaves, rows, size)[0]


@vector_kernel
def _log_likelihoods(
    model: tuple[Floats, Floats, Floats],
    shrinkage: float,
    X: Floats,
    leaves: Indices,
    order: Ints,
    out: Floats,
    work: Floats,
) -> None:
    """Write ln p(row | class) in each row's leaf, up to a constant, to `out` (classes, rows)."""
    gaussians, shares, counts = model
    numeric, categorical, codes = gaussians.shape[3], shares.shape[2], shares.shape[3]
    farthest = _FARTHEST / shrinkage
    tempering = min(1.0, np.sqrt(_INDEPENDENT_FEATURES / (shrinkage * X.shape[1])))
    for i in order:
        row = np.uint64(i)
        leaf = leaves[row]
        for c in range(len(out)):
            total = 0.0
            for f in range(numeric):
                gap = X[row, f] - gaussians[leaf, c, CENTRE, f]
                term = gap * gap * gaussians[leaf, c, PRECISION, f]
                term = (farthest if term > farthest else term) + gaussians[leaf, c, LOG_SPREAD, f]
                total += term if term == term else 0.0  # a missing value says nothing
            out[c, row] = -tempering * total
    for c in range(len(out)):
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
                work[0, i] = product
            for i in range(len(X)):
                out[c, i] += tempering * quick_log(work[0, i])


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
def _posterior(
    priors: Floats, tallies: Floats, leaves: Indices, scores: Floats, work: Floats
) -> None:
    """Turn log likelihoods into probabilities, in place."""
    (classes, rows), top, trust = scores.shape, work[0], work[1]
    for i in range(rows):  # a leaf that predicts by its majority ignores likelihoods
        top[i], trust[i] = -np.inf, tallies[leaves[i], BAYES_ADVANTAGE] >= 0
    for c in range(classes):
        for i in range(rows):
            scores[c, i] = priors[leaves[i], c] + trust[i] * scores[c, i]
        for i in range(rows):
            top[i] = max(top[i], scores[c, i])
    total = trust
    for i in range(rows):
        total[i] = 0.0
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
