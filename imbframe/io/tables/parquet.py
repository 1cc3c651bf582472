"""Reads Parquet files through DuckDB."""

import math
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from io import BufferedIOBase
from itertools import repeat
from tempfile import TemporaryFile
from typing import Any

import duckdb
import numpy as np

from imbframe.compiled import Ints
from imbframe.errors import UserError
from imbframe.io.tables.cells import ColumnParser
from imbframe.io.tables.columns import SAMPLE_ROWS, Batch, Column, ParsedFile, to_column
from imbframe.io.tables.options import TableOptions
from imbframe.io.tables.strings import parse_strings, string_parser

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
}


@contextmanager
def read_parquet(
    stream: BufferedIOBase, options: TableOptions, *, on_disk: bool
) -> Iterator[ParsedFile]:
    """Open a Parquet stream, whose batches can be read until the context exits."""
    with _descriptor(stream, on_disk) as descriptor, duckdb.connect(config=_CONFIG) as database:
        # DuckDB expands patterns in a path, so it never sees the file's own name.
        source = f"read_parquet('/dev/fd/{descriptor}')"
        with _wrap_errors():
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            [(total,)] = database.execute(f"SELECT count(*) FROM {source}").fetchall()
            schema = database.execute(f"DESCRIBE FROM {source}").fetchall()
            names = [name for name, *_ in schema]
            selection = ", ".join(_select(i, kind) for i, (_, kind, *_) in enumerate(schema, 1))
            database.execute(f"SELECT {selection} FROM {source}")
            first = database.fetchmany(SAMPLE_ROWS)
        kinds = [kind for _, kind, *_ in schema]
        parsers = [
            string_parser(name, [row[i] for row in first], options) if kind == "VARCHAR" else None
            for i, (name, kind) in enumerate(zip(names, kinds, strict=True))
        ]

        def batches(rows: list[tuple[Any, ...]]) -> Iterator[Batch]:
            done = 0
            while rows:
                numbers, done = done + 1 + np.arange(len(rows)), done + len(rows)
                columns = map(_column, zip(*rows, strict=True), kinds, parsers, repeat(numbers))
                yield dict(zip(names, columns, strict=True))
                with _wrap_errors():
                    rows = database.fetchmany(SAMPLE_ROWS)

        yield ParsedFile(names, batches(first), rows=total)


@contextmanager
def _descriptor(stream: BufferedIOBase, on_disk: bool) -> Iterator[int]:
    """Yield a seekable file descriptor. A pipe or gzip stream is first copied to a file.

    Parquet's metadata is at the end of the file, so it cannot be read as a stream.
    """
    if on_disk:
        yield stream.fileno()
        return
    with TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield copy.fileno()


@contextmanager
def _wrap_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        cause = re.sub(r""" ?['"]/dev/fd/\d+['"]""", "", str(error).partition("\n")[0])
        raise UserError(
            f"it cannot be read as Parquet ({cause!r}). If it is cut short, copy it again."
        ) from None


def _select(position: int, kind: str) -> str:
    # DuckDB needs pytz to return a zoned timestamp, so those are cast to naive ones in UTC.
    if "TIMESTAMP WITH TIME ZONE" in kind:
        return f"#{position}::{kind.replace('TIMESTAMP WITH TIME ZONE', 'TIMESTAMP')}"
    return f"#{position}"


def _column(values: tuple[Any, ...], kind: str, parser: ColumnParser | None, rows: Ints) -> Column:
    if kind in ("DOUBLE", "FLOAT"):
        floats = np.fromiter(values, np.float64, len(values))
        if not np.isinf(floats).any():
            return floats
    if kind.endswith(("INT", "INTEGER", "VARCHAR", "BOOLEAN")):
        return parse_strings(parser, list(values), rows, "row")
    return to_column(list(map(_to_json, values, repeat("WITH TIME ZONE" in kind))))


def _to_json(value: Any, zoned: bool) -> Any:
    """Convert `value` to a type that JSON has. With `zoned`, timestamps are marked as UTC."""
    match value:
        case None | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None if math.isnan(value) else str(value)
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case datetime() if zoned:
            return value.replace(tzinfo=UTC).isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes():
            return value.decode(errors="backslashreplace")
        case dict():
            return {str(key): _to_json(item, zoned) for key, item in value.items()}
        case list() | tuple():
            return [_to_json(item, zoned) for item in value]
    return str(value)
