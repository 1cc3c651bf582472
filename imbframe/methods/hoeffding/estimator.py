"""One Hoeffding tree as a scikit-learn estimator."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.base.validation import Seed
from imbframe.methods.decision import Policy
from imbframe.methods.hoeffding.forest import Forest
from imbframe.methods.hoeffding.layout import Rules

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


def growth_rules(model: Any) -> Rules:
    """The rules that an estimator's parameters of `GROWTH_CONSTRAINTS` state."""
    return Rules(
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


def weights_per_row(y: Ints, classes: int, balanced: bool) -> Floats:
    """The weight of one row of each class, such that the rows' weights sum to 1."""
    if not balanced:
        return np.full(classes, 1 / len(y))
    sizes = np.bincount(y, minlength=classes)
    return np.asarray(1 / (np.maximum(sizes, 1) * np.count_nonzero(sizes)))


class HoeffdingTree(StreamClassifier):
    """An incremental decision tree (Domingos and Hulten) with naive Bayes in its leaves.

    Parameters
    ----------
    grace_period : rows that a leaf learns between two attempts to split.
    delta : the chance, in the Hoeffding bound, of splitting on a feature that is not the best.
    tie_threshold : once the bound is below this, the best feature wins by any margin.
    criterion : "hellinger", which ignores how rare a class is, or "entropy".
    balanced : whether each class weighs the same, in splits and in answers.
    shrinkage : how far, 0 to 1, a leaf leans on its parent and tames naive Bayes.
    half_life : rows after which a row counts half, so that leaves follow drift; None for never.
    max_depth, max_leaves : where growth stops. Leaves go on learning.
    chunk_size : rows learned at a time.
    policy : how `predict` picks a class; see `imbframe.methods.decision`. None is "gmean".
    categorical : indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : accepted for uniformity; the tree draws nothing at random.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> HoeffdingTree().fit(X, X[:, 0] > 0.95).predict([[0.99, 0.5], [0.5, 0.5]])
    array([ True, False])
    """

    _parameter_constraints: ClassVar[Constraints] = (
        StreamClassifier._parameter_constraints | GROWTH_CONSTRAINTS
    )

    def __init__(
        self,
        *,
        grace_period: int = 200,
        delta: float = 1e-3,
        tie_threshold: float = 0.1,
        criterion: str = "hellinger",
        balanced: bool = True,
        shrinkage: float = 0.5,
        half_life: float | None = 10_000,
        max_depth: int = 20,
        max_leaves: int = 256,
        chunk_size: int = 1000,
        policy: Policy | None = None,
        categorical: Sequence[int | str] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.grace_period = grace_period
        self.delta = delta
        self.tie_threshold = tie_threshold
        self.criterion = criterion
        self.balanced = balanced
        self.shrinkage = shrinkage
        self.half_life = half_life
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.chunk_size = chunk_size
        self.policy = policy
        self.categorical = categorical
        self.random_state = random_state

    @property
    def n_leaves_(self) -> int:
        return int(self._forest.trees.leaves[0])

    @property
    def depth_(self) -> int:
        return self._forest.depth(0)

    def _start(self) -> None:
        self._forest = Forest(1, self.categorical_, growth_rules(self))
        self._forest.add_tree(0)

    def _learn(self, X: Floats, y: Ints, classes: int, rng: np.random.Generator) -> None:
        self._forest.meet(X, classes)
        self._forest.assess(X, y, weights_per_row(y, classes, self.balanced))
        self._forest.train(
            X.copy(), y.copy(), len(y)
        )  # it may go on after the caller has them back

    def _scores(self, X: Floats) -> Floats:
        return self._forest.vote(X, np.ones(1))

    def _state(self) -> State:
        return self._forest.get_state()

    def _restore(self, state: State) -> None:
        self._forest.set_state(state)
