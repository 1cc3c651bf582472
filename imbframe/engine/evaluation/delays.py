"""When each label of a file is delivered: so many rows on, after a duration, or at its own time."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.batch import Batch
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.labels.join import EXPIRY_INTERVAL
from imbframe.engine.labels.messages import LateLabels
from imbframe.errors import UserError, excerpt
from imbframe.values.columns import listed
from imbframe.values.parser import Parser

# A label that is on its way. It is `due` at a position in the file or at a time, by its queue.
_LABEL = np.dtype([("due", "f8"), ("key", "i8"), ("label", "i8"), ("row", "i8"), ("time", "f8")])
Labels = NDArray[Any]


@dataclass(frozen=True)
class Delay:
    """How late the labels come. With none of these, each comes with its row.

    Attributes:
        rows: How many rows come between a row and its label.
        seconds: Instead of `rows`, the event time between them.
        column: The name and parser of a column of label times. The others are then for the rows
            that have no value in it.
    """

    rows: int | None = None
    seconds: float | None = None
    column: tuple[str, Parser] | None = None

    def __bool__(self) -> bool:
        return bool(self.rows) or self.is_timed

    @property
    def is_timed(self) -> bool:
        return self.seconds is not None or self.column is not None


class LabelSchedule:
    """Holds a file's labels back, and releases each before the first row that is later than it.

    A label that comes after `max_age` is dropped or, if there is a default label, held until the
    engine has given that, which it then corrects.

    Args:
        default: The id of the default label, or NO_LABEL.

    Attributes:
        dropped: How many labels came after `max_age`, without a default.
        premature: How many label times were before their rows' times.
        untimed: How many labels had no label time.
        longest: The longest time from a row to its label time, in seconds.
    """

    def __init__(self, delay: Delay, max_age: float, default: int) -> None:
        self._delay, self._max_age, self._default = delay, max_age, default
        self._by_position, self._by_time, self._corrections = _Queue(), _Queue(), _Queue()
        self._now = -np.inf
        self.dropped = self.premature = self.untimed = 0
        self.longest = 0.0

    def add(self, batch: Batch, start: int, keys: Ints, labels: Ints, times: Floats) -> None:
        """Take the labels of a batch that starts at the row `start`."""
        delay, held = self._delay, np.zeros(len(batch), _LABEL)
        held["key"], held["label"], held["time"] = keys, labels, times
        held["row"], held["due"] = start + np.arange(len(batch)), self._label_times(batch, start)
        held = held[labels != NO_LABEL]
        timed, others = held[~np.isnan(held["due"])], held[np.isnan(held["due"])]
        self.premature += int(np.count_nonzero(timed["due"] < timed["time"]))
        self.untimed += len(others)
        self.longest = (timed["due"] - timed["time"]).max(initial=self.longest)
        self._by_time.add(timed)
        if delay.seconds is not None:
            others["due"] = others["time"] + delay.seconds
            self._by_time.add(others)
        elif delay.rows is not None:
            others["due"] = others["row"] + delay.rows + 1
            self._by_position.add(others)
        elif len(untimed := others["row"][others["label"] != self._default]):
            raise UserError(
                f"Row {untimed[0]}, counting from 0, has a label but no label time. Say when such "
                "labels come, as in --delay 30d, or name their class as default in [late_labels]."
            )

    def arriving(self, start: int, times: Floats) -> LateLabels:
        """The labels that come among the rows from `start` on, which have these times."""
        stop, before = start + len(times), np.append(self._now, times)
        self._now = times[-1]
        counted, timed = self._by_position.pop(stop), self._by_time.pop(self._now)
        later_rows = start + np.searchsorted(times, timed["due"], "right")
        labels = np.concatenate([counted, timed])
        labels["due"][len(counted) :] = np.maximum(later_rows, timed["row"] + 1)
        now = before[labels["due"].astype(np.int64) - start]
        now[len(counted) :] = np.maximum(now[len(counted) :], timed["due"])
        is_late, is_next = now > labels["time"] + self._max_age, labels["due"] == stop
        self._by_position.add(labels[is_next & ~is_late])
        self._hold_or_drop(labels[is_late])

        is_ready, corrections = ~is_late & ~is_next, self._corrections.pop(stop)
        labels = np.concatenate([labels[is_ready], corrections])
        now = np.append(now[is_ready], before[corrections["due"].astype(np.int64) - start])
        order = np.lexsort((labels["row"], now, labels["due"]))
        return _messages(labels[order], now[order], labels["due"][order] - start)

    def remaining(self) -> tuple[LateLabels, LateLabels]:
        """At the end of the file: the labels that are within `max_age`, and the corrections."""
        counted, timed = self._by_position.pop(np.inf), self._by_time.pop(np.inf)
        labels = np.concatenate([counted, timed])
        now = np.append(np.full(len(counted), self._now), timed["due"])
        is_late = now > labels["time"] + self._max_age
        self._hold_or_drop(labels[is_late])
        timely, corrections = (
            _messages(own, np.full(len(own), self._now), np.zeros(len(own)))
            for own in (labels[~is_late], self._corrections.pop(np.inf, order="row"))
        )
        return timely, corrections

    def _hold_or_drop(self, late: Labels) -> None:
        """The engine gives defaults after every `EXPIRY_INTERVAL` rows."""
        if self._default == NO_LABEL:
            self.dropped += len(late)
        else:
            late["due"] = np.ceil(late["due"] / EXPIRY_INTERVAL) * EXPIRY_INTERVAL
            self._corrections.add(late)

    def _label_times(self, batch: Batch, start: int) -> Floats:
        if not self._delay.column:
            return np.full(len(batch), np.nan)
        name, parser = self._delay.column
        features, unreadable = parser.encode(values := batch.values(name))
        for row in unreadable:
            raise UserError(
                f"Row {start + row}, counting from 0, has the label time "
                f"{excerpt(str(listed(values)[row]))}, which is no timestamp. Correct it, or name "
                "another column with --label-time."
            )
        return features[-1]


class _Queue:
    """A priority queue of labels, as a few sorted runs that halve in length."""

    def __init__(self) -> None:
        self._runs: list[Labels] = []

    def add(self, labels: Labels) -> None:
        if len(labels):
            while self._runs and len(self._runs[-1]) <= 2 * len(labels):
                labels = np.concatenate([self._runs.pop(), labels])
            self._runs.append(labels[np.argsort(labels["due"], kind="stable")])

    def pop(self, limit: float, order: str = "due") -> Labels:
        """Remove those that are due before `limit`."""
        counts = [bisect_left(run["due"], limit) for run in self._runs]
        parts = [np.split(run, [count]) for run, count in zip(self._runs, counts, strict=True)]
        self._runs = [rest for _, rest in parts if len(rest)]
        due = np.concatenate([np.empty(0, _LABEL), *(first for first, _ in parts)])
        return due[np.lexsort((due["row"], due[order]))]


def _messages(labels: Labels, times: Floats, positions: Floats) -> LateLabels:
    keys, sources = labels["key"].copy(), np.zeros(len(labels), np.int64)
    return LateLabels(keys, labels["label"].copy(), sources, times, positions.astype(np.int64))
