"""One set of a blend's members, with the stacking model over them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from imbframe.compiled import Bools, Floats
from imbframe.methods.base.adapter import EstimatorAdapter
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.embedded import Embedded
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.base.tags import takes_raw_features
from imbframe.methods.numerics.columns import with_columns
from imbframe.methods.numerics.stacking import Stack, StackSettings

_STACK = StackSettings(rows=400, half_life=4000, class_rows=100, weight_prior=3.0, bias_prior=20.0)
# Added to a probability, so that no member's zero can outweigh all the others. Boosting on a long
# memory has no zeros, and its extremes are the top of the ranking.
_FLOOR, _LONG_FLOOR = 1e-3, 1e-12


class Ensemble:
    """Fresh copies of `models`, which learn the same chunks: what a blend knows of one concept.

    Args:
        long: The member with the long memory, which all ensembles share, and none trains or saves.
            It comes last.
    """

    def __init__(
        self,
        models: Sequence[Any],
        long: Embedded | None,
        categorical: Bools,
        chunk_size: int,
        seed: int,
    ) -> None:
        self._members = [_member(model, categorical, chunk_size, seed) for model in models]
        self._long, self.stack = long, Stack(len(models) + bool(long), _STACK)
        self._floors = np.array([_FLOOR] * len(models) + [_LONG_FLOOR] * bool(long))[:, None]
        self._has_adapters = any(isinstance(own, EstimatorAdapter) for own in self._members)

    def log_probas(self, X: Floats) -> Floats:
        """The members' log probabilities, as (rows, members, classes)."""
        # In the order in which they learn, since the later ones may still be at it on another core.
        long = [with_columns(self._long.scores(X), len(self.stack.biases))] if self._long else []
        scores = [member.scores(X) for member in self._members] + long
        probas = np.concatenate(scores, axis=1).reshape(len(X), len(scores), scores[0].shape[1])
        probas += self._floors
        if self._has_adapters:
            # One NaN would spoil the weights for good.
            probas = np.nan_to_num(probas, nan=_FLOOR).clip(_LONG_FLOOR, 1 + _FLOOR)
        return np.log(probas, out=probas)

    def scores(self, X: Floats) -> Floats:
        return self.stack.pool(self.log_probas(X))

    def learn(self, chunk: Chunk, labels: list[Any], rng: np.random.Generator) -> None:
        self.stack.widen(len(labels))
        for member in self._members:
            member.learn(chunk.X, chunk.y, labels, rng, chunk.weights)

    def get_state(self, *, serving_only: bool = False) -> State:
        members = [member.get_state(serving_only=serving_only) for member in self._members]
        return {"members": members, "stack": self.stack.get_state(serving_only=serving_only)}

    def set_state(self, state: State) -> Ensemble:
        for member, own in zip(self._members, state["members"], strict=True):
            member.set_state(own)
        self.stack.set_state(state["stack"])
        return self


def _member(model: Any, categorical: Bools, chunk: int, seed: int) -> Embedded | EstimatorAdapter:
    if isinstance(model, StreamClassifier):
        return Embedded(model, categorical, seed)
    model, is_raw = clone(model, safe=False), takes_raw_features(model)
    own = model.get_params() if hasattr(model, "get_params") else {}
    offered: dict[str, Any] = {"chunk_size": chunk}
    offered |= {"random_state": seed} if own.get("random_state") is None else {}
    offered |= {"categorical": np.flatnonzero(categorical).tolist()} if is_raw else {}
    if taken := {name: value for name, value in offered.items() if name in own}:
        model.set_params(**taken)
    return EstimatorAdapter(categorical, None if is_raw else "classifier", model)
