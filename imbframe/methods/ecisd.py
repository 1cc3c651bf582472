"""ECISD (Sun, Wang and Bai): a weighted ensemble of Hoeffding trees, one added each chunk."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.decision import Cost, Policy
from imbframe.methods.decision.policies import CostMatrix
from imbframe.methods.hoeffding.estimator import (
    GROWTH_CONSTRAINTS,
    growth_rules,
    normalised_weights,
)
from imbframe.methods.hoeffding.forest import Forest
from imbframe.methods.numerics.decay import sample_classes
from imbframe.methods.smote import shortfall, smote_tomek

# The paper read literally, with the tree of VFDT.
PAPER: dict[str, Any] = {
    "balanced": False,
    "prune": True,
    "max_class_rows": None,
    "grace_period": 200,
    "delta": 1e-7,
    "tie_threshold": 0.05,
    "criterion": "entropy",
    "shrinkage": 0.01,
    "half_life": None,
    "policy": "raw",
}
_ALPHA = 1e-6  # keeps a weight finite


@dataclass(eq=False, repr=False)
class ECISD(StreamClassifier):
    """An ensemble classifier for imbalanced streaming data, with defaults made for heavy skew.

    `ECISD(**PAPER)` is the method as its paper gives it.

    Parameters
    ----------
    n_estimators : int, default=15
        The most trees.
    oversampling : float, default=3.0
        Synthetic rows for each row of a smaller class, until it matches the largest.
    k_neighbors : int, default=6
        SMOTE's neighbours.
    max_class_rows : int or None, default=200
        Each chunk is undersampled to this many rows of a class or, if that is more, to twice
        the size of the second largest class. None learns all rows.
    cost : mapping or square array, default=None
        `cost[truth][prediction]`. It enters the trees' weights and, unless `policy` is given,
        the decision. By default an error costs in inverse proportion to its class's prior.
    prune : bool, default=False
        Whether every tree that lowers the vote's accuracy is deleted, or only the worst replaced.
    balanced : bool, default=True
        Whether each class weighs the same, in weighting the trees and inside them.
    grace_period : int, default=100
        The rows that a leaf learns between two attempts to split.
    delta : float, default=0.01
        The chance, in the Hoeffding bound, of splitting on a feature that is not the best.
    tie_threshold : float, default=0.15
        Once the bound is below this, the best feature wins by any margin.
    criterion : {"hellinger", "entropy"}, default="hellinger"
        The split criterion. The Hellinger distance ignores how rare a class is.
    shrinkage : float, default=0.5
        How far, from 0 to 1, a leaf's statistics are shrunk towards its parent's, and naive
        Bayes is regularised.
    half_life : float or None, default=5000
        The rows after which a row counts half, so that leaves follow drift. None is never.
    max_depth : int, default=20
        The depth at which growth stops. Leaves go on learning.
    max_leaves : int, default=64
        The number of leaves at which growth stops.
    chunk_size : int, default=1000
        The number of rows that are learned at a time.
    policy : {"gmean", "raw"}, Cost, Budget or Threshold, default=None
        How `predict` picks a class. None is "gmean".
    categorical : sequence of int or str, default=None
        Indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : int, RandomState or None, default=None
        The seed of all sampling.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted classes so far.
    weights_ : ndarray of shape (n_trees,)
        The weight of each tree in use.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> model = ECISD(random_state=0).partial_fit(X, np.where(X[:, 0] > 0.95, "fraud", "ok"))
    >>> model.predict([[0.99, 0.5], [0.5, 0.5]]).tolist(), len(model.weights_)
    (['fraud', 'ok'], 5)
    """

    n_estimators: int = 15
    _: KW_ONLY
    oversampling: float = 3.0
    k_neighbors: int = 6
    max_class_rows: int | None = 200
    cost: CostMatrix | None = None
    prune: bool = False
    balanced: bool = True
    grace_period: int = 100
    delta: float = 0.01
    tie_threshold: float = 0.15
    criterion: str = "hellinger"
    shrinkage: float = 0.5
    half_life: float | None = 5000
    max_depth: int = 20
    max_leaves: int = 64

    _parameter_constraints: ClassVar[Constraints] = {
        **StreamClassifier._parameter_constraints,
        **GROWTH_CONSTRAINTS,
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "oversampling": [Interval(Real, 0, None, closed="left")],
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
        "max_class_rows": [Interval(Integral, 1, None, closed="left"), None],
        "cost": [Mapping, "array-like", None],
        "prune": ["boolean"],
    }

    @property
    def weights_(self) -> Floats:
        return self._weights[self._forest.in_use]

    def _default_policy(self) -> Policy:
        return self._cost or "gmean"

    @property
    def _cost(self) -> Cost | None:
        return None if self.cost is None else Cost(self.cost)

    def _start(self) -> None:
        self._forest = Forest(self.n_estimators, self.categorical_, growth_rules(self))
        self._weights = np.zeros(self.n_estimators)

    def _learn_weighted(self, chunk: Chunk, classes: int, rng: np.random.Generator) -> None:
        totals, elapsed = np.bincount(chunk.y, chunk.weights, classes), len(chunk)
        self._forest.prepare(chunk.X, classes)
        if self.max_class_rows is not None:
            chunk = chunk[undersample(chunk.y, self.max_class_rows, rng)]
        # A chunk of one class would penalise only the trees that know the others.
        if not (self.balanced and classes > 1 and np.count_nonzero(totals) == 1):
            self._update_ensemble(chunk, totals / totals.sum())
        self._forest.train(self._oversample(chunk, rng), elapsed)

    def _update_ensemble(self, chunk: Chunk, priors: Floats) -> None:
        """Weight the trees by real rows that they have not learned, and add a new tree."""
        forest, y = self._forest, chunk.y
        balanced = normalised_weights(chunk, balanced=True)
        natural = balanced * priors[y] * np.count_nonzero(priors)  # undoes the undersampling
        row_weights = balanced if self.balanced else natural
        scores = forest.validate(chunk.X, y, row_weights)

        chance = random_error(np.bincount(y, row_weights).astype(float))
        errors = member_errors(scores, y, row_weights, self._costs(priors)[y] * natural[:, None])
        weights = np.where(forest.in_use, 1 / (chance + errors + _ALPHA), 0.0)
        gains = contributions(scores, weights, y, row_weights)
        if self.prune:
            forest.remove_trees(gains < 0)
        slot = np.lexsort((weights, gains, forest.in_use))[0]

        # The paper takes a new tree to be faultless. One grown from a few positives is not.
        is_cautious = self.balanced and weights.any()
        weights[slot] = weights.max() / 2 if is_cautious else 1 / (chance + _ALPHA)
        forest.add_tree(int(slot))
        weights *= forest.in_use
        self._weights = weights / weights.sum()

    def _costs(self, priors: Floats) -> Floats:
        """The cost matrix, scaled so that the costliest error on every row would average 1.

        By default, an error on a class costs in inverse proportion to its prior.
        """
        by_rarity = (1 - np.eye(len(priors))) / np.where(priors, priors, np.inf)[:, None]
        costs = cost.over(self._labels) if (cost := self._cost) else by_rarity
        return np.asarray(costs / np.maximum(priors @ costs.max(axis=1), _ALPHA))

    def _oversample(self, chunk: Chunk, rng: np.random.Generator) -> Chunk:
        """SMOTE and Tomek links. A synthetic row has the weight of its seed."""
        sizes = np.bincount(chunk.y)
        extra = np.minimum(shortfall(sizes, 1.0), (self.oversampling * sizes).astype(np.int64))
        X, seeds, kept = smote_tomek(
            chunk.X, chunk.y, extra, self.k_neighbors, self.categorical_, rng
        )
        return Chunk(X.compress(kept, axis=0), chunk.y[seeds[kept]], chunk.weights[seeds[kept]])

    def _scores(self, X: Floats) -> Floats:
        return self._forest.vote(X, self._weights)

    def _state(self) -> State:
        return {"forest": self._forest.get_state(), "weights": self._weights.copy()}

    def _restore(self, state: State) -> None:
        if len(state["weights"]) != self.n_estimators:
            raise ValueError(f"the state is of n_estimators={len(state['weights'])}")
        self._forest.set_state(state["forest"])
        self._weights = state["weights"].copy()


paper_ecisd = partial(ECISD, **PAPER)


def undersample(y: Ints, most: int, rng: np.random.Generator) -> Ints:
    """The rows left when the largest class is cut evenly to `most` or twice the next."""
    second = sorted([0, *np.bincount(y).tolist()])[-2]
    return sample_classes(y, max(most, 2 * second), rng)


def random_error(priors: Floats) -> float:
    """MSE_r: the squared error of a classifier that predicts the class priors."""
    return float(priors @ (1 - priors) ** 2)


@kernel
def member_errors(scores: Floats, y: Ints, row_weights: Floats, costs: Floats) -> Floats:
    """MSE_j + ct_j of each tree. `costs` has each row's weighted cost of each prediction."""
    trees, classes, rows = scores.shape
    errors = np.zeros(trees)
    for t in range(trees):
        for i in range(rows):
            predicted = 0
            for c in range(1, classes):
                predicted = c if scores[t, c, i] > scores[t, predicted, i] else predicted
            errors[t] += row_weights[i] * (1 - scores[t, y[i], i]) ** 2 + costs[i, predicted]
    return errors


