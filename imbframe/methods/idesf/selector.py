"""IDESF's feature search as a scikit-learn selector."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.methods.base.selector import Selector
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.validation import Seed, draw_seed
from imbframe.methods.idesf.search import FeatureSearch, SearchRows, Split, shuffle_by_class


class SPSO(Selector, FeatureSearch):
    """Select the features with the best cross-validated AUCarea, by a simplified particle swarm.

    The search of Cui, Xu and Zhu's IDESF. Where no fold has two classes both to fit on and to
    score, there is no search.

    Parameters
    ----------
    estimator : the classifier that subsets are tried with; by default the built-in tree.
    cv : the number of stratified folds that a subset's fitness is averaged over.
    n_particles, max_iter, patience, threshold, inertia, cognitive, social, search_features,
        search_rows, min_samples_split : as in `IDESF`.
    random_state : the seed, also of `estimator`.

    Attributes
    ----------
    support_ : the mask (features,) of those selected.
    fitness_ : their AUCarea in the search, which flatters them; NaN if there was no search.
    n_iter_ : how many times the swarm was scored: at its start, and after each move.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(600, 6))
    >>> y = X[:, 1] + X[:, 4] > 1.5
    >>> SPSO(random_state=0).fit(X, y).get_support()[[1, 4]]
    array([ True,  True])
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **FeatureSearch._parameter_constraints,
        "cv": [Interval(Integral, 2, None, closed="left")],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        cv: int = 5,
        n_particles: int = 50,
        max_iter: int = 40,
        patience: int | None = None,
        threshold: float = 0.0,
        inertia: float = 0.8,
        cognitive: float = 2.0,
        social: float = 2.0,
        search_features: int | None = 32,
        search_rows: SearchRows = "auto",
        min_samples_split: int = 2,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.n_particles = n_particles
        self.max_iter = max_iter
        self.patience = patience
        self.threshold = threshold
        self.inertia = inertia
        self.cognitive = cognitive
        self.social = social
        self.search_features = search_features
        self.search_rows = search_rows
        self.min_samples_split = min_samples_split
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Search the features of `X` (rows, features) for those that predict `y` (rows,)."""
        rows, codes = self._read_training(X, y)
        rng = np.random.default_rng(draw_seed(self.random_state))
        learner = self._learner(rng)
        candidates = self._candidates(learner, rows, codes, rng)
        folds = stratified_folds(rows, codes, self.cv, rng)
        kept, self.fitness_, self.n_iter_ = self._select(learner, candidates, folds, rng)
        self.support_ = np.isin(range(rows.shape[1]), kept)
        return self


def stratified_folds(X: Floats, y: Ints, count: int, rng: np.random.Generator) -> Iterator[Split]:
    """Deal each class round the folds. Unlike scikit-learn's, this takes classes of any size."""
    fold = np.empty(len(y), dtype=np.int64)
    fold[shuffle_by_class(y, rng)] = np.arange(len(y)) % count
    for number in range(min(count, len(y))):
        held = fold == number
        yield X[~held], y[~held], X[held], y[held]
