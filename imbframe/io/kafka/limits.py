"""What a producer may send: each topic's limits, and how much may be in flight at a time."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from confluent_kafka import KafkaError

TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)

_CLIENT_DEFAULT = 1_000_000  # of librdkafka's message.max.bytes and batch.size
_FRAMING = 128  # bytes that the protocol adds to a batch of one message, at most
_FEWEST_IN_FLIGHT, _MOST_IN_FLIGHT = 20, 12_000  # messages
_GOAL, _THROTTLED_GOAL = 5.0, 1.0  # seconds in which all messages in flight are acknowledged
_THROTTLE_MEMORY = 60.0  # seconds; brokers measure a quota over a shorter time


class DeliveryFailure(NamedTuple):
    """A message that was not delivered."""

    topic: str
    error: KafkaError
    size: int
    has_key: bool


@dataclass
class TopicLimits:
    """What one topic accepts: from its settings if they can be read, else from what it refuses.

    Attributes:
        batch_bytes: The broker's limit applies to a batch, not to each message.
        message_bytes: The most for a message's key, value and headers together.
        needs_key: Whether it is compacted.
    """

    batch_bytes: int
    message_bytes: int
    needs_key: bool = False

    def apply_config(self, config: Mapping[str, str]) -> None:
        for name in config.keys() & {"max.message.bytes", "segment.bytes"}:
            self.batch_bytes = min(self.batch_bytes, int(config[name]) - _FRAMING)
            self.message_bytes = min(self.message_bytes, int(config[name]) - _FRAMING)
        self.needs_key |= "compact" in config.get("cleanup.policy", "")

    def tighten(self, refusals: list[DeliveryFailure]) -> str:
        """Adapt to the refused messages. Returns what has changed, or nothing if nothing can."""
        sizes = [r.size for r in refusals if r.error.code() in TOO_LARGE]
        if sizes and (len(sizes) == 1 or max(sizes) >= self.batch_bytes):  # alone in its batch
            self.message_bytes = int(0.9 * min(self.message_bytes, max(sizes)))
            return f"its messages are now kept under {self.message_bytes:,} bytes"
        if sizes:
            self.batch_bytes = max(min(self.batch_bytes, sum(sizes)) // 4, 1)
            return f"its batches are now kept under {self.batch_bytes:,} bytes"
        is_invalid = any(r.error.code() == KafkaError.INVALID_RECORD for r in refusals)
        if is_invalid and not self.needs_key and not all(r.has_key for r in refusals):
            self.needs_key = True
            return "every message now gets a key, as a compacted topic needs"
        return ""


class ProducerLimits:
    """The limits that a process's producers have learned. They outlast each producer.

    Attributes:
        max_in_flight: How many messages may be unacknowledged, or in one transaction. It follows
            the brokers' pace, so that under a quota a transaction ends long before its timeout.
        waiting_since: When the last acknowledgement came, if messages have waited since.
    """

    def __init__(self, properties: Mapping[str, Any]) -> None:
        largest = int(properties.get("message.max.bytes", _CLIENT_DEFAULT))
        self._batch_bytes = int(properties.get("batch.size", _CLIENT_DEFAULT))
        self.topics: defaultdict[str, TopicLimits] = defaultdict(
            lambda: TopicLimits(min(largest, self._batch_bytes), largest - _FRAMING)
        )
        self.max_in_flight = _MOST_IN_FLIGHT
        self.waiting_since: float | None = None
        self._throttled_at, self._throttle_seconds = -inf, 0.0

    @property
    def batch_bytes(self) -> int:
        """For all topics, since the client has one setting."""
        return max(min([self._batch_bytes, *(t.batch_bytes for t in self.topics.values())]), 1)

    @property
    def is_reduced(self) -> bool:
        return self.max_in_flight < _MOST_IN_FLIGHT

    @property
    def throttle_seconds(self) -> float:
        """The longest delay that a quota has lately imposed."""
        is_recent = monotonic() - self._throttled_at < _THROTTLE_MEMORY
        return self._throttle_seconds if is_recent else 0.0

    def note_throttle(self, seconds: float) -> None:
        if seconds > 0:
            self._throttle_seconds = max(self.throttle_seconds, seconds)
            self._throttled_at = monotonic()

    def adapt_max_in_flight(self, messages: int, seconds: float) -> None:
        """Take note that it took this long to have so many acknowledged."""
        # A quota lets a burst through and only then imposes its delay, so it calls for more room.
        # Without one, a wait may be a failover or distance, which a lower limit does not cure.
        goal, growth = (_THROTTLED_GOAL, 1.1) if self.throttle_seconds else (_GOAL, 2)
        if seconds < goal:
            self.max_in_flight = min(int(growth * self.max_in_flight), _MOST_IN_FLIGHT)
        elif seconds > 2 * goal and (self.throttle_seconds or 2 * messages >= self.max_in_flight):
            self.max_in_flight = max(
                min(self.max_in_flight, int(messages * goal / seconds)), _FEWEST_IN_FLIGHT
            )
