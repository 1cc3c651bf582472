"""What follows a prediction: join, score, chunk, learn."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.answers import Answers
from imbframe.engine.features.selector import FeatureSelector
from imbframe.engine.labels.admission import ClassAdmission
from imbframe.engine.labels.chunks import ChunkBuffer
from imbframe.engine.labels.classes import Classes
from imbframe.engine.labels.coverage import Coverage, assess, imputed_rows, strata_of
from imbframe.engine.labels.join import Entered, LabelJoin
from imbframe.engine.labels.pending import Joined
from imbframe.engine.labels.shedding import LoadShedder
from imbframe.engine.labels.slots import AMEND, LEARN, PRESUME, RELABEL, SCORE
from imbframe.engine.models.model_set import ModelSet
from imbframe.engine.monitoring.diagnostics import Diagnostics
from imbframe.engine.rows import Rows
from imbframe.engine.settings import EngineSettings
from imbframe.methods.base.chunker import Chunk

_COVERAGE_ROWS = 100  # fewer labelled rows can lack a class or an audited row by chance


class Trainer:
    """Scores and trains the models on predicted rows, as their labels become known.

    Args:
        on_chunk: Called after each chunk.

    Attributes:
        rows_learned: How many labelled rows the models have been given.
        learned_to: The number of the record that they have got to in the stream, once there is one.
        counts: The rows that were "learned" and "imputed", since it was loaded.
    """

    def __init__(
        self,
        settings: EngineSettings,
        models: ModelSet,
        classes: Classes,
        join: LabelJoin,
        selector: FeatureSelector,
        state: dict[str, Any],
        on_chunk: Callable[[], None],
    ) -> None:
        self._settings, self._models, self._classes, self._join = settings, models, classes, join
        self._selector, self._stage = selector, selector.stage
        self.chunks = ChunkBuffer(settings.chunk, state.get("chunk"))
        self.shedder = LoadShedder(settings.chunk, state.get("sampled"))
        self.admission = ClassAdmission(classes, state.get("admission"))
        self._diagnostics, self._on_chunk = Diagnostics(settings, classes), on_chunk
        self.rows_learned: int = state.get("learned", 0)
        self.learned_to: int | None = state.get("learned_to", -1 if self.rows_learned else None)
        self.counts: Counter[str] = Counter()

    def add_rows(self, entered: Entered, rows: Rows, inputs: Floats, answers: Answers) -> None:
        """Take rows that have just been predicted from these `inputs`, and act on their labels."""
        waits = (rows.label_ids < 0) | self._join.has_default
        rows.predictions = self._models.with_challengers(
            answers.predictions, waits, is_trained=self.rows_learned > 0
        )
        strata = strata_of(answers.predictions, answers.is_audited)
        self._diagnostics.has_unlabelled |= bool(waits.any())
        self.store_challenger_predictions()
        joined = self._join.complete(entered, rows, strata)
        if self._join.waits and self._models.challengers and waits.any():
            self._models.request_predictions(rows.keys[waits], inputs[waits])
            self.store_challenger_predictions()
        self._handle(joined)

    def expire(self, watermark: float) -> None:
        self.store_challenger_predictions()
        for joined, is_defaulted in self._join.expire(watermark):
            if self._stage.uses_labels:
                self._stage.add_labels(joined.rows[is_defaulted])
            self._handle(joined)
            self.store_challenger_predictions()

    def store_challenger_predictions(self) -> None:
        for keys, predictions in self._models.collect_predictions():
            self._join.pending.set_predictions(keys, predictions)

    def check_coverage(self) -> None:
        """Keep the unfinished chunk from flattering the metrics, if its labels are selective."""
        rows = self.chunks.unfinished()
        coverage = self._coverage(rows) if rows else None
        blind_classes = coverage and coverage.blind_classes
        if rows and blind_classes and len(rows) < _COVERAGE_ROWS:
            blind_classes = []  # the rows are left out of the metrics, which stay known
        self._models.champion.metrics.set_unfinished(blind_classes)

    def finish(self) -> None:
        """At the end of a file, score the challengers on the unfinished chunk too."""
        if rows := self.chunks.unfinished():
            self._test_challengers(rows)

    def get_state(self) -> dict[str, Any]:
        chunk, admission = self.chunks.get_state(), self.admission.get_state()
        learned = {"learned": self.rows_learned, "learned_to": self.learned_to}
        return {
            "chunk": chunk,
            "admission": admission,
            "sampled": self.shedder.get_state(),
        } | learned

    def _handle(self, joined: Joined) -> None:
        """Act on the rows in order. Corrections need the rows before them to be in the chunk."""
        if not (rows := joined.rows):
            return
        actions = joined.actions
        if (actions & PRESUME).any():
            rows = self._join.weighted(joined, self._default_probabilities(rows))
        is_correction = actions & RELABEL > 0
        if not is_correction.any():
            self._score_and_add(rows, actions)
            return
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(is_correction)) + 1), len(rows)]):
            run = slice(start, stop)
            if is_correction[start]:
                self._correct(rows[run], actions[run], joined.previous[run])
            else:
                self._score_and_add(rows[run], actions[run])

    def _score_and_add(self, rows: Rows, actions: Ints) -> None:
        if self._join.has_default:  # rows are scored when they expire, and may be learned before
            if scored := rows.where(actions & SCORE > 0):
                self._score(scored)
                self._test_challengers(scored)
            rows = replace(rows.where(actions & LEARN > 0), predictions={})
        while rows:
            room = self.chunks.room
            part, rows = (rows, rows[:0]) if len(rows) <= room else (rows[:room], rows[room:])
            self._score(part)
            self.chunks.add(part)
            while full := self.chunks.pop():
                self._learn(full)

    def _correct(self, rows: Rows, actions: Ints, previous: Ints) -> None:
        """Apply corrected labels. A learned row is learned again, but none is scored twice."""
        self.admission.note_corrections(rows.keys, previous)
        old, new = self._classes.codes(previous), self._classes.codes(rows.label_ids)
        is_amended, is_new = actions & AMEND > 0, actions & (AMEND | SCORE) > 0
        if (amended := is_amended & (old >= 0) & (new >= 0)).any():
            self._models.correct_labels(rows[amended], old[amended], new[amended])
        is_found = self.chunks.relabel(rows)
        if unscored := rows.where(is_new & (~is_amended | (old < 0))):
            self._score(unscored)
            self._test_challengers(rows[is_new & (~is_amended | (old < 0)) & ~is_found])
        self._score_and_add(
            replace(rows[~is_found], predictions={}), np.full((~is_found).sum(), LEARN)
        )

    def _score(self, rows: Rows) -> None:
        champion, y = self._models.champion, self._classes.codes(rows.label_ids)
        if champion.name in rows.predictions:
            champion.metrics.add(y, rows.predictions[champion.name], rows.keys, rows.weights)
            champion.on_score(rows, y, rows.predictions[champion.name])

    def _test_challengers(self, rows: Rows) -> None:
        if self._models.challengers and (
            rows := rows.where(self._classes.codes(rows.label_ids) >= 0)
        ):
            self._models.test_challengers(self._as_chunk(rows), rows)

    def _learn(self, rows: Rows) -> None:
        champion, coverage = self._models.champion, self._coverage(rows)
        factors = coverage.metric_weights if coverage else np.ones(len(rows))
        blind_classes = coverage.blind_classes if coverage else []
        champion.metrics.end_chunk(rows.keys, factors, blind_classes)
        were_classes = self._classes.codes(rows.label_ids) >= 0
        labelled = self.admission.review(
            replace(rows, weights=rows.weights * factors), self._stage.fields
        )
        if not were_classes.all():
            self._score(rows[~were_classes])
        labelled = self._sampled(labelled, coverage)
        if len(labelled) > 1:
            history = self._review_features(labelled, coverage)
            rows, chunk = self._with_imputed(labelled, rows, coverage)
            self._models.learn(chunk, rows, self._classes.for_models, blind_classes, history)
            self.rows_learned += len(labelled)
            self.learned_to = int(np.median(labelled.numbers))
            self.counts["learned"] += len(labelled)
            fields = self._stage.fields
            X, y = (
                fields.visible(labelled.X, labelled.numbers),
                self._classes.codes(labelled.label_ids),
            )
            self._diagnostics.check(Chunk(X, y, labelled.weights), fields, self.rows_learned)
        self._join.note_chunk()
        self._on_chunk()

    def _sampled(self, rows: Rows, coverage: Coverage | None) -> Rows:
        """Those to learn now, which are fewer or none under load. Selective labels are all kept."""
        codes = self._classes.codes(rows.label_ids)
        is_normal = (codes == self._models.champion.normal_code) & (coverage is None)
        rng = np.random.default_rng([self._settings.seed, self.admission.reviewed])
        due = self.shedder.add(rows, is_normal, rng) or Rows.empty()
        return due.where(self._classes.codes(due.label_ids) >= 0)

    def _review_features(self, labelled: Rows, coverage: Coverage | None) -> Chunk | None:
        """Review the features. Returns what a model with new ones can start from, if anything.

        Selective labels are no fair start, without the rows that are imputed beside them.
        """
        sample = self._selector.review(labelled)
        if coverage or not sample:
            return None
        chunk = self._as_chunk(sample.where(self._classes.codes(sample.label_ids) >= 0))
        return replace(chunk, weights=chunk.weights / chunk.weights.mean()) if chunk else None

    def _coverage(self, rows: Rows) -> Coverage | None:
        """How well the labelled rows represent the stream, or None if labels are not selective.

        With a default they never are: every row gets a label in the end.
        """
        if not self._join.waits or self._join.has_default:
            return None
        return assess(rows, self._join.pending, self._models.champion.normal_code)

    def _with_imputed(
        self, labelled: Rows, full: Rows, coverage: Coverage | None
    ) -> tuple[Rows, Chunk]:
        """The rows to test and train on, with their weights in metrics; and as they are learned."""
        if coverage is None:
            return labelled, self._as_chunk(labelled)
        champion, rng = (
            self._models.champion,
            np.random.default_rng([self._settings.seed, self.rows_learned]),
        )
        ratios = dict(
            zip(
                full.keys.tolist(), coverage.training_weights / coverage.metric_weights, strict=True
            )
        )
        weights = labelled.weights * [ratios.get(key, 1.0) for key in labelled.keys.tolist()]
        rows = labelled
        if imputed := imputed_rows(coverage, self._join.pending, champion.name, len(full), rng):
            imputed.label_ids = np.array(self._classes.label_ids)[imputed.label_ids]
            imputed = imputed[self._classes.codes(imputed.label_ids) >= 0]
            self.counts["imputed"] += len(imputed)
            rows, weights = (
                Rows.concatenate([labelled, imputed]),
                np.concatenate([weights, imputed.weights]),
            )
        order = np.argsort(rows.numbers, kind="stable")
        return rows[order], self._as_chunk(replace(rows, weights=weights / weights.mean())[order])

    def _default_probabilities(self, rows: Rows) -> Any:
        """The champion's probability of the default class, or 1 where it gave none."""
        predictions = rows.predictions_of(self._models.champion.name)
        (code,) = self._classes.codes(np.array([self._classes.default]))
        if not 0 <= code < predictions.probabilities.shape[1]:
            return np.ones(len(rows))
        return np.where(predictions.codes >= 0, predictions.probabilities[:, code], 1.0)

    def _as_chunk(self, rows: Rows) -> Chunk:
        y = self._classes.codes(rows.label_ids)
        return Chunk(self._stage.inputs(rows), y, rows.weights, keys=rows.numbers)
