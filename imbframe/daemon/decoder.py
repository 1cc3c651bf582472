"""Records from Kafka messages, through a codec."""

from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message

from imbframe.compiled import Floats
from imbframe.engine.fields.batch import Batch, Columns, Records
from imbframe.engine.fields.values import Faults
from imbframe.engine.rows import RecordMetadata, topic_number
from imbframe.io.json_codec import JsonCodec
from imbframe.io.kafka.errors import TransientError
from imbframe.plugin import Codec, CodecUnavailable

MAX_RECORD_BYTES = 8 << 20


class Decoded(NamedTuple):
    """A batch of messages as records.

    Attributes:
        messages: Those that the records are of.
        faults: Why each of the others is no record, by its index among all the messages.
    """

    records: Batch
    messages: list[Message]
    faults: Faults


def decode(codec: Codec, messages: list[Message], numeric: frozenset[str] = frozenset()) -> Decoded:
    """Raises `TransientError` while a service that the codec needs is down."""
    payloads: list[Any]
    if isinstance(codec, JsonCodec):
        payloads = codec.payloads(messages)
        if max(map(len, messages)) <= MAX_RECORD_BYTES:
            # If that fails, find out which message it was, and why.
            with suppress(ValueError, TypeError, RecursionError, CodecUnavailable):
                return Decoded(Columns(codec.decode_columns(payloads, numeric)), messages, {})
    else:
        payloads = list(map(Message.value, messages))
    records, faults = [], {}
    for index, payload in enumerate(payloads):
        try:
            records.append(_decode_one(codec, payload))
        except (ValueError, RecursionError) as error:
            faults[index] = str(error) or repr(error)
        except CodecUnavailable as error:
            raise TransientError(str(error).rstrip("."), "codec") from error
    decoded = [message for index, message in enumerate(messages) if index not in faults]
    return Decoded(Records(records), decoded, faults)


def record_metadata(
    messages: list[Message], topics: list[str], times: Floats | None = None
) -> RecordMetadata:
    """That of messages from these `topics`. Without `times`, they have their own timestamps."""
    size, sources = len(messages), np.full((len(messages), 3), topic_number(topics[0]))
    if len(topics) > 1:
        sources[:, 0] = [topic_number(message.topic()) for message in messages]
    sources[:, 1] = np.fromiter(map(Message.partition, messages), np.int64, size)
    sources[:, 2] = np.fromiter(map(Message.offset, messages), np.int64, size)
    if times is None:
        times = (
            np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), float, size) / 1000
        )
    return RecordMetadata(np.ones(size), times, sources)


def _decode_one(codec: Codec, payload: bytes | None) -> dict[str, Any]:
    if payload is None:
        raise ValueError("it has no value")
    if len(payload) > MAX_RECORD_BYTES:
        raise ValueError(f"it is larger than {MAX_RECORD_BYTES >> 20} MiB")
    return codec.decode(payload)
