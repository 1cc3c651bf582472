"""Defines the base class and the default Hoeffding tree of AUE2 and Learn++.NIE."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from imbframe.parts import (
    Embedded,
    Floats,
    HoeffdingTree,
    Interval,
    Policy,
    Seed,
    State,
    StreamClassifier,
)

# MOA's settings, with the tree's handling of class imbalance and drift turned off.
vfdt = partial(
    HoeffdingTree,
    grace_period=200,
    delta=1e-7,
    tie_threshold=0.05,
    criterion="entropy",
    balanced=False,
    shrinkage=0.01,
    half_life=None,
    max_leaves=1024,
    policy="raw",
)


class ChunkEnsemble(StreamClassifier):
    """The base class of ensembles that add a member for each chunk. See `AUE2` for parameters."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **StreamClassifier._parameter_constraints,
        "estimator": [StreamClassifier, None],
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
    }
    _tree: ClassVar[dict[str, Any]] = {}  # where the default learner differs from VFDT

    def __init__(
        self,
        estimator: StreamClassifier | None = None,
        n_estimators: int = 15,
        *,
        chunk_size: int = 1000,
        policy: Policy | None = "raw",
        categorical: Sequence[int | str] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.chunk_size = chunk_size
        self.policy = policy
        self.categorical = categorical
        self.random_state = random_state

    def _new_learner(self, state: State | None = None) -> Embedded:
        model = vfdt(**self._tree) if self.estimator is None else self.estimator
        learner = Embedded(model, self.categorical_, self._seed)
        if state is not None:
            learner.set_state(state)
        return learner

    def _mean_scores(self, learners: Sequence[Embedded], X: Floats) -> Floats:
        """Average the learners' scores (rows, classes). Each gives 0 to classes it has not seen."""
        total = np.zeros((len(X), len(self._labels)))
        for learner in learners:
            scores = learner.scores(X)
            total[:, : scores.shape[1]] += scores
        return total / len(learners)
