"""From a record's fields to its prediction: the one path for every role, and for a file."""

from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.parser import BatchParser
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import Classes
from imbframe.engine.migration import upgrade_snapshot
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec


class Snapshot(NamedTuple):
    """A model, with the schema and the classes that it was trained with."""

    schema: Schema
    classes: Classes
    model: ServedModel

    @classmethod
    def restore(
        cls, spec: ModelSpec, state: dict[str, Any], fitter: Fitter | None = None
    ) -> "Snapshot":
        """From `Predictor.get_snapshot`. That holds only numbers and text: the code is `spec`'s."""
        schema, classes, model = Schema(spec.settings), Classes(), ServedModel(spec, fitter)
        state = upgrade_snapshot(state)
        schema.set_state(state["schema"])
        classes.set_state(state["classes"])
        model.set_state(state["model"])
        model.layout = schema.layout
        model.predict(np.zeros((1, len(schema.layout.features))))  # fail now, if at all
        return cls(schema, classes, model)


class Predictor:
    """Parses records and predicts their classes, with nulls until its model is trained.

    It learns nothing itself. An `Engine` trains its model in place, or a scorer swaps it.
    """

    def __init__(self, model: ServedModel) -> None:
        self.schema, self.classes, self.model = Schema(model.spec.settings), Classes(), model

    def process(self, batch: Batch) -> Outcome:
        """Answer a whole batch with the present model."""
        parser = self.parse(batch)
        parsed = parser.take(len(batch))
        return Outcome(parser.ids, parser.rejected, [self.predict(parsed.indices, parsed.X)])

    def parse(self, batch: Batch) -> BatchParser:
        return BatchParser(batch, self.schema)

    def predict(self, indices: Ints, X: Floats) -> Answers:
        """The answers to the records at these indices of a batch, whose features are `X`."""
        return Answers(indices, self.model.predict(X), self.classes.labels)

    def get_snapshot(self) -> dict[str, Any]:
        """What another process needs, to predict as this one does now."""
        return {
            "schema": self.schema.get_state(),
            "classes": self.classes.get_state(),
            "model": self.model.get_state(serving_only=True),
        }

    def swap(self, snapshot: Snapshot) -> None:
        """Predict with another model from now on. The alert budget and the counts carry over."""
        counts = self.schema.unreadable
        snapshot.schema.unreadable.update({name: counts[name] for name in snapshot.schema.kinds})
        snapshot.model.budget_tokens = self.model.budget_tokens
        self.schema, self.classes, self.model = snapshot
