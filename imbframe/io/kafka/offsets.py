"""A consumer group's committed offsets, whose metadata says who made them and of which topic.

That is how a daemon learns that its state directory is lost, that a second daemon has its name,
or that an offset belongs to an earlier topic of the same name.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster, Partition
from imbframe.io.kafka.errors import Acl, TransientError, classified, classify
from imbframe.io.kafka.source import Position
from imbframe.io.threads import Heartbeat, PeriodicTask, Task

_PREFIX = "imbframe"
_READ_SECONDS, _COMMIT_SECONDS = 3.0, 15.0
_RENEWAL_SECONDS = 600  # brokers forget offsets that nobody commits again


class Owner(NamedTuple):
    """Who committed an offset. Both parts are empty if it was another program."""

    lineage: str  # names a state directory and its copies
    process: str


SCORERS, FOREIGN = Owner("scorers", ""), Owner("", "")


@dataclass(frozen=True)
class Committed:
    position: Position
    owner: Owner


def encode_offsets(positions: Mapping[Partition, Position], owner: Owner) -> list[TopicPartition]:
    return [
        TopicPartition(
            *partition, max(at.offset, 0), ":".join([_PREFIX, *owner, at.topic_id]), at.leader_epoch
        )
        for partition, at in positions.items()
    ]


def _decode(found: TopicPartition) -> Committed:
    prefix, lineage, process, topic_id, *_ = [*(found.metadata or "").split(":"), "", "", ""]
    if prefix != _PREFIX:
        lineage = process = topic_id = ""
    epoch = -1 if found.leader_epoch is None else found.leader_epoch
    position = Position(found.offset, leader_epoch=epoch, topic_id=topic_id)
    return Committed(position, Owner(lineage, process))


def scorers_are_active(group: str) -> TransientError:
    return TransientError(
        f"The group {group} has members, such as scorers, so this process answers nothing. "
        "Stop them, or run it with --role learner",
        "scorers",
    )


def check_lineage(
    committed: Mapping[Partition, Committed], group: str, lineage: str, *, is_new: bool
) -> None:
    """Refuse offsets that show another state. A new one has never been a daemon's."""
    owners = {found.owner.lineage for found in committed.values()} - {SCORERS.lineage}
    if owners - {lineage, FOREIGN.lineage}:
        raise UserError(
            f"A daemon named {group} has read these topics with another state directory. If it "
            "still runs, give this one its own --name and --output. If its state is lost, restore "
            'that, or set on_lost_state = "relearn".'
        )
    if FOREIGN.lineage in owners and is_new:
        raise UserError(
            f"The group {group} has offsets for these topics, but the state directory has none. If "
            'the state is lost, restore it, or set on_lost_state = "relearn". If the group is '
            "another program's, choose another --name."
        )


class GroupOffsets:
    """A client that reads and commits a group's offsets without joining it.

    Args:
        stable: Whether a read waits for offsets that are part of an open transaction.
    """

    def __init__(self, cluster: Cluster, group: str, *, stable: bool) -> None:
        self.group, self._acl = group, Acl("Read", "group", group)
        options = {
            "isolation.level": "read_committed" if stable else "read_uncommitted",
            # With an instance id, the broker refuses even a transaction's offsets while the group
            # has members. So a daemon and scorers can never both commit an answer to one record.
            "group.instance.id": _PREFIX,
        }
        self._consumer = cluster.consumer(group, options)
        self._lock = threading.Lock()  # the client must not be closed during a call
        self.group_metadata: Any = self._consumer.consumer_group_metadata()

    def read(self, partitions: Iterable[Partition]) -> dict[Partition, Committed]:
        """The offsets of those partitions that have one."""
        if not (asked := [TopicPartition(*partition) for partition in partitions]):
            return {}
        action = f"Reading the offsets of the group {self.group}"
        with self._lock, classified(action, self._acl):
            try:
                found = self._consumer.committed(asked, timeout=_READ_SECONDS)
            finally:  # a refusal comes as an event, while the call itself times out
                for event in self._consumer.consume(100, 0):
                    error = event.error()
                    if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                        raise self._acl.denied()
            for partition in found:
                if partition.error and partition.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise KafkaException(partition.error)
        return {(p.topic, p.partition): _decode(p) for p in found if p.offset >= 0}

    def commit(
        self, positions: Mapping[Partition, Position], owner: Owner, heartbeat: Heartbeat
    ) -> None:
        """Commit at once, which the broker allows only while the group has no members."""
        if positions:
            offsets = encode_offsets(positions, owner)
            task = Task("commit", lambda: self._commit(offsets))  # the call takes no timeout
            if not task.wait(_COMMIT_SECONDS, heartbeat):
                raise TransientError(f"The coordinator of the group {self.group} is not answering")
            task.check()

    def close(self) -> None:
        with self._lock:
            self._consumer.close()

    def _commit(self, offsets: list[TopicPartition]) -> None:
        with self._lock:
            try:
                results = self._consumer.commit(offsets=offsets, asynchronous=False)
                errors = [partition.error for partition in results if partition.error]
            except KafkaException as failure:
                errors = [failure.args[0]]
        for error in errors:
            if error.code() == KafkaError.UNKNOWN_MEMBER_ID:
                raise scorers_are_active(self.group)
            raise classify(error, f"Committing the offsets of the group {self.group}", self._acl)


