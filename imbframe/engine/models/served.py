"""One model of the settings, with its versions, metrics and saved state."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from time import monotonic, perf_counter
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.layout import Feature, Layout
from imbframe.engine.labels.classes import ClassList
from imbframe.engine.models.errors import ModelError, wrap_errors
from imbframe.engine.models.pipeline import IncrementalPipeline, ModelStats, Pipeline
from imbframe.engine.models.refit import Fitter, RefitPipeline
from imbframe.engine.models.replacement import Replacement
from imbframe.engine.models.spec import ModelSpec, saved_form
from imbframe.engine.monitoring.rolling import RollingMetrics
from imbframe.engine.rows import Predictions, Rows
from imbframe.engine.store import Store, Unsavable, model_section
from imbframe.errors import UserError, listing
from imbframe.methods.base.chunker import Chunk

log = logging.getLogger(__name__)

_LATEST_ROWS = 100  # of a chunk: a pipeline that has no value in any of them has lost its fields
_SURPLUS = 1 / 3  # the share of a pipeline's features that is worth a trial without them
_MARGIN = 0.05  # in log rank, by which such a smaller pipeline may be worse
_PARTS = 6


class ServedModel:
    """A named, versioned model, which outlasts its pipelines.

    A pipeline's features are fixed. So when the stream has new ones, a replacement is trained
    beside the pipeline that predicts, and takes over if it wins a paired comparison.

    Attributes:
        layout: That of the rows which it is given.
        budget_tokens: What is left in the token bucket of an alert budget.
        on_score: Told of the rows that are scored or corrected, their classes and its predictions.
    """

    def __init__(self, spec: ModelSpec, fitter: Fitter | None = None) -> None:
        self.name, self.spec, self._fitter = spec.name, spec, fitter
        self.metrics, self.stats = RollingMetrics(f"scores/{self.name}"), ModelStats()
        self.on_score: Callable[[Rows, Ints, Predictions], None] = lambda *_: None
        self.pipeline: Pipeline | None = None
        self.replacement, self.layout = Replacement(), Layout()
        self._earlier_updates = 0  # the version, less the updates of the pipeline
        self.budget_tokens = 0.0
        self._retired: list[int] = []
        self._expected: set[Feature] = set()
        self._last_logged = -float("inf")

    @property
    def version(self) -> int:
        """A number that grows whenever the model changes; 0 until it is trained."""
        return self._earlier_updates + (self.pipeline.updates if self.pipeline else 0)

    @property
    def id(self) -> str | None:
        """What tells this version from any other model, or None until it is trained."""
        return self.pipeline.id if self.pipeline and self.pipeline.is_trained else None

    @property
    def normal_code(self) -> int:
        """That of the class which is no alert, or −1 until it is trained."""
        is_trained = self.pipeline and self.pipeline.is_trained
        return (
            self.pipeline.decision.normal_code(self._retired)
            if self.pipeline and is_trained
            else -1
        )

    def set_version(self, version: int) -> None:
        self._earlier_updates += version - self.version

    def features_in_use(self) -> set[Feature]:
        pipelines = filter(None, (self.pipeline, self.replacement.pipeline))
        return self._expected.union(*(pipeline.features for pipeline in pipelines))

    def expect(self, state: dict[str, Any]) -> None:
        """Count the features of a state as in use, while another thread has yet to restore it."""
        pipelines = filter(None, (state["serving"], state["replacement"]["pipeline"]))
        self._expected = {(name, kind) for own in pipelines for name, kind in own["features"]}

    def predict(self, X: Floats) -> Predictions:
        """A row gets a null prediction if it has no value for any of the pipeline's features."""
        null = partial(Predictions.null, self.name, len(X), self.version)
        if not (self.pipeline and self.pipeline.is_trained):
            return null()
        with self._model_call():
            X, has_values = self.pipeline.select(X, self.layout)
            if not len(X):
                return null()
            scores, decision = self.pipeline.scores(X), self.pipeline.decision
            proba, codes, self.budget_tokens = decision.decide(
                scores, self.budget_tokens, self._retired
            )
        predictions = Predictions(self.name, np.full(len(X), self.version), codes, proba, scores)
        return predictions if has_values is None else predictions.among_nulls(has_values)

    def learn(
        self,
        chunk: Chunk,
        numbers: Ints,
        classes: ClassList,
        scores: Floats | None,
        history: Chunk | None = None,
    ) -> None:
        """Learn a chunk of the records with these `numbers`.

        Its `scores` by the present version, if given, save computing them. A replacement starts
        from the `history`, if there is one: a sample of the rows up to the end of this chunk.
        """
        class_names, self._retired = classes
        with self._model_call():
            if history and self.pipeline and len(self.pipeline.class_names) < 2 <= len(class_names):
                self._take_over(self._warm_pipeline(chunk, numbers, class_names, history))
                return  # a model of one class has no skill to be tested against
            pipeline = self.pipeline or self._new_pipeline(self._features_for(chunk, numbers))
            self.pipeline = pipeline
            changes = self._changes_to_try(chunk, numbers, pipeline, is_warm=bool(history))
            if candidate := None if changes else self.replacement.pipeline:
                self._compare(chunk, pipeline, candidate)
            drifts = pipeline.decision.drifts
            self._train(pipeline, chunk, class_names, scores)
            self.stats.counts["drifts"] += pipeline.decision.drifts - drifts
            if candidate:
                self._train(candidate, chunk, class_names, None)
            elif changes:
                candidate = self._warm_pipeline(chunk, numbers, class_names, history)
                candidate.inherit(pipeline)
                self.replacement.start(candidate, changes)
            if candidate:
                self._replace_if_due(chunk, pipeline, candidate)
            if self.replacement.end_chunk(self.layout):
                log.info("%s keeps its model: the one with new features is no better.", self.name)

    def poll(self) -> None:
        """Put a background fit that has finished into service."""
        for pipeline in filter(None, (self.pipeline, self.replacement.pipeline)):
            if self._fitter:
                with self._model_call():
                    pipeline.poll()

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
        pipeline, replacement = self.pipeline, Replacement() if serving_only else self.replacement
        return {
            "fingerprint": self.spec.fingerprint,
            "version": self.version,
            "id": self.id,
            "retired": list(self._retired),
            "credit": self.budget_tokens,
            "serving": pipeline.get_state(serving_only=serving_only) if pipeline else None,
            "replacement": replacement.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._check_fingerprint(state["fingerprint"])
        with self._model_call():
            self.pipeline = self._restore_pipeline(state["serving"])
            self.replacement.set_state(state["replacement"], self._restore_pipeline)
        self.set_version(state["version"])
        self._expected = set()
        self.budget_tokens, self._retired = state["credit"], list(state["retired"])

    def saved_state(self, store: Store) -> dict[str, Any] | None:
        """Its state in the store. Raises if that was learned with other parameters."""
        state: dict[str, Any] | None = store.get(model_section(self.name))
        if state:
            self._check_fingerprint(state["fingerprint"])
        return state

    def sections(self) -> Store:
        """Its state, and what has changed of its metrics, by section."""
        with self._model_call():
            sections: Store = {model_section(self.name): self.get_state()}
        self.metrics.save(sections)
        return sections

    def discard(self) -> None:
        """Start anew, at the next chunk."""
        version, self.pipeline, self.replacement = self.version, None, Replacement()
        self.set_version(version)

    def _changes_to_try(
        self, chunk: Chunk, numbers: Ints, pipeline: Pipeline, *, is_warm: bool
    ) -> set[Feature]:
        """The features that a new trial is to add, or to drop if they are many. Mostly none."""
        new = self.layout.varying(chunk.X, numbers, pipeline.features)
        unwanted = self.layout.unwanted.intersection(pipeline.features)
        changes = new | unwanted if len(unwanted) >= _SURPLUS * len(pipeline.features) else new
        if not self.replacement.is_due(changes, self.layout, is_warm=is_warm):
            return set()
        what = f"with {listing(sorted(dict(new)))}" if new else f"without {len(unwanted)} features"
        log.info("%s tries a model %s.", self.name, what)
        return changes

    def _warm_pipeline(
        self, chunk: Chunk, numbers: Ints, class_names: Sequence[str], history: Chunk | None
    ) -> Pipeline:
        """A new one that has learned the history, or else the chunk.

        A stream learner takes the history in parts, which also calibrates it.
        """
        pipeline, rows = self._new_pipeline(self._features_for(chunk, numbers)), history or chunk
        parts = min(-(-len(rows) // len(chunk)), _PARTS) if self.spec.is_stream else 1
        for part in np.array_split(np.arange(len(rows)), parts):
            self._train(pipeline, rows[part], class_names, None)
        return pipeline

    def _take_over(self, pipeline: Pipeline) -> None:
        self._earlier_updates = self.version + 1 - pipeline.updates
        self.pipeline, self.replacement = pipeline, Replacement()

    def _features_for(self, chunk: Chunk, numbers: Ints) -> list[Feature]:
        """Those of a new pipeline: the live ones, and any that the rows to be learned still have.

        A replacement leaves out a feature that has only just stopped coming.
        """
        layout = self.layout
        absent = set(self.pipeline.features) - layout.present(chunk.X) if self.pipeline else set()
        chosen = (set(layout.live) - (absent - layout.derived)) | layout.varying(chunk.X, numbers)
        return [own for own in layout.features if own in (chosen or layout.features)]

    def _train(
        self, pipeline: Pipeline, chunk: Chunk, class_names: Sequence[str], scores: Floats | None
    ) -> None:
        """Rows with none of its features would only make a pipeline forget."""
        X, rows = pipeline.select(chunk.X, self.layout)
        if rows is None:
            pipeline.learn(replace(chunk, X=X), class_names, scores)
        elif len(X) > 1:
            pipeline.learn(replace(chunk[rows], X=X), class_names)

    def _compare(self, chunk: Chunk, *pipelines: Pipeline) -> None:
        """Score both on a chunk that they have yet to learn. A row without a score ranks last."""
        if all(pipeline.is_trained for pipeline in pipelines):
            scores = [np.zeros((len(chunk), len(p.class_names))) for p in pipelines]
            for pipeline, own in zip(pipelines, scores, strict=True):
                X, rows = pipeline.select(chunk.X, self.layout)
                if len(X):
                    own[slice(None) if rows is None else rows] = pipeline.scores(X)
            self.replacement.comparison.add(chunk, *scores)

    def _replace_if_due(self, chunk: Chunk, pipeline: Pipeline, candidate: Pipeline) -> None:
        """Swap in the candidate if it has won, or if the pipeline has lost its fields.

        In that case the pipeline goes on trial itself, since they may come back.
        """
        own, other = (p.select(chunk.X[-_LATEST_ROWS:], self.layout) for p in (pipeline, candidate))
        has_lost_fields = not len(own[0]) and len(other[0]) > 0
        margin = _MARGIN * (len(candidate.features) <= (1 - _SURPLUS) * len(pipeline.features))
        margin *= not self.layout.unwanted.isdisjoint(pipeline.features)
        is_won = self.replacement.comparison.is_won(margin)
        if candidate.is_trained and (has_lost_fields or is_won):
            why = f"has won a paired comparison, on {self.replacement.comparison.rows} rare rows"
            why = "takes over: the old one has lost its fields" if has_lost_fields else why
            log.info("%s's model with new features %s.", self.name, why)
            self.stats.counts["replacements"] += 1
            self._take_over(candidate)
            self.replacement.start(pipeline if has_lost_fields else None)

    def _check_fingerprint(self, saved: dict[str, Any]) -> None:
        if (saved := saved_form(saved)) != self.spec.fingerprint:
            raise UserError(
                f"{self.name} was learned with {_describe(saved)}, but the settings say "
                f"{_describe(self.spec.fingerprint)}. Restore those parameters, or give the new "
                'ones a name of their own: [parameters.NEW] with base = "...".'
            )

    def _new_pipeline(self, features: list[Feature]) -> Pipeline:
        if self.spec.is_stream:
            return IncrementalPipeline(self.spec, features, self.stats)
        return RefitPipeline(self.spec, features, self.stats, self._fitter)

    def _restore_pipeline(self, state: dict[str, Any] | None) -> Pipeline | None:
        if not state:
            return None
        pipeline = self._new_pipeline([(name, kind) for name, kind in state["features"]])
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


def _describe(fingerprint: dict[str, Any]) -> str:
    return ", ".join(f"{base} {parameters}" for base, parameters in fingerprint.values())
