"""Implements CBSO (Barua, Islam and Murase), cluster-based synthetic oversampling."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.cluster import DBSCAN

from imbframe.parts import Floats, Interval, Ints, Sampler, Seed, embed, extend, nearest, shortfall


class CBSO(Sampler):
    """An oversampler that interpolates between a seed row and a random row of its cluster.

    A row is chosen as a seed in proportion to its number of other-class neighbours.

    Parameters
    ----------
    ratio : float, default=1.0
        The target size of each smaller class, as a fraction of the largest.
    k_neighbors : int, default=5
        The number of neighbours among which other-class rows are counted.
    reach : float, default=1.3
        The single-linkage distance threshold, as a multiple of the class's mean distance to the
        nearest neighbour.
    categorical : sequence of int or str, default=None
        The indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : int, RandomState instance or None, default=None
        The random seed.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **Sampler._parameter_constraints,
        "ratio": [Interval(Real, 0, 1, closed="both")],
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
        "reach": [Interval(Real, 0, None, closed="neither")],
    }

    def __init__(
        self,
        ratio: float = 1.0,
        *,
        k_neighbors: int = 5,
        reach: float = 1.3,
        categorical: Sequence[int | str] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.ratio = ratio
        self.k_neighbors = k_neighbors
        self.reach = reach
        self.categorical = categorical
        self.random_state = random_state

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        space, extra = embed(X, self.categorical_), shortfall(np.bincount(y), self.ratio)
        for code in np.flatnonzero(extra):
            members = np.flatnonzero(y == code)
            near = nearest(space[members], space, self.k_neighbors, skip=members)
            n_other = (y[near] != code).sum(axis=1)
            weights = n_other / n_other.sum() if n_other.any() else None
            seeds = rng.choice(len(members), extra[code], p=weights)
            partners = pick_partners(clusters(space[members], self.reach), seeds, rng)
            gaps = rng.random((len(seeds), 1))
            X = extend(X, members[seeds], members[partners], gaps, self.categorical_)
        return X, np.concatenate([y, np.repeat(np.arange(len(extra)), extra)])


def clusters(points: Floats, reach: float) -> Ints:
    """Return each point's single-linkage cluster, computed as DBSCAN with `min_samples=1`."""
    if len(points) == 1:
        return np.zeros(1, dtype=np.int64)
    closest = nearest(points, points, 1, skip=np.arange(len(points)))[:, 0]
    spacing = np.linalg.norm(points - points[closest], axis=1).mean()
    return DBSCAN(max(reach * spacing, 1e-12), min_samples=1).fit_predict(points)


def pick_partners(cluster: Ints, seeds: Ints, rng: np.random.Generator) -> Ints:
    """Return, for each seed, a random point of its cluster."""
    sizes = np.bincount(cluster)
    starts, own = np.cumsum(sizes) - sizes, cluster[seeds]
    return np.argsort(cluster, kind="stable")[starts[own] + rng.integers(sizes[own])]
