"""The life cycle of fields: they appear, change their type or format, retire, and are dropped.

Every decision falls at a record that is fixed by the stream alone, so batching changes none.
"""

import logging
from collections import Counter
from collections.abc import Callable, Container, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.engine.fields.batch import MAX_FIELDS
from imbframe.engine.fields.event_time import time_field
from imbframe.engine.fields.inference import infer_fields, parsers_for
from imbframe.engine.fields.layout import Feature
from imbframe.engine.fields.parser import Parsed
from imbframe.engine.fields.schema import Field, Schema
from imbframe.errors import listing
from imbframe.values.column_statistics import ColumnStatistics, overridden
from imbframe.values.parser import Parser

log = logging.getLogger(__name__)

CHANGES = ("added", "retyped", "retired")
REVIEW_INTERVAL = 1000  # records from one review of the fields to the next
_STRIDE = 23  # one record in so many is sampled; a prime, to miss no cycle
_EMPTY_RECORDS = 100  # with no known field, after which new ones are adopted at once
_FEW_VALUES, _MANY_VALUES = 20, 200  # that decide a clear case, and any case
_CANDIDATE_WINDOWS = 50  # within which a new field must show its few values
_IDLE_CHUNKS = 30  # learned after a field has retired, before it is dropped
_SPARE_FIELDS = 16


@dataclass
class _Presence:
    """How often a field has had a value."""

    rate: float = _FEW_VALUES  # in a window that has it
    absent_windows: int = 0
    idle_chunks: int = 0


@dataclass
class _State:
    """All that the monitor saves.

    Attributes:
        records: How many have been observed, which is the next one's number.
        empty: How many had no known field, since new ones were last adopted.
        counts: By column, the values in this window.
        presence: By a field's first column.
        candidates: The sampled values of unknown fields.
        watched: Those of known fields whose type or format is in doubt.
        unreadable: The fields that had an unreadable value in this window.
        counters: As in `Inferred`.
        most_live: The most fields that have been live at once.
        time_field: The field that holds the event time, if any does.
    """

    records: int = 0
    empty: int = 0
    counts: list[int] = field(default_factory=list)
    presence: dict[int, _Presence] = field(default_factory=dict)
    candidates: dict[str, ColumnStatistics] = field(default_factory=dict)
    watched: dict[str, ColumnStatistics] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)
    counters: dict[str, float] = field(default_factory=dict)
    most_live: int = 0
    time_field: str | None = None


