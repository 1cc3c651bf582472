"""Records as the engine takes them: one dict each from a topic, or in columns from a file.

A field inside an object or a list is named with dots, as in `card.country` or `readings.0`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from itertools import repeat
from operator import contains
from typing import Any, Protocol, Self

from imbframe.values.columns import Column, columns_of, have_same_fields, listed

MAX_FIELDS, MAX_DEPTH = 4096, 32
_ALL = slice(None)

Faults = dict[int, str]  # the reason why each of some records cannot be used


class Batch(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice) -> Self: ...

    def values(self, name: str) -> Column:
        """The field's value in each record, None where it is absent."""

    def records(self, without: Set[str] = frozenset(), rows: slice = _ALL) -> list[dict[str, Any]]:
        """The fields of each of those records, other than the ones named."""


class Records:
    def __init__(self, records: Sequence[dict[str, Any]]) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, rows: slice) -> Records:
        return Records(self._records[rows])

    def values(self, name: str) -> Column:
        return _lookup_all(self._records, name)

    def records(self, without: Set[str] = frozenset(), rows: slice = _ALL) -> list[dict[str, Any]]:
        return [{name: r[name] for name in r if name not in without} for r in self._records[rows]]


class Columns:
    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns = columns
        self._size = len(next(iter(columns.values()), ()))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, rows: slice) -> Columns:
        if rows.indices(self._size) == (0, self._size, 1):
            return self
        return Columns({name: column[rows] for name, column in self._columns.items()})

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def renamed(self, names: Mapping[Any, str]) -> Columns:
        return Columns({names.get(name, name): column for name, column in self._columns.items()})

    def replacing(self, columns: Mapping[str, Any]) -> Columns:
        return Columns({**self._columns, **columns})

    def values(self, name: str) -> Column:
        heads = [head for head, _ in _splits(name) if head in self._columns] if "." in name else []
        if not heads:
            return self._columns[name] if name in self._columns else [None] * self._size
        if len(heads) == 1 and name not in self._columns:
            return _lookup_all(self._columns[heads[0]], name[len(heads[0]) + 1 :])
        return _lookup_all(self.records(self._columns.keys() - {name, *heads}), name)

    def records(self, without: Set[str] = frozenset(), rows: slice = _ALL) -> list[dict[str, Any]]:
        kept = {name: listed(c[rows]) for name, c in self._columns.items() if name not in without}
        if not kept:
            return [{} for _ in range(self._size)[rows]]
        return [dict(zip(kept, row, strict=True)) for row in zip(*kept.values(), strict=True)]


def as_batch(records: Sequence[dict[str, Any]]) -> Batch:
    """Columns if the records have the same fields, since those are far quicker to read."""
    return Columns(columns_of(records)) if have_same_fields(records) else Records(records)


def leaves(
    value: Any, expands: Callable[[str], bool] = bool, prefix: str = "", depth: int = MAX_DEPTH
) -> Iterator[tuple[str, Any]]:
    """A record's scalars by dotted name. An object or list counts as null unless `expands`.

    Raises `ValueError` if it is nested too deeply.
    """
    if not depth:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        name = prefix + str(key)  # at the top level the key itself, which all records then share
        if not isinstance(inner, dict | list):
            yield name, inner
        elif expands(name):
            yield from leaves(inner, expands, f"{name}.", depth - 1)
        else:
            yield name, None


def _lookup_all(values: Sequence[Any], name: str) -> list[Any]:
    """`_lookup` in each value; a level at a time if they are all alike, which is far quicker."""
    head, _, rest = name.partition(".")
    with suppress(TypeError, IndexError):
        if isinstance(values[0], list) and head.isdecimal():
            inner = list(map(list.__getitem__, values, repeat(int(head))))
        else:
            inner = list(map(dict.get, values, repeat(head)))
        if head == name:
            return inner
        if rest and None not in inner and not any(map(contains, values, repeat(name))):
            return _lookup_all(inner, rest)
    return list(map(_lookup, values, repeat(name)))


def _lookup(value: Any, name: str) -> Any:
    """The value at a dotted name. A key may itself hold dots, so each split is tried."""
    if isinstance(value, list):
        index, _, rest = name.partition(".")
        if not index.isdecimal() or len(index) > 9 or int(index) >= len(value):
            return None
        return _lookup(value[int(index)], rest) if rest else value[int(index)]
    if not isinstance(value, dict):
        return None
    if value.get(name) is not None:
        return value[name]
    for head, rest in _splits(name):
        if value.get(head) is not None:
            return _lookup(value[head], rest)
    return None


def _splits(name: str) -> Iterator[tuple[str, str]]:
    dot = -1
    while (dot := name.find(".", dot + 1)) >= 0:
        yield name[:dot], name[dot + 1 :]
