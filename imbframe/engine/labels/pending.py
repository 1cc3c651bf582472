"""The state of the label join: rows that wait for labels, and labels that wait for rows."""

from collections import Counter, OrderedDict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.labels.id_index import DONE, FREE, PENDING, IdIndex, hash_ids, overdue
from imbframe.engine.labels.row_store import PagedRowStore, rows_per_page
from imbframe.engine.rows import Predictions, Rows, predictions_to_arrays
from imbframe.engine.settings import LateLabelSettings
from imbframe.engine.store import PAGE, PagedTable, Store
from imbframe.errors import UserError

LABEL_OUTCOMES = ("joined", "repeated", "corrected", "too_late", "early", "unsampled", "unmatched")
ROW_OUTCOMES = ("labelled", "defaulted", "expired", "replaced", "unsampled", "without_id")
_JOINED, _REPEATED, _CORRECTED, _TOO_LATE, _EARLY = range(5)
EARLY_LABELS = 100_000  # the most that wait for their records
_KEY_SPACE = 2**63


class Joined(NamedTuple):
    """Rows with their late labels. `is_correction` marks those released before with another."""

    rows: Rows
    is_correction: Bools


class PendingRows:
    """Holds predicted rows until their labels come, within bounds of age and count.

    Without a default class, a row is released as soon as its label comes. With one, every row is
    held until `max_age`. Otherwise positives that are reported early would be learned and scored
    weeks before the negatives of their day.

    Attributes:
        size: How many rows are pending.
        sample_rate: The share of new rows that are kept, chosen by id. Below 1 if not all fit.
        delays: The seconds from record to label of the latest joins.
    """

    def __init__(self, settings: LateLabelSettings, default: int, store: Store) -> None:
        self._settings, self._default, self._store = settings, default, store
        saved = store.get("waiting", {})
        # Spare slots keep the search for a free one short.
        capacity = max(settings.max_rows + settings.max_rows // 16, saved.get("capacity", 0))
        self._table = PagedTable(
            "waiting",
            key=np.zeros(capacity, np.int64),
            time=np.zeros(capacity),
            label=np.zeros(capacity, np.int16),
            state=np.zeros(capacity, np.int8),
        )
        self._index = IdIndex(self._table["key"], self._table["state"], saved.get("cursor", 0))
        self._oldest = np.full(-(-capacity // PAGE), np.inf)  # a lower bound of each page's times
        self._rows = PagedRowStore(store, saved["page_rows"]) if saved.get("page_rows") else None
        self.sample_rate = saved.get("rate", 1.0)
        self._rows_at_rate = saved.get("since_change", 0)  # kept since the sample rate changed
        self._synthetic = saved.get("anonymous", 0)
        self._early: OrderedDict[int, int] = OrderedDict(saved["early"].tolist() if saved else ())
        self.label_outcomes: Counter[str] = Counter()
        self.row_outcomes: Counter[str] = Counter()
        self.delays: Floats = np.empty(0)
        self.size = 0
        if saved:
            self._table.load(store)
            self._index.rebuild()
            self.size = int(np.count_nonzero(self._table["state"] == PENDING))
            self._oldest[:] = -np.inf

    @property
    def has_default_label(self) -> bool:
        """Whether labelled rows are held until `max_age` too, since there is a default class."""
        return self._default != NO_LABEL

    @property
    def early_labels(self) -> int:
        """How many labels wait for their records."""
        return len(self._early)

    def synthetic_keys(self, count: int) -> Ints:
        """Unique keys for rows without ids."""
        self._synthetic += count
        return hash_ids([f"\0{self._synthetic - n}" for n in range(count, 0, -1)])

    def add_rows(self, rows: Rows) -> Joined | None:
        """Hold rows. Returns any that are released at once, as their labels came first."""
        self._adjust_sample_rate(rows.keys)
        if not (kept := self._is_sampled(rows.keys)).all():
            self.row_outcomes["unsampled"] += int((~kept).sum())
            rows = rows[kept]
        if not rows:
            return None
        table, keys, times = self._table, rows.keys, rows.times
        slots, replaced = self._index.allocate(keys)
        # A record that is sent again must not lose the label that it has had meanwhile.
        keeps_label = replaced & (rows.label_ids == NO_LABEL)
        table["label"][slots[~keeps_label]], table["time"][slots] = (
            rows.label_ids[~keeps_label],
            times,
        )
        table.touch(slots)
        np.minimum.at(self._oldest, slots // PAGE, times)
        self.size += int((~replaced).sum())
        self.row_outcomes["replaced"] += int(replaced.sum())
        self._rows = self._rows or PagedRowStore(self._store, rows_per_page(rows.X.shape[1]))
        self._rows.write(slots, rows.to_arrays())

        if self._early and (found := [i for i, k in enumerate(keys.tolist()) if k in self._early]):
            labels = np.array([self._early[key] for key in keys[found].tolist()])
            for key in keys[found].tolist():
                self._early.pop(key, None)
            return self.add_labels(keys[found], labels, times[found])
        return None

    def add_labels(self, keys: Ints, labels: Ints, times: Floats) -> Joined | None:
        """Give labels to the rows with these keys. Returns any rows that this releases."""
        table, slots = self._table, self._index.find(keys)
        outcomes, released = _join(
            slots, labels, table["label"], table["state"], self.has_default_label
        )
        known = slots >= 0
        table.touch(slots[known])
        self._keep_early(keys[~known], labels[~known])
        for outcome, count in enumerate(np.bincount(outcomes[known]).tolist()):
            self.label_outcomes[LABEL_OUTCOMES[outcome]] += count
        if (joined := outcomes == _JOINED).any():
            delays = times[joined] - table["time"][slots[joined]]
            self.delays = np.concatenate([self.delays, delays])[-1000:]
        if not released.any():
            return None
        labelled = int((joined & released).sum())
        self.size -= labelled
        self.row_outcomes["labelled"] += labelled
        rows = self._read(slots[released], labels[released])
        return Joined(rows, outcomes[released] == _CORRECTED)

    def expire(self, watermark: float) -> Rows | None:
        """End the wait of rows that have reached `max_age`, oldest first.

        Returns about 4,096 of those that have a label, or None when none is left.
        """
        table, cutoff = self._table, watermark - self._settings.max_age
        while len(
            slots := overdue(table["time"], table["state"], self._oldest, PAGE, cutoff, 4096)
        ):
            slots = slots[np.argsort(table["time"][slots], kind="stable")]
            unlabelled = table["label"][slots] == NO_LABEL
            table["label"][slots[unlabelled]], table["state"][slots] = self._default, DONE
            table.touch(slots)
            self.size -= len(slots)
            self.row_outcomes["defaulted" if self.has_default_label else "expired"] += int(
                unlabelled.sum()
            )
            self.row_outcomes["labelled"] += int((~unlabelled).sum())
            if len(slots := slots[table["label"][slots] != NO_LABEL]):
                return self._read(slots, table["label"][slots])
        return None

    def set_predictions(self, keys: Ints, predictions: Predictions) -> None:
        """Store predictions for the rows with these keys."""
        known = (slots := self._index.find(keys)) >= 0
        if self._rows:
            self._rows.write(slots[known], predictions_to_arrays(predictions[known]))

    def save(self) -> None:
        self._table.save(self._store)
        if self._rows:
            self._rows.flush()
        early = np.empty((len(self._early), 2), np.int64)
        early[:, 0], early[:, 1] = list(self._early), list(self._early.values())
        self._store["waiting"] = {
            "capacity": len(self._table["key"]),
            "size": self.size,
            "page_rows": self._rows.page_rows if self._rows else None,
            "cursor": self._index.cursor,
            "rate": self.sample_rate,
            "since_change": self._rows_at_rate,
            "anonymous": self._synthetic,
            "early": early,
        }

    def _read(self, slots: Ints, labels: Ints) -> Rows:
        if self._rows is None:
            raise UserError("The state lists pending rows but does not hold them: it is damaged.")
        arrays = self._rows.read(slots) | {"label": labels, "key": self._table["key"][slots]}
        rows = Rows.from_arrays(arrays)
        rows.times = self._table["time"][slots]  # format 1 has them only here
        return rows

    def _is_sampled(self, keys: Ints) -> Bools:
        return keys <= int(self.sample_rate * _KEY_SPACE) - 1

    def _adjust_sample_rate(self, new_keys: Ints) -> None:
        """Subsample old and new rows alike if they would not fit, and less so as room returns.

        Dropping the oldest instead would lose each row just before its label came.
        """
        table, limit = self._table, self._settings.max_rows
        self._rows_at_rate += len(new_keys) * self.sample_rate
        if self.sample_rate < 1 and self.size < 0.7 * limit and self._rows_at_rate > limit / 10:
            self.sample_rate, self._rows_at_rate = min(1.1 * self.sample_rate, 1.0), 0
        while self.size + int(self._is_sampled(new_keys).sum()) > limit:
            self.sample_rate, self._rows_at_rate = 0.85 * self.sample_rate, 0
            dropped = np.flatnonzero((table["state"] == PENDING) & ~self._is_sampled(table["key"]))
            table["state"][dropped] = FREE
            table.touch(dropped)
            self._index.rebuild()
            self.size -= len(dropped)
            self.row_outcomes["unsampled"] += len(dropped)

    def _keep_early(self, keys: Ints, labels: Ints) -> None:
        sampled = self._is_sampled(keys)
        self.label_outcomes["unsampled"] += int((~sampled).sum())
        self.label_outcomes["early"] += int(sampled.sum())
        self._early.update(zip(keys[sampled].tolist(), labels[sampled].tolist(), strict=True))
        while len(self._early) > EARLY_LABELS:
            self._early.popitem(last=False)
            self.label_outcomes["unmatched"] += 1


@kernel
def _join(
    slots: Ints,
    labels: Ints,
    stored: NDArray[np.int16],
    states: NDArray[np.int8],
    has_default_label: bool,
) -> tuple[Ints, Bools]:
    """Apply labels to the `stored` ones in order: each one's outcome, and if it releases a row."""
    outcomes, released = np.full(len(slots), _EARLY), np.zeros(len(slots), np.bool_)
    for i, slot in enumerate(slots):
        if slot < 0:
            continue
        if stored[slot] == labels[i]:
            outcomes[i] = _REPEATED
        elif states[slot] == DONE and stored[slot] == NO_LABEL:
            outcomes[i] = _TOO_LATE
        else:
            released[i] = states[slot] == DONE or not has_default_label
            is_first = stored[slot] == NO_LABEL or (released[i] and states[slot] == PENDING)
            outcomes[i], stored[slot] = _JOINED if is_first else _CORRECTED, labels[i]
            states[slot] = DONE if released[i] else PENDING
    return outcomes, released
