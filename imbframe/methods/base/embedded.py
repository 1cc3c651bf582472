"""A stream learner as a member of another."""

from typing import Any

import numpy as np
from sklearn.base import clone

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.sklearn_private import validate_params
from imbframe.methods.base.stream import State, StreamClassifier


class Embedded:
    """A copy of a stream classifier as a member of another, which validates, chunks and decides."""

    def __init__(self, model: StreamClassifier, categorical: Bools, seed: int) -> None:
        self.model: Any = clone(model)
        validate_params(self.model)
        self.model.categorical_, self.model.n_features_in_ = categorical, len(categorical)
        self.model._seed = seed
        self.model._reset_model()

    def learn(
        self,
        X: Floats,
        y: Ints,
        labels: list[Any],
        rng: np.random.Generator,
        weights: Any = None,
        keys: Any = None,
    ) -> None:
        """Learn a chunk of any size, whose codes index `labels`."""
        self.model._labels = list(labels)
        chunk = Chunk(X, y, np.ones(len(y)) if weights is None else weights, keys)
        self.model._learn_weighted(chunk, len(labels), rng)

    def scores(self, X: Floats) -> Floats:
        return self.model._scores(X)

    def get_state(self, *, serving_only: bool = False) -> State:
        state: State = self.model._serving_state() if serving_only else self.model._state()
        return state

    def set_state(self, state: State) -> None:
        self.model._restore(state)
