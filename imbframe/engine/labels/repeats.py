"""The recognition of repeated records, where there is no join to do it."""

import numpy as np

from imbframe.compiled import Bools
from imbframe.engine.labels.id_index import NO_KEY, IdIndex
from imbframe.engine.labels.slots import DONE, Slots
from imbframe.engine.rows import Rows

REMEMBERED = 200_000  # records whose repeats are noticed, where no row waits


class RecentRecords:
    """The ids and fingerprints of the latest records, of which at most `rows` will come."""

    def __init__(self, rows: int = REMEMBERED) -> None:
        self._table = Slots.empty(min(2 * rows + 1, REMEMBERED))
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
