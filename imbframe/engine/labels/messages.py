"""Labels on their way into the join, and the changes that they make there."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.rows import Rows


@dataclass(frozen=True)
class LateLabels:
    """Usable label messages, in order.

    Attributes:
        sources: Indices into those of the join.
        positions: How many records came before each: of its batch or, in the join, of the stream.
    """

    keys: Ints
    labels: Ints
    sources: Ints
    times: Floats
    positions: Ints

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Any) -> LateLabels:
        return LateLabels(*(column[rows] for column in vars(self).values())) if self else self

    def __add__(self, later: LateLabels) -> LateLabels:
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return LateLabels(*map(np.concatenate, pairs))


_NONE = np.empty(0, np.int64)
NO_LATE_LABELS = LateLabels(_NONE, _NONE, _NONE, np.empty(0), _NONE)


class LabelChanges(NamedTuple):
    """Rows that have got a label or another label, in order.

    Attributes:
        rows: Their fields, times and numbers, and their new labels.
        previous: The label that each had, or a negative number.
        positions: How many records of the stream came before each change.
    """

    rows: Rows
    previous: Ints
    positions: Ints

    @classmethod
    def inline(cls, rows: Rows) -> LabelChanges:
        """The rows' own labels, each of which is known from the next record on."""
        rows = rows if (is_labelled := rows.label_ids >= 0).all() else rows[is_labelled]
        return cls(rows, np.full(len(rows), NO_LABEL), rows.numbers + 1)
