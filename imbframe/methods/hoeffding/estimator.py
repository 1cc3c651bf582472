"""One Hoeffding tree as a scikit-learn estimator."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from imbframe.compiled import Floats
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.hoeffding.forest import Forest
from imbframe.methods.hoeffding.layout import GrowthRules

GROWTH_CONSTRAINTS: Constraints = {
    "grace_period": [Interval(Integral, 1, None, closed="left")],
    "delta": [Interval(Real, 0, 1, closed="neither")],
    "tie_threshold": [Interval(Real, 0, None, closed="left")],
    "criterion": [StrOptions({"hellinger", "entropy"})],
    "balanced": ["boolean"],
    "shrinkage": [Interval(Real, 0, 1, closed="right")],
    "half_life": [Interval(Real, 0, None, closed="neither"), None],
    "max_depth": [Interval(Integral, 0, None, closed="left")],
    "max_leaves": [Interval(Integral, 2, 1 << 20, closed="both")],
}


def growth_rules(model: Any) -> GrowthRules:
    """The rules that an estimator's parameters of `GROWTH_CONSTRAINTS` state."""
    return GrowthRules(
        grace_period=int(model.grace_period),
        delta=float(model.delta),
        tie_threshold=float(model.tie_threshold),
        hellinger=model.criterion == "hellinger",
        balanced=bool(model.balanced),
        shrinkage=float(model.shrinkage),
        half_life=float(model.half_life or np.inf),
        max_depth=int(model.max_depth),
        max_leaves=int(model.max_leaves),
    )


def normalised_weights(chunk: Chunk, balanced: bool) -> Floats:
    """The rows' weights, scaled to sum to 1; if `balanced`, with the same total in each class."""
    if not balanced:
        return chunk.weights / chunk.weights.sum()
    totals = np.bincount(chunk.y, chunk.weights)
    return chunk.weights / (totals * np.count_nonzero(totals))[chunk.y]


@dataclass(eq=False, repr=False, kw_only=True)
class HoeffdingTree(StreamClassifier):
    """An incremental decision tree (Domingos and Hulten) with naive Bayes in its leaves.

    Parameters
    ----------
    balanced : bool, default=True
        Whether each class weighs the same, in splits and in predictions.
    grace_period : int, default=200
        The rows that a leaf learns between two attempts to split.
    delta : float, default=0.001
        The chance, in the Hoeffding bound, of splitting on a feature that is not the best.
    tie_threshold : float, default=0.1
        Once the bound is below this, the best feature wins by any margin.
    criterion : {"hellinger", "entropy"}, default="hellinger"
        The split criterion. The Hellinger distance ignores how rare a class is.
    shrinkage : float, default=0.5
        How far, from 0 to 1, a leaf's statistics are shrunk towards its parent's, and naive
        Bayes is regularised.
    half_life : float or None, default=10000
        The rows after which a row counts half, so that leaves follow drift. None is never.
    max_depth : int, default=20
        The depth at which growth stops. Leaves go on learning.
    max_leaves : int, default=256
        The number of leaves at which growth stops.
    chunk_size : int, default=1000
        The number of rows that are learned at a time.
    policy : {"gmean", "raw"}, Cost, Budget or Threshold, default=None
        How `predict` picks a class. None is "gmean".
    categorical : sequence of int or str, default=None
        Indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : int, RandomState or None, default=None
        Unused: the tree draws nothing at random.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted classes so far.
    n_leaves_, depth_ : int
        The size of the tree.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> HoeffdingTree().fit(X, X[:, 0] > 0.95).predict([[0.99, 0.5], [0.5, 0.5]])
    array([ True, False])
    """

    grace_period: int = 200
    delta: float = 1e-3
    tie_threshold: float = 0.1
    criterion: str = "hellinger"
    balanced: bool = True
    shrinkage: float = 0.5
    half_life: float | None = 10_000
    max_depth: int = 20
    max_leaves: int = 256

    _parameter_constraints: ClassVar[Constraints] = (
        StreamClassifier._parameter_constraints | GROWTH_CONSTRAINTS
    )

    @property
    def n_leaves_(self) -> int:
        return int(self._forest.trees.leaves[0])

    @property
    def depth_(self) -> int:
        return self._forest.depth(0)

    def _start(self) -> None:
        self._forest = Forest(1, self.categorical_, growth_rules(self))
        self._forest.add_tree(0)

    def _learn_weighted(self, chunk: Chunk, classes: int, rng: np.random.Generator) -> None:
        self._forest.prepare(chunk.X, classes)
        self._forest.validate(chunk.X, chunk.y, normalised_weights(chunk, self.balanced))
        # A copy, since the kernel may go on after the caller has its rows back.
        self._forest.train(Chunk.concatenate([chunk]), len(chunk))

    def _scores(self, X: Floats) -> Floats:
        return self._forest.vote(X, np.ones(1))

    def _state(self) -> State:
        return self._forest.get_state()

    def _restore(self, state: State) -> None:
        self._forest.set_state(state)
