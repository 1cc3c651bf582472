"""Implements AUE2 (Brzezinski and Stefanowski), the accuracy updated ensemble."""

from typing import Any, ClassVar

import numpy as np

from imbframe.parts import Embedded, Floats, Ints, State
from imbframe_rivals.ensemble import ChunkEnsemble

_EPSILON = 1e-12  # keeps a weight finite


class AUE2(ChunkEnsemble):
    """An ensemble of incremental learners, weighted by their squared error on the latest chunk.

    It adapts to drift, but does nothing about class imbalance.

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
        Each member's share of the vote, oldest first.
    """

    _tree: ClassVar[dict[str, Any]] = {"grace_period": 100, "delta": 0.01}

    def _start(self) -> None:
        self._members: list[Embedded] = []
        self.weights_ = np.empty(0)

    def _learn(self, X: Floats, y: Ints, classes: int, rng: np.random.Generator) -> None:
        priors = np.bincount(y) / len(y)
        random_mse = priors @ (1 - priors) ** 2
        errors = [self._error(member, X, y) for member in self._members]
        if len(errors) == self.n_estimators:
            worst = int(np.argmax(errors))
            del self._members[worst], errors[worst]
        self._members.append(self._new_learner())
        weights = 1 / (
            random_mse + np.array([*errors, 0.0]) + _EPSILON
        )  # the new member's error: 0
        self.weights_ = weights / weights.sum()
        for member in self._members:
            member.learn(X, y, self._labels, rng)

    def _error(self, member: Embedded, X: Floats, y: Ints) -> float:
        return float(np.mean((1 - self._mean_scores([member], X)[np.arange(len(y)), y]) ** 2))

    def _scores(self, X: Floats) -> Floats:
        votes = (w * m.scores(X) for w, m in zip(self.weights_, self._members, strict=True))
        return np.asarray(sum(votes))

    def _state(self) -> State:
        return {"members": [m.get_state() for m in self._members], "weights": self.weights_.copy()}

    def _restore(self, state: State) -> None:
        self._members = [self._new_learner(member) for member in state["members"]]
        self.weights_ = state["weights"].copy()
