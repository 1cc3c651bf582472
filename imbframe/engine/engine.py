"""The data flow of a record.

At once: parse, predict. Once its label is known, in the `Trainer`: join, score, chunk, learn.
"""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.fields.batch import Batch, Faults, Records
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.fields.parser import BatchParser
from imbframe.engine.fields.sample import SchemaSample
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.labels.coverage import strata_of
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.labels.join import LabelJoin
from imbframe.engine.migration import upgrade_store
from imbframe.engine.models.model_set import ModelSet
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec, as_saved
from imbframe.engine.monitoring.rolling import Quality
from imbframe.engine.monitoring.shift import ShiftMonitor
from imbframe.engine.predictor import Predictor
from imbframe.engine.provisional import ProvisionalModel
from imbframe.engine.rows import NULL, RecordMetadata, Rows
from imbframe.engine.store import Store
from imbframe.engine.trainer import Trainer

log = logging.getLogger(__name__)


class Engine:
    """Predicts records and learns from their labels. How they are batched changes no answer.

    Args:
        specs: The models: the champion, then any challengers.
        store: State is read from it now, and written to it by `save`.
        label_topics: Those of `process_labels`. With any, a row without a label waits for one.
        fitters: As in `ModelSet`.
        is_history: As in `LabelJoin`.

    Attributes:
        unusable_labels: How many records had an object, a list or a long text as their label.
    """

    def __init__(
        self,
        specs: list[ModelSpec],
        store: Store,
        *,
        label_topics: Sequence[str] = (),
        fitters: Callable[[], Fitter] | None = None,
        is_history: bool = False,
    ) -> None:
        self.settings, self._store, self._topics = specs[0].settings, store, label_topics
        settings = self.settings
        upgrade_store(store, settings)
        state = store.get("engine", {})
        self.models = ModelSet(as_saved(specs, store), fitters)
        self.classes = Classes(settings, state.get("classes"))
        self.predictor = Predictor(self.models.champion, self.classes)
        self.schema = self.predictor.schema
        self.schema_monitor = SchemaMonitor(self.schema)
        self.feature_shift, self.score_shift = ShiftMonitor(), ShiftMonitor()
        self.unusable_labels = 0
        self._sample = SchemaSample(settings.chunk, self.schema.rules)
        self._provisional = ProvisionalModel(self.models.champion.spec, state.get("provisional"))
        self.join = LabelJoin(settings, self.classes, store, label_topics, is_history=is_history)
        parts = settings, self.models, self.classes, self.join
        self.trainer = Trainer(*parts, state.get("trainer", {}), self.schema_monitor.note_chunk)
        self._load(state)

    @staticmethod
    def check_state(specs: list[ModelSpec], store: Store) -> None:
        """Raise if the saved state does not fit these settings. No model is built."""
        for spec in as_saved(specs, store):
            ServedModel(spec).saved_state(store)

    @property
    def serving(self) -> Predictor:
        """What answers now: the champion or, before the first chunk, a provisional model."""
        return (self._is_provisional and self._provisional.predictor) or self.predictor

    def process(self, batch: Batch, metadata: RecordMetadata | None = None) -> Outcome:
        """Answer each record, then score and learn those that are labelled."""
        metadata = metadata or RecordMetadata.numbered(0, len(batch))
        parser = self.predictor.parse(batch)
        labels, bad_labels = self.classes.read(batch.values(self.settings.label))
        self._note_unusable(bad_labels)
        keys = hash_ids(parser.ids)
        answers = self._infer_schema(parser, labels, keys, metadata)
        answers += self._predict_and_learn(parser, labels, keys, metadata)
        return Outcome(parser.ids, parser.rejected, answers)

    def process_labels(self, batch: Batch, times: Floats, topics: Sequence[str] = ()) -> Faults:
        """Join late labels to their rows, and learn those. Returns the messages' faults.

        `topics` has one for each message. By default, all are of the first.
        """
        late, faults = self.join.read_labels(
            batch, times, topics or [*self._topics[:1]] * len(batch)
        )
        self.trainer.add_labels(late)
        return faults

    def advance_watermark(self, watermark: float) -> None:
        """End the wait of overdue rows, now that every label up to this time has been processed."""
        self.trainer.expire(watermark)

    def labels_until_update(self) -> int:
        """How many labelled rows it takes, at least, to change the model that answers."""
        room = self.trainer.chunks.room if self.schema.fields else max(self._sample.room, 1)
        return min(room, self._refit_provisional())

    def quality(self) -> Quality:
        """The champion's, over its window."""
        self.trainer.check_coverage()
        return self.models.champion.metrics.quality(self.classes.labels, self.classes.is_active)[0]

    def save(self, timeout: float = 0.02) -> None:
        """Write the state to the store. `timeout` limits each wait for a busy challenger."""
        self.models.save(self._store, timeout)
        self._store["engine"] = {
            "first": self.models.champion.name,
            "schema": self.schema.get_state(),
            "monitor": self.schema_monitor.get_state(),
            "classes": self.classes.get_state(),
            "trainer": self.trainer.get_state(),
            "prelude": self._sample.get_state(),
            "provisional": self._provisional.get_state() if self._is_provisional else None,
        }
        self.trainer.store_challenger_predictions()
        self.join.save()

    @property
    def _is_provisional(self) -> bool:
        return not self.trainer.rows_learned and self.models.champion.spec.is_stream

    def _load(self, state: Store) -> None:
        if state:
            self.schema.set_state(state["schema"])
            self.schema_monitor.set_state(state["monitor"])
            self._update_layout()
            self._sample.set_state(state["prelude"])
            self.models.load(self._store)
            if self.trainer.rows_learned and (champion := self.models.champion).pipeline is None:
                log.warning("%s has no state: its answers are null for a chunk.", champion.name)

    def _predict_and_learn(
        self, parser: BatchParser, labels: Ints, keys: Ints, metadata: RecordMetadata
    ) -> list[Answers]:
        answers, champion = [], self.models.champion
        while parser.remaining:
            room = self.labels_until_update()
            at, X, numbers = self._parse_until_update(parser, labels, keys, room)
            own = self.predictor.predict(at, X, keys[at])
            answers.append(
                (self._is_provisional and self._provisional.answer(parser.batch, at)) or own
            )
            predictions = self.models.with_challengers(own.predictions, self.trainer.rows_learned)
            if rows := Rows(X, labels[at], keys[at], *metadata.take(at), numbers, predictions):
                self._monitor_shift(rows, champion.name)
                self.trainer.add_rows(rows, strata_of(own.predictions, own.is_audited))
            self._update_layout()
        return answers

    def _parse_until_update(
        self, parser: BatchParser, labels: Ints, keys: Ints, room: int
    ) -> tuple[Ints, Floats, Ints]:
        """The next usable records' indices, features and numbers.

        They end at the record that may give `room` rows to learn, or that changes the schema.
        """
        monitor, layout, start = self.schema_monitor, self.schema.layout, parser.next_index
        ahead = np.where(parser.usable(), labels[start:], NO_LABEL)
        stop, parts = start + self.join.rows_until_full(keys[start:], ahead, room), []
        while parser.next_index < stop and self.schema.layout is layout:
            count = min(monitor.records_until_review(parser.empty()), stop - parser.next_index)
            parsed = parser.take(count)
            parts.append((parsed.indices, parsed.X, monitor.observe(parsed)))
            monitor.review(self.models.champion.features_in_use)
        at, X, numbers = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        return at, X, numbers

    def _infer_schema(
        self, parser: BatchParser, labels: Ints, keys: Ints, metadata: RecordMetadata
    ) -> list[Answers]:
        """Until there is a first schema, add records to the sample. The champion cannot answer."""
        answers = []
        while not self.schema.fields and parser.remaining:
            start, room = parser.next_index, self._refit_provisional()
            count = self.join.rows_until_full(keys[start:], labels[start:], room)
            parsed = parser.take(min(max(self._sample.room, 1), count))
            parser.rejected |= (faults := self._sample.add(parsed, labels, keys, metadata))
            at = parsed.indices[~np.isin(parsed.indices, list(faults))]
            nulls = self.predictor.predict(at, np.empty((len(at), 0)), keys[at])
            answers.append(self._provisional.answer(parser.batch, at) or nulls)
            if not self._sample.room:
                self._process_sample()
        return answers

    def _process_sample(self) -> None:
        records, labels, keys, metadata = self._sample.pop_all()
        self.schema_monitor.infer(records)
        if not self.schema.fields:
            log.warning("No usable feature was found in %d records.", len(records))
            return
        if not self.join.waits and (labels == NO_LABEL).all():
            message = "No record so far has a field %r, so nothing is learned."
            log.warning(f"{message} See --label and --labels.", self.settings.label)
        self._update_layout()
        due, self._provisional.due = self._provisional.due, 2 * self.settings.chunk  # not meanwhile
        self._predict_and_learn(self.predictor.parse(Records(records)), labels, keys, metadata)
        self._provisional.due = due

    def _refit_provisional(self) -> int:
        """Refit the provisional model if it is due. Returns the labelled rows until it is again."""
        provisional, chunks = self._provisional, self.trainer.chunks
        if not self._is_provisional:
            return self.settings.chunk
        if self.schema.fields:
            if len(chunks) >= provisional.due and (rows := chunks.unfinished()):
                X = self.schema.layout.updated(rows.X, rows.numbers)
                provisional.fit(self.schema, X, rows.label_ids, self.classes)
            return provisional.due - len(chunks)
        labels, keys = self._sample.labels_and_keys()
        labels = np.where(labels == NO_LABEL, self.join.pending.early.peek(keys), labels)
        if (count := int(np.count_nonzero(labels >= 0))) >= provisional.due:
            provisional.fit_records(self._sample.records(), labels, self.classes)
        return provisional.due - count

    def _update_layout(self) -> None:
        if (layout := self.schema.layout) is not (earlier := self.models.champion.layout):
            if layout.features != earlier.features:
                self.feature_shift = ShiftMonitor()
            self.models.set_layout(layout)

    def _monitor_shift(self, rows: Rows, champion: str) -> None:
        self.feature_shift.add(rows.X)
        if not (predictions := rows.predictions[champion]).is_null:
            self.score_shift.add(predictions.probabilities[predictions.codes != NULL])

    def _note_unusable(self, bad_labels: Faults) -> None:
        if bad_labels and not self.unusable_labels:
            log.warning("A record is answered, but not learned: %s.", bad_labels[min(bad_labels)])
        self.unusable_labels += len(bad_labels)
