"""The merge of records and labels in the order of their timestamps, across all partitions.

Read as they happen to be fetched, a backlog of one topic would run ahead of the other, and
overflow the bound on pending rows or on early labels.
"""

import logging
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from operator import itemgetter
from time import monotonic, time
from typing import Any

import numpy as np
from confluent_kafka import Message, TopicPartition

from imbframe.compiled import Floats
from imbframe.engine.fields.event_time import DISORDER_SECONDS, is_plausible
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.source import Source

log = logging.getLogger(__name__)

_MAX_RUN = 1000  # messages of one partition that are emitted at a time
_PAUSE_AT, _PAUSE_BYTES = 20_000, 32 << 20  # held of one partition; it resumes at half
_IDLE_SECONDS = 3.0  # seconds for which a partition with a backlog may hold up the others
_SKEWED_RUN = 10  # timestamps in a row from the future, which then count as the present

TimedMessages = tuple[list[Message], Floats]  # with each message's time, in seconds


@dataclass
class PartitionBuffer:
    messages: list[Message] = field(default_factory=list)
    times: Floats = field(default_factory=lambda: np.empty(0))
    size: int = 0  # of the messages, in bytes
    fetched: int = -1  # the offset after the last message fetched
    emitted: float = -np.inf  # the time of the last message emitted
    last_active: float = field(default_factory=monotonic)
    paused: bool = False
    ahead: int = 0  # how many of the last timestamps in a row were from the future


