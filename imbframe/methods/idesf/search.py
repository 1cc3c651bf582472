"""Implements the feature search that `IDESF` and `SPSO` share, and validates its parameters."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from imbframe.compiled import Floats, Ints
from imbframe.methods.base.inputs import read_numeric
from imbframe.methods.base.sklearn_private import (
    Constraints,
    HasMethods,
    Interval,
    StrOptions,
    validate_params,
)
from imbframe.methods.base.validation import Seed, read_labels
from imbframe.methods.idesf.learners import EstimatorLearner, Learner, TreeLearner
from imbframe.methods.idesf.swarm import SearchResult, Swarm, keep_all

SearchRows = int | Literal["auto"] | None
Rows = tuple[Floats, Ints]  # X and y
Split = tuple[Floats, Ints, Floats, Ints]  # X and y to fit on, X and y to score on

# search_rows="auto" bounds the cost of evaluating a subset, however large the data is.
_AUTO_CELLS, _AUTO_MAX_ROWS, _AUTO_MIN_ROWS = 40_000, 2_000, 500
_MIN_PER_CLASS = 10


@dataclass(eq=False, repr=False)
class FeatureSearch(BaseEstimator):
    """The base class of estimators that select features for a classifier by particle swarm."""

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
    estimator: Any = None
    _: KW_ONLY
    n_particles: int = 50
    max_iter: int = 40
    patience: int | None = None
    threshold: float = 0.0
    inertia: float = 0.8
    cognitive: float = 2.0
    social: float = 2.0
    search_features: int | None = 32
    search_rows: SearchRows = "auto"
    min_samples_split: int = 2
    random_state: Seed = None

    def _read_training(self, X: Any, y: Any) -> Rows:
        """Validate the parameters and data, set `classes_`, and return `X` and the class codes."""
        validate_params(self)
        if isinstance(self.estimator, BaseEstimator) and is_regressor(self.estimator):
            raise ValueError(f"estimator must be a classifier; {self.estimator!r} is a regressor")
        rows = read_numeric(self, X, reset=True)
        self.classes_, codes = read_labels(y, rows)
        return rows, codes

    def _learner(self, rng: np.random.Generator) -> Learner:
        if self.estimator is None or len(self.classes_) == 1:  # many classifiers need two classes
            return TreeLearner(len(self.classes_), int(self.min_samples_split))
        return EstimatorLearner(self.estimator, len(self.classes_), rng)

    def _candidates(self, learner: Learner, X: Floats, y: Ints, rng: np.random.Generator) -> Ints:
        """Return the features to search among. For the tree they are shuffled, to break ties.

        A swarm cannot search hundreds of features, so it gets the `search_features` with the
        highest Gini importance in a tree fitted on all of them.
        """
        if not isinstance(learner, TreeLearner):
            return np.arange(X.shape[1])
        features, most = rng.permutation(X.shape[1]), self.search_features
        if most is None or len(features) <= most or not y.any():
            return features
        limit = _AUTO_MAX_ROWS if self.search_rows == "auto" else self.search_rows
        gains = learner.fit(*subsample(X, y, limit, rng), features).gains(len(features))[features]
        return features[np.sort(np.argsort(-gains, kind="stable")[:most])]

    def _select(
        self, learner: Learner, features: Ints, splits: Iterable[Split], rng: np.random.Generator
    ) -> SearchResult:
        """Search for the subset of `features` with the best mean AUCarea over `splits`.

        A split is skipped unless both of its parts hold at least two classes.
        """
        limit = self.search_rows
        if limit == "auto":
            limit = min(max(_AUTO_CELLS // self.n_features_in_, _AUTO_MIN_ROWS), _AUTO_MAX_ROWS)

        def part(X: Floats, y: Ints) -> Rows:
            X, y = subsample(X, y, limit, rng)
            return X.take(features, axis=1), y

        scorers = [
            learner.fitness(*part(X, y), *part(X_val, y_val))
            for X, y, X_val, y_val in splits
            if len(np.unique(y)) > 1 and len(np.unique(y_val)) > 1
        ]
        if not scorers:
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
        return swarm.search(lambda masks: np.mean([s(masks) for s in scorers], 0), features, rng)


def subsample(X: Floats, y: Ints, limit: int | None, rng: np.random.Generator) -> Rows:
    """Draw at most `limit` rows, round-robin over the classes, so that rare ones stay whole.

    The limit is raised where it would allow fewer than ten rows for each class.
    """
    if limit is None or len(y) <= limit:
        return X, y
    limit = max(limit, _MIN_PER_CLASS * len(np.unique(y)))
    shuffled = shuffle_by_class(y, rng)
    rank_in_class = np.arange(len(y)) - np.searchsorted(y[shuffled], y[shuffled])
    kept = shuffled[np.argsort(rank_in_class, kind="stable")[:limit]]
    return X[kept], y[kept]


def shuffle_by_class(y: Ints, rng: np.random.Generator) -> Ints:
    """Return the row indices sorted by class, in random order within each class."""
    shuffled = rng.permutation(len(y))
    return shuffled[np.argsort(y[shuffled], kind="stable")]
