"""Give out records and labels in the order of their timestamps, across all partitions.

Read as they happen to be fetched, a backlog of one topic would run ahead of the other, and
overflow the bound on waiting rows or on early labels.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from operator import itemgetter
from time import monotonic, time
from typing import Any

import numpy as np
from confluent_kafka import Message, TopicPartition
from numpy.lib.stride_tricks import sliding_window_view

from imbframe.compiled import Bools, Floats
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.source import Source

_TURN = 1000  # messages of one partition that are given out at a time
_PAUSE_AT, _RESUME_AT = 20_000, 10_000  # messages held of one partition
_SILENCE = 3.0  # seconds for which a partition with a backlog may hold up the others
_SLACK, _WITNESSES = 60.0, 101  # seconds of disorder that are normal; stamps that outvote one

Timed = tuple[list[Message], Floats]  # with each message's time, in seconds


@dataclass
class PartitionBuffer:
    messages: list[Message] = field(default_factory=list)
    times: Floats = field(default_factory=lambda: np.empty(0))
    fetched: int = -1  # the offset after the last message fetched
    reached: float = -np.inf  # the time of the last message given out
    heard: float = field(default_factory=monotonic)
    paused: bool = False


class EventTimeMerger:
    """Attributes:
    clock: The record time up to which the input has been given out.
    """

    def __init__(self, source: Source, labels_topic: str | None, clock: float) -> None:
        self._source, self._labels_topic, self.clock = source, labels_topic, clock
        self._lanes: defaultdict[Partition, PartitionBuffer] = defaultdict(PartitionBuffer)
        self._stated_ends: list[tuple[float, dict[Partition, int]]] = []
        self._complete = -np.inf
        self._busy = False

    def poll(self, timeout: float, limit: int) -> tuple[Timed, Timed]:
        """About `limit` records at most, and the labels of the same stretch of time."""
        self._receive(self._source.fetch(0 if self._busy else timeout, limit))
        lanes = {partition: self._lanes[partition] for partition in self._source.positions}
        horizon = min((self._horizon(*item) for item in lanes.items()), default=np.inf)
        due = [lane.times[:_TURN] for p, lane in lanes.items() if p[0] != self._labels_topic]
        if sum(map(len, due)) > limit:
            horizon = min(horizon, np.partition(np.concatenate(due), limit)[limit])
        out: tuple[list[Timed], list[Timed]] = [], []
        for partition, lane in lanes.items():
            if count := int(np.searchsorted(lane.times[:_TURN], horizon, "right")):
                part = lane.messages[:count], lane.times[:count]
                out[partition[0] == self._labels_topic].append(part)
                lane.messages, lane.times = lane.messages[count:], lane.times[count:]
                lane.reached = part[1][-1]
                self._source.take(part[0][-1:])
            self._throttle(partition, lane)
        self._source.skip_markers(p for p, lane in lanes.items() if not lane.messages)
        self._busy = any(out)
        records, labels = (_joined(parts) for parts in out)
        self.clock = max(self.clock, records[1].max(initial=-np.inf))
        return records, labels

    def note_ends(self, clock: float, ends: dict[Partition, int]) -> None:
        """The brokers gave these ends when asked after the input had reached `clock`."""
        labels = {p: end for p, end in ends.items() if p[0] == self._labels_topic}
        if labels:  # a labels topic that does not exist yet vouches for nothing
            self._stated_ends = [*self._stated_ends[:1], (clock, labels)]

    def watermark(self) -> float:
        """The record time up to which every label has been given out.

        A partition's having been at its end some time ago proves nothing: its broker may have
        been down since. So the end counts only as the brokers have lately stated it.
        """
        if self._labels_topic is None:
            return self.clock
        positions = self._source.positions
        for clock, ends in self._stated_ends:
            if all(p in positions and positions[p].offset >= end for p, end in ends.items()):
                self._complete = max(self._complete, clock)
        self._stated_ends = [stated for stated in self._stated_ends if stated[0] > self._complete]
        reached = [self._lanes[p].reached for p in positions if p[0] == self._labels_topic]
        return min(self.clock, max(self._complete, min(reached, default=-np.inf)))

    def _receive(self, messages: list[Message]) -> None:
        for partition in self._source.moved & self._lanes.keys():
            old = self._lanes[partition]
            self._lanes[partition] = PartitionBuffer(reached=old.reached, paused=old.paused)
        groups: defaultdict[Any, list[Message]] = defaultdict(list)
        for message in messages:
            groups[message.topic(), message.partition()].append(message)
        for partition, group in groups.items():
            lane = self._lanes[partition]
            stamps = np.fromiter(map(itemgetter(1), map(Message.timestamp, group)), float) / 1000
            stamps = np.where(_credible(stamps), stamps, -np.inf)
            start = lane.times[-1] if lane.messages else lane.reached
            times = np.maximum.accumulate(np.maximum(stamps, start))
            times[times == -np.inf] = self.clock if self.clock > 0 else time()
            lane.messages += group
            lane.times = np.concatenate([lane.times, times])
            lane.fetched, lane.heard = (group[-1].offset() or 0) + 1, monotonic()

    def _horizon(self, partition: Partition, lane: PartitionBuffer) -> float:
        """The time beyond which this partition may hold messages that it cannot give out yet."""
        if len(lane.messages) >= _TURN:
            lane.heard = monotonic()
            return lane.times[_TURN - 1]
        at_end = self._source.ends.get(partition, -2) >= lane.fetched
        if at_end or monotonic() - lane.heard > _SILENCE:
            return np.inf
        return lane.times[-1] if lane.messages else lane.reached

    def _throttle(self, partition: Partition, lane: PartitionBuffer) -> None:
        crowded = len(lane.messages) > (_RESUME_AT if lane.paused else _PAUSE_AT)
        if crowded != lane.paused:
            lane.paused, consumer = crowded, self._source.consumer
            (consumer.pause if crowded else consumer.resume)([TopicPartition(*partition)])


def _credible(stamps: Floats) -> Bools:
    """A partition's time never goes back, so a stamp that is ahead of the present, or of those
    that follow it, would drag all the others forward, and age every waiting row."""
    credible = (stamps > 0) & (stamps < time() + _SLACK)
    if (np.diff(stamps) < -_SLACK).any():
        following = sliding_window_view(np.pad(stamps, (0, _WITNESSES), "edge")[1:], _WITNESSES)
        credible &= stamps < np.median(following, axis=1) + _SLACK
    return credible


def _joined(parts: list[Timed]) -> Timed:
    messages = [message for part in parts for message in part[0]]
    return messages, np.concatenate([np.empty(0), *(part[1] for part in parts)])
