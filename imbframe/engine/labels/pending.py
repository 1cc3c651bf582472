"""The state of the label join: recent records, some of which wait for their labels."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.labels import slots as rules
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.labels.early import EarlyLabels
from imbframe.engine.labels.id_index import IdIndex
from imbframe.engine.labels.row_store import PagedRowStore, rows_per_page
from imbframe.engine.labels.slots import DONE, FREE, LEARNED, PENDING, UNSTORED, Slots
from imbframe.engine.labels.thinning import KEY_SPACE, thin
from imbframe.engine.rows import Predictions, Rows, predictions_to_arrays
from imbframe.engine.store import PAGE, PagedTable, Store
from imbframe.errors import UserError

LABEL_OUTCOMES = (*rules.LABEL_OUTCOMES, "unsampled", "unmatched", "placeholder")
ROW_OUTCOMES = ("labelled", "defaulted", "expired", "unknown", "unsampled", "without_id")
_DELAYS = 1000  # of the latest joins, which are kept
_EXPIRED_AT_A_TIME = 4096


class Joined(NamedTuple):
    """Rows with their labels, in the order in which something is to be done with them.

    Attributes:
        actions: What that is, in the bits of `slots.py`.
        previous: The label id that a row had before, if any.
        ages: The seconds from its record to the label that was the cause.
    """

    rows: Rows
    actions: Ints
    previous: Ints
    ages: Floats


class PendingRows:
    """Remembers recent records by id, and holds unlabelled ones within bounds of age and count.

    Args:
        default: The label id of a row whose label does not come, or NO_LABEL. With one, labelled
            rows are held too, and all are scored when they expire.

    Attributes:
        size: How many rows are pending.
        sample_rate: The share of the older pending rows that are kept. Below 1 if not all fit.
        delays: Of the latest joins: the seconds and the records from a record to its label, and
            whether it had been presumed. With a default, only labels of other classes count.
        odds: The recent ratio of rows that expire with the default to others; negative if unknown.
    """

    def __init__(self, max_rows: int, default: int, store: Store) -> None:
        self._max_rows, self._default, self._store = max_rows, default, store
        saved = store.get("waiting", {})
        # Spare slots keep the search for a free one short.
        self.table = Slots.empty(max(max_rows + max_rows // 16, saved.get("capacity", 0)))
        self._pages = PagedTable("waiting", **self.table._asdict())
        self.index = IdIndex(self.table, saved.get("cursor", 0))
        # A lower bound of the pending times in each page.
        self._oldest = np.full(-(-len(self.table.key) // PAGE), -np.inf if saved else np.inf)
        self._rows = PagedRowStore(store, saved["page_rows"]) if saved.get("page_rows") else None
        self.early = EarlyLabels(saved.get("early"))
        self.sample_rate = saved.get("rate", 1.0)
        self.delays: Floats = saved.get("delays", np.empty((0, 3)))
        self._expired: Floats = saved.get("expired", np.zeros(2))  # with the default, and without
        self._newest, self._reused = saved.get("newest", 0), saved.get("reused", False)
        self.label_outcomes: Counter[str] = Counter()
        self.row_outcomes: Counter[str] = Counter()
        self.record_outcomes: Counter[str] = Counter()
        if saved:
            self._pages.load(store)
            self.index.rebuild()
        self.size = int(np.count_nonzero(self.table.state == PENDING)) if saved else 0

    @property
    def odds(self) -> float:
        return float(self._expired[0] / self._expired[1]) if self._expired[1] >= 10 else -1.0

    @property
    def room(self) -> int:
        """How many rows can be added before some must be dropped."""
        return max(self._max_rows - self.size, 1)

    def add_rows(self, rows: Rows, strata: Ints, is_stored: Bools) -> Joined:
        """Enter at most `room` records, with their inline labels and any that came early."""
        table, labels = self.table, rows.label_ids
        slots, is_new, displaced = self.index.enter(rows, strata)
        new, reused = slots[is_new], len(displaced)
        self._pages.touch(np.concatenate([new, displaced]))
        self.record_outcomes.update(repeated=len(slots) - len(new), reused_id=reused)
        self.size, self._newest = self.size + len(new), int(rows.numbers[-1])
        self._reused |= reused > 0
        table.flags[slots[is_new & ~is_stored]] = UNSTORED
        if (stored := is_new & is_stored).any():
            np.minimum.at(self._oldest, slots[stored] // PAGE, rows.times[stored])
            self._rows = self._rows or PagedRowStore(self._store, rows_per_page(rows.X.shape[1]))
            self._rows.write(slots[stored], (rows if stored.all() else rows[stored]).to_arrays())

        # Each row's inline label, then its early one.
        causes = np.flatnonzero(labels != NO_LABEL)
        given = np.column_stack([causes, labels[causes], np.full(len(causes), rules.INLINE)])
        if len(early := self.early.pop(rows.keys, rows.times if self._reused else None)):
            given = np.concatenate([given, early])
            given = given[np.argsort(given[:, 0], kind="stable")]
        causes, labels, ranks = np.ascontiguousarray(given.T)
        events = self._apply(slots[causes], labels, ranks, rows.times[causes])
        events[:, 4] = causes[events[:, 4]]
        if self._default == NO_LABEL:  # each event is of one of these rows
            is_whole = np.array_equal(events[:, 4], np.arange(len(rows)))
            own = replace(rows if is_whole else rows[events[:, 4]], label_ids=events[:, 2].copy())
            joined = Joined(own, events[:, 1], events[:, 3], np.zeros(len(own)))
        else:
            joined = self._joined(events, rows.times)
        self._keep_to_bound()
        return joined

    def add_labels(self, keys: Ints, labels: Ints, ranks: Ints, times: Floats) -> Joined | None:
        """Give labels to the latest rows with these keys, or keep them until those come."""
        slots = self.index.find(keys)
        if (is_early := slots < 0).any():
            unsampled = int(np.count_nonzero(keys[is_early] / KEY_SPACE >= self.sample_rate))
            dropped = self.early.add(
                keys[is_early], labels[is_early], ranks[is_early], times[is_early]
            )
            early = int(is_early.sum()) - unsampled
            self.label_outcomes.update(early=early, unsampled=unsampled, unmatched=dropped)
        events = self._apply(slots, labels, ranks, times)
        return self._joined(events, times) if len(events) else None

    def overdue(self, cutoff: float) -> Ints:
        """Some pending slots from that time or before, oldest first, which must be expired."""
        table = self.table
        slots = rules.overdue(
            table.time, table.state, self._oldest, PAGE, cutoff, _EXPIRED_AT_A_TIME
        )
        return slots[np.lexsort((table.number[slots], table.time[slots]))]

    def expire(self, slots: Ints, is_unknown: Bools) -> Joined | None:
        """End these rows' wait. One whose outcome `is_unknown` gets no default and no score."""
        table, has_label = self.table, self.table.label[slots] != NO_LABEL
        defaulted = slots[~has_label & ~is_unknown] if self._default != NO_LABEL else slots[:0]
        table.label[defaulted], table.rank[defaulted] = self._default, rules.DEFAULTED
        table.state[slots] = DONE
        self._pages.touch(slots)
        self.size, labelled = self.size - len(slots), int(has_label.sum())
        expired = len(slots) - labelled - len(defaulted)
        self.row_outcomes.update(labelled=labelled, defaulted=len(defaulted), expired=expired)
        self.sample_rate = 1.0 if self.size < self._max_rows / 2 else self.sample_rate
        if not len(slots := slots[(table.label[slots] != NO_LABEL) & ~is_unknown]):
            return None
        labels = table.label[slots]
        others = np.count_nonzero(labels != self._default)
        self._expired = self._expired * 0.5 ** (others / 200) + (len(slots) - others, others)
        actions = rules.SCORE | np.where(table.flags[slots] & LEARNED, 0, rules.LEARN)
        none = np.zeros(len(slots), np.int64)
        return self._joined(
            np.column_stack([slots, actions, labels, none + NO_LABEL, none]), np.zeros(1)
        )

    def turn_back(self, time: float) -> None:
        """Make rows from after this time as old as it, since a clock was wrong."""
        ahead = np.flatnonzero((self.table.state == PENDING) & (self.table.time > time))
        self.table.time[ahead], self._oldest[ahead // PAGE] = time, -np.inf
        self._pages.touch(ahead)

    def read(self, slots: Ints) -> Rows:
        """The stored rows in these slots, with their present labels."""
        if self._rows is None:
            raise UserError("The state lists pending rows but does not hold them: it is damaged.")
        table = self.table
        rows = Rows.from_arrays(
            self._rows.read(slots) | {"label": table.label[slots], "key": table.key[slots]}
        )
        return replace(rows, times=table.time[slots], weights=rows.weights * table.weight[slots])

    def set_predictions(self, keys: Ints, predictions: Predictions) -> None:
        """Store predictions for the rows with these keys."""
        known = (slots := self.index.find(keys)) >= 0
        if self._rows:
            self._rows.write(slots[known], predictions_to_arrays(predictions[known]))

    def save(self) -> None:
        self._pages.save(self._store)
        if self._rows:
            self._rows.flush()
        self._store["waiting"] = {
            "capacity": len(self.table.key),
            "size": self.size,
            "page_rows": self._rows.page_rows if self._rows else None,
            "cursor": self.index.cursor,
            "rate": self.sample_rate,
            "early": self.early.get_state(),
            "delays": self.delays,
            "expired": self._expired,
            "newest": self._newest,
            "reused": self._reused,
        }

    def _apply(self, slots: Ints, labels: Ints, ranks: Ints, times: Floats) -> Ints:
        """Change the table by these labels, count their outcomes, and return the events."""
        table, known = self.table, slots[slots >= 0]
        waiting = known[table.state[known] == PENDING]
        if (waiting[1:] <= waiting[:-1]).any():  # inline labels seldom need this sort
            waiting = np.unique(waiting)
        outcomes, events = rules.apply_labels(table, slots, labels, ranks, self._default, self.odds)
        self._pages.touch(np.concatenate([known, events[:, 0]]))
        ended = waiting[table.state[waiting] == DONE]
        self.size -= len(ended)
        is_late = (ranks != rules.INLINE) & (slots >= 0)
        if is_late.any():
            counts = np.bincount(outcomes[is_late]).tolist()
            self.label_outcomes.update(dict(zip(LABEL_OUTCOMES, counts, strict=False)))
            late = table.label[ended[table.rank[ended] != rules.INLINE]]
            self.row_outcomes.update(labelled=int((late >= 0).sum()), unknown=int((late < 0).sum()))
            at = np.flatnonzero(is_late & (outcomes == rules.JOINED) & (labels != self._default))
            seconds, records = (
                times[at] - table.time[slots[at]],
                self._newest - table.number[slots[at]],
            )
            delays = seconds, records, np.isin(at, events[events[:, 3] >= 0, 4])
            self.delays = np.concatenate([self.delays, np.column_stack(delays)])[-_DELAYS:]
        return events

    def _joined(self, events: Ints, times: Floats) -> Joined:
        events = events[self.table.flags[events[:, 0]] & UNSTORED == 0]
        slots, actions, labels, previous, causes = np.ascontiguousarray(events.T)
        rows = replace(self.read(slots), label_ids=labels) if len(slots) else Rows.empty()
        return Joined(rows, actions, previous, times[causes] - rows.times)

    def _keep_to_bound(self) -> None:
        if self.size > self._max_rows:
            delay = np.quantile(self.delays[:, 1], 0.95) if len(self.delays) else 0.0
            dropped, self.sample_rate = thin(self.table, self._max_rows, self.sample_rate, delay)
            self._pages.touch(np.flatnonzero(self.table.state == PENDING))
            self.table.state[dropped] = FREE
            self.index.rebuild()
            self.size -= len(dropped)
            self.row_outcomes["unsampled"] += len(dropped)


def forget_fingerprints(store: Store) -> None:
    """Make the saved rows that are done match no record, so that a replay of them is no repeat."""
    for number in range(-(-store.get("waiting", {}).get("capacity", 0) // PAGE)):
        if "fingerprint" in (page := store.get(name := f"waiting/{number}", {})):
            is_done, own = page["state"] == DONE, page["fingerprint"]
            store[name] = page | {"fingerprint": np.where(is_done, rules.UNMATCHABLE, own)}
