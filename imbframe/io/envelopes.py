"""Kafka Connect's JSON envelope and Debezium's change events, as the records they stand for."""

from base64 import b64decode
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from imbframe.engine.fields.batch import Batch, Faults
from imbframe.engine.settings import EngineSettings
from imbframe.values.columns import decode_object, to_json_type

Record = dict[str, Any]

_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium."
_WRITES, _OTHER_EVENTS = ("c", "r", "u"), ("d", "t", "m")  # delete, truncate, log message
_EPOCH = datetime(1970, 1, 1)


class Unwrapped(NamedTuple):
    """A batch without its envelopes.

    Attributes:
        records: By index in the batch. An event that is no record, such as a deletion, is left out.
        faults: Why each of some envelopes could not be read.
    """

    records: dict[int, Record]
    faults: Faults


def unwrap(batch: Batch, settings: EngineSettings) -> Unwrapped | None:
    """None if no record is in an envelope. One in which the id or the label is named stays so."""
    named = {name.partition(".")[0] for name in (settings.id, settings.label)}
    if not any(any(batch.values(name)) for name in ("payload", "schema", "op", "__deleted")):
        return None
    result, is_changed = Unwrapped({}, {}), False
    for index, record in enumerate(batch.records()):
        try:
            inner = _without_event(_without_schema(record, named), named)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            result.faults[index], inner = f"its payload does not match its schema: {error!r}", None
        is_changed |= inner is not record
        if inner is not None:
            result.records[index] = inner
    return result if is_changed else None


def _without_schema(record: Record, named: set[str]) -> Record | None:
    keys = {key for key, value in record.items() if value is not None}
    schema = record.get("schema")
    is_envelope = isinstance(schema, dict) or (
        schema is None and type(record.get("payload")) is dict
    )
    if not (is_envelope and keys <= {"schema", "payload"} and keys.isdisjoint(named)):
        return record
    return _as_record(_typed(schema or {}, record.get("payload")))


def _without_event(record: Record | None, named: set[str]) -> Record | None:
    if record is None or record.get("__deleted") in ("true", True):  # after ExtractNewRecordState
        return None
    is_event = (
        isinstance(record.get("source"), dict) and record.get("op") in _WRITES + _OTHER_EVENTS
    )
    if not is_event or any(record.get(name) is not None for name in named):
        return record
    return _as_record(record.get("after")) if record["op"] in _WRITES else None


def _as_record(value: Any) -> Record | None:
    """A document is a string of JSON in MongoDB's events, and in those of a file's lines."""
    return value if value is None or isinstance(value, dict) else decode_object(value)


def _typed(schema: Record, value: Any) -> Any:
    """A value with its logical types read. Others are as JSON has them."""
    if value is None:
        return None
    if read := _LOGICAL_TYPES.get(schema.get("name", "")):
        return read(value, schema)
    match schema.get("type"):
        case "struct":
            return {f["field"]: _typed(f, value.get(f["field"])) for f in schema["fields"]}
        case "array":
            return [_typed(schema["items"], item) for item in value]
        case "map" if isinstance(value, dict):
            return {key: _typed(schema["values"], item) for key, item in value.items()}
    return value


def scaled_number(unscaled: bytes, scale: int) -> float:
    """A decimal from its digits as a big-endian integer, and the number of them after the point."""
    number = Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")
    return to_json_type(number)


def _decimal(value: Any, schema: Record) -> Any:
    if not isinstance(value, str):  # with decimal.format=NUMERIC
        return value
    return scaled_number(b64decode(value, validate=True), int(schema["parameters"]["scale"]))


def _since_epoch(microseconds: float, part: Callable[[datetime], Any]) -> Callable[..., Any]:
    """A reader of a count of units of this length. Databases write "never" beyond the year 9999."""

    def read(value: int, _: Record) -> Any:
        try:
            elapsed = value * microseconds if microseconds >= 1 else value // 1000
            return part(_EPOCH + timedelta(microseconds=elapsed)).isoformat()
        except OverflowError:
            return None

    return read


_DATE = _since_epoch(86_400_000_000, datetime.date)
_LOGICAL_TYPES: dict[str, Callable[[Any, Record], Any]] = {
    f"{_CONNECT}Decimal": _decimal,
    f"{_CONNECT}Date": _DATE,
    f"{_CONNECT}Timestamp": _since_epoch(1000, lambda moment: moment.replace(tzinfo=UTC)),
    f"{_DEBEZIUM}time.Date": _DATE,
    f"{_DEBEZIUM}time.Timestamp": _since_epoch(1000, lambda moment: moment),
    f"{_DEBEZIUM}time.MicroTimestamp": _since_epoch(1, lambda moment: moment),
    f"{_DEBEZIUM}time.NanoTimestamp": _since_epoch(0.001, lambda moment: moment),
    f"{_DEBEZIUM}data.VariableScaleDecimal": lambda value, _: scaled_number(
        b64decode(value["value"], validate=True), int(value["scale"])
    ),
    f"{_DEBEZIUM}data.Json": lambda value, _: decode_object(f'{{"": {value}}}')[""],
}
