"""The rows of the profiles that a learner sends at each checkpoint."""

from collections.abc import Callable
from functools import partial
from math import ceil, gcd
from typing import Any

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.features.profiles import ProfileStore
from imbframe.engine.features.table import ProfileTable
from imbframe.engine.replication.layout import ProfileLayout, ProfileRows
from imbframe.errors import UserError
from imbframe.plugin.features import EACH_RECORD, WHOLE_STREAM

_LONGEST_SWEEP = 2000  # checkpoints
_BLOCK_BYTES, _PLACE_BYTES = 256, 8

Reader = Callable[[], ProfileRows]  # copies its rows, which must not have changed since it was made


class ProfileChanges:
    """Chooses the rows that have changed, and about as many others from a sweep over all rows.

    Once a sweep is over, nothing that was sent before it began is needed any more. So the messages
    that are needed stay within a few times the tables' size, and an evicted entity leaves them.
    """

    def __init__(self, profiles: ProfileStore, layout: ProfileLayout) -> None:
        self._tables = [profiles.tables[own.key] for own in layout.tables]
        self._layout, self._progress = layout, 0.0
        self._sizes: list[int] = []  # of the tables, when the sweep began
        self._sent: dict[str, Any] = {}  # the whole stream's profiles, as they were last sent

    @property
    def is_between_sweeps(self) -> bool:
        return self._progress == 0

    def take(self, most_bytes: int) -> list[Reader]:
        """What is to be sent after a save, in parts of this size. The first time, that is all."""
        share = self._changed_share() if self._sizes else 1.0
        if self.is_between_sweeps:
            self._sizes = list(map(len, self._tables))
        start, stop = self._progress, min(self._progress + share, 1.0)
        self._progress, readers = stop % 1, []
        for number, (table, own) in enumerate(zip(self._tables, self._layout.tables, strict=True)):
            if own.key == WHOLE_STREAM:
                for name in own.sizes if len(table) else ():
                    readers += self._blocks(
                        number, table.arrays[name][:1], name, start, stop, most_bytes
                    )
            else:
                slots = np.union1d(table.last_saved, _swept(self._sizes[number], start, stop))
                parts = _parts(slots, sum(own.sizes.values()), most_bytes)
                readers += [partial(self._rows, number, table, part) for part in parts]
        return readers

    def _changed_share(self) -> float:
        widths = np.array([sum(own.sizes.values()) * bool(own.key) for own in self._layout.tables])
        changed = widths @ [len(table.last_saved) for table in self._tables]
        return float(max(changed / max(widths @ [*map(len, self._tables)], 1), 1 / _LONGEST_SWEEP))

    def _rows(self, number: int, table: ProfileTable, slots: Ints) -> ProfileRows:
        own = self._layout.tables[number]
        rows = {
            n: table.arrays[n].take(slots).view(np.uint8).reshape(len(slots), -1) for n in own.sizes
        }
        return ProfileRows(number, slots if own.key == EACH_RECORD else table.keys[slots], rows)

    def _blocks(
        self, number: int, profile: Any, name: str, start: float, stop: float, most_bytes: int
    ) -> list[Reader]:
        blocks = profile.view(np.uint8).reshape(-1, gcd(profile.nbytes, _BLOCK_BYTES)).copy()
        changed = np.flatnonzero((blocks != self._sent.get(name, ~blocks)).any(axis=1))
        self._sent[name], places = blocks, np.union1d(changed, _swept(len(blocks), start, stop))
        parts = _parts(places, blocks.shape[1], most_bytes)
        return [partial(ProfileRows, number, part, {name: blocks[part]}) for part in parts]


def _swept(size: int, start: float, stop: float) -> Ints:
    return np.arange(ceil(start * size), ceil(stop * size))


def _parts(places: Ints, row_bytes: int, most_bytes: int) -> list[Ints]:
    if (rows := most_bytes // (row_bytes + _PLACE_BYTES)) < 1:
        raise UserError(
            f"A profile of {row_bytes:,} bytes does not fit a message on the topic of profiles. "
            "Raise its max.message.bytes."
        )
    return [places[start : start + rows] for start in range(0, len(places), rows)]
