"""Reads JSON Lines, which has one object on each line. Values keep their JSON types."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, starmap
from typing import Any

import msgspec
import numpy as np

from imbframe.compiled import Ints
from imbframe.errors import UserError
from imbframe.io.tables.columns import SAMPLE_ROWS, Batch, Line, ParsedFile, excerpt
from imbframe.io.tables.options import TableOptions
from imbframe.io.tables.strings import parse_strings, string_parser

_RECORD = msgspec.json.Decoder(dict[str, Any])


def read_json_lines(lines: Iterator[Line], options: TableOptions) -> ParsedFile:
    """Take the columns from the first records, and return all records as lazy batches."""
    filled = (line for line in lines if not line[1].isspace() and line[1])
    blocks = map(_columns, iter(lambda: list(islice(filled, SAMPLE_ROWS)), []))
    sample, _ = first = next(blocks)
    if not sample:
        raise UserError("its first records have no fields. Check the program that wrote it.")
    parsers = {name: string_parser(name, values, options) for name, values in sample.items()}

    def batch(columns: dict[str, list[Any]], numbers: Ints) -> Batch:
        # A field that the first records lack is added only to the batches in which it occurs.
        return {
            name: parse_strings(
                parsers.get(name), columns.get(name) or [None] * len(numbers), numbers, "line"
            )
            for name in chain(parsers, sorted(columns.keys() - parsers.keys()))
        }

    return ParsedFile(list(parsers), starmap(batch, chain([first], blocks)))


def _columns(lines: list[Line]) -> tuple[dict[str, list[Any]], Ints]:
    """Return the records' values by field, and their line numbers."""
    numbers, texts = zip(*lines, strict=True)
    try:
        records = list(map(_RECORD.decode, texts))
    except (msgspec.DecodeError, RecursionError):
        records = list(starmap(_parse_record, lines))
    names = list(records[0])
    if all(map(names.__eq__, map(list, records))):
        values = list(chain.from_iterable(map(dict.values, records)))
        columns = {name: values[index :: len(names)] for index, name in enumerate(names)}
    else:
        columns = defaultdict(lambda: [None] * len(records))
        for row, record in enumerate(records):
            for name, value in record.items():
                columns[name][row] = value
    return columns, np.array(numbers)


def _parse_record(number: int, line: str) -> dict[str, Any]:
    try:
        try:
            return _RECORD.decode(line)
        except msgspec.DecodeError:
            # Python's own writer emits NaN and Infinity, which JSON lacks.
            record = json.loads(line, parse_constant=_parse_float, parse_float=_parse_float)
            return _RECORD.decode(msgspec.json.encode(record))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else error
        raise UserError(
            f"line {number}: {excerpt(line)} is not a JSON object ({cause}). Write one whole "
            "object on each line; `jq -c '.[]'` does that for an array."
        ) from None


def _parse_float(text: str) -> float | str | None:
    number = float(text)
    return number if math.isfinite(number) else None if math.isnan(number) else text
