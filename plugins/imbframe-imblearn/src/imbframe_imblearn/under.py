"""Wraps imbalanced-learn's undersamplers, which shrink the larger classes."""

import warnings
from typing import Any

import numpy as np
from imblearn import under_sampling
from sklearn.exceptions import ConvergenceWarning

from imbframe.parts import Floats, Ints, Seed
from imbframe_imblearn.base import ChunkSampler


class RandomUnder(ChunkSampler):
    """An undersampler that keeps random rows of the larger classes.

    Parameters
    ----------
    ratio : float, default=1.0
        Each class is shrunk until the smallest class is at least this fraction of it.
    random_state : int, RandomState instance or None, default=None
        The random seed.
    """

    def __init__(self, ratio: float = 1.0, *, random_state: Seed = None) -> None:
        self.ratio = ratio
        self.random_state = random_state

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        sizes = np.bincount(y)
        max_size = int(sizes.min() / self.ratio + 1e-9)
        target = dict.fromkeys(np.flatnonzero(sizes > max_size), max_size)
        if not target:
            return X, y
        method = self._method(int(sizes.min()), int(rng.integers(2**31)))
        # k-means warns when a class has fewer distinct rows than centres.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return method.set_params(sampling_strategy=target).fit_resample(X, y)

    def _method(self, min_size: int, seed: int) -> Any:
        """Build imbalanced-learn's sampler. `min_size` is the size of the smallest class."""
        return under_sampling.RandomUnderSampler(random_state=seed)


class NearMiss(RandomUnder):
    """An undersampler that keeps the rows nearest to the smallest class (Mani and Zhang).

    This is NearMiss-1.

    Parameters
    ----------
    ratio : float, default=1.0
        Each class is shrunk until the smallest class is at least this fraction of it.
    k_neighbors : int, default=3
        The number of nearest rows of the smallest class that a row's distance is averaged over.
    """

    random_state = 0  # NearMiss is deterministic

    def __init__(self, ratio: float = 1.0, *, k_neighbors: int = 3) -> None:
        self.ratio = ratio
        self.k_neighbors = k_neighbors

    def _method(self, min_size: int, seed: int) -> Any:
        return under_sampling.NearMiss(n_neighbors=min(self.k_neighbors, min_size))


class ClusterCentroids(RandomUnder):
    """An undersampler that replaces each larger class by its k-means centres.

    Parameters
    ----------
    ratio : float, default=1.0
        Each class is shrunk until the smallest class is at least this fraction of it.
    real : bool, default=False
        Whether to use the real row nearest to each centre, instead of the centre itself.
    random_state : int, RandomState instance or None, default=None
        The random seed.
    """

    def __init__(self, ratio: float = 1.0, *, real: bool = False, random_state: Seed = None):
        self.ratio = ratio
        self.real = real
        self.random_state = random_state

    def _method(self, min_size: int, seed: int) -> Any:
        voting = "hard" if self.real else "soft"
        return under_sampling.ClusterCentroids(voting=voting, random_state=seed)
