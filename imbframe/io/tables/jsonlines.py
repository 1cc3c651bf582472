"""JSON Lines: one object a line. Values keep their JSON types."""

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
from imbframe.io.tables.columns import SAMPLE_ROWS, Batch, Contents, Line, excerpt
from imbframe.io.tables.options import TableOptions
from imbframe.io.tables.strings import read_strings, string_rule

_RECORD = msgspec.json.Decoder(dict[str, Any])


def read_json_lines(lines: Iterator[Line], options: TableOptions) -> Contents:
    filled = (line for line in lines if not line[1].isspace() and line[1])
    blocks = map(_columns, iter(lambda: list(islice(filled, SAMPLE_ROWS)), []))
    sample, _ = first = next(blocks)
    if not sample:
        raise UserError("its first records have no fields. Check the program that wrote it.")
    rules = {name: string_rule(name, values, options) for name, values in sample.items()}

    def batch(columns: dict[str, list[Any]], numbers: Ints) -> Batch:
        # A field that the first records lack joins the batches near where it occurs.
        return {
            name: read_strings(
                rules.get(name), columns.get(name) or [None] * len(numbers), numbers, "line"
            )
            for name in chain(rules, sorted(columns.keys() - rules.keys()))
        }

    return Contents(list(rules), starmap(batch, chain([first], blocks)))


def _columns(lines: list[Line]) -> tuple[dict[str, list[Any]], Ints]:
    """The records' values by field, and the numbers of their lines."""
    numbers, texts = zip(*lines, strict=True)
    try:
        records = list(map(_RECORD.decode, texts))
    except (msgspec.DecodeError, RecursionError):
        records = list(starmap(_record, lines))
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


def _record(number: int, line: str) -> dict[str, Any]:
    try:
        try:
            return _RECORD.decode(line)
        except msgspec.DecodeError:
            # Python's own writer emits NaN and Infinity, which JSON lacks.
            record = json.loads(line, parse_constant=_real, parse_float=_real)
            return _RECORD.decode(msgspec.json.encode(record))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else error
        raise UserError(
            f"line {number}: {excerpt(line)} is not a JSON object ({cause}). Write one whole "
            "object on each line; `jq -c '.[]'` does that for an array."
        ) from None


def _real(text: str) -> float | str | None:
    number = float(text)
    return number if math.isfinite(number) else None if math.isnan(number) else text
