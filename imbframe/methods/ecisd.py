"""ECISD (Sun, Wang and Bai): a weighted ensemble of Hoeffding trees, one planted each chunk."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.base.validation import Seed
from imbframe.methods.decision import Cost, Policy
from imbframe.methods.decision.policies import CostMatrix
from imbframe.methods.hoeffding.estimator import GROWTH_CONSTRAINTS, growth_rules, weights_per_row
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


class ECISD(StreamClassifier):
    """An ensemble classifier for imbalanced streaming data, with defaults made for heavy skew.

    Parameters
    ----------
    n_estimators : the most trees.
    oversampling : synthetic rows per row of a smaller class, until it matches the largest.
    k_neighbors : SMOTE's neighbours.
    max_class_rows : each chunk is thinned to this many rows of a class, or, if that is more, to
        twice the size of the second largest class. None learns all rows.
    cost : `cost[truth][answer]`, as a mapping by class or a square array. It enters the trees'
        weights and, unless `policy` is given, the decision. By default an error costs in inverse
        proportion to the share of its class.
    prune : whether every tree that lowers the vote's accuracy is deleted, or only the worst
        replaced.
    balanced : whether each class weighs the same, in judging the trees and inside them.

    The other parameters are those of `HoeffdingTree`. `ECISD(**PAPER)` is the paper's method.

    Attributes
    ----------
    weights_ : the weight of each tree in use.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> model = ECISD(random_state=0).partial_fit(X, np.where(X[:, 0] > 0.95, "fraud", "ok"))
    >>> model.predict([[0.99, 0.5], [0.5, 0.5]]).tolist(), len(model.weights_)
    (['fraud', 'ok'], 5)
    """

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

    def __init__(
        self,
        n_estimators: int = 15,
        *,
        oversampling: float = 3.0,
        k_neighbors: int = 6,
        max_class_rows: int | None = 200,
        cost: CostMatrix | None = None,
        prune: bool = False,
        balanced: bool = True,
        grace_period: int = 100,
        delta: float = 0.01,
        tie_threshold: float = 0.15,
        criterion: str = "hellinger",
        shrinkage: float = 0.5,
        half_life: float | None = 5000,
        max_depth: int = 20,
        max_leaves: int = 64,
        chunk_size: int = 1000,
        policy: Policy | None = None,
        categorical: Sequence[int | str] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.oversampling = oversampling
        self.k_neighbors = k_neighbors
        self.max_class_rows = max_class_rows
        self.cost = cost
        self.prune = prune
        self.balanced = balanced
        self.grace_period = grace_period
        self.delta = delta
        self.tie_threshold = tie_threshold
        self.criterion = criterion
        self.shrinkage = shrinkage
        self.half_life = half_life
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.chunk_size = chunk_size
        self.policy = policy
        self.categorical = categorical
        self.random_state = random_state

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

    def _learn(self, X: Floats, y: Ints, classes: int, rng: np.random.Generator) -> None:
        sizes, elapsed = np.bincount(y, minlength=classes), len(y)
        self._forest.meet(X, classes)
        if self.max_class_rows is not None:
            rows = thin(y, sizes, self.max_class_rows, rng)
            X, y = X.take(rows, axis=0), y[rows]
        # A chunk of one class would find fault only with the trees that know the others.
        if not (self.balanced and classes > 1 and np.count_nonzero(sizes) == 1):
            self._renew(X, y, sizes / elapsed)
        self._forest.train(*self._sample(X, y, rng), elapsed)

    def _renew(self, X: Floats, y: Ints, shares: Floats) -> None:
        """Weigh the trees on real rows that they have not learned, and plant a new one."""
        forest, classes = self._forest, len(shares)
        even = weights_per_row(y, classes, balanced=True)
        natural = even * shares * np.count_nonzero(shares)  # undoes the thinning
        per_row = even if self.balanced else natural
        scores = forest.assess(X, y, per_row)

        chance = random_error(np.bincount(y, minlength=classes) * per_row)
        errors = member_errors(scores, y, per_row, self._costs(shares) * natural[:, None])
        weights = np.where(forest.in_use, 1 / (chance + errors + _ALPHA), 0.0)
        gains = contributions(scores, weights, y, per_row)
        if self.prune:
            forest.remove_trees(gains < 0)
        place = np.lexsort((weights, gains, forest.in_use))[0]

        # The paper takes a new tree to be faultless. One grown from a few positives is not.
        doubt = self.balanced and weights.any()
        weights[place] = weights.max() / 2 if doubt else 1 / (chance + _ALPHA)
        forest.add_tree(int(place))
        weights *= forest.in_use
        self._weights = weights / weights.sum()

    def _costs(self, shares: Floats) -> Floats:
        """The cost matrix, in units such that the dearest error on every row would average 1."""
        if not (cost := self._cost):
            return _by_rarity(shares)
        costs = cost.over(self._labels)
        return np.asarray(costs / max(shares @ costs.max(axis=1), _ALPHA))

    def _sample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        sizes = np.bincount(y)
        extra = np.minimum(shortfall(sizes, 1.0), (self.oversampling * sizes).astype(np.int64))
        X, y, kept = smote_tomek(X, y, extra, self.k_neighbors, self.categorical_, rng)
        return X.compress(kept, axis=0), y[kept]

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


def thin(y: Ints, sizes: Ints, most: int, rng: np.random.Generator) -> Ints:
    """The rows left when the largest class is cut evenly to `most` or twice the next."""
    second = sorted(sizes.tolist())[-2] if len(sizes) > 1 else 0
    return sample_classes(y, max(most, 2 * second), rng)


def random_error(shares: Floats) -> float:
    """MSE_r: the squared error of a classifier that answers the class shares."""
    return float(shares @ (1 - shares) ** 2)


@kernel
def _by_rarity(shares: Floats) -> Floats:
    """The default costs: an error on a class costs in inverse proportion to its share."""
    costs, present = np.zeros((len(shares), len(shares))), np.count_nonzero(shares)
    for truth, share in enumerate(shares):
        for answer in range(len(shares) if share else 0):
            costs[truth, answer] = (answer != truth) / (share * present)
    return costs


@kernel
def member_errors(scores: Floats, y: Ints, per_row: Floats, costs: Floats) -> Floats:
    """MSE_j + ct_j of each tree. `per_row` and `costs` already hold each class's row weight."""
    trees, classes, rows = scores.shape
    errors = np.zeros(trees)
    for t in range(trees):
        for i in range(rows):
            answer = 0
            for c in range(1, classes):
                answer = c if scores[t, c, i] > scores[t, answer, i] else answer
            errors[t] += per_row[y[i]] * (1 - scores[t, y[i], i]) ** 2 + costs[y[i], answer]
    return errors


