"""An exact Gini tree, made to be grown thousands of times on subsets of one table's features.

The splits that lead to a node decide which rows it holds, and so each feature's best cut there,
whatever other features are allowed. Those cuts are remembered, and a tree pays only for the pairs
of node and feature that no earlier tree has met.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, inlined, kernel

Indices = NDArray[np.uint32]  # unsigned, so that numba does not test each one for wrapping round
Words = NDArray[np.uint64]

_UNKNOWN, _CONSTANT = -1.0, 0.0  # the purity of any real cut is positive
_SCRATCH, _ROOT = 0, 1  # slots of the memo; the first serves the nodes that have no other


class Table(NamedTuple):
    """Training rows, by column. Between equally good cuts, the first column wins."""

    values: Floats  # (features, rows)
    ranks: Indices  # (features, rows), each row's place in the sorted column
    y: Indices
    n_classes: int
    min_split: int


class Memo(NamedTuple):
    """What is known of the nodes met so far, each of which has a slot."""

    purity: Floats  # (slots, features), of the feature's best cut
    cut: Floats  # (slots, features), its threshold
    child: Indices  # (slots, features, 2), the slots on either side of that cut
    used: Ints  # (1,), how many slots are taken


class Tree(NamedTuple):
    """A fitted tree. A node's children are `left` and `left + 1`; a leaf's `left` is 0."""

    feature: Indices
    threshold: Floats
    left: Indices
    sizes: Indices  # (nodes, classes), of the training rows

    def predict_proba(self, X: Floats) -> Floats:
        """The class shares (rows, classes) of the leaf that each row falls in."""
        return leaf_shares(*self, X)

    def gains(self, width: int) -> Floats:
        """How much Gini impurity, weighted by rows, the cuts of each feature remove."""
        purity = np.square(self.sizes, dtype=float).sum(axis=1) / self.sizes.sum(axis=1)
        splits = np.flatnonzero(self.left)
        left = self.left[splits]
        gained = purity[left] + purity[left + 1] - purity[splits]
        return np.bincount(self.feature[splits], gained, width).astype(float)


def tabulate(X: Floats, y: Ints, n_classes: int, min_split: int) -> Table:
    """Sort each column, once for all the trees to come."""
    values = np.ascontiguousarray(X.T)
    ranks, places = np.empty(values.shape, dtype=np.uint32), np.arange(len(y), dtype=np.uint32)
    for column, rank in zip(values, ranks, strict=True):
        rank[column.argsort()] = places
    return Table(values, ranks, y.astype(np.uint32), n_classes, min_split)


def blank_memo(table: Table, cells: int) -> Memo:
    """A memo of about `cells` pairs of node and feature. With 0, it holds the root alone."""
    width = len(table.values)
    shape = (2 + cells // width, width)
    child = np.empty((*shape, 2), dtype=np.uint32)
    return Memo(np.empty(shape), np.empty(shape), child, np.zeros(1, dtype=np.int64))


@kernel
def grow(table: Table, memo: Memo, mask: Bools) -> Tree:
    """The tree on the features in `mask`, split until its leaves are pure, small or constant."""
    values, ranks, y, n_classes, min_split = table
    purity, cut, child, used = memo
    count = len(y)
    if used[0] == 0 or used[0] == len(purity):  # a full memo starts afresh
        _open_slot(purity, child, _ROOT, _SCRATCH)
        used[0] = _ROOT + 1

    feature, left = np.empty(2 * count, dtype=np.uint32), np.empty(2 * count, dtype=np.uint32)
    threshold, sizes = np.empty(2 * count), np.empty((2 * count, n_classes), dtype=np.uint32)
    rows, spare = np.arange(count).astype(np.uint32), np.empty(count, dtype=np.uint32)
    words, below = np.zeros((2, count // 64 + 1), dtype=np.uint64), np.empty(n_classes, np.int64)
    line, codes = np.empty(count), np.empty(count, dtype=np.uint32)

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
        if _count_classes(members, y, sizes[node]) < 2 or len(members) < min_split:
            continue
        slot = _ROOT
        if node > 0:
            slot = _find_slot(memo, waiting[node, 2], waiting[node, 3], waiting[node, 4])

        best, best_purity = -1, _CONSTANT
        for j in range(len(mask)):
            if not mask[j]:
                continue
            if purity[slot, j] == _UNKNOWN:
                _find_places(members, ranks, j, words, spare)
                for i in range(len(members)):
                    line[spare[i]], codes[spare[i]] = values[j, members[i]], y[members[i]]
                purity[slot, j], cut[slot, j] = _best_cut(line, codes, sizes, node, below)
            if purity[slot, j] > best_purity:
                best, best_purity = j, purity[slot, j]
                if best_purity == len(members):  # both sides are pure
                    break
        if best >= 0:
            feature[node], threshold[node], left[node] = best, cut[slot, best], nodes
            middle = start + _partition(members, values[best], threshold[node], spare)
            _enqueue(waiting, nodes, start, middle, slot, best, 0)
            _enqueue(waiting, nodes + 1, middle, stop, slot, best, 1)
            nodes += 2
    return Tree(feature[:nodes], threshold[:nodes], left[:nodes], sizes[:nodes])


@inlined
def _enqueue(
    waiting: Ints, node: int, start: int, stop: int, parent: int, feature: int, side: int
) -> None:
    waiting[node, 0], waiting[node, 1] = start, stop
    waiting[node, 2], waiting[node, 3], waiting[node, 4] = parent, feature, side


@kernel
def _count_classes(members: Indices, y: Indices, sizes: Indices) -> int:
    """Fill in the size of each class, and say how many are present."""
    for c in range(len(sizes)):
        sizes[c] = 0
    for i in range(len(members)):
        sizes[y[members[i]]] += 1
    present = 0
    for c in range(len(sizes)):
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
        _open_slot(purity, child, slot, parent)
    return slot


@inlined
def _open_slot(purity: Floats, child: Indices, slot: int, parent: int) -> None:
    """Nothing is known of a new node, except that what was constant in its parent still is."""
    for j in range(purity.shape[1]):
        constant = parent != _SCRATCH and purity[parent, j] == _CONSTANT
        purity[slot, j] = _CONSTANT if constant else _UNKNOWN
        child[slot, j, 0] = child[slot, j, 1] = _SCRATCH


@inlined
def _find_places(members: Indices, ranks: Indices, j: int, words: Words, places: Indices) -> None:
    """Sort by feature `j`: a member's place is the count of the members that rank lower.

    Counting has no branch to mispredict. Unless the members are very few, each sets the bit of its
    rank in `words[0]`, which is left as zeros, and `words[1]` counts the bits of earlier words.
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
    """Sums over 2, 4, 8 and 64 bits: an idiom that LLVM turns into one instruction."""
    pairs, nibbles = np.uint64(0x5555555555555555), np.uint64(0x3333333333333333)
    bits -= (bits >> np.uint64(1)) & pairs
    bits = (bits & nibbles) + ((bits >> np.uint64(2)) & nibbles)
    bits = (bits + (bits >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (bits * np.uint64(0x0101010101010101)) >> np.uint64(56)


@inlined
def _best_cut(
    line: Floats, codes: Indices, sizes: Indices, node: int, below: Ints
) -> tuple[float, float]:
    """The purity and threshold of the best cut in a node's sorted values, of the classes `codes`.

    Purity is Σ size² / rows, over the classes on both sides: the higher, the lower the Gini
    impurity. A row that crosses the cut changes one square a side, however many classes there are.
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
        # One division, so that equal cuts tie exactly.
        found = (squares_left * on_right + squares_right * on_left) / (on_left * on_right)
        found *= line[i] < line[i + 1]
        best_at = i if found > best else best_at
        best = found if found > best else best
    low, high = line[best_at], line[best_at + 1]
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
def leaf_shares(
    feature: Indices, threshold: Floats, left: Indices, sizes: Indices, X: Floats
) -> Floats:
    """The class shares (rows, classes) of the leaf that each row of `X` falls in.

    The rows descend a level at a time, so that none waits for another's loads or branches.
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
    shares = np.empty((len(X), sizes.shape[1]))
    for i in range(len(X)):
        total = 0
        for c in range(sizes.shape[1]):
            total += sizes[at[i], c]
        for c in range(sizes.shape[1]):
            shares[i, c] = sizes[at[i], c] / total
    return shares
