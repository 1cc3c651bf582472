"""Records from Kafka messages, through a codec."""

from contextlib import suppress
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.batch import Batch, Columns, Faults, Records
from imbframe.engine.rows import RecordMetadata, topic_number
from imbframe.engine.settings import EngineSettings
from imbframe.io.answers import Origins
from imbframe.io.envelopes import unwrap
from imbframe.io.json_codec import JsonCodec
from imbframe.io.kafka.errors import TransientError
from imbframe.plugin import Codec, CodecUnavailable

MAX_RECORD_BYTES = 8 << 20
_PART_BYTES = 4 << 20  # decoded at a time: as Python objects, they can take 25 times as much


class Decoded(NamedTuple):
    """A batch of messages as records. Tombstones and deletions are neither records nor faults.

    Attributes:
        messages: Those that the records are of.
        indices: Their indices among all the messages.
        faults: Why each of some others is no record, by its index among all the messages.
        origins: Those of the records.
    """

    records: Batch
    messages: list[Message]
    indices: Ints
    faults: Faults
    origins: Origins


def parts_by_size(messages: list[Message]) -> list[slice]:
    """Consecutive parts that are small enough to be decoded at once."""
    if sum(map(len, messages)) <= _PART_BYTES:
        return [slice(None)] if messages else []
    parts = np.cumsum(list(map(len, messages))) // _PART_BYTES
    starts = np.flatnonzero(np.diff(parts, prepend=-1)).tolist()
    return list(starmap(slice, pairwise([*starts, len(messages)])))


def decode(
    codec: Codec,
    messages: list[Message],
    settings: EngineSettings,
    numeric: frozenset[str] = frozenset(),
) -> Decoded:
    """Raises `TransientError` while a service that the codec needs is down."""
    records, indices, faults = _decode_values(codec, messages, numeric)
    if unwrapped := unwrap(records, settings):
        faults |= {int(indices[row]): reason for row, reason in unwrapped.faults.items()}
        records, indices = Records([*unwrapped.records.values()]), indices[[*unwrapped.records]]
    if len(indices) < len(messages):
        messages = [messages[index] for index in indices.tolist()]
    places = Message.topic, Message.partition, Message.offset
    origins = Origins(*(list(map(place, messages)) for place in places))
    return Decoded(records, messages, indices, faults, origins)


def _decode_values(
    codec: Codec, messages: list[Message], numeric: frozenset[str]
) -> tuple[Batch, Ints, Faults]:
    payloads: list[Any]
    if isinstance(codec, JsonCodec):
        payloads = codec.payloads(messages)
        if max(map(len, messages)) <= MAX_RECORD_BYTES:
            # If that fails, find out which message it was, and why.
            with suppress(ValueError, TypeError, RecursionError, CodecUnavailable):
                return (
                    Columns(codec.decode_columns(payloads, numeric)),
                    np.arange(len(messages)),
                    {},
                )
    else:
        payloads = list(map(Message.value, messages))
    records, faults = {}, {}
    for index, payload in enumerate(payloads):
        try:
            if payload is not None:
                records[index] = _decode_one(codec, payload)
        except (ValueError, RecursionError) as error:
            faults[index] = str(error) or repr(error)
        except CodecUnavailable as error:
            raise TransientError(str(error).rstrip("."), "codec") from error
    return Records([*records.values()]), np.array([*records], np.int64), faults


def record_metadata(origins: Origins, topics: list[str], times: Floats) -> RecordMetadata:
    """The weight, time and source offset of each message, which is from one of these `topics`."""
    sources = np.full((len(times), 3), topic_number(topics[0]))
    if len(topics) > 1:
        sources[:, 0] = list(map(topic_number, origins.topics))
    for column, numbers in enumerate(origins[1:], 1):
        sources[:, column] = np.fromiter(numbers, np.int64, len(times))
    return RecordMetadata(np.ones(len(times)), times, sources)


def _decode_one(codec: Codec, payload: bytes) -> dict[str, Any]:
    if len(payload) > MAX_RECORD_BYTES:
        raise ValueError(f"it is larger than {MAX_RECORD_BYTES >> 20} MiB")
    return codec.decode(payload)
