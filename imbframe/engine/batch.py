"""Records as the engine takes them: one dict each from a topic, or in columns from a file.

A field inside an object or a list is named with dots, as in `card.country` or `readings.0`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from typing import Any, Protocol, Self

import numpy as np

MAX_FIELDS, MAX_DEPTH = 4096, 8


class Batch(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice) -> Self: ...

    def values(self, name: str) -> Iterable[Any]:
        """The field's value in each record, None where it is absent."""

    def record(self, row: int) -> dict[str, Any]: ...


class Records:
    def __init__(self, records: Sequence[dict[str, Any]]) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, rows: slice) -> "Records":
        return Records(self._records[rows])

    def values(self, name: str) -> Iterable[Any]:
        return map(_dig if "." in name else dict.get, self._records, repeat(name))

    def record(self, row: int) -> dict[str, Any]:
        return self._records[row]


class Columns:
    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = columns
        self._size = len(next(iter(columns.values()), ()))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, rows: slice) -> "Columns":
        return Columns({name: column[rows] for name, column in self._columns.items()})

    def records(self, renamed: Mapping[Any, str]) -> list[dict[str, Any]]:
        names = [renamed.get(name, name) for name in self._columns]
        rows = zip(*map(listed, self._columns.values()), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def replacing(self, columns: Mapping[str, Any]) -> "Columns":
        return Columns({**self._columns, **columns})

    def values(self, name: str) -> Iterable[Any]:
        if name in self._columns:
            return self._columns[name]
        for head, rest in _splits(name):
            if head in self._columns:
                return map(_dig, self._columns[head], repeat(rest))
        return repeat(None, self._size)

    def record(self, row: int) -> dict[str, Any]:
        return {
            name: column.item(row) if isinstance(column, np.ndarray) else column[row]
            for name, column in self._columns.items()
        }


def listed(values: Iterable[Any]) -> list[Any]:
    """`values` as plain Python objects."""
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def flatten(record: dict[str, Any]) -> dict[str, Any]:
    """The record's scalars by dotted name, cut off just past the limits."""
    if len(record) <= MAX_FIELDS and not {dict, list} & set(map(type, record.values())):
        return record
    return dict(islice(_leaves(record, "", MAX_DEPTH), MAX_FIELDS + 3))


def _leaves(value: dict[str, Any] | list[Any], prefix: str, depth: int) -> Iterator[Any]:
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if not isinstance(inner, dict | list):
            yield f"{prefix}{key}", inner
        elif depth > 1:
            yield from _leaves(inner, f"{prefix}{key}.", depth - 1)


def _dig(value: Any, name: str) -> Any:
    """A key may itself hold dots, so each way to split the name is tried."""
    if isinstance(value, list):
        index, _, rest = name.partition(".")
        if not index.isdecimal() or len(index) > 9 or int(index) >= len(value):
            return None
        return _dig(value[int(index)], rest) if rest else value[int(index)]
    if not isinstance(value, dict):
        return None
    if name in value:
        return value[name]
    for head, rest in _splits(name):
        if head in value:
            return _dig(value[head], rest)
    return None


def _splits(name: str) -> Iterator[tuple[str, str]]:
    dot = -1
    while (dot := name.find(".", dot + 1)) >= 0:
        yield name[:dot], name[dot + 1 :]
