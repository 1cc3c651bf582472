"""A model and its decision stage, over a fixed set of features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.models.refit import Fitter, Model, ModelStats, RefitModel, StreamModel
from imbframe.engine.models.spec import ModelSpec
from imbframe.methods.decision import Decision
from imbframe.methods.preprocessing.outliers import clip_outliers


class Learner:
    """Rows may have more columns than it was made for: it reads the first of them."""

    def __init__(
        self, recipe: ModelSpec, categorical: Bools, work: ModelStats, fitter: Fitter | None = None
    ) -> None:
        self.categorical = categorical
        self.model: Model = (
            StreamModel(recipe, categorical, work)
            if recipe.is_stream
            else RefitModel(recipe, categorical, work, fitter)
        )
        self.decision = Decision(recipe.policy)
        self.keys: list[str] = []  # the classes as of the last chunk
        self.chunks = 0
        self._last_chunk: tuple[Floats, Ints] | None = None

    @property
    def ready(self) -> bool:
        return bool(self.decision.labels)

    def scores(self, X: Floats) -> Floats:
        return self.model.scores(self._own(X), self.keys)

    def learn(self, X: Floats, y: Ints, keys: Sequence[str], scores: Floats | None = None) -> None:
        """Learn the chunk, and calibrate on its `scores` from before, found here if not given."""
        X = self._own(X)
        try:
            if self.ready and scores is None:
                scores = self.scores(X)
        finally:  # a fit that cannot score must not keep the next one from being made
            self.keys, self.chunks = list(keys), self.chunks + 1
            self.model.learn(clip_outliers(X, self.categorical), y, self.keys)
        if self.ready and scores is not None:
            self.decision.learn(scores, y, keys)  # last, as the model's kernels may still run
        else:
            self._last_chunk = X, y
        self.poll()

    def poll(self) -> None:
        self.model.poll()
        if self.model.updates and self._last_chunk:
            (X, y), self._last_chunk = self._last_chunk, None
            self.decision.learn(self.scores(X), y, self.keys, in_sample=True)

    def get_state(self, *, serving_only: bool = False) -> dict[str, Any]:
        return {
            "categorical": self.categorical,
            "keys": list(self.keys),
            "chunks": self.chunks,
            "model": self.model.get_state(serving_only=serving_only),
            "decision": self.decision.get_state(),
        }

    @classmethod
    def restored(
        cls,
        state: dict[str, Any],
        recipe: ModelSpec,
        work: ModelStats,
        fitter: Fitter | None = None,
    ) -> "Learner":
        learner = cls(recipe, state["categorical"], work, fitter)
        learner.keys, learner.chunks = list(state["keys"]), state["chunks"]
        learner.model.set_state(state["model"], learner.keys)
        learner.decision.set_state(state["decision"])
        return learner

    def _own(self, X: Floats) -> Floats:
        return np.ascontiguousarray(X[:, : len(self.categorical)])
