"""Avro, Protobuf and JSON Schema in Confluent's framing. Each is read by way of plain JSON."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, wraps
from typing import Any
from uuid import UUID

from confluent_kafka import Message

from imbframe.io.json_codec import JsonCodec
from imbframe.plugin import CodecUnavailable
from imbframe.values.columns import Column

try:
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

    from imbframe.io.avro import avro_reader
    from imbframe.io.json_schema import json_schema_reader
except ImportError as missing:
    raise ImportError(f'{missing}. Install imbframe with its extra "registry".') from missing

_NO_SUCH_SCHEMA, _LARGEST_ID = 40403, 2**31 - 1
_REFUSED_LOOKUP = (400, 403, 404, 422)  # statuses that a healthy registry can give for a junk id
_LOOKUPS = ("get_schema", "get_schema_by_guid", "get_version")
_PREFIX_SIZES = {b"\0": 5, b"\1": 17}  # by the first byte: a number follows, or a GUID
_SCHEMA_ID_HEADER = "__value_schema_id"  # holds the prefix, if the producer has left it out


class FramedCodec(JsonCodec):
    """A codec for messages that name their schema. `to_json` takes that prefix and the body."""

    def __init__(
        self, to_json: Callable[[bytes, bytes], bytes], registry: _Registry | None = None
    ) -> None:
        super().__init__()
        self._to_json, self._registry = to_json, registry

    def probe(self) -> bool:
        if self._registry:
            self._registry.probe()
        return self._registry is not None

    def payloads(self, messages: Sequence[Message]) -> list[Any]:
        with suppress(UnicodeDecodeError, SystemError):
            if not any(map(Message.headers, messages)):
                return super().payloads(messages)
        return list(map(_with_prefix, messages))

    def decode_columns(
        self, payloads: Sequence[bytes], numeric: frozenset[str] = frozenset()
    ) -> dict[str, Column]:
        return super().decode_columns(list(map(self._unframed, payloads)), numeric)

    def decode(self, payload: bytes) -> dict[str, Any]:
        return super().decode(self._unframed(payload))

    def _unframed(self, payload: bytes) -> bytes:
        size = _PREFIX_SIZES.get(payload[:1], len(payload))
        if len(payload) <= size:
            raise ValueError("it is not in the Schema Registry's framing")
        try:
            return self._to_json(payload[:size], payload[size:])
        except CodecUnavailable:
            raise
        except Exception as error:  # the readers raise whatever a wrong byte happens to cause
            raise ValueError(f"it does not match its schema: {error!r}") from error


def avro_codec(url: str, **properties: Any) -> FramedCodec:
    """`url` and the other `properties` go to Confluent's `SchemaRegistryClient`."""
    # Confluent's deserializer expands the schema for each message, and takes four times as long.
    return _by_writers_schema(
        _Registry(url, properties), lambda text, named: avro_reader(text, [*named.values()])
    )


def protobuf_codec(url: str, **properties: Any) -> FramedCodec:
    """Like `avro_codec`. It needs no generated classes."""
    try:
        from imbframe.io.protobuf import protobuf_reader
    except ImportError as missing:
        raise ImportError(f'{missing}. Install imbframe with its extra "protobuf".') from missing
    return _by_writers_schema(_Registry(url, properties), protobuf_reader)


def _by_writers_schema(
    registry: _Registry, make_reader: Callable[[str, dict[str, str]], Callable[[bytes], bytes]]
) -> FramedCodec:
    """`make_reader` takes a schema's text, and the texts of those that it refers to, by name."""
    client = registry.client

    @lru_cache(maxsize=256)
    def reader_of(prefix: bytes) -> Callable[[bytes], bytes] | str:
        if prefix[0]:
            schema = client.get_schema_by_guid(str(UUID(bytes=prefix[1:])))
        else:
            schema = client.get_schema(int.from_bytes(prefix[1:]))
        referenced = _referenced(client, schema, {})
        try:
            return make_reader(str(schema.schema_str), referenced)
        except ValueError as error:  # kept, so that it is not compiled again for each message
            return str(error)
        except OSError as error:
            raise CodecUnavailable(f"A schema cannot be compiled: {error}") from error

    def to_json(prefix: bytes, body: bytes) -> bytes:
        if isinstance(reader := reader_of(prefix), str):
            raise ValueError(reader)
        return reader(body)

    return FramedCodec(to_json, registry)


def json_schema_codec(url: str | None = None, **properties: Any) -> FramedCodec:
    """With a `url`, each record is checked against its schema."""
    if url is None:
        if properties:
            raise ValueError(f"{', '.join(properties)} can only be given with the registry's url")
        return FramedCodec(lambda _, body: body)
    return _by_writers_schema(_Registry(url, properties), json_schema_reader)


class _Registry:
    """A client whose lookups tell a failing registry from a message that names no schema."""

    def __init__(self, url: str, properties: dict[str, Any]) -> None:
        dotted = {name.replace("_", "."): value for name, value in properties.items()}
        self.client: Any = SchemaRegistryClient(
            {"url": url, "max.retries": 0, "timeout": 5} | dotted
        )
        self._get_schema = self.client.get_schema
        for name in _LOOKUPS:
            setattr(self.client, name, self._guarded(getattr(self.client, name)))

    def probe(self) -> None:
        """Raise unless it answers as a registry does, for an id that is valid and unused."""
        try:
            self._get_schema(_LARGEST_ID)
        except Exception as error:
            if getattr(error, "error_code", None) != _NO_SUCH_SCHEMA:
                raise _unavailable(error) from error

    def _guarded(self, lookup: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(lookup)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            try:
                return lookup(*args, **kwargs)
            except Exception as error:
                if getattr(error, "http_status_code", None) not in _REFUSED_LOOKUP:
                    raise _unavailable(error) from error
                if getattr(error, "error_code", None) != _NO_SUCH_SCHEMA:
                    self.probe()  # a wrong URL, or a proxy without its backend, gives a 404 too
                raise

        return guarded


def _unavailable(error: Exception) -> CodecUnavailable:
    return CodecUnavailable(f"The Schema Registry is failing: {error}")


def _referenced(client: Any, schema: Schema, found: dict[str, str]) -> dict[str, str]:
    """`found`, with the text of each schema that this one refers to, directly or not."""
    for reference in schema.references or ():
        if (name := str(reference.name)) not in found:
            target = client.get_version(str(reference.subject), reference.version or 1, True).schema
            found[name] = target.schema_str
            _referenced(client, target, found)
    return found


def _with_prefix(message: Message) -> bytes | None:
    value = message.value()
    with suppress(UnicodeDecodeError, SystemError):  # a header's name that is not UTF-8
        prefix: Any = dict(message.headers() or ()).get(_SCHEMA_ID_HEADER)
        if value is not None and prefix and len(prefix) == _PREFIX_SIZES.get(prefix[:1]):
            return prefix + value
    return value
