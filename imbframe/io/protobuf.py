"""Protobuf bodies as JSON, by schemas that are compiled from their text."""

import subprocess
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, date
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from imbframe.io.envelopes import scaled_number

_MAIN = "imbframe-message.proto"
# What a schema may import without a reference. protoc itself has Google's `google/protobuf`.
_GOOGLE_TYPES = (
    "calendar_period color date datetime dayofweek decimal expr fraction interval latlng money "
    "month phone_number postal_address quaternion timeofday"
)
_BUILT_IN = (
    "confluent_kafka.schema_registry.confluent.meta_pb2",
    "confluent_kafka.schema_registry.confluent.types.decimal_pb2",
    *(f"google.type.{name}_pb2" for name in _GOOGLE_TYPES.split()),
)
_SCALARS: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": lambda at: at.ToDatetime(UTC),
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.protobuf.ListValue": json_format.MessageToDict,
    "google.type.Date": lambda day: (
        date(day.year, day.month or 1, day.day or 1) if day.year else None
    ),
    "google.type.Decimal": lambda number: float(number.value or "nan"),
    "google.type.Money": lambda money: {
        "amount": money.units + money.nanos / 1e9,
        "currency_code": money.currency_code,
    },
    "confluent.type.Decimal": lambda number: scaled_number(number.value, number.scale),
    **{
        f"google.protobuf.{name}Value": lambda wrapper: wrapper.value
        for name in "Double Float Int64 UInt64 Int32 UInt32 Bool String Bytes".split()  # noqa: SIM905
    },
}


def protobuf_reader(schema: str, referenced: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """A function from a body to JSON. `referenced` are the files that `schema` imports, by name.

    A body starts with the path to its message's type among those of the file.
    """
    pool, files = descriptor_pool.DescriptorPool(), _compiled({**referenced, _MAIN: schema})
    for file in files:
        pool.Add(file)

    @cache
    def message_class(path: tuple[int, ...]) -> Any:
        name, types = files[-1].package, files[-1].message_type
        for index in path:
            name, types = f"{name}.{types[index].name}", types[index].nested_type
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name.lstrip(".")))

    def to_json(body: bytes) -> bytes:
        path, start = _type_path(body)
        return msgspec.json.encode(_plain(message_class(path).FromString(body[start:])))

    return to_json


def _compiled(sources: Mapping[str, str]) -> Any:
    """The descriptor of the main file, after those of all that it imports."""
    with TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for file, text in sources.items():
            if not (path := (folder / "source" / file).resolve()).is_relative_to(folder / "source"):
                raise ValueError(f"the import {file!r} is no relative path")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        (folder / "built-in").write_bytes(_built_in_descriptors())
        options = "-Isource", "--descriptor_set_in=built-in", "--include_imports", "-oresult"
        command = [sys.executable, "-m", "grpc_tools.protoc", *options, _MAIN]
        if (ran := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            raise ValueError(" ".join(ran.stderr.split())[-300:])
        return descriptor_pb2.FileDescriptorSet.FromString((folder / "result").read_bytes()).file


@cache
def _built_in_descriptors() -> bytes:
    files: dict[str, Any] = {}
    waiting = [import_module(name).DESCRIPTOR for name in _BUILT_IN]
    while waiting:
        file = waiting.pop()
        files[file.name] = file
        waiting += file.dependencies
    described = [
        descriptor_pb2.FileDescriptorProto.FromString(f.serialized_pb) for f in files.values()
    ]
    return descriptor_pb2.FileDescriptorSet(file=described).SerializeToString()


def _type_path(body: bytes) -> tuple[tuple[int, ...], int]:
    """Confluent's message indexes, and where they end: zigzag varints, after their count."""
    numbers: list[int] = []
    at = 0
    while not numbers or len(numbers) <= numbers[0]:
        value = shift = 0
        while body[at] & 0x80 and shift < 28:
            value, shift, at = value | (body[at] & 0x7F) << shift, shift + 7, at + 1
        value, at = value | body[at] << shift, at + 1
        if value & 1 or len(numbers) > 100:
            raise ValueError("its message indexes are invalid")
        numbers.append(value >> 1)
    return tuple(numbers[1:]) or (0,), at  # a count of 0 is short for the first type


def _plain(message: Any) -> Any:
    """An unset field is null if it has presence, and otherwise has its default, such as 0."""
    if read := _SCALARS.get(message.DESCRIPTOR.full_name):
        return read(message)
    return {name: read(message) for name, read in _field_readers(message.DESCRIPTOR)}


@cache
def _field_readers(descriptor: Any) -> list[tuple[str, Callable[[Any], Any]]]:
    return [(field.name, _field_reader(field)) for field in descriptor.fields]


def _field_reader(field: Any) -> Callable[[Any], Any]:
    name = field.name
    if field.message_type and field.message_type.GetOptions().map_entry:
        read = _value_reader(field.message_type.fields_by_name["value"])
        return lambda message: {str(k): read(v) for k, v in getattr(message, name).items()}
    read = _value_reader(field)
    if field.is_repeated:
        return lambda message: list(map(read, getattr(message, name)))
    if field.has_presence:
        return lambda message: read(getattr(message, name)) if message.HasField(name) else None
    return lambda message: read(getattr(message, name))


def _value_reader(field: Any) -> Callable[[Any], Any]:
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    return _plain if field.message_type else lambda value: value
