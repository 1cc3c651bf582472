"""The base classifier, ours or the user's: fitted on a subset of features, or scoring subsets."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.idesf.swarm import Fitness
from imbframe.methods.idesf.tree import (
    MEMO_CELLS,
    Memo,
    Table,
    Tree,
    blank_memo,
    grow,
    leaf_shares,
    tabulate,
)
from imbframe.metrics import pair_aucs, polar_area


class TreeLearner:
    """The built-in tree. `rng` settles which feature wins a tie, so that members differ there."""

    def __init__(
        self, width: int, n_classes: int, min_split: int, rng: np.random.Generator
    ) -> None:
        self._tabulate = partial(
            tabulate, n_classes=n_classes, min_split=int(min_split), order=rng.permutation(width)
        )

    def fit(self, X: Floats, y: Ints, mask: Bools) -> Tree:
        """A model that takes rows with all the features, and looks at those in `mask`."""
        table = self._tabulate(X, y)
        # Copied, because the parts are views of buffers with room for the largest possible tree.
        return Tree._make(part.copy() for part in grow(table, blank_memo(table, 0), mask))

    def fitness(self, X: Floats, y: Ints, X_held: Floats, y_held: Ints) -> Fitness:
        """AUCarea on the held rows, as a function of the features that the model may use."""
        table = self._tabulate(X, y)
        return partial(_tree_aucareas, table, blank_memo(table, MEMO_CELLS), X_held, y_held)


@kernel
def _tree_aucareas(table: Table, memo: Memo, X: Floats, y: Ints, masks: Bools) -> Floats:
    areas = np.empty(len(masks))
    for i in range(len(masks)):
        areas[i] = polar_area(pair_aucs(y, leaf_shares(grow(table, memo, masks[i]), X)))
    return areas


@dataclass(frozen=True)
class MaskedClassifier:
    """A fitted scikit-learn classifier, and the features that it was given."""

    estimator: Any
    mask: Bools
    n_classes: int

    def predict_proba(self, X: Floats) -> Floats:
        """Probabilities (rows, classes). A classifier without any gives its answer all the vote."""
        found = np.zeros((len(X), self.n_classes))
        if hasattr(self.estimator, "predict_proba"):
            found[:, self.estimator.classes_] = self.estimator.predict_proba(X[:, self.mask])
        else:
            found[np.arange(len(X)), self.estimator.predict(X[:, self.mask])] = 1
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

    def fit(self, X: Floats, y: Ints, mask: Bools) -> MaskedClassifier:
        return MaskedClassifier(clone(self._estimator).fit(X[:, mask], y), mask, self._n_classes)

    def fitness(self, X: Floats, y: Ints, X_held: Floats, y_held: Ints) -> Fitness:
        def aucareas(masks: Bools) -> Floats:
            scores = (self.fit(X, y, mask).predict_proba(X_held) for mask in masks)
            return np.array([polar_area(pair_aucs(y_held, found)) for found in scores])

        return aucareas


Learner = TreeLearner | EstimatorLearner
