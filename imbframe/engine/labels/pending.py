"""The state of the label join: recent records, some of which wait for their labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.labels import slots as rules
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.labels.early import EarlyLabels
from imbframe.engine.labels.id_index import IdIndex
from imbframe.engine.labels.messages import LabelChanges, LateLabels
from imbframe.engine.labels.row_store import PagedRowStore, rows_per_page
from imbframe.engine.labels.slots import DONE, FREE, LEARNED, PENDING, UNSTORED, Slots
from imbframe.engine.labels.thinning import KEY_SPACE, thin
from imbframe.engine.rows import Predictions, Rows, predictions_to_arrays
from imbframe.engine.store import PAGE, PagedTable, Store
from imbframe.errors import UserError

LABEL_OUTCOMES = (*rules.LABEL_OUTCOMES, "unsampled", "unmatched", "placeholder")
ROW_OUTCOMES = ("labelled", "defaulted", "expired", "unknown", "unsampled", "without_id")
_SLOT, _PREVIOUS, _CAUSE = 0, 3, 4  # columns of the events
DELAY_SECONDS, DELAY_RECORDS, WAS_PRESUMED = range(3)  # columns of `PendingRows.delays`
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


class _Labels(NamedTuple):
    """Labels for slots. A cause is the index of a row or, past those, of a late label."""

    slots: Ints
    labels: Ints
    ranks: Ints
    positions: Ints
    causes: Ints

    @classmethod
    def merged(cls, parts: list[_Labels]) -> _Labels:
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.concatenate([part.positions for part in parts]), kind="stable")
        return cls._make(np.concatenate(own)[order] for own in zip(*parts, strict=True))


class AppliedBatch(NamedTuple):
    """What `PendingRows.enter` has done with some rows and labels.

    Attributes:
        is_new: Which rows are no repeats.
        events: As from `apply_labels`.
        times: Those of the rows, then those of the late labels.
        previous: For each of `labels`, the label that its row had.
        is_change: Which of `labels` have taken effect.
    """

    slots: Ints
    is_new: Bools
    is_stored: Bools
    events: Ints
    times: Floats
    labels: _Labels
    previous: Ints
    is_change: Bools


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
        self._reused: bool = saved.get("reused", False)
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

    def enter(self, rows: Rows, late: LateLabels, is_stored: Bools) -> AppliedBatch:
        """Enter at most `room` records, and apply their labels and these late ones, in order.

        A late label's source is its rank. `complete` must follow, once the rows are predicted.
        """
        table, earlier = self.table, self.index.find(late.keys)
        slots, is_new, displaced = self.index.enter(rows)
        new, reused = slots[is_new], len(displaced)
        self._pages.touch(np.concatenate([new, displaced]))
        self.record_outcomes.update(repeated=len(slots) - len(new), reused_id=reused)
        self.size, self._reused = self.size + len(new), self._reused or reused > 0
        table.flags[slots[is_new & ~is_stored]] = UNSTORED
        targets = self._targets(late, earlier, rows, slots)
        self._keep_early(late[targets < 0])

        # Each row's inline label, then its early one, then the late ones before the next row.
        causes = np.flatnonzero(rows.label_ids != NO_LABEL)
        labels, ranks = rows.label_ids[causes], np.full(len(causes), rules.INLINE)
        own = _Labels(slots[causes], labels, ranks, rows.numbers[causes] + 1, causes)
        parts = [own] if len(causes) or not late else []
        if len(early := self.early.pop(rows.keys, rows.times if self._reused else None)):
            causes, labels, ranks = np.ascontiguousarray(early.T)
            parts.append(_Labels(slots[causes], labels, ranks, rows.numbers[causes] + 1, causes))
        if late:
            causes = len(rows) + np.arange(len(late))
            parts.append(_Labels(targets, late.labels, late.sources, late.positions, causes))
        given, times = _Labels.merged(parts), np.concatenate([rows.times, late.times])
        outcomes, olds, events = self._apply(given, times[given.causes])
        events[:, _CAUSE] = given.causes[events[:, _CAUSE]]
        is_change = (outcomes == rules.JOINED) | (outcomes == rules.CORRECTED)
        return AppliedBatch(
            slots, is_new, is_stored & is_new, events, times, given, olds, is_change
        )

    def changes(self, entry: AppliedBatch, rows: Rows) -> LabelChanges:
        """Those that `enter` has made."""
        slots, labels, _, positions, causes = (own[entry.is_change] for own in entry.labels)
        places = np.searchsorted(rows.numbers, self.table.number[slots])
        is_earlier = self.table.number[slots] < (rows.numbers[0] if rows else np.inf)
        places = np.where(causes < len(rows), causes, np.where(is_earlier, -1, places))
        is_known = (places >= 0) | (self.table.flags[slots] & UNSTORED == 0)
        changed = self._at_hand_or_read(rows, places[is_known], slots[is_known], ("x", "metadata"))
        previous = entry.previous[entry.is_change][is_known]
        return LabelChanges(
            replace(changed, label_ids=labels[is_known]), previous, positions[is_known]
        )

    def complete(self, entry: AppliedBatch, rows: Rows, strata: Ints) -> Joined:
        """Store the rows that were entered. Returns those that are to be scored or learned now."""
        slots, stored = entry.slots, entry.is_stored
        self.table.stratum[slots[entry.is_new]] = strata[entry.is_new]
        if stored.any():
            np.minimum.at(self._oldest, slots[stored] // PAGE, rows.times[stored])
            width = rows.X.shape[1] + rows.derived.shape[1] // 2  # in doubles
            self._rows = self._rows or PagedRowStore(self._store, rows_per_page(width))
            self._rows.write(slots[stored], (rows if stored.all() else rows[stored]).to_arrays())
        # Without a default, an event that a row's own label causes is of that row.
        causes = entry.events[:, _CAUSE]
        places = np.where((causes < len(rows)) & (self._default == NO_LABEL), causes, -1)
        joined = self._joined(entry.events, entry.times, rows, places)
        self._keep_to_bound()
        return joined

    def release(self, slots: Ints) -> None:
        """End the wait of rows that no label can come for. They are only remembered."""
        slots = np.unique(slots[(slots >= 0) & (self.table.state[slots] == PENDING)])
        self.table.state[slots], self.size = DONE, self.size - len(slots)

    def overdue(self, cutoff: float) -> Ints:
        """Some pending slots from that time or before, oldest first, which must be expired."""
        table = self.table
        slots = rules.overdue(
            table.time, table.state, self._oldest, PAGE, cutoff, _EXPIRED_AT_A_TIME
        )
        return slots[np.lexsort((table.number[slots], table.time[slots]))]

    def expire(self, slots: Ints, is_unknown: Bools) -> tuple[Joined, Bools] | None:
        """End these rows' wait. One whose outcome `is_unknown` gets no default and no score.

        Returns the rows that have a label, and which of those have only now got the default.
        """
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
        events = np.column_stack([slots, actions, labels, none + NO_LABEL, none])
        joined = self._joined(events, np.zeros(1), Rows.empty(), none - 1)
        return joined, table.rank[slots[table.flags[slots] & UNSTORED == 0]] == rules.DEFAULTED

    def reset_clock(self, time: float) -> None:
        """Make rows from after this time as old as it, since a clock was wrong."""
        ahead = np.flatnonzero((self.table.state == PENDING) & (self.table.time > time))
        self.table.time[ahead], self._oldest[ahead // PAGE] = time, -np.inf
        self._pages.touch(ahead)

    def read(self, slots: Ints, names: Sequence[str] = ()) -> Rows:
        """The stored rows in these slots, with their present labels; or just the arrays named."""
        if self._rows is None:
            raise UserError("The state lists pending rows but does not hold them: it is damaged.")
        table = self.table
        rows = Rows.from_arrays(
            self._rows.read(slots, names) | {"label": table.label[slots], "key": table.key[slots]}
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
            "reused": self._reused,
        }

    def _targets(self, late: LateLabels, earlier: Ints, rows: Rows, slots: Ints) -> Ints:
        """The slot of the last row with each label's key before that label, or −1.

        `earlier` holds those from before `rows` were entered, in `slots`.
        """
        if not (late and rows):
            return earlier
        numbers, targets = self.table.number, self.index.find(late.keys)
        for at in np.flatnonzero((targets >= 0) & (numbers[targets] >= late.positions)).tolist():
            before = slots[(rows.keys == late.keys[at]) & (rows.numbers < late.positions[at])]
            is_kept = earlier[at] >= 0 and numbers[earlier[at]] < rows.numbers[0]
            targets[at] = before[-1] if len(before) else earlier[at] if is_kept else -1
        return targets

    def _keep_early(self, late: LateLabels) -> None:
        if late:
            unsampled = int(np.count_nonzero(late.keys / KEY_SPACE >= self.sample_rate))
            dropped = self.early.add(late.keys, late.labels, late.sources, late.times)
            early = len(late) - unsampled
            self.label_outcomes.update(early=early, unsampled=unsampled, unmatched=dropped)

    def _apply(self, given: _Labels, times: Floats) -> tuple[Ints, Ints, Ints]:
        """Change the table by `apply_labels`, count the outcomes, and return its results."""
        slots, labels, ranks, positions, _ = given
        table, known = self.table, slots[slots >= 0]
        waiting = known[table.state[known] == PENDING]
        if (waiting[1:] <= waiting[:-1]).any():  # inline labels seldom need this sort
            waiting = np.unique(waiting)
        outcomes, olds, events = rules.apply_labels(
            table, slots, labels, ranks, self._default, self.odds
        )
        self._pages.touch(np.concatenate([known, events[:, _SLOT]]))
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
                positions[at] - 1 - table.number[slots[at]],
            )
            delays = seconds, records, np.isin(at, events[events[:, _PREVIOUS] >= 0, _CAUSE])
            self.delays = np.concatenate([self.delays, np.column_stack(delays)])[-_DELAYS:]
        return outcomes, olds, events

    def _joined(self, events: Ints, times: Floats, rows: Rows, places: Ints) -> Joined:
        """The events' rows: those at `places` among `rows`, or where that is −1, stored ones."""
        if not (
            is_known := (places >= 0) | (self.table.flags[events[:, _SLOT]] & UNSTORED == 0)
        ).all():
            events, places = events[is_known], places[is_known]
        slots, actions, labels, previous, causes = np.ascontiguousarray(events.T)
        own = replace(self._at_hand_or_read(rows, places, slots), label_ids=labels)
        return Joined(own, actions, previous, times[causes] - own.times)

    def _at_hand_or_read(
        self, rows: Rows, places: Ints, slots: Ints, names: Sequence[str] = ()
    ) -> Rows:
        if (is_at_hand := places >= 0).all():
            return rows if np.array_equal(places, np.arange(len(rows))) else rows[places]
        stored = self.read(slots[~is_at_hand], names)
        if not is_at_hand.any():
            return stored
        order = np.where(is_at_hand, places, len(rows) + np.cumsum(~is_at_hand) - 1)
        return Rows.concatenate([rows, stored])[order]

    def _keep_to_bound(self) -> None:
        if self.size > self._max_rows:
            delay = np.quantile(self.delays[:, DELAY_RECORDS], 0.95) if len(self.delays) else 0.0
            dropped, self.sample_rate = thin(self.table, self._max_rows, self.sample_rate, delay)
            self._pages.touch(np.flatnonzero(self.table.state == PENDING))
            self.table.state[dropped] = FREE
            self.index.rebuild()
            self.size -= len(dropped)
            self.row_outcomes["unsampled"] += len(dropped)
