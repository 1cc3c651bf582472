"""A record's event time: the field that holds it, and a clock that wrong times do not move."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imbframe.compiled import Bools, Floats
from imbframe.engine.fields.batch import Batch, Records
from imbframe.engine.fields.rules import FieldRules
from imbframe.values.parser import Parser

DISORDER_SECONDS = 60.0  # by which a time may be ahead of those that follow it
LOOKAHEAD = 101  # those that follow it
_MISPLACED_SECONDS = 3600.0
_RISING = 0.9  # the share of a time field's values that are not before those of a little earlier


def time_field(
    records: list[dict[str, Any]], rules: FieldRules, parsers: Mapping[str, Parser]
) -> str | None:
    """The field that the settings name, or else the only timestamp that rises in these records."""
    if rules.settings.time:
        return rules.settings.time
    batch, timestamps = (
        Records(records),
        [name for name in parsers if parsers[name].kind == "timestamp"],
    )
    rising = [name for name in timestamps if _rises(parsers[name].seconds(batch.values(name)))]
    return rising[0] if len(rising) == 1 else None


def is_plausible(times: Floats) -> Bools:
    """Which times are not far ahead of those that follow them.

    A clock never goes back, so one wrong time would age every pending row.
    """
    if not (np.diff(times) < -DISORDER_SECONDS).any():
        return np.ones(len(times), bool)
    following = sliding_window_view(np.pad(times, (0, LOOKAHEAD), "edge")[1:], LOOKAHEAD)
    return times < np.median(following, axis=1) + DISORDER_SECONDS


class FileClock:
    """The time that a file has reached at each row, by one of its columns.

    Attributes:
        misplaced: How many rows have had a time far from their own, being out of order.
    """

    def __init__(self, name: str, parser: Parser) -> None:
        self.name, self._parser, self._time = name, parser, -np.inf
        self.misplaced = 0

    def times(self, batch: Batch, following: Batch | None) -> Floats:
        """Those of a batch. A row without a plausible time has that of the row before it."""
        parts = [batch, following[:LOOKAHEAD]] if following else [batch]
        seconds = np.concatenate([self._parser.seconds(part.values(self.name)) for part in parts])
        known = np.flatnonzero(~np.isnan(seconds))
        times = np.full(len(seconds), self._time)
        plausible = known[is_plausible(seconds[known])]
        times[plausible] = np.maximum(seconds[plausible], self._time)
        times = np.maximum.accumulate(times)
        times[times == -np.inf] = seconds[plausible[0]] if len(plausible) else 0.0
        self._time = times[len(batch) - 1]
        self.misplaced += int((np.abs(times - seconds)[: len(batch)] > _MISPLACED_SECONDS).sum())
        return times[: len(batch)]


def _rises(seconds: Floats) -> bool:
    known = seconds[~np.isnan(seconds)]
    lag = max(len(known) // 20, 1)
    if len(known) < max(_RISING * len(seconds), 2):
        return False
    return bool(known[-1] > known[0] and (known[lag:] >= known[:-lag]).mean() >= _RISING)
