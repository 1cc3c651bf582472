"""AUE2 (Brzezinski and Stefanowski): incremental trees, weighted by their error on each chunk."""

from typing import Any, ClassVar

import numpy as np

from imbframe.parts import Embedded, Floats, Ints, State
from imbframe_rivals.ensemble import ChunkEnsemble

_EPSILON = 1e-12  # keeps a weight finite


class AUE2(ChunkEnsemble):
    """The accuracy updated ensemble. It follows drift, and does nothing about skew.

    Attributes
    ----------
    weights_ : each member's share of the vote, oldest first.
    """

    _tree: ClassVar[dict[str, Any]] = {"grace_period": 100, "delta": 0.01}

    def _start(self) -> None:
        self._members: list[Embedded] = []
        self.weights_ = np.empty(0)

    def _learn(self, X: Floats, y: Ints, classes: int, rng: np.random.Generator) -> None:
        shares = np.bincount(y) / len(y)
        chance = shares @ (1 - shares) ** 2
        errors = [self._error(member, X, y) for member in self._members]
        if len(errors) == self.n_estimators:
            worst = int(np.argmax(errors))
            del self._members[worst], errors[worst]
        self._members.append(self._new_learner())
        weights = 1 / (chance + np.array([*errors, 0.0]) + _EPSILON)  # the new one is faultless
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
