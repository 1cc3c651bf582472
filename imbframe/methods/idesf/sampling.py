"""Builds IDESF's training sets: a bootstrap, SMOTE, then removal of mutually nearest pairs."""

from dataclasses import dataclass
from itertools import combinations
from numbers import Integral
from typing import ClassVar, NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.base.sampler import Sampler
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.numerics.neighbours import embed, nearest
from imbframe.methods.smote import shortfall, smote


@dataclass(eq=False, repr=False, kw_only=True)
class TwoStageSampler(Sampler):
    """A sampler that bootstraps, balances the classes by SMOTE, and cleans their borders.

    This is the sampling step of Cui, Xu and Zhu's IDESF. Cleaning drops each pair of rows from two
    classes in which each row is the other's nearest in its class. Every class of the input is in
    the output.

    Parameters
    ----------
    k_neighbors : int, default=5
        The number of same-class neighbours that a row may be interpolated with.
    categorical : sequence of int or str, default=None
        The indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : int, RandomState instance or None, default=None
        The random seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_synthetic_ : int
        The number of rows that SMOTE interpolated.
    n_copied_ : int
        The number of rows added as copies, because the bootstrap held a single row of their class.
    n_removed_ : int
        The number of rows that the cleaning dropped.
    out_of_bag_ : ndarray of int
        The indices of the input rows that the bootstrap did not draw.
    n_features_in_ : int
        The number of features seen in fitting.

    Examples
    --------
    >>> X, y = [[value] for value in range(20)], ["common"] * 17 + ["rare"] * 3
    >>> _, labels = TwoStageSampler(random_state=0).fit_resample(X, y)
    >>> labels.count("common") == labels.count("rare")
    True
    """

    k_neighbors: int = 5

    _parameter_constraints: ClassVar[Constraints] = {
        **Sampler._parameter_constraints,
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
    }

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        space = embed(X, self.categorical_)
        sample = two_stage_sample(X, space, y, self.k_neighbors, self.categorical_, rng)
        self.out_of_bag_ = sample.out_of_bag
        self.n_synthetic_, self.n_copied_ = sample.n_synthetic, sample.n_copied
        self.n_removed_ = sample.n_removed
        return sample.X, sample.y


class Sample(NamedTuple):
    """A resampled training set, with its out-of-bag rows and counts of what was changed."""

    X: Floats
    y: Ints
    out_of_bag: Ints
    n_synthetic: int
    n_copied: int
    n_removed: int


def two_stage_sample(
    X: Floats, space: Floats, y: Ints, k: int, categorical: Bools, rng: np.random.Generator
) -> Sample:
    """Draw one balanced, cleaned training set. `space` is `X` as embedded for distances."""
    draws = bootstrap(y, rng)
    bag = np.repeat(np.arange(len(y)), draws)
    X, space, codes = X[bag], space[bag], y[bag]

    extra = shortfall(np.bincount(codes), 1.0)
    X, space, seeds, partners = smote(X, space, codes, extra, k, categorical, rng)
    codes = np.concatenate([codes, codes[seeds]])

    repeats = np.concatenate([np.diff(bag, prepend=-1) == 0, bag[seeds] == bag[partners]])
    kept = clean(space, codes, repeats)
    copied = int(extra[np.bincount(y, draws > 0) == 1].sum())
    return Sample(
        X[kept],
        codes[kept],
        out_of_bag=np.flatnonzero(draws == 0),
        n_synthetic=len(seeds) - copied,
        n_copied=copied,
        n_removed=int((~kept).sum()),
    )


def bootstrap(y: Ints, rng: np.random.Generator) -> Ints:
    """Draw n of the n rows, plus one of each class that was missed. Returns each row's count."""
    draws = np.bincount(rng.integers(len(y), size=len(y)), minlength=len(y))
    for code in np.flatnonzero(np.bincount(y, draws) == 0):
        draws[rng.choice(np.flatnonzero(y == code))] = 1
    return draws


def clean(space: Floats, y: Ints, repeats: Bools) -> Bools:
    """Return a mask that drops the mutually nearest pairs, but never empties a class.

    `repeats` marks duplicates of an earlier row. Ties go to the earlier row, so a duplicate is
    never a nearest neighbour, and is left out of the search.
    """
    members = [np.flatnonzero((y == code) & ~repeats) for code in range(y.max() + 1)]
    points = [space[rows] for rows in members]
    kept = np.ones(len(y), dtype=bool)
    for a, b in combinations(range(len(members)), 2):
        of_a, of_b = mutually_nearest(points[a], points[b])
        kept[members[a][of_a]] = kept[members[b][of_b]] = False
    kept |= (np.bincount(y, kept) == 0)[y]
    return kept


def mutually_nearest(first: Floats, second: Floats) -> tuple[Ints, Ints]:
    """Find the pairs of points, one from each set, that are each other's nearest in that set.

    Returns their indices into each set. Unlike the ends of a Tomek link, the points may have nearer
    neighbours in their own class.

    >>> mutually_nearest(np.array([[0.0], [1.0]]), np.array([[5.0], [6.0]]))
    (array([1]), array([0]))
    """
    forward = nearest(first, second, 1).ravel()
    targets = np.flatnonzero(np.bincount(forward))
    backward = nearest(second[targets], first, 1).ravel()
    mutual = forward[backward] == targets
    return backward[mutual], targets[mutual]
