"""The data flow of a record.

At once: parse, derive features, predict. Once its label is known: join, update the profiles, and in
the `Trainer`, score, chunk, learn.
"""

import logging
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.arrivals import Arrivals
from imbframe.engine.features.catalogue import Catalogue
from imbframe.engine.features.selector import FeatureSelector
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.fields.batch import Batch, Faults, Records, as_batch
from imbframe.engine.fields.entity_key import EntityKey
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.fields.sample import SchemaSample
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.labels.join import EXPIRY_INTERVAL, LabelJoin
from imbframe.engine.labels.messages import NO_LATE_LABELS, LateLabels
from imbframe.engine.migration import upgrade_store
from imbframe.engine.models.model_set import ModelSet
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec, as_saved
from imbframe.engine.monitoring.estimates import ExpectedConfusion
from imbframe.engine.monitoring.rolling import Quality
from imbframe.engine.monitoring.shift import ShiftMonitor
from imbframe.engine.predictor import Predictor, Snapshot
from imbframe.engine.provisional import ProvisionalModel
from imbframe.engine.replication.keying import KeyDetector
from imbframe.engine.rows import RecordMetadata, Rows
from imbframe.engine.store import Store
from imbframe.engine.trainer import Trainer

log = logging.getLogger(__name__)

ROLLED_BACK = "rolled-back"  # a section with the label statistics that are to be restored


