"""The buffer in which labelled rows gather into chunks."""

from dataclasses import replace
from typing import Any

import numpy as np

from imbframe.compiled import Bools
from imbframe.engine.rows import Rows, last_index_of
from imbframe.methods.base.chunker import Chunker


class ChunkBuffer:
    """Buffers labelled rows until a chunk is full, whether or not their labels are classes."""

    def __init__(self, size: int, state: dict[str, Any] | None = None) -> None:
        self._size, self._chunker = size, Chunker(Rows.concatenate)
        if state:
            self._chunker.add(Rows.from_arrays(state))

    def __len__(self) -> int:
        return len(self._chunker)

    @property
    def room(self) -> int:
        return max(self._size - len(self), 1)

    def add(self, rows: Rows) -> None:
        self._chunker.add(rows)

    def relabel(self, corrected: Rows) -> Bools:
        """Correct the labels of rows in the unfinished chunk. Returns which rows were found."""
        if not (rows := self._chunker.pop(len(self))):
            return np.zeros(len(corrected), bool)
        found = last_index_of(rows.keys, corrected.keys)
        labels, weights, at = rows.label_ids.copy(), rows.weights.copy(), found[found >= 0]
        labels[at], weights[at] = corrected.label_ids[found >= 0], corrected.weights[found >= 0]
        self._chunker.add(replace(rows, label_ids=labels, weights=weights))
        return found >= 0

    def pop(self) -> Rows | None:
        """The next full chunk, if there is one."""
        return self._chunker.pop(self._size)

    def unfinished(self) -> Rows | None:
        return self._chunker.peek()

    def get_state(self) -> dict[str, Any] | None:
        rows = self.unfinished()
        return rows.to_arrays() if rows else None
