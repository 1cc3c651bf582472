"""From a record's fields to its prediction: the one path for every role, and for a file."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints, Labels
from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.features.catalogue import Catalogue
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.entity_key import EntityKey
from imbframe.engine.fields.parser import BatchParser, Parsed
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import Classes
from imbframe.engine.labels.id_index import NO_KEY, hash_ids
from imbframe.engine.migration import upgrade_snapshot
from imbframe.engine.models.errors import wrap_errors
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec, saved_form
from imbframe.engine.reasons.explainer import Explainer
from imbframe.engine.replication.layout import ProfileLayout
from imbframe.engine.rows import NULL, Predictions, RecordMetadata, Rows
from imbframe.errors import UserError

_DRAWS = 1_000_003

# Makes rows with derived features of parsed records, which have these keys.
Derive = Callable[[Parsed, Ints], Rows]


class Snapshot(NamedTuple):
    """A model, with the schema, the derived features and the classes that it was trained with.

    Attributes:
        key: That of the entities' hashes, if there are profiles.
        profiles: The id of the `ProfileLayout` that a scorer needs for it, if any.
    """

    schema: Schema
    stage: FeatureStage
    classes: Classes
    model: ServedModel
    key: EntityKey | None = None
    profiles: str | None = None

    @classmethod
    def untrained(cls, model: ServedModel, state: dict[str, Any] | None = None) -> Snapshot:
        """One whose profiles are empty. `state` has all but the model."""
        settings, state = model.spec.settings, state or {}
        key = EntityKey(settings, state["key"]) if state.get("key") else None
        schema = Schema(settings, key.value if key else b"")
        schema.set_state(state.get("schema", []))
        catalogue = Catalogue(settings, model.spec.registry, stateful=key is not None)
        stage = FeatureStage(catalogue, schema, {}, state.get("features", {}))
        stage.set_groups_for_inputs()
        model.layout, classes = (
            stage.layout_for(model.spec),
            Classes(settings, state.get("classes")),
        )
        if (layout := ProfileLayout.of(stage, set(stage.input_names))) and layout.id != state[
            "profiles"
        ]:
            raise UserError(
                "Its profiles differ. Give this process the learner's plugins and settings."
            )
        return cls(schema, stage, classes, model, key, state.get("profiles"))

    @classmethod
    def restore(
        cls, spec: ModelSpec, state: dict[str, Any], fitter: Fitter | None = None
    ) -> Snapshot:
        """From `Predictor.get_snapshot`. That holds only numbers and text: the code is `spec`'s."""
        state = upgrade_snapshot(state)
        snapshot = cls.untrained(model := ServedModel(spec, fitter), state)
        model.set_state(state["model"])
        model.predict(np.zeros((1, len(model.layout.features))))  # fail now, if at all
        return snapshot


def spec_of(snapshot: dict[str, Any], specs: list[ModelSpec]) -> ModelSpec:
    """The spec that a snapshot is of, since any model may be the champion. Or else the first."""
    fingerprint = saved_form(snapshot["model"]["fingerprint"])
    return next((spec for spec in specs if spec.fingerprint == fingerprint), specs[0])


