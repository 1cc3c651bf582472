"""The base classifier, ours or the user's: fitted on a subset of features, or scoring subsets."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.idesf.swarm import Fitness
from imbframe.methods.idesf.tree import Memo, Table, Tree, blank_memo, grow, leaf_shares, tabulate
from imbframe.metrics import pair_aucs, polar_area

_MEMO_CELLS = 1 << 19  # pairs of node and feature, at 24 bytes each


@dataclass(frozen=True)
class TreeLearner:
    """The built-in tree."""

    n_classes: int
    min_split: int

    def fit(self, X: Floats, y: Ints, features: Ints) -> Tree:
        """A model that takes whole rows and looks at `features`, of which the first wins a tie."""
        table = tabulate(X.take(features, axis=1), y, self.n_classes, self.min_split)
        tree = grow(table, blank_memo(table, 0), np.ones(len(features), dtype=bool))
        tree.feature[:] = features[tree.feature]
        # Copied, because the parts are views of buffers with room for the largest possible tree.
        return Tree._make(part.copy() for part in tree)

    def fitness(self, X: Floats, y: Ints, X_held: Floats, y_held: Ints) -> Fitness:
        """AUCarea on the held rows, as a function of the features that the model may use."""
        table = tabulate(X, y, self.n_classes, self.min_split)
        return partial(_tree_aucareas, table, blank_memo(table, _MEMO_CELLS), X_held, y_held)


@kernel
def _tree_aucareas(table: Table, memo: Memo, X: Floats, y: Ints, masks: Bools) -> Floats:
    areas = np.empty(len(masks))
    for i in range(len(masks)):
        feature, threshold, left, sizes = grow(table, memo, masks[i])
        areas[i] = polar_area(pair_aucs(y, leaf_shares(feature, threshold, left, sizes, X)))
    return areas


@dataclass(frozen=True)
class MaskedClassifier:
    """A fitted scikit-learn classifier, and the features that it was given."""

    estimator: Any
    features: Ints
    n_classes: int

    def predict_proba(self, X: Floats) -> Floats:
        """Probabilities (rows, classes). A classifier without any gives its answer all the vote."""
        found, seen = np.zeros((len(X), self.n_classes)), X[:, self.features]
        if hasattr(self.estimator, "predict_proba"):
            found[:, self.estimator.classes_] = self.estimator.predict_proba(seen)
        else:
            found[np.arange(len(X)), self.estimator.predict(seen)] = 1
        return found


class EstimatorLearner:
    """Any scikit-learn classifier, with the methods of `TreeLearner`. `rng` seeds it."""

    def __init__(self, estimator: Any, n_classes: int, rng: np.random.Generator) -> None:
        seeds = {
            name: int(rng.integers(2**31 - 1))
            for name in sorted(estimator.get_params())
            if name.rpartition("__")[2] == "random_state"
        }
        self._estimator = clone(estimator).set_params(**seeds)
        self._n_classes = n_classes

    def fit(self, X: Floats, y: Ints, features: Ints) -> MaskedClassifier:
        fitted = clone(self._estimator).fit(X[:, features], y)
        return MaskedClassifier(fitted, features, self._n_classes)

    def fitness(self, X: Floats, y: Ints, X_held: Floats, y_held: Ints) -> Fitness:
        def aucareas(masks: Bools) -> Floats:
            scores = (self.fit(X, y, np.flatnonzero(mask)).predict_proba(X_held) for mask in masks)
            return np.array([polar_area(pair_aucs(y_held, found)) for found in scores])

        return aucareas


Learner = TreeLearner | EstimatorLearner
