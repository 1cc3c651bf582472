"""A model's snapshots on a compacted topic: signed, in parts, and put together again."""

import zlib
from collections.abc import Iterator
from typing import Any

import msgspec
from confluent_kafka import Message

from imbframe.errors import UserError
from imbframe.io.kafka.signing import FORMAT, Refused, Signer, check_format
from imbframe.io.kafka.sink import Sink
from imbframe.packing import pack, unpack

UNTRAINED = b"untrained"  # begins the keys of a snapshot that has no model yet
PART_BYTES, MOST_PARTS = 500_000, 2000
_PART_FRAMING = 128  # bytes of a part's key and other fields, at most
_LARGEST = 2 << 30  # bytes, unpacked
_ASSEMBLIES = 4  # snapshots whose parts are awaited at a time


class _Part(msgspec.Struct):
    format: int
    digest: bytes  # of the whole snapshot
    index: int
    count: int
    data: bytes


class SnapshotCodec:
    """Splits a snapshot into signed messages, and reassembles it."""

    def __init__(self, topic: str, name: str, key: str) -> None:
        self.topic, self._signer = topic, Signer(name, key)
        self._published = 0
        self._parts: dict[tuple[bytes, int], dict[int, bytes]] = {}

    def publish(self, sink: Sink, snapshot: dict[str, Any], *, trained: bool) -> int:
        """Send a snapshot, and return the number of its parts.

        Two sets of keys take turns, so compaction leaves a whole snapshot even after a crash. One
        without a model has keys of its own, so that it replaces none that has one.
        """
        self._published += trained
        prefix = b"%d" % (self._published % 2) if trained else UNTRAINED
        room = sink.limits.topics[self.topic].message_bytes - _PART_FRAMING
        parts = list(self.split(snapshot, max(min(PART_BYTES, room), 1)))
        keys = [b"%b/%d" % (prefix, index) for index in range(len(parts))]
        sink.send(self.topic, parts, keys, partition=0)
        return len(parts)

    def split(self, snapshot: dict[str, Any], part_bytes: int) -> Iterator[bytes]:
        body = zlib.compress(pack(snapshot), 1)
        digest, starts = self._signer.digest(body), range(0, len(body), part_bytes)
        if len(starts) > MOST_PARTS:
            raise UserError(
                f"A snapshot of {len(body):,} bytes does not fit {MOST_PARTS:,} messages on "
                f"{self.topic}. Raise the topic's max.message.bytes, or choose a smaller model."
            )
        for index, start in enumerate(starts):
            part = _Part(FORMAT, digest, index, len(starts), body[start : start + part_bytes])
            yield msgspec.msgpack.encode(part)

    def assemble(self, message: Message) -> bytes | None:
        """Take a part. Returns the body of the snapshot that it completes, if it does."""
        try:
            part = msgspec.msgpack.decode(message.value() or b"", type=_Part)
        except ValueError as error:
            raise Refused(f"it is not part of a snapshot ({error})") from None
        check_format(part.format)
        if not 0 <= part.index < part.count <= MOST_PARTS:
            raise Refused(f"it claims to be part {part.index} of {part.count}")
        earlier = self._parts.pop(key := (part.digest, part.count), {})
        # After a refusal, the same snapshot is sent again from its start, in smaller parts.
        parts = self._parts[key] = earlier if part.index else {}
        parts[part.index] = part.data
        if len(self._parts) > _ASSEMBLIES:
            del self._parts[next(iter(self._parts))]
        if len(parts) < part.count:
            return None
        body = b"".join(data for _, data in sorted(self._parts.pop(key).items()))
        self._signer.verify(body, part.digest)
        return body

    @staticmethod
    def open(body: bytes) -> dict[str, Any]:
        return unpack(zlib.decompressobj().decompress(body, _LARGEST))
