"""The layout of histogram trees, and the kernels that bin rows and apply the trees to them.

A tree is a row of `NODE`s. A row goes to a node's second child if its value exceeds the threshold
or if the mask has the bit of its code, which is how categories and missing values are split.
A leaf is its own first child, so every row can take the same number of steps, without a branch.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, kernel

BINS = 32  # bin 0 holds the missing values
NODE = np.dtype(
    [("threshold", "f8"), ("mask", "u4"), ("feature", "u4"), ("child", "u4")], align=True
)
Nodes = NDArray[Any]
Codes = NDArray[np.uint8]
NodeIndices = NDArray[np.uint32]

_BLOCK = 256  # rows that pass through all trees together, and so stay in the cache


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
def descend(nodes: Nodes, depth: int, X: Floats, codes: Codes, leaves: NodeIndices) -> None:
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
    add_leaves(trees, np.arange(len(trees.nodes)), X, codes, 1.0, sums)
    return sums


@kernel
def add_leaves(
    trees: Trees, chosen: Ints, X: NDArray[Any], codes: Codes, sign: float, sums: Floats
) -> None:
    leaves = np.empty(_BLOCK, dtype=np.uint32)
    for start in range(0, len(X), _BLOCK):
        end = min(start + _BLOCK, len(X))
        block, block_codes, block_sums = X[start:end], codes[start:end], sums[start:end]
        for t in chosen:
            descend(trees.nodes[t], trees.shapes[t, 1], block, block_codes, leaves)
            values = trees.values[t]
            for c in range(sums.shape[1]):
                # Of two boosted classes, the first is all zeros. A few rows are not worth the test.
                is_used = len(block) < trees.shapes[t, 0]
                for at in range(0 if is_used else trees.shapes[t, 0]):
                    is_used |= values[at, c] != 0
                for i in range(len(block) if is_used else 0):
                    block_sums[i, c] += sign * values[leaves[i], c]
