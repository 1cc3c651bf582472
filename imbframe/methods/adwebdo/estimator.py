"""ADWEBDO as a sampler."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import ClassVar, Literal

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.methods.adwebdo.clusters import find_centres
from imbframe.methods.adwebdo.steps import (
    apportion,
    between_neighbours,
    cluster_weights,
    find_noise,
    within_bounds,
)
from imbframe.methods.base.sampler import Sampler
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions
from imbframe.methods.base.validation import Seed
from imbframe.methods.numerics.neighbours import embed, nearest
from imbframe.methods.smote import shortfall


class ADWEBDO(Sampler):
    """Drop noise, then grow the smaller classes most in their large and borderline clusters.

    After Gao and Song's adaptive double-weight oversampling with boundary enhancement and
    denoising.

    Parameters
    ----------
    ratio : the size, as a share of the largest class, whose shortfall each other class is given.
    alpha : the weight of a cluster's nearness to other classes; its size gets 1 − alpha.
    k_neighbors : how many neighbours judge whether a row is noise, and may be its partner.
    max_noise : a class with a larger share of noise than this keeps all its rows; 0 drops none.
    max_clusters : the most clusters that a class is tried with.
    synthesis : "neighbors" draws each feature between a row and a neighbour in its cluster;
        "bounds", the paper's, draws it between the cluster's least and greatest value.
    categorical : indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : the seed.

    Attributes
    ----------
    n_synthetic_, n_copied_, n_removed_ : rows drawn; rows added as copies, because their cluster
        has a single row; rows dropped as noise.
    n_clusters_ : the number of clusters in each class; zeros if no class had to grow.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [10], [11]], [0, 0, 0, 0, 1, 1]
    >>> ADWEBDO(random_state=0).fit_resample(X, y)[1]
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **Sampler._parameter_constraints,
        "ratio": [Interval(Real, 0, 1, closed="both")],
        "alpha": [Interval(Real, 0, 1, closed="both")],
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
        "max_noise": [Interval(Real, 0, 1, closed="both")],
        "max_clusters": [Interval(Integral, 1, None, closed="left")],
        "synthesis": [StrOptions({"neighbors", "bounds"})],
    }

    def __init__(
        self,
        ratio: float = 1.0,
        *,
        alpha: float = 0.5,
        k_neighbors: int = 5,
        max_noise: float = 0.1,
        max_clusters: int = 10,
        synthesis: Literal["neighbors", "bounds"] = "neighbors",
        categorical: Sequence[int | str] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.ratio = ratio
        self.alpha = alpha
        self.k_neighbors = k_neighbors
        self.max_noise = max_noise
        self.max_clusters = max_clusters
        self.synthesis = synthesis
        self.categorical = categorical
        self.random_state = random_state

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        extra = shortfall(np.bincount(y), self.ratio)
        space = embed(X, self.categorical_)
        noise = find_noise(space, y, self.k_neighbors, self.max_noise)
        if noise.any():
            X, y, space = X[~noise], y[~noise], space[~noise]
        clusters, quotas = self._allocate(space, y, extra, rng)
        if self.synthesis == "bounds":
            rows, seeds = within_bounds(X, clusters, quotas, self.categorical_, rng)
        else:
            rows, seeds = between_neighbours(
                X, space, clusters, quotas, self.k_neighbors, self.categorical_, rng
            )
        self.n_removed_ = int(noise.sum())
        self.n_copied_ = int((np.bincount(clusters)[clusters[seeds]] == 1).sum())
        self.n_synthetic_ = len(seeds) - self.n_copied_
        return rows, np.concatenate([y, y[seeds]])

    def _allocate(
        self, space: Floats, y: Ints, extra: Ints, rng: np.random.Generator
    ) -> tuple[Ints, Ints]:
        """Each row's cluster, numbered through all the classes, and each cluster's quota."""
        self.n_clusters_ = np.zeros(len(extra), dtype=np.int64)
        if not extra.any():
            return y, extra
        clusters, parts = np.empty_like(y), []
        for code in range(len(extra)):
            points = space[y == code]
            centres = find_centres(points, self.max_clusters, rng)
            # A row's highest membership is that of its nearest centre.
            used, homes = np.unique(nearest(points, centres, 1)[:, 0], return_inverse=True)
            clusters[y == code] = self.n_clusters_.sum() + homes
            self.n_clusters_[code] = len(used)
            parts.append(centres[used])
        centres, sizes = np.vstack(parts), np.bincount(clusters)
        owners = np.repeat(np.arange(len(extra)), self.n_clusters_)
        quotas = np.zeros(len(centres), dtype=np.int64)
        for grown in np.flatnonzero(extra):
            own = owners == grown
            weights = cluster_weights(centres[own], sizes[own], centres[~own], self.alpha)
            quotas[own] = apportion(extra[grown], weights)
        return clusters, quotas