@kernel
def contributions(scores: Floats, weights: Floats, y: Ints, row_weights: Floats) -> Floats:
    """Con(j): the accuracy of the weighted vote, less its accuracy without tree j."""
    trees, classes, rows = scores.shape
    votes = np.zeros((classes, rows))
    for t in range(trees):
        for c in range(classes):
            for i in range(rows):
                votes[c, i] += weights[t] * scores[t, c, i]
    accuracy, own, best_other = np.zeros(trees + 1), np.empty(rows), np.empty(rows)
    for out in range(trees + 1):  # the last round leaves no tree out
        t, weight = min(out, trees - 1), weights[out] if out < trees else 0.0
        for i in range(rows):
            own[i] = best_other[i] = 0.0
        for c in range(classes):
            for i in range(rows):
                rest = votes[c, i] - weight * scores[t, c, i]
                own[i] += rest if y[i] == c else 0.0
                best_other[i] = max(best_other[i], 0.0 if y[i] == c else rest)
        for i in range(rows):
            accuracy[out] += row_weights[i] * (own[i] > best_other[i])
    gains = np.empty(trees)
    for t in range(trees):
        gain = accuracy[trees] - accuracy[t]
        gains[t] = gain if abs(gain) > 1e-12 else 0.0  # equal counts, summed in another order
    return gains
