"""Labels on their way into the join, and the changes that they make there."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.batch import Batch, Faults
from imbframe.engine.fields.parser import read_ids
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.labels.id_index import NO_KEY, hash_ids
from imbframe.engine.rows import Rows
from imbframe.engine.settings import EngineSettings
from imbframe.values.columns import listed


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


def parse_labels(
    batch: Batch, settings: EngineSettings, classes: Classes
) -> tuple[Ints, Ints, Faults]:
    """Label messages' keys and label ids, and the faults of those that cannot be used."""
    ids, bad_ids = read_ids(batch, settings.id)
    values = listed(batch.values(settings.label))
    keys, (labels, bad_labels) = hash_ids(ids), classes.read(values)
    no_id = np.flatnonzero(keys == NO_KEY).tolist()
    no_label = [row for row in np.flatnonzero(labels == NO_LABEL).tolist() if values[row] is None]
    faults = dict.fromkeys(no_label, f"it has no field {settings.label!r}")
    faults |= dict.fromkeys(no_id, f"it has no field {settings.id!r}")
    return keys, labels, faults | bad_ids | bad_labels
