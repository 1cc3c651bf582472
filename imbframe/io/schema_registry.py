"""Avro and JSON Schema in Confluent's framing, read by confluent-kafka's own deserializers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec

from imbframe.plugin import CodecUnavailable

try:
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer
    from confluent_kafka.schema_registry.json_schema import JSONDeserializer
except ImportError as missing:
    raise ImportError(f'{missing}. Install imbframe with its extra "registry".') from missing

_NO_SUCH_SCHEMA = 40403
_LOOKUPS = ("get_schema", "get_schema_by_guid", "get_version")
# No subject is looked up, since a message names its own schema.
_BY_WRITER = {"subject.name.strategy": lambda *_: None}
_ENCODER = msgspec.json.Encoder(decimal_format="number")


class _RegistryCodec:
    def __init__(self, deserialize: Callable[[bytes], Any]) -> None:
        self._deserialize = deserialize

    def decode(self, payload: bytes) -> dict[str, Any]:
        try:
            record = self._deserialize(payload)
            # Avro's dates, decimals and bytes become what they would be in JSON.
            return msgspec.json.decode(_ENCODER.encode(record), type=dict)
        except CodecUnavailable:
            raise
        except Exception as error:  # the readers raise whatever a wrong byte happens to cause
            raise ValueError(f"it does not match its schema: {error!r}") from error


def avro_codec(url: str, **properties: Any) -> _RegistryCodec:
    """`url` and the other `properties` go to Confluent's `SchemaRegistryClient`."""
    return _RegistryCodec(AvroDeserializer(_client(url, properties), conf=_BY_WRITER))


def json_schema_codec(url: str, **properties: Any) -> _RegistryCodec:
    """`url` and the other `properties` go to Confluent's `SchemaRegistryClient`."""
    client = _client(url, properties)
    return _RegistryCodec(JSONDeserializer(None, schema_registry_client=client, conf=_BY_WRITER))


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
