"""The IDESF classifier: members with a sample and features of their own, joined by the sum rule."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from imbframe.compiled import Floats, Ints, Labels
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.validation import Seed, draw_seed, read_numeric
from imbframe.methods.idesf.learners import MaskedClassifier
from imbframe.methods.idesf.sampling import two_stage_sample
from imbframe.methods.idesf.search import FeatureSearch, SearchRows
from imbframe.methods.idesf.swarm import Found
from imbframe.methods.idesf.tree import Tree
from imbframe.methods.numerics.neighbours import embed


class IDESF(ClassifierMixin, FeatureSearch):
    """An ensemble for several imbalanced classes, based on sampling and feature selection.

    Each member gets a bootstrap, balanced by SMOTE and cleaned, and the features that a particle
    swarm finds best for it on the rows it did not draw. From Cui, Xu and Zhu,
    面向不均衡数据的多分类集成算法 (a multi-class ensemble algorithm for imbalanced data).

    Parameters
    ----------
    estimator : the base classifier; by default a built-in Gini tree, which is far faster here.
    n_estimators : the number of members.
    k_neighbors : how many neighbours of its own class SMOTE may interpolate a row with.
    n_particles : the size of each swarm.
    max_iter : the most moves a swarm makes; it stops earlier at a fitness of 1.
    patience : it also stops after this many moves in a row that find no better subset; None never.
    threshold : a feature is on where a particle's coordinate, at first in (0, 1), exceeds this.
    inertia, cognitive, social : the weights of a particle's position, and of the pulls towards its
        own best position and the swarm's.
    search_features : the most features that a swarm searches among for the built-in tree: those
        that do most in a tree on all of them. None for all.
    search_rows : the most rows that a subset is tried on, and scored on; None for all. "auto" is
        40,000 / features, kept between 500 and 2,000. A member itself learns its whole sample.
    min_samples_split : the fewest rows that the built-in tree splits.
    n_jobs : how many members are fitted at once; -1 for one a core. The result is the same.
    random_state : the seed, also of `estimator`.

    Attributes
    ----------
    estimators_ : the members, each with a `predict_proba` that takes all the features.
    supports_ : the masks (members, features) of the features that each may use.
    fitness_ : each member's out-of-bag AUCarea, which the search flatters; NaN where the rows out
        of its bag held fewer than two classes, so that there was no search.
    n_iter_ : how many times each swarm was scored: at its start, and after each move.

    Examples
    --------
    >>> X, y = [[value] for value in range(40)], ["low"] * 30 + ["mid"] * 6 + ["top"] * 4
    >>> IDESF(random_state=0).fit(X, y).predict([[3], [32], [39]]).tolist()
    ['low', 'mid', 'top']
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **FeatureSearch._parameter_constraints,
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 20,
        *,
        k_neighbors: int = 5,
        n_particles: int = 50,
        max_iter: int = 40,
        patience: int | None = 8,
        threshold: float = 0.0,
        inertia: float = 0.8,
        cognitive: float = 2.0,
        social: float = 2.0,
        search_features: int | None = 32,
        search_rows: SearchRows = "auto",
        min_samples_split: int = 2,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.k_neighbors = k_neighbors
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
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn `y` (rows,) from the finite numbers in `X` (rows, features)."""
        rows, codes = self._read_training(X, y)
        space = embed(rows)
        # A generator each, so that no member depends on when the others run.
        generators = np.random.default_rng(draw_seed(self.random_state)).spawn(self.n_estimators)
        # Our kernels release the GIL; another classifier may hold it, or share a global seed.
        parallel = Parallel(self.n_jobs, prefer="threads" if self.estimator is None else None)
        members = parallel(delayed(self._fit_member)(rows, space, codes, rng) for rng in generators)
        self.estimators_, searches = map(list, zip(*members, strict=True))
        chosen, fitness, rounds = zip(*searches, strict=True)
        self.supports_ = np.array([np.isin(range(rows.shape[1]), kept) for kept in chosen])
        self.fitness_, self.n_iter_ = np.array(fitness), np.array(rounds)
        return self

    def _fit_member(
        self, X: Floats, space: Floats, y: Ints, rng: np.random.Generator
    ) -> tuple[Tree | MaskedClassifier, Found]:
        no_categories = np.zeros(X.shape[1], dtype=bool)
        sample = two_stage_sample(X, space, y, self.k_neighbors, no_categories, rng)
        learner, held = self._learner(rng), sample.out_of_bag
        candidates = self._candidates(learner, sample.X, sample.y, rng)
        found = self._select(learner, candidates, [(sample.X, sample.y, X[held], y[held])], rng)
        return learner.fit(sample.X, sample.y, found.features), found

    def predict_proba(self, X: Any) -> Floats:
        """The sum rule: the members' mean probabilities (rows, classes), in `classes_` order."""
        if not hasattr(self, "estimators_"):
            check_is_fitted(self, "estimators_")
        rows = read_numeric(self, X, reset=False)
        total = np.zeros((len(rows), len(self.classes_)))
        for member in self.estimators_:
            total += member.predict_proba(rows)
        return total / len(self.estimators_)

    def predict(self, X: Any) -> Labels:
        """The most probable class (rows,) of each row."""
        likeliest: Ints = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
