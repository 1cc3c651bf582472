"""From a record's fields to its prediction: the one path for every role, and for a file."""

from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.features.catalogue import Catalogue
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.parser import BatchParser
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import Classes
from imbframe.engine.labels.id_index import NO_KEY, hash_ids
from imbframe.engine.migration import upgrade_snapshot
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.rows import RecordMetadata, Rows

_DRAWS = 1_000_003


class Snapshot(NamedTuple):
    """A model, with the schema, the derived features and the classes that it was trained with."""

    schema: Schema
    stage: FeatureStage
    classes: Classes
    model: ServedModel

    @classmethod
    def untrained(cls, model: ServedModel, state: dict[str, Any] | None = None) -> "Snapshot":
        """One whose features keep no profiles. `state` has all but the model."""
        settings, state = model.spec.settings, state or {}
        schema = Schema(settings)
        schema.set_state(state.get("schema", []))
        catalogue = Catalogue(settings, model.spec.registry, stateful=False)
        stage = FeatureStage(catalogue, schema, {}, state.get("features", {}))
        stage.run_for_inputs()
        model.layout = stage.layout
        return cls(schema, stage, Classes(settings, state.get("classes")), model)

    @classmethod
    def restore(
        cls, spec: ModelSpec, state: dict[str, Any], fitter: Fitter | None = None
    ) -> "Snapshot":
        """From `Predictor.get_snapshot`. That holds only numbers and text: the code is `spec`'s."""
        state = upgrade_snapshot(state)
        snapshot = cls.untrained(model := ServedModel(spec, fitter), state)
        model.set_state(state["model"])
        model.predict(np.zeros((1, len(model.layout.features))))  # fail now, if at all
        return snapshot


class Predictor:
    """Parses records, derives features and predicts, with nulls until its model is trained.

    It learns nothing itself. An `Engine` trains its model in place, or a scorer swaps it.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.schema, self.stage, self.classes, self.model = snapshot

    @classmethod
    def untrained(cls, spec: ModelSpec) -> "Predictor":
        return cls(Snapshot.untrained(ServedModel(spec)))

    def process(self, batch: Batch) -> Outcome:
        """Answer a whole batch with the present model."""
        parser = self.parse(batch)
        parsed = parser.take(len(batch))
        keys = hash_ids(parser.ids)[parsed.indices] if self._audit_share else parsed.indices
        answers = self.predict(parsed.indices, self._inputs(parsed.X), keys)
        return Outcome(parser.ids, parser.rejected, [answers])

    def parse(self, batch: Batch) -> BatchParser:
        return BatchParser(batch, self.schema)

    def predict(self, indices: Ints, X: Floats, keys: Ints) -> Answers:
        """The answers to the records at these indices of a batch, with these features and keys.

        The audit sample is chosen by id, so that every process and every replay picks the same.
        """
        predictions, is_audited = self.model.predict(X), None
        if self._audit_share and not predictions.is_null:
            is_drawn = (keys != NO_KEY) & (keys % _DRAWS < self._audit_share * _DRAWS)
            is_audited = is_drawn & (predictions.codes == self.model.normal_code)
        return Answers(indices, predictions, self.classes.labels, is_audited)

    @property
    def _audit_share(self) -> float:
        return self.schema.settings.late_labels.audit

    def get_snapshot(self) -> dict[str, Any]:
        """What another process needs, to predict as this one does now."""
        return {
            "schema": self.schema.get_state(),
            "features": self.stage.get_state(),
            "classes": self.classes.get_state(),
            "model": self.model.get_state(serving_only=True),
        }

    def swap(self, snapshot: Snapshot) -> None:
        """Predict with another model from now on. The alert budget and the counts carry over."""
        counts = self.schema.unreadable
        snapshot.schema.unreadable.update({name: counts[name] for name in snapshot.schema.kinds})
        snapshot.model.budget_tokens = self.model.budget_tokens
        self.schema, self.stage, self.classes, self.model = snapshot

    def _inputs(self, X: Floats) -> Floats:
        if not self.stage.input_names:
            return X
        newest = np.full(len(X), 2**62)
        rows = Rows.parsed(X, newest, newest, RecordMetadata.numbered(0, len(X)), newest)
        rows.derived = self.stage.derive(rows, np.ones(len(X), bool))
        return self.stage.inputs(rows)
