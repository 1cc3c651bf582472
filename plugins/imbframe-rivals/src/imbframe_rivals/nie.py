"""Implements Learn++.NIE (Ditzler and Polikar), for nonstationary, imbalanced environments."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from imbframe.metrics import gmean
from imbframe.parts import Embedded, Floats, Ints, State
from imbframe_rivals.ensemble import ChunkEnsemble

BAG_SIZE = 5
_SLOPE, _OFFSET = 0.5, 10  # of the sigmoid over a bag's age, in chunks
_MAX_RATIOS = 100  # error ratios kept for a bag; the sigmoid gives older ones no weight
_MIN_ERROR = 1e-3  # keeps a weight finite


@dataclass
class _Bag:
    learners: list[Embedded]
    ratios: list[float]  # e / (1 − e) on each chunk of its life


class LearnNIE(ChunkEnsemble):
    """An ensemble that adds a bag of undersampled learners for each chunk.

    Each bag is one member, weighted by its recent G-mean. When the ensemble is full, the bag with
    the lowest weight is dropped.

    Parameters
    ----------
    estimator : StreamClassifier, default=None
        The base learner. None uses a Hoeffding tree.
    n_estimators : int, default=15
        The largest number of members.
    chunk_size : int, default=1000
        The number of rows learned at a time.
    policy : Policy or None, default="raw"
        How `predict` picks a class, as in `HoeffdingTree`. "raw" takes the highest vote.
    categorical : sequence of int or str, default=None
        The indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : int, RandomState instance or None, default=None
        The random seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    weights_ : ndarray of shape (n_members,)
        Each bag's share of the vote, oldest first.
    """

    @property
    def weights_(self) -> Floats:
        weights = np.array([vote_weight(bag.ratios) for bag in self._bags]) + 1e-12
        return weights / weights.sum()

    def _start(self) -> None:
        self._bags: list[_Bag] = []

    def _learn(self, X: Floats, y: Ints, classes: int, rng: np.random.Generator) -> None:
        if self._bags and (y == y[0]).all():
            return  # G-mean is undefined, so no bag could be weighted
        self._bags.append(_Bag([self._new_learner() for _ in range(BAG_SIZE)], []))
        for learner in self._bags[-1].learners:
            rows = undersample(y, rng)
            learner.learn(X[rows], y[rows], self._labels, rng)
        for bag in self._bags:
            quality = gmean(y, self._mean_scores(bag.learners, X).argmax(axis=1))
            error = float(np.clip(1 - np.nan_to_num(quality), _MIN_ERROR, 0.5))
            bag.ratios = [*bag.ratios, error / (1 - error)][-_MAX_RATIOS:]
        if len(self._bags) > self.n_estimators:
            del self._bags[self.weights_[:-1].argmin()]

    def _scores(self, X: Floats) -> Floats:
        pairs = zip(self.weights_, self._bags, strict=True)
        return np.asarray(sum(w * self._mean_scores(bag.learners, X) for w, bag in pairs))

    def _state(self) -> State:
        return {
            "learners": [[each.get_state() for each in bag.learners] for bag in self._bags],
            "ratios": [list(bag.ratios) for bag in self._bags],
        }

    def _restore(self, state: State) -> None:
        self._bags = [
            _Bag([self._new_learner(each) for each in learners], list(ratios))
            for learners, ratios in zip(state["learners"], state["ratios"], strict=True)
        ]


def undersample(y: Ints, rng: np.random.Generator) -> Ints:
    """Select all rows of the smaller classes, and `len(y) // BAG_SIZE` rows of the largest."""
    largest = y == np.bincount(y).argmax()
    drawn = rng.permutation(np.flatnonzero(largest))[: max(len(y) // BAG_SIZE, 1)]
    return np.concatenate([np.flatnonzero(~largest), drawn])


def vote_weight(ratios: list[float]) -> float:
    """Return a bag's weight, ln(1 / mean error ratio), over about the last `_OFFSET` chunks."""
    age = np.arange(len(ratios))[::-1]
    return max(-float(np.log(np.average(ratios, weights=expit(_SLOPE * (_OFFSET - age))))), 0.0)
