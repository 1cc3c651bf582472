"""Answer records from a snapshot of an engine, and learn nothing."""

from typing import Any

import numpy as np

from imbframe.engine.answers import Answers, Outcome, read_ids, usable
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import Classes
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec


class Scorer:
    """Without a snapshot its answers are null. The model is made from the scorer's own settings:
    a snapshot supplies only numbers and text, and so names no code to run."""

    def __init__(
        self,
        recipe: ModelSpec,
        snapshot: dict[str, Any] | None = None,
        fitter: Fitter | None = None,
    ) -> None:
        self._settings = recipe.settings
        self.schema, self.classes = Schema(recipe.settings), Classes()
        self.first = ServedModel(recipe, fitter)
        if snapshot:
            self.schema.set_state(snapshot["schema"])
            self.classes.set_state(snapshot["classes"])
            self.first.set_state(snapshot["model"])
            self.first.answer(np.zeros((1, len(self.schema.columns))))  # fail now, if at all

    def process(self, batch: Batch) -> Outcome:
        ids, faults = read_ids(batch, self._settings.id)
        X = np.empty((len(batch), 0))
        if self.schema.fields:
            X, bad_values = self.schema.encode(batch)
            faults |= bad_values
        rows = usable(0, len(batch), faults)
        answers = Answers(
            rows,
            self.first.answer(X.take(rows, axis=0))[0],
            self.classes.labels,
            self.first.version,
        )
        return Outcome(ids, faults, [answers])
