"""The model that answers before the first chunk is full, so that a small stream need not wait."""

from contextlib import suppress
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.answers import Answers
from imbframe.engine.fields.batch import Batch, as_batch
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.fields.rules import FieldRules
from imbframe.engine.fields.sample import SchemaSample
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.admission import FEWEST_ROWS
from imbframe.engine.labels.chunks import ChunkBuffer
from imbframe.engine.labels.classes import MAX_CLASSES, NO_LABEL, Classes
from imbframe.engine.labels.early import EarlyLabels
from imbframe.engine.labels.id_index import NO_KEY
from imbframe.engine.models.errors import ModelError
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.predictor import Predictor, Snapshot
from imbframe.engine.quiet import quiet_engine
from imbframe.methods.base.chunker import Chunk

_FIRST_ROWS, _GROWTH = 50, 1.5  # the labelled rows at the first fit, and their growth to each next
_CLASS_ROWS, _CLASS_SHARE = 2 * FEWEST_ROWS - 1, 0.02  # of a class; the share, after the first two


class ProvisionalModel:
    """A stream learner that is fitted anew as the first labelled rows grow. Its version is 0.

    It has a schema and classes of its own, so it leaves no trace in the model that follows it.
    It has no derived features.

    Attributes:
        predictor: None until two classes have enough rows.
        due: The number of labelled rows at which it is to be fitted again.
    """

    def __init__(self, spec: ModelSpec, state: dict[str, Any] | None = None) -> None:
        self._spec, self.due = spec, state["due"] if state else _FIRST_ROWS
        self.predictor: Predictor | None = None
        if state and state["name"] == spec.name and state["snapshot"]:
            self._serve(Snapshot.restore(spec, state["snapshot"]))

    def update(self, chunks: ChunkBuffer, schema: Schema, classes: Classes) -> int:
        """Refit on the unfinished chunk if that is due. Returns the rows until it is again."""
        rows = chunks.unfinished() if len(chunks) >= self.due else None
        if rows and (ids := self._choose_classes(rows.label_ids, classes)):
            X = schema.layout.updated(rows.X, rows.numbers)
            self._fit(schema, X, rows.label_ids, classes, ids)
        return self.due - len(chunks)

    def update_from_sample(
        self, sample: SchemaSample, early: EarlyLabels, rules: FieldRules, classes: Classes
    ) -> int:
        """The same before there is a schema. It infers one for itself, by these rules."""
        labels, keys = sample.labels_and_keys()
        labels = np.where(labels == NO_LABEL, early.peek(keys), labels)
        labelled = keys[labels >= 0]  # one label may be that of a record and of its repeats
        count = len(np.unique(labelled[labelled != NO_KEY])) + int((labelled == NO_KEY).sum())
        if count >= self.due and (ids := self._choose_classes(labels[labels >= 0], classes)):
            schema, records = Schema(self._spec.settings), sample.records()
            schema.rules = rules
            with quiet_engine():
                SchemaMonitor(schema).infer(records)
            X = schema.encode(as_batch(records)).X
            self._fit(schema, X[labels >= 0], labels[labels >= 0], classes, ids)
        return self.due - count

    def _choose_classes(self, labels: Ints, classes: Classes) -> list[int]:
        """The label ids that have enough rows, if two do. The next attempt is put off a little."""
        self.due = len(labels) + _FIRST_ROWS // 2
        ids, sizes = np.unique(labels, return_counts=True)
        is_wanted = (sizes >= _CLASS_ROWS) & np.isin(ids, classes.fixed or [*classes.spellings])
        second = np.sort(np.append(sizes * is_wanted, 0))[-2:].min()
        is_wanted &= sizes >= min(second, _CLASS_SHARE * len(labels))
        return ids[is_wanted][:MAX_CLASSES].tolist() if second else []

    def _fit(
        self, schema: Schema, X: Floats, labels: Ints, classes: Classes, ids: list[int]
    ) -> None:
        """Fit on rows of this schema with these label ids, of which `ids` are the classes."""
        if not schema.fields:
            return
        self.due = int(_GROWTH * len(labels))
        state = {"schema": schema.get_state(), "classes": classes.get_state()}
        snapshot = Snapshot.untrained(ServedModel(self._spec), state)
        snapshot.classes.activate(ids)
        y, model = snapshot.classes.codes(labels), snapshot.model
        rows = Chunk(X, y, np.ones(len(y)))[y >= 0]
        with suppress(ModelError):  # so few rows may not suit it
            model.learn(
                rows,
                np.full(len(rows), model.layout.since.max()),
                snapshot.classes.for_models,
                None,
            )
            model.set_version(0)
            self._serve(snapshot)

    def answer(self, batch: Batch, indices: Ints) -> Answers | None:
        """The answers to the records at these indices, if there is a model."""
        if not (self.predictor and len(indices)):
            return None
        first = int(indices[0])
        X = self.predictor.schema.encode(batch[first : int(indices[-1]) + 1]).X[indices - first]
        return self.predictor.predict(indices, X, np.full(len(X), NO_KEY), batch)  # none is audited

    def get_state(self) -> dict[str, Any]:
        snapshot = self.predictor.get_snapshot() if self.predictor else None
        return {"name": self._spec.name, "due": self.due, "snapshot": snapshot}

    def _serve(self, snapshot: Snapshot) -> None:
        self.predictor = self.predictor or Predictor(snapshot)
        self.predictor.swap(snapshot)
