"""The choice of a leaf's split from its statistics, once the Hoeffding bound allows one."""

import numpy as np

from imbframe.compiled import Floats, inlined, kernel
from imbframe.methods.hoeffding.layout import (
    HIGH,
    LOW,
    MEAN,
    PRESENT,
    SEEN,
    VARIANCE,
    GrowthRules,
    Trees,
)

THRESHOLDS = 10  # candidates for each numeric feature
_FEWEST_ROWS = 16  # of a class in a leaf, at full shrinkage, for it to count in the split
_LEAST_MERIT = 1e-4
_SMALLEST_BRANCH = 0.01  # as a share of the leaf's weight


@kernel
def choose_split(
    trees: Trees, t: int, leaf: int, rules: GrowthRules, inside: Floats
) -> tuple[int, float, float]:
    """The feature and bounds to split by; the feature is −1 when the leaf should wait.

    `inside` receives the estimated share of each class that lies within the bounds.
    """
    weights = _class_weights(trees, t, leaf, rules)
    if weights.max() >= 1 - 1e-9:
        return -1, 0.0, 0.0
    features, bounds, shares = _candidates(
        trees.gaussians[t, leaf], trees.shares[t, leaf], trees.counts[t, leaf]
    )
    merits = hellinger(weights, shares) if rules.hellinger else information_gain(weights, shares)

    best, second = 0, 0.0  # not splitting at all is a candidate too, of merit 0
    for m in range(len(merits)):
        if merits[m] > merits[best]:
            best = m
    for m in range(len(merits)):
        if features[m] != features[best] and merits[m] > second:
            second = merits[m]
    extent = 1.0 if rules.hellinger else np.log2(max(len(weights), 2))
    seen = trees.tallies[t, leaf, SEEN]
    epsilon = extent * np.sqrt(np.log(1 / rules.delta) / (2 * seen))
    if merits[best] <= _LEAST_MERIT or not (
        merits[best] - second > epsilon or epsilon < rules.tie_threshold
    ):
        return -1, 0.0, 0.0
    for c in range(len(inside)):
        inside[c] = shares[c, best]
    return features[best], bounds[0, best], bounds[1, best]


@kernel
def _class_weights(trees: Trees, t: int, leaf: int, rules: GrowthRules) -> Floats:
    """The classes' shares of the leaf, leaving out any with too few rows to describe."""
    weights, total = np.zeros(trees.totals.shape[1]), 0.0
    for c in range(len(weights)):
        count = trees.counts[t, leaf, c]
        if count >= _FEWEST_ROWS * rules.shrinkage:
            weights[c] = count / trees.totals[t, c] if rules.balanced else count
            total += weights[c]
    for c in range(len(weights)):
        weights[c] = weights[c] / total if total else 1.0
    return weights


