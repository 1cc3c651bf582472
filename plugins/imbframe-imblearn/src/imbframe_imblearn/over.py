"""Oversamplers, which grow each class on its own, with as many neighbours as it has."""

from typing import Any

import numpy as np
from imblearn import over_sampling
from imblearn.under_sampling import EditedNearestNeighbours

from imbframe.parts import Floats, Ints, Seed, shortfall
from imbframe_imblearn.base import ChunkSampler

_BORDER_NEIGHBORS, _EDIT_NEIGHBORS = 10, 3  # imbalanced-learn's defaults


class SMOTE(ChunkSampler):
    """Grow the smaller classes by interpolation (Chawla et al.).

    Parameters
    ----------
    ratio : the size, as a share of the largest class, up to which each other class grows.
    k_neighbors : the most neighbours that a row is interpolated with.
    random_state : the seed.

    Attributes
    ----------
    n_fallback_ : rows made in a simpler way, because the method could not work on their class.
    """

    def __init__(self, ratio: float = 1.0, *, k_neighbors: int = 5, random_state: Seed = None):
        self.ratio = ratio
        self.k_neighbors = k_neighbors
        self.random_state = random_state

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        sizes, self.n_fallback_ = np.bincount(y), 0
        extra, parts = shortfall(sizes, self.ratio), [(X, y)]
        for code in np.flatnonzero(extra):
            goal = {
                "sampling_strategy": {code: sizes[code] + extra[code]},
                "random_state": rng.integers(2**31),
            }
            if k := min(self.k_neighbors, sizes[code] - 1):
                rows, codes = self._grow(X, y, k, goal)
            else:
                rows, codes = over_sampling.RandomOverSampler(**goal).fit_resample(X, y)
                self.n_fallback_ += len(codes) - len(y)
            parts.append((rows[len(y) :], codes[len(y) :]))
        return np.vstack([rows for rows, _ in parts]), np.hstack([codes for _, codes in parts])

    def _grow(self, X: Floats, y: Ints, k: int, goal: dict[str, Any]) -> tuple[Floats, Ints]:
        """The rows, followed by the new ones of one class."""
        return over_sampling.SMOTE(k_neighbors=k, **goal).fit_resample(X, y)


class ADASYN(SMOTE):
    """ADASYN (He et al.); plain SMOTE for a class that has no other class near it."""

    def _grow(self, X: Floats, y: Ints, k: int, goal: dict[str, Any]) -> tuple[Floats, Ints]:
        try:
            return over_sampling.ADASYN(n_neighbors=k, **goal).fit_resample(X, y)
        except (RuntimeError, ValueError):  # no row has a stranger near, or all shares round to 0
            rows, codes = super()._grow(X, y, k, goal)
            self.n_fallback_ += len(codes) - len(y)
            return rows, codes


class BorderlineSMOTE1(SMOTE):
    """Borderline-SMOTE (Han et al.). A class that has no row on a border does not grow."""

    _kind = "borderline-1"

    def _grow(self, X: Floats, y: Ints, k: int, goal: dict[str, Any]) -> tuple[Floats, Ints]:
        judges = min(_BORDER_NEIGHBORS, len(y) - 1)
        return over_sampling.BorderlineSMOTE(
            k_neighbors=k, m_neighbors=judges, kind=self._kind, **goal
        ).fit_resample(X, y)


class BorderlineSMOTE2(BorderlineSMOTE1):
    """Borderline-SMOTE that also interpolates, up to halfway, towards other classes."""

    _kind = "borderline-2"


class SMOTEENN(SMOTE):
    """SMOTE, then drop rows with another class near (Batista et al.), but never a whole class."""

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
    """Copy rows of the smaller classes at random, until each is `ratio` of the largest."""

    def __init__(self, ratio: float = 1.0, *, random_state: Seed = None) -> None:
        self.ratio = ratio
        self.random_state = random_state

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        if not y.any():
            return X, y
        sizes = np.bincount(y)
        goal = dict(enumerate(sizes + shortfall(sizes, self.ratio)))
        return over_sampling.RandomOverSampler(
            sampling_strategy=goal, random_state=rng.integers(2**31)
        ).fit_resample(X, y)
