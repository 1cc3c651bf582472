"""Kernels that grow, refit and apply histogram trees.

A tree is a row of `NODE`s. A row goes to a node's second child if its value exceeds the threshold
or if the mask has the bit of its code, which is how categories and missing values are split.
A leaf is its own first child, so every row can take the same number of steps, without a branch.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, Singles, inlined, kernel

BINS = 32  # bin 0 holds the missing values
NODE = np.dtype(
    [("threshold", "f8"), ("mask", "u4"), ("feature", "u4"), ("child", "u4")], align=True
)
Nodes = NDArray[Any]
Codes = NDArray[np.uint8]
NodeIndices = NDArray[np.uint32]

_BLOCK = 256  # rows that pass through all trees together, and so stay in the cache
_SUBSAMPLE = 0.7  # of the rows, for growing a tree
_MIN_WEIGHT = 0.5  # of a child; for boosting, its curvature
_CATEGORY_SMOOTHING = 3.0  # a category is ranked as if it had this much more, neutral, weight
_LEAF_STEPS = 2.0**24
_LARGEST_STEP = 4.0  # of a boosted leaf, in log odds, before the learning rate


class Trees(NamedTuple):
    nodes: Nodes  # (trees, nodes); children come after their parent, side by side
    shapes: Ints  # (trees, 2): nodes in use, and depth
    values: Floats  # (trees, nodes, classes)
    gains: Floats  # (features,): what splits on each have gained lately


class Sample(NamedTuple):
    X: Floats  # (rows, features)
    codes: Codes  # (rows, features): the category; for a number, whether it is there
    bins: Codes  # (features, rows)
    edges: Floats  # (features, BINS): a number's bin is the count of the edges below it
    categorical: Bools
    y: Ints
    weights: Floats
    priors: Floats  # each class's share of the weight


class GrowthRules(NamedTuple):
    learning_rate: float  # 0 for a forest
    max_depth: int
    tries: int  # features drawn at each node
    shrinkage: float  # the weight that draws a node towards its parent, or a step towards 0


@kernel
def bin_edges(ordered: Floats, phase: float) -> Floats:
    """Quantiles of each row of sorted values. `phase`, 0 to 1, shifts them between chunks."""
    edges = np.full((len(ordered), BINS), np.inf)
    for j in range(len(ordered)):
        size, found = ordered.shape[1], 1
        while size and np.isnan(ordered[j, size - 1]):
            size -= 1
        edges[j, 0] = -np.inf
        for b in range(BINS - 2 if size else 0):
            rank = int((b + phase) * size / (BINS - 2))
            edge = ordered[j, rank] / 2 + ordered[j, min(rank + 1, size - 1)] / 2
            if edge > edges[j, found - 1]:
                edges[j, found] = edge
                found += 1
    return edges


@kernel
def bin_rows(X: Floats, codes: Codes, categorical: Bools, edges: Floats) -> Codes:
    bins = np.empty((X.shape[1], len(X)), dtype=np.uint8)
    for start in range(0, len(X), _BLOCK):
        block, block_codes = X[start : start + _BLOCK], codes[start : start + _BLOCK]
        for j in range(X.shape[1]):
            own, column = edges[j], bins[j, start:]
            for i in range(len(block)):
                value, below = block[i, j], 0
                for step in (16, 8, 4, 2, 1):
                    below += step * (value > own[np.uint64(below + step - 1)])
                column[i] = block_codes[i, j] if categorical[j] else below
    return bins


@kernel
def _descend(nodes: Nodes, depth: int, X: Floats, codes: Codes, leaves: NodeIndices) -> None:
    for i in range(len(X)):
        leaves[i] = 0
    for _ in range(depth):
        for i in range(len(X)):
            node = nodes[leaves[i]]
            second = (X[i, node.feature] > node.threshold) | (node.mask >> codes[i, node.feature])
            leaves[i] = node.child + (second & 1)


@kernel
def leaf_sums(trees: Trees, X: NDArray[Any], codes: Codes) -> Floats:
    """(rows, classes): the values of the leaves that each row reaches, summed over the trees."""
    sums = np.zeros((len(X), trees.values.shape[2]))
    _add_leaves(trees, np.arange(len(trees.nodes)), X, codes, 1.0, sums)
    return sums


@kernel
def _add_leaves(
    trees: Trees, chosen: Ints, X: NDArray[Any], codes: Codes, sign: float, sums: Floats
) -> None:
    leaves = np.empty(_BLOCK, dtype=np.uint32)
    for start in range(0, len(X), _BLOCK):
        end = min(start + _BLOCK, len(X))
        block, block_codes, block_sums = X[start:end], codes[start:end], sums[start:end]
        for t in chosen:
            _descend(trees.nodes[t], trees.shapes[t, 1], block, block_codes, leaves)
            values = trees.values[t]
            for c in range(sums.shape[1]):
                # Of two boosted classes, the first is all zeros. A few rows are not worth the test.
                is_used = len(block) < trees.shapes[t, 0]
                for at in range(0 if is_used else trees.shapes[t, 0]):
                    is_used |= values[at, c] != 0
                for i in range(len(block) if is_used else 0):
                    block_sums[i, c] += sign * values[leaves[i], c]


@inlined
def _uniform(random: Ints) -> float:
    """The next draw of a linear congruential generator."""
    random[0] = random[0] * 6364136223846793005 + 1442695040888963407
    return float(((random[0] >> 33) & 0x3FFFFFFF) / 0x40000000)


@kernel
def best_split(
    histogram: Floats, categorical: bool, shrinkage: float, order: Ints
) -> tuple[float, int]:
    """The best gain for a (BINS, 2) histogram of residual and weight, and the second child's bins.

    Numbers are cut in their order, with the missing ones on either side; categories in the order
    of their mean residual. Bins that no row has are in neither child.
    """
    residual, weight, used = 0.0, 0.0, 0
    for b in range(BINS):
        residual += histogram[b, 0]
        weight += histogram[b, 1]
        order[used] = b
        used += histogram[b, 1] > 0
    mean = residual / (weight + shrinkage)
    if categorical:
        keys = np.empty(used)
        for k in range(used):
            b, place = order[k], k
            key = (histogram[b, 0] - mean * histogram[b, 1]) / (
                histogram[b, 1] + _CATEGORY_SMOOTHING
            )
            while place and keys[place - 1] > key:
                keys[place], order[place] = keys[place - 1], order[place - 1]
                place -= 1
            keys[place], order[place] = key, b
    best, best_bins = residual * mean, 0
    for first in range(2 if not categorical and histogram[0, 1] > 0 else 1):
        part, part_weight, bins = first * histogram[0, 0], first * histogram[0, 1], first
        for k in range(used - 1, first, -1):
            part, part_weight = part + histogram[order[k], 0], part_weight + histogram[order[k], 1]
            bins |= 1 << order[k]
            a, b = part_weight + shrinkage, weight - part_weight + shrinkage
            score = (part * part * b + (residual - part) ** 2 * a) / (a * b)
            better = (score > best) & (min(a, b) >= _MIN_WEIGHT + shrinkage)
            best, best_bins = (score, bins) if better else (best, best_bins)
    return best - residual * mean, best_bins


@kernel
def _grow(
    nodes: Nodes,
    gains: Floats,
    sample: Sample,
    targets: Floats,
    rules: GrowthRules,
    feature_pool: Ints,
    random: Ints,
) -> tuple[int, int]:
    """Grow a tree level by level on `targets` (classes, rows, 2); return its nodes and depth.

    Each node splits for one class, drawn by how much of its residual is left to explain there.
    """
    bins, width = sample.bins, len(sample.bins)
    rows, spare = np.empty(len(sample.y) + 1, np.uint32), np.empty(len(sample.y), np.uint32)
    spans = np.zeros((len(nodes), 3), dtype=np.int64)  # start and end in `rows`, and depth
    for i in range(len(sample.y)):
        rows[spans[0, 1]] = i
        spans[0, 1] += _uniform(random) < _SUBSAMPLE
    pairs, histogram = np.empty((len(sample.y), 2)), np.empty((BINS, 2))
    order, tried = np.empty(BINS + 1, dtype=np.int64), np.full(width, -1)
    size, at = 1, -1
    while at + 1 < size:
        at += 1
        node, node_rows, depth = nodes[at], rows[spans[at, 0] : spans[at, 1]], spans[at, 2]
        node.threshold, node.mask, node.feature, node.child = np.inf, 0, 0, at
        if depth == rules.max_depth or size + 2 > len(nodes):
            continue
        target, unexplained = -1, 0.0
        for c in range(len(targets) == 2, len(targets)):
            residual, weight, squares = 0.0, 1e-12, 0.0
            for i in node_rows:
                residual += targets[c, i, 0]
                weight += sample.weights[i]
                squares += targets[c, i, 0] ** 2 / sample.weights[i]
            variance = squares - residual**2 / weight
            if variance > 1e-3 and weight >= 2 * _MIN_WEIGHT:
                unexplained += variance
                target = c if _uniform(random) * unexplained <= variance else target
        if target < 0:
            continue
        for k in range(len(node_rows)):
            pairs[k, 0], pairs[k, 1] = (
                targets[target, node_rows[k], 0],
                targets[target, node_rows[k], 1],
            )

        best, feature, second = 1e-3, -1, 0
        for attempt in range(min(rules.tries, width)):
            j = (
                attempt
                if rules.tries >= width
                else feature_pool[int(_uniform(random) * len(feature_pool))]
            )
            while tried[j] == at:
                j = int(_uniform(random) * width)
            tried[j], column = at, bins[j]
            for b in range(BINS):
                histogram[b, 0] = histogram[b, 1] = 0.0
            for k in range(len(node_rows)):
                own = column[node_rows[k]]
                histogram[own, 0] += pairs[k, 0]
                histogram[own, 1] += pairs[k, 1]
            gain, chosen = best_split(histogram, sample.categorical[j], rules.shrinkage, order)
            if gain > best:
                best, feature, second = gain, j, chosen
        if feature < 0:
            continue

        column, firsts, seconds, seen = bins[feature], 0, 0, 0
        for k in range(len(node_rows)):
            i = node_rows[k]
            side = (second >> column[i]) & 1
            node_rows[firsts] = spare[seconds] = i
            firsts, seconds, seen = firsts + 1 - side, seconds + side, seen | 1 << column[i]
        for k in range(seconds):
            node_rows[firsts + k] = spare[k]
        unseen = ~seen if seconds > firsts else 0  # bins without rows go to the larger child
        node.feature, node.child, node.mask = feature, size, second | unseen
        if not sample.categorical[feature]:
            below = above = 0  # the bins on either side of the cut, which goes midway
            for b in range(BINS - 1, 0, -1):
                above = b if (second >> b) & 1 else above
                below = max(below, b if ((seen & ~second) >> b) & 1 else 0)
            node.threshold = sample.edges[feature, (below + above - 1) // 2 if below else 0]
            node.mask &= 1
        gains[feature] += best
        middle = spans[at, 0] + firsts
        spans[size, 0], spans[size, 1], spans[size, 2] = spans[at, 0], middle, depth + 1
        spans[size + 1, 0], spans[size + 1, 1], spans[size + 1, 2] = middle, spans[at, 1], depth + 1
        size += 2
    return size, spans[size - 1, 2]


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
            size, depth = _grow(
                trees.nodes[t], trees.gains, sample, targets, rules, feature_pool, random
            )
            trees.shapes[t, 0], trees.shapes[t, 1] = size, depth
        nodes, values = trees.nodes[t, : trees.shapes[t, 0]], trees.values[t, : trees.shapes[t, 0]]
        _descend(nodes, trees.shapes[t, 1], sample.X, sample.codes, leaves)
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
    _add_leaves(trees, turns, X, codes, -1.0, sums)
    for t in turns:
        nodes, values = trees.nodes[t], trees.values[t]
        _descend(nodes, trees.shapes[t, 1], sample.X, sample.codes, leaves)
        for c in range(classes):
            for at in range(len(values)):
                values[at, c] = np.exp(-values[at, c])
            for i in range(rows):
                odds[i, c] *= values[leaves[i], c]
            for at in range(len(values)):
                values[at, c] = 0.0
        _residuals(sample, odds, classes > 0, targets)
        size, depth = _grow(nodes, trees.gains, sample, targets, rules, draws[0], random)
        trees.shapes[t, 0], trees.shapes[t, 1] = size, depth
        _descend(nodes, depth, sample.X, sample.codes, leaves)
        _fit_steps(targets, leaves, rules, odds, values[:size])
        for at in range(size):
            for c in range(classes):
                values[at, c] = np.rint(values[at, c] * _LEAF_STEPS) / _LEAF_STEPS
    _add_leaves(trees, turns, X, codes, 1.0, sums)
