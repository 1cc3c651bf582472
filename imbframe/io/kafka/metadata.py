"""The partitions, ids and end offsets of the topics that are read, kept fresh by a thread."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from time import sleep, time

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster, Partition
from imbframe.io.kafka.errors import Acl, NotReady, TransientError
from imbframe.io.kafka.topics import TopicInfo, describe_topic, end_offsets
from imbframe.io.threads import Heartbeat, PeriodicTask

_PERIOD = 1.0


@dataclass(frozen=True)
class EndOffsets:
    stream_time: float = -inf  # the reader's event time, as it stood before the brokers were asked
    high: dict[Partition, int] = field(default_factory=dict)  # the high watermarks
    stable: dict[Partition, int] = field(default_factory=dict)  # below any open transaction


class MetadataPoller:
    """A view of the topics in `wanted`, which gives each one's partitions, or None for all.

    Attributes:
        topics: Those that exist. Each refresh makes a new dict.
        ends: The latest end offsets that covered all the partitions.
    """

    def __init__(self, cluster: Cluster, wanted: Mapping[str, list[int] | None]) -> None:
        self.cluster, self._wanted = cluster, wanted
        self.topics: dict[str, TopicInfo] = {}
        self.ends = EndOffsets()
        self.stream_time: Callable[[], float] = lambda: -inf
        self._asked_at = -inf  # by the wall clock, which also counts a suspended machine's time
        self._failures: list[NotReady] = []
        self._task: PeriodicTask | None = None

    @property
    def partitions(self) -> list[Partition]:
        return [
            (name, number)
            for name, topic in self.topics.items()
            for number in sorted(self._wanted[name] or topic.partitions)
        ]

    @property
    def missing(self) -> list[str]:
        return [name for name in self._wanted if name not in self.topics]

    @property
    def problem(self) -> NotReady | None:
        """What keeps some partition from being read, if anything does."""
        if len(failures := self._failures) > 1:  # one request fails at any broker's restart
            return failures[-1]
        if missing := self.missing:
            return NotReady("topic", f"Waiting for the topic {missing[0]}")
        return None

    def refresh_topics(self) -> None:
        asked_at, topics = time(), {}
        for name, subset in self._wanted.items():
            if topic := describe_topic(self.cluster, Acl("Read", "topic", name)):
                for absent in sorted(set(subset or ()) - topic.partitions.keys()):
                    raise UserError(f"partitions names {absent}, which {name} does not have.")
                topics[name] = topic
        if not asked_at < self._asked_at <= time():  # else another thread has newer ones
            self.topics, self._asked_at = topics, asked_at

    def refresh(self) -> None:
        """Refresh the topics and their end offsets, which takes a leader for every partition."""
        stream_time = self.stream_time()
        self.refresh_topics()
        for name, topic in self.topics.items():
            for number in self._wanted[name] or topic.partitions:
                if not topic.partitions[number].has_leader:
                    raise TransientError(f"{name}[{number}] has no leader", "leader")
        partitions = self.partitions
        high = stable = end_offsets(self.cluster, partitions)
        if high != self.ends.stable:
            stable = end_offsets(self.cluster, partitions, stable=True)
        self.ends = EndOffsets(stream_time, high, stable)

    def await_fresh_topics(self, max_age: float, heartbeat: Heartbeat) -> None:
        """Refresh the topics, however long that takes, unless they are no older than this."""
        while abs(time() - self._asked_at) > max_age:
            try:
                self.refresh_topics()
                return
            except TransientError:
                sleep(0.1)
            heartbeat()

    def start(self) -> None:
        self._task = PeriodicTask("metadata", self._poll, _PERIOD)

    def check(self) -> None:
        """Raise what has ended the thread, if anything has."""
        if self._task:
            self._task.check()

    def stop(self) -> None:
        if self._task:
            self._task.stop()

    def _poll(self) -> None:
        try:
            self.refresh()
        except TransientError as error:
            self._failures = [*self._failures[-1:], self.cluster.explain(error)]
        else:
            self._failures = []
