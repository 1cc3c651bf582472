"""Avro bodies as JSON, read with the tolerance of Java's deserializer."""

import json
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import partial
from io import BytesIO
from typing import Any

import msgspec
from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

_ENCODER = msgspec.json.Encoder(decimal_format="number")
_PRIMITIVES = {"null", "boolean", "int", "long", "float", "double", "bytes", "string"}
_CLAMPED = "imbframe-"  # begins the names of logical types that keep a time within Python's range
_EPOCH = datetime(1970, 1, 1)
_TIMES = {  # a logical type's underlying type, its epoch, and its unit in microseconds
    "date": ("int", _EPOCH.date(), 86_400_000_000),
    "timestamp-millis": ("long", _EPOCH.replace(tzinfo=UTC), 1000),
    "timestamp-micros": ("long", _EPOCH.replace(tzinfo=UTC), 1),
    "local-timestamp-millis": ("long", _EPOCH, 1000),
    "local-timestamp-micros": ("long", _EPOCH, 1),
}


def avro_reader(schema: str, referenced: list[str]) -> Callable[[bytes], bytes]:
    """A function from a body to JSON. `referenced` are the schemas that `schema` names."""
    definitions: dict[str, Any] = {}
    for text in referenced:
        _inlined(json.loads(text), "", definitions, set())
    whole = _inlined(json.loads(schema), "", definitions, set())
    # The library's own readers of times are faster, so the clamping ones are the second attempt.
    usual, clamping = parse_schema(whole), parse_schema(_clamping(whole))

    def to_json(body: bytes) -> bytes:
        try:
            record = schemaless_reader(BytesIO(body), usual, None)
        except OverflowError, ValueError:
            record = schemaless_reader(BytesIO(body), clamping, None)
        return _ENCODER.encode(record)

    return to_json


def _inlined(schema: Any, namespace: str, definitions: dict[str, Any], defined: set[str]) -> Any:
    """The schema with each named type defined at its first use, and with only what decodes.

    So defaults, which a writer's schema does not need and Java does not check, are left out, as
    are logical types that are invalid or change nothing in JSON. Definitions that are met are
    entered in `definitions`, by full name.
    """
    if isinstance(schema, list):
        return [_inlined(branch, namespace, definitions, defined) for branch in schema]
    if isinstance(schema, str):
        if schema in _PRIMITIVES:
            return schema
        name = _full_name(schema, namespace)
        name = name if name in definitions else schema
        if name in defined or name not in definitions:
            return name
        schema = definitions[name]
    result = dict(schema)
    if "name" in result and result["type"] in ("record", "error", "enum", "fixed"):
        name = _full_name(result["name"], result.get("namespace", namespace) or "")
        namespace = name.rpartition(".")[0]
        definitions[name] = result = result | {"name": name, "namespace": namespace}
        if name in defined:
            return name
        defined.add(name)
    result = {key: value for key, value in result.items() if key != "default"}
    inner = partial(_inlined, namespace=namespace, definitions=definitions, defined=defined)
    if "fields" in result:
        result["fields"] = [{"name": f["name"], "type": inner(f["type"])} for f in result["fields"]]
    for key in result.keys() & {"items", "values"}:
        result[key] = inner(result[key])
    precision, scale = result.get("precision"), result.get("scale", 0)
    is_decimal = type(precision) is type(scale) is int and 0 <= scale <= precision > 0
    if result.get("logicalType") in ("uuid", None if is_decimal else "decimal"):
        result.pop("logicalType", None)
    return result


def _full_name(name: str, namespace: str) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _clamping(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_clamping, schema))
    if not isinstance(schema, dict):
        return schema
    result = {key: _clamping(value) for key, value in schema.items()}
    if result.get("logicalType") in _TIMES:
        result["logicalType"] = _CLAMPED + result["logicalType"]
    return result


def _read_clamped(epoch: date, unit: int, value: int, *_: Any) -> date:
    """Producers write the largest number for "never", which is beyond the year 9999."""
    try:
        return epoch + timedelta(microseconds=value * unit)
    except OverflowError:
        limit = type(epoch).max if value > 0 else type(epoch).min
        return limit.replace(tzinfo=epoch.tzinfo) if isinstance(epoch, datetime) else limit  # type: ignore[call-arg]


for _name, (_type, _epoch, _unit) in _TIMES.items():
    LOGICAL_READERS[f"{_type}-{_CLAMPED}{_name}"] = partial(_read_clamped, _epoch, _unit)
