"""Read every partition of some topics from saved positions, and never skip a message quietly."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Partition

log = logging.getLogger(__name__)

_FEWEST, _MOST = 250, 8000  # messages that a fetch may be asked for
_QUICK, _SLOW = 0.1, 0.3  # seconds spent on a batch, after which the next is doubled or halved
# Waiting cures none of these; and after the last three, the client would skip messages.
_HOPELESS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError._BAD_MSG,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
)


@dataclass
class Position:
    """The offset to read next, and the last message read, by which a topic is known again."""

    offset: int = OFFSET_BEGINNING
    last_offset: int = -1
    last_time: int = -1


def partition_of(message: Message) -> Partition:
    return message.topic(), message.partition()  # type: ignore[return-value]


class Source:
    """Positions move as `take` is told of messages, not as they are fetched.

    Attributes:
        ends: For each partition, the offset at which the consumer last met its end.
        restarted: Partitions whose positions were lost and skipped past; the caller empties it.
        behind: Whether the last fetch left messages waiting.
    """

    def __init__(self, consumer: Consumer, *, skip_lost: bool) -> None:
        self.consumer, self._skip_lost = consumer, skip_lost
        self.positions: dict[Partition, Position] = {}
        self.ends: dict[Partition, int] = {}
        self.restarted: list[Partition] = []
        self._topics: set[str] = set()
        self._unverified: set[Partition] = set()
        self._released: set[Partition] = set()
        self._warned = ""
        self.behind = False
        self._most, self._fetched_at = _FEWEST, monotonic()

    def assign(self, positions: dict[Partition, Position]) -> None:
        """Start reading these partitions too, from the last message read if it is still there."""
        for topic in {topic for topic, _ in positions}:
            # Without the leaders at hand, the client would pause half a second before it fetches.
            self.consumer.list_topics(topic, timeout=30)
            self._topics.add(topic)
        starts = []
        for partition, position in positions.items():
            self.positions[partition] = position
            start = position.offset
            if position.last_offset >= 0:
                start = position.last_offset
                self._unverified.add(partition)
            starts.append(TopicPartition(*partition, start))
        self.consumer.incremental_assign(starts)

    def release(self, partitions: list[Partition]) -> None:
        """Forget partitions that a group has taken away."""
        for partition in partitions:
            self.positions.pop(partition, None)
            self.ends.pop(partition, None)
        self._released.update(partitions)

    def fetch(self, timeout: float) -> list[Message]:
        """What has arrived, waiting only if nothing has.

        Under a backlog, batches grow as long as they are dealt with quickly: large ones cost less
        a message, but wide records or a slow model must not hold up the caller's other duties.
        """
        spent = monotonic() - self._fetched_at
        factor = 0.5 if spent > _SLOW else 2 if self.behind and spent < _QUICK else 1
        most = self._most = min(max(int(factor * self._most), _FEWEST), _MOST)
        self._released.clear()
        messages = self.consumer.consume(most, 0)
        if not messages and (first := self.consumer.poll(timeout)) is not None:
            messages = [first, *self.consumer.consume(most - 1, 0)]
        self.behind, self._fetched_at = len(messages) == most, monotonic()
        if self._unverified or self._released or any(map(Message.error, messages)):
            rewound = set(self._released)  # taken away during this very fetch
            messages = [message for message in messages if self._is_new(message, rewound)]
            for partition in self._released & self.positions.keys():  # and given back
                self._seek(partition, self.positions[partition].offset)
        return messages

    def take(self, messages: list[Message]) -> None:
        """Count these messages as read."""
        partitions: Iterable[Any] = map(Message.partition, messages)
        if len(self._topics) > 1:
            partitions = zip(map(Message.topic, messages), partitions, strict=True)
        for last in dict(zip(partitions, messages, strict=True)).values():
            offset: int = last.offset()  # type: ignore[assignment]
            self.positions[partition_of(last)] = Position(offset + 1, offset, last.timestamp()[1])

    def settle(self, partitions: Iterable[Partition]) -> None:
        """Move these, whose fetched messages have all been taken, past any transaction markers."""
        for partition in partitions:
            if position := self.positions.get(partition):
                position.offset = max(position.offset, self.ends.get(partition, OFFSET_BEGINNING))

    def _is_new(self, message: Message, rewound: set[Partition]) -> bool:
        partition, offset = partition_of(message), message.offset() or 0
        if partition in rewound:
            return False
        if error := message.error():
            if self._handle(error, partition, offset):
                rewound.add(partition)
            return False
        if partition not in self._unverified:
            return True
        position = self.positions[partition]
        replaced = offset == position.last_offset and message.timestamp()[1] != position.last_time
        if replaced:
            self._lose(partition, "holds other messages than before: the topic was recreated")
            rewound.add(partition)
        elif offset >= position.offset - 1:
            self._unverified.discard(partition)
        return not replaced and offset >= position.offset

    def _handle(self, error: KafkaError, partition: Partition, offset: int) -> bool:
        """Deal with an event, and say whether the partition is now read from elsewhere."""
        if error.code() == KafkaError._PARTITION_EOF:
            self.ends[partition] = offset
            if partition not in self._unverified or offset >= self.positions[partition].offset:
                self._unverified.discard(partition)
                return False
        elif error.code() != KafkaError._AUTO_OFFSET_RESET:
            if error.fatal() or error.code() in _HOPELESS:
                raise UserError(f"Reading {partition[0] or 'from Kafka'} failed: {error.str()}.")
            if self._warned != (warning := error.str()):
                self._warned = warning
                log.warning("Kafka: %s.", warning)
            return False

        low, high = self.consumer.get_watermark_offsets(TopicPartition(*partition), timeout=30)
        wanted = self.positions.get(partition, Position(offset)).offset
        if partition in self._unverified and low <= wanted <= high:
            self._seek(partition, wanted)  # only the message before it has gone
        elif wanted < low:
            self._lose(partition, f"now starts at offset {low}, but {wanted} is due: retention "
                       f"has deleted {low - wanted:,} unread messages")  # fmt: skip
        else:
            self._lose(partition, f"ends at offset {high}, but {wanted} is due: the topic was "
                       "recreated or truncated")  # fmt: skip
        return True

    def _lose(self, partition: Partition, cause: str) -> None:
        where = f"Partition {partition[1]} of {partition[0]} {cause}."
        if not self._skip_lost:
            raise UserError(f'{where} To go on from its start, set on_lost_offsets = "skip".')
        log.error("%s Going on from its start.", where)
        self.positions[partition] = Position()
        self.restarted.append(partition)
        self._seek(partition, OFFSET_BEGINNING)

    def _seek(self, partition: Partition, offset: int) -> None:
        self._unverified.discard(partition)
        self.ends.pop(partition, None)
        # Not `seek`, which a partition that has met an error refuses.
        self.consumer.incremental_unassign([TopicPartition(*partition)])
        self.consumer.incremental_assign([TopicPartition(*partition, offset)])
