"""An exact Gini tree, made to be grown thousands of times on subsets of one table's features.

The splits that lead to a node decide which rows it holds, and so each feature's best cut there,
whatever other features are allowed. Those cuts are remembered, and a tree pays only for the pairs
of node and feature that no earlier tree has met.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, inlined, kernel

Indices = NDArray[np.uint32]  # unsigned, so that numba does not test each one for wrapping round
Words = NDArray[np.uint64]

MEMO_CELLS = 1 << 19  # pairs of node and feature, at 20 bytes each
_UNKNOWN, _CONSTANT = -1.0, 0.0  # the purity of any real cut is positive
_SCRATCH, _ROOT = 0, 1  # slots of the memo; the first serves the nodes that have no other


class Table(NamedTuple):
    """Training rows, by column. Between equally good cuts, the feature first in `order` wins."""

    values: Floats  # (features, rows)
    ranks: Indices  # (features, rows)
    y: Indices
    order: Ints
    n_classes: int
    min_split: int


class Memo(NamedTuple):
    """What is known of the nodes met so far, each of which has a slot."""

    purity: Floats  # (slots, features), of the feature's best cut
    cut: Indices  # (slots, features), the highest rank that goes left
    child: Indices  # (slots, features, 2), the slots on either side of that cut
    used: Ints  # (1,), how many slots are taken


class Tree(NamedTuple):
    """A fitted tree. A node's children are `left` and `left + 1`; a leaf's `left` is 0."""

    feature: Indices
    threshold: Floats
    left: Indices
    shares: Floats  # (nodes, classes)

    def predict_proba(self, X: Floats) -> Floats:
        """The class shares (rows, classes) of the leaf that each row falls in."""
        return leaf_shares(self, X)


def tabulate(X: Floats, y: Ints, n_classes: int, min_split: int, order: Ints) -> Table:
    """Sort each column, once for all the trees to come."""
    values, codes = np.ascontiguousarray(X.T), y.astype(np.uint32)
    ranks = _rank(values, np.argsort(values), codes)
    return Table(values, ranks, codes, order, n_classes, min_split)


def blank_memo(table: Table, cells: int) -> Memo:
    """A memo of about `cells` pairs of node and feature. With 0, it holds the root alone."""
    width = len(table.values)
    shape = (2 + cells // width, width)
    return Memo(
        np.empty(shape),
        np.empty(shape, dtype=np.uint32),
        np.empty((*shape, 2), dtype=np.uint32),
        np.zeros(1, dtype=np.int64),
    )


@kernel
def _rank(values: Floats, order: Ints, y: Indices) -> Indices:
    """Number each column's values upwards. A run of values of one class shares a number.

    The best cut never lies inside such a run (Fayyad and Irani), at the root or in any node.
    """
    width, rows = values.shape
    ranks = np.empty((width, rows), dtype=np.uint32)
    for j in range(width):
        rank, start, previous = -1, 0, -1
        while start < rows:
            first = order[j, start]
            stop, only_class = start + 1, np.int64(y[first])
            while stop < rows and values[j, order[j, stop]] == values[j, first]:
                if y[order[j, stop]] != only_class:
                    only_class = np.int64(-1)
                stop += 1
            if only_class < 0 or only_class != previous:
                rank += 1
            for i in range(start, stop):
                ranks[j, order[j, i]] = rank
            start, previous = stop, int(only_class)
    return ranks


@kernel
def grow(table: Table, memo: Memo, mask: Bools) -> Tree:
    """The tree on the features in `mask`, split until its leaves are pure, small or constant."""
    values, ranks, y, order, n_classes, min_split = table
    purity, cut, child, used = memo
    count = len(y)
    if used[0] == 0 or used[0] == len(purity):  # a full memo starts afresh
        _open_slot(purity, child, _ROOT, _SCRATCH, False)
        used[0] = _ROOT + 1

    feature, left = np.empty(2 * count, dtype=np.uint32), np.empty(2 * count, dtype=np.uint32)
    threshold, shares = np.empty(2 * count), np.empty((2 * count, n_classes))
    rows, spare = np.empty(count, dtype=np.uint32), np.empty(count, dtype=np.uint32)
    for i in range(count):
        rows[i] = i
    sizes, below = np.empty(n_classes, dtype=np.int64), np.empty(n_classes, dtype=np.int64)
    tally = np.zeros((count, n_classes), dtype=np.uint32)
    occupied = np.zeros(count // 64 + 1, dtype=np.uint64)

    # Nodes are visited in the order they are made. Each waits with its span of `rows`, its
    # parent's slot, and the feature and side by which it was reached.
    waiting = np.empty((2 * count, 5), dtype=np.int64)
    _enqueue(waiting, 0, 0, count, _SCRATCH, 0, 0)
    node, nodes = -1, 1
    while node + 1 < nodes:
        node += 1
        start, stop = waiting[node, 0], waiting[node, 1]
        members = rows[start:stop]
        feature[node], threshold[node], left[node] = 0, 0.0, 0
        if _count_classes(members, y, sizes, shares[node]) < 2 or len(members) < min_split:
            continue
        slot = _ROOT
        if node > 0:
            slot = _find_slot(memo, waiting[node, 2], waiting[node, 3], waiting[node, 4])

        best, best_purity = -1, _CONSTANT
        for j in order:
            if not mask[j]:
                continue
            if purity[slot, j] == _UNKNOWN:
                purity[slot, j], cut[slot, j] = _best_cut(
                    ranks, j, y, members, sizes, below, tally, occupied
                )
            if purity[slot, j] > best_purity:
                best, best_purity = j, purity[slot, j]
                if best_purity == len(members):  # both sides are pure
                    break
        if best >= 0:
            going_left, threshold[node] = _partition(
                members, spare, ranks[best], values[best], cut[slot, best]
            )
            feature[node], left[node] = best, nodes
            _enqueue(waiting, nodes, start, start + going_left, slot, best, 0)
            _enqueue(waiting, nodes + 1, start + going_left, stop, slot, best, 1)
            nodes += 2
    return Tree(feature[:nodes], threshold[:nodes], left[:nodes], shares[:nodes])


@inlined
def _enqueue(
    waiting: Ints, node: int, start: int, stop: int, parent: int, feature: int, side: int
) -> None:
    waiting[node, 0], waiting[node, 1] = start, stop
    waiting[node, 2], waiting[node, 3], waiting[node, 4] = parent, feature, side


@kernel
def _count_classes(members: Indices, y: Indices, sizes: Ints, shares: Floats) -> int:
    """Fill in the size and share of each class, and say how many are present."""
    for c in range(len(sizes)):
        sizes[c] = 0
    for i in range(len(members)):
        sizes[y[members[i]]] += 1
    present = 0
    for c in range(len(sizes)):
        shares[c] = sizes[c] / len(members)
        present += sizes[c] > 0
    return present


@kernel
def _find_slot(memo: Memo, parent: int, feature: int, side: int) -> int:
    """The slot of a node: the one it had in an earlier tree, else a new one, else the scratch."""
    purity, _, child, used = memo
    slot = int(child[parent, feature, side])
    if slot == _SCRATCH:
        if used[0] < len(purity):
            child[parent, feature, side] = slot = used[0]
            used[0] += 1
        _open_slot(purity, child, slot, parent, parent != _SCRATCH)
    return slot


@inlined
def _open_slot(purity: Floats, child: Indices, slot: int, parent: int, inherit: bool) -> None:
    """Nothing is known of a new node, except that what was constant in its parent still is."""
    for j in range(purity.shape[1]):
        purity[slot, j] = _CONSTANT if inherit and purity[parent, j] == _CONSTANT else _UNKNOWN
        child[slot, j, 0] = child[slot, j, 1] = _SCRATCH


@inlined
def _best_cut(
    ranks: Indices,
    j: int,
    y: Indices,
    members: Indices,
    sizes: Ints,
    below: Ints,
    tally: Indices,
    occupied: Words,
) -> tuple[float, int]:
    """The purity of feature `j`'s best cut, and the highest rank on its left.

    Purity is Σ size² / rows, over the classes on both sides: the higher, the lower the Gini
    impurity. One bit per rank stands in for a sort. `tally` and `occupied` are left as zeros.
    """
    one = np.uint64(1)
    lowest = highest = ranks[j, members[0]]
    for i in range(len(members)):
        row = members[i]
        rank = ranks[j, row]
        tally[rank, y[row]] += 1
        occupied[np.uint64(rank >> 6)] |= one << np.uint64(rank & 63)
        lowest, highest = min(lowest, rank), max(highest, rank)
    for c in range(len(sizes)):
        below[c] = 0
    best, best_rank = _CONSTANT, 0
    for word in range(lowest >> 6, (highest >> 6) + 1):
        bits = occupied[word]
        occupied[word] = 0
        while bits:
            rank = np.uint32(64 * word + np.int64(trailing_zeros(bits)))
            bits &= bits - one
            n_left = squares_left = squares_right = 0
            for c in range(len(sizes)):
                here = below[c] + tally[rank, c]
                below[c], tally[rank, c] = here, 0
                n_left += here
                squares_left += here * here
                squares_right += (sizes[c] - here) * (sizes[c] - here)
            on_left, on_right = float(n_left), float(len(members) - n_left)
            # One division, so that equal cuts tie exactly. The last rank gives NaN, and loses.
            found = (squares_left * on_right + squares_right * on_left) / (on_left * on_right)
            if found > best:
                best, best_rank = found, int(rank)
    return best, best_rank


@kernel
def _partition(
    members: Indices, spare: Indices, ranks: Indices, values: Floats, cut: int
) -> tuple[int, float]:
    """Move the rows ranked up to `cut` to the front. Return their count, and the gap's middle."""
    n_left = n_right = 0
    for i in range(len(members)):
        row = members[i]
        members[np.uint64(n_left)] = spare[np.uint64(n_right)] = row
        goes_left = ranks[row] <= cut
        n_left += goes_left
        n_right += 1 - goes_left
    low, high = -np.inf, np.inf
    for i in range(n_left):
        low = max(low, values[members[i]])
    for i in range(n_right):
        members[n_left + i] = spare[i]
        high = min(high, values[spare[i]])
    middle = low / 2 + high / 2
    return n_left, middle if low <= middle < high else low


@kernel
def leaf_shares(tree: Tree, X: Floats) -> Floats:
    """The class shares (rows, classes) of the leaf that each row of `X` falls in."""
    feature, threshold, left, shares = tree
    found = np.empty((len(X), shares.shape[1]))
    for i in range(len(X)):
        node = np.uint32(0)
        while left[node]:
            node = np.uint32(left[node] + (X[i, feature[node]] > threshold[node]))
        for c in range(shares.shape[1]):
            found[i, c] = shares[node, c]
    return found
