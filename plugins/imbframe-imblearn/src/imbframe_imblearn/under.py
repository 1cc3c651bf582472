"""Undersamplers, which cut each class until the smallest is `ratio` of it."""

import warnings
from typing import Any

import numpy as np
from imblearn import under_sampling
from sklearn.exceptions import ConvergenceWarning

from imbframe.parts import Floats, Ints, Seed
from imbframe_imblearn.base import ChunkSampler


class RandomUnder(ChunkSampler):
    """Keep rows of the larger classes at random."""

    def __init__(self, ratio: float = 1.0, *, random_state: Seed = None) -> None:
        self.ratio = ratio
        self.random_state = random_state

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        sizes = np.bincount(y)
        most = int(sizes.min() / self.ratio + 1e-9)
        goal = dict.fromkeys(np.flatnonzero(sizes > most), most)
        if not goal:
            return X, y
        method = self._method(int(sizes.min()), int(rng.integers(2**31)))
        # k-means warns when a class has fewer distinct rows than centres.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return method.set_params(sampling_strategy=goal).fit_resample(X, y)

    def _method(self, fewest: int, seed: int) -> Any:
        """imbalanced-learn's sampler, for a chunk whose smallest class has `fewest` rows."""
        return under_sampling.RandomUnderSampler(random_state=seed)


class NearMiss(RandomUnder):
    """NearMiss-1 (Mani and Zhang): keep rows closest to `k_neighbors` of the smallest class."""

    random_state = 0  # it draws nothing

    def __init__(self, ratio: float = 1.0, *, k_neighbors: int = 3) -> None:
        self.ratio = ratio
        self.k_neighbors = k_neighbors

    def _method(self, fewest: int, seed: int) -> Any:
        return under_sampling.NearMiss(n_neighbors=min(self.k_neighbors, fewest))


class ClusterCentroids(RandomUnder):
    """Replace a class by its k-means centres or, if `real`, by the row nearest to each."""

    def __init__(self, ratio: float = 1.0, *, real: bool = False, random_state: Seed = None):
        self.ratio = ratio
        self.real = real
        self.random_state = random_state

    def _method(self, fewest: int, seed: int) -> Any:
        voting = "hard" if self.real else "soft"
        return under_sampling.ClusterCentroids(voting=voting, random_state=seed)