class SchemaMonitor:
    """Observes the records, and keeps a schema up to date with them.

    Attributes:
        formats: The parsers of the file that the records are from, if any.
        changes: How many fields have been added, retyped and retired.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema, self._rules, self._state = schema, schema.rules, _State()
        self._counts: Ints = np.zeros(0, np.int64)
        self._warned: set[str] = set()
        self._current: dict[str, Field] = {}  # by name, each field under its latest type
        self._known: set[str] = set()  # the names that are not searched for
        self.formats: Mapping[str, Parser] = {}
        self.changes: Counter[str] = Counter()

    @property
    def records(self) -> int:
        return self._state.records

    @property
    def time_field(self) -> str | None:
        return self._state.time_field

    def infer(self, records: list[dict[str, Any]], stride: int = 1) -> None:
        """Take the first fields from flat records."""
        parsers, self._state.counters = infer_fields(records, self._rules, self.formats, stride)
        self._add(parsers, "Features")
        self._state.time_field = name = time_field(records, self._rules, parsers)
        log.info("Event time is %s.", name or "that of the messages, or in a file the row number")

    def records_until_review(self, is_empty: Bools) -> int:
        """How many of the next records can be observed before `review` must be called."""
        count = REVIEW_INTERVAL - self.records % REVIEW_INTERVAL
        empty, room = np.flatnonzero(is_empty[:count]), _EMPTY_RECORDS - self._state.empty
        return int(empty[room - 1]) + 1 if len(empty) >= room else count

    def observe(self, parsed: Parsed) -> Ints:
        """Take records into account. Returns the numbers of the usable ones."""
        state, first = self._state, self.records
        state.records += len(parsed.records)
        state.empty += int(np.count_nonzero(parsed.is_empty))
        state.unreadable.update(parsed.unreadable)
        self._counts = _add_counts(self._counts, parsed.X)
        known = self._known - state.watched.keys()
        if parsed.is_empty.any():  # these would be dead letters, so each is searched
            is_sampled = parsed.is_empty | ((first + np.arange(len(parsed.records))) % _STRIDE == 0)
            records = parsed.records.records(known)
            sample = [records[row] for row in np.flatnonzero(is_sampled).tolist()]
        else:
            sample = parsed.records.records(known, slice(-first % _STRIDE, None, _STRIDE))
        for record in filter(None, sample):
            with suppress(ValueError):
                self._sample(self._rules.features(record))
        return first + parsed.indices - parsed.start

    def note_chunk(self) -> None:
        """Count a learned chunk towards the dropping of fields that are not live."""
        for own in self.schema.fields:
            if own.status != "live":
                self._state.presence[own.columns[0]].idle_chunks += 1

    def review(self, features_in_use: Callable[[], Set[Feature]]) -> None:
        """Change the schema, if this is a record after which it may."""
        state = self._state
        if self.records % REVIEW_INTERVAL == 0:
            self._retire()
            self._retype()
            self._drop(features_in_use)
        if self.records % REVIEW_INTERVAL == 0 or state.empty >= _EMPTY_RECORDS:
            self._adopt()
        if self.records % (_CANDIDATE_WINDOWS * REVIEW_INTERVAL) == 0:
            state.candidates.clear()  # names that came once must not fill it for good

    def get_state(self) -> dict[str, Any]:
        self._state.counts = self._counts.tolist()
        return msgspec.to_builtins(self._state, order="deterministic")

    def set_state(self, state: dict[str, Any]) -> None:
        """Continue after the schema has been restored, and apply the settings to it."""
        self._state, rules = msgspec.convert(state, _State), self._rules
        self._counts = np.array(self._state.counts, np.int64)
        self._state.time_field = rules.settings.time or self._state.time_field
        retyped = {}
        for own in self.schema.fields:
            own.parser = overridden(own.parser, rules.given)
            if own.status != "retyped" and rules.declared(own.name) not in (None, own.parser.kind):
                retyped[own.name] = ColumnStatistics()
        self._add(parsers_for(retyped, rules, {}), "Fields that are now")

    def _sample(self, values: dict[str, Any]) -> None:
        state = self._state
        for name in sorted(values):
            if (value := values[name]) is None:
                continue
            has_room = name in state.candidates or len(state.candidates) < MAX_FIELDS
            if stats := state.watched.get(name):
                stats.add(value)
                if "text" in stats.counts and self._current[name].parser.kind == "category":
                    del state.watched[name]  # it is rightly one, for this window
            elif name not in self._known and has_room and not self._is_counting(name, value):
                state.candidates.setdefault(name, ColumnStatistics()).add(value)

    def _is_counting(self, name: str, value: Any) -> bool:
        """Whether a field is still a counter. One whose values recur is none."""
        counters = self._state.counters
        with suppress(ValueError, OverflowError):
            if name in counters and (
                self.records <= REVIEW_INTERVAL or float(value) > counters[name]
            ):
                return True
        counters.pop(name, None)
        return False

    def _adopt(self) -> None:
        candidates, self._state.empty = self._state.candidates, 0
        names = sorted(name for name in candidates if candidates[name].size >= _FEW_VALUES)
        names = names[: max(MAX_FIELDS - len(self.schema.kinds), 0)]
        statistics = {name: candidates.pop(name) for name in names if self._rules.is_feature(name)}
        if parsers := parsers_for(statistics, self._rules, self.formats):
            self.changes["added"] += len(parsers)
            self._add(parsers, "New features")

    def _retire(self) -> None:
        """Retire each field whose absence is too long for chance, and revive one that is back."""
        counts, changed = self._counts.tolist(), []
        for own in self._current.values():
            presence, column = self._state.presence[own.columns[0]], own.columns[0]
            count = counts[column] if column < len(counts) else 0
            presence.absent_windows = 0 if count else presence.absent_windows + 1
            presence.rate += (count - presence.rate) / 2 if count else 0
            is_gone = presence.absent_windows * presence.rate >= _FEW_VALUES
            if is_gone != (own.status == "retired"):
                own.status, presence.idle_chunks = "retired" if is_gone else "live", 0
                changed.append(own)
        self._counts[:] = 0
        if retired := [own.name for own in changed if own.status == "retired"]:
            self.changes["retired"] += len(retired)
            log.warning("Fields that no longer have values: %s", listing(retired))
        if revived := [own.name for own in changed if own.status == "live"]:
            log.info("Fields that have values again: %s", listing(revived))
        if changed:
            self.schema.refresh()

    def _retype(self) -> None:
        """Judge the watched fields, and choose those to watch in the next window."""
        state = self._state
        retyped: dict[str, ColumnStatistics] = {}
        for name, stats in list(state.watched.items()):
            own = self._current.get(name)
            if own is None or (stats.size >= _FEW_VALUES and self._judge(own, stats, retyped)):
                del state.watched[name]
        if retyped:
            self.changes["retyped"] += len(retyped)
            self._add(parsers_for(retyped, self._rules, self.formats), "Fields that are now")
        for name in sorted(state.unreadable - self._warned - retyped.keys()):
            self._warned.add(name)
            log.warning("Some values of %s cannot be read, and count as missing.%s",
                        name, _advice(self._current[name].parser))  # fmt: skip
        for name, own in self._current.items():
            is_category = own.parser.kind == "category" and not self._rules.declared(name)
            is_unreadable = name in state.unreadable and own.parser.kind not in ("entity", "text")
            if (is_category or is_unreadable) and name not in retyped:
                state.watched.setdefault(name, ColumnStatistics())
        state.unreadable.clear()

    def _judge(
        self, own: Field, stats: ColumnStatistics, retyped: dict[str, ColumnStatistics]
    ) -> bool:
        """Give a field a new format, or enter it in `retyped`. False while it takes more values."""
        old, kind = own.parser.kind, self._rules.declared(own.name) or stats.feature_kind()
        assert old is not None
        assert kind is not None
        if kind == old:
            self._reformat(own, overridden(stats.parser(old, own.parser), self._rules.given))
            return True
        if old == "category":  # few values are as well off as categories, and 10115 may be a code
            if stats.share(kind) < 1 or 2 * stats.cardinality <= min(stats.size, _MANY_VALUES):
                return True
            is_clear = kind == "timestamp" or stats.has_fractions
        else:
            is_clear = stats.share(old) < 0.5
        if is_clear or stats.size >= _MANY_VALUES:
            retyped[own.name] = stats
        return own.name in retyped

    def _reformat(self, own: Field, parser: Parser) -> None:
        old = own.parser
        changes = {
            name: value
            for name in {"number": ["decimal"], "timestamp": ["date_order"]}.get(str(old.kind), [])
            if (value := getattr(parser, name)) and value != getattr(old, name)
        }
        if changes:
            own.parser = overridden(old, Parser(None, **changes))
            log.info("%s is now read with %s = %r.", own.name, *changes.popitem())
            self.schema.refresh()

    def _drop(self, features_in_use: Callable[[], Set[Feature]]) -> None:
        """Free the columns of fields that are not live, once no waiting row should need them.

        Without labels no chunk is learned, so their number is bounded as well.
        """
        schema, presence = self.schema, self._state.presence
        if idle := [own for own in schema.fields if own.status != "live"]:
            used = features_in_use()
            idle = [own for own in idle if used.isdisjoint(own.features)]
            idle.sort(key=lambda own: -presence[own.columns[0]].absent_windows)
            excess = len(idle) - self._state.most_live - _SPARE_FIELDS
            dropped = {
                own.columns[0]
                for rank, own in enumerate(idle)
                if rank < excess or presence[own.columns[0]].idle_chunks >= _IDLE_CHUNKS
            }
            if dropped:
                schema.fields = [own for own in schema.fields if own.columns[0] not in dropped]
                schema.refresh()
                self._sync_with_schema()

    def _add(self, parsers: dict[str, Parser], title: str) -> None:
        """Add fields to the schema, and log them under this title."""
        self.schema.add(parsers, self.records)
        for kind in sorted({str(parser.kind) for parser in parsers.values()}):
            names = sorted(name for name, parser in parsers.items() if parser.kind == kind)
            log.info("%s of type %s: %s", title, kind, listing(names))
        self._sync_with_schema(new=parsers)

    def _sync_with_schema(self, new: Container[str] = ()) -> None:
        """Bring what is kept for each field up to date."""
        schema, state = self.schema, self._state
        self._current = {own.name: own for own in schema.current_fields}
        self._known = self._current.keys() | {schema.settings.id, schema.settings.label}
        state.presence = {
            own.columns[0]: _Presence()
            if own.name in new
            else state.presence.get(own.columns[0], _Presence())
            for own in schema.fields
        }
        state.watched = {n: p for n, p in state.watched.items() if n in self._current}
        state.unreadable &= self._current.keys()
        state.most_live = max(state.most_live, len(schema.kinds))
        for name in schema.unreadable.keys() - self._current.keys():
            del schema.unreadable[name]
        self._warned &= self._current.keys()


def _advice(parser: Parser) -> str:
    if parser.kind == "number" and not parser.decimal:
        return " If they are like 1,234, set features.decimal."
    if parser.kind == "timestamp" and not parser.date_order:
        return " If they are like 01/02/2024, set features.date_order."
    return ""


@kernel
def _add_counts(counts: Ints, X: Floats) -> Ints:
    """`counts`, plus the values in each column of `X`."""
    total = np.zeros(max(len(counts), X.shape[1]), np.int64)
    for j in range(len(counts)):
        total[j] = counts[j]
    for i in range(len(X)):
        for j in range(X.shape[1]):
            total[j] += X[i, j] == X[i, j]
    return total
