"""The messages of the topic of profiles: numbered, signed, and of plain values and arrays."""

from dataclasses import dataclass
from typing import Any

import msgspec

from imbframe.engine.replication.layout import ProfileLayout, ProfileRows, TableLayout
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.signing import FORMAT, Refused, Signer, check_format
from imbframe.io.kafka.source import Position
from imbframe.packing import pack, unpack

_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Generation:
    """A series of messages that begins with all rows of a layout, and goes on with their changes.

    Attributes:
        id: Is random.
        keyed: The fields whose values each stay in one partition.
    """

    id: str
    layout: ProfileLayout
    keyed: list[str]


@dataclass(frozen=True)
class CheckpointEnd:
    """The end of a checkpoint's rows, which take effect together.

    Attributes:
        first: The number of the oldest message that is still needed.
        positions: Those in the input, up to which the rows include every record.
    """

    first: int
    positions: dict[Partition, Position]


@dataclass(frozen=True)
class ProfileMessage:
    """One message of the topic: rows, or the end of a checkpoint.

    Numbers are consecutive, and each is a key of its own, so that none replaces another.
    """

    number: int
    generation: Generation
    content: ProfileRows | CheckpointEnd


class ProfileCodec:
    """Encodes, signs and verifies the messages of the topic of profiles."""

    def __init__(self, name: str, key: str) -> None:
        self._signer = Signer(name, key, "profiles")

    def encode(self, message: ProfileMessage) -> bytes:
        generation, content = message.generation, message.content
        header = generation.id, generation.layout.id, generation.layout.tables, generation.keyed
        own: Any = content
        if isinstance(content, CheckpointEnd):
            own = content.first, list(content.positions.items())
        body = pack([FORMAT, message.number, header, own])
        return self._signer.digest(body) + body

    def decode(self, value: bytes) -> ProfileMessage:
        digest, body = value[:_DIGEST_BYTES], memoryview(value)[_DIGEST_BYTES:]
        self._signer.verify(body, digest)
        try:
            version, *fields = unpack(body)
            check_format(version)
            number, (generation, layout, tables, keyed), own = fields
            layout = ProfileLayout(layout, msgspec.convert(tables, list[TableLayout]))
            return ProfileMessage(
                number, Generation(generation, layout, keyed), _content(own, layout)
            )
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise Refused(str(error)) from None


def _content(fields: list[Any], layout: ProfileLayout) -> ProfileRows | CheckpointEnd:
    """Raises unless rows fit their table, since a kernel checks no index."""
    if len(fields) == 2:
        return CheckpointEnd(
            fields[0], dict(msgspec.convert(fields[1], list[tuple[Partition, Position]]))
        )
    rows = ProfileRows(*fields)
    table = layout.tables[rows.table]
    for name, values in rows.arrays.items():
        size, is_bytes = table.sizes[name], (values.dtype, rows.places.dtype) == ("u1", "i8")
        width = values.shape[1] if not table.key and size % values.shape[1] == 0 else size
        if not is_bytes or values.shape != (*rows.places.shape, width):
            raise ValueError(f"its array {name} does not fit its layout")
    return rows
