"""The windowed forest and windowed boosting as stream classifiers."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import ClassVar

import numpy as np

from imbframe.compiled import Bools, Floats
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.numerics.async_update import AsyncUpdate
from imbframe.methods.numerics.reservoir import RESERVOIR_CONSTRAINTS, DecayedReservoir
from imbframe.methods.numerics.softmax import softmax
from imbframe.methods.preprocessing.categories import Categories
from imbframe.methods.trees.fitting import refit_trees
from imbframe.methods.trees.forests import (
    GAIN_RETENTION,
    codes_of,
    empty_trees,
    feature_pool,
    make_sample,
    restore_trees,
    trees_state,
)
from imbframe.methods.trees.growth import GrowthRules
from imbframe.methods.trees.kernels import BINS, Codes, Sample, leaf_sums

_EDGE_ROWS = 128  # rows whose quantiles become the bins' edges


class _WindowTrees(StreamClassifier):
    """Trees whose leaves are all refitted each chunk, while their splits are renewed in turn."""

    _parameter_constraints: ClassVar[Constraints] = {
        **StreamClassifier._parameter_constraints,
        **RESERVOIR_CONSTRAINTS,
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "max_depth": [Interval(Integral, 1, None, closed="left")],
        "lifetime": [Interval(Real, 0, None, closed="neither")],
    }
    n_estimators: int
    max_depth: int
    lifetime: float
    window: int
    half_life: float
    _class_rows: ClassVar[float]  # a half-life lasts for at least this many rows of a class
    _ratio: ClassVar[float]  # the most that the largest class outweighs the next

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of what the splits have gained lately."""
        gains = self._trees.get().gains
        return gains / (gains.sum() + 1e-12)

    def _rules(self, features: int) -> GrowthRules:
        raise NotImplementedError

    def _start(self) -> None:
        self._categories = Categories(int(self.categorical_.sum()), BINS)
        self._window = DecayedReservoir(self.window, self.half_life, self._class_rows)
        self._trees = AsyncUpdate(
            empty_trees(self.n_estimators, self.max_depth, len(self.categorical_))
        )
        self._priors, self._rows, self._grown = np.zeros(0), 0, 0

    def _learn_weighted(self, chunk: Chunk, classes: int, rng: np.random.Generator) -> None:
        if self.categorical_.any():
            self._categories.learn(chunk.X[:, self.categorical_])
        self._window.add(chunk, classes, rng)
        regrow = self._trees_to_regrow(len(chunk), classes > len(self._priors))
        sample = self._sample(rng)
        self._priors = sample.priors
        trees = self._trees.get()
        gains = trees.gains * GAIN_RETENTION ** regrow.sum()
        values = np.zeros((*trees.nodes.shape, classes))
        self._trees = AsyncUpdate(trees._replace(values=values, gains=gains))
        rules, seed = self._rules(chunk.X.shape[1]), int(rng.integers(2**62))
        self._trees.update(refit_trees, sample, rules, regrow, feature_pool(gains), seed)

    def _trees_to_regrow(self, rows: int, new_class: bool) -> Bools:
        """The trees to regrow: more of them while the stream is young, and all for a new class."""
        self._rows += rows
        share = 1.0 if new_class else min(rows / min(self.lifetime, self._rows), 1.0)
        turns = self._grown + np.arange(np.ceil(share * self.n_estimators), dtype=np.int64)
        self._grown += len(turns)
        # In golden-ratio order, so that each chunk renews early and late stages of boosting alike.
        order = np.argsort(np.arange(self.n_estimators) * 0.618034 % 1)
        regrow = np.zeros(self.n_estimators, dtype=bool)
        regrow[order[turns % self.n_estimators]] = True
        return regrow

    def _sample(self, rng: np.random.Generator) -> Sample:
        X, y = self._window.X, self._window.y
        weights, totals = self._window.weights(self._ratio)
        rows, priors = Chunk(X, y, weights), totals / totals.sum()
        codes, measures = self._codes(X), weights / totals[y]
        return make_sample(rows, codes, self.categorical_, priors, measures, _EDGE_ROWS, rng)

    def _codes(self, X: Floats) -> Codes:
        return codes_of(X, self.categorical_, self._categories)

    def _state(self) -> State:
        return self._serving_state() | {"window": self._window.get_state()}

    def _serving_state(self) -> State:
        return {
            "categories": self._categories.get_state(),
            **trees_state(self._trees.get()),
            "priors": self._priors.copy(),
            "rows": self._rows,
            "grown": self._grown,
        }

    def _restore(self, state: State) -> None:
        self._trees = AsyncUpdate(restore_trees(state, self._trees.get()))
        self._categories.set_state(state["categories"])
        self._window.set_state(state.get("window"))
        self._priors = state["priors"].copy()
        self._rows, self._grown = state["rows"], state["grown"]