class Engine:
    """Predicts records and learns from their labels. How they are batched changes no answer.

    Args:
        specs: The models: the champion, then any challengers.
        store: State is read from it now, and written to it by `save`.
        label_topics: Those of late labels. With any, a row without a label waits for one.
        fitters: As in `ModelSet`.
        is_history: Whether the records are a file's, whose labels are all in. No challenger is
            then promoted.
        has_scorers: Whether other processes answer, from copies of the model and the profiles.
        is_partial: Whether it gets only some of their records, and so can keep no profiles.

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
        has_scorers: bool = False,
        is_partial: bool = False,
    ) -> None:
        self.settings, self._store = specs[0].settings, store
        settings = self.settings
        upgrade_store(store, settings)
        state = store.get("engine", {})
        self.models = ModelSet(as_saved(specs, store), store, fitters, state)
        self.classes = Classes(settings, state.get("classes"))
        self._key = EntityKey(settings, state.get("key"))
        self.schema = Schema(settings, self._key.value)
        self.schema_monitor = SchemaMonitor(self.schema)
        self.shift, self.expected = ShiftMonitor(store, state.get("shift", {})), ExpectedConfusion()
        self.unusable_labels, self._promotes = 0, not is_history
        self._sample = SchemaSample(settings.chunk, self.schema)
        self._provisional = ProvisionalModel(self.models.champion.spec, state.get("provisional"))
        self.join = LabelJoin(settings, self.classes, store, label_topics, is_history=is_history)

        catalogue = Catalogue(
            settings, specs[0].registry, stateful=not is_partial, has_scorers=has_scorers
        )
        self._keying = KeyDetector(state.get("keying", {})) if has_scorers else None
        self.stage = FeatureStage(catalogue, self.schema, store, state.get("features", {}))
        self.selector = FeatureSelector(
            *(self.stage, self.schema_monitor, self.classes, self.models),
            state.get("selector", {}),
            has_times=not is_history,
        )
        self.schema.rules.infers_entities = self.selector.keeps_profiles
        self.predictor = Predictor(
            Snapshot(self.schema, self.stage, self.classes, self.models.champion, self._key)
        )
        parts = settings, self.models, self.classes, self.join, self.selector
        on_chunk = partial(Engine._end_chunk, weakref.proxy(self))  # no reference cycle
        self.trainer = Trainer(*parts, state.get("trainer", {}), on_chunk)
        self._load(state)

    @staticmethod
    def check_state(specs: list[ModelSpec], store: Store) -> None:
        """Raise if the saved state does not fit these settings. No model is built."""
        EntityKey(specs[0].settings, store.get("engine", {}).get("key"))
        for spec in as_saved(specs, store):
            ServedModel(spec).saved_state(store)

    @property
    def serving(self) -> Predictor:
        """What answers now: the champion or, before the first chunk, a provisional model."""
        return (self._is_provisional and self._provisional.predictor) or self.predictor

    @property
    def keyed(self) -> list[str]:
        """With scorers, the entities whose records each stay in one partition."""
        return self._keying.keyed if self._keying else []

    def process(
        self,
        batch: Batch,
        metadata: RecordMetadata | None = None,
        late: LateLabels = NO_LATE_LABELS,
        watermark: float = -np.inf,
    ) -> Outcome:
        """Answer each record, and take each label, in their order.

        Args:
            late: Label messages, with their positions among these records.
            watermark: As for `advance_watermark`. Rows get their default label only after every
                thousandth record, so that batching changes no answer.
        """
        parser = self.predictor.parse(batch)
        labels, bad_labels = self.classes.read(batch.values(self.settings.label))
        self._note_unusable(bad_labels)
        metadata = metadata or RecordMetadata.numbered(0, len(batch))
        arrivals = Arrivals(parser, labels, hash_ids(parser.ids), metadata, late)
        answers = self._infer_schema(arrivals) + self._predict_and_learn(arrivals, watermark)
        return Outcome(parser.ids, parser.rejected, answers)

    def add_labels(self, late: LateLabels) -> None:
        """Take label messages that no record comes between."""
        self.process(Records([]), late=replace(late, positions=np.zeros_like(late.keys)))

    def advance_watermark(self, watermark: float) -> None:
        """End the wait of overdue rows, now that every label up to this time has been processed."""
        self.trainer.expire(watermark)

    def quality(self) -> Quality:
        """The champion's, over its window."""
        self.trainer.check_coverage()
        return self.models.champion.metrics.quality(self.classes.labels, self.classes.is_active)[0]

    def save(self, timeout: float = 0.02) -> None:
        """Write the state to the store. `timeout` limits each wait for a busy challenger."""
        self.models.save(timeout)
        self._store.pop(ROLLED_BACK, None)
        self._store["engine"] = {
            **self.models.get_state(),
            "settings": self.settings.get_state(),
            "shift": self.shift.save(),
            "keying": self._keying.get_state() if self._keying else {},
            "schema": self.schema.get_state(),
            "monitor": self.schema_monitor.get_state(),
            "classes": self.classes.get_state(),
            "trainer": self.trainer.get_state(),
            "prelude": (sample := self._sample.get_state()),
            "key": self._key.get_state(is_used=self._has_hashes(sample)),
            "features": self.stage.save(),
            "selector": self.selector.get_state(),
            "provisional": self._provisional.get_state() if self._is_provisional else None,
        }
        self.trainer.store_challenger_predictions()
        self.join.save()

    @property
    def _is_provisional(self) -> bool:
        return not self.trainer.rows_learned and self.models.champion.spec.is_stream

    def _has_hashes(self, sample: list[list[Any]]) -> bool:
        is_hashed = (bytes in map(type, fields.values()) for fields, *_ in sample)
        return bool(self.stage.profiles.tables and self.stage.stream.entities) or any(is_hashed)

    def _load(self, state: Store) -> None:
        if not state:
            return
        self.schema.set_state(state["schema"])
        self.schema_monitor.set_state(state["monitor"])
        self._sample.set_state(state["prelude"])
        self.models.load()
        self.selector.resume()
        self.shift.set_fields(self.schema)
        if ROLLED_BACK in self._store:
            self.stage.profiles.restore_label_statistics(self._store[ROLLED_BACK])
        if self.trainer.rows_learned and (champion := self.models.champion).pipeline is None:
            log.warning("%s has no state: its answers are null for a chunk.", champion.name)

    def _predict_and_learn(self, arrivals: Arrivals, watermark: float = -np.inf) -> list[Answers]:
        answers, expires = [], self.join.has_default and watermark > -np.inf
        while arrivals:
            room = min(self.trainer.chunks.room, self._refit_provisional())
            at, rows, late = self._parse_until_update(arrivals, room, expires=expires)
            entered = self.join.enter(rows, late)
            changes = self.join.changes(entered, rows) if self.stage.uses_labels else None
            rows.derived = self.stage.derive(rows, entered.is_new, changes)
            batch, inputs = arrivals.parser.batch, self.stage.inputs(rows)
            own = self.predictor.predict(at, inputs, rows.keys, batch)
            if rows:
                provisional = self._provisional.answer(batch, at) if self._is_provisional else None
                answers.append(provisional or own)
                self._monitor(rows, own)
            self.trainer.add_rows(entered, rows, inputs, own)
            if expires and rows and self.schema_monitor.records % EXPIRY_INTERVAL == 0:
                self.trainer.expire(min(watermark, rows.times[-1]))
            self._update_layout()
        return answers

    def _parse_until_update(
        self, arrivals: Arrivals, room: int, *, expires: bool
    ) -> tuple[Ints, Rows, LateLabels]:
        """The next usable records' indices and rows, and the labels among them.

        They end where the model, the schema or the pending rows may change other than by them.
        That is after `room` labelled rows at the latest.
        """
        parser, monitor, layout = arrivals.parser, self.schema_monitor, self.schema.layout
        start, first = parser.next_index, monitor.records
        records, labels = arrivals.until_full(self.join, room)
        most = min(
            self.join.pending.room,
            EXPIRY_INTERVAL - first % EXPIRY_INTERVAL if expires else records + 1,
        )
        stop = start + min(records, most)
        parts = [(np.empty(0, np.int64), np.empty((0, 0)), np.empty(0, np.int64))][: not records]
        while parser.next_index < stop and self.schema.layout is layout:
            count = min(monitor.records_until_review(parser.empty()), stop - parser.next_index)
            parsed = parser.take(count)
            parts.append((parsed.indices, parsed.X, monitor.observe(parsed)))
            monitor.review(self.models.champion.features_in_use)
        at, X, numbers = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        is_cut = records >= most or self.schema.layout is not layout
        late = arrivals.pop_labels(labels, before=parser.next_index + (not is_cut))
        late = late and replace(late, positions=late.positions + (first - start))
        return at, arrivals.rows(at, X, numbers), late

    def _infer_schema(self, arrivals: Arrivals) -> list[Answers]:
        """Until there is a first schema, add records to the sample. The champion cannot answer."""
        answers, parser, none = [], arrivals.parser, Rows.empty()
        while not self.schema.fields and arrivals:
            records, labels = arrivals.until_full(self.join, self._refit_provisional())
            parsed = parser.take(min(max(self._sample.room, 1), records))
            faults = self._sample.add(parsed, arrivals.labels, arrivals.keys, arrivals.metadata)
            parser.rejected |= faults
            if len(at := parsed.indices[~np.isin(parsed.indices, list(faults))]):
                nulls = self.predictor.predict(
                    at, np.empty((len(at), 0)), arrivals.keys[at], parser.batch
                )
                answers.append(self._provisional.answer(parser.batch, at) or nulls)
            late = arrivals.pop_labels(labels, before=parser.next_index + bool(self._sample.room))
            no_answers = self.predictor.predict(none.keys, none.X, none.keys, parser.batch)
            self.trainer.add_rows(self.join.enter(none, late), none, none.X, no_answers)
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
        parser = self.predictor.parse(as_batch(records))
        arrivals = Arrivals(parser, labels, keys, metadata, NO_LATE_LABELS)
        at = np.arange(len(records))
        rows = arrivals.rows(
            at, self.schema.encode(parser.batch).X, self.schema_monitor.records + at
        )
        self.shift.set_fields(self.schema)
        early = self.join.pending.early.peek(keys)
        self.selector.start(replace(rows, label_ids=np.where(labels == NO_LABEL, early, labels)))
        # The provisional model has answered these rows, and is not refitted meanwhile.
        due, self._provisional.due = self._provisional.due, 2 * self.settings.chunk
        self._predict_and_learn(arrivals)
        self._provisional.due = due

    def _refit_provisional(self) -> int:
        """Refit the provisional model if it is due. Returns the labelled rows until it is again."""
        if not self._is_provisional:
            return self.settings.chunk
        if self.schema.fields:
            return self._provisional.update(self.trainer.chunks, self.schema, self.classes)
        return self._provisional.update_from_sample(
            self._sample, self.join.pending.early, self.schema.rules, self.classes
        )

    def _update_layout(self) -> None:
        if self.schema.layout is not self.stage.fields:
            self.shift.set_fields(self.schema)
            self.selector.update_fields()

    def _monitor(self, rows: Rows, answers: Answers) -> None:
        self.shift.add(rows.X, rows.numbers, answers.scores, self.trainer.learned_to)
        self.expected.add(answers.predictions)
        if self._keying and self.stage.profiles.tables:
            self._keying.add(rows, self.stage)

    def _end_chunk(self) -> None:
        self.schema_monitor.note_chunk()
        if self._promotes and (challenger := self.models.next_champion()):
            self.trainer.store_challenger_predictions()
            self.models.promote(challenger)
            self.predictor.model = self.models.champion

    def _note_unusable(self, bad_labels: Faults) -> None:
        if bad_labels and not self.unusable_labels:
            log.warning("A record is answered, but not learned: %s.", bad_labels[min(bad_labels)])
        self.unusable_labels += len(bad_labels)
