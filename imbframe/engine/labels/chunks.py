"""The buffer in which labelled rows gather into chunks."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Ints, kernel
from imbframe.engine.labels.classes import MAX_CLASSES, Classes
from imbframe.engine.rows import Rows
from imbframe.methods.base.chunker import Chunker

log = logging.getLogger(__name__)

# After the first two classes, a label may be a typo. It becomes a class with this many rows,
CONFIRMING_ROWS = 3
CONFIRMATION_WINDOW = 50_000  # if they come within this many learned rows


class ChunkBuffer:
    """Buffers labelled rows until a chunk is full, and holds rows of unconfirmed labels.

    Attributes:
        unconfirmed: By label id, the rows of labels that are no class yet.
        refused: How many rows had a label beyond the limit on classes.
    """

    def __init__(self, size: int, classes: Classes) -> None:
        self._size, self._classes = size, classes
        self._chunker = Chunker(Rows.concatenate)
        self.unconfirmed: dict[int, Rows] = {}
        self._ages: dict[int, int] = {}  # of the unconfirmed labels, in learned rows
        self.refused = 0

    def __len__(self) -> int:
        return len(self._chunker)

    def rows_until_update(self, labels: Ints, usable: Bools) -> int:
        """How many rows with these labels can be added before the models may have to learn."""
        room, at_limit = max(self._size - len(self), 1), len(self._classes.label_ids) == MAX_CLASSES
        return _rows_until_update(labels, usable, self._classes.codes, room, at_limit)

    def add(self, rows: Rows) -> Rows:
        """Add labelled rows. Returns those that join the chunk, with any that are now confirmed."""
        if new := np.flatnonzero(self._classes.codes[rows.label_ids] < 0).tolist():
            parts = []
            for start, row in zip([0] + [row + 1 for row in new], [*new, None], strict=True):
                parts.append(rows[start:row])
                parts += [] if row is None else self._confirm(rows[[row]])
            rows = Rows.concatenate(parts)
        self._chunker.add(rows)
        return rows

    def relabel(self, corrected: Rows) -> Bools:
        """Correct the labels of rows in the unfinished chunk. Returns which rows were found."""
        found = np.zeros(len(corrected), dtype=bool)
        if rows := self._chunker.pop(len(self)):
            found = np.isin(corrected.keys, rows.keys) & (
                self._classes.codes[corrected.label_ids] >= 0
            )
            labels = rows.label_ids.copy()
            for key, label in zip(corrected.keys[found], corrected.label_ids[found], strict=True):
                labels[rows.keys == key] = label
            self._chunker.add(replace(rows, label_ids=labels))
        return found

    def pop(self) -> Rows | None:
        """The next full chunk, if there is one."""
        if rows := self._chunker.pop(self._size):
            for label in list(self.unconfirmed):
                self._ages[label] = self._ages.get(label, 0) + self._size
                if self._ages[label] > CONFIRMATION_WINDOW:
                    spelling = self._classes.spellings[label]
                    log.warning("The label %r is too rare to be a class.", spelling)
                    del self.unconfirmed[label], self._ages[label]
        return rows

    def unfinished(self) -> Rows | None:
        return self._chunker.peek()

    def get_state(self) -> dict[str, Any]:
        rows, labels = self.unfinished(), self.unconfirmed.items()
        return {
            "rows": rows.to_arrays() if rows else None,
            "on_trial": [(i, own.to_arrays(), self._ages.get(i, 0)) for i, own in labels],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if state["rows"]:
            self._chunker.add(Rows.from_arrays(state["rows"]))
        for label, arrays, age in state["on_trial"]:
            self.unconfirmed[label], self._ages[label] = Rows.from_arrays(arrays), age

    def _confirm(self, row: Rows) -> list[Rows]:
        """Hold a row whose label was no class. Returns the label's rows once it is one."""
        label, classes = int(row.label_ids[0]), self._classes
        if classes.codes[label] >= 0:
            return [row]
        if len(classes.label_ids) == MAX_CLASSES:
            if not self.refused:
                log.warning("Labels beyond the first %d classes are not learned.", MAX_CLASSES)
            self.refused += 1
            return []
        if earlier := self.unconfirmed.pop(label, None):
            row = Rows.concatenate([earlier, row])
        if len(classes.label_ids) >= 2 and len(row) < CONFIRMING_ROWS:
            self.unconfirmed[label] = row
            return []
        classes.add_class(label)
        log.info("Class %r is new.", classes.spellings[label])
        return [row]


@kernel
def _rows_until_update(labels: Ints, usable: Bools, codes: Ints, room: int, at_limit: bool) -> int:
    """Up to the row that fills the `room`, or that may add a class unless `at_limit`."""
    for row, label in enumerate(labels):
        if label >= 0 and usable[row]:
            room -= codes[label] >= 0
            if room == 0 or (codes[label] < 0 and not at_limit):
                return row + 1
    return len(labels)
