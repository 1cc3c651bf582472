"""A message as a dead letter: with headers that say whence and why, and cut to fit its topic."""

from typing import Any, NamedTuple

from confluent_kafka import Message

from imbframe.errors import UserError
from imbframe.io.kafka.limits import TopicLimits
from imbframe.io.kafka.sink import headers_size

_KEPT_OF_OVERSIZED = 100_000  # bytes of a value that is too large to send whole
_LONGEST_REASON = 1000


class DeadLetter(NamedTuple):
    value: bytes | None
    key: bytes | None
    headers: list[tuple[str, Any]]

    @property
    def size(self) -> int:
        return len(self.value or b"") + len(self.key or b"") + headers_size(self.headers)


def origin_key(message: Message) -> bytes:
    """A key for a compacted topic. It is unique, so that compaction removes nothing."""
    return f"{message.topic()}:{message.partition()}:{message.offset()}".encode()


def dead_letter(message: Message, reason: str, topic: str, limits: TopicLimits) -> DeadLetter:
    origin = [
        ("imbframe.topic", str(message.topic()).encode()),
        ("imbframe.partition", b"%d" % (message.partition() or 0)),
        ("imbframe.offset", b"%d" % (message.offset() or 0)),
    ]
    why = reason[:_LONGEST_REASON].encode(errors="replace")
    spare_key = origin_key(message) if limits.needs_key else None
    key = spare_key if message.key() is None else message.key()
    try:
        own = list(message.headers() or ())
    except UnicodeDecodeError, SystemError:  # the client cannot give names that are not UTF-8
        own = []
    whole = DeadLetter(message.value(), key, [*own, *origin, ("imbframe.reason", why)])  # type: ignore[list-item]
    if whole.size <= limits.message_bytes:
        return whole

    origin.append(("imbframe.truncated", b"%d" % len(message)))
    least = DeadLetter(b"", spare_key, [*origin, ("imbframe.reason", b"")])
    if (room := limits.message_bytes - least.size) < 0:
        raise UserError(
            f"The topic {topic} takes messages of only about {limits.message_bytes} bytes, too few "
            "to say where a dead letter came from. Raise its max.message.bytes."
        )
    why = why[:room].decode(errors="ignore").encode()
    room -= len(why)
    if len(key or b"") > room // 2:
        key = spare_key
    elif key is not spare_key:
        room -= len(key or b"")
    value = (message.value() or b"")[: min(room, _KEPT_OF_OVERSIZED)]
    return DeadLetter(value, key, [*origin, ("imbframe.reason", why)])
