"""Kernels that learn a block of rows: they update the leaves, and split those that are ready."""

import numpy as np

from imbframe.compiled import Floats, Ints, inlined, kernel, vector_kernel
from imbframe.methods.hoeffding.layout import (
    BAYES_ADVANTAGE,
    CENTRE,
    CHILD,
    DEPTH,
    FEATURE,
    HIGH,
    LEAF,
    LOG_SPREAD,
    LOW,
    MEAN,
    NEVER,
    PRECISION,
    PRESENT,
    SEEN,
    SEEN_AT_ATTEMPT,
    VARIANCE,
    GrowthRules,
    Trees,
)
from imbframe.methods.hoeffding.scoring import quick_log, route, stable_order
from imbframe.methods.hoeffding.splits import choose_split

_LARGEST = 1e100  # of a value learned, so that sums of squares stay finite
# These three are at full shrinkage, and in proportion to it.
_INHERITED_SHARE = 0.4  # what a parent's rows count for in its children
_SHRINKAGE_ROWS = 60  # rows that a class's own variance needs to count half
_PRIOR_ROWS = 10  # rows at the whole tree's class shares that each leaf is taken to have had


@kernel
def train(
    trees: Trees, rules: GrowthRules, X: Floats, y: Ints, weights: Floats, elapsed: int
) -> None:
    """Let each tree in use learn the rows, which stand for `elapsed` rows of the stream."""
    retention = 0.5 ** (elapsed / rules.half_life)
    by_class = stable_order(y, np.arange(len(y)), trees.totals.shape[1])[0]
    for t in range(len(trees.leaves)):
        if trees.leaves[t] > 0:
            _decay(trees, t, retention)
            for i in range(len(y)):
                trees.totals[t, y[i]] += weights[i]
            _grow(trees, t, rules, X, y, weights, by_class)
            _refresh_priors(trees, t, rules)


@kernel
def _decay(trees: Trees, t: int, retention: float) -> None:
    for c in range(trees.totals.shape[1]):
        trees.totals[t, c] *= retention
    for leaf in range(trees.leaves[t]):
        trees.tallies[t, leaf, BAYES_ADVANTAGE] *= retention
        for c in range(trees.totals.shape[1]):
            trees.counts[t, leaf, c] *= retention


@inlined
def _grow(
    trees: Trees, t: int, rules: GrowthRules, X: Floats, y: Ints, weights: Floats, by_class: Ints
) -> None:
    """Visit the leaves in the order they were made. A leaf that splits hands its rows on to its
    children, so one block can add several levels."""
    at, leaves = np.empty(len(y), dtype=np.uint32), np.empty(len(y), dtype=np.uint32)
    route(trees.nodes[t], trees.bounds[t], X, at, leaves)
    rows, starts = stable_order(at, by_class, 2 * trees.leaves[t] - 1)
    spans = np.zeros((trees.nodes.shape[1], 2), dtype=np.int64)
    for node in range(2 * trees.leaves[t] - 1):
        spans[node, 0], spans[node, 1] = starts[node], starts[node + 1]

    scratch = np.empty((3, trees.gaussians.shape[4]))
    inside = np.empty(trees.totals.shape[1])
    tallies, inherited_share = trees.tallies[t], _INHERITED_SHARE * rules.shrinkage
    node = -1
    while (node := node + 1) < 2 * trees.leaves[t] - 1:
        start, stop, leaf = spans[node, 0], spans[node, 1], trees.nodes[t, node, LEAF] + 0
        if trees.nodes[t, node, CHILD] or (start == stop and tallies[leaf, SEEN]):
            continue
        first = start
        for last in range(start, stop):
            if last + 1 == stop or y[rows[last + 1]] != y[rows[last]]:
                _update_leaf(
                    trees, t, leaf, y[rows[last]], X, weights, rows[first : last + 1], scratch
                )
                first = last + 1
        tallies[leaf, SEEN] += stop - start

        if (
            tallies[leaf, SEEN] - tallies[leaf, SEEN_AT_ATTEMPT] >= rules.grace_period
            and tallies[leaf, DEPTH] < rules.max_depth
            and trees.leaves[t] < rules.max_leaves
        ):
            tallies[leaf, SEEN_AT_ATTEMPT] = tallies[leaf, SEEN]
            feature, low, high = choose_split(trees, t, leaf, rules, inside)
            if feature >= 0:
                child = _split(trees, t, node, feature, low, high, inside, inherited_share)
                middle = start + _partition(X, rows[start:stop], feature, low, high)
                spans[child, 0], spans[child, 1] = start, middle
                spans[child + 1, 0], spans[child + 1, 1] = middle, stop
                continue
        _refresh_bayes(trees.gaussians[t, leaf], trees.counts[t, leaf], rules.shrinkage, scratch)


