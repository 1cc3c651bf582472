"""A batch of records and the label messages among them, which the engine takes in parts."""

from dataclasses import dataclass

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.parser import BatchParser
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.labels.join import LabelJoin
from imbframe.engine.labels.messages import LateLabels
from imbframe.engine.rows import RecordMetadata, Rows


@dataclass
class Arrivals:
    """Records, with the label id, key and metadata of each; and the late labels that remain."""

    parser: BatchParser
    labels: Ints
    keys: Ints
    metadata: RecordMetadata
    late: LateLabels

    def __bool__(self) -> bool:
        return bool(self.parser.remaining or self.late)

    def until_full(self, join: LabelJoin, room: int) -> tuple[int, int]:
        """How many more records and late labels it takes, at least, to learn `room` rows."""
        start, late = self.parser.next_index, self.late
        labels = np.where(self.parser.usable(), self.labels[start:], NO_LABEL)
        return join.until_full(self.keys[start:], labels, late.labels, late.positions - start, room)

    def pop_labels(self, most: int, before: int) -> LateLabels:
        """The next late labels whose positions are below `before`."""
        if not (late := self.late):
            return late
        count = int(np.searchsorted(late.positions[:most], before))
        self.late = late[count:]
        return late[:count]

    def rows(self, at: Ints, X: Floats, numbers: Ints) -> Rows:
        """Those of the records at these indices."""
        return Rows.parsed(X, self.labels[at], self.keys[at], self.metadata.take(at), numbers)
