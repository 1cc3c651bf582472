"""One set of members and the stack over them: what a blend knows of one concept."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.base.stream import Embedded, State, StreamClassifier
from imbframe.methods.base.tags import takes_raw_features
from imbframe.methods.base.validation import spread
from imbframe.methods.numerics.stacking import Memory, Stack
from imbframe.methods.preprocessing.encoder import FeatureEncoder

_MEMORY = Memory(rows=400, half_life=4000, class_rows=100, weight_prior=3.0, bias_prior=20.0)
_FLOOR = 1e-3  # added to a probability, so that no member has a veto


class Guest:
    """A stream learner from elsewhere, behind the interface of `Embedded`."""

    def __init__(self, model: Any, categorical: Bools, chunk_size: int, seed: int) -> None:
        self._model, self._columns = clone(model, safe=False), np.empty(0, dtype=np.int64)
        self._dense = None if takes_raw_features(model) else FeatureEncoder(categorical)
        own = model.get_params() if hasattr(model, "get_params") else {}
        settings: dict[str, Any] = {"chunk_size": chunk_size}
        if own.get("random_state") is None:
            settings["random_state"] = seed
        if self._dense is None:
            settings["categorical"] = np.flatnonzero(categorical).tolist()
        if settings := {name: value for name, value in settings.items() if name in own}:
            self._model.set_params(**settings)

    def learn(self, X: Floats, y: Ints, labels: list[Any], rng: np.random.Generator) -> None:
        if self._dense:
            self._dense.learn(X)
        self._model.partial_fit(self._encoded(X), np.array(labels)[y])
        self._columns = np.array([labels.index(label) for label in self._model.classes_])
        self._classes = len(labels)

    def scores(self, X: Floats) -> Floats:
        proba = np.asarray(self._model.predict_proba(self._encoded(X)), dtype=np.float64)
        scores = spread(proba, self._columns, self._classes)
        return np.clip(np.nan_to_num(scores), 0, 1)  # one NaN would spoil the weights for good

    def get_state(self) -> State:
        return {
            "model": self._model.get_state(),
            "dense": self._dense.get_state() if self._dense else None,
            "columns": self._columns.copy(),
            "classes": self._classes,
        }

    def set_state(self, state: State) -> None:
        self._model.set_state(state["model"])
        if self._dense:
            self._dense.set_state(state["dense"])
        self._columns, self._classes = state["columns"].copy(), state["classes"]

    def _encoded(self, X: Floats) -> Floats:
        return self._dense.transform(X) if self._dense else X.copy()


class Ensemble:
    """Fresh copies of `models`, which learn the same chunks."""

    def __init__(
        self, models: Sequence[Any], categorical: Bools, chunk_size: int, seed: int
    ) -> None:
        self._members = [
            Embedded(model, categorical, seed)
            if isinstance(model, StreamClassifier)
            else Guest(model, categorical, chunk_size, seed)
            for model in models
        ]
        self.stack = Stack(len(models), _MEMORY)

    def opinions(self, X: Floats) -> Floats:
        """(rows, members, classes): the log probabilities that the stack pools."""
        said = np.stack([member.scores(X) for member in self._members], axis=1)
        said += _FLOOR
        return np.log(said, out=said)

    def scores(self, X: Floats) -> Floats:
        return self.stack.pool(self.opinions(X))

    def learn(self, X: Floats, y: Ints, labels: list[Any], rng: np.random.Generator) -> None:
        self.stack.widen(len(labels))
        for member in self._members:
            member.learn(X, y, labels, rng)

    def get_state(self) -> State:
        members = [member.get_state() for member in self._members]
        return {"members": members, "stack": self.stack.get_state()}

    def set_state(self, state: State) -> "Ensemble":
        for member, own in zip(self._members, state["members"], strict=True):
            member.set_state(own)
        self.stack.set_state(state["stack"])
        return self
