"""The rows that a checkpoint's model is given: their columns' names, and warnings about them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from imbframe.engine.answers import Outcome
from imbframe.engine.continuation import Continuation
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.rejected import RejectedRows
from imbframe.errors import UserError, listing


def matching_columns(columns: list[Any], continuation: Continuation) -> dict[Any, str]:
    """The field for each column that has its name in another letter case, or with padding."""
    fields = [*continuation.fields, continuation.predictor.schema.settings.id]
    wanted = {name.casefold(): name for name in fields if name not in columns}
    folded = {column: str(column).strip().casefold() for column in columns if column not in fields}
    matches = {column: wanted[name] for column, name in folded.items() if name in wanted}
    for field, count in Counter(matches.values()).items():
        if count > 1:
            alike = listing([repr(column) for column in matches if matches[column] == field])
            raise UserError(f"The columns {alike} could each be the field {field!r}. Rename one.")
    return matches


class InputWarnings:
    """Collects what makes a continuation's answers less than they seem."""

    def __init__(self, continuation: Continuation) -> None:
        self._continuation, self._absent = continuation, continuation.fields
        self._rows, self._rejected = 0, RejectedRows()

    def add(self, batch: Batch, outcome: Outcome) -> None:
        """Take the next rows. Raises if the first have none of the model's fields."""
        self._absent = [n for n in self._absent if all(own is None for own in batch.values(n))]
        if len(batch) and self._absent == self._continuation.fields:
            raise UserError(f"The rows have none of the model's fields: {listing(self._absent)}.")
        self._rejected.add(outcome.rejected, self._rows)
        self._rows += len(batch)

    def sentences(self) -> Iterator[str]:
        continuation = self._continuation
        if continuation.old_rows:
            yield (
                f"{continuation.old_rows:,} rows are from before the checkpoint. The profiles and "
                "the model may hold their labels, so these answers can be too good."
            )
        if lost := listing(continuation.lost_features):
            yield f"The state no longer has these features of the model: {lost}."
        if self._absent and self._rows:
            yield f"Fields that the rows lack, and that count as missing: {listing(self._absent)}."
        yield from self._rejected.sentences(continuation.predictor.schema)
