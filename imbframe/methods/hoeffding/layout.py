"""How a set of trees lies in memory, and the rules by which they grow.

The kernels see rows with the numeric features first, then the codes of the categorical ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Floats, Ints

# Planes of `Trees.gaussians`. The first three are what naive Bayes reads, derived from the rest.
CENTRE, PRECISION, LOG_SPREAD, PRESENT, MEAN, VARIANCE, LOW, HIGH = range(8)
# Columns of `Trees.nodes`. CHILD is 0 in a leaf, since the root is no node's child.
FEATURE, CHILD, LEAF = range(3)
# Columns of `Trees.tallies`.
SEEN, SEEN_AT_ATTEMPT, BAYES_ADVANTAGE, DEPTH = range(4)
# The log prior of a class that a tree has not seen.
NEVER = -1e12


class Trees(NamedTuple):
    """Several trees over the same features. Each array's first axis is the tree.

    A row goes to node CHILD + 1 if its FEATURE lies within the node's bounds, and otherwise to
    CHILD. That one test covers thresholds, single categories and missing values.
    """

    leaves: Ints  # (trees,) leaves in use; a tree with n of them has 2n − 1 nodes
    totals: Floats  # (trees, classes) rows learned, decaying
    nodes: NDArray[np.uint32]  # (trees, nodes, 3)
    bounds: Floats  # (trees, nodes, 2)
    tallies: Floats  # (trees, leaves, 4)
    counts: Floats  # (trees, leaves, classes) rows learned, decaying
    log_priors: Floats  # (trees, leaves, classes)
    gaussians: Floats  # (trees, leaves, classes, 8, numeric features)
    shares: Floats  # (trees, leaves, classes, categorical features, codes) sum to 1 over codes


class GrowthRules(NamedTuple):
    """The parameters of growth; `HoeffdingTree` describes them."""

    grace_period: int
    delta: float
    tie_threshold: float
    hellinger: bool
    balanced: bool
    shrinkage: float
    half_life: float
    max_depth: int
    max_leaves: int


def allocate(
    trees: int, leaves: int, classes: int, numeric: int, categorical: int, codes: int
) -> Trees:
    """Room for trees, none of them in use. Pages that no leaf uses are never touched."""
    return Trees(
        leaves=np.zeros(trees, dtype=np.int64),
        totals=np.zeros((trees, classes)),
        nodes=np.zeros((trees, 2 * leaves, 3), dtype=np.uint32),
        bounds=np.zeros((trees, 2 * leaves, 2)),
        tallies=np.zeros((trees, leaves, 4)),
        counts=np.zeros((trees, leaves, classes)),
        log_priors=np.zeros((trees, leaves, classes)),
        gaussians=np.zeros((trees, leaves, classes, 8, numeric)),
        shares=np.zeros((trees, leaves, classes, categorical, codes)),
    )
