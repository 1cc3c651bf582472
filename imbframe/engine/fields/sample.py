"""The sample of records from which the schema is inferred."""

from typing import Any

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.schema import Schema
from imbframe.engine.fields.values import Faults
from imbframe.engine.rows import RecordMetadata

SAMPLE_RECORDS = 1000
_LONGEST_TEXT = 1000


class SchemaSample:
    """Buffers a stream's first records, to infer the schema from them.

    It holds at most a chunk, so no model could have predicted them anyway.
    """

    def __init__(self, chunk: int, schema: Schema) -> None:
        self._size, self._schema = min(chunk, SAMPLE_RECORDS), schema
        self._records: list[tuple[Any, ...]] = []  # flat fields, time, weight and source

    @property
    def room(self) -> int:
        return max(self._size - len(self._records), 0)

    def add(self, batch: Batch, indices: Ints, metadata: RecordMetadata) -> Faults:
        """Add the records at these indices of the batch, but for those with faults."""
        faults, (weights, times, sources) = {}, metadata
        first = int(indices.min(initial=len(batch)))
        records = batch[first : int(indices.max(initial=0)) + 1].records()
        for i in indices.tolist():
            try:
                fields = _savable(self._schema.flat(records[i - first]))
            except ValueError as error:
                faults[i] = str(error)
            else:
                self._records.append((fields, times.item(i), weights.item(i), sources[i].tolist()))
        return faults

    def pop_all(self) -> tuple[list[dict[str, Any]], RecordMetadata]:
        records, times, weights, sources = zip(*self._records, strict=True)
        self._records = []
        return list(records), RecordMetadata(np.array(weights), np.array(times), np.array(sources))

    def get_state(self) -> list[tuple[Any, ...]]:
        return list(self._records)

    def set_state(self, state: list[tuple[Any, ...]]) -> None:
        # An entry of format 1 ends before the weight.
        self._records = [(*entry, 1.0, [0, 0, 0])[:4] for entry in state]


def _savable(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {name: _bounded(v) for name, v in fields.items() if type(v) is not float}


def _bounded(value: Any) -> Any:
    if isinstance(value, str) or (isinstance(value, int) and abs(value) >= 2**63):
        return str(value)[:_LONGEST_TEXT]
    return value
