"""One model of the settings, with its versions, metrics and saved state."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic, perf_counter
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats
from imbframe.engine.models.pipeline import IncrementalPipeline, ModelStats, Pipeline
from imbframe.engine.models.refit import Fitter, RefitPipeline
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.rolling import RollingMetrics
from imbframe.engine.rows import Predictions
from imbframe.engine.store import Store, Unsavable
from imbframe.errors import UserError
from imbframe.methods.base.chunker import Chunk

log = logging.getLogger(__name__)

REPLACEMENT_CHUNKS = 10  # that a pipeline with more features learns before it takes over


class ModelError(UserError):
    """A model raised an exception."""


class ServedModel:
    """A named, versioned model, which outlasts its pipelines.

    A pipeline's features are fixed. So when the schema grows, a replacement is trained beside the
    pipeline that predicts, and then takes over.

    Attributes:
        budget_tokens: What is left in the token bucket of an alert budget.
    """

    def __init__(self, spec: ModelSpec, fitter: Fitter | None = None) -> None:
        self.name, self.spec, self._fitter = spec.name, spec, fitter
        self.metrics, self.stats = RollingMetrics(f"scores/{self.name}"), ModelStats()
        self.pipeline: Pipeline | None = None
        self._replacement: Pipeline | None = None
        self._earlier_updates = 0  # of the pipelines that have been replaced
        self.budget_tokens = 0.0
        self._last_logged = -float("inf")

    @property
    def version(self) -> int:
        """A number that grows whenever the model changes; 0 until it is trained."""
        return self._earlier_updates + (self.pipeline.updates if self.pipeline else 0)

    def predict(self, X: Floats) -> Predictions:
        if not (self.pipeline and self.pipeline.is_trained and len(X)):
            return Predictions.null(self.name, len(X), self.version)
        with self._model_call():
            scores, decision = self.pipeline.scores(X), self.pipeline.decision
            proba, codes, self.budget_tokens = decision.decide(scores, self.budget_tokens)
        return Predictions(self.name, np.full(len(X), self.version), codes, proba, scores)

    def learn(
        self, chunk: Chunk, class_names: Sequence[str], categorical: Bools, scores: Floats | None
    ) -> None:
        """Learn a chunk. Its `scores` by the present version, if given, save computing them."""
        with self._model_call():
            self.pipeline = self.pipeline or self._new_pipeline(categorical)
            drifts = self.pipeline.decision.drifts
            self.pipeline.learn(chunk, class_names, scores)
            self.stats.counts["drifts"] += self.pipeline.decision.drifts - drifts
            if len(categorical) > len(self.pipeline.categorical):
                self._replacement = self._replacement or self._new_pipeline(categorical)
                self._replacement.learn(chunk, class_names)
                if self._replacement.is_trained and self._replacement.chunks >= REPLACEMENT_CHUNKS:
                    self._earlier_updates = self.version
                    self.pipeline, self._replacement = self._replacement, None

    def poll(self) -> None:
        """Put a background fit that has finished into service."""
        if self._fitter and self.pipeline:
            with self._model_call():
                self.pipeline.poll()

    @contextmanager
    def log_errors(self) -> Iterator[None]:
        """Count a failure of the model and go on, with a line in the log at most once a minute."""
        try:
            yield
        except (ModelError, Unsavable) as error:
            self.stats.counts["failed"] += 1
            if monotonic() - self._last_logged > 60:
                self._last_logged = monotonic()
                log.error("%s", error)

    def get_state(self, *, serving_only: bool = False) -> dict[str, Any]:
        """With `serving_only`, just what is needed to predict."""
        pipeline, replacement = self.pipeline, None if serving_only else self._replacement
        return {
            "fingerprint": self.spec.fingerprint,
            "version": self.version,
            "credit": self.budget_tokens,
            "serving": pipeline.get_state(serving_only=serving_only) if pipeline else None,
            "successor": replacement.get_state() if replacement else None,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._check_fingerprint(state["fingerprint"])
        with self._model_call():
            self.pipeline = self._restore_pipeline(state["serving"])
            self._replacement = self._restore_pipeline(state["successor"])
        self._earlier_updates += state["version"] - self.version
        self.budget_tokens = state["credit"]

    def saved_state(self, store: Store) -> dict[str, Any] | None:
        """Its state in the store. Raises if that was learned with other parameters."""
        state: dict[str, Any] | None = store.get(f"model/{self.name}")
        if state:
            self._check_fingerprint(state["fingerprint"])
        return state

    def save(self, store: Store) -> None:
        with self._model_call():
            state = self.get_state()
        store[f"model/{self.name}"] = state
        self.metrics.save(store)

    def _check_fingerprint(self, saved: dict[str, Any]) -> None:
        if saved != self.spec.fingerprint:
            raise UserError(
                f"{self.name} was learned with {_describe(saved)}, but the settings say "
                f"{_describe(self.spec.fingerprint)}. Restore those parameters, or give the new "
                'ones a name of their own: [parameters.NEW] with base = "...".'
            )

    def _new_pipeline(self, categorical: Bools) -> Pipeline:
        if self.spec.is_stream:
            return IncrementalPipeline(self.spec, categorical, self.stats)
        return RefitPipeline(self.spec, categorical, self.stats, self._fitter)

    def _restore_pipeline(self, state: dict[str, Any] | None) -> Pipeline | None:
        if not state:
            return None
        pipeline = self._new_pipeline(state["categorical"])
        pipeline.set_state(state)
        return pipeline

    @contextmanager
    def _model_call(self) -> Iterator[None]:
        """Count the time as the model's, and wrap its errors."""
        start = perf_counter()
        try:
            with wrap_errors(self.name):
                yield
        finally:
            self.stats.seconds += perf_counter() - start


@contextmanager
def wrap_errors(model: str) -> Iterator[None]:
    """Turn whatever a model raises into a `ModelError` that names it."""
    try:
        yield
    except Exception as error:
        log.debug("%s failed.", model, exc_info=True)
        raise ModelError(f"{model} failed: {type(error).__name__}: {error}") from error


def _describe(fingerprint: dict[str, Any]) -> str:
    return ", ".join(f"{base} {parameters}" for base, parameters in fingerprint.values())
