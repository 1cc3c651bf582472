"""A consumer group's committed offsets, whose metadata says who made them and of which topic.

That is how a daemon learns that its state directory is lost, that a second daemon has its name,
or that an offset belongs to an earlier topic of the same name.
"""

import threading
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster, Partition
from imbframe.io.kafka.errors import Acl, TransientError, classified, classify
from imbframe.io.kafka.source import Position
from imbframe.io.threads import Closer, Heartbeat, PeriodicTask, Task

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
    def metadata(at: Position) -> str:
        return ":".join([_PREFIX, *owner, at.topic_id, str(at.last_offset)])

    return [
        TopicPartition(*partition, max(at.offset, 0), metadata(at), at.leader_epoch)
        for partition, at in positions.items()
    ]


def _decode(found: TopicPartition) -> Committed:
    prefix, _, rest = (found.metadata or "").partition(":")
    fields = rest.split(":") if prefix == _PREFIX else []
    lineage, process, topic_id, last, *_ = *fields, "", "", "", ""  # the first version wrote fewer
    epoch = -1 if found.leader_epoch is None else found.leader_epoch
    position = Position(found.offset, int(last) if last.isdecimal() else -1, -1, epoch, topic_id)
    return Committed(position, Owner(lineage, process))


def committable(
    positions: Mapping[Partition, Position],
    committed: Mapping[Partition, Position],
    topics: Container[str],
) -> dict[Partition, Position]:
    """The positions, but for those of deleted topics, which would make the whole commit fail.

    One that has moved stays even so: its answers must not be committed without it.
    """
    return {p: at for p, at in positions.items() if p[0] in topics or committed.get(p) != at}


def exclusive_group_metadata(cluster: Cluster, group: str) -> Any:
    """Metadata with which a transaction can commit offsets only while the group has no members.

    A broker checks that for any plain commit, but for a transaction's only if it has an instance
    id. So a daemon and scorers can never both commit an answer to one record.
    """
    with Closer() as closer:
        closer.add((consumer := cluster.consumer(group, {"group.instance.id": _PREFIX})).close)
        return consumer.consumer_group_metadata()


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
        await_transactions: Whether a read waits for offsets that are part of an open transaction.
    """

    def __init__(self, cluster: Cluster, group: str, *, await_transactions: bool) -> None:
        self.group, self._acl = group, Acl("Read", "group", group)
        isolation = "read_committed" if await_transactions else "read_uncommitted"
        self._consumer = cluster.consumer(group, {"isolation.level": isolation})
        self._lock = threading.Lock()  # the client must not be closed during a call

    def read(self, partitions: Iterable[Partition]) -> dict[Partition, Committed]:
        """The offsets of those partitions that have one."""
        if not (asked := [TopicPartition(*partition) for partition in partitions]):
            return {}
        action = f"Reading the offsets of the group {self.group}"
        with self._exclusively(), classified(action, self._acl):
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
                raise self._no_answer()
            task.check()

    def close(self) -> None:
        with self._lock:
            self._consumer.close()

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=_READ_SECONDS):  # an abandoned commit still has it
            raise self._no_answer()
        try:
            yield
        finally:
            self._lock.release()

    def _no_answer(self) -> TransientError:
        return TransientError(f"The coordinator of the group {self.group} is not answering")

    def _commit(self, offsets: list[TopicPartition]) -> None:
        with self._exclusively():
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

    Without transactions, a thread commits `to_commit` and watches for another owner. With them, the
    transactions carry the offsets, and Kafka does the fencing.

    Args:
        claimed: The partitions that this process has committed, in this or an earlier session.
    """

    def __init__(self, offsets: GroupOffsets, owner: Owner, claimed: set[Partition]) -> None:
        self.offsets, self.owner, self._claimed = offsets, owner, claimed
        self.to_commit: dict[Partition, Position] = {}
        self.committed: dict[Partition, Position] = {}
        self._committed_at = monotonic()
        self._lock = threading.Lock()  # so that an older commit cannot follow a newer one
        self._task: PeriodicTask | None = None

    @property
    def needs_renewal(self) -> bool:
        return self.idle_seconds > _RENEWAL_SECONDS

    @property
    def idle_seconds(self) -> float:
        return monotonic() - self._committed_at

    def commit(self, positions: dict[Partition, Position], heartbeat: Heartbeat) -> None:
        self.to_commit = positions
        self._commit_pending(heartbeat)

    def note_committed(self, positions: dict[Partition, Position]) -> None:
        self._claimed.update(positions)
        self.committed, self._committed_at = self.committed | positions, monotonic()

    def check_not_replaced(self) -> set[Owner]:
        """Raise if a second daemon has taken over. Returns the offsets' owners."""
        owners = {found.owner for found in self.offsets.read(self._claimed.copy()).values()}
        if owners - {self.owner, SCORERS, FOREIGN}:
            raise UserError(
                f"A second daemon named {self.offsets.group} has started on these topics, so this "
                "one stops. Run only one, or give each its own --name and --output."
            )
        return owners

    def check_still_owner(self) -> set[Owner]:
        """The same, and also raise if scorers have committed since this process has."""
        if SCORERS in (owners := self.check_not_replaced()):
            raise scorers_are_active(self.offsets.group)
        return owners

    def start(self) -> None:
        self._task = PeriodicTask("offsets", self._watch_and_commit, 1.0)

    def check(self) -> None:
        """Raise what has ended the thread, if anything has."""
        if self._task:
            self._task.check()

    def finish(self, seconds: float) -> None:
        """Try for this long to commit `to_commit` one last time."""
        if self._task:
            self._task.stop()
            Task("offsets", self._watch_and_commit).wait(seconds)

    def close(self) -> None:
        if self._task:
            self._task.stop()
        self.offsets.close()

    def _watch_and_commit(self) -> None:
        try:
            is_overwritten = FOREIGN in self.check_still_owner()
            has_moved = not self.to_commit.items() <= self.committed.items()
            if has_moved or self.needs_renewal or is_overwritten:
                self._commit_pending(lambda: None)
        except TransientError as error:  # these offsets may lag safely
            if error.reason.cause == "scorers":
                raise

    def _commit_pending(self, heartbeat: Heartbeat) -> None:
        while not self._lock.acquire(timeout=0.1):
            heartbeat()
        try:
            self.offsets.commit(positions := self.to_commit, self.owner, heartbeat)
            self.note_committed(positions)
        finally:
            self._lock.release()
