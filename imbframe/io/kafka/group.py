"""Membership of a consumer group, apart from the reading of its partitions."""

import logging
from collections.abc import Callable
from struct import Struct
from time import monotonic
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster, Partition
from imbframe.io.kafka.errors import (
    Acl,
    classified,
    classify,
    consumer_event,
    error_text,
)

log = logging.getLogger(__name__)

_METADATA_HEADER = Struct("=7xi")  # of librdkafka's group metadata: a tag, then the generation


class GroupMember:
    """A consumer that takes part in rebalances, but keeps all its partitions paused.

    A `Source` reads them. So no rebalance can interrupt a fetch, no callback waits for a broker
    to give an offset, and a reader can go back to its last commit without leaving the group.

    Args:
        on_revoke: Called from `poll` with partitions that are about to go, and whether they are
            lost already, so that nothing may be committed for them.
        on_commit: Called from `poll` with whether a commit has succeeded.

    Attributes:
        assignment: The partitions that this member owns.
        commits_in_flight: How many commits have had no result yet.
        outside_since: Since when it has tried to join, if it is not in the group.
    """

    def __init__(
        self,
        cluster: Cluster,
        group: str,
        on_revoke: Callable[[set[Partition], bool], None],
        on_commit: Callable[[bool], None],
    ) -> None:
        self._acl, self._on_commit = Acl("Read", "group", group), on_commit
        self._on_revoke: Callable[[set[Partition], bool], None] | None = on_revoke
        self._consumer = cluster.group_member(group, on_commit=self._committed)
        self.assignment: set[Partition] = set()
        self.commits_in_flight = 0
        self.outside_since: float | None = None
        self.last_error = ""
        self._lost_generation = 0
        self._failure: Exception | None = None

    @property
    def group_metadata(self) -> Any:
        return self._consumer.consumer_group_metadata()

    def join(self, topics: list[str]) -> None:
        self.outside_since = monotonic()
        self._consumer.subscribe(topics, self._assigned, self._revoked, self._lost)

    def poll(self, timeout: float = 0) -> None:
        """Serve rebalances and the results of commits."""
        action = f"Membership of the group {self._acl.name}"
        with classified(action, self._acl):
            events = self._consumer.consume(100, timeout)
        # Under the protocol "consumer", no callback tells a member without partitions of its join.
        if self.outside_since and 0 < self._generation() != self._lost_generation:
            self.outside_since = None
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        for event in events:
            if error := event.error():
                self.last_error = consumer_event(error, action, self._acl).message

    def commit(self, offsets: list[TopicPartition]) -> None:
        """Start a commit. A rebalance waits for its result."""
        with classified(f"Committing the offsets of the group {self._acl.name}", self._acl):
            self._consumer.commit(offsets=offsets, asynchronous=True)
        self.commits_in_flight += 1

    def await_commits(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        while self.commits_in_flight and monotonic() < deadline:
            self.poll(0.01)

    def close(self) -> None:
        """Leave the group, and commit nothing more. This can block: see `Closer`."""
        self._on_revoke = None
        self._consumer.close()

    def _generation(self) -> int:
        """The generation, or member epoch, with which it has joined. Until then, at most 0."""
        return int(_METADATA_HEADER.unpack_from(self.group_metadata)[0])

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        paused = [TopicPartition(p.topic, p.partition, OFFSET_END) for p in partitions]
        consumer.incremental_assign(paused)
        consumer.pause(paused)
        self.outside_since, self.last_error = None, ""
        self.assignment |= {(p.topic, p.partition) for p in partitions}

    def _revoked(self, _: Consumer, partitions: list[TopicPartition], lost: bool = False) -> None:
        revoked = {(p.topic, p.partition) for p in partitions}
        try:
            if self._on_revoke and not self._failure:
                self._on_revoke(revoked, lost)
        except Exception as error:  # raised through the client, it would cut the rebalance short
            self._failure = error
        self.assignment -= revoked

    def _lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.outside_since, self._lost_generation = monotonic(), self._generation()
        self._revoked(consumer, partitions, lost=True)

    def _committed(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        self.commits_in_flight -= 1
        if error := error or next((p.error for p in partitions if p.error), None):
            # At worst, the next owner repeats some answers.
            log.info("Offsets were not committed: %s.", error_text(error))
            failure = classify(error, f"Committing to the group {self._acl.name}", self._acl)
            if isinstance(failure, UserError):
                self._failure = failure
        self._on_commit(error is None)
