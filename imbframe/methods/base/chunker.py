"""The cutting of a stream of rows into chunks of an exact size."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints


@dataclass(frozen=True, slots=True)
class Chunk:
    """Training rows: their features, class codes and positive weights.

    A row's key, if it is positive, tells when it comes again with another label.
    """

    X: Floats
    y: Ints
    weights: Floats
    keys: Ints | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> Chunk:
        keys = None if self.keys is None else self.keys[rows]
        return Chunk(self.X[rows], self.y[rows], self.weights[rows], keys)

    @staticmethod
    def concatenate(parts: Sequence[Chunk]) -> Chunk:
        """A copy of the parts' rows, one after another, without their keys."""
        return Chunk(
            *map(np.concatenate, zip(*((p.X, p.y, p.weights) for p in parts), strict=True))
        )


class Chunker[Table]:
    """A first-in, first-out buffer of rows, whose length is the number that it holds."""

    def __init__(self, concatenate: Callable[[Sequence[Table]], Table]) -> None:
        self._concatenate, self._rows = concatenate, 0
        self._parts: deque[Any] = deque()

    def __len__(self) -> int:
        return self._rows

    def add(self, rows: Any) -> None:
        if len(rows):
            self._parts.append(rows)
            self._rows += len(rows)

    def pop(self, size: int) -> Table | None:
        """Remove and return the first `size` rows, if there are so many."""
        if not 0 < size <= self._rows:
            return None
        parts, self._rows = [], self._rows - size
        while size > 0:
            part = self._parts.popleft()
            if len(part) > size:
                self._parts.appendleft(part[size:])
                part = part[:size]
            parts.append(part)
            size -= len(part)
        return parts[0] if len(parts) == 1 else self._concatenate(parts)

    def peek(self) -> Table | None:
        """All the rows, which stay in the buffer."""
        if rows := self.pop(self._rows):
            self.add(rows)
        return rows
