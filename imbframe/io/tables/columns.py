"""What every format delivers: named columns, a batch of rows at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from imbframe.errors import UserError

Column: TypeAlias = NDArray[np.float64] | NDArray[np.int64] | list[Any]
Batch: TypeAlias = dict[str, Column]
Line: TypeAlias = tuple[int, str]  # its number, from 1, and its text
Row: TypeAlias = tuple[int, list[str]]  # the number of its first line, and its cells
T = TypeVar("T")

# Types are settled on this many rows before any is delivered, so batch size cannot sway them.
SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Contents:
    """A file as the reader of its format sees it."""

    columns: list[str]
    batches: Callable[[int], Iterator[Batch]]
    label: str | None = None
    categorical: frozenset[str] = frozenset()
    progress: Callable[[], float] | None = None  # where the position in the file does not tell


def pack(values: list[Any]) -> Column:
    """Return `values` as an array if that changes none of them, apart from None to NaN."""
    types = set(map(type, values))
    if types == {int}:
        with suppress(OverflowError):
            return np.array(values, dtype=np.int64)
    if types <= {float, type(None)} and float in types:
        return np.array(values, dtype=np.float64)
    return values


def groups(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of `size` items, the last one shorter."""
    rest = iter(items)
    while group := list(islice(rest, size)):
        yield group


def require_distinct(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{count} columns are named {name!r}. Give each a name of its own.")


def excerpt(text: str) -> str:
    """Quote a user's text for a message: short, on one line, with control codes escaped."""
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:40] + "…")
