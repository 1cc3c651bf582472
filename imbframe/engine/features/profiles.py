"""The profiles of all running groups of features, and the running of those groups."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.engine.features.table import MOST_USES, Located, ProfileTable
from imbframe.engine.settings import FeatureSettings
from imbframe.engine.store import Store
from imbframe.plugin.features import EACH_RECORD, WHOLE_STREAM, Events, FeatureGroup, Key, Profiles
from imbframe.values.hashing import splitmix

log = logging.getLogger(__name__)

_COPIED = 50_000

# Takes a group, the events that it was given by their indices among all, and its result.
Sink = Callable[[FeatureGroup, Ints, NDArray[Any]], None]


class ProfileStore:
    """A `ProfileTable` for each key that some group has, with an array for each of those groups.

    Tables and arrays are numbered, so that one which is dropped and comes back starts empty.

    Attributes:
        failures: How often a group has raised an exception.
        save_seconds: How long the last `save` took.
        observer: Is told of each table's slots for some events, before any group changes them.
        counted: The keys whose tables may hold the records already. To a group with no other keys
            they are repeats.
    """

    def __init__(self, settings: FeatureSettings, store: Store, state: dict[str, Any]) -> None:
        self._settings, self._store = settings, store
        self._numbers: dict[str, int] = dict(state.get("numbers", {}))
        self._next: int = state.get("next", 0)
        self.groups: Sequence[FeatureGroup] = []
        self.tables: dict[Key, ProfileTable] = {}
        self._sections: dict[Key, str] = {}
        self._arrays: dict[tuple[int, Key], str] = {}  # the names, by a group's identity and key
        self.failures, self.save_seconds, self._last_logged = 0, 0.0, -np.inf
        self.observer: Callable[[Key, Located], None] | None = None
        self.counted: set[Key] = set()

    def set_groups(self, groups: Sequence[FeatureGroup]) -> None:
        """Run these from now on. The profiles of any others are deleted."""
        earlier, self._numbers, self._arrays, self.groups = self._numbers, {}, {}, groups

        def number(*identity: Any) -> str:
            if (name := repr(identity)) not in earlier:
                earlier[name], self._next = self._next, self._next + 1
            self._numbers[name] = earlier[name]
            return str(earlier[name])

        tables, self.tables = self.tables, {}
        for key in dict.fromkeys(key for group in groups for key in group.state):
            section, dtypes = f"profiles/{number(key)}", {}
            for group in (group for group in groups if key in group.state):
                dtype = np.dtype(group.state[key])
                name = self._arrays[id(group), key] = number(key, [*group.features], dtype.descr)
                dtypes[name] = dtype
            self._sections[key] = section
            if not (is_open := key in tables):
                tables[key] = ProfileTable(section, self._capacity(key), self._store)
            self.tables[key] = table = tables[key]
            table.set_arrays(dtypes)
            if not is_open:
                table.load()
        for name in earlier.keys() - self._numbers.keys():
            if f"profiles/{earlier[name]}" in self._store:
                ProfileTable(f"profiles/{earlier[name]}", 0, self._store).delete()

    def run(self, groups: Sequence[FeatureGroup], events: Events, salt: int, sink: Sink) -> None:
        """Pass the events through these groups. `salt` keys the hashes of fields in the clear."""
        records = np.flatnonzero(~events.is_label)
        slots, evictions = {}, {}
        for key in dict.fromkeys(key for group in groups for key in group.state):
            has_labels = any(group.uses_labels for group in groups if key in group.state)
            located = self._locate(key, events, salt, has_labels=has_labels)
            slots[key], evictions[key] = located
            if self.observer:
                self.observer(key, located)
        for start, stop in _pieces(slots, evictions, len(events)):
            for key, at in evictions.items():
                if len(at):
                    self.tables[key].clear(slots[key][at[(start <= at) & (at < stop)]])
            everything = np.arange(start, stop)
            chosen = {True: everything, False: records[slice(*records.searchsorted([start, stop]))]}
            parts = {
                own: events if len(at) == len(events) else events[at] for own, at in chosen.items()
            }
            for group in groups:
                self._run_group(
                    group, parts[group.uses_labels], chosen[group.uses_labels], slots, sink
                )

    def array_name(self, group: FeatureGroup, key: Key) -> str:
        return self._arrays[id(group), key]

    def label_statistics(self) -> dict[str, Any]:
        """A copy of the profiles that labels change, for up to `_COPIED` entities of each table."""
        return {
            self._sections[key]: self.tables[key].copy_of(names, _COPIED)
            for key, names in self._label_arrays().items()
        }

    def restore_label_statistics(self, copies: dict[str, Any]) -> None:
        """Forget all labels since that copy. An entity that it lacks forgets earlier ones too."""
        for key, names in self._label_arrays().items():
            self.tables[key].restore(names, copies.get(self._sections[key], {}))

    def save(self) -> None:
        """Write the tables."""
        start = monotonic()
        for table in self.tables.values():
            table.save()
        self.save_seconds = monotonic() - start

    def get_state(self) -> dict[str, Any]:
        return {"numbers": dict(self._numbers), "next": self._next}

    def _label_arrays(self) -> dict[Key, list[str]]:
        names: dict[Key, list[str]] = {}
        for group in (group for group in self.groups if group.uses_labels):
            for key in group.state:
                names.setdefault(key, []).append(self._arrays[id(group), key])
        return names

    def _capacity(self, key: Key) -> int:
        sizes = {WHOLE_STREAM: 1, EACH_RECORD: self._settings.max_window_records}
        return sizes.get(key, self._settings.max_entities)

    def _locate(self, key: Key, events: Events, salt: int, *, has_labels: bool) -> Located:
        """With the slot −1 for each event that lacks the key, or that no group of it takes."""
        table, is_taken = self.tables[key], ~events.is_label | has_labels
        if key == WHOLE_STREAM:
            table.take_next(1)
            return Located(np.zeros(len(events), np.int64), np.empty(0, np.int64))
        hashes = np.full(len(events), salt)
        for name in key if key != EACH_RECORD else ():
            for values in events.key_columns(name):
                _mix(hashes, values, is_taken)
        at, slots = np.flatnonzero(is_taken), np.full(len(events), -1)
        if key == EACH_RECORD:
            slots[at], evictions = table.take_next(len(at))
        else:  # an entity with a known positive is kept longest
            uses = np.where(events.is_label, MOST_USES * (events.classes >= 0), events.weights)
            slots[at], evictions = table.locate(hashes[at], uses[at])
        return Located(slots, at[evictions])

    def _run_group(
        self, group: FeatureGroup, events: Events, at: Ints, slots: dict[Key, Ints], sink: Sink
    ) -> None:
        """A group that fails gives missing values, so that no builder can stop the stream."""
        own = [slots[key].take(at) for key in group.state]
        if any(each.min(initial=0) < 0 for each in own):
            has_keys = np.min(own, axis=0) >= 0
            events, at, own = events[has_keys], at[has_keys], [each[has_keys] for each in own]
        if group.state and self.counted.issuperset(group.state):
            events = replace(events, weights=np.zeros(len(events)))
        arrays = (  # a scorer's are of plain bytes
            self.tables[key].arrays[self._arrays[id(group), key]].view(dtype)
            for key, dtype in group.state.items()
        )
        try:
            if len(at):
                sink(group, at, group.transform(events, *map(Profiles, arrays, own)))
        except Exception as error:
            self.failures += 1
            if monotonic() - self._last_logged > 60:
                self._last_logged = monotonic()
                log.error("The feature %r failed, and is missing: %r", group.features[0], error)
                log.debug("Its traceback:", exc_info=True)


def _pieces(
    slots: dict[Key, Ints], evictions: dict[Key, Ints], size: int
) -> Iterator[tuple[int, int]]:
    """Ranges of the events, in none of which a slot belongs to two keys."""
    cuts = {0, size}
    for key, at in evictions.items():
        if len(at):
            distinct, firsts = np.unique(slots[key], return_index=True)
            cuts.update(at[firsts[distinct.searchsorted(slots[key][at])] < at].tolist())
    return pairwise(sorted(cuts))


@kernel
def _mix(hashes: Ints, values: Floats, is_present: Bools) -> None:
    """Mix values into hashes, by the steps of splitmix64; and unmark the missing ones."""
    bits = (values + 0.0).view(np.uint64)  # so that −0 is 0
    for i in range(len(hashes)):
        hashes[i] = splitmix(np.uint64(hashes[i]) + bits[i])
        is_present[i] &= values[i] == values[i]
