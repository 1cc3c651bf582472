"""The join of labels to their records, by id."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.engine.fields.batch import Batch, Faults
from imbframe.engine.labels import slots as rules
from imbframe.engine.labels.classes import NO_LABEL, UNKNOWN, Classes
from imbframe.engine.labels.feeds import ALL, FeedMonitor
from imbframe.engine.labels.id_index import NO_KEY, hash_ids
from imbframe.engine.labels.messages import LabelChanges, LateLabels, parse_labels
from imbframe.engine.labels.pending import (
    DELAY_SECONDS,
    WAS_PRESUMED,
    AppliedBatch,
    Joined,
    PendingRows,
)
from imbframe.engine.labels.repeats import REMEMBERED
from imbframe.engine.rows import Rows
from imbframe.engine.settings import EngineSettings
from imbframe.engine.store import Store

log = logging.getLogger(__name__)

EXPIRY_INTERVAL = 1000  # records from one expiry of pending rows to the next
_SOURCE_FIELD = "source"


class Entered(NamedTuple):
    """Rows that are in the join, and have yet to be predicted.

    Attributes:
        is_kept: Which of them have been entered.
        entry: None if none has, since nothing can repeat or correct them.
    """

    is_kept: Bools
    entry: AppliedBatch | None

    @property
    def is_new(self) -> Bools:
        """Which rows repeat no earlier record."""
        is_new = np.ones(len(self.is_kept), bool)
        if self.entry:
            is_new[self.is_kept] = self.entry.is_new
        return is_new


class LabelJoin:
    """Validates both sides of the join for `PendingRows`, and watches the feeds of labels.

    Args:
        topics: The topics of late labels. Without any, and without a default, no row waits.
        is_history: Whether the records are a file's, whose labels are all in.

    Attributes:
        has_default: Whether every row is held until `max_age`, to be scored beside its peers.
        waits: Whether a row without a label waits for one.
    """

    def __init__(
        self,
        settings: EngineSettings,
        classes: Classes,
        store: Store,
        topics: Sequence[str],
        *,
        is_history: bool = False,
    ) -> None:
        self._settings, self._classes, self._store, late = (
            settings,
            classes,
            store,
            settings.late_labels,
        )
        self.has_default = classes.default != NO_LABEL
        self.waits, self._is_history = bool(topics) or self.has_default, is_history
        self._stores_labelled = self.has_default or (self.waits and not is_history)
        self.pending = PendingRows(
            late.max_rows if self.waits else REMEMBERED, classes.default, store
        )
        self._topics = topics[:1]
        self._sources = list(dict.fromkeys([*late.sources, *topics]))
        self._ranks = np.maximum(len(late.sources) - np.arange(len(self._sources)), 0)
        watched = self._sources if len(self._sources) > 1 else ()
        saved = store.get("join", {})
        self.feeds = FeedMonitor(late.max_age, watched, saved.get("feeds"))
        self._time = saved.get("time", -np.inf)  # the latest record's
        self._delays: Floats = saved.get("delays", np.empty(0))
        self._presumed_share: float = saved.get("overtaken", 0.0)

    def until_full(
        self, keys: Ints, labels: Ints, late: Ints, positions: Ints, room: int
    ) -> tuple[int, int]:
        """How many records, and `late` labels at these positions, it takes to fill `room`."""
        learned = self._most_learned(labels)
        if len(self.pending.early):
            learned = learned + self._most_learned(self.pending.early.peek(keys))
        return _until_total(learned, self._most_learned(late), positions, max(room, 1))

    def _most_learned(self, labels: Ints) -> Ints:
        """How many rows each of these labels can cause to be learned."""
        if not self.has_default:
            return (labels >= 0).astype(np.int64)
        most = rules.most_learned(self.pending.odds)
        return np.where(labels < 0, 0, np.where(labels == self._classes.default, 1, most))

    def enter(self, rows: Rows, late: LateLabels) -> Entered:
        """Enter parsed rows, and the late labels among them. `complete` must follow."""
        if self.waits and rows:
            self._note_time(rows)
        is_labelled = rows.label_ids >= 0
        if not (rows.keys.any() or self.has_default or late):
            self._note_missing_ids(int(np.count_nonzero(~is_labelled)))
            return Entered(is_labelled, None)
        if (anonymous := is_labelled & (rows.keys == NO_KEY)).any():
            rows.keys[anonymous] = hash_ids([f"\1{n}" for n in rows.numbers[anonymous].tolist()])
        self._note_missing_ids(int(np.count_nonzero(~(is_kept := rows.keys != NO_KEY))))
        if late:
            self._note_labels(late)
            late = replace(late, sources=self._ranks[late.sources])
        rows = rows.where(is_kept)
        is_stored = (rows.label_ids < 0) & self.waits | self._stores_labelled
        entry = self.pending.enter(rows, late, is_stored)
        if not (self.waits or is_labelled.all()):
            self.pending.release(entry.slots)
        return Entered(is_kept, entry)

    def changes(self, entered: Entered, rows: Rows) -> LabelChanges:
        """The labels that have become known with these rows."""
        if entered.entry is None:
            return LabelChanges.inline(rows)
        return self.pending.changes(entered.entry, rows.where(entered.is_kept))

    def complete(self, entered: Entered, rows: Rows, strata: Ints) -> Joined:
        """Take the rows' predictions. Returns the rows that are to be scored or learned now."""
        rows = rows.where(entered.is_kept)
        if entered.entry:
            return self.pending.complete(entered.entry, rows, strata[entered.is_kept])
        none = np.zeros(len(rows), np.int64)
        return Joined(
            rows, none + (rules.LEARN | rules.SCORE), none + NO_LABEL, np.zeros(len(rows))
        )

    def read_labels(
        self, batch: Batch, times: Floats, topics: Sequence[str] = ()
    ) -> tuple[LateLabels, Faults]:
        """Label messages, and the faults of unusable ones.

        `topics` has one for each message, unless there is only one topic.
        """
        keys, labels, faults = parse_labels(batch, self._settings, self._classes)
        unlabelled = np.flatnonzero(labels == NO_LABEL).tolist()
        self.pending.label_outcomes["placeholder"] += len(set(unlabelled) - faults.keys())
        sources = np.zeros(len(batch), np.int64)
        if len(self._sources) > 1:
            index = {name: number for number, name in enumerate(self._sources)}
            topics = topics or [*self._topics] * len(batch)
            named = zip(map(str, batch.values(_SOURCE_FIELD)), topics, strict=True)
            sources[:] = [index.get(name, index[topic]) for name, topic in named]
        usable = np.delete(np.arange(len(batch)), [*faults, *unlabelled])
        return LateLabels(keys, labels, sources, times, np.zeros_like(keys))[usable], faults

    def expire(self, watermark: float) -> Iterator[tuple[Joined, Bools]]:
        """End the wait of rows that have reached `max_age`, unless a feed of labels is silent.

        Yields the results of `PendingRows.expire`.
        """
        if not self._is_history:
            self.feeds.check()
        if self.has_default and any(self.feeds.silent.values()):
            return
        while len(slots := self.pending.overdue(watermark - self._settings.late_labels.max_age)):
            lost = self.feeds.may_have_lost_label(self.pending.table.time[slots], self._delays)
            if joined := self.pending.expire(slots, lost):
                yield joined

    def weighted(self, joined: Joined, probabilities: Floats) -> Rows:
        """The rows, with each presumed one weighted by the chance that it is of the default class.

        That is Chapelle's posterior, from the `probabilities` of that class and the share of the
        labels that come later than this.
        """
        later = 1 - np.searchsorted(self._delays, joined.ages, "right") / max(len(self._delays), 1)
        others = (1 - probabilities) * later * self._presumed_share
        chances = np.maximum(probabilities, 1e-3) / (np.maximum(probabilities, 1e-3) + others)
        factors = np.where(joined.actions & rules.PRESUME, chances, 1.0)
        return replace(joined.rows, weights=joined.rows.weights * factors)

    def reset_clock(self, time: float) -> None:
        """Go back to this time, from a later one that a wrong clock had given."""
        self.pending.reset_clock(time)
        self._time = min(self._time, time)
        self.feeds.note_records(0, time, self._time)
        self.feeds.restart()

    def note_chunk(self) -> None:
        """Take the latest delays into account. Only now, so that batching changes no weight."""
        self._delays = np.sort((delays := self.pending.delays)[:, DELAY_SECONDS])
        # Labels in random order find half of their rows presumed, and those in row order none.
        self._presumed_share = min(2.5 * delays[:, WAS_PRESUMED].sum() / max(len(delays), 1), 1.0)

    def save(self) -> None:
        self.pending.save()
        if self._is_history:
            self.feeds.restart()
        feeds = self.feeds.get_state()
        self._store["join"] = {
            "feeds": feeds,
            "time": self._time,
            "delays": self._delays,
            "overtaken": self._presumed_share,
        }

    def _note_time(self, rows: Rows) -> None:
        first, last = float(rows.times[0]), float(rows.times[-1])
        self._time = max(self._time, last)
        self.feeds.note_records(len(rows), first, self._time)
        if self.has_default:
            is_verdict = (rows.label_ids >= 0) & (rows.label_ids != self._classes.default)
            self.feeds.note_labels(ALL, int(np.count_nonzero(is_verdict)))

    def _note_labels(self, late: LateLabels) -> None:
        self.feeds.note_unknown(int(np.count_nonzero(late.labels == UNKNOWN)))
        is_verdict = (late.labels >= 0) & (late.labels != self._classes.default)
        for source, count in enumerate(np.bincount(late.sources[is_verdict]).tolist()):
            self.feeds.note_labels(self._sources[source], count)

    def _note_missing_ids(self, count: int) -> None:
        if count and self.waits:
            if not self.pending.row_outcomes["without_id"]:
                log.warning("Records without %r cannot get labels. See --id.", self._settings.id)
            self.pending.row_outcomes["without_id"] += count


@kernel
def _until_total(by_record: Ints, by_label: Ints, positions: Ints, room: int) -> tuple[int, int]:
    """How many records and labels come, in their merged order, until their sum reaches `room`."""
    records = labels = 0
    while room > 0 and (records < len(by_record) or labels < len(by_label)):
        if labels < len(by_label) and (positions[labels] <= records or records == len(by_record)):
            room, labels = room - by_label[labels], labels + 1
        else:
            room, records = room - by_record[records], records + 1
    return records, labels
