"""What the topics of snapshots and of profiles share: they are read whole, and lose nothing."""

import logging
import threading
from collections.abc import Mapping
from contextlib import suppress

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, TopicPartition

from imbframe.daemon.runtime import Runtime
from imbframe.daemon.timer import POLL_SECONDS
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.errors import Acl, Cause, NotReady, TransientError, consumer_event
from imbframe.io.kafka.topics import describe_topic, end_offsets, start_offsets
from imbframe.io.threads import PeriodicTask, Task

log = logging.getLogger(__name__)

_WATCH_SECONDS = 5.0
_OPTIONS = {
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 100,
    "max.partition.fetch.bytes": 8 << 20,
}


def retention_problem(topic: str, config: Mapping[str, str]) -> str:
    """A sentence that says so, if the topic's settings let it delete what scorers need."""
    if "delete" not in (policy := config.get("cleanup.policy", "")):
        return ""
    return (
        f"The topic {topic} has cleanup.policy={policy}, so retention can delete what a new scorer "
        "needs while the learner is down. Set cleanup.policy=compact."
    )


class DeletionWatch:
    """A thread that notices when a topic holds fewer messages than it must.

    Attributes:
        is_deleted: Whether it does, since the last `expect`.
    """

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._partition, self._expected = cluster, (topic, 0), [0]
        self._short_of: object = None
        self.task = PeriodicTask(f"retention of {topic}", self._look, _WATCH_SECONDS)

    @property
    def is_deleted(self) -> bool:
        return self._short_of is self._expected

    def expect(self, messages: int) -> None:
        """So many of those that have been acknowledged are needed."""
        self._expected = [messages]

    def _look(self) -> None:
        partition, expected = self._partition, self._expected
        with suppress(TransientError):
            if expected[0]:
                start = start_offsets(self._cluster, [partition])[partition]
                if end_offsets(self._cluster, [partition])[partition] - start < expected[0]:
                    self._short_of = expected


class TopicFollower:
    """A thread that reads a topic of one partition from its start, and goes on following it.

    Args:
        wanted: What a scorer waits for, in words.

    Attributes:
        waiting_for: Why that has not come yet.
    """

    def __init__(self, runtime: Runtime, topic: str, cause: Cause, wanted: str) -> None:
        self._cluster, self._health, self._group = (
            runtime.cluster,
            runtime.health,
            runtime.settings.group,
        )
        self._acl, self._cause, self._wanted = Acl("Read", "topic", topic), cause, wanted
        self.waiting_for, self._refusal = NotReady("starting", f"Reading {topic}"), ""
        self._stop = threading.Event()
        self.task = Task(topic, self._follow)

    def stop(self) -> None:
        self._stop.set()

    def _take(self, message: Message) -> None:
        raise NotImplementedError

    def _at_end(self) -> None:
        """Is called whenever all messages so far have been taken."""
        raise NotImplementedError

    def _wait_for_learner(self) -> None:
        refusal = f". One was refused: {self._refusal}" if self._refusal else ""
        message = f"Waiting for the learner's {self._wanted} on {self._acl.name}{refusal}"
        self.waiting_for = NotReady(self._cause, message)

    def _refuse(self, cause: Exception) -> None:
        self._refusal = str(cause).rstrip(".")
        self._health.metrics.counts["snapshots_refused"] += 1
        if self._health.metrics.counts["snapshots_refused"].bit_count() == 1:
            log.error("A message on %s is refused: %s", self._acl.name, cause)

    def _follow(self) -> None:
        while not self._topic_exists():
            if self._stop.wait(0.5):
                return
        with self._cluster.consumer(self._group, _OPTIONS) as consumer:
            consumer.assign([TopicPartition(self._acl.name, 0, OFFSET_BEGINNING)])
            while not self._stop.is_set():
                if (message := consumer.poll(POLL_SECONDS)) is None:
                    continue
                if not (error := message.error()):
                    self._take(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    self._at_end()
                else:
                    acls = self._acl, Acl("Read", "group", self._group)
                    self.waiting_for = consumer_event(error, f"Reading {self._acl.name}", *acls)

    def _topic_exists(self) -> bool:
        try:
            if describe_topic(self._cluster, self._acl):
                return True
            self._wait_for_learner()
        except TransientError as error:
            self.waiting_for = self._cluster.explain(error)
        return False
