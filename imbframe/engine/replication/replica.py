"""A scorer's copy of the profiles, and the features of its own partitions' records from it."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Singles
from imbframe.engine.features.events import EventClock
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.features.table import Located
from imbframe.engine.fields.parser import Parsed
from imbframe.engine.labels.id_index import NO_KEY
from imbframe.engine.labels.repeats import RecentRecords
from imbframe.engine.replication.layout import ProfileLayout, ProfileRows
from imbframe.engine.replication.tables import OwnedTable, RingTable, make_table
from imbframe.engine.rows import RecordMetadata, Rows
from imbframe.plugin.features import Key
from imbframe.values.hashing import MULTIPLIER

Source = tuple[int, int]  # a `topic_number` and a partition

_NEVER, _KEY_BITS = np.iinfo(np.int64).max, 2**63 - 1


@dataclass
class _Partition:
    """What is known of one, for as long as the replica lasts.

    Attributes:
        owner: Its number in the owned tables, from 1.
        counted_to: The offset after the last record that this scorer has put into shared tables.
        times: The last five event times, since it was assigned.
        salt: Changes with each assignment, so that no replayed record seems a repeat of itself.
    """

    owner: int
    counted_to: int = 0
    times: list[float] = field(default_factory=list)
    salt: int = 0


@dataclass
class _PartitionClocks(EventClock):
    """A clock for each partition, since under a backlog they are read at different times.

    Attributes:
        parts: Each partition, its rows, and which of those are repeats. Any other record moves the
            clock, even one that the learner has counted.
    """

    parts: list[tuple[_Partition, Ints, Bools]] = field(default_factory=list)

    def bounded(self, stated: Floats, is_past: Bools) -> tuple[Floats, Floats]:
        times, filled = np.empty((2, len(stated)))
        for partition, rows, is_repeat in self.parts:
            self.recent = partition.times
            times[rows], filled[rows] = super().bounded(stated[rows], is_repeat)
            partition.times = self.recent
        return times, filled


class Replica:
    """The learner's profiles as of its last checkpoint, and on top of them this scorer's records.

    One thread may apply the learner's rows while another derives features.

    Args:
        keyed: The fields whose values each stay in one partition.

    Attributes:
        offsets: For each partition, that of the first record that the learner's rows lack.
    """

    def __init__(self, layout: ProfileLayout, keyed: list[str]) -> None:
        self.layout, self.offsets = layout, dict[Source, int]()
        self.tables = {own.key: make_table(own, keyed) for own in layout.tables}
        self._partitions: dict[Source, _Partition] = {}
        self._lock, self._recent, self._assignments = threading.Lock(), RecentRecords(), 0

    @property
    def needs_replay(self) -> bool:
        """Whether a partition's profiles are exact only with the records since `offsets`."""
        return any(isinstance(table, OwnedTable) for table in self.tables.values())

    def apply(self, parts: Iterable[ProfileRows], offsets: Mapping[Source, int]) -> None:
        """Take the rows of one of the learner's checkpoints, all at once."""
        with self._lock:
            self.offsets, tables = dict(offsets), [*self.tables.values()]
            by_owner = np.array([_NEVER, *(self.offsets.get(own, 0) for own in self._partitions)])
            for rows in parts:
                tables[rows.table].apply(rows, by_owner)

    def release(self, sources: Iterable[Source]) -> None:
        """Take these partitions' records out of the owned tables, so that they can be replayed."""
        with self._lock:
            released = [self._partitions[own] for own in sources if own in self._partitions]
            for partition in released:
                self._assignments += 1
                partition.times, partition.salt = [], self._assignments * MULTIPLIER & _KEY_BITS
            for table in self.tables.values() if released else ():
                if isinstance(table, OwnedTable):
                    table.release([partition.owner for partition in released])

    def derive(
        self,
        stage: FeatureStage,
        metadata: RecordMetadata,
        parsed: Parsed,
        keys: Ints,
        *,
        is_replay: bool,
    ) -> Rows:
        """Records as rows with their derived features. Each partition's must come in order.

        Those of a replay have had their answers from another scorer, or before a rewind.
        """
        size, rows = len(keys), Rows.unnumbered(parsed.X, keys, metadata.take(parsed.indices))
        offsets = rows.sources[:, 2]
        with self._lock:
            partitions, codes = self._partitions_of(rows)
            included, counted, salts = (
                np.array(
                    [
                        (self.offsets.get(source, 0), own.counted_to, own.salt)
                        for source, own in partitions
                    ],
                    np.int64,
                )
                .reshape(-1, 3)
                .T[:, codes]
            )
            salted = np.where(keys == NO_KEY, NO_KEY, keys ^ salts)
            is_first = self._recent.enter(replace(rows, keys=salted))
            is_new = is_first & (offsets >= included)
            is_shared = (offsets >= counted) & (not is_replay)
            own = [partition for _, partition in partitions]
            rows.derived = np.empty((size, len(stage.columns.names)), np.float32)
            for shares in (False, True):
                if len(at := np.flatnonzero(is_shared == shares)):
                    part = rows if len(at) == size else rows[at]
                    self._set_clocks(stage, own, codes[at], ~is_first[at])
                    rows.derived[at] = self._run(
                        stage, part, is_new[at], own, codes[at], shares=shares
                    )
        return rows

    def _partitions_of(self, rows: Rows) -> tuple[list[tuple[Source, _Partition]], Ints]:
        """Those that the rows are from, and each row's index among them."""
        found, codes = np.unique(rows.sources[:, 0] << 20 | rows.sources[:, 1], return_inverse=True)
        sources = [divmod(number, 1 << 20) for number in found.tolist()]
        for source in sources:
            self._partitions.setdefault(source, _Partition(len(self._partitions) + 1))
        return [(source, self._partitions[source]) for source in sources], codes

    def _run(
        self,
        stage: FeatureStage,
        rows: Rows,
        is_new: Bools,
        partitions: list[_Partition],
        codes: Ints,
        *,
        shares: bool,
    ) -> Singles:
        """Unless it `shares`, the shared tables may hold these records, and stay as they are."""
        located: dict[Key, Ints] = {}
        undo: list[tuple[Any, Ints, Any]] = []

        def observe(key: Key, found: Located) -> None:
            table, located[key] = self.tables[key], found.slots
            if not (shares or isinstance(table, OwnedTable | RingTable)):
                slots = np.setdiff1d(found.slots, [-1, *found.slots[found.evictions]])
                undo.extend(
                    (table.arrays[n], slots, table.arrays[n][slots])
                    for n in table.layout.label_free
                )

        stage.profiles.tables, stage.profiles.observer = dict(self.tables), observe
        stage.profiles.counted = {
            key for key, own in self.tables.items() if not (shares or isinstance(own, OwnedTable))
        }
        derived, offsets = stage.derive(rows, is_new), rows.sources[:, 2]
        for array, slots, values in undo:
            array[slots] = values
        owners = np.array([partition.owner for partition in partitions])[codes]
        for key, slots in located.items():
            if isinstance(table := self.tables[key], OwnedTable):
                is_changed = is_new & (slots >= 0)
                table.mark(slots[is_changed], owners[is_changed], offsets[is_changed])
        for code, partition in enumerate(partitions if shares else ()):
            last = int(offsets[codes == code].max(initial=-1))
            partition.counted_to = max(partition.counted_to, last + 1)
        return derived

    def _set_clocks(
        self, stage: FeatureStage, partitions: list[_Partition], codes: Ints, is_repeat: Bools
    ) -> None:
        """One partition's records are further apart than the stream's, so its bound is wider."""
        if not isinstance(clock := stage.clock, _PartitionClocks):
            ahead = min(clock.ahead * max(len(self.offsets), 1), clock.behind)
            stage.clock = clock = _PartitionClocks(clock.source, clock.name, ahead, clock.behind)
        parts = ((own, np.flatnonzero(codes == code)) for code, own in enumerate(partitions))
        clock.parts = [(own, at, is_repeat[at]) for own, at in parts if len(at)]
