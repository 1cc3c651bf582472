"""Adapts IDESF's base classifier, built-in or scikit-learn's, to fit and score feature subsets."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.idesf.swarm import Fitness
from imbframe.methods.idesf.tree import Presorted, SplitCache, Tree, empty_cache, grow, leaf_proba
from imbframe.metrics import pair_aucs, polar_area, sorted_pair_aucs

_CACHE_CELLS = 1 << 19  # pairs of node and feature, at 24 bytes each


@dataclass(frozen=True)
class TreeLearner:
    """Fits the built-in Gini tree, and scores feature subsets with it."""

    n_classes: int
    min_split: int

    def fit(self, X: Floats, y: Ints, features: Ints) -> Tree:
        """Fit a tree on `features`; earlier ones win ties. It predicts from full-width rows."""
        data = Presorted.from_rows(X.take(features, axis=1), y, self.n_classes, self.min_split)
        tree = grow(data, empty_cache(data, 0), np.ones(len(features), dtype=bool))
        tree.feature[:] = features[tree.feature]
        # Copied, because the parts are views of buffers with room for the largest possible tree.
        return Tree._make(part.copy() for part in tree)

    def fitness(self, X: Floats, y: Ints, X_val: Floats, y_val: Ints) -> Fitness:
        """Return a function from feature masks to their AUCarea on the validation rows."""
        data = Presorted.from_rows(X, y, self.n_classes, self.min_split)
        return partial(_tree_aucareas, data, empty_cache(data, _CACHE_CELLS), X_val, y_val)


@kernel
def _tree_aucareas(data: Presorted, cache: SplitCache, X: Floats, y: Ints, masks: Bools) -> Floats:
    areas = np.empty(len(masks))
    for i in range(len(masks)):
        feature, threshold, left, sizes = grow(data, cache, masks[i])
        proba, own = leaf_proba(feature, threshold, left, sizes, X), np.empty(len(y))
        for row, code in enumerate(y):
            own[row] = proba[row, code]
        areas[i] = polar_area(sorted_pair_aucs(y, proba, np.ones(len(y)), np.argsort(own)))
    return areas


@dataclass(frozen=True)
class MaskedClassifier:
    """A fitted scikit-learn classifier that uses only a subset of the features."""

    estimator: Any
    features: Ints
    n_classes: int

    def predict_proba(self, X: Floats) -> Floats:
        """Return probabilities (rows, classes), one-hot if the classifier has only `predict`."""
        proba, selected = np.zeros((len(X), self.n_classes)), X[:, self.features]
        if hasattr(self.estimator, "predict_proba"):
            proba[:, self.estimator.classes_] = self.estimator.predict_proba(selected)
        else:
            proba[np.arange(len(X)), self.estimator.predict(selected)] = 1
        return proba


class EstimatorLearner:
    """Fits any scikit-learn classifier, with the interface of `TreeLearner`. `rng` seeds it."""

    def __init__(self, estimator: Any, n_classes: int, rng: np.random.Generator) -> None:
        seeds = {
            name: int(rng.integers(2**31 - 1))
            for name in sorted(estimator.get_params())
            if name.rpartition("__")[2] == "random_state"
        }
        self._estimator = clone(estimator).set_params(**seeds)
        self._n_classes = n_classes

    def fit(self, X: Floats, y: Ints, features: Ints) -> MaskedClassifier:
        """Fit a clone of the classifier on `features`."""
        fitted = clone(self._estimator).fit(X[:, features], y)
        return MaskedClassifier(fitted, features, self._n_classes)

    def fitness(self, X: Floats, y: Ints, X_val: Floats, y_val: Ints) -> Fitness:
        """Return a function from feature masks to their AUCarea on the validation rows."""

        def aucareas(masks: Bools) -> Floats:
            scores = (self.fit(X, y, np.flatnonzero(mask)).predict_proba(X_val) for mask in masks)
            return np.array([polar_area(pair_aucs(y_val, proba)) for proba in scores])

        return aucareas


Learner = TreeLearner | EstimatorLearner
