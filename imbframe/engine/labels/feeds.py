"""The detection of a feed of labels that has fallen silent."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf, log
from typing import Any, NamedTuple

import msgspec
import numpy as np

from imbframe.compiled import Bools, Floats

logger = logging.getLogger(__name__)

ALL = "all"  # the name of all sources together
_SILENT_RATE, _ALARM = 0.2, 12.0  # a share of the usual rate, and the evidence for it in nats
_FEWEST_LABELS, _FEWEST_RECORDS = 20, 1000  # from which a rate is known
_MADE_UP = 0.8  # the share of the labels that were due, with which a backlog counts as delivered
_LOST = 0.3  # the chance that a row's label was lost, from which it gets no default
_BLOCKED = 10  # the most rows of unknown outcome that count beside each label
_OUTAGES = 16


class FeedProgress(NamedTuple):
    """A feed's progress. `unknown` counts the rows whose outcome will never be known."""

    records: float = 0
    seconds: float = 0
    labels: float = 0
    unknown: float = 0

    def since(self, earlier: FeedProgress) -> FeedProgress:
        return FeedProgress(
            *(max(own - other, 0) for own, other in zip(self, earlier, strict=True))
        )


@dataclass
class _Feed:
    """One source's usual rate, and Page's test for a fall in it.

    Attributes:
        usual: Decaying totals.
        normal: The last point up to which labels came as usual.
        probe: While it is silent, the point since which they may have been back.
        gap: The most records that usually pass without labels, as between daily files.
    """

    normal: FeedProgress
    labels: int = 0
    usual: FeedProgress = field(default_factory=FeedProgress)
    probe: FeedProgress | None = None
    gap: float = 0.0

    def expected(self, span: FeedProgress) -> float:
        """By records or by time, whichever is fewer: labels lag behind a surge of records."""
        usual = self.usual
        by_time = span.seconds / usual.seconds if usual.seconds else inf
        return usual.labels * min(span.records / max(usual.records, 1), by_time)

    def evidence(self, span: FeedProgress) -> float:
        """Blocked rows get no labels, so they make up for some, as long as others still come."""
        labels = span.labels + min(span.unknown, _BLOCKED * span.labels)
        return (1 - _SILENT_RATE) * self.expected(span) + labels * log(_SILENT_RATE)

    def learn(self, now: FeedProgress) -> None:
        span = now.since(self.normal)
        memory = max(10 * self.gap, 20 * _FEWEST_RECORDS)
        past = 0.5 ** min(span.labels / 200, span.records / memory)
        if self.usual.labels:  # the first span is the labels' delay
            self.gap = max(self.gap * 0.5 ** (span.records / (2 * memory)), span.records)
        self.usual = FeedProgress(
            *(past * old + new for old, new in zip(self.usual, span, strict=True))
        )
        self.normal, self.probe = now, None


class FeedMonitor:
    """Follows the labels of each source, against the records and their time.

    Attributes:
        outages: The start and end of silences whose labels never came.
    """

    def __init__(
        self, max_age: float, sources: Iterable[str], state: dict[str, Any] | None
    ) -> None:
        self._max_age, self._names = max_age, {ALL, *sources}
        feeds = msgspec.convert(state["feeds"] if state else {}, dict[str, _Feed])
        self._feeds = {name: feed for name, feed in feeds.items() if name in self._names}
        self.outages: list[list[float]] = state["outages"] if state else []
        self._start: FeedProgress | None = (
            FeedProgress(*state["start"]) if state and state["start"] else None
        )
        self._now = FeedProgress(*state["now"]) if state else FeedProgress()

    @property
    def silent(self) -> dict[str, bool]:
        """By source, whether far fewer labels come than usual."""
        feeds = self._feeds.copy()
        return {name: name in feeds and feeds[name].probe is not None for name in self._names}

    def note_records(self, count: int, first_time: float, last_time: float) -> None:
        self._start = self._start or FeedProgress(0, first_time)
        self._now = self._now._replace(records=self._now.records + count, seconds=last_time)

    def note_unknown(self, count: int) -> None:
        self._now = self._now._replace(unknown=self._now.unknown + count)

    def note_labels(self, source: str, count: int) -> None:
        for name in {ALL, source} & self._names if count and self._start else ():
            feed = self._feeds.setdefault(name, _Feed(self._start or FeedProgress()))
            feed.labels += count
            now = self._now._replace(labels=feed.labels)
            if feed.probe is None and feed.evidence(now.since(feed.normal)) <= 0:
                feed.learn(now)

    def check(self) -> None:
        """Decide which feeds are silent now."""
        for name, feed in self._feeds.items():
            now = self._now._replace(labels=feed.labels)
            span = now.since(feed.normal)
            if feed.probe is not None:
                self._check_return(name, feed, now, feed.probe)
            elif self._is_silent(feed, span):
                feed.probe, counts = now, (span.labels, name, feed.expected(span))
                logger.warning(
                    "Only %d labels have come from %r, where about %d were due. Until they return, "
                    "no row gets a default label.",
                    *counts,
                )

    def restart(self) -> None:
        """Count from here, as when a history is followed by a live stream."""
        for feed in self._feeds.values():
            feed.normal, feed.probe = self._now._replace(labels=feed.labels), None

    def may_have_lost_label(self, times: Floats, delays: Floats) -> Bools:
        """For rows of these times, whether labels were due in an outage, by sorted `delays`."""
        self.outages = [span for span in self.outages if span[1] >= times.min()][-_OUTAGES:]
        delays, lost = delays if len(delays) else np.zeros(1), np.zeros(len(times))
        for start, end in self.outages:
            lost += np.searchsorted(delays, end - times, "right") - np.searchsorted(
                delays, start - times
            )
        return lost >= _LOST * len(delays)

    def get_state(self) -> dict[str, Any]:
        feeds = msgspec.to_builtins(self._feeds)
        return {"feeds": feeds, "outages": [*self.outages], "start": self._start, "now": self._now}

    def _is_silent(self, feed: _Feed, span: FeedProgress) -> bool:
        is_known = feed.usual.labels >= _FEWEST_LABELS and feed.usual.records >= _FEWEST_RECORDS
        is_long = span.records > max(3 * feed.gap, _FEWEST_RECORDS)
        return (
            is_known
            and feed.evidence(span) > _ALARM
            and (is_long or span.seconds > self._max_age / 2)
        )

    def _check_return(self, name: str, feed: _Feed, now: FeedProgress, probe: FeedProgress) -> None:
        span, recent = now.since(feed.normal), now.since(probe)
        if span.labels >= _MADE_UP * feed.expected(span):
            feed.learn(now)
            logger.info("The labels from %r are back, with those that were due.", name)
            return
        is_back = 2 * recent.labels >= feed.expected(recent) >= _FEWEST_LABELS
        is_new_rate = span.seconds > 2 * self._max_age and span.labels >= _FEWEST_LABELS / 2
        if is_back or is_new_rate:
            self.outages.append([feed.normal.seconds, probe.seconds])
            feed.usual, feed.normal, feed.probe = feed.usual if is_back else span, now, None
            logger.warning(
                "Labels come from %r again, but not those that were due. Rows that may have lost "
                "theirs get no default label.",
                name,
            )
        elif recent.labels == 0 or feed.evidence(recent) > _ALARM:
            feed.probe = now
