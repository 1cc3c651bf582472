"""The engine's result for a batch of records: answers, and reasons for rejecting the others."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Labels
from imbframe.engine.fields.batch import Faults
from imbframe.engine.rows import NULL, Predictions
from imbframe.methods.numerics.columns import with_columns


@dataclass(frozen=True)
class Answers:
    """The champion's predictions for some records of a batch, ready to be published.

    Attributes:
        indices: The records' indices in the batch, ascending.
        labels: The class of each code.
        model_id: That of the model, once it is trained.
        scores: The probability of each that it is an alert, or NaN.
        is_audited: Which are in the audit sample, if there is one.
        bands: The name of each one's band, or None, if there are bands.
        reasons: A list for each alert and None for the others, if reasons are asked for.
    """

    indices: Ints
    predictions: Predictions
    labels: list[Any]
    model_id: str | None
    scores: Floats
    is_audited: Bools | None = None
    bands: Labels | None = None
    reasons: Labels | None = None

    def __getitem__(self, rows: Any) -> Answers:
        by_row = ("indices", "predictions", "scores", "is_audited", "bands", "reasons")
        given = {name: own for name in by_row if (own := getattr(self, name)) is not None}
        return replace(self, **{name: own[rows] for name, own in given.items()})

    def select(self, items: list[Any]) -> list[Any]:
        """Its records' items, from a list with one for each record of the batch."""
        at = self.indices
        if len(at) and at[-1] - at[0] == len(at) - 1:
            return items[at[0] : at[-1] + 1]
        return [items[index] for index in at.tolist()]


@dataclass
class Outcome:
    """Each record of a batch, either in one of `answers` or in `rejected` with its reason."""

    ids: list[Any]
    rejected: Faults
    answers: list[Answers] = field(default_factory=list)

    def codes(self) -> Ints:
        """Each record's predicted class, or NULL."""
        return self._by_record(np.full(len(self.ids), NULL), lambda own: own.predictions.codes)

    def probabilities(self, classes: int) -> Floats:
        """(records, classes), by code; NaN for a record without a prediction."""
        proba = self._by_record(
            np.empty((len(self.ids), classes)),
            lambda own: with_columns(own.predictions.probabilities, classes),
        )
        proba[self.codes() == NULL] = np.nan
        return proba

    def bands(self) -> Labels:
        return self._by_record(np.full(len(self.ids), None), lambda own: own.bands)

    def reasons(self) -> Labels:
        return self._by_record(np.full(len(self.ids), None), lambda own: own.reasons)

    def _by_record(self, out: Any, values: Callable[[Answers], Any]) -> Any:
        for answers in self.answers:
            out[answers.indices] = values(answers)
        return out
