"""Defines the batches of named columns that every file reader produces."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from imbframe.errors import UserError

Column: TypeAlias = NDArray[np.float64] | NDArray[np.int64] | list[Any]
Batch: TypeAlias = dict[str, Column]
Line: TypeAlias = tuple[int, str]  # its number, from 1, and its text
Row: TypeAlias = tuple[int, list[str]]  # the number of its first line, and its cells

# Types are inferred from this many rows up front, so they do not depend on the batch size.
SAMPLE_ROWS = 1000
_ARRAYS = ({np.dtype(np.float64)}, {np.dtype(np.int64)})


@dataclass(frozen=True)
class ParsedFile:
    """What a format's reader returns: the file's metadata, and a lazy iterator of its rows."""

    columns: list[str]
    batches: Iterator[Batch]  # of any size that suits the format, but never empty
    label: str | None = None
    categorical: frozenset[str] = frozenset()
    rows: int | None = None  # the total, for formats whose file position does not show progress


def to_column(values: list[Any]) -> Column:
    """Return `values` as an array if that is lossless (None becomes NaN), else as they are."""
    types = set(map(type, values))
    if types == {int}:
        with suppress(OverflowError):
            return np.array(values, dtype=np.int64)
    if types <= {float, type(None)} and float in types:
        return np.array(values, dtype=np.float64)
    return values


def rebatch(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Regroup the rows into batches of `size`. The last batch may be smaller."""
    parts: list[Batch] = []
    room = size
    for batch in batches:
        start, rows = 0, row_count(batch)
        while start < rows:
            stop = min(start + room, rows)
            parts.append({name: column[start:stop] for name, column in batch.items()})
            start, room = stop, room - (stop - start)
            if not room:
                yield _concatenate(parts)
                parts, room = [], size
    if parts:
        yield _concatenate(parts)


def row_count(batch: Batch) -> int:
    """Return the number of rows in a batch."""
    return len(next(iter(batch.values())))


def _concatenate(parts: list[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    batch: Batch = {}
    for name in dict.fromkeys(chain.from_iterable(parts)):
        pieces: list[Any] = [
            part[name] if name in part else [None] * row_count(part) for part in parts
        ]
        if {getattr(piece, "dtype", "list") for piece in pieces} in _ARRAYS:
            batch[name] = np.concatenate(pieces)
        else:
            batch[name] = list(chain.from_iterable(map(_to_list, pieces)))
    return batch


def _to_list(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    return [value if value == value else None for value in column.tolist()]


def require_distinct(names: list[str]) -> None:
    """Raise `UserError` if two columns have the same name."""
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{count} columns are named {name!r}. Give each a name of its own.")


def excerpt(text: str) -> str:
    """Quote a user's text for a message: short, on one line, with control codes escaped."""
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:40] + "…")
