"""IDESF's training sets: a bootstrap, then SMOTE, then the removal of mutually nearest pairs."""

from collections.abc import Sequence
from itertools import combinations
from numbers import Integral
from typing import ClassVar, NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.base.sampler import Sampler
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.validation import Seed
from imbframe.methods.numerics.neighbours import embed, nearest
from imbframe.methods.smote import extend, pick_parents, shortfall


class TwoStageSampler(Sampler):
    """Bootstrap, grow every class to the largest by SMOTE, and drop mutually nearest pairs.

    The sampling of Cui, Xu and Zhu's IDESF. Every class of the input is in the output.

    Parameters
    ----------
    k_neighbors : how many neighbours of its own class a row may be interpolated with.
    categorical : indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : the seed.

    Attributes
    ----------
    n_synthetic_, n_copied_, n_removed_ : rows interpolated; rows added as copies, because the
        bootstrap holds a single row of their class; rows dropped by the cleaning.
    out_of_bag_ : the indices of the input rows that the bootstrap missed.

    Examples
    --------
    >>> X, y = [[value] for value in range(20)], ["common"] * 17 + ["rare"] * 3
    >>> _, labels = TwoStageSampler(random_state=0).fit_resample(X, y)
    >>> labels.count("common") == labels.count("rare")
    True
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **Sampler._parameter_constraints,
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        *,
        k_neighbors: int = 5,
        categorical: Sequence[int | str] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.k_neighbors = k_neighbors
        self.categorical = categorical
        self.random_state = random_state

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        space = embed(X, self.categorical_)
        sample = two_stage_sample(X, space, y, self.k_neighbors, self.categorical_, rng)
        self.out_of_bag_ = sample.out_of_bag
        self.n_synthetic_, self.n_copied_ = sample.n_synthetic, sample.n_copied
        self.n_removed_ = sample.n_removed
        return sample.X, sample.y


class Sample(NamedTuple):
    """A training set, the indices of the rows that had no part in it, and how it was made."""

    X: Floats
    y: Ints
    out_of_bag: Ints
    n_synthetic: int
    n_copied: int
    n_removed: int


def two_stage_sample(
    X: Floats, space: Floats, y: Ints, k: int, categorical: Bools, rng: np.random.Generator
) -> Sample:
    """One balanced, cleaned training set. `space` holds the rows as distances are measured."""
    draws = bootstrap(y, rng)
    bag = np.repeat(np.arange(len(y)), draws)
    X, space, codes = X[bag], space[bag], y[bag]

    extra = shortfall(np.bincount(codes), 1.0)
    seeds, partners = pick_parents(space, codes, extra, k, rng)
    gaps = rng.random((len(seeds), 1))
    X = extend(X, seeds, partners, gaps, categorical)
    space = extend(space, seeds, partners, gaps, np.zeros(space.shape[1], dtype=bool))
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
    """How often each row is drawn, in as many draws as rows and one more for each class missed."""
    draws = np.bincount(rng.integers(len(y), size=len(y)), minlength=len(y))
    for code in np.flatnonzero(np.bincount(y, draws) == 0):
        draws[rng.choice(np.flatnonzero(y == code))] = 1
    return draws


def clean(space: Floats, y: Ints, repeats: Bools) -> Bools:
    """Which rows to keep: those in no mutually nearest pair, and any class that would vanish.

    `repeats` marks copies of an earlier row. They lose every tie to it, so they need no search.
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
    """The pairs, as indices into each set, whose ends are each other's nearest in the other set.

    Unlike the ends of a Tomek link, they may have nearer neighbours in their own class.

    >>> mutually_nearest(np.array([[0.0], [1.0]]), np.array([[5.0], [6.0]]))
    (array([1]), array([0]))
    """
    choice = nearest(first, second, 1).ravel()
    chosen = np.flatnonzero(np.bincount(choice))
    reply = nearest(second[chosen], first, 1).ravel()
    mutual = choice[reply] == chosen
    return reply[mutual], chosen[mutual]
