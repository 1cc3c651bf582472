"""Provides ADWEBDO as a sampler."""

from dataclasses import KW_ONLY, dataclass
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
from imbframe.methods.numerics.neighbours import embed, nearest
from imbframe.methods.smote import shortfall


@dataclass(eq=False, repr=False)
class ADWEBDO(Sampler):
    """An oversampler that drops noise, then adds most rows to large and borderline clusters.

    It follows Gao and Song's adaptive double-weight oversampling with boundary enhancement and
    denoising.

    Parameters
    ----------
    ratio : float, default=1.0
        The target size of each smaller class, as a fraction of the largest. The number of rows to
        add is computed before denoising.
    alpha : float, default=0.5
        The weight of a cluster's nearness to other classes. Its size has the weight 1 − alpha.
    k_neighbors : int, default=5
        The number of neighbours used to detect noise, and to interpolate a row with.
    max_noise : float, default=0.1
        A class with a larger fraction of noisy rows than this keeps them all. 0 disables denoising.
    max_clusters : int, default=10
        The largest number of clusters tried for a class.
    synthesis : {"neighbors", "bounds"}, default="neighbors"
        How a new row's features are drawn. "neighbors" draws each between a row and a neighbour in
        its cluster. "bounds", the paper's way, draws each between the cluster's minimum and
        maximum.
    categorical : sequence of int or str, default=None
        The indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : int, RandomState instance or None, default=None
        The random seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_synthetic_ : int
        The number of rows synthesised.
    n_copied_ : int
        The number of rows added as copies, because their cluster had a single row.
    n_removed_ : int
        The number of rows dropped as noise.
    n_clusters_ : ndarray of shape (n_classes,)
        The number of clusters in each class; all zeros if no class needed new rows.
    n_features_in_ : int
        The number of features seen in fitting.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [10], [11]], [0, 0, 0, 0, 1, 1]
    >>> ADWEBDO(random_state=0).fit_resample(X, y)[1]
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    ratio: float = 1.0
    _: KW_ONLY
    alpha: float = 0.5
    k_neighbors: int = 5
    max_noise: float = 0.1
    max_clusters: int = 10
    synthesis: Literal["neighbors", "bounds"] = "neighbors"

    _parameter_constraints: ClassVar[Constraints] = {
        **Sampler._parameter_constraints,
        "ratio": [Interval(Real, 0, 1, closed="both")],
        "alpha": [Interval(Real, 0, 1, closed="both")],
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
        "max_noise": [Interval(Real, 0, 1, closed="both")],
        "max_clusters": [Interval(Integral, 1, None, closed="left")],
        "synthesis": [StrOptions({"neighbors", "bounds"})],
    }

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
        """Cluster each class. Returns each row's cluster, and each cluster's number of new rows.

        Clusters are numbered consecutively across all the classes.
        """
        self.n_clusters_ = np.zeros(len(extra), dtype=np.int64)
        if not extra.any():
            return y, extra
        clusters, parts = np.empty_like(y), []
        for code in range(len(extra)):
            points = space[y == code]
            centres = find_centres(points, self.max_clusters, rng)
            # A row's highest membership is that of its nearest centre.
            used, assigned = np.unique(nearest(points, centres, 1)[:, 0], return_inverse=True)
            clusters[y == code] = self.n_clusters_.sum() + assigned
            self.n_clusters_[code] = len(used)
            parts.append(centres[used])
        centres, sizes = np.vstack(parts), np.bincount(clusters)
        cluster_class = np.repeat(np.arange(len(extra)), self.n_clusters_)
        quotas = np.zeros(len(centres), dtype=np.int64)
        for grown in np.flatnonzero(extra):
            own = cluster_class == grown
            weights = cluster_weights(centres[own], sizes[own], centres[~own], self.alpha)
            quotas[own] = apportion(extra[grown], weights)
        return clusters, quotas
