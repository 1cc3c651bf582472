"""Kernels that grow one tree, from histograms of a sample's residuals."""

from typing import NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints, inlined, kernel
from imbframe.methods.trees.kernels import BINS, Codes, NodeIndices, Nodes, Sample

_SUBSAMPLE = 0.7  # of the rows, for growing a tree
_MIN_WEIGHT = 0.5  # of a child; for boosting, its curvature
_CATEGORY_SMOOTHING = 3.0  # a category is ranked as if it had this much more, neutral, weight
_QUANTA = 2.0**30  # into which a node's residuals, and its weights, are divided


class GrowthRules(NamedTuple):
    learning_rate: float  # 0 for a forest
    max_depth: int
    tries: int  # features drawn at each node
    shrinkage: float  # the weight that draws a node towards its parent, or a step towards 0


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


@inlined
def _pack(targets: Floats, rows: NodeIndices, packed: Ints) -> tuple[float, float]:
    """Quantise each row's residual and weight into the halves of one integer; return their units.

    A histogram then takes one integer addition for each row and feature. No weight becomes 0.
    """
    residuals = weights = 1e-200
    for i in rows:
        residuals, weights = residuals + abs(targets[i, 0]), weights + targets[i, 1]
    by_residual, by_weight = _QUANTA / residuals, _QUANTA / weights
    for k, i in enumerate(rows):
        packed[k] = (int(targets[i, 0] * by_residual) << 32) + int(targets[i, 1] * by_weight) + 1
    return 1 / by_residual, 1 / by_weight


@kernel
def _fill_histograms(
    bins: Codes, features: Ints, rows: NodeIndices, packed: Ints, totals: Ints
) -> None:
    """Sum the packed rows by feature and bin. `totals` is flat, with room for three features more.

    Four features at a time, since an addition to the bin of the row before has to wait for it.
    """
    for at in range(len(totals)):
        totals[at] = 0
    last = len(features) - 1
    for f in range(0, len(features), 4):
        a, b = bins[features[f]], bins[features[min(f + 1, last)]]
        c, d = bins[features[min(f + 2, last)]], bins[features[min(f + 3, last)]]
        own = totals[f * BINS :]
        for k in range(len(rows)):
            i, value = rows[k], packed[k]
            own[a[i]] += value
            own[np.uint64(BINS) + b[i]] += value
            own[np.uint64(2 * BINS) + c[i]] += value
            own[np.uint64(3 * BINS) + d[i]] += value


@kernel
def grow_tree(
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
    packed, histogram = np.empty(len(sample.y), np.int64), np.empty((BINS, 2))
    order, tried = np.empty(BINS + 1, dtype=np.int64), np.full(width, -1)
    features = np.empty(min(rules.tries, width), np.int64)
    totals = np.empty((len(features) + 3) * BINS, np.int64)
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
        for attempt in range(len(features)):
            j = (
                attempt
                if rules.tries >= width
                else feature_pool[int(_uniform(random) * len(feature_pool))]
            )
            while tried[j] == at:
                j = int(_uniform(random) * width)
            tried[j], features[attempt] = at, j
        residual_unit, weight_unit = _pack(targets[target], node_rows, packed)
        _fill_histograms(bins, features, node_rows, packed, totals)

        best, feature, second = 1e-3, -1, 0
        for attempt in range(len(features)):
            j = features[attempt]
            for b in range(BINS):
                histogram[b, 0] = (totals[attempt * BINS + b] >> 32) * residual_unit
                histogram[b, 1] = (totals[attempt * BINS + b] & 0xFFFFFFFF) * weight_unit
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
