"""A reader of partitions from saved positions, which never skips a message in silence."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from time import monotonic, sleep, time
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.errors import Acl, classified, consumer_event, error_text
from imbframe.io.kafka.metadata import MetadataPoller
from imbframe.io.kafka.topics import TIMEOUT, end_offsets, start_offsets
from imbframe.io.threads import Heartbeat

log = logging.getLogger(__name__)

_MIN_FETCH, _MAX_FETCH = 250, 8000  # messages that a fetch may be asked for
_FETCH_BYTES = 8 << 20  # of messages as large as the last ones
_QUICK, _SLOW = 0.1, 0.3  # seconds spent on a batch, after which the next is doubled or halved
# After these errors the client would skip the batch that it cannot read.
_UNREADABLE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED)
# The client gives the offset at which two logs diverge only in the text of its error.
_TRUNCATION = re.compile(r"truncation detected .* broker end offset is (\d+)")
_SEEK_ATTEMPTS = 100
_IDLE_SECONDS = 0.5  # seconds without a message, in which a topic could be recreated and refilled
_ID_AGE = 5.0  # seconds for which topic ids are trusted while messages keep coming


@dataclass(frozen=True)
class Position:
    """The offset to read next, and what identifies the log that it is an offset of.

    Attributes:
        last_offset: The offset of the last message read.
        last_time: Its timestamp, by which the log is recognised where there is no topic id.
        leader_epoch: The epoch of that message. It reveals a truncation.
        topic_id: Reveals a recreated topic. Empty if it is not known.
    """

    offset: int = OFFSET_BEGINNING
    last_offset: int = -1
    last_time: int = -1
    leader_epoch: int = -1
    topic_id: str = ""


def partition_of(message: Message) -> Partition:
    return message.topic(), message.partition()  # type: ignore[return-value]


def epoch_of(message: Message) -> int:
    epoch = message.leader_epoch()
    return -1 if epoch is None else epoch


def recreation_error(partition: Partition, position: Position, topic_id: str) -> str:
    """A sentence that says so, if the position is of an earlier topic of the same name."""
    if not (position.topic_id and topic_id and position.topic_id != topic_id):
        return ""
    return (
        f"The topic {partition[0]} was recreated: its id was {position.topic_id}, and is now "
        f"{topic_id}."
    )


def retention_error(partition: Partition, position: Position, start: int) -> str:
    """A sentence that says so, if the log now starts beyond the position."""
    if not 0 <= position.offset < start:
        return ""
    return (
        f"Partition {partition[1]} of {partition[0]} now starts at offset {start}, but "
        f"{position.offset} is due: retention has deleted {start - position.offset:,} offsets "
        "that were not read. How many held records, rather than aborted writes or transaction "
        "markers, cannot be known."
    )


class Source:
    """Reads assigned partitions. Positions advance at `mark_consumed`, not at `fetch`.

    Attributes:
        ends: For each partition, the offset at which the consumer last met its end.
        moved: Partitions that the last fetch has moved elsewhere, so that their messages which
            were fetched before, and have not been taken, must be dropped.
        losses: How often messages were found to be gone. The caller resets it.
        behind: Whether the last fetch left messages waiting.
        max_offsets: For some partitions, the offset from which the merge is to emit nothing yet.
            Any thread may replace it.
        is_held: Whether the merge has lately been held up by a limit.
    """

    def __init__(
        self, metadata: MetadataPoller, group: str, heartbeat: Heartbeat, *, skip_lost: bool
    ) -> None:
        self.consumer = metadata.cluster.consumer(group)
        self._metadata, self._group, self._heartbeat = metadata, group, heartbeat
        self._skip_lost = skip_lost
        self.positions: dict[Partition, Position] = {}
        self.ends: dict[Partition, int] = {}
        self.max_offsets: dict[Partition, int] = {}
        self.moved: set[Partition] = set()
        self.losses, self.behind, self.is_held = 0, False, False
        self._topic_ids: dict[str, str] = {}  # of the topics that are read
        self._checked_topics: object = None
        self._unverified: set[Partition] = set()  # whose last message is being read again
        self._last_warning = ""
        self._batch_size, self._fetched_at = _MIN_FETCH, monotonic()
        self._most_by_size = 1  # until the messages' size is known
        self._delivered_at = 0.0  # by the wall clock, which also counts a suspended machine's time

    def assign(self, positions: dict[Partition, Position]) -> None:
        """Start reading these partitions too."""
        for topic in {topic for topic, _ in positions}:
            # Without the leaders at hand, the client would pause half a second before it fetches.
            with classified(f"Finding the leaders of {topic}"):
                self.consumer.list_topics(topic, timeout=TIMEOUT)
            known = self._metadata.topics.get(topic)
            self._topic_ids[topic] = known.id if known else self._topic_ids.get(topic, "")
        for partition, position in positions.items():
            topic_id = self._topic_ids[partition[0]]
            if cause := recreation_error(partition, position, topic_id):
                position = self._reset_after_loss(partition, cause)
            elif position.last_time >= 0 and not (position.topic_id and topic_id):
                self._unverified.add(partition)
            else:
                position = replace(position, topic_id=topic_id)
            self._start(partition, position)

    def release(self, partitions: Iterable[Partition]) -> None:
        """Stop reading these partitions."""
        for partition in self.positions.keys() & partitions:
            self.consumer.incremental_unassign([TopicPartition(*partition)])
            del self.positions[partition]
            self.ends.pop(partition, None)
            self._unverified.discard(partition)

    def fetch(self, timeout: float, limit: int) -> list[Message]:
        """What has arrived, up to `limit` messages, waiting only if nothing has.

        Under a backlog, batches grow as long as they are dealt with quickly: large ones cost less
        a message, but wide records or a slow model must not hold up the caller's other duties.
        """
        spent = monotonic() - self._fetched_at
        factor = 0.5 if spent > _SLOW else 2 if self.behind and spent < _QUICK else 1
        self._batch_size = min(max(int(factor * self._batch_size), _MIN_FETCH), _MAX_FETCH)
        most = min(self._batch_size, self._most_by_size, limit)
        self.moved.clear()
        messages = self.consumer.consume(most, 0)
        if not messages and (first := self.consumer.poll(timeout)) is not None:
            messages = [first, *self.consumer.consume(most - 1, 0)]
        self.behind, self._fetched_at = len(messages) == most, monotonic()
        if messages:
            fitting = _FETCH_BYTES * len(messages) // max(sum(map(len, messages)), 1)
            self._most_by_size = max(min(fitting, 16 * self._most_by_size, _MAX_FETCH), 1)
            # The client follows a recreated topic from the old offset, without a word. That can
            # only come after a gap, so then the ids are fetched anew before anything is answered.
            is_after_gap = abs(time() - self._delivered_at) > _IDLE_SECONDS
            self._metadata.await_fresh_topics(
                _IDLE_SECONDS if is_after_gap else _ID_AGE, self._heartbeat
            )
            self._delivered_at = time()
        self._check_topic_ids()
        if self._unverified or self.moved or any(map(Message.error, messages)):
            messages = [message for message in messages if self._is_new(message)]
            if self.moved:
                messages = [m for m in messages if partition_of(m) not in self.moved]
        return messages

    def available(self) -> dict[Partition, int]:
        """How many offsets of each partition could be taken now. An open transaction's cannot."""
        ends, limits = self._metadata.ends.stable, self.max_offsets
        return {
            p: max(min(ends.get(p, 0), limits.get(p, ends.get(p, 0))) - max(at.offset, 0), 0)
            for p, at in self.positions.items()
        }

    def mark_consumed(self, messages: list[Message]) -> None:
        """Count these messages as read."""
        partitions: Iterable[Any] = map(Message.partition, messages)
        if len(self._topic_ids) > 1:
            partitions = zip(map(Message.topic, messages), partitions, strict=True)
        for last in dict(zip(partitions, messages, strict=True)).values():
            partition, offset = partition_of(last), last.offset() or 0
            self.positions[partition] = Position(
                offset + 1,
                offset,
                last.timestamp()[1],
                epoch_of(last),
                self._topic_ids[partition[0]],
            )

    def skip_markers(self, partitions: Iterable[Partition]) -> None:
        """Move these, whose fetched messages have all been taken, past any transaction markers."""
        for partition in partitions:
            position = self.positions.get(partition)
            if position and (end := self.ends.get(partition, OFFSET_BEGINNING)) > position.offset:
                self.positions[partition] = replace(position, offset=end)

    def _check_topic_ids(self) -> None:
        if (topics := self._metadata.topics) is self._checked_topics:
            return
        self._checked_topics = topics
        for name in self._topic_ids.keys() & topics.keys():
            self._topic_ids[name] = topics[name].id or self._topic_ids[name]
        for partition, position in list(self.positions.items()):
            name, number = partition
            if cause := recreation_error(partition, position, self._topic_ids[name]):
                start = self._reset_after_loss(partition, cause)
                if number in topics[name].partitions:
                    self._move(partition, start)
                else:
                    self.release([partition])
                    self.moved.add(partition)

    def _is_new(self, message: Message) -> bool:
        partition, offset = partition_of(message), message.offset() or 0
        if partition in self.moved:
            return False
        if error := message.error():
            self._handle(error, message)
            return False
        if partition not in self._unverified:
            return True
        position = self.positions[partition]
        if offset == position.last_offset and message.timestamp()[1] != position.last_time:
            self._move(partition, self._reset_after_loss(partition, _replaced(partition)))
        elif offset >= position.offset - 1:
            self._verified(partition)
        return offset >= position.offset

    def _handle(self, error: KafkaError, event: Message) -> None:
        partition, offset, code = partition_of(event), event.offset() or 0, error.code()
        if code == KafkaError._PARTITION_EOF:
            self.ends[partition] = offset
            if partition in self._unverified and offset < self.positions[partition].offset:
                self._reposition(partition, None)
            elif partition in self._unverified:
                self._verified(partition)
        elif code == KafkaError._AUTO_OFFSET_RESET and partition in self.positions:
            cut = _TRUNCATION.search(error.str())
            self._reposition(partition, int(cut[1]) if cut else None)
        elif code in _UNREADABLE:
            raise UserError(
                f"Partition {partition[1]} of {partition[0]} cannot be read near offset {offset}: "
                f"{error_text(error)}. To skip that batch, use `imbframe state seek`."
            )
        else:
            acls = Acl("Read", "topic", partition[0]), Acl("Read", "group", self._group)
            reason = consumer_event(error, f"Reading {partition[0] or 'from Kafka'}", *acls)
            if self._last_warning != reason.message:
                self._last_warning = reason.message
                log.warning("%s.", reason.message)

    def _reposition(self, partition: Partition, cut: int | None) -> None:
        """Tell recreation, retention and truncation apart, for an offset that the log lacks."""
        self._metadata.refresh_topics()
        self._check_topic_ids()
        if partition in self.moved:
            return
        position, cluster = self.positions[partition], self._metadata.cluster
        start = start_offsets(cluster, [partition])[partition]
        end = end_offsets(cluster, [partition])[partition] if cut is None else cut
        if cause := retention_error(partition, position, start):
            position = self._reset_after_loss(partition, cause)
        elif end >= position.offset:  # only what had been read, or not yet taken, has gone
            position = replace(position, leader_epoch=-1)
        elif cut is None and not position.topic_id:
            position = self._reset_after_loss(partition, _replaced(partition))
        elif 0 <= position.last_offset < end:  # only markers, or they belong to a later epoch
            position = replace(position, offset=max(end, start), leader_epoch=-1)
        else:
            self._report_truncation(partition, end, position.offset)
            position = Position(max(end, start))
        self._move(partition, replace(position, topic_id=self._topic_ids[partition[0]]))

    def _report_truncation(self, partition: Partition, cut: int, reached: int) -> None:
        self.losses += 1
        log.error(
            "Partition %d of %s was truncated at offset %d, as after an unclean leader election. "
            "It had been read up to %d, and Kafka has lost what lay between. Going on from %d.",
            *(partition[1], partition[0], cut, reached, cut),
        )

    def _reset_after_loss(self, partition: Partition, cause: str) -> Position:
        """The position to go on from when unread messages are gone, if the settings allow it."""
        if not self._skip_lost:
            raise UserError(f'{cause} To go on from its start, set on_lost_offsets = "skip".')
        log.error("%s Going on from the start of partition %d.", cause, partition[1])
        self.losses += 1
        return Position(topic_id=self._topic_ids[partition[0]])

    def _verified(self, partition: Partition) -> None:
        self._unverified.discard(partition)
        topic_id = self._topic_ids[partition[0]]
        self.positions[partition] = replace(self.positions[partition], topic_id=topic_id)

    def _move(self, partition: Partition, position: Position) -> None:
        self.release([partition])  # `seek` alone is refused by a partition that has met an error
        self._start(partition, position)
        self.moved.add(partition)

    def _start(self, partition: Partition, position: Position) -> None:
        self.positions[partition] = position
        is_unverified = partition in self._unverified
        offset = position.last_offset if is_unverified else position.offset
        self.consumer.incremental_assign([TopicPartition(*partition, offset)])
        if is_unverified or position.leader_epoch < 0:
            return
        # Only a seek makes the client check the epoch against the leader's log.
        start = TopicPartition(*partition, offset, leader_epoch=position.leader_epoch)
        with classified(f"Seeking in {partition[0]}"):
            for attempts_left in reversed(range(_SEEK_ATTEMPTS)):
                try:
                    self.consumer.seek(start)
                    return
                except KafkaException as error:  # an earlier assignment is still being stopped
                    if error.args[0].code() != KafkaError._STATE or not attempts_left:
                        raise
                sleep(0.01)


def _replaced(partition: Partition) -> str:
    return (
        f"Partition {partition[1]} of {partition[0]} no longer holds the last message that was "
        "read: the topic was recreated or truncated."
    )
