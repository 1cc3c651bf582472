"""The engine's result for a batch of records: answers, and reasons for rejecting the others."""

from dataclasses import dataclass, field
from typing import Any

from imbframe.compiled import Bools, Ints
from imbframe.engine.fields.batch import Faults
from imbframe.engine.rows import Predictions


@dataclass(frozen=True)
class Answers:
    """The champion's predictions for some records of a batch, ready to be published.

    Attributes:
        indices: The records' indices in the batch, ascending.
        labels: The class of each code.
        is_audited: Which are in the audit sample, if there is one.
    """

    indices: Ints
    predictions: Predictions
    labels: list[Any]
    is_audited: Bools | None = None

    def __getitem__(self, rows: Any) -> "Answers":
        is_audited = None if self.is_audited is None else self.is_audited[rows]
        return Answers(self.indices[rows], self.predictions[rows], self.labels, is_audited)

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
