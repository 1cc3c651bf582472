"""What `IDESF` and `SPSO` share: the parameters of the feature search, and one run of it."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from imbframe.compiled import Floats, Ints, Labels
from imbframe.methods.base.sklearn_private import (
    Constraints,
    HasMethods,
    Interval,
    StrOptions,
    validate_params,
)
from imbframe.methods.base.validation import Seed, read_labels, read_numeric
from imbframe.methods.idesf.learners import EstimatorLearner, Learner, TreeLearner
from imbframe.methods.idesf.swarm import Found, Swarm, keep_all

SearchRows = int | Literal["auto"] | None
Split = tuple[Floats, Ints, Floats, Ints]  # X and y to fit on, X and y to score on

# With "auto", a subset's trial costs no more on a larger table.
_AUTO_CELLS, _AUTO_MOST_ROWS, _AUTO_FEWEST_ROWS = 40_000, 2_000, 500
_FEWEST_PER_CLASS = 10


class FeatureSearch(BaseEstimator):
    """An estimator that chooses features by a swarm, for a base classifier."""

    _parameter_constraints: ClassVar[Constraints] = {
        "estimator": [HasMethods(["fit", "predict", "get_params"]), None],
        "n_particles": [Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "patience": [Interval(Integral, 1, None, closed="left"), None],
        "threshold": [Interval(Real, None, 1, closed="neither")],
        "inertia": [Interval(Real, 0, None, closed="left")],
        "cognitive": [Interval(Real, 0, None, closed="left")],
        "social": [Interval(Real, 0, None, closed="left")],
        "search_features": [Interval(Integral, 1, None, closed="left"), None],
        "search_rows": [Interval(Integral, 2, None, closed="left"), StrOptions({"auto"}), None],
        "min_samples_split": [Interval(Integral, 2, None, closed="left")],
        "random_state": ["random_state"],
    }
    estimator: Any
    n_particles: int
    max_iter: int
    patience: int | None
    threshold: float
    inertia: float
    cognitive: float
    social: float
    search_features: int | None
    search_rows: SearchRows
    min_samples_split: int
    random_state: Seed
    classes_: Labels

    def _read_training(self, X: Any, y: Any) -> tuple[Floats, Ints]:
        """Check the parameters and the data, set `classes_`, and give the labels as codes."""
        validate_params(self)
        if isinstance(self.estimator, BaseEstimator) and is_regressor(self.estimator):
            raise ValueError(f"estimator must be a classifier; {self.estimator!r} is a regressor")
        rows = read_numeric(self, X, reset=True)
        self.classes_, codes = read_labels(y, rows)
        return rows, codes

    def _learner(self, rng: np.random.Generator) -> Learner:
        if self.estimator is None or len(self.classes_) == 1:  # many classifiers refuse one class
            return TreeLearner(len(self.classes_), int(self.min_samples_split))
        return EstimatorLearner(self.estimator, len(self.classes_), rng)

    def _candidates(self, learner: Learner, X: Floats, y: Ints, rng: np.random.Generator) -> Ints:
        """The features to search among: for the tree, in a random order that breaks its ties.

        The swarm cannot search hundreds. It gets those that do most in a tree on all of them.
        """
        if not isinstance(learner, TreeLearner):
            return np.arange(X.shape[1])
        features, most = rng.permutation(X.shape[1]), self.search_features
        if most is None or len(features) <= most or not y.any():
            return features
        limit = _AUTO_MOST_ROWS if self.search_rows == "auto" else self.search_rows
        gains = learner.fit(*thin(X, y, limit, rng), features).gains(len(features))[features]
        return features[np.sort(np.argsort(-gains, kind="stable")[:most])]

    def _select(
        self, learner: Learner, features: Ints, splits: Iterable[Split], rng: np.random.Generator
    ) -> Found:
        """Those `features` with the best mean AUCarea over the splits that can be scored."""
        limit = self.search_rows
        if limit == "auto":
            limit = min(max(_AUTO_CELLS // self.n_features_in_, _AUTO_FEWEST_ROWS), _AUTO_MOST_ROWS)

        def part(X: Floats, y: Ints) -> tuple[Floats, Ints]:
            X, y = thin(X, y, limit, rng)
            return X.take(features, axis=1), y

        trials = [
            learner.fitness(*part(X, y), *part(X_held, y_held))
            for X, y, X_held, y_held in splits
            if len(np.unique(y)) > 1 and len(np.unique(y_held)) > 1
        ]
        if not trials:
            return keep_all(features)
        swarm = Swarm(
            self.n_particles,
            self.max_iter,
            self.threshold,
            self.inertia,
            self.cognitive,
            self.social,
            self.patience,
        )
        return swarm.search(lambda masks: np.mean([t(masks) for t in trials], 0), features, rng)


def thin(X: Floats, y: Ints, limit: int | None, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """At most `limit` random rows, taken from the classes in turn so that the rare ones stay whole.

    The limit gives way where it would leave fewer than ten rows a class.
    """
    if limit is None or len(y) <= limit:
        return X, y
    limit = max(limit, _FEWEST_PER_CLASS * len(np.unique(y)))
    shuffled = shuffle_by_class(y, rng)
    turn = np.arange(len(y)) - np.searchsorted(y[shuffled], y[shuffled])
    kept = shuffled[np.argsort(turn, kind="stable")[:limit]]
    return X[kept], y[kept]


def shuffle_by_class(y: Ints, rng: np.random.Generator) -> Ints:
    """The row indices, class after class, in random order within each."""
    shuffled = rng.permutation(len(y))
    return shuffled[np.argsort(y[shuffled], kind="stable")]
