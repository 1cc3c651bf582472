"""Records and changes of labels, merged into the events that feature builders are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.engine.labels.messages import LabelChanges
from imbframe.engine.rows import Rows
from imbframe.plugin.features import Events

Places = Mapping[str, Sequence[int]]  # each field's columns

_MINUTE, _HOUR, _DAY = 60.0, 3600.0, 86_400.0
# By the mean time between records that they suit at most.
_HALF_LIVES = {
    0.5: {"1m": _MINUTE, "1h": _HOUR, "1d": _DAY, "30d": 30 * _DAY},
    _HOUR: {"1h": _HOUR, "1d": _DAY, "7d": 7 * _DAY, "60d": 60 * _DAY},
    np.inf: {"1d": _DAY, "7d": 7 * _DAY, "60d": 60 * _DAY, "2y": 730 * _DAY},
}
_ROW_HALF_LIVES = {"100 rows": 1e2, "3k rows": 3e3, "50k rows": 5e4, "1M rows": 1e6}
_LONGEST_GAP = 50  # times the mean, past which a time is not taken at once


@dataclass
class EventClock:
    """Gives each record its event time, within bounds of the median of the last five.

    So a wild time moves nothing far, and a true jump is followed from its third record on.

    Attributes:
        source: Where the times come from. For a field, `name` is that.
        ahead, behind: The bounds.
        recent: The last five times.
    """

    source: Literal["field", "message", "rows"] = "rows"
    name: str | None = None
    ahead: float = 0.0
    behind: float = 0.0
    recent: list[float] = field(default_factory=list)

    def start(self, rows: Rows, places: Places) -> dict[str, float]:
        """Choose the bounds by a stream's first rows. Returns the half-lives that suit them."""
        times = np.sort(self.stated(rows, places))
        times = times[: np.count_nonzero(~np.isnan(times))]
        middle = times[len(times) // 10 : len(times) - len(times) // 10]
        gap = float(middle[-1] - middle[0]) / len(middle) if len(middle) else 0.0
        scales = next(own for most, own in _HALF_LIVES.items() if gap <= most)
        scales = _ROW_HALF_LIVES if self.source == "rows" else scales
        self.behind, self.recent = 0.8 * max(scales.values()), []
        self.ahead = min(max(_LONGEST_GAP * gap, min(scales.values())), self.behind / 8)
        return dict(scales)

    def stated(self, rows: Rows, places: Places) -> Floats:
        if self.name and self.name in places:
            return rows.X[:, places[self.name][-1]].copy()
        return rows.times if self.source == "message" else rows.numbers.astype(np.float64)

    def bounded(self, stated: Floats, is_past: Bools) -> tuple[Floats, Floats]:
        """The times within the bounds; and as they are, but with the present for missing ones.

        A time that `is_past`, as that of a label or a repeat, does not move the clock.
        """
        recent = np.array(self.recent or [np.nan] * 5)
        results = _bounded(stated, is_past, recent, self.ahead, self.behind)
        self.recent = recent.tolist()
        return results


def merge_events(
    rows: Rows,
    is_new: Bools,
    changes: LabelChanges | None,
    class_ids: Sequence[int],
    clock: EventClock,
    places: Places,
) -> Events:
    """The events of these records and changes, whose fields must have one layout.

    A correction becomes two events: one takes the old label back.
    """
    X, stated, ids = rows.X, clock.stated(rows, places), np.array(class_ids, np.int64)
    if changes is None:
        at, weights, classes = (
            np.arange(len(rows)),
            is_new.astype(np.float64),
            np.full(len(rows), -1),
        )
    else:
        labels = changes.rows.label_ids, changes.previous, changes.positions
        at, weights, classes = _interleave(rows.numbers, is_new, *labels, ids)
        stated = np.concatenate([stated, clock.stated(changes.rows, places)])[at]
        X = np.concatenate([X, changes.rows.X])
    is_label = at >= len(rows)
    return Events(
        *clock.bounded(stated, is_label | (weights == 0)), weights, is_label, classes, X, at, places
    )


@kernel
def _interleave(
    numbers: Ints, is_new: Bools, labels: Ints, previous: Ints, positions: Ints, class_ids: Ints
) -> tuple[Ints, Floats, Ints]:
    """Each event's index among the records and then the changes; its weight; and its class."""
    most = len(numbers) + 2 * len(labels)
    at, weights, classes = np.empty(most, np.int64), np.empty(most), np.full(most, -1)
    count = j = 0
    for i in range(len(numbers) + 1):
        while j < len(labels) and (i == len(numbers) or positions[j] <= numbers[i]):
            for label, weight in ((previous[j], -1.0), (labels[j], 1.0)):
                if label >= 0:
                    for code in range(len(class_ids)):
                        classes[count] = code if class_ids[code] == label else classes[count]
                    at[count], weights[count], count = len(numbers) + j, weight, count + 1
            j += 1
        if i < len(numbers):
            at[count], weights[count], count = i, is_new[i], count + 1
    return at[:count], weights[:count], classes[:count]


@kernel
def _bounded(
    stated: Floats, is_past: Bools, recent: Floats, ahead: float, behind: float
) -> tuple[Floats, Floats]:
    times, filled = np.empty(len(stated)), np.empty(len(stated))
    a, b, c, d, e = recent
    for i, time in enumerate(stated):
        if time == time and not is_past[i]:
            a, b, c, d, e = (b, c, d, e, time) if e == e else (time, time, time, time, time)
        low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
        now = max(min(low, high), min(max(low, high), e)) if e == e else 0.0
        filled[i] = time if time == time else now
        times[i] = min(max(filled[i], now - behind), now + ahead)
    recent[0], recent[1], recent[2], recent[3], recent[4] = a, b, c, d, e
    return times, filled
