"""The records that a checkpoint's join remembers, for use without the join."""

import numpy as np

from imbframe.compiled import Bools
from imbframe.engine.labels import slots as rules
from imbframe.engine.labels.slots import DONE, FREE, Slots, fingerprints
from imbframe.engine.rows import Rows
from imbframe.engine.store import PAGE, PagedTable, Store


def forget_fingerprints(store: Store) -> None:
    """Make the saved rows that are done match no record, so that a replay of them is no repeat."""
    for number in range(-(-store.get("waiting", {}).get("capacity", 0) // PAGE)):
        if "fingerprint" in (page := store.get(name := f"waiting/{number}", {})):
            is_done, own = page["state"] == DONE, page["fingerprint"]
            store[name] = page | {"fingerprint": np.where(is_done, rules.UNMATCHABLE, own)}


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
