"""SMOTE (Chawla et al.) followed by the removal of Tomek links."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import ClassVar

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.base.sampler import Sampler
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.numerics.neighbours import are_nearest, embed, nearest


@dataclass(eq=False, repr=False)
class SMOTETomek(Sampler):
    """Grow the smaller classes by SMOTE, then drop the larger class's end of each Tomek link.

    Parameters
    ----------
    ratio : float, default=1.0
        The size, as a share of the largest class, up to which each other class grows.
    k_neighbors : int, default=5
        How many neighbours of its own class a row may be interpolated with.
    categorical : sequence of int or str, default=None
        Indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : int, RandomState or None, default=None
        The seed.

    Attributes
    ----------
    n_synthetic_ : int
        The rows that were interpolated.
    n_copied_ : int
        The rows that were added as copies, because their class has a single row.
    n_removed_ : int
        The rows that were dropped as ends of Tomek links.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [10], [11]], [0, 0, 0, 0, 1, 1]
    >>> SMOTETomek(random_state=0).fit_resample(X, y)[1]
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    ratio: float = 1.0
    _: KW_ONLY
    k_neighbors: int = 5

    _parameter_constraints: ClassVar[Constraints] = {
        **Sampler._parameter_constraints,
        "ratio": [Interval(Real, 0, 1, closed="both")],
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
    }

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        sizes = np.bincount(y)
        extra = shortfall(sizes, self.ratio)
        X, seeds, kept = smote_tomek(X, y, extra, self.k_neighbors, self.categorical_, rng)
        y = y[seeds]
        kept |= np.bincount(y, kept)[y] == 0  # a class is never dropped whole
        self.n_copied_ = int(extra[sizes == 1].sum())
        self.n_synthetic_ = int(extra.sum()) - self.n_copied_
        self.n_removed_ = int((~kept).sum())
        return X.compress(kept, axis=0), y[kept]


def shortfall(sizes: Ints, ratio: float) -> Ints:
    """How many rows each class that is present lacks of `ratio` times the largest."""
    goal = int(ratio * sizes.max() + 1e-9)  # 0.29 * 100 is 28.999…
    return np.where(sizes > 0, np.maximum(goal - sizes, 0), 0)


def smote_tomek(
    X: Floats, y: Ints, extra: Ints, k: int, categorical: Bools, rng: np.random.Generator
) -> tuple[Floats, Ints, Bools]:
    """The rows followed by `extra[c]` synthetic ones of each class c; the index of each one's seed
    row, which for a real row is its own; and a mask of those to keep."""
    X, space, seeds, _ = smote(X, embed(X, categorical), y, extra, k, categorical, rng)
    seeds, kept = np.concatenate([np.arange(len(y)), seeds]), np.ones(len(X), dtype=bool)
    kept[tomek_links(space, y[seeds], np.bincount(y))[:, 1]] = False
    return X, seeds, kept


def smote(
    X: Floats,
    space: Floats,
    y: Ints,
    extra: Ints,
    k: int,
    categorical: Bools,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Ints, Ints]:
    """`X` and its `space`, each followed by the synthetic rows; and those rows' two parents."""
    seeds, partners = pick_parents(space, y, extra, k, rng)
    gaps = rng.random((len(seeds), 1))
    X = extend(X, seeds, partners, gaps, categorical)
    space = extend(space, seeds, partners, gaps, np.zeros(space.shape[1], dtype=bool))
    return X, space, seeds, partners


def pick_parents(
    space: Floats, y: Ints, extra: Ints, k: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """For each synthetic row, a seed row and one of its `k` nearest neighbours in its class.

    Seeds take turns, so none is used twice more often than another. The only row of a class is
    its own partner.
    """
    seeds, partners = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=np.int64)]
    for code in np.flatnonzero(extra):
        members = np.flatnonzero(y == code)
        used = rng.permutation(len(members))[: extra[code]]
        points, near = space.take(members, axis=0), used[:, None]
        if len(members) > 1:
            near = nearest(points.take(used, axis=0), points, k, skip=used, exact=False)
        turns = np.arange(extra[code]) % len(used)
        seeds.append(members[used[turns]])
        partners.append(members[near[turns, rng.integers(near.shape[1], size=len(turns))]])
    return np.concatenate(seeds), np.concatenate(partners)


@kernel
def extend(X: Floats, seeds: Ints, partners: Ints, gaps: Floats, categorical: Bools) -> Floats:
    """`X`, followed by rows that lie `gaps` of the way from each seed to its partner.

    `gaps` has one column, or one per feature. A category, or a value that a parent lacks, is not
    interpolated but taken from the nearer parent.
    """
    rows, width = X.shape
    grown = np.empty((rows + len(seeds), width))
    for i in range(rows):
        for j in range(width):
            grown[i, j] = X[i, j]
    per_feature = gaps.shape[1] > 1
    for i in range(len(seeds)):
        seed, partner, row = X[seeds[i]], X[partners[i]], grown[rows + i]
        for j in range(width):
            gap, start, end = gaps[i, j] if per_feature else gaps[i, 0], seed[j], partner[j]
            between, nearer = start + gap * (end - start), start if gap < 0.5 else end
            row[j] = between if (abs(between) < np.inf) & ~categorical[j] else nearer
    return grown


def tomek_links(space: Floats, y: Ints, sizes: Ints) -> Ints:
    """Pairs of rows of different classes that are each other's nearest neighbour, as (links, 2).

    The second row of a pair is of the class that `sizes` says is larger. Links are sought from the
    smaller classes' side, in the largest class and among themselves; only those few pairs are
    checked against all rows.
    """
    ranks = np.argsort(np.argsort(sizes, kind="stable"))[y]
    small, large = np.flatnonzero(ranks < ranks.max()), np.flatnonzero(ranks == ranks.max())
    queries = space.take(small, axis=0)
    searches = [large[nearest(queries, space.take(large, axis=0), 1, exact=False)[:, 0]]]
    if len(small) and np.ptp(ranks[small]):
        skip = np.arange(len(small))
        searches.append(small[nearest(queries, queries, 1, skip, exact=False)[:, 0]])
    pairs = []
    for found in searches:
        is_larger = ranks[found] > ranks[small]
        closest = _closest_candidates(space, small[is_larger], found[is_larger])
        rows = np.flatnonzero(closest >= 0)
        pairs.append(np.array([closest[rows], rows]))
    ends = np.concatenate(pairs, axis=1)
    for end in range(2):
        ends = ends.compress(are_nearest(space, ends[end], ends[1 - end]), axis=1)
    return ends.T


@kernel
def _closest_candidates(space: Floats, candidates: Ints, chosen: Ints) -> Ints:
    """For each row, the first closest of the candidates whose nearest neighbour it is, or −1."""
    best, closest = np.full(len(space), -1), np.full(len(space), np.inf)
    for i in range(len(candidates)):
        square = 0.0
        for j in range(space.shape[1]):
            square += (space[candidates[i], j] - space[chosen[i], j]) ** 2
        if square < closest[chosen[i]]:
            best[chosen[i]], closest[chosen[i]] = candidates[i], square
    return best
