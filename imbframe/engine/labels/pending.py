"""Rows that wait for their labels, and what becomes of each row and each label."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Floats, Ints, kernel
from imbframe.engine.labels import id_index as index
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.labels.id_index import DONE, FREE, WAITING
from imbframe.engine.labels.row_store import PagedRowStore, rows_per_page
from imbframe.engine.rows import Rows, take
from imbframe.engine.settings import LateLabelSettings
from imbframe.engine.store import PAGE, PagedTable, Store
from imbframe.errors import UserError

LABEL_OUTCOMES = ("joined", "repeated", "corrected", "too_late", "early", "unsampled", "unmatched")
ROW_OUTCOMES = ("labelled", "defaulted", "expired", "replaced", "unsampled", "without_id")
_JOINED, _REPEATED, _CORRECTED, _TOO_LATE, _EARLY = range(5)
EARLY_LABELS = 100_000  # the most that wait for their records
_KEYS = 2**63


class Waiting:
    """Joins labels to rows by id, within bounds of age and count.

    Without a default class, a row is released as soon as its label comes. With one, every row is
    held to its full age: positives that are reported early would else be learned and scored weeks
    before the negatives of their day.

    Attributes:
        rate: The share of new rows that are kept, chosen by id.
        delays: The seconds from record to label of the latest joins.
    """

    def __init__(self, settings: LateLabelSettings, default: int, store: Store) -> None:
        self._settings, self._default, self._store = settings, default, store
        saved = store.get("waiting", {})
        # A little room to spare keeps the search for a free slot short.
        capacity = max(settings.max_rows + settings.max_rows // 16, saved.get("capacity", 0))
        self._table = PagedTable(
            "waiting",
            key=np.zeros(capacity, np.int64),
            time=np.zeros(capacity),
            label=np.zeros(capacity, np.int16),
            state=np.zeros(capacity, np.int8),
        )
        self._heads, self._links = np.zeros(capacity, np.int32), np.zeros(capacity, np.int32)
        self._oldest = np.full(-(-capacity // PAGE), np.inf)
        self._shelf = PagedRowStore(store, saved["page_rows"]) if saved.get("page_rows") else None
        self._cursor, self.rate = saved.get("cursor", 0), saved.get("rate", 1.0)
        self._since_change = saved.get("since_change", 0)
        self._anonymous = saved.get("anonymous", 0)
        self._early: OrderedDict[int, int] = OrderedDict(saved["early"].tolist() if saved else ())
        self.label_outcomes: Counter[str] = Counter()
        self.row_outcomes: Counter[str] = Counter()
        self.delays: Floats = np.empty(0)
        self.size = 0
        if saved:
            self._table.load(store)
            index.rebuild(*self._index, self._table["state"])
            self.size = int(np.count_nonzero(self._table["state"] == WAITING))
            self._oldest[:] = -np.inf

    @property
    def holds_all(self) -> bool:
        return self._default != NO_LABEL

    @property
    def early(self) -> int:
        return len(self._early)

    def spare_keys(self, count: int) -> Ints:
        """Keys for rows without ids."""
        self._anonymous += count
        return index.hash_ids([f"\0{self._anonymous - n}" for n in range(count, 0, -1)])

    def add(self, rows: Rows, times: Floats) -> Iterator[Rows]:
        """Take answered rows. Yields those whose labels had come before them."""
        self._adjust_rate(rows["key"])
        if not (kept := self._sampled(rows["key"])).all():
            self.row_outcomes["unsampled"] += int((~kept).sum())
            rows, times = take(rows, kept), times[kept]
        if not len(times):
            return
        table, keys = self._table, rows["key"]
        slots, replaced, self._cursor = index.allocate(
            *self._index, table["state"], self._cursor, keys
        )
        # A record that is sent again must not lose the label that it has had meanwhile.
        unlabelled = replaced & (rows["label"] == NO_LABEL)
        table["label"][slots[~unlabelled]], table["time"][slots] = rows["label"][~unlabelled], times
        table.touch(slots)
        np.minimum.at(self._oldest, slots // PAGE, times)
        self.size += int((~replaced).sum())
        self.row_outcomes["replaced"] += int(replaced.sum())
        self._shelf = self._shelf or PagedRowStore(self._store, rows_per_page(rows["x"].shape[1]))
        self._shelf.write(slots, {name: a for name, a in rows.items() if a.ndim == 2})

        if self._early and (found := [i for i, k in enumerate(keys.tolist()) if k in self._early]):
            labels = np.array([self._early[key] for key in keys[found].tolist()])
            for key in keys[found].tolist():
                self._early.pop(key, None)
            yield from self.label(keys[found], labels, times[found])

    def label(self, keys: Ints, labels: Ints, times: Floats) -> Iterator[Rows]:
        """Take labels. Yields the rows that they release; "corrected" marks a second release."""
        table = self._table
        slots = index.find(*self._index, keys)
        outcomes, released = _join(slots, labels, table["label"], table["state"], self.holds_all)
        known = slots >= 0
        table.touch(slots[known])
        self._keep_early(keys[~known], labels[~known])
        for outcome, count in enumerate(np.bincount(outcomes[known]).tolist()):
            self.label_outcomes[LABEL_OUTCOMES[outcome]] += count
        if (joined := outcomes == _JOINED).any():
            delays = times[joined] - table["time"][slots[joined]]
            self.delays = np.concatenate([self.delays, delays])[-1000:]
        if released.any():
            first = int((joined & released).sum())
            self.size -= first
            self.row_outcomes["labelled"] += first
            rows = self._rows(slots[released], labels[released])
            yield rows | {"corrected": outcomes[released] == _CORRECTED}

    def expire(self, now: float) -> Iterator[Rows]:
        """End the wait of rows that are of full age at `now`. Yields those that have a class."""
        table, horizon = self._table, now - self._settings.max_age
        while len(
            slots := index.overdue(table["time"], table["state"], self._oldest, PAGE, horizon, 4096)
        ):
            slots = slots[np.argsort(table["time"][slots], kind="stable")]
            unlabelled = table["label"][slots] == NO_LABEL
            table["label"][slots[unlabelled]], table["state"][slots] = self._default, DONE
            table.touch(slots)
            self.size -= len(slots)
            self.row_outcomes["defaulted" if self.holds_all else "expired"] += int(unlabelled.sum())
            self.row_outcomes["labelled"] += int((~unlabelled).sum())
            if len(slots := slots[table["label"][slots] != NO_LABEL]):
                yield self._rows(slots, table["label"][slots].astype(np.int64))

    def annotate(self, keys: Ints, column: str, values: Floats) -> None:
        """Record what a challenger has said of these rows."""
        slots = index.find(*self._index, keys)
        if self._shelf:
            self._shelf.write(slots[slots >= 0], {column: values[slots >= 0]})

    def save(self) -> None:
        self._table.save(self._store)
        if self._shelf:
            self._shelf.flush()
        early = np.empty((len(self._early), 2), np.int64)
        early[:, 0], early[:, 1] = list(self._early), list(self._early.values())
        self._store["waiting"] = {
            "capacity": len(self._links),
            "size": self.size,
            "page_rows": self._shelf.page_rows if self._shelf else None,
            "cursor": self._cursor,
            "rate": self.rate,
            "since_change": self._since_change,
            "anonymous": self._anonymous,
            "early": early,
        }

    @property
    def _index(self) -> tuple[Any, Any, Ints]:
        return self._heads, self._links, self._table["key"]

    def _rows(self, slots: Ints, labels: Ints) -> Rows:
        if self._shelf is None:
            raise UserError("The state lists waiting rows but does not hold them: it is damaged.")
        return self._shelf.read(slots) | {"label": labels, "key": self._table["key"][slots]}

    def _sampled(self, keys: Ints) -> NDArray[np.bool_]:
        return keys <= int(self.rate * _KEYS) - 1

    def _adjust_rate(self, new: Ints) -> None:
        """Thin old and new rows alike when these would not fit, and thicken again as room returns.

        Dropping the oldest instead would lose each row just before its label came.
        """
        table, limit = self._table, self._settings.max_rows
        self._since_change += len(new) * self.rate
        if self.rate < 1 and self.size < 0.7 * limit and self._since_change > limit / 10:
            self.rate, self._since_change = min(1.1 * self.rate, 1.0), 0
        while self.size + int(self._sampled(new).sum()) > limit:
            self.rate, self._since_change = 0.85 * self.rate, 0
            dropped = np.flatnonzero((table["state"] == WAITING) & ~self._sampled(table["key"]))
            table["state"][dropped] = FREE
            table.touch(dropped)
            index.rebuild(*self._index, table["state"])
            self.size -= len(dropped)
            self.row_outcomes["unsampled"] += len(dropped)

    def _keep_early(self, keys: Ints, labels: Ints) -> None:
        sampled = self._sampled(keys)
        self.label_outcomes["unsampled"] += int((~sampled).sum())
        self.label_outcomes["early"] += int(sampled.sum())
        self._early.update(zip(keys[sampled].tolist(), labels[sampled].tolist(), strict=True))
        while len(self._early) > EARLY_LABELS:
            self._early.popitem(last=False)
            self.label_outcomes["unmatched"] += 1


@kernel
def _join(
    slots: Ints, labels: Ints, held: NDArray[np.int16], states: NDArray[np.int8], holds_all: bool
) -> tuple[Ints, NDArray[np.bool_]]:
    """Apply the labels in order: each one's outcome, and whether it releases its row."""
    outcomes, released = np.full(len(slots), _EARLY), np.zeros(len(slots), np.bool_)
    for i, slot in enumerate(slots):
        if slot < 0:
            continue
        if held[slot] == labels[i]:
            outcomes[i] = _REPEATED
        elif states[slot] == DONE and held[slot] == NO_LABEL:
            outcomes[i] = _TOO_LATE
        else:
            released[i] = states[slot] == DONE or not holds_all
            first = held[slot] == NO_LABEL or (released[i] and states[slot] == WAITING)
            outcomes[i], held[slot] = _JOINED if first else _CORRECTED, labels[i]
            states[slot] = DONE if released[i] else WAITING
    return outcomes, released
