"""Provides IDESF's feature search as a scikit-learn selector."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.methods.base.selector import Selector
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.validation import draw_seed
from imbframe.methods.idesf.search import FeatureSearch, Split, shuffle_by_class


@dataclass(eq=False, repr=False, kw_only=True)
class SPSO(Selector, FeatureSearch):
    """A feature selector that maximises cross-validated AUCarea by a simplified particle swarm.

    This is the feature search of Cui, Xu and Zhu's IDESF. The search is skipped if no fold has two
    classes in both its training and its validation rows.

    Parameters
    ----------
    estimator : classifier, default=None
        The classifier that evaluates feature subsets. None uses the built-in Gini tree.
    cv : int, default=5
        The number of stratified folds that a subset's fitness is averaged over.
    n_particles : int, default=50
        The number of particles in a swarm.
    max_iter : int, default=40
        The most moves that a swarm makes. It stops earlier at a fitness of 1.
    patience : int or None, default=None
        Stop after this many moves in a row without a better subset. None disables this.
    threshold : float, default=0.0
        A feature is selected if the particle's coordinate for it exceeds this. Coordinates start
        uniform on (0, 1).
    inertia : float, default=0.8
        The weight of a particle's current position in its next one.
    cognitive : float, default=2.0
        The weight of a particle's attraction to its own best position.
    social : float, default=2.0
        The weight of a particle's attraction to the swarm's best position.
    search_features : int or None, default=32
        With the built-in tree, the swarm searches only this many features: those of highest Gini
        importance in a tree fitted on all of them. None searches all.
    search_rows : int, "auto" or None, default="auto"
        The most rows that a candidate subset is fitted on, and the most that it is scored on.
        "auto" is 40,000 / n_features, clipped to between 500 and 2,000. None uses all rows.
    min_samples_split : int, default=2
        The fewest rows in a node that the built-in tree splits.
    random_state : int, RandomState instance or None, default=None
        The random seed. It also replaces any seed of `estimator`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    support_ : ndarray of bool of shape (n_features,)
        The mask of the selected features.
    fitness_ : float
        Their cross-validated AUCarea, or NaN if there was no search. It is optimistic, because the
        search maximised it.
    n_iter_ : int
        The number of times that the swarm was evaluated: once at the start, and after each move.
    n_features_in_ : int
        The number of features seen in fitting.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(600, 6))
    >>> y = X[:, 1] + X[:, 4] > 1.5
    >>> SPSO(random_state=0).fit(X, y).get_support()[[1, 4]]
    array([ True,  True])
    """

    cv: int = 5

    _parameter_constraints: ClassVar[Constraints] = {
        **FeatureSearch._parameter_constraints,
        "cv": [Interval(Integral, 2, None, closed="left")],
    }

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
    """Yield stratified train/validation splits. Unlike scikit-learn's, any class size works."""
    fold = np.empty(len(y), dtype=np.int64)
    fold[shuffle_by_class(y, rng)] = np.arange(len(y)) % count
    for number in range(min(count, len(y))):
        in_fold = fold == number
        yield X[~in_fold], y[~in_fold], X[in_fold], y[in_fold]
