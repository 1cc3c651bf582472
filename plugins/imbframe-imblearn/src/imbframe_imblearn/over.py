"""Wraps imbalanced-learn's oversamplers, lowering `k_neighbors` to fit each class."""

from typing import Any

import numpy as np
from imblearn import over_sampling
from imblearn.under_sampling import EditedNearestNeighbours

from imbframe.parts import Floats, Ints, Seed, shortfall
from imbframe_imblearn.base import ChunkSampler

_BORDER_NEIGHBORS, _EDIT_NEIGHBORS = 10, 3  # imbalanced-learn's defaults


class SMOTE(ChunkSampler):
    """An oversampler that interpolates between same-class neighbours (Chawla et al.).

    Parameters
    ----------
    ratio : float, default=1.0
        The target size of each smaller class, as a fraction of the largest.
    k_neighbors : int, default=5
        The number of neighbours to interpolate a row with. It is lowered for a class with fewer.
    random_state : int, RandomState instance or None, default=None
        The random seed.

    Attributes
    ----------
    n_fallback_ : int
        The number of rows made by a simpler method, because this one did not work on their class.
    """

    def __init__(self, ratio: float = 1.0, *, k_neighbors: int = 5, random_state: Seed = None):
        self.ratio = ratio
        self.k_neighbors = k_neighbors
        self.random_state = random_state

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        sizes, self.n_fallback_ = np.bincount(y), 0
        extra, parts = shortfall(sizes, self.ratio), [(X, y)]
        for code in np.flatnonzero(extra):
            target = {
                "sampling_strategy": {code: sizes[code] + extra[code]},
                "random_state": rng.integers(2**31),
            }
            if k := min(self.k_neighbors, sizes[code] - 1):
                rows, codes = self._grow(X, y, k, target)
            else:
                rows, codes = over_sampling.RandomOverSampler(**target).fit_resample(X, y)
                self.n_fallback_ += len(codes) - len(y)
            parts.append((rows[len(y) :], codes[len(y) :]))
        return np.vstack([rows for rows, _ in parts]), np.hstack([codes for _, codes in parts])

    def _grow(self, X: Floats, y: Ints, k: int, target: dict[str, Any]) -> tuple[Floats, Ints]:
        """Return the input rows, followed by the new rows of the one class in `target`."""
        return over_sampling.SMOTE(k_neighbors=k, **target).fit_resample(X, y)


class ADASYN(SMOTE):
    """A SMOTE that adds most rows where other classes are near (He et al.).

    It falls back to plain SMOTE for a class that has no other-class neighbours.

    Parameters
    ----------
    ratio : float, default=1.0
        The target size of each smaller class, as a fraction of the largest.
    k_neighbors : int, default=5
        The number of neighbours to interpolate a row with. It is lowered for a class with fewer.
    random_state : int, RandomState instance or None, default=None
        The random seed.

    Attributes
    ----------
    n_fallback_ : int
        The number of rows made by a simpler method, because this one did not work on their class.
    """

    def _grow(self, X: Floats, y: Ints, k: int, target: dict[str, Any]) -> tuple[Floats, Ints]:
        try:
            return over_sampling.ADASYN(n_neighbors=k, **target).fit_resample(X, y)
        except RuntimeError, ValueError:  # no other-class neighbours, or all quotas round to 0
            rows, codes = super()._grow(X, y, k, target)
            self.n_fallback_ += len(codes) - len(y)
            return rows, codes


class BorderlineSMOTE1(SMOTE):
    """A SMOTE that starts only from rows on a class border (Han et al.).

    A class that has no such row is not oversampled.

    Parameters
    ----------
    ratio : float, default=1.0
        The target size of each smaller class, as a fraction of the largest.
    k_neighbors : int, default=5
        The number of neighbours to interpolate a row with. It is lowered for a class with fewer.
    random_state : int, RandomState instance or None, default=None
        The random seed.

    Attributes
    ----------
    n_fallback_ : int
        The number of rows made by a simpler method, because this one did not work on their class.
    """

    _kind = "borderline-1"

    def _grow(self, X: Floats, y: Ints, k: int, target: dict[str, Any]) -> tuple[Floats, Ints]:
        m = min(_BORDER_NEIGHBORS, len(y) - 1)
        return over_sampling.BorderlineSMOTE(
            k_neighbors=k, m_neighbors=m, kind=self._kind, **target
        ).fit_resample(X, y)


class BorderlineSMOTE2(BorderlineSMOTE1):
    """A Borderline-SMOTE that also interpolates, up to halfway, towards other classes.

    Parameters
    ----------
    ratio : float, default=1.0
        The target size of each smaller class, as a fraction of the largest.
    k_neighbors : int, default=5
        The number of neighbours to interpolate a row with. It is lowered for a class with fewer.
    random_state : int, RandomState instance or None, default=None
        The random seed.

    Attributes
    ----------
    n_fallback_ : int
        The number of rows made by a simpler method, because this one did not work on their class.
    """

    _kind = "borderline-2"


class SMOTEENN(SMOTE):
    """A sampler that applies SMOTE, then edited nearest neighbours (Batista et al.).

    The second step drops rows that have an other-class neighbour, but never a whole class.

    Parameters
    ----------
    ratio : float, default=1.0
        The target size of each smaller class, as a fraction of the largest.
    k_neighbors : int, default=5
        The number of neighbours to interpolate a row with. It is lowered for a class with fewer.
    random_state : int, RandomState instance or None, default=None
        The random seed.

    Attributes
    ----------
    n_fallback_ : int
        The number of rows made by a simpler method, because this one did not work on their class.
    """

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        X, y = super()._resample(X, y, rng)
        if not y.any():
            return X, y
        editor = EditedNearestNeighbours(
            sampling_strategy="all", n_neighbors=min(_EDIT_NEIGHBORS, len(y) - 1)
        )
        kept = ~np.isin(y, editor.fit_resample(X, y)[1])
        kept[editor.sample_indices_] = True
        return X[kept], y[kept]


class RandomOver(ChunkSampler):
    """An oversampler that copies random rows of the smaller classes.

    Parameters
    ----------
    ratio : float, default=1.0
        The target size of each smaller class, as a fraction of the largest.
    random_state : int, RandomState instance or None, default=None
        The random seed.
    """

    def __init__(self, ratio: float = 1.0, *, random_state: Seed = None) -> None:
        self.ratio = ratio
        self.random_state = random_state

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        if not y.any():
            return X, y
        sizes = np.bincount(y)
        target = dict(enumerate(sizes + shortfall(sizes, self.ratio)))
        return over_sampling.RandomOverSampler(
            sampling_strategy=target, random_state=rng.integers(2**31)
        ).fit_resample(X, y)