@vector_kernel
def _update_leaf(
    trees: Trees, t: int, leaf: int, c: int, X: Floats, weights: Floats, rows: Ints, work: Floats
) -> None:
    """Merge rows of one class into a leaf's statistics (Chan, Golub and LeVeque's update)."""
    stats, shares = trees.gaussians[t, leaf, c], trees.shares[t, leaf, c]
    numeric, before = stats.shape[1], trees.counts[t, leaf, c]
    added = 0.0
    for row in rows:
        added += weights[row]
    after = trees.counts[t, leaf, c] = before + added
    for f in range(numeric):
        known, first = before * stats[PRESENT, f] > 0, 0
        while not known and first + 1 < len(rows) and not abs(X[rows[first], f]) < _LARGEST:
            first += 1
        sample = X[rows[first], f]
        # Sums are taken about a typical value, or a large mean would swallow a small variance.
        if not known:
            stats[MEAN, f] = sample if abs(sample) < _LARGEST else 0.0
            stats[LOW, f], stats[HIGH, f] = np.inf, -np.inf
    count, total, squares = work[0], work[1], work[2]
    _add_up(X, weights, rows, stats[MEAN], count, total, squares, stats[LOW], stats[HIGH])
    for f in range(numeric):
        old = before * stats[PRESENT, f]
        size = old + count[f]
        shift = total[f] / size if size > 0 else 0.0
        variance = (old * stats[VARIANCE, f] + squares[f]) / size - shift * shift
        stats[PRESENT, f], stats[MEAN, f] = size / after, stats[MEAN, f] + shift
        stats[VARIANCE, f] = variance if variance > 0 else 0.0
    for f in range(len(shares)):
        for code in range(shares.shape[1]):
            shares[f, code] *= before / after
        for row in rows:
            shares[f, int(X[row, numeric + f])] += weights[row] / after


@inlined
def _add_up(
    X: Floats,
    weights: Floats,
    rows: Ints,
    origin: Floats,
    count: Floats,
    total: Floats,
    squares: Floats,
    lows: Floats,
    highs: Floats,
) -> None:
    """Each feature's sums about `origin`, and its range. Four rows at a time save most stores."""
    for f in range(len(origin)):
        count[f] = total[f] = squares[f] = 0.0
    last = len(rows) - 1
    for i in range(0, len(rows), 4):
        four = rows[i], rows[min(i + 1, last)], rows[min(i + 2, last)], rows[min(i + 3, last)]
        masses = (  # past the end, the last row is repeated with no weight
            weights[four[0]],
            weights[four[1]] * (i < last),
            weights[four[2]] * (i + 1 < last),
            weights[four[3]] * (i + 2 < last),
        )
        for f in range(len(origin)):
            n, centre, low, high = count[f], origin[f], lows[f], highs[f]
            gaps, square = total[f], squares[f]
            for k in range(4):
                value = X[np.uint64(four[k]), f]
                present = abs(value) < _LARGEST
                gap = value - centre if present else 0.0
                n, moment = n + (masses[k] if present else 0.0), masses[k] * gap
                gaps, square = gaps + moment, square + moment * gap
                low = value if present & (value < low) else low
                high = value if present & (value > high) else high
            count[f], total[f], squares[f], lows[f], highs[f] = n, gaps, square, low, high


@kernel
def _partition(X: Floats, rows: Ints, feature: int, low: float, high: float) -> int:
    """Move the rows outside the bounds to the front, keeping their order; return their number."""
    within, outside, inside = np.empty(len(rows), dtype=np.int64), 0, 0
    for i in range(len(rows)):
        row = rows[outside] = within[inside] = rows[i]
        goes = (low <= X[row, feature]) & (X[row, feature] <= high)
        inside, outside = inside + goes, outside + 1 - goes
    for i in range(inside):
        rows[outside + i] = within[i]
    return outside


@kernel
def _split(
    trees: Trees,
    t: int,
    node: int,
    feature: int,
    low: float,
    high: float,
    inside: Floats,
    inherited_share: float,
) -> int:
    """Give a leaf two children, which start from its statistics; return the first one's node."""
    child, leaf, sibling = (
        2 * trees.leaves[t] - 1,
        np.int64(trees.nodes[t, node, LEAF]),
        trees.leaves[t],
    )
    trees.leaves[t] += 1
    trees.nodes[t, node, FEATURE], trees.nodes[t, node, CHILD] = feature, child
    trees.bounds[t, node, 0], trees.bounds[t, node, 1] = low, high
    depth = trees.tallies[t, leaf, DEPTH] + 1
    for side in range(1, -1, -1):  # the place of the parent is overwritten last
        place = sibling if side else leaf
        new, tally = trees.nodes[t, child + side], trees.tallies[t, place]
        new[FEATURE], new[CHILD], new[LEAF] = 0, 0, place
        trees.bounds[t, child + side, 0] = trees.bounds[t, child + side, 1] = 0.0
        tally[SEEN], tally[SEEN_AT_ATTEMPT], tally[BAYES_ADVANTAGE], tally[DEPTH] = (
            0.0,
            0.0,
            0.0,
            depth,
        )
        for c in range(len(inside)):
            share = inside[c] if side else 1 - inside[c]
            trees.counts[t, place, c] = inherited_share * trees.counts[t, leaf, c] * max(share, 0.0)
            _copy(trees.gaussians[t, leaf, c], trees.gaussians[t, place, c])
            _copy(trees.shares[t, leaf, c], trees.shares[t, place, c])
            _truncate_feature(
                trees.gaussians[t, place, c], trees.shares[t, place, c], feature, low, high, side
            )
    return child


