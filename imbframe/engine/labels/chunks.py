"""Gather labelled rows into chunks of exactly one size."""

import logging
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Ints, kernel
from imbframe.engine.labels.classes import MAX_CLASSES, Classes
from imbframe.engine.rows import Rows, concatenate, take

log = logging.getLogger(__name__)

SIGHTINGS, TRIAL_ROWS = 3, 50_000  # rows, among so many, that make a later label a class


class Chunks:
    """The unfinished chunk, and the first rows of labels that may be slips of the hand."""

    def __init__(self, size: int, classes: Classes) -> None:
        self._size, self._classes = size, classes
        self._parts: list[Rows] = []
        self.filled = 0
        self.on_trial: dict[int, Rows] = {}
        self._trial_ages: dict[int, int] = {}
        self.refused = 0  # rows of classes past the limit

    def span(self, labels: Ints) -> int:
        """How many of these rows can be answered before the model might have to learn."""
        room, closed = max(self._size - self.filled, 1), len(self._classes.ids) == MAX_CLASSES
        return _span(labels, self._classes.codes, room, closed)

    def add(self, rows: Rows) -> Rows:
        """Take labelled rows; return those that count now, which is `rows` itself if all do."""
        new = np.flatnonzero(self._classes.codes[rows["label"]] < 0).tolist()
        if new:
            parts = []
            for start, row in zip([0] + [row + 1 for row in new], [*new, None], strict=True):
                parts.append(take(rows, slice(start, row)))
                parts += [] if row is None else self._try(take(rows, [row]))
            rows = concatenate(parts)
        self._parts += [rows] if len(rows["x"]) else []
        self.filled += len(rows["x"])
        return rows

    def relabel(self, keys: Ints, labels: Ints) -> Bools:
        """Correct the rows that have not been learned yet; return which keys were among them."""
        found = np.zeros(len(keys), dtype=bool)
        if rows := self.unfinished():
            rows["label"] = rows["label"].copy()
            for i in np.flatnonzero(
                np.isin(keys, rows["key"]) & (self._classes.codes[labels] >= 0)
            ):
                rows["label"][rows["key"] == keys[i]], found[i] = labels[i], True
        return found

    def pop(self) -> Rows | None:
        """The next full chunk, if there is one."""
        if self.filled < self._size:
            return None
        rows = concatenate(self._parts)
        self.filled -= self._size
        for label in list(self.on_trial):
            self._trial_ages[label] = self._trial_ages.get(label, 0) + self._size
            if self._trial_ages[label] > TRIAL_ROWS:
                log.warning(
                    "The label %r is too rare to be a class.", self._classes.spellings[label]
                )
                del self.on_trial[label], self._trial_ages[label]
        self._parts = [take(rows, slice(self._size, None))] if self.filled else []
        return take(rows, slice(self._size))

    def unfinished(self) -> Rows | None:
        self._parts = [concatenate(self._parts)] if self.filled else []
        return self._parts[0] if self._parts else None

    def get_state(self) -> dict[str, Any]:
        trials = [(i, rows, self._trial_ages.get(i, 0)) for i, rows in self.on_trial.items()]
        return {"rows": self.unfinished(), "on_trial": trials}

    def set_state(self, state: dict[str, Any]) -> None:
        self._parts = [state["rows"]] if state["rows"] else []
        self.filled = sum(len(part["x"]) for part in self._parts)
        for label, rows, age in state["on_trial"]:
            self.on_trial[label], self._trial_ages[label] = rows, age

    def _try(self, row: Rows) -> list[Rows]:
        """Hold a row of a label that is no class yet, or release all of them."""
        label, classes = int(row["label"][0]), self._classes
        if classes.codes[label] >= 0:
            return [row]
        if len(classes.ids) == MAX_CLASSES:
            if not self.refused:
                log.warning("Labels beyond the first %d classes are not learned.", MAX_CLASSES)
            self.refused += 1
            return []
        held = concatenate([self.on_trial.pop(label), row]) if label in self.on_trial else row
        if len(classes.ids) >= 2 and len(held["x"]) < SIGHTINGS:
            self.on_trial[label] = held
            return []
        classes.admit(label)
        log.info("Class %r is new.", classes.spellings[label])
        return [held]


@kernel
def _span(labels: Ints, codes: Ints, room: int, closed: bool) -> int:
    """Up to the row that fills the `room`, or that may add a class unless they are `closed`."""
    for row, label in enumerate(labels):
        if label >= 0:
            room -= codes[label] >= 0
            if room == 0 or (codes[label] < 0 and not closed):
                return row + 1
    return len(labels)
