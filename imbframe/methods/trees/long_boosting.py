"""Gradient-boosted trees on a long memory of the stream."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints, Singles, kernel
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.numerics.async_update import AsyncUpdate
from imbframe.methods.numerics.long_memory import LongMemory, as_single
from imbframe.methods.numerics.softmax import softmax
from imbframe.methods.preprocessing.categories import Categories
from imbframe.methods.preprocessing.combinations import MOST_NUMBERS, combine_pairs
from imbframe.methods.trees.fitting import replace_trees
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
from imbframe.methods.trees.kernels import BINS, Codes, leaf_sums

_RATIO = 30.0  # the most that the largest class outweighs the next
_SAMPLE_ROWS = 5000  # rows on which trees are grown
_EDGE_ROWS = 256  # rows whose quantiles become the bins' edges
_LEAST_IMPORTANCE, _YOUNG_IMPORTANCE, _YOUNG_CHUNKS = 0.03, 0.2, 3
# All trees are regrown within so many rows, or this share of the rows remembered if that is more;
# and at least at this many times the growth of the rare rows.
_RENEWAL_ROWS, _RENEWAL_SHARE, _PACE = 32_000, 0.15, 3.0
_FEWEST_TREES, _TREES_A_SAMPLE = 8, 32
_SHRINKAGE, _NOISE_SHRINKAGE = 2.0, 0.01  # of a leaf: a constant, and a share of all curvature
_RECODING_CHUNKS = 64
_DRIFT_DISCOUNT = 8.0


class _Scored(NamedTuple):
    """Rows with their combined features, their codes and their leaf sums."""

    X: Singles
    codes: Codes
    sums: Floats


@dataclass(eq=False, repr=False)
class LongBoosting(StreamClassifier):
    """Gradient-boosted trees on a bounded memory: months of rare rows, and a sample of the rest.

    Each chunk, the oldest few trees are grown anew on the residuals of all the others. So the model
    keeps improving, at a cost that does not grow. Rows that it gets wrong are likelier to be kept,
    and to be in a tree's sample, and are weighted accordingly. With up to seven numeric features,
    the trees also split on their products, ratios and differences.

    Parameters
    ----------
    n_estimators : int, default=128
        The number of trees.
    learning_rate : float, default=0.1
        The share of each Newton step that is taken.
    max_depth : int, default=4
        Their depth. A tree also has at most 64 leaves.
    half_life : float, default=500000
        The rows of the stream after which a row counts half.
    megabytes : float, default=16
        The bound of the memory, which also has from 1,000 to 32,000 rows.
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
    >>> model = LongBoosting(random_state=0).fit(X, (abs(X - 0.5) < 0.1).all(axis=1))
    >>> model.predict([[0.5, 0.5], [0.5, 0.9]]).tolist()
    [True, False]
    """

    n_estimators: int = 128
    _: KW_ONLY
    learning_rate: float = 0.1
    max_depth: int = 4
    half_life: float = 500_000
    megabytes: float = 16

    _parameter_constraints: ClassVar[Constraints] = {
        **StreamClassifier._parameter_constraints,
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
        "max_depth": [Interval(Integral, 1, None, closed="left")],
        "half_life": [Interval(Real, 0, None, closed="right")],
        "megabytes": [Interval(Real, 0, None, closed="neither")],
    }

    def discount(self) -> None:
        """After a drift, let the memory count for less. It is kept, in case it is of use again."""
        self._memory.discount(_DRIFT_DISCOUNT)
        self._rare_rows /= _DRIFT_DISCOUNT

    def _start(self) -> None:
        numbers = np.flatnonzero(~self.categorical_)
        self._combined = numbers if len(numbers) <= MOST_NUMBERS else numbers[:0]
        features = self._widened(np.empty((0, len(self.categorical_)), np.float32)).shape[1]
        self._categorical = np.pad(self.categorical_, (0, features - len(self.categorical_)))
        self._categories = Categories(int(self.categorical_.sum()), BINS)
        self._memory = LongMemory(len(self.categorical_), self.megabytes, self.half_life)
        self._trees = AsyncUpdate(empty_trees(self.n_estimators, self.max_depth, features))
        self._priors = np.zeros(0)  # the classes' shares of the weight, from which the trees start
        self._chunks = self._grown = 0
        self._due = self._rare_rows = 0.0  # trees to regrow; the rows outside the largest class
        self._scored: _Scored | None = None  # the memory's rows

    def _scores(self, X: Floats) -> Floats:
        sums = self._score(as_single(X)).sums
        return softmax(sums) if sums.shape[1] else sums  # it may be new in a restored blend

    def _learn_weighted(self, chunk: Chunk, classes: int, rng: np.random.Generator) -> None:
        self._chunks, is_new = self._chunks + 1, classes > len(self._priors)
        if is_new:
            self._clear_trees(classes)
        if self._chunks.bit_count() == 1 or self._chunks % _RECODING_CHUNKS == 0:
            self._recode(as_single(chunk.X))
        self._remember(chunk, classes, rng)
        rare = len(chunk) - int(np.bincount(chunk.y).max())
        self._rare_rows += rare
        renewal = max(_RENEWAL_ROWS, _RENEWAL_SHARE * min(self._memory.seen, self.half_life))
        share = max(len(chunk) / renewal, _PACE * rare / max(self._rare_rows, 1))
        self._due += self.n_estimators * (1 if is_new else share)
        if self._due >= min(_FEWEST_TREES, self.n_estimators):
            self._regrow(min(int(self._due), self.n_estimators), rng)

    def _inherit(self, other: Any, columns: Ints, rng: np.random.Generator) -> None:
        """Take over the memory of one that has learned more, with its features in `columns`."""
        codes = np.array([self._labels.index(label) for label in other._labels], np.int64)
        if self._memory.inherit(other._memory, columns, codes, rng):
            self._chunks, self._rare_rows = other._chunks, other._rare_rows
            self._clear_trees(len(self._labels))
            self._recode(self._memory.X[:0])
            self._regrow(self.n_estimators, rng)

    def _remembered(self) -> Chunk:
        return self._memory.sample_of_each_class()

    def _clear_trees(self, classes: int) -> None:
        trees = self._trees.get()
        self._trees = AsyncUpdate(trees._replace(values=np.zeros((*trees.nodes.shape, classes))))
        self._priors, self._scored = np.full(classes, 1 / classes), None

    def _recode(self, X: Singles) -> None:
        """Only now and then do categories get other codes, since all rows are scored anew."""
        if self.categorical_.any():
            held = self._memory.X[:, self.categorical_][self._memory.rows["y"] >= 0]
            self._categories.learn(np.vstack([held, X[:, self.categorical_]], dtype=np.float64))
            self._scored = None

    def _widened(self, X: Singles) -> Singles:
        if len(self._combined) < 2:
            return X
        return np.hstack([X, combine_pairs(X.take(self._combined, axis=1).astype(np.float64))])

    def _score(self, X: Singles) -> _Scored:
        codes = codes_of(X := self._widened(X), self._categorical, self._categories)
        return _Scored(X, codes, leaf_sums(self._trees.get(), X, codes))

    def _remember(self, chunk: Chunk, classes: int, rng: np.random.Generator) -> None:
        scored = self._score(as_single(chunk.X))
        errors = _errors(scored.sums, self._priors, chunk.y)[1]
        importance = np.maximum(np.sqrt(errors), _LEAST_IMPORTANCE)
        if self._chunks <= _YOUNG_CHUNKS:  # its errors say little yet
            importance[:] = _YOUNG_IMPORTANCE
        kept, slots = self._memory.add(chunk, classes, importance, rng)
        if self._scored and len(self._scored.X) == len(self._memory.X):
            held = self._scored
            held.X[slots], held.codes[slots] = scored.X[kept], scored.codes[kept]
            held.sums[slots] = scored.sums[kept]
        else:
            self._scored = None

    def _regrow(self, count: int, rng: np.random.Generator) -> None:
        """Replace the oldest trees, each few on a new sample of the memory."""
        self._due, memory = 0.0, self._memory
        if len(self._priors) < 2:
            return
        y, features = np.maximum(memory.rows["y"], 0), len(self._categorical)
        weights, self._priors = _class_weighted(memory.weights(), y, len(self._priors))
        X, codes, sums = self._scored = self._scored or self._score(memory.X)
        tries = int(np.ceil(max(1.5 * np.sqrt(features), min(0.4 * features, 40))))
        for start in range(0, count, _TREES_A_SAMPLE):
            turns = (
                self._grown + np.arange(min(count - start, _TREES_A_SAMPLE))
            ) % self.n_estimators
            self._grown, gains = self._grown + len(turns), self._trees.get().gains
            odds, errors = _errors(sums, self._priors, y)
            at, chances, own = _sample_by_error(weights, errors, rng.random(len(y)))
            rows = Chunk(X[at].astype(np.float64), y[at], own)
            sample = make_sample(
                rows, codes[at], self._categorical, self._priors, chances, _EDGE_ROWS, rng
            )
            shrinkage = _SHRINKAGE + _NOISE_SHRINKAGE * float(own @ (errors * (1 - errors))[at])
            rules = GrowthRules(float(self.learning_rate), int(self.max_depth), tries, shrinkage)
            gains *= GAIN_RETENTION ** (len(turns) * 32 / self.n_estimators)
            draws = feature_pool(gains), int(rng.integers(2**62))
            self._trees.update(
                replace_trees, turns, sample, odds[at], rules, draws, (X, codes, sums)
            )

    def _state(self) -> State:
        return self._serving_state() | {"long_memory": self._memory.get_state()}

    def _serving_state(self) -> State:
        return {
            "categories": self._categories.get_state(),
            **trees_state(self._trees.get()),
            "priors": self._priors.copy(),
            "counts": [self._chunks, self._grown, self._due, self._rare_rows],
        }

    def _restore(self, state: State) -> None:
        self._trees = AsyncUpdate(restore_trees(state, self._trees.get()))
        self._categories.set_state(state["categories"])
        self._priors = state["priors"].copy()
        self._chunks, self._grown, self._due, self._rare_rows = state["counts"]
        if "long_memory" in state:
            self._memory.set_state(state["long_memory"])


def _class_weighted(weights: Floats, y: Ints, classes: int) -> tuple[Floats, Floats]:
    """The weights, with no class over `_RATIO` times the second; and the classes' shares of them.

    Their unit is at most a held row of that class, which gives the shrinkage its meaning.
    """
    totals, held = (np.bincount(y, own, classes) + 1e-9 for own in (weights, weights > 0))
    second = np.sort(totals)[-2]
    bounded, unit = np.minimum(totals, _RATIO * max(second, 1)), min(np.sort(held)[-2] / second, 1)
    return weights * (unit * bounded / totals)[y], bounded / bounded.sum()


@kernel
def _errors(sums: Floats, priors: Floats, y: Ints) -> tuple[Floats, Floats]:
    """The rows' probabilities, and each row's of the classes other than its own."""
    logits, errors = sums.copy(), np.empty(len(y))
    for c in range(len(priors)):
        offset = np.log(priors[c])
        for i in range(len(y)):
            logits[i, c] += offset
    proba = softmax(logits)
    for i in range(len(y)):
        errors[i] = 1 - proba[i, y[i]]
    return proba, errors


@kernel
def _sample_by_error(weights: Floats, errors: Floats, draws: Floats) -> tuple[Ints, Floats, Floats]:
    """About `_SAMPLE_ROWS` rows, by Poisson sampling in proportion to weight and root error.

    Returns their indices, those measures over their chances, and their weights over their chances.
    """
    sizes, scale = np.empty(len(weights)), 0.0
    for i in range(len(sizes)):
        sizes[i] = weights[i] * np.sqrt(errors[i] + 1e-4)
    for _ in range(4):  # the rows that are certain leave more room for the others
        room, rest = float(_SAMPLE_ROWS), 1e-300
        for size in sizes:
            room, rest = room - (size * scale >= 1), rest + size * (size * scale < 1)
        scale = max(room / rest, scale)
    at, count = np.empty(len(sizes), np.int64), 0
    measures, own = np.empty(len(sizes)), np.empty(len(sizes))
    for i, size in enumerate(sizes):
        chance = min(size * scale, 1.0)
        if draws[i] < chance:
            at[count], measures[count], own[count] = i, size / chance, weights[i] / chance
            count += 1
    return at[:count], measures[:count], own[:count]
