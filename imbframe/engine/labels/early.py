"""Labels that have come before their records."""

from collections import OrderedDict

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.labels.classes import NO_LABEL

EARLY_LABELS = 100_000  # the most that wait
_STALE_SECONDS = 6 * 3600


class EarlyLabels:
    """The latest label, rank and time for each key. Format 1 has only the label."""

    def __init__(self, saved: Ints | None) -> None:
        entries = [] if saved is None else saved.tolist()
        self._labels = OrderedDict((key, (*rest, 0, 2**62)[:3]) for key, *rest in entries)

    def __len__(self) -> int:
        return len(self._labels)

    def add(self, keys: Ints, labels: Ints, ranks: Ints, times: Floats) -> int:
        """Returns how many older ones had to be dropped."""
        seconds = np.nan_to_num(times, neginf=0).astype(np.int64)
        for key, *entry in np.column_stack([keys, labels, ranks, seconds]).tolist():
            if key not in self._labels or entry[1] >= self._labels[key][1]:
                self._labels[key] = tuple(entry)
        excess = max(len(self._labels) - EARLY_LABELS, 0)
        for _ in range(excess):
            self._labels.popitem(last=False)
        return excess

    def peek(self, keys: Ints) -> Ints:
        """The label that waits for each key, or NO_LABEL."""
        found = self._labels.get
        return np.array([found(key, (NO_LABEL,))[0] for key in keys.tolist()], np.int64)

    def pop(self, keys: Ints, times: Floats | None) -> Ints:
        """Rows of an index into `keys`, a label and its rank.

        With the records' `times`, a label from long before is dropped. That is for ids that are
        reused, where it was meant for an earlier record.
        """
        entries = [
            (index, *entry)
            for index, key in enumerate(keys.tolist() if self._labels else ())
            if (entry := self._labels.pop(key, None))
        ]
        found = np.array(entries, np.int64).reshape(-1, 4)
        if times is not None:
            found = found[times[found[:, 0]] <= found[:, 3] + _STALE_SECONDS]
        return found[:, :3]

    def get_state(self) -> Ints:
        return np.array([(key, *entry) for key, entry in self._labels.items()], np.int64)
