"""What every format delivers: named columns, a batch of rows at a time."""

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

# Types are settled on this many rows before any is delivered, so batch size cannot sway them.
SAMPLE_ROWS = 1000
_ARRAYS = ({np.dtype(np.float64)}, {np.dtype(np.int64)})


@dataclass(frozen=True)
class Contents:
    """A file as the reader of its format sees it."""

    columns: list[str]
    batches: Iterator[Batch]  # of any size that suits the format, but never empty
    label: str | None = None
    categorical: frozenset[str] = frozenset()
    rows: int | None = None  # how many there are, where the position in the file does not tell


def pack(values: list[Any]) -> Column:
    """Return `values` as an array if that changes none of them, apart from None to NaN."""
    types = set(map(type, values))
    if types == {int}:
        with suppress(OverflowError):
            return np.array(values, dtype=np.int64)
    if types <= {float, type(None)} and float in types:
        return np.array(values, dtype=np.float64)
    return values


def resized(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Yield the same rows `size` at a time, and the rest last."""
    parts: list[Batch] = []
    room = size
    for batch in batches:
        start, rows = 0, length(batch)
        while start < rows:
            stop = min(start + room, rows)
            parts.append({name: column[start:stop] for name, column in batch.items()})
            start, room = stop, room - (stop - start)
            if not room:
                yield _joined(parts)
                parts, room = [], size
    if parts:
        yield _joined(parts)


def length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _joined(parts: list[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    batch: Batch = {}
    for name in dict.fromkeys(chain.from_iterable(parts)):
        pieces: list[Any] = [
            part[name] if name in part else [None] * length(part) for part in parts
        ]
        if {getattr(piece, "dtype", "list") for piece in pieces} in _ARRAYS:
            batch[name] = np.concatenate(pieces)
        else:
            batch[name] = list(chain.from_iterable(map(_unpacked, pieces)))
    return batch


def _unpacked(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    return [value if value == value else None for value in column.tolist()]


def require_distinct(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{count} columns are named {name!r}. Give each a name of its own.")


def excerpt(text: str) -> str:
    """Quote a user's text for a message: short, on one line, with control codes escaped."""
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:40] + "…")
