"""Implements an exact Gini tree that is fast to regrow on many subsets of the same features.

The splits on the path to a node determine its rows, and so each feature's best split there,
whatever other features are allowed. Those splits are cached, so a tree computes only the pairs of
node and feature that no earlier tree has evaluated.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, inlined, kernel

Indices = NDArray[np.uint32]  # unsigned, so that numba skips its test for a negative index
Words = NDArray[np.uint64]

_UNKNOWN, _CONSTANT = -1.0, 0.0  # the purity of any real split is positive
_SCRATCH, _ROOT = 0, 1  # cache slots; nodes that do not fit in the cache share the first


class Presorted(NamedTuple):
    """Training data by column, with each value's rank. Earlier columns win tied splits."""

    values: Floats  # (features, rows)
    ranks: Indices  # (features, rows), each row's position in the sorted column
    y: Indices
    n_classes: int
    min_split: int

    @staticmethod
    def from_rows(X: Floats, y: Ints, n_classes: int, min_split: int) -> Presorted:
        """Rank each column of `X`, once for all the trees that will be grown on it."""
        values = np.ascontiguousarray(X.T)
        ranks, places = np.empty(values.shape, dtype=np.uint32), np.arange(len(y), dtype=np.uint32)
        for column, rank in zip(values, ranks, strict=True):
            rank[column.argsort()] = places
        return Presorted(values, ranks, y.astype(np.uint32), n_classes, min_split)


class SplitCache(NamedTuple):
    """The best split of each feature in each node seen so far. Each node has one slot."""

    purity: Floats  # (slots, features), of the feature's best split
    cut: Floats  # (slots, features), its threshold
    child: Indices  # (slots, features, 2), the slots of that split's two children
    used: Ints  # (1,), how many slots are taken


class Tree(NamedTuple):
    """A fitted tree. A node's children are `left` and `left + 1`; a leaf's `left` is 0."""

    feature: Indices
    threshold: Floats
    left: Indices
    sizes: Indices  # (nodes, classes), of the training rows

    def predict_proba(self, X: Floats) -> Floats:
        """Return the class frequencies (rows, classes) of the leaf that each row falls in."""
        return leaf_proba(*self, X)

    def gains(self, width: int) -> Floats:
        """Return each feature's Gini importance: the row-weighted impurity its splits remove."""
        purity = np.square(self.sizes, dtype=float).sum(axis=1) / self.sizes.sum(axis=1)
        splits = np.flatnonzero(self.left)
        left = self.left[splits]
        gained = purity[left] + purity[left + 1] - purity[splits]
        return np.bincount(self.feature[splits], gained, width).astype(float)


