"""The stream's first records, kept whole until there are enough to infer the features from."""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.schema import Schema
from imbframe.engine.fields.values import Faults

SAMPLE_RECORDS = 1000
_LONGEST_TEXT = 1000


class SchemaSample:
    """It is no longer than a chunk, so there could have been no model to answer these with."""

    def __init__(self, chunk: int, schema: Schema) -> None:
        self._size, self._schema = min(chunk, SAMPLE_RECORDS), schema
        self.held: list[tuple[dict[str, Any], float]] = []

    @property
    def full(self) -> bool:
        return len(self.held) >= self._size

    def take(self, batch: Batch, rows: Ints, times: Floats) -> tuple[Ints, Faults]:
        """Look at as many of these rows as there is room for. Returns those, and their faults."""
        rows, faults = rows[: max(self._size - len(self.held), 1)], {}
        records, self.held = batch[: int(rows.max(initial=0)) + 1].records(), self.held.copy()
        for row in rows.tolist():
            try:
                fields = self._schema.flat(records[row])
            except ValueError as error:
                faults[row] = str(error)
            else:
                self.held.append((_savable(fields), float(times[row])))
        return rows, faults

    def release(self) -> tuple[list[dict[str, Any]], Floats]:
        held, self.held = self.held, []
        return [record for record, _ in held], np.array([time for _, time in held])


def _savable(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {name: _bounded(v) for name, v in fields.items() if type(v) is not float}


def _bounded(value: Any) -> Any:
    if isinstance(value, str) or (isinstance(value, int) and abs(value) >= 2**63):
        return str(value)[:_LONGEST_TEXT]
    return value