class EventTimeMerger:
    """Buffers each partition, and emits messages once no partition can have earlier ones.

    Attributes:
        stream_time: The record time up to which the input has been emitted.
    """

    def __init__(self, source: Source, label_topics: list[str], stream_time: float) -> None:
        self._source, self._label_topics, self.stream_time = source, set(label_topics), stream_time
        self._buffers: defaultdict[Partition, PartitionBuffer] = defaultdict(PartitionBuffer)
        self._end_offsets: list[tuple[float, dict[Partition, int]]] = []
        self._complete = -np.inf
        self._busy = False
        self._clock_offset = time() - monotonic()
        self._clock_reset: float | None = None

    def poll(self, timeout: float, limit: int) -> tuple[TimedMessages, TimedMessages]:
        """About `limit` records at most, and the labels of the same stretch of time."""
        messages = self._source.fetch(0 if self._busy else timeout, limit)
        self._receive(messages, self._now())
        buffers = {partition: self._buffers[partition] for partition in self._source.positions}
        horizon = min((self._horizon(*item) for item in buffers.items()), default=np.inf)
        allowed = {p: self._allowed(p, buffer) for p, buffer in buffers.items()}
        held_at = [b.times[allowed[p]] for p, b in buffers.items() if allowed[p] < len(b.times)]
        horizon = min([horizon, *held_at])
        record_times = [
            buffer.times[:_MAX_RUN]
            for p, buffer in buffers.items()
            if p[0] not in self._label_topics
        ]
        if sum(map(len, record_times)) > limit:
            horizon = min(horizon, np.partition(np.concatenate(record_times), limit)[limit])
        out: tuple[list[TimedMessages], list[TimedMessages]] = [], []
        for partition, buffer in buffers.items():
            if count := int(
                np.searchsorted(buffer.times[: min(allowed[partition], _MAX_RUN)], horizon, "right")
            ):
                part = buffer.messages[:count], buffer.times[:count]
                out[partition[0] in self._label_topics].append(part)
                buffer.messages, buffer.times = buffer.messages[count:], buffer.times[count:]
                buffer.emitted, buffer.size = part[1][-1], buffer.size - sum(map(len, part[0]))
                self._source.mark_consumed(part[0][-1:])
            self._throttle(partition, buffer)
        self._source.skip_markers(p for p, buffer in buffers.items() if not buffer.messages)
        self._busy, self._source.is_held = any(out), bool(held_at) and horizon >= min(held_at)
        records, labels = (_merged(parts) for parts in out)
        self.stream_time = max(self.stream_time, records[1].max(initial=-np.inf))
        return records, labels

    def pop_clock_reset(self) -> float | None:
        """The time that the stream has gone back to since the last call, if it has."""
        reset, self._clock_reset = self._clock_reset, None
        return reset

    def note_ends(self, stream_time: float, ends: dict[Partition, int]) -> None:
        """The brokers gave these ends when asked after the input had reached `stream_time`."""
        stream_time = min(stream_time, self.stream_time)  # it may have gone back since
        labels = {p: end for p, end in ends.items() if p[0] in self._label_topics}
        if {
            topic for topic, _ in labels
        } == self._label_topics:  # a labels topic that does not exist yet proves nothing
            self._end_offsets = [*self._end_offsets[:1], (stream_time, labels)]

    def watermark(self) -> float:
        """The record time up to which every label has been emitted.

        A partition's having been at its end some time ago proves nothing: its broker may have
        been down since. So the end counts only as the brokers have lately stated it.
        """
        if not self._label_topics:
            return self.stream_time
        positions = self._source.positions
        for stream_time, ends in self._end_offsets:
            if all(p in positions and positions[p].offset >= end for p, end in ends.items()):
                self._complete = max(self._complete, stream_time)
        self._end_offsets = [stated for stated in self._end_offsets if stated[0] > self._complete]
        emitted = [self._buffers[p].emitted for p in positions if p[0] in self._label_topics]
        return min(self.stream_time, max(self._complete, min(emitted, default=-np.inf)))

    def _now(self) -> float:
        """The host's clock, without its jumps forward, which would age every pending row.

        A stream time beyond it was given by a clock that was wrong, and is taken back.
        """
        self._clock_offset = min(self._clock_offset, time() - monotonic())
        now = monotonic() + self._clock_offset
        if self.stream_time > now + 2 * DISORDER_SECONDS:
            log.warning(
                "The stream's time is %.0f s in the future. Going back to the present.",
                self.stream_time - now,
            )
            self.stream_time = self._clock_reset = now
            self._complete, self._end_offsets = -np.inf, []
            for buffer in self._buffers.values():
                buffer.times, buffer.emitted = (
                    np.minimum(buffer.times, now),
                    min(buffer.emitted, now),
                )
        return now

    def _receive(self, messages: list[Message], now: float) -> None:
        for partition in self._source.moved & self._buffers.keys():
            old = self._buffers[partition]
            self._buffers[partition] = PartitionBuffer(emitted=old.emitted, paused=old.paused)
        groups: defaultdict[Any, list[Message]] = defaultdict(list)
        for message in messages:
            groups[message.topic(), message.partition()].append(message)
        for partition, group in groups.items():
            buffer = self._buffers[partition]
            stamps = _trusted(message_times(group), buffer, now)
            start = buffer.times[-1] if buffer.messages else buffer.emitted
            times = np.maximum.accumulate(np.maximum(stamps, start))
            times[times == -np.inf] = self.stream_time if self.stream_time > 0 else now
            buffer.messages += group
            buffer.size += sum(map(len, group))
            buffer.times = np.concatenate([buffer.times, times])
            buffer.fetched, buffer.last_active = (group[-1].offset() or 0) + 1, monotonic()

    def _allowed(self, partition: Partition, buffer: PartitionBuffer) -> int:
        """How many of a partition's messages are below its limit."""
        if (limit := self._source.max_offsets.get(partition, buffer.fetched)) >= buffer.fetched:
            return len(buffer.messages)
        return bisect_left(buffer.messages, limit, key=lambda message: message.offset() or 0)

    def _horizon(self, partition: Partition, buffer: PartitionBuffer) -> float:
        """The time beyond which this partition may hold messages that it cannot emit yet."""
        if len(buffer.messages) >= _MAX_RUN or buffer.paused:
            buffer.last_active = monotonic()
            return buffer.times[:_MAX_RUN].max(initial=buffer.emitted)
        at_end = self._source.ends.get(partition, -2) >= buffer.fetched
        if at_end or monotonic() - buffer.last_active > _IDLE_SECONDS:
            return np.inf
        return buffer.times[-1] if buffer.messages else buffer.emitted

    def _throttle(self, partition: Partition, buffer: PartitionBuffer) -> None:
        fill = max(len(buffer.messages) / _PAUSE_AT, buffer.size / _PAUSE_BYTES)
        is_full = fill > (0.5 if buffer.paused else 1)
        if is_full != buffer.paused:
            buffer.paused, consumer = is_full, self._source.consumer
            (consumer.pause if is_full else consumer.resume)([TopicPartition(*partition)])


def message_times(messages: list[Message]) -> Floats:
    """Their timestamps, in seconds."""
    stamps = map(itemgetter(1), map(Message.timestamp, messages))
    return np.fromiter(stamps, np.float64, len(messages)) / 1000


def _trusted(stamps: Floats, buffer: PartitionBuffer, now: float) -> Floats:
    """The timestamps, with −inf for stray ones. Those of a clock that runs ahead count as now."""
    is_ahead = stamps > now + DISORDER_SECONDS
    last_right = np.maximum.accumulate(
        np.where(is_ahead, -1 - buffer.ahead, np.arange(len(stamps)))
    )
    runs = np.arange(len(stamps)) - last_right
    buffer.ahead = int(runs[-1])
    stamps = np.where(is_ahead, np.where(runs >= _SKEWED_RUN, now, -np.inf), stamps)
    known = np.flatnonzero(stamps > 0)
    trusted, kept = np.full(len(stamps), -np.inf), known[is_plausible(stamps[known])]
    trusted[kept] = stamps[kept]
    return trusted


def _merged(parts: list[TimedMessages]) -> TimedMessages:
    messages = [message for part in parts for message in part[0]]
    times = np.concatenate([np.empty(0), *(part[1] for part in parts)])
    if len(parts) < 2:
        return messages, times
    order = np.argsort(times, kind="stable")
    return list(map(messages.__getitem__, order.tolist())), times[order]