def empty_cache(data: Presorted, cells: int) -> SplitCache:
    """Allocate a cache of about `cells` (node, feature) pairs. With 0, it holds only the root."""
    width = len(data.values)
    shape = (2 + cells // width, width)
    child = np.empty((*shape, 2), dtype=np.uint32)
    return SplitCache(np.empty(shape), np.empty(shape), child, np.zeros(1, dtype=np.int64))


@kernel
def grow(data: Presorted, cache: SplitCache, mask: Bools) -> Tree:
    """Grow a tree on the features in `mask`, until its leaves are pure, small or constant."""
    values, ranks, y, n_classes, min_split = data
    purity, cut, child, used = cache
    count = len(y)
    if used[0] == 0 or used[0] == len(purity):  # a full cache is cleared
        _init_slot(purity, child, _ROOT, _SCRATCH)
        used[0] = _ROOT + 1

    feature, left = np.empty(2 * count, dtype=np.uint32), np.empty(2 * count, dtype=np.uint32)
    threshold, sizes = np.empty(2 * count), np.empty((2 * count, n_classes), dtype=np.uint32)
    rows, spare = np.arange(count).astype(np.uint32), np.empty(count, dtype=np.uint32)
    words, below = np.zeros((2, count // 64 + 1), dtype=np.uint64), np.empty(n_classes, np.int64)
    column, codes = np.empty(count), np.empty(count, dtype=np.uint32)

    # Nodes are visited breadth first. A queue entry holds the node's span of `rows`, its
    # parent's slot, and the feature and side by which it was reached.
    queue = np.empty((2 * count, 5), dtype=np.int64)
    _enqueue(queue, 0, 0, count, _SCRATCH, 0, 0)
    node, nodes = -1, 1
    while node + 1 < nodes:
        node += 1
        start, stop = queue[node, 0], queue[node, 1]
        members = rows[start:stop]
        feature[node], threshold[node], left[node] = 0, 0.0, 0
        if _count_classes(members, y, sizes[node]) < 2 or len(members) < min_split:
            continue
        slot = _ROOT
        if node > 0:
            slot = _find_slot(cache, queue[node, 2], queue[node, 3], queue[node, 4])

        best, best_purity = -1, _CONSTANT
        for j in range(len(mask)):
            if not mask[j]:
                continue
            if purity[slot, j] == _UNKNOWN:
                _rank_rows(members, ranks, j, words, spare)
                for i in range(len(members)):
                    column[spare[i]], codes[spare[i]] = values[j, members[i]], y[members[i]]
                purity[slot, j], cut[slot, j] = _best_split(column, codes, sizes, node, below)
            if purity[slot, j] > best_purity:
                best, best_purity = j, purity[slot, j]
                if best_purity == len(members):  # both sides are pure
                    break
        if best >= 0:
            feature[node], threshold[node], left[node] = best, cut[slot, best], nodes
            middle = start + _partition(members, values[best], threshold[node], spare)
            _enqueue(queue, nodes, start, middle, slot, best, 0)
            _enqueue(queue, nodes + 1, middle, stop, slot, best, 1)
            nodes += 2
    return Tree(feature[:nodes], threshold[:nodes], left[:nodes], sizes[:nodes])


@inlined
def _enqueue(
    queue: Ints, node: int, start: int, stop: int, parent: int, feature: int, side: int
) -> None:
    queue[node, 0], queue[node, 1] = start, stop
    queue[node, 2], queue[node, 3], queue[node, 4] = parent, feature, side


@kernel
def _count_classes(members: Indices, y: Indices, sizes: Indices) -> int:
    """Write the size of each class into `sizes`, and return the number of classes present."""
    for c in range(len(sizes)):
        sizes[c] = 0
    for i in range(len(members)):
        sizes[y[members[i]]] += 1
    present = 0
    for c in range(len(sizes)):
        present += sizes[c] > 0
    return present


@kernel
def _find_slot(cache: SplitCache, parent: int, feature: int, side: int) -> int:
    """Return a child node's slot: its cached one, else a new one, else the scratch slot."""
    purity, _, child, used = cache
    slot = int(child[parent, feature, side])
    if slot == _SCRATCH:
        if used[0] < len(purity):
            child[parent, feature, side] = slot = used[0]
            used[0] += 1
        _init_slot(purity, child, slot, parent)
    return slot


@inlined
def _init_slot(purity: Floats, child: Indices, slot: int, parent: int) -> None:
    """Mark a new node's splits as unknown. A feature constant in its parent stays constant."""
    for j in range(purity.shape[1]):
        constant = parent != _SCRATCH and purity[parent, j] == _CONSTANT
        purity[slot, j] = _CONSTANT if constant else _UNKNOWN
        child[slot, j, 0] = child[slot, j, 1] = _SCRATCH


@inlined
def _rank_rows(members: Indices, ranks: Indices, j: int, words: Words, places: Indices) -> None:
    """Write each member's position in the order of feature `j` into `places`.

    A position is the number of members with a lower rank, and counting needs no branches. Very few
    members are compared pairwise. Otherwise each sets the bit of its rank in the bitset `words[0]`,
    and `words[1]` holds the running bit counts. `words[0]` is zeroed again at the end.
    """
    if len(members) ** 2 <= 2 * words.shape[1]:
        for i in range(len(members)):
            rank, lower = ranks[j, members[i]], np.uint32(0)
            for other in range(len(members)):
                lower = np.uint32(lower + (ranks[j, members[other]] < rank))
            places[i] = lower
        return
    one, earlier = np.uint64(1), np.uint64(0)
    for i in range(len(members)):
        rank = ranks[j, members[i]]
        words[0, np.uint64(rank >> 6)] |= one << np.uint64(rank & 63)
    for w in range(words.shape[1]):
        words[1, w] = earlier
        earlier += _count_bits(words[0, w])
    for i in range(len(members)):
        rank = ranks[j, members[i]]
        word, lower_bits = np.uint64(rank >> 6), (one << np.uint64(rank & 63)) - one
        places[i] = words[1, word] + _count_bits(words[0, word] & lower_bits)
    for w in range(words.shape[1]):
        words[0, w] = 0


@inlined
def _count_bits(bits: np.uint64) -> np.uint64:
    """Count the set bits, by an idiom that LLVM compiles to one popcount instruction."""
    pairs, nibbles = np.uint64(0x5555555555555555), np.uint64(0x3333333333333333)
    bits -= (bits >> np.uint64(1)) & pairs
    bits = (bits & nibbles) + ((bits >> np.uint64(2)) & nibbles)
    bits = (bits + (bits >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (bits * np.uint64(0x0101010101010101)) >> np.uint64(56)


@inlined
def _best_split(
    column: Floats, codes: Indices, sizes: Indices, node: int, below: Ints
) -> tuple[float, float]:
    """Return the purity and threshold of the best split of a node's sorted `column`.

    `codes` holds the class of each value. Purity is Σ size² / rows, over the classes on both sides:
    the higher it is, the lower the Gini impurity. Moving one row across the threshold changes one
    square on each side, so a step takes constant time for any number of classes.
    """
    count = squares_left = squares_right = 0
    for c in range(len(below)):
        below[c] = 0
        count += sizes[node, c]
        squares_right += int(np.int64(sizes[node, c])) ** 2
    best, best_at = _CONSTANT, 0
    for i in range(count - 1):
        code = codes[i]
        step = 2 * below[code] + 1
        below[code] += 1
        squares_left += step
        squares_right += step - 2 * sizes[node, code]
        on_left, on_right = float(i + 1), float(count - i - 1)
        # One division, so that equal splits tie exactly.
        purity = (squares_left * on_right + squares_right * on_left) / (on_left * on_right)
        purity *= column[i] < column[i + 1]
        best_at = i if purity > best else best_at
        best = purity if purity > best else best
    low, high = column[best_at], column[best_at + 1]
    middle = low / 2 + high / 2
    return best, middle if low <= middle < high else low


@kernel
def _partition(members: Indices, values: Floats, threshold: float, spare: Indices) -> int:
    """Move the rows with values up to `threshold` to the front, and return their count."""
    n_left = n_right = 0
    for i in range(len(members)):
        row = members[i]
        members[np.uint64(n_left)] = spare[np.uint64(n_right)] = row
        goes_left = values[row] <= threshold
        n_left += goes_left
        n_right += 1 - goes_left
    for i in range(n_right):
        members[np.uint64(n_left + i)] = spare[i]
    return n_left


@kernel
def leaf_proba(
    feature: Indices, threshold: Floats, left: Indices, sizes: Indices, X: Floats
) -> Floats:
    """Return the class frequencies (rows, classes) of the leaf that each row of `X` falls in.

    All rows descend one level at a time, so that the CPU can overlap their loads and branches.
    """
    at, moving = np.zeros(len(X), dtype=np.uint32), np.arange(len(X)).astype(np.uint32)
    count = len(X) if left[0] else 0
    while count:
        before, count = count, 0
        for k in range(before):
            i = moving[k]
            node = np.uint32(left[at[i]] + (X[i, feature[at[i]]] > threshold[at[i]]))
            at[i], moving[np.uint64(count)] = node, i
            count += left[node] > 0
    proba = np.empty((len(X), sizes.shape[1]))
    for i in range(len(X)):
        total = 0
        for c in range(sizes.shape[1]):
            total += sizes[at[i], c]
        for c in range(sizes.shape[1]):
            proba[i, c] = sizes[at[i], c] / total
    return proba
