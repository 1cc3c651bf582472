"""The codec of records in JSON."""

from collections.abc import Callable, Sequence
from itertools import chain, starmap
from math import nan
from operator import itemgetter
from struct import Struct
from struct import error as PackingError
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import Message
from msgspec.structs import astuple

from imbframe.engine.fields.batch import MAX_FIELDS
from imbframe.values.columns import Column, decode_object

_BLOCK = 50
_decode = msgspec.json.Decoder(dict).decode


class JsonCodec:
    """One JSON object a message. `NaN` and `Infinity`, which Python writes, count as missing."""

    def __init__(self) -> None:
        self._learn(["id"])

    def probe(self) -> bool:
        """Whether it uses a registry. Raises `CodecUnavailable` if that does not answer."""
        return False

    def payloads(self, messages: Sequence[Message]) -> list[Any]:
        """What is decoded of each message."""
        return list(map(Message.value, messages))

    def decode_columns(
        self, payloads: Sequence[bytes], numeric: frozenset[str] = frozenset()
    ) -> dict[str, Column]:
        """All the records by field, or an exception if any payload is at fault or unusual.

        They are read into a struct of the fields seen lately, which is twice as fast as dicts.
        The `numeric` fields come as arrays, unless one of their values is no number.
        """
        try:
            return self._columns(payloads, numeric)
        except msgspec.ValidationError:
            records = sorted(map(_decode, payloads), key=len, reverse=True)
            seen = dict.fromkeys(chain.from_iterable(records))
            if len(seen) > MAX_FIELDS or len(seen) * len(payloads) > sum(map(len, payloads)):
                raise  # columns would be mostly empty
            together = seen | dict.fromkeys(self._fields)
            self._learn([*(together if len(together) <= 2 * len(seen) else seen)])
            return self._columns(payloads, numeric)

    def _learn(self, fields: list[str]) -> None:
        """Keep the order of the messages' keys: msgspec seeks each from where it found the last."""
        struct = json_struct(fields, forbid_unknown_fields=True)
        self._fields, self._decode_known = fields, msgspec.json.Decoder(struct).decode

    def _columns(self, payloads: Sequence[bytes], numeric: frozenset[str]) -> dict[str, Column]:
        """A few rows at a time, so that their numbers are packed while they are in the cache."""
        # Any other value is packed as its truth, only to keep its place.
        pack = Struct("".join("d" if name in numeric else "?7x" for name in self._fields)).pack
        others: dict[int, list[Any]] = {
            j: [] for j, name in enumerate(self._fields) if name not in numeric
        }
        blocks = []
        for start in range(0, len(payloads), _BLOCK):
            rows = list(map(astuple, map(self._decode_known, payloads[start : start + _BLOCK])))
            for j, column in others.items():
                column += map(itemgetter(j), rows)
            try:
                blocks.append(_packed(pack, rows))
            except PackingError:
                return self._columns(payloads, frozenset())
        arrays = np.frombuffer(b"".join(blocks)).reshape(len(payloads), len(self._fields)).T
        return {name: others.get(j, arrays[j]) for j, name in enumerate(self._fields)}

    def decode(self, payload: bytes) -> dict[str, Any]:
        return decode_object(payload)


def _packed(pack: Callable[..., bytes], rows: list[tuple[Any, ...]]) -> bytes:
    try:
        return b"".join(starmap(pack, rows))
    except PackingError:
        return b"".join([pack(*[nan if v is None else v for v in row]) for row in rows])


def json_struct(names: Sequence[str], **options: Any) -> Any:
    """A struct type with these keys. Raises `ValueError` for one that JSON would escape."""
    renamed = {f"f{i}": name for i, name in enumerate(names)}
    fields = [(field, Any, None) for field in renamed]
    return msgspec.defstruct("Fields", fields, rename=renamed, gc=False, **options)