@kernel
def _candidates(gaussians: Floats, shares: Floats, counts: Floats) -> tuple[Floats, Floats, Floats]:
    """Each candidate's feature, its bounds (2, n), and the share of each class within (classes, n).

    They are: at most a threshold; one category; and, where values are missing, which lie within
    no bounds, also above a threshold and present at all.
    """
    classes, _, numeric = gaussians.shape
    categorical, codes = shares.shape[1], shares.shape[2]
    low, high, gaps = np.full(numeric, np.inf), np.full(numeric, -np.inf), False
    deviations = np.empty((classes, numeric))
    for c in range(classes):
        for f in range(numeric):
            deviations[c, f] = np.sqrt(gaussians[c, VARIANCE, f] + 1e-300)
        for f in range(numeric):
            if gaussians[c, PRESENT, f] > 0:
                low[f] = min(low[f], gaussians[c, LOW, f])
                high[f] = max(high[f], gaussians[c, HIGH, f])
            gaps |= gaussians[c, PRESENT, f] < 0.999 and gaussians[c, PRESENT].max() > 0

    cuts = THRESHOLDS * numeric
    size = cuts + categorical * codes + (cuts + numeric if gaps else 0)
    features, bounds = np.empty(size, np.int64), np.empty((2, size))
    within = np.zeros((classes, size))
    for k in range(THRESHOLDS):
        cut, first = bounds[1, k * numeric :], k * numeric
        for f in range(numeric):
            features[first + f], bounds[0, first + f] = f, -np.inf
            cut[f] = low[f] + (high[f] - low[f]) * ((k + 1) / (THRESHOLDS + 1))
        for c in range(classes):
            below = within[c, first:]
            for f in range(numeric if counts[c] else 0):
                z = (cut[f] - gaussians[c, MEAN, f]) / deviations[c, f]
                share = 1.0 if cut[f] >= gaussians[c, HIGH, f] else normal_cdf(z)
                share = share if cut[f] >= gaussians[c, LOW, f] else 0.0
                below[f] = share * gaussians[c, PRESENT, f]
    m = cuts
    for f in range(categorical):
        for code in range(codes):
            features[m], bounds[0, m], bounds[1, m] = numeric + f, code, code
            for c in range(classes):
                within[c, m] = shares[c, f, code]
            m += 1
    for twin in range(cuts + numeric if gaps else 0):
        f, is_cut = twin % numeric, twin < cuts
        features[m], bounds[1, m] = f, np.inf
        bounds[0, m] = np.nextafter(bounds[1, twin], np.inf) if is_cut else -np.inf
        for c in range(classes):
            within[c, m] = gaussians[c, PRESENT, f] - (within[c, twin] if is_cut else 0.0)
        m += 1
    return features, bounds, within


@inlined
def normal_cdf(z: float) -> float:
    """Φ(z) within 0.00025 (Abramowitz and Stegun, 26.2.18), 16 times as fast as `math.erfc`."""
    a = abs(z) if abs(z) < 40.0 else 40.0
    base = 1 + a * (0.196854 + a * (0.115194 + a * (0.000344 + a * 0.019527)))
    tail = 0.5 / ((base * base) * (base * base))
    return tail if z < 0 else 1 - tail


@kernel
def hellinger(weights: Floats, within: Floats) -> Floats:
    """The Hellinger distance, 0 to 1, between how two classes divide; over more, its weighted
    root mean square. It does not depend on how rare a class is."""
    size = within.shape[1]
    weight, roots_in, roots_out, same = np.zeros(size), np.zeros(size), np.zeros(size), 0.0
    for c in range(len(weights)):
        same += weights[c] ** 2
        for m in range(size if weights[c] else 0):
            weight[m] += weights[c] * within[c, m]
            roots_in[m] += weights[c] * np.sqrt(within[c, m])
            roots_out[m] += weights[c] * np.sqrt(abs(1 - within[c, m]))
    merits = np.empty(size)
    for m in range(size):
        # The square of a sum holds every pair of classes; `same` takes out those of one class.
        affinity = (roots_in[m] ** 2 + roots_out[m] ** 2 - same) / (1 - same)
        merits[m] = np.sqrt(abs(1 - affinity)) if _divides(weight[m]) else 0.0
    return merits


@kernel
def information_gain(weights: Floats, within: Floats) -> Floats:
    """The fall in entropy, in bits."""
    before = 0.0
    for c in range(len(weights)):
        before += _entropy_term(weights[c])
    merits = np.zeros(within.shape[1])
    for m in range(len(merits)):
        weight = joint = 0.0
        for c in range(len(weights)):
            weight += weights[c] * within[c, m]
            joint += _entropy_term(weights[c] * within[c, m])
            joint += _entropy_term(weights[c] * (1 - within[c, m]))
        if _divides(weight):
            merits[m] = before + _entropy_term(weight) + _entropy_term(1 - weight) - joint
    return merits


@inlined
def _divides(weight: float) -> bool:
    return abs(weight - 0.5) <= 0.5 - _SMALLEST_BRANCH


@kernel
def _entropy_term(p: float) -> float:
    return -p * np.log2(p) if p > 0 else 0.0
