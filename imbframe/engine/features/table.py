"""A bounded table of profiles, by the hash of their key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from imbframe.compiled import Bools, Floats, Ints, Singles, kernel
from imbframe.engine.hash_chains import Links, find, link, unlink
from imbframe.engine.store import Store
from imbframe.engine.table_log import TableLog

_SIZE, _ADDED, _HAND = range(3)  # the counters: entries, entries ever, and the next slot to look at
_SAMPLED = 8  # entries, of which the least useful is evicted
MOST_USES = 16.0  # that count towards an entry's priority
_GROWTH = 1.25


class Located(NamedTuple):
    """The slots of some keys, and the indices at which a slot passed to another key."""

    slots: Ints
    evictions: Ints


class _Index(NamedTuple):
    heads: Links
    links: Links
    keys: Ints
    priorities: Singles
    counters: Ints


class ProfileTable:
    """Arrays with a row for each key, in the order of arrival, and a hash index of the keys.

    When it is full, a new key evicts one that has been used seldom and long ago. A priority is a
    count of the keys ever added, so the order of slots and of evictions depends on no hash.

    Attributes:
        arrays: The profiles of each group of features.
        evicted: How many entries have been, since it was loaded.
        last_saved: The slots that had changed, at the last save.
    """

    def __init__(self, section: str, capacity: int, store: Store) -> None:
        self._log, self.evicted = TableLog(section, store), 0
        self._counters: Ints = self._log.header.get("counters", np.zeros(3, np.int64)).copy()
        self.capacity = max(capacity, len(self))  # a lower bound stops growth, and drops nothing
        self._own = {"keys": np.zeros(len(self), np.int64), "priority": np.zeros(len(self), "f4")}
        self.arrays: dict[str, NDArray[Any]] = {}
        self._is_dirty, self._links = np.zeros(len(self), bool), np.zeros(len(self), np.int32)
        self._heads = np.zeros(0, np.int32)
        self.last_saved: Ints = np.empty(0, np.int64)
        self._undo: list[tuple[Ints, dict[str, NDArray[Any]]]] | None = None

    def __len__(self) -> int:
        return int(self._counters[_SIZE])

    @property
    def keys(self) -> Ints:
        """By slot."""
        return self._own["keys"]

    def set_arrays(self, dtypes: Mapping[str, DTypeLike]) -> None:
        """Keep these arrays, of which new ones hold zeros."""
        self.arrays = {
            name: self.arrays[name] if name in self.arrays else np.zeros(len(self._links), dtype)
            for name, dtype in dtypes.items()
        }

    def load(self) -> None:
        self._log.load(self._own | self.arrays)

    def locate(self, keys: Ints, uses: Floats) -> Located:
        """Find or add each key in turn, and count it as used so many times."""
        self._reserve(len(keys))
        if len(self._heads) < len(self._links):
            self._heads = np.zeros(0, np.int32)  # freed first
            self._heads = np.zeros(min(2 * len(self._links), self.capacity), np.int32)
            _link_all(self._heads, self._links, self._own["keys"][: len(self)])
        keys_and_priorities = self._own["keys"], self._own["priority"]
        index = _Index(self._heads, self._links, *keys_and_priorities, self._counters)
        slots, is_evicting = _locate(index, self.capacity, keys, uses, self._is_dirty)
        self.evicted += len(evictions := np.flatnonzero(is_evicting))
        self._remember(slots)
        return Located(slots, evictions)

    def take_next(self, count: int) -> Located:
        """Use the table as a ring buffer: the next slots, which are not cleared."""
        self._reserve(count)
        slots = (self._counters[_HAND] + np.arange(count)) % self.capacity
        size = max(len(self), slots.max(initial=-1) + 1)
        self._counters[[_SIZE, _HAND]] = size, (self._counters[_HAND] + count) % self.capacity
        self._is_dirty[slots] = True
        self._remember(slots)
        return Located(slots, slots[:0])

    @contextmanager
    def undoing(self) -> Iterator[None]:
        """A context whose changes to the profiles are undone. No key may be evicted within it."""
        counters, self._undo = self._counters.copy(), []
        try:
            yield
        finally:
            for slots, rows in reversed(self._undo):
                for name, array in self.arrays.items():
                    array[slots] = rows[name]
            if len(self._heads):
                _unlink_from(
                    self._heads, self._links, self._own["keys"][: len(self)], counters[_SIZE]
                )
            self._counters[:], self._undo = counters, None

    def clear(self, slots: Ints) -> None:
        for array in self.arrays.values():
            array[slots] = np.zeros(1, array.dtype)

    def copy_of(self, names: list[str], most: int) -> dict[str, NDArray[Any]]:
        """The keys of the entries of the highest priority, and these arrays' rows as bytes."""
        slots = np.arange(len(self))
        if len(self) > most:
            slots = np.argpartition(self._own["priority"][: len(self)], -most)[-most:]
        copies = {name: self.arrays[name].take(slots).view(np.uint8) for name in names}
        return copies | {"keys": self._own["keys"][slots], "slots": slots}

    def restore(self, names: list[str], copy: dict[str, NDArray[Any]]) -> None:
        """Make these arrays as they were in `copy_of`. A row that it lacks becomes zeros."""
        slots = copy.get("slots", np.empty(0, np.int64))
        is_same = self._own["keys"][slots] == copy.get("keys", 0)  # unless it has been evicted
        for name in names:
            array = self.arrays[name]
            array.view(np.uint8)[:] = 0
            if name in copy:
                array[slots[is_same]] = copy[name].view(array.dtype)[is_same]
        self._is_dirty[: len(self)] = True

    def save(self) -> None:
        self.last_saved = dirty = np.flatnonzero(self._is_dirty)
        if len(dirty):
            self._log.header["counters"] = self._counters.copy()
            self._log.save(self._own | self.arrays, len(self), dirty)
            self._is_dirty[dirty] = False

    def delete(self) -> None:
        self._log.delete()

    def _remember(self, slots: Ints) -> None:
        if self._undo is not None:
            slots = np.unique(slots)
            self._undo.append((slots, {name: own[slots] for name, own in self.arrays.items()}))

    def _reserve(self, count: int) -> None:
        if (needed := min(len(self) + count, self.capacity)) > len(self._links):
            rows = min(max(needed, int(_GROWTH * len(self._links))), self.capacity)
            for array in (*self._own.values(), *self.arrays.values(), self._is_dirty, self._links):
                array.resize(rows, refcheck=False)  # in place, since a copy would double the peak


