"""The recognition of repeated records, where there is no join to do it."""

import numpy as np

from imbframe.compiled import Bools
from imbframe.engine.labels.id_index import NO_KEY, IdIndex
from imbframe.engine.labels.slots import DONE, FREE, Slots, fingerprints
from imbframe.engine.rows import Rows
from imbframe.engine.store import PagedTable, Store

REMEMBERED = 200_000  # records whose repeats are noticed, where no row waits


class RecentRecords:
    """The ids and fingerprints of the latest records."""

    def __init__(self) -> None:
        self._table = Slots.empty(REMEMBERED)
        self._index = IdIndex(self._table, 0)

    def enter(self, rows: Rows) -> Bools:
        """Remember these rows. Returns which repeat no earlier one."""
        is_new, with_ids = np.ones(len(rows), bool), np.flatnonzero(rows.keys != NO_KEY)
        for start in range(0, len(with_ids), REMEMBERED // 2):
            part = with_ids[start : start + REMEMBERED // 2]
            slots, is_new[part], _ = self._index.enter(
                rows if len(part) == len(rows) else rows[part]
            )
            self._table.state[slots[slots >= 0]] = DONE
        return is_new


class SavedRecords:
    """The ids and fingerprints of the records that a checkpoint's join remembers."""

    def __init__(self, store: Store) -> None:
        table = Slots.empty(store.get("waiting", {}).get("capacity", 0) or 1)
        PagedTable("waiting", **table._asdict()).load(store)
        order = np.argsort(keys := np.where(table.state == FREE, -1, table.key))
        self._keys, self._fingerprints = keys[order], table.fingerprint[order]

    def holds(self, rows: Rows) -> Bools:
        at = np.minimum(self._keys.searchsorted(rows.keys), len(self._keys) - 1)
        is_same = (self._fingerprints[at] == 0) | (self._fingerprints[at] == fingerprints(rows.X))
        holds: Bools = (self._keys[at] == rows.keys) & is_same
        return holds