@kernel
def _copy(source: Floats, target: Floats) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@kernel
def _truncate_feature(
    stats: Floats, shares: Floats, f: int, low: float, high: float, inside: int
) -> None:
    """Narrow what a child inherits of the split feature to the values that can reach it."""
    numeric = stats.shape[1]
    if f >= numeric:
        row, total = shares[f - numeric], 1e-300
        for code in range(len(row)):
            row[code] *= (code == low) == inside
            total += row[code]
        for code in range(len(row)):
            row[code] /= total
        return
    if not inside:
        low, high = (high, np.inf) if low == -np.inf else (-np.inf, low)
    low, high = max(low, stats[LOW, f]), min(high, stats[HIGH, f])
    if low > high:
        stats[PRESENT, f] = 0.0
        return
    if inside:
        stats[PRESENT, f] = 1.0
    margin = min(np.sqrt(stats[VARIANCE, f]), high - low) / 2
    stats[LOW, f], stats[HIGH, f] = low, high
    stats[MEAN, f] = min(max(stats[MEAN, f], low + margin), high - margin)
    stats[VARIANCE, f] = min(stats[VARIANCE, f], (high - low) ** 2 / 12)


@vector_kernel
def _refresh_bayes(gaussians: Floats, counts: Floats, shrinkage: float, work: Floats) -> None:
    """Derive each class's normal from its statistics, drawn towards the whole leaf's.

    That gives a class of one row a variance, and needs no constant in the features' units.
    """
    classes, _, numeric = gaussians.shape
    size, mean, variance = work[0], work[1], work[2]
    for f in range(numeric):
        size[f], mean[f], variance[f] = 1e-300, 0.0, 0.0
    for c in range(classes):
        count, present, means = counts[c], gaussians[c, PRESENT], gaussians[c, MEAN]
        for f in range(numeric if count else 0):
            rows = count * present[f]
            size[f] += rows
            mean[f] += (means[f] - mean[f]) * (rows / size[f])
    for c in range(classes):
        count, present, means = counts[c], gaussians[c, PRESENT], gaussians[c, MEAN]
        variances = gaussians[c, VARIANCE]
        for f in range(numeric if count else 0):
            variance[f] += (variances[f] + (means[f] - mean[f]) ** 2) * (count * present[f])
    for f in range(numeric):  # from here on its inverse, or 0 for a feature that does not vary
        spread = variance[f] / size[f]
        variance[f] = 1 / spread if spread > 1e-28 * mean[f] ** 2 + 1e-290 else 0.0
    for c in range(classes):
        count, own = counts[c], gaussians[c]
        centre, precision, log_spread = own[CENTRE], own[PRECISION], own[LOG_SPREAD]
        if not count:  # of many classes, most are absent from a leaf
            for f in range(numeric):
                centre[f], precision[f], log_spread[f] = mean[f], 0.5 * variance[f], 0.0
            continue
        for f in range(numeric):  # as one loop, these three would not be vectorised
            rows = count * own[PRESENT, f]
            centre[f] = mean[f] + (own[MEAN, f] - mean[f]) * rows / (rows + 1)
        ratio = log_spread
        for f in range(numeric):
            rows = count * own[PRESENT, f]
            trust = (1 - shrinkage) * rows / (rows + shrinkage * _SHRINKAGE_ROWS)
            ratio[f] = trust * own[VARIANCE, f] * variance[f] + (1 - trust)
        for f in range(numeric):
            precision[f] = 0.5 * variance[f] / ratio[f]
            log_spread[f] = 0.5 * quick_log(ratio[f]) * (variance[f] > 0)


@kernel
def _refresh_priors(trees: Trees, t: int, rules: GrowthRules) -> None:
    """Each leaf's class shares, smoothed towards the tree's; if balanced, relative to them."""
    totals = trees.totals[t]
    smoothing = _PRIOR_ROWS * rules.shrinkage / totals.sum()
    for leaf in range(trees.leaves[t]):
        for c in range(len(totals)):
            share = trees.counts[t, leaf, c] / totals[c] + smoothing
            # A class is raised to parity only as far as there are rows of it to go by.
            prior = share * totals[c] / (totals[c] + 1 if rules.balanced else 1)
            trees.log_priors[t, leaf, c] = np.log(prior) if totals[c] > 1e-200 else NEVER
