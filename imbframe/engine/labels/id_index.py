"""An index from record ids to a fixed number of slots, small enough for millions of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, kernel

# A slot's states. One that is done keeps its row, for corrections, until the slot is needed again.
FREE, PENDING, DONE = 0, 1, 2
NO_KEY = 0
Links = NDArray[np.int32]  # slot + 1, so that 0 ends a chain


def hash_ids(ids: Sequence[Any]) -> Ints:
    """A key of 63 bits for each id, and NO_KEY for None. 7, 7.0 and "7" share one."""
    texts = [str(int(i)) if type(i) is float and i.is_integer() else str(i) for i in ids]
    code_points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    keys = _hash(code_points, np.fromiter(map(len, texts), np.int64, len(texts)))
    if None in ids:
        keys[[value is None for value in ids]] = NO_KEY
    return keys


class IdIndex:
    """A hash table with chaining, over arrays of each slot's key and state that the caller owns."""

    def __init__(self, keys: Ints, states: NDArray[np.int8], cursor: int) -> None:
        self._chains = np.zeros(len(keys), np.int32), np.zeros(len(keys), np.int32), keys
        self._states, self.cursor = states, cursor

    def find(self, keys: Ints) -> Ints:
        """The slot of each key, or −1."""
        return _find_all(*self._chains, keys)

    def allocate(self, keys: Ints) -> tuple[Ints, Bools]:
        """A pending slot for each key, and whether a row was already pending under that key."""
        slots, replaced, self.cursor = _allocate(*self._chains, self._states, self.cursor, keys)
        return slots, replaced

    def rebuild(self) -> None:
        """Index the slots anew, after the caller has loaded or freed some."""
        _rebuild(*self._chains, self._states)


@kernel
def _hash(code_points: NDArray[np.uint32], lengths: Ints) -> Ints:
    """Each code point goes through the mixing step of splitmix64."""
    keys, at = np.empty(len(lengths), np.int64), 0
    for i in range(len(lengths)):
        key = np.uint64(lengths[i])
        for code_point in code_points[at : at + lengths[i]]:
            key += np.uint64(code_point) + np.uint64(0x9E3779B97F4A7C15)
            key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            key ^= key >> np.uint64(31)
        key >>= np.uint64(1)
        keys[i], at = key + np.uint64(key == NO_KEY), at + lengths[i]
    return keys


@kernel
def _find_all(heads: Links, links: Links, keys: Ints, wanted: Ints) -> Ints:
    slots = np.empty(len(wanted), np.int64)
    for i in range(len(wanted)):
        slots[i] = _find(heads, links, keys, wanted[i])
    return slots


@kernel
def _find(heads: Links, links: Links, keys: Ints, key: int) -> int:
    slot = heads[key % len(heads)] - 1
    while slot >= 0 and keys[slot] != key:
        slot = links[slot] - 1
    return int(slot)


@kernel
def _link(heads: Links, links: Links, key: int, slot: int) -> None:
    links[slot], heads[key % len(heads)] = heads[key % len(heads)], slot + 1


@kernel
def _unlink(heads: Links, links: Links, key: int, slot: int) -> None:
    before = heads[key % len(heads)] - 1
    if before == slot:
        heads[key % len(heads)] = links[slot]
        return
    while links[before] - 1 != slot:
        before = links[before] - 1
    links[before] = links[slot]


@kernel
def _rebuild(heads: Links, links: Links, keys: Ints, states: NDArray[np.int8]) -> None:
    heads[:] = 0
    for slot in range(len(keys)):
        if states[slot] != FREE:
            _link(heads, links, keys[slot], slot)


@kernel
def _allocate(
    heads: Links, links: Links, keys: Ints, states: NDArray[np.int8], cursor: int, new: Ints
) -> tuple[Ints, Bools, int]:
    """Slots are taken round-robin, so rows that came together share a page of the row store."""
    slots, replaced = np.empty(len(new), np.int64), np.zeros(len(new), np.bool_)
    for i in range(len(new)):
        slot = _find(heads, links, keys, new[i])
        if slot < 0:
            while states[cursor] == PENDING:
                cursor = (cursor + 1) % len(keys)
            slot, cursor = cursor, (cursor + 1) % len(keys)
            if states[slot] == DONE:
                _unlink(heads, links, keys[slot], slot)
            keys[slot] = new[i]
            _link(heads, links, new[i], slot)
        slots[i], replaced[i] = slot, states[slot] == PENDING
        states[slot] = PENDING
    return slots, replaced, cursor


@kernel
def overdue(
    times: Floats, states: NDArray[np.int8], oldest: Floats, group: int, horizon: float, most: int
) -> Ints:
    """About `most` of the pending slots whose time is not after `horizon`, oldest groups first.

    `oldest` holds a lower bound of the pending times in each `group` slots, and is tightened.
    """
    slots, found = np.empty(most + group, np.int64), 0
    while found < most:
        at = int(np.argmin(oldest))
        if oldest[at] > horizon:
            break
        oldest[at] = np.inf
        for slot in range(at * group, min((at + 1) * group, len(times))):
            if states[slot] == PENDING and times[slot] <= horizon:
                slots[found], found = slot, found + 1
            elif states[slot] == PENDING:
                oldest[at] = min(oldest[at], times[slot])
    return slots[:found]
