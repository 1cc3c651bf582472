"""Kernels that fit the leaves of a forest or of boosted trees, and regrow some of the trees."""

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Singles, kernel
from imbframe.methods.trees.growth import GrowthRules, grow_tree
from imbframe.methods.trees.kernels import (
    Codes,
    NodeIndices,
    Nodes,
    Sample,
    Trees,
    add_leaves,
    descend,
)

_LEAF_STEPS = 2.0**24
_LARGEST_STEP = 4.0  # of a boosted leaf, in log odds, before the learning rate


@kernel
def _residuals(sample: Sample, odds: Floats, use_hessian: bool, targets: Floats) -> None:
    """Each row's weighted residual, and its weight or, if `use_hessian`, its loss's curvature."""
    for i in range(len(odds)):
        total = 0.0
        for c in range(odds.shape[1]):
            total += odds[i, c]
        scale, weight = 1 / total, sample.weights[i]
        for c in range(odds.shape[1]):
            p = odds[i, c] = odds[i, c] * scale
            targets[c, i, 0] = weight * ((sample.y[i] == c) - p)
            targets[c, i, 1] = weight * (p * (1 - p) + 1e-6) if use_hessian else weight


@kernel
def _fit_class_shares(
    nodes: Nodes, sample: Sample, leaves: NodeIndices, shrinkage: float, out: Floats
) -> None:
    """Each node's class shares, drawn towards its parent's. `out` comes in as zeros."""
    classes = out.shape[1]
    for i in range(len(leaves)):
        out[leaves[i], sample.y[i]] += sample.weights[i]
    parents = np.zeros(len(nodes), dtype=np.int64)
    for at in range(len(nodes) - 1, -1, -1):
        child = np.int64(nodes[at].child)
        if child != at:
            parents[child] = parents[child + 1] = at
            for c in range(classes):
                out[at, c] = out[child, c] + out[child + 1, c]
    for at in range(len(nodes)):
        total = shrinkage
        for c in range(classes):
            total += out[at, c]
        for c in range(classes):
            prior = out[parents[at], c] if at else sample.priors[c]
            out[at, c] = (out[at, c] + shrinkage * prior) / total


@kernel
def _fit_steps(
    targets: Floats, leaves: NodeIndices, rules: GrowthRules, odds: Floats, out: Floats
) -> None:
    """Each leaf's Newton step, which is then applied to `odds`. `out` comes in as zeros."""
    classes = out.shape[1]
    sums = np.empty((len(out), 2))
    for c in range(classes == 2, classes):  # of two classes, the first stays at 0
        for at in range(len(out)):
            sums[at, 0], sums[at, 1] = 0.0, rules.shrinkage
        for i in range(len(leaves)):
            sums[leaves[i], 0] += targets[c, i, 0]
            sums[leaves[i], 1] += targets[c, i, 1]
        for at in range(len(out)):
            step = min(max(sums[at, 0] / sums[at, 1], -_LARGEST_STEP), _LARGEST_STEP)
            out[at, c] = rules.learning_rate * step
            sums[at, 0] = np.exp(out[at, c])
        for i in range(len(leaves)):
            odds[i, c] *= sums[leaves[i], 0]


@kernel
def refit_trees(
    trees: Trees, sample: Sample, rules: GrowthRules, regrow: Bools, feature_pool: Ints, seed: int
) -> None:
    """Grow anew the trees marked in `regrow`, and fit every tree's leaves, which come in as zeros.

    Features are drawn from `feature_pool`. A boosted tree sees the residuals of those before it.
    """
    rows, classes, boosted = len(sample.y), len(sample.priors), rules.learning_rate > 0
    random, leaves = np.full(1, seed), np.empty(rows, dtype=np.uint32)
    odds, targets = np.empty((rows, classes)), np.empty((classes, rows, 2))
    for i in range(rows):
        for c in range(classes):
            odds[i, c] = sample.priors[c]
    for t in range(len(trees.nodes)):
        if boosted or t == 0:
            _residuals(sample, odds, boosted, targets)
        if regrow[t]:
            size, depth = grow_tree(
                trees.nodes[t], trees.gains, sample, targets, rules, feature_pool, random
            )
            trees.shapes[t, 0], trees.shapes[t, 1] = size, depth
        nodes, values = trees.nodes[t, : trees.shapes[t, 0]], trees.values[t, : trees.shapes[t, 0]]
        descend(nodes, trees.shapes[t, 1], sample.X, sample.codes, leaves)
        if boosted:
            _fit_steps(targets, leaves, rules, odds, values)
        else:
            _fit_class_shares(nodes, sample, leaves, rules.shrinkage, values)


@kernel
def replace_trees(
    trees: Trees,
    turns: Ints,
    sample: Sample,
    odds: Floats,
    rules: GrowthRules,
    draws: tuple[Ints, int],
    scored: tuple[Singles, Codes, Floats],
) -> None:
    """Grow these boosted trees anew in turn, each on the residuals of all the others.

    `odds` are the sample's under all trees. `draws` holds the feature pool and the seed. `scored`
    holds other rows, with their codes and `leaf_sums`, which are kept up to date. Leaves are
    rounded, so that those sums are exact in any order.
    """
    (rows, classes), (X, codes, sums) = odds.shape, scored
    random, leaves = np.full(1, draws[1]), np.empty(rows, dtype=np.uint32)
    targets = np.empty((classes, rows, 2))
    add_leaves(trees, turns, X, codes, -1.0, sums)
    for t in turns:
        nodes, values = trees.nodes[t], trees.values[t]
        descend(nodes, trees.shapes[t, 1], sample.X, sample.codes, leaves)
        for c in range(classes):
            for at in range(len(values)):
                values[at, c] = np.exp(-values[at, c])
            for i in range(rows):
                odds[i, c] *= values[leaves[i], c]
            for at in range(len(values)):
                values[at, c] = 0.0
        _residuals(sample, odds, classes > 0, targets)
        size, depth = grow_tree(nodes, trees.gains, sample, targets, rules, draws[0], random)
        trees.shapes[t, 0], trees.shapes[t, 1] = size, depth
        descend(nodes, depth, sample.X, sample.codes, leaves)
        _fit_steps(targets, leaves, rules, odds, values[:size])
        for at in range(size):
            for c in range(classes):
                values[at, c] = np.rint(values[at, c] * _LEAF_STEPS) / _LEAF_STEPS
    add_leaves(trees, turns, X, codes, 1.0, sums)
