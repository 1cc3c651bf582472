"""Columns of values, as arrays or as lists of the types that JSON has."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

type Column = NDArray[Any] | list[Any]
type NamedColumns = dict[str, Column]

_ARRAYS = ({np.dtype(np.float64)}, {np.dtype(np.int64)})
_decode_object = msgspec.json.Decoder(dict).decode


def listed(values: Iterable[Any]) -> list[Any]:
    """`values` as plain Python objects."""
    if not isinstance(values, np.ndarray):
        return list(values)
    return [*map(to_json_type, values)] if values.dtype.kind == "M" else values.tolist()


def to_column(values: list[Any]) -> Column:
    """`values` as an array if that is lossless (None becomes NaN), else as they are."""
    types = set(map(type, values))
    if types == {int}:
        with suppress(OverflowError):
            return np.array(values, dtype=np.int64)
    if types <= {float, type(None)} and float in types:
        return np.array(values, dtype=np.float64)
    return values


def columns_of(records: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    """The records' values by field, with None where a record lacks one."""
    if have_same_fields(records):
        names = list(records[0]) if records else []
        values = list(chain.from_iterable(map(dict.values, records)))
        return {name: values[index :: len(names)] for index, name in enumerate(names)}
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(records))
    for row, record in enumerate(records):
        for name, value in record.items():
            columns[name][row] = value
    return dict(columns)


def present_values(records: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    """The records' values by field, without nulls. Unlike columns, they are never mostly gaps."""
    if have_same_fields(records):
        columns = columns_of(records).items()
        return {name: [v for v in column if v is not None] for name, column in columns}
    present: dict[str, list[Any]] = defaultdict(list)
    for record in records:
        for name, value in record.items():
            values = present[name]
            if value is not None:
                values.append(value)
    return dict(present)


def have_same_fields(records: Sequence[dict[str, Any]]) -> bool:
    """Whether all have the same keys, in the same order."""
    return not records or all(map(list(records[0]).__eq__, map(list, records)))


def rebatch(batches: Iterable[NamedColumns], size: int) -> Iterator[NamedColumns]:
    """Regroup the rows into batches of `size`. The last batch may be smaller."""
    parts: list[NamedColumns] = []
    room = size
    for batch in batches:
        start, rows = 0, row_count(batch)
        while start < rows:
            stop = min(start + room, rows)
            parts.append({name: column[start:stop] for name, column in batch.items()})
            start, room = stop, room - (stop - start)
            if not room:
                yield _concatenate(parts)
                parts, room = [], size
    if parts:
        yield _concatenate(parts)


def row_count(batch: NamedColumns) -> int:
    """Return the number of rows in a batch."""
    return len(next(iter(batch.values())))


def _concatenate(parts: list[NamedColumns]) -> NamedColumns:
    if len(parts) == 1:
        return parts[0]
    batch: NamedColumns = {}
    for name in dict.fromkeys(chain.from_iterable(parts)):
        pieces: list[Any] = [
            part[name] if name in part else [None] * row_count(part) for part in parts
        ]
        if {getattr(piece, "dtype", "list") for piece in pieces} in _ARRAYS:
            batch[name] = np.concatenate(pieces)
        else:
            batch[name] = list(chain.from_iterable(map(_to_list, pieces)))
    return batch


def _to_list(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    return [value if value == value else None for value in column.tolist()]


def decode_object(text: str | bytes) -> dict[str, Any]:
    """A JSON object, in which the `NaN` and `Infinity` that Python writes become null."""
    try:
        return _decode_object(text)
    except ValueError as error:
        try:
            return _decode_object(msgspec.json.encode(json.loads(text)))
        except ValueError:
            raise ValueError(f"it is not a JSON object: {error}") from None


def to_json_type(value: Any, *, in_utc: bool = False) -> Any:
    """A Python or numpy value as a message would hold it. `in_utc` marks timestamps as UTC."""
    match value:
        case np.datetime64() | np.timedelta64():
            return to_json_type(value.astype(f"{value.dtype.kind}8[us]").item(), in_utc=in_utc)
        case np.generic() | np.ndarray():
            return to_json_type(value.tolist(), in_utc=in_utc)
        case None | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None if math.isnan(value) else str(value)
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else to_json_type(float(value))
        case datetime() if in_utc:
            return value.replace(tzinfo=UTC).isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes():
            return value.decode(errors="backslashreplace")
        case dict():
            return {str(key): to_json_type(item, in_utc=in_utc) for key, item in value.items()}
        case list() | tuple():
            return [to_json_type(item, in_utc=in_utc) for item in value]
    return str(value)