@kernel
def contributions(scores: Floats, weights: Floats, y: Ints, per_row: Floats) -> Floats:
    """Con(j): the accuracy of the weighted vote, less its accuracy without tree j."""
    trees, classes, rows = scores.shape
    votes = np.zeros((classes, rows))
    for t in range(trees):
        for c in range(classes):
            for i in range(rows):
                votes[c, i] += weights[t] * scores[t, c, i]
    accuracy, own, rival = np.zeros(trees + 1), np.empty(rows), np.empty(rows)
    for out in range(trees + 1):  # the last round leaves no tree out
        t, weight = min(out, trees - 1), weights[out] if out < trees else 0.0
        for i in range(rows):
            own[i] = rival[i] = 0.0
        for c in range(classes):
            for i in range(rows):
                rest = votes[c, i] - weight * scores[t, c, i]
                own[i] += rest if y[i] == c else 0.0
                rival[i] = max(rival[i], 0.0 if y[i] == c else rest)
        for i in range(rows):
            accuracy[out] += per_row[y[i]] * (own[i] > rival[i])
    gains = np.empty(trees)
    for t in range(trees):
        gain = accuracy[trees] - accuracy[t]
        gains[t] = gain if abs(gain) > 1e-12 else 0.0  # equal counts, summed in another order
    return gains
