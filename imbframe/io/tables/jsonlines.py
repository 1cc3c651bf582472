"""JSON Lines: one object a line. Values keep their JSON types."""

import json
import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from imbframe.errors import UserError
from imbframe.io.tables.columns import SAMPLE_ROWS, Batch, Contents, Line, excerpt, groups, pack
from imbframe.io.tables.options import TableOptions
from imbframe.io.tables.strings import read_strings, string_rule

_RECORD = msgspec.json.Decoder(dict[str, Any])


def read_json_lines(lines: Iterator[Line], options: TableOptions) -> Contents:
    records = ((number, _record(number, line)) for number, line in lines if line.strip())
    sample = list(islice(records, SAMPLE_ROWS))
    names = list(dict.fromkeys(chain.from_iterable(record for _, record in sample)))
    if not names:
        raise UserError("its first records have no fields. Check the program that wrote it.")
    rules = {
        name: string_rule(name, [row.get(name) for _, row in sample], options) for name in names
    }
    everything = chain(sample, records)

    def batches(size: int) -> Iterator[Batch]:
        for group in groups(everything, size):
            numbers, rows = zip(*group, strict=True)
            batch = {}
            # A field that the first records lack joins the batches in which it occurs.
            for name in chain(names, sorted(set().union(*rows).difference(names))):
                values = [row.get(name) for row in rows]
                if rule := rules.get(name):
                    values = read_strings(rule, values, numbers, "line")
                batch[name] = pack(values)
            yield batch

    return Contents(names, batches)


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
