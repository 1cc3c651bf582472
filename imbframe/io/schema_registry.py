"""Avro and JSON Schema in Confluent's framing. Each is turned into plain JSON, and read as that."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from io import BytesIO
from typing import Any
from uuid import UUID

import msgspec

from imbframe.engine.batch import Column
from imbframe.io.json_codec import JsonCodec
from imbframe.plugin import CodecUnavailable

try:
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
    from confluent_kafka.schema_registry.json_schema import JSONDeserializer
    from fastavro import parse_schema, schemaless_reader
except ImportError as missing:
    raise ImportError(f'{missing}. Install imbframe with its extra "registry".') from missing

_NO_SUCH_SCHEMA = 40403
_LOOKUPS = ("get_schema", "get_schema_by_guid", "get_version")
_HEADER_SIZES = {b"\0": 5, b"\1": 17}  # by the first byte: a number follows, or a GUID
# No subject is looked up, since a message names its own schema.
_BY_WRITER = {"subject.name.strategy": lambda *_: None}
_ENCODER = msgspec.json.Encoder(decimal_format="number")


class _FramedCodec(JsonCodec):
    """`to_json` takes a message's header and its body."""

    def __init__(self, to_json: Callable[[bytes, bytes], bytes]) -> None:
        super().__init__()
        self._to_json = to_json

    def decode_columns(
        self, payloads: Sequence[bytes], numeric: frozenset[str] = frozenset()
    ) -> dict[str, Column]:
        return super().decode_columns(list(map(self._unframed, payloads)), numeric)

    def decode(self, payload: bytes) -> dict[str, Any]:
        return super().decode(self._unframed(payload))

    def _unframed(self, payload: bytes) -> bytes:
        size = _HEADER_SIZES.get(payload[:1], len(payload))
        if len(payload) <= size:
            raise ValueError("it is not in the Schema Registry's framing")
        try:
            return self._to_json(payload[:size], payload[size:])
        except CodecUnavailable:
            raise
        except Exception as error:  # the readers raise whatever a wrong byte happens to cause
            raise ValueError(f"it does not match its schema: {error!r}") from error


def avro_codec(url: str, **properties: Any) -> JsonCodec:
    """`url` and the other `properties` go to Confluent's `SchemaRegistryClient`."""
    client = _client(url, properties)

    # Confluent's deserializer expands the schema for each message, and takes four times as long.
    @lru_cache(maxsize=256)
    def schema_of(header: bytes) -> Any:
        if header[0]:
            return _parsed(client, client.get_schema_by_guid(str(UUID(bytes=header[1:]))), {})
        return _parsed(client, client.get_schema(int.from_bytes(header[1:])), {})

    def to_json(header: bytes, body: bytes) -> bytes:
        return _ENCODER.encode(schemaless_reader(BytesIO(body), schema_of(header), None))

    return _FramedCodec(to_json)


def json_schema_codec(url: str | None = None, **properties: Any) -> JsonCodec:
    """With a `url`, each record is checked against its schema, which is a hundred times slower."""
    if url is None:
        if properties:
            raise ValueError(f"{', '.join(properties)} can only be given with the registry's url")
        return _FramedCodec(lambda _, body: body)
    client = _client(url, properties)
    read = JSONDeserializer(None, schema_registry_client=client, conf=_BY_WRITER)
    return _FramedCodec(lambda header, body: _ENCODER.encode(read(header + body)))


def _parsed(client: SchemaRegistryClient, schema: Schema, named: dict[str, Any]) -> Any:
    """An Avro schema. The types that it refers to are fetched first, and entered in `named`."""
    for reference in schema.references or ():
        if reference.name not in named:
            registered = client.get_version(str(reference.subject), reference.version or 1, True)
            _parsed(client, registered.schema, named)
    return parse_schema(json.loads(str(schema.schema_str)), named)


def _client(url: str, properties: dict[str, Any]) -> Any:
    dotted = {name.replace("_", "."): value for name, value in properties.items()}
    client = SchemaRegistryClient({"url": url, "max.retries": 0, "timeout": 5} | dotted)
    for name in _LOOKUPS:
        setattr(client, name, _sparing_the_message(getattr(client, name)))
    return client


def _sparing_the_message(lookup: Callable[..., Any]) -> Callable[..., Any]:
    """Only the registry's word that a schema does not exist puts the fault on the message."""

    @wraps(lookup)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return lookup(*args, **kwargs)
        except Exception as error:
            if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
                raise
            raise CodecUnavailable(f"The Schema Registry is failing: {error}") from error

    return guarded