class OffsetCommitter:
    """The offsets of a daemon that reads all partitions itself, and the fencing that they give.

    Without transactions, a thread commits `wanted` and watches for another owner. With them, the
    transactions carry the offsets, and Kafka does the fencing.

    Args:
        claimed: The partitions that this process has committed, in this or an earlier session.
    """

    def __init__(self, offsets: GroupOffsets, owner: Owner, claimed: set[Partition]) -> None:
        self.offsets, self.owner, self._claimed = offsets, owner, claimed
        self.wanted: dict[Partition, Position] = {}
        self._committed, self._committed_at = self.wanted, monotonic()
        self._lock = threading.Lock()  # so that an older commit cannot follow a newer one
        self._task: PeriodicTask | None = None

    @property
    def needs_renewal(self) -> bool:
        return monotonic() - self._committed_at > _RENEWAL_SECONDS

    def commit(self, positions: dict[Partition, Position], heartbeat: Heartbeat) -> None:
        self.wanted = positions
        self._commit_wanted(heartbeat)

    def note_committed(self, positions: dict[Partition, Position]) -> None:
        self._claimed.update(positions)
        self._committed, self._committed_at = positions, monotonic()

    def check_not_replaced(self) -> set[Owner]:
        """Raise if a second daemon has taken over. Returns the offsets' owners."""
        owners = {found.owner for found in self.offsets.read(self._claimed.copy()).values()}
        if owners - {self.owner, SCORERS, FOREIGN}:
            raise UserError(
                f"A second daemon named {self.offsets.group} has started on these topics, so this "
                "one stops. Run only one, or give each its own --name and --output."
            )
        return owners

    def start(self) -> None:
        self._task = PeriodicTask("offsets", self._renew, 1.0)

    def check(self) -> None:
        """Raise what has ended the thread, if anything has."""
        if self._task:
            self._task.check()

    def finish(self, seconds: float) -> None:
        """Try for this long to commit `wanted` one last time."""
        if self._task:
            self._task.stop()
            Task("offsets", self._renew).wait(seconds)

    def close(self) -> None:
        if self._task:
            self._task.stop()
        self.offsets.close()

    def _renew(self) -> None:
        try:
            owners = self.check_not_replaced()
            if SCORERS in owners:
                raise scorers_are_active(self.offsets.group)
            if self.wanted != self._committed or self.needs_renewal or FOREIGN in owners:
                self._commit_wanted(lambda: None)
        except TransientError as error:  # these offsets may lag safely
            if error.reason.cause == "scorers":
                raise

    def _commit_wanted(self, heartbeat: Heartbeat) -> None:
        while not self._lock.acquire(timeout=0.1):
            heartbeat()
        try:
            self.offsets.commit(positions := self.wanted, self.owner, heartbeat)
            self.note_committed(positions)
        finally:
            self._lock.release()
