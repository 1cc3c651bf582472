"""The sample of records from which the first schema is inferred."""

from typing import Any

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.fields.batch import Faults
from imbframe.engine.fields.inference import MANY_IDS, is_id_name, kind_of
from imbframe.engine.fields.parser import NO_VALUE, Parsed
from imbframe.engine.fields.schema import Schema
from imbframe.engine.rows import RecordMetadata
from imbframe.values.column_statistics import SAMPLE_ROWS, ColumnStatistics
from imbframe.values.columns import present_values
from imbframe.values.tokens import LONGEST_TEXT


class SchemaSample:
    """Buffers a stream's first records, to infer the schema from them.

    It holds at most a chunk, so no model could have predicted them anyway. It is saved, and so has
    no value of an excluded field, and only a hash of each id and of each evident entity.
    """

    def __init__(self, chunk: int, schema: Schema) -> None:
        self._size, self._rules, self._hasher = min(chunk, SAMPLE_ROWS), schema.rules, schema.hasher
        self._entries: list[list[Any]] = []  # flat fields, label id, key, weight, time and source

    @property
    def room(self) -> int:
        return max(self._size - len(self._entries), 0)

    def add(self, parsed: Parsed, labels: Ints, keys: Ints, metadata: RecordMetadata) -> Faults:
        """Add the usable records. Returns the faults of those that are not, after all."""
        faults, records = {}, parsed.records.records()
        for i in parsed.indices.tolist():
            try:
                fields = _savable(self._rules.features(records[i - parsed.start]))
            except ValueError as error:
                faults[i] = str(error)
            else:
                self._entries.append([fields, *(c[i].tolist() for c in (labels, keys, *metadata))])
        return faults

    def labels_and_keys(self) -> tuple[Ints, Ints]:
        labels, keys = np.array([entry[1:3] for entry in self._entries], np.int64).reshape(-1, 2).T
        return labels, keys

    def records(self) -> list[dict[str, Any]]:
        return [entry[0] for entry in self._entries]

    def pop_all(self) -> tuple[list[dict[str, Any]], Ints, Ints, RecordMetadata]:
        """The records, their label ids, their keys and their metadata."""
        records, *others = zip(*self._entries, strict=True)
        labels, keys, *metadata = map(np.array, others)
        self._entries = []
        return list(records), labels, keys, RecordMetadata(*metadata)

    def get_state(self) -> list[list[Any]]:
        names = list(filter(self._is_entity, present_values(self.records()).items()))
        return [
            [fields | {n: self._hashed(fields[n]) for n, _ in names if n in fields}, *rest]
            for fields, *rest in self._entries
        ]

    def set_state(self, state: list[list[Any]]) -> None:
        self._entries = [[self._rules.features(fields), *rest] for fields, *rest in state]

    def _is_entity(self, column: tuple[str, list[Any]]) -> bool:
        """Whether a field is sure to be one, whatever the rest of the sample holds."""
        name, values = column
        if self._rules.declared(name) == "entity" or bytes in map(type, values):
            return True
        stats = ColumnStatistics.of(values)
        is_sure = is_id_name(name) or stats.cardinality > MANY_IDS
        return is_sure and kind_of(name, stats, self._rules) == "entity"

    def _hashed(self, value: Any) -> bytes | None:
        return None if value is None else self._hasher.digest(value)


def _savable(fields: dict[str, Any]) -> dict[str, Any]:
    if all(value is None or value != value for value in fields.values()):
        raise ValueError(NO_VALUE)
    return fields | {name: _bounded(v) for name, v in fields.items() if type(v) is not float}


def _bounded(value: Any) -> Any:
    if isinstance(value, str) or (isinstance(value, int) and abs(value) >= 2**63):
        return str(value)[:LONGEST_TEXT]
    return value
