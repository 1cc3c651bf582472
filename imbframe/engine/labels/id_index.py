"""An index from record ids to a fixed number of slots, small enough for millions of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Ints, kernel
from imbframe.engine.hash_chains import Links, find, link, unlink
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.labels.slots import DONE, FREE, PENDING, Slots, fingerprints
from imbframe.engine.rows import Rows
from imbframe.values.hashing import MULTIPLIER, as_code_points, splitmix

NO_KEY = 0
_KEY_BITS = 2**63 - 1


def hash_ids(ids: Sequence[Any]) -> Ints:
    """A key of 63 bits for each id, and NO_KEY for None. 7, 7.0 and "7" share one."""
    kinds = set(map(type, ids))
    if kinds == {type(None)}:
        return np.full(len(ids), NO_KEY)
    if float in kinds:
        ids = [
            int(i) if type(i) is float and i.is_integer() else None if i != i else i for i in ids
        ]
    texts = ids if kinds == {str} else list(map(str, ids))
    keys = _hash(*as_code_points(texts))
    if kinds - {str, int}:
        keys[[value is None for value in ids]] = NO_KEY
    return keys


class IdIndex:
    """A hash table with chaining, from the keys of a table's slots to those slots."""

    def __init__(self, table: Slots, cursor: int) -> None:
        self._chains = np.zeros(len(table.key), np.int32), np.zeros(len(table.key), np.int32)
        self._table, self.cursor = table, cursor

    def find(self, keys: Ints) -> Ints:
        """The slot of each key, or −1."""
        return _find_all(*self._chains, self._table.key, keys)

    def enter(self, rows: Rows) -> tuple[Ints, Bools, Ints]:
        """Give each row a pending slot, unless it repeats the last one with its key.

        Returns each row's slot, whether that is new, and the slots of rows whose ids were reused.
        """
        records = rows.keys, fingerprints(rows.X), rows.times, rows.numbers
        slots, is_new, displaced, self.cursor = _enter(
            *self._chains, self._table, self.cursor, tuple(map(np.ascontiguousarray, records))
        )
        return slots, is_new, displaced

    def rebuild(self) -> None:
        """Index the slots anew, after the caller has loaded or freed some."""
        _rebuild(*self._chains, self._table.key, self._table.state)


@kernel
def _hash(code_points: NDArray[np.uint32], lengths: Ints) -> Ints:
    """Each code point goes through the mixing step of splitmix64."""
    keys, at = np.empty(len(lengths), np.int64), 0
    for i in range(len(lengths)):
        key = np.uint64(lengths[i])
        for code_point in code_points[at : at + lengths[i]]:
            key = splitmix(key + np.uint64(code_point) + np.uint64(0x9E3779B97F4A7C15))
        key >>= np.uint64(1)
        keys[i], at = key + np.uint64(key == NO_KEY), at + lengths[i]
    return keys


@kernel
def _find_all(heads: Links, links: Links, keys: Ints, wanted: Ints) -> Ints:
    slots = np.empty(len(wanted), np.int64)
    for i in range(len(wanted)):
        slots[i] = find(heads, links, keys, wanted[i])
    return slots


@kernel
def _rebuild(heads: Links, links: Links, keys: Ints, states: NDArray[np.int8]) -> None:
    heads[:] = 0
    for slot in range(len(keys)):
        if states[slot] != FREE:
            link(heads, links, keys[slot], slot)


@kernel
def _enter(
    heads: Links, links: Links, table: Slots, cursor: int, records: tuple[Any, ...]
) -> tuple[Ints, Bools, Ints, int]:
    """Slots are taken round-robin, so rows that came together share a page of the row store."""
    keys, fingerprints, times, numbers = records
    slots, is_new = np.empty(len(keys), np.int64), np.zeros(len(keys), np.bool_)
    displaced, count = np.empty(len(keys), np.int64), 0
    for i, key in enumerate(keys):
        slot = slots[i] = find(heads, links, table.key, key)
        if slot >= 0 and (
            not table.fingerprint[slot] or table.fingerprint[slot] == fingerprints[i]
        ):
            continue
        if slot >= 0:  # the id is used again, and the earlier row gets a key that no label has
            unlink(heads, links, key, slot)
            table.key[slot] = (key + MULTIPLIER * (numbers[i] + 1)) & _KEY_BITS
            link(heads, links, table.key[slot], slot)
            displaced[count], count = slot, count + 1
        while table.state[cursor] == PENDING:
            cursor = (cursor + 1) % len(links)
        slot, cursor = cursor, (cursor + 1) % len(links)
        if table.state[slot] == DONE:
            unlink(heads, links, table.key[slot], slot)
        link(heads, links, key, slot)
        table.key[slot], table.fingerprint[slot], table.time[slot] = key, fingerprints[i], times[i]
        table.number[slot], table.weight[slot] = numbers[i], 1
        table.state[slot], table.flags[slot] = PENDING, 0
        table.label[slot], table.rank[slot] = NO_LABEL, 0
        slots[i], is_new[i] = slot, True
    for i in range(len(keys)):
        if table.number[slots[i]] > numbers[i] and not is_new[i]:  # a later record has its slot
            slots[i] = -1
    return slots, is_new, displaced[:count], cursor