@kernel
def _link_all(heads: Links, links: Links, keys: Ints) -> None:
    for slot, key in enumerate(keys):
        link(heads, links, key, slot)


@kernel
def _unlink_from(heads: Links, links: Links, keys: Ints, first: int) -> None:
    for slot in range(first, len(keys)):
        unlink(heads, links, keys[slot], slot)


@kernel
def _locate(
    index: _Index, capacity: int, keys: Ints, uses: Floats, is_dirty: Bools
) -> tuple[Ints, Bools]:
    """Each use keeps an entry for as long as it takes new keys to fill half of the table."""
    heads, links, known, priorities, counters = index
    slots, is_evicting = np.empty(len(keys), np.int64), np.zeros(len(keys), np.bool_)
    for i, key in enumerate(keys):
        slot = find(heads, links, known, key)
        if slot < 0:
            if counters[_SIZE] < capacity:
                slot, counters[_SIZE] = counters[_SIZE], counters[_SIZE] + 1
            else:
                slot, is_evicting[i] = counters[_HAND], True
                for k in range(1, _SAMPLED):  # spread out, since neighbours came together
                    other = (counters[_HAND] + k * capacity // _SAMPLED) % capacity
                    slot = other if priorities[other] < priorities[slot] else slot
                counters[_HAND] = (counters[_HAND] + 1) % capacity
                unlink(heads, links, known[slot], slot)
            known[slot], priorities[slot], counters[_ADDED] = key, 0, counters[_ADDED] + 1
            link(heads, links, key, slot)
        now, step = counters[_ADDED], capacity / 2
        priorities[slot] = min(max(priorities[slot], now) + uses[i] * step, now + MOST_USES * step)
        slots[i], is_dirty[slot] = slot, True
    return slots, is_evicting
