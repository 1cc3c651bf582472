"""A scorer's tables of profiles, which both the learner's rows and its own records update."""

from typing import Any

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.features.table import Located, ProfileTable
from imbframe.engine.replication.layout import ProfileRows, TableLayout
from imbframe.plugin.features import EACH_RECORD, WHOLE_STREAM

_SPARE = 1.25  # times the learner's bound, since entities that it has evicted linger for a while
_OWNER, _TOUCHED, _LEARNERS = "owner", "touched", "learner's "


class SharedTable(ProfileTable):
    """Profiles that records of any partition change, so that the learner's rows replace them."""

    def __init__(self, layout: TableLayout) -> None:
        super().__init__("", int(_SPARE * layout.capacity), {})
        self.layout = layout
        self.set_arrays({name: f"V{size}" for name, size in layout.sizes.items()})

    def apply(self, rows: ProfileRows, offsets: Ints) -> None:
        """Take the learner's rows, which include each owner's records before its offset."""
        slots = self._slots_of(rows)
        for name, values in rows.arrays.items():
            self.arrays[name][slots] = _as_rows(values)

    def _slots_of(self, rows: ProfileRows) -> Ints:
        slots, evictions = self.locate(rows.places, np.zeros(len(rows.places)))
        self.clear(slots[evictions])
        return slots


class OwnedTable(SharedTable):
    """Profiles whose records are all in one partition, and which its scorer keeps exact.

    A row that is ahead of the learner's has an owner, which is a number for that partition, and the
    offset of its last record. The learner's row is kept beside it, to go back to.
    """

    def __init__(self, layout: TableLayout) -> None:
        super().__init__(layout)
        copies = {_LEARNERS + name: f"V{layout.sizes[name]}" for name in layout.label_free}
        own = {name: array.dtype for name, array in self.arrays.items()}
        self.set_arrays(own | copies | {_OWNER: np.int32, _TOUCHED: np.int64})

    def apply(self, rows: ProfileRows, offsets: Ints) -> None:
        slots, owners = self._slots_of(rows), self.arrays[_OWNER]
        is_included = self.arrays[_TOUCHED][slots] < offsets[owners[slots]]
        for name, values in rows.arrays.items():
            copy = _LEARNERS + name if name in self.layout.label_free else name
            self.arrays[copy][slots] = _as_rows(values)
        self._revert(slots[is_included])

    def mark(self, slots: Ints, owners: Ints, offsets: Ints) -> None:
        """Note the records that have changed these rows, in their order."""
        self.arrays[_OWNER][slots], self.arrays[_TOUCHED][slots] = owners, offsets

    def release(self, owners: list[int]) -> None:
        """Take these partitions' records out again, as far as the learner's rows lack them."""
        self._revert(np.flatnonzero(np.isin(self.arrays[_OWNER][: len(self)], owners)))

    def _revert(self, slots: Ints) -> None:
        for name in self.layout.label_free:
            self.arrays[name][slots] = self.arrays[_LEARNERS + name][slots]
        self.arrays[_OWNER][slots] = 0


class WholeStreamTable(SharedTable):
    """The one profile of the whole stream, which comes in blocks of bytes."""

    def apply(self, rows: ProfileRows, offsets: Ints) -> None:
        self.take_next(1)
        for name, blocks in rows.arrays.items():
            self.arrays[name].view(np.uint8).reshape(-1, blocks.shape[1])[rows.places] = blocks


class RingTable(SharedTable):
    """A copy of the learner's ring buffer, and behind it a ring buffer of the scorer's own records.

    So the two never write to one slot, and a scorer's record can point to the learner's.
    """

    def __init__(self, layout: TableLayout) -> None:
        super().__init__(layout)
        self.capacity, self._next = layout.capacity, 0
        # The system gives them memory only as they are written.
        self.arrays = {n: np.zeros(2 * self.capacity, own.dtype) for n, own in self.arrays.items()}

    def take_next(self, count: int) -> Located:
        slots = self.capacity + (self._next + np.arange(count)) % self.capacity
        self._next += count
        return Located(slots, slots[:0])

    def _slots_of(self, rows: ProfileRows) -> Ints:
        slots: Ints = rows.places
        return slots


def make_table(layout: TableLayout, keyed: list[str]) -> SharedTable:
    """`keyed` are the fields whose values each stay in one partition."""
    if layout.key in (WHOLE_STREAM, EACH_RECORD):
        return RingTable(layout) if layout.key else WholeStreamTable(layout)
    is_owned = layout.label_free and not set(layout.key).isdisjoint(keyed)
    return OwnedTable(layout) if is_owned else SharedTable(layout)


def _as_rows(values: Any) -> Any:
    return values.view(f"V{values.shape[1]}")[:, 0]