@dataclass(eq=False, repr=False)
class WindowForest(_WindowTrees):
    """A random forest on a decaying reservoir of every class, with a short half-life.

    Parameters
    ----------
    n_estimators : int, default=24
        The number of trees.
    max_depth : int, default=9
        Their depth. A tree also has at most 64 leaves.
    lifetime : float, default=3000
        The rows of the stream after which a tree's splits are grown anew.
    window : int, default=500
        The most rows of a class in the reservoir.
    half_life : float, default=700
        The rows of the stream after which a row counts half. A rare class decays more slowly.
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

    Examples
    --------
    >>> X = np.random.default_rng(0).random((3000, 2))
    >>> model = WindowForest(random_state=0).fit(X, (abs(X - 0.5) < 0.1).all(axis=1))
    >>> model.predict([[0.5, 0.5], [0.5, 0.9]]).tolist()
    [True, False]
    """

    n_estimators: int = 24
    _: KW_ONLY
    max_depth: int = 9
    lifetime: float = 3000
    window: int = 500
    half_life: float = 700

    _class_rows, _ratio = 30, 2.0

    def _rules(self, features: int) -> GrowthRules:
        tries = int(np.ceil(np.sqrt(features)))
        return GrowthRules(0.0, int(self.max_depth), tries, shrinkage=0.5)

    def _scores(self, X: Floats) -> Floats:
        return softmax(np.log(leaf_sums(self._trees.get(), X, self._codes(X)) / self._priors))


@dataclass(eq=False, repr=False)
class WindowBoosting(_WindowTrees):
    """Gradient-boosted trees on a decaying reservoir of every class.

    Parameters
    ----------
    n_estimators : int, default=32
        The number of trees.
    max_depth : int, default=5
        Their depth. A tree also has at most 64 leaves.
    lifetime : float, default=6000
        The rows of the stream after which a tree's splits are grown anew.
    learning_rate : float, default=0.25
        The share of each Newton step that is taken.
    window : int, default=1000
        The most rows of a class in the reservoir.
    half_life : float, default=3000
        The rows of the stream after which a row counts half. A rare class decays more slowly.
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

    Examples
    --------
    >>> X = np.random.default_rng(0).random((3000, 2))
    >>> model = WindowBoosting(random_state=0).fit(X, (abs(X - 0.5) < 0.1).all(axis=1))
    >>> model.predict([[0.5, 0.5], [0.5, 0.9]]).tolist()
    [True, False]
    """

    n_estimators: int = 32
    _: KW_ONLY
    learning_rate: float = 0.25
    max_depth: int = 5
    lifetime: float = 6000
    window: int = 1000
    half_life: float = 3000

    _parameter_constraints: ClassVar[Constraints] = {
        **_WindowTrees._parameter_constraints,
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
    }
    _class_rows, _ratio = 100, 4.0

    def _rules(self, features: int) -> GrowthRules:
        tries = int(np.ceil(max(1.5 * np.sqrt(features), min(features / 5, 100))))
        return GrowthRules(float(self.learning_rate), int(self.max_depth), tries, shrinkage=3.0)

    def _scores(self, X: Floats) -> Floats:
        return softmax(leaf_sums(self._trees.get(), X, self._codes(X)))