class Predictor:
    """Parses records, derives features and predicts, with nulls until its model is trained.

    It learns nothing itself. An `Engine` trains its model in place, or a scorer swaps it.

    Attributes:
        reasons: How many an alert gets at most.
        explains_all: Whether other records get them too.
        observer: Is shown each batch's inputs and predictions.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.schema, self.stage, self.classes, self.model, self._key, _ = snapshot
        self.reasons, self.explains_all = self.schema.settings.reasons, False
        self.observer: Callable[[Floats, Predictions], None] | None = None
        self._explainer: Explainer | None = None

    @classmethod
    def untrained(cls, spec: ModelSpec) -> Predictor:
        return cls(Snapshot.untrained(ServedModel(spec)))

    def process(self, batch: Batch, derive: Derive | None = None) -> Outcome:
        """Answer a whole batch with the present model. Features with profiles need `derive`."""
        parser = self.parse(batch)
        parsed = parser.take(len(batch))
        at, X = parsed.indices, parsed.X
        keys = hash_ids(parser.ids)[at] if self._audit_share or derive else at
        if derive or self.stage.input_names:
            X = self.stage.inputs((derive or self._derive_alone)(parsed, keys))
        return Outcome(parser.ids, parser.rejected, [self.predict(at, X, keys, batch)])

    def replay(self, batch: Batch, derive: Derive) -> None:
        """Update the profiles with records that have had their answers."""
        parser, counted = self.parse(batch), self.schema.unreadable.copy()
        parsed, self.schema.unreadable = parser.take(len(batch)), counted
        derive(parsed, hash_ids(parser.ids)[parsed.indices])

    def parse(self, batch: Batch) -> BatchParser:
        return BatchParser(batch, self.schema)

    def predict(self, indices: Ints, X: Floats, keys: Ints, batch: Batch) -> Answers:
        """The answers to the records at these indices of a batch, with these features and keys.

        The audit sample is chosen by id, so that every process and every replay picks the same.
        """
        predictions, bands = self.model.predict(X), self.schema.settings.decision.bands
        common = indices, predictions, self.classes.labels, self.model.id
        if predictions.is_null:
            no_bands = np.full(len(X), None) if bands else None
            return Answers(*common, np.full(len(X), np.nan), bands=no_bands)
        normal, has_class = self.model.normal_code, predictions.codes != NULL
        scores = np.where(has_class, 1 - predictions.probabilities[:, normal], np.nan)
        is_alert, is_audited, names, reasons = predictions.codes != normal, None, None, None
        if self._audit_share:
            is_audited = ~is_alert & (keys != NO_KEY) & (keys % _DRAWS < self._audit_share * _DRAWS)
        if bands:
            ranks = np.searchsorted([*bands.values()][1:], scores, "right")
            names = np.array([*bands, None], object)[np.where(has_class, ranks, -1)]
            is_alert |= ranks > 0
        if self.reasons:
            rows = np.flatnonzero(has_class & (is_alert | self.explains_all))
            reasons = self._reasons(X, predictions, rows, batch, indices)
        if self.observer:
            self.observer(X, predictions)
        return Answers(*common, scores, is_audited, names, reasons)

    def attribute(self, X: Floats, predictions: Predictions) -> tuple[Explainer, Floats, Floats]:
        """The model's explainer, its own features of these rows, and their causes' weights.

        A row that is predicted to be normal is explained as of its next most probable class.
        """
        pipeline, normal, codes = self.model.pipeline, self.model.normal_code, predictions.codes
        assert pipeline is not None
        if not self._explainer or self._explainer.pipeline is not pipeline:
            self._explainer = Explainer(pipeline, self.schema, self.stage)
        proba = predictions.probabilities
        runners_up = np.where(np.arange(proba.shape[1]) == normal, -1, proba).argmax(axis=1)
        with wrap_errors(self.model.name):
            X = pipeline.select(X, self.model.layout)[0]
            weights = self._explainer.weights(
                X, np.where(codes == normal, runners_up, codes), normal
            )
        return self._explainer, X, weights

    def _reasons(
        self, X: Floats, predictions: Predictions, rows: Ints, batch: Batch, indices: Ints
    ) -> Labels:
        reasons = np.full(len(X), None)
        if len(rows):
            explainer, own, weights = self.attribute(X[rows], predictions[rows])
            found = explainer.reasons(own, weights, batch, indices[rows], self.reasons)
            reasons[rows] = np.fromiter(found, object, len(rows))
        return reasons

    @property
    def _audit_share(self) -> float:
        return self.schema.settings.late_labels.audit

    @property
    def profile_layout(self) -> ProfileLayout | None:
        """That of the profiles which the model needs, if it needs any."""
        return ProfileLayout.of(self.stage, set(self._built_features()))

    def get_snapshot(self) -> dict[str, Any]:
        """What another process needs besides the profiles, to predict as this one does now."""
        layout = self.profile_layout
        return {
            "schema": self.schema.get_state(),
            "features": self.stage.get_state() | {"inputs": self._built_features()},
            "classes": self.classes.get_state(),
            "model": self.model.get_state(serving_only=True),
            "profiles": layout and layout.id,
            "key": self._key.get_state(is_used=True) if layout and self._key else None,
        }

    def swap(self, snapshot: Snapshot) -> None:
        """Predict with another model from now on. The alert budget and the counts carry over."""
        counts = self.schema.unreadable
        snapshot.schema.unreadable.update({name: counts[name] for name in snapshot.schema.kinds})
        snapshot.model.budget_tokens = self.model.budget_tokens
        self.schema, self.stage, self.classes, self.model, self._key, _ = snapshot

    def _built_features(self) -> list[str]:
        """The model's derived features, but for any that are no longer built."""
        used = {name for name, _ in self.model.pipeline.features} if self.model.pipeline else ()
        return [name for name in self.stage.columns.names if name in used]

    def _derive_alone(self, parsed: Parsed, keys: Ints) -> Rows:
        rows = Rows.unnumbered(parsed.X, keys, RecordMetadata.numbered(0, len(keys)))
        rows.derived = self.stage.derive(rows, np.ones(len(keys), bool))
        return rows
