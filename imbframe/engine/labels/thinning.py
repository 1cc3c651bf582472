"""The bound on pending rows: the newest all stay, and of the older ones a uniform sample."""

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.labels.slots import PENDING, Slots

KEY_SPACE = 2**63
NEWEST_SHARE = 0.25  # of the bound, which is never thinned
_LARGEST_SHARE = 0.75  # up to which that grows, to cover the labels' delay
_FILL = 0.9  # of the bound, after a thinning
_HEAVIEST = 10.0  # a row's weight, so that one late label cannot outweigh a chunk of prompt ones


def thin(table: Slots, limit: int, rate: float, delay: float) -> tuple[Ints, float]:
    """The slots to free, and the new share of the older rows that stay, which are chosen by id.

    Dropping the oldest instead would lose each row just before a slow label came. `delay` is the
    number of records within which most labels come.
    """
    pending = np.flatnonzero(table.state == PENDING)
    ages = table.number[pending].max() - table.number[pending]
    newest = int(np.count_nonzero(ages <= 1.5 * delay))
    newest = max(newest * (newest <= _LARGEST_SHARE * limit), int(NEWEST_SHARE * limit))
    older = pending[np.argpartition(ages, newest)[newest:]]
    draws, room = table.key[older] / KEY_SPACE, _FILL * limit - newest
    if np.count_nonzero(draws < rate) < 0.7 * room:
        rate = min(1.1 * rate, 1.0)
    while np.count_nonzero(draws < rate) > room:
        rate *= 0.9
    kept = older[draws < rate]
    table.weight[kept] = np.maximum(table.weight[kept], min(1 / rate, _HEAVIEST))
    return older[draws >= rate], rate
