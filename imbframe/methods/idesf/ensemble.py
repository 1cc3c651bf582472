"""Implements the IDESF classifier: a bagged ensemble with resampling and feature selection."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from imbframe.compiled import Floats, Ints, Labels
from imbframe.methods.base.inputs import read_numeric
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions
from imbframe.methods.base.validation import draw_seed
from imbframe.methods.idesf.decision import balanced_weights
from imbframe.methods.idesf.learners import MaskedClassifier
from imbframe.methods.idesf.sampling import two_stage_sample
from imbframe.methods.idesf.search import FeatureSearch
from imbframe.methods.idesf.swarm import SearchResult
from imbframe.methods.idesf.tree import Tree
from imbframe.methods.numerics.neighbours import embed


@dataclass(eq=False, repr=False)
class IDESF(ClassifierMixin, FeatureSearch):
    """A bagged ensemble for imbalanced multi-class data, with sampling and feature selection.

    Each member is trained on a bootstrap sample that is balanced by SMOTE and then cleaned. It uses
    the features that a particle swarm finds best on its out-of-bag rows. From Cui, Xu and Zhu,
    面向不均衡数据的多分类集成算法 (a multi-class ensemble algorithm for imbalanced data).

    Parameters
    ----------
    estimator : classifier, default=None
        The base classifier. None uses a built-in Gini tree, which makes the search far faster.
    n_estimators : int, default=20
        The number of members.
    decision_rule : {"balanced", "sum"}, default="balanced"
        How `predict` picks a class. "balanced" divides each class's probability by its mean on the
        out-of-bag rows, which raises the recall of rare classes and lowers their precision. "sum"
        picks the most probable class, as the paper does. It does not change `predict_proba`.
    k_neighbors : int, default=5
        The number of same-class neighbours that SMOTE may interpolate a row with.
    n_particles : int, default=50
        The number of particles in a swarm.
    max_iter : int, default=40
        The most moves that a swarm makes. It stops earlier at a fitness of 1.
    patience : int or None, default=8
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
        "auto" is 40,000 / n_features, clipped to between 500 and 2,000. None uses all rows. The
        final member is always fitted on its whole sample.
    min_samples_split : int, default=2
        The fewest rows in a node that the built-in tree splits.
    n_jobs : int, default=None
        The number of members fitted in parallel; -1 uses all cores. It does not change the result.
    random_state : int, RandomState instance or None, default=None
        The random seed. It also replaces any seed of `estimator`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    decision_weights_ : ndarray of shape (n_classes,)
        The factors that `predict` multiplies the probabilities by. They are all 1 with "sum".
    estimators_ : list of length n_estimators
        The members. Each has a `predict_proba` that takes all the features.
    supports_ : ndarray of bool of shape (n_estimators, n_features)
        The features that each member may use.
    fitness_ : ndarray of shape (n_estimators,)
        Each member's out-of-bag AUCarea. It is optimistic, because the search maximised it. It is
        NaN if the out-of-bag rows held fewer than two classes, so that there was no search.
    n_iter_ : ndarray of shape (n_estimators,)
        The number of times that each swarm was evaluated: once at the start, and after each move.
    n_features_in_ : int
        The number of features seen in fitting.

    Examples
    --------
    >>> X, y = [[value] for value in range(40)], ["low"] * 30 + ["mid"] * 6 + ["top"] * 4
    >>> IDESF(random_state=0).fit(X, y).predict([[3], [32], [39]]).tolist()
    ['low', 'mid', 'top']
    """

    n_estimators: int = 20
    _: KW_ONLY
    decision_rule: Literal["balanced", "sum"] = "balanced"
    k_neighbors: int = 5
    patience: int | None = 8
    n_jobs: int | None = None

    _parameter_constraints: ClassVar[Constraints] = {
        **FeatureSearch._parameter_constraints,
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "decision_rule": [StrOptions({"balanced", "sum"})],
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
        "n_jobs": [Integral, None],
    }

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the ensemble to finite numbers `X` (rows, features) and labels `y` (rows,)."""
        rows, codes = self._read_training(X, y)
        space = embed(rows)
        # Each member has its own generator, so the result does not depend on scheduling.
        generators = np.random.default_rng(draw_seed(self.random_state)).spawn(self.n_estimators)
        # Our kernels release the GIL; another classifier may hold it, or share a global seed.
        parallel = Parallel(self.n_jobs, prefer="threads" if self.estimator is None else None)
        members = parallel(delayed(self._fit_member)(rows, space, codes, rng) for rng in generators)
        self.estimators_, searches, oob_votes = map(list, zip(*members, strict=True))
        chosen, fitness, rounds = zip(*searches, strict=True)
        self.supports_ = np.array([np.isin(range(rows.shape[1]), kept) for kept in chosen])
        self.fitness_, self.n_iter_ = np.array(fitness), np.array(rounds)
        if self.decision_rule == "balanced":
            self.decision_weights_ = balanced_weights(np.sum(oob_votes, axis=0), len(rows))
        else:
            self.decision_weights_ = np.ones(len(self.classes_))
        return self

    def _fit_member(
        self, X: Floats, space: Floats, y: Ints, rng: np.random.Generator
    ) -> tuple[Tree | MaskedClassifier, SearchResult, Floats]:
        """Return a member, its search, and its probabilities summed over its out-of-bag rows."""
        no_categories = np.zeros(X.shape[1], dtype=bool)
        sample = two_stage_sample(X, space, y, self.k_neighbors, no_categories, rng)
        learner, oob = self._learner(rng), sample.out_of_bag
        candidates = self._candidates(learner, sample.X, sample.y, rng)
        result = self._select(learner, candidates, [(sample.X, sample.y, X[oob], y[oob])], rng)
        member = learner.fit(sample.X, sample.y, result.features)
        if len(oob) == 0:  # scikit-learn's classifiers refuse to predict no rows
            return member, result, np.zeros(len(self.classes_))
        return member, result, member.predict_proba(X[oob]).sum(axis=0)

    def predict_proba(self, X: Any) -> Floats:
        """Return the members' mean probabilities (rows, classes): the paper's sum rule."""
        if not hasattr(self, "estimators_"):
            check_is_fitted(self, "estimators_")
        rows = read_numeric(self, X, reset=False)
        total = np.zeros((len(rows), len(self.classes_)))
        for member in self.estimators_:
            total += member.predict_proba(rows)
        return total / len(self.estimators_)

    def predict(self, X: Any) -> Labels:
        """Return each row's class: the one whose probability times decision weight is highest."""
        best: Ints = (self.predict_proba(X) * self.decision_weights_).argmax(axis=1)
        return self.classes_[best]
