"""Exact sliding windows, which users declare.

Each entity's records form a linked list in a ring buffer. A node also summarises a span of earlier
ones, with the skew-binary lengths of Myers's random-access stack. So a window takes O(log n) steps
however hot its key, a late record needs no reordering, and no node changes once it is written.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from imbframe.compiled import Floats, kernel
from imbframe.engine.features.phrases import sentence
from imbframe.engine.settings import Window
from imbframe.plugin.features import (
    EACH_RECORD,
    WHOLE_STREAM,
    Events,
    FeatureGroup,
    Key,
    Profiles,
    Stream,
    Wording,
)

log = logging.getLogger(__name__)

# A pointer is a slot and its generation, which counts its writes. Generation 0 points nowhere.
_NODE = np.dtype(
    [
        ("generation", "i4"),
        ("length", "i4"),  # of its span
        ("generations", "i4", 2),  # of the previous node, and of the one before its span
        ("slots", "i4", 2),
        ("latest", "f8", 2),  # the highest time at each of those two nodes, or before
        ("time", "f8"),
        ("value", "f8"),
        ("span", "f8", 6),  # a summary, then the lowest and the highest time
    ]
)
_HEAD = np.dtype([("generation", "i4"), ("slot", "i4"), ("latest", "f8")])
Summary = tuple[float, float, float, float]  # a count, a sum, the lowest and the highest value
_EMPTY = (0.0, 0.0, np.inf, -np.inf)


class Windows:
    """The exact windows of `features.windows`."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        keys = {*stream.entities, *stream.categories, *stream.numbers, None}
        shared: defaultdict[tuple[Any, ...], list[Window]] = defaultdict(list)
        for window in map(Window.parse, stream.windows):
            if window.key in keys and window.field in (*stream.numbers, None):
                shared[window.field, window.key].append(window)
        horizon = max(stream.half_lives.values())
        for (field, key), windows in shared.items():
            by: Key = (key,) if key else WHOLE_STREAM
            names, state = [window.name for window in windows], {by: _HEAD, EACH_RECORD: _NODE}
            fields, aspect = (
                tuple(filter(None, (key, field))),
                f"recent {field}" if field else "activity",
            )
            wordings = {name: Wording(fields, sentence(f"{name} is"), aspect) for name in names}
            yield FeatureGroup(
                names,
                partial(_windows, field, windows, horizon),
                state,
                use="always",
                wordings=wordings,
            )


def _windows(
    field: str | None, windows: list[Window], horizon: float, events: Events, *profiles: Profiles
) -> Floats:
    """`horizon` is how far ahead of the stream a record can be, and still keep a search going."""
    values = events.values(field) if field else np.zeros(len(events))
    lengths = sorted({window.seconds for window in windows})
    records = events.stated_times, events.times + horizon, values, events.weights
    summaries = _update(records, profiles[0], profiles[1], np.array(lengths))
    if np.isnan(summaries[0]).any():
        _warn_of_bound(windows[-1].name)
    counts, sums, lowest, highest = summaries
    sums[counts == 0] = np.nan  # as in SQL
    found = {"count": counts, "sum": sums, "mean": sums / counts, "min": lowest, "max": highest}
    return np.column_stack([found[w.aggregate][:, lengths.index(w.seconds)] for w in windows])


@cache
def _warn_of_bound(name: str) -> None:
    log.warning("Some values of %r are missing: raise features.max_window_records.", name)


@kernel
def _update(
    records: tuple[Floats, Floats, Floats, Floats], heads: Profiles, ring: Profiles, lengths: Floats
) -> Floats:
    """(4, records, lengths): the summary of each window that ends with each record."""
    times, horizons, values, weights = records
    out = np.empty((4, len(times), len(lengths)))
    for i, time in enumerate(times):
        head = heads.table[heads.slots[i]]
        if weights[i]:
            _append(ring.table, ring.slots[i], head, time, values[i])
            head.latest = min(head.latest, horizons[i])
        for k, length in enumerate(lengths):
            summary = _summarise(ring.table, head, time - length, time)
            out[0, i, k], out[1, i, k], out[2, i, k], out[3, i, k] = summary
    return out


@kernel
def _merged(a: Summary, b: Any) -> Summary:
    return a[0] + b[0], a[1] + b[1], min(a[2], b[2]), max(a[3], b[3])


@kernel
def _of_value(value: float) -> Summary:
    return (1.0, value, value, value) if value == value else _EMPTY


@kernel
def _append(nodes: Any, slot: int, head: Any, time: float, value: float) -> None:
    node = nodes[slot]
    node.generation, node.length, node.time, node.value = node.generation + 1, 1, time, value
    for k in range(2):
        node.generations[k], node.slots[k] = head.generation, head.slot
        node.latest[k] = head.latest if head.generation else -np.inf
    summary, first, last = _of_value(value), time, time
    previous = nodes[head.slot]
    before = nodes[previous.slots[1]]
    is_linked = previous.generation == head.generation and previous.generations[1] > 0
    is_linked &= before.generation == previous.generations[1]
    if is_linked and before.length == previous.length:  # two spans of one length become one
        for part in (previous, before):
            summary = _merged(summary, part.span)
            first, last = min(first, part.span[4]), max(last, part.span[5])
        node.generations[1], node.slots[1] = before.generations[1], before.slots[1]
        node.latest[1], node.length = before.latest[1], 2 * previous.length + 1
    for k in range(4):
        node.span[k] = summary[k]
    node.span[4], node.span[5] = first, last
    head.generation, head.slot, head.latest = node.generation, slot, max(node.latest[0], time)


@kernel
def _summarise(nodes: Any, head: Any, start: float, end: float) -> Summary:
    """That of an entity's records from `start` to `end`; NaN if some have been overwritten."""
    summary, generation, slot, latest = _EMPTY, head.generation, head.slot, np.inf
    while generation and latest >= start:
        node = nodes[slot]
        if node.generation != generation:
            return np.nan, np.nan, np.nan, np.nan
        is_inside = start <= node.span[4] and node.span[5] <= end
        skips_span = int(is_inside or node.span[5] < start or node.span[4] > end)
        if is_inside:
            summary = _merged(summary, node.span)
        elif start <= node.time <= end:
            summary = _merged(summary, _of_value(node.value))
        generation, slot = node.generations[skips_span], node.slots[skips_span]
        latest = node.latest[skips_span]
    return summary
