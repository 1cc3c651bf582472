"""The data flow of a record.

At once: parse, predict. Once its label is known: join, score, chunk, learn.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.fields.batch import Batch, Faults, Records
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.fields.parser import BatchParser
from imbframe.engine.fields.sample import SchemaSample
from imbframe.engine.labels.chunks import ChunkBuffer
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.labels.join import LabelJoin
from imbframe.engine.labels.pending import Joined
from imbframe.engine.migration import upgrade_store
from imbframe.engine.models.model_set import ModelSet
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec, as_saved
from imbframe.engine.monitoring.diagnostics import Diagnostics
from imbframe.engine.monitoring.shift import ShiftMonitor
from imbframe.engine.predictor import Predictor
from imbframe.engine.rows import NULL, RecordMetadata, Rows
from imbframe.engine.store import Store
from imbframe.methods.base.chunker import Chunk

log = logging.getLogger(__name__)


class Engine:
    """Predicts records and learns from their labels. How they are batched changes no answer.

    Args:
        specs: The models: the champion, then any challengers.
        store: State is read from it now, and written to it by `save`.
        late_labels: Whether a row without a label waits for one from `process_labels`.
        fitters: As in `ModelSet`.
    """

    def __init__(
        self,
        specs: list[ModelSpec],
        store: Store,
        *,
        late_labels: bool = False,
        fitters: Callable[[], Fitter] | None = None,
    ) -> None:
        self.settings, self._store = specs[0].settings, store
        upgrade_store(store, self.settings)
        self.models = ModelSet(as_saved(specs, store), fitters)
        self.predictor = Predictor(self.models.champion)
        self.schema, self.classes = self.predictor.schema, self.predictor.classes
        self.chunks = ChunkBuffer(self.settings.chunk, self.classes)
        self.feature_shift, self.score_shift = ShiftMonitor(), ShiftMonitor()
        self.rows_learned = 0
        self.schema_monitor = SchemaMonitor(self.schema)
        self._sample = SchemaSample(self.settings.chunk, self.schema.rules)
        self._diagnostics = Diagnostics(self.settings, self.classes)
        self._load()
        self.join: LabelJoin | None = None
        if late_labels or self.settings.late_labels.default is not None:
            self.join = LabelJoin(self.settings, self.classes, store)

    @staticmethod
    def check_state(specs: list[ModelSpec], store: Store) -> None:
        """Raise if the saved state does not fit these settings. No model is built."""
        for spec in as_saved(specs, store):
            ServedModel(spec).saved_state(store)

    def process(self, batch: Batch, metadata: RecordMetadata | None = None) -> Outcome:
        """Answer each record, then score and learn those that are labelled."""
        metadata = metadata or RecordMetadata.numbered(0, len(batch))
        parser = self.predictor.parse(batch)
        labels, bad_labels = self.classes.read(batch.values(self.settings.label))
        parser.rejected |= bad_labels
        keys = hash_ids(parser.ids) if self.join else np.zeros(len(batch), np.int64)
        answers = self._infer_schema(parser, labels, keys, metadata)
        answers += self._predict_and_learn(parser, labels, keys, metadata)
        return Outcome(parser.ids, parser.rejected, answers)

    def process_labels(self, batch: Batch, times: Floats) -> Faults:
        """Join late labels to their rows, and learn those. Returns the messages' faults."""
        assert self.join is not None
        self._store_challenger_predictions()
        joined, faults = self.join.add_labels(batch, times)
        self._learn_joined(joined)
        return faults

    def advance_watermark(self, watermark: float) -> None:
        """End the wait of overdue rows, now that every label up to this time has been processed."""
        while self.join:
            self._store_challenger_predictions()
            if (rows := self.join.pending.expire(watermark)) is None:
                return
            self._test_then_train(rows)

    def finish(self) -> None:
        """At the end of a file, score the challengers on the unfinished chunk too."""
        if rows := self.chunks.unfinished():
            self.models.test_challengers(self._as_chunk(rows), rows)

    def save(self, timeout: float = 0.02) -> None:
        """Write the state to the store. `timeout` limits each wait for a busy challenger."""
        self.models.save(self._store, timeout)
        self._store["engine"] = {
            "first": self.models.champion.name,
            "schema": self.schema.get_state(),
            "monitor": self.schema_monitor.get_state(),
            "classes": self.classes.get_state(),
            "chunks": self.chunks.get_state(),
            "prelude": self._sample.get_state(),
            "learned": self.rows_learned,
        }
        if self.join:
            self._store_challenger_predictions()
            self.join.pending.save()

    def _load(self) -> None:
        if state := self._store.get("engine"):
            self.schema.set_state(state["schema"])
            self.schema_monitor.set_state(state["monitor"])
            self._update_layout()
            self.classes.set_state(state["classes"])
            self.chunks.set_state(state["chunks"])
            self._sample.set_state(state["prelude"])
            self.rows_learned, champion = state["learned"], self.models.champion
            self.models.load(self._store)
            if self.rows_learned and champion.pipeline is None:
                log.warning("%s has no state: its answers are null for a chunk.", champion.name)

    def _predict_and_learn(
        self, parser: BatchParser, labels: Ints, keys: Ints, metadata: RecordMetadata
    ) -> list[Answers]:
        answers = []
        while parser.remaining:
            at, X, numbers = self._parse_until_update(parser, labels)
            answers.append(self.predictor.predict(at, X))
            predictions = self.models.with_challengers(answers[-1].predictions, self.rows_learned)
            rows = Rows(X, labels[at], keys[at], *metadata.take(at), numbers, predictions)
            self._monitor_shift(rows)
            self._route(rows)
            self._update_layout()
        return answers

    def _infer_schema(
        self, parser: BatchParser, labels: Ints, keys: Ints, metadata: RecordMetadata
    ) -> list[Answers]:
        """Until there is a first schema, add records to the sample, and answer them with nulls."""
        answers = []
        while not self.schema.fields and parser.remaining:
            parsed = parser.take(max(self._sample.room, 1))
            parser.rejected |= (faults := self._sample.add(parsed, labels, keys, metadata))
            answered = self.predictor.predict(parsed.indices, parsed.X)
            answers.append(answered[~np.isin(parsed.indices, list(faults))])
            if not self._sample.room:
                self._process_sample()
        return answers

    def _process_sample(self) -> None:
        records, labels, keys, metadata = self._sample.pop_all()
        self.schema_monitor.infer(records)
        if not self.schema.fields:
            log.warning("No usable feature was found in %d records.", len(records))
            return
        if not self.join and (labels == NO_LABEL).all():
            message = "No record so far has a field %r, so nothing is learned."
            log.warning(f"{message} See --label and --labels.", self.settings.label)
        self._update_layout()
        self._predict_and_learn(self.predictor.parse(Records(records)), labels, keys, metadata)

    def _parse_until_update(self, parser: BatchParser, labels: Ints) -> tuple[Ints, Floats, Ints]:
        """The next usable records' indices, features and numbers.

        They end at the record after which the model may change, or the schema has.
        """
        monitor, layout, stop = self.schema_monitor, self.schema.layout, len(labels)
        if not (self.join and self.join.pending.has_default_label):
            start = parser.next_index
            stop = start + self.chunks.rows_until_update(labels[start:], parser.usable())
        parts = []
        while parser.next_index < stop and self.schema.layout is layout:
            count = min(monitor.records_until_review(parser.empty()), stop - parser.next_index)
            parsed = parser.take(count)
            parts.append((parsed.indices, parsed.X, monitor.observe(parsed)))
            monitor.review(self.models.champion.features_in_use)
        at, X, numbers = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        return at, X, numbers

    def _update_layout(self) -> None:
        if (layout := self.schema.layout) is not (earlier := self.models.champion.layout):
            if layout.features != earlier.features:
                self.feature_shift = ShiftMonitor()
            self.models.set_layout(layout)

    def _monitor_shift(self, rows: Rows) -> None:
        self.feature_shift.add(rows.X)
        if not (predictions := rows.predictions[self.models.champion.name]).is_null:
            self.score_shift.add(predictions.probabilities[predictions.codes != NULL])

    def _route(self, rows: Rows) -> None:
        """Send each row to the chunk, or to the join if it lacks a label or all rows are held."""
        waits = (rows.label_ids == NO_LABEL) | bool(
            self.join and self.join.pending.has_default_label
        )
        joined = None
        self._diagnostics.has_unlabelled |= bool(waits.any())
        if self.join and waits.any():
            pending = self.join.with_keys(rows if waits.all() else rows[waits])
            joined = self.join.pending.add_rows(pending)
            self.models.request_predictions(pending)
            self._store_challenger_predictions()
        if not waits.all():
            self._test_then_train(rows[~waits] if waits.any() else rows)
        self._learn_joined(joined)

    def _store_challenger_predictions(self) -> None:
        assert self.join is not None
        for keys, predictions in self.models.collect_predictions():
            self.join.pending.set_predictions(keys, predictions)

    def _learn_joined(self, joined: Joined | None) -> None:
        """A row whose label is corrected is learned again, but it is not scored again."""
        if joined is None:
            return
        rows, is_correction = joined
        self._test_then_train(rows[~is_correction] if is_correction.any() else rows)
        if is_correction.any():
            corrected = replace(rows[is_correction], predictions={})
            self._test_then_train(corrected[~self.chunks.relabel(corrected)])
            y = self.classes.codes[corrected.label_ids]
            self.models.correct_labels(corrected.keys[y >= 0], y[y >= 0])

    def _test_then_train(self, rows: Rows) -> None:
        """Update the metrics with labelled rows, and learn each chunk that they fill."""
        rows = self.chunks.add(rows)
        champion, y = self.models.champion, self.classes.codes[rows.label_ids]
        champion.metrics.add(y, rows.predictions_of(champion.name), rows.keys, rows.weights)
        while full := self.chunks.pop():
            chunk = self._as_chunk(full)
            self.models.learn(chunk, full, self.classes.names)
            self.rows_learned += len(chunk)
            self.schema_monitor.note_chunk()
            self._diagnostics.check(chunk, self.models.champion.layout, self.rows_learned)

    def _as_chunk(self, rows: Rows) -> Chunk:
        X = self.models.champion.layout.updated(rows.X, rows.numbers)
        return Chunk(X, self.classes.codes[rows.label_ids], rows.weights)
