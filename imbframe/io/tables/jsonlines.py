"""JSON Lines: one object a line. Values keep their JSON types."""

import json
import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from imbframe.errors import UserError
from imbframe.io.tables.cells import Kind, Rule, column_kind
from imbframe.io.tables.columns import SAMPLE_ROWS, Batch, Contents, Line, excerpt, groups, pack
from imbframe.io.tables.dates import date_orders
from imbframe.io.tables.options import TableOptions

_RECORD = msgspec.json.Decoder(dict[str, Any])


def read_json_lines(lines: Iterator[Line], options: TableOptions) -> Contents:
    records = ((number, _record(number, line)) for number, line in lines if line.strip())
    sample = list(islice(records, SAMPLE_ROWS))
    names = list(dict.fromkeys(chain.from_iterable(record for _, record in sample)))
    if not names:
        raise UserError("its first records have no fields. Check the program that wrote it.")
    rules = {name: _rule(name, [row.get(name) for _, row in sample], options) for name in names}
    everything = chain(sample, records)

    def batches(size: int) -> Iterator[Batch]:
        for group in groups(everything, size):
            numbers, rows = zip(*group, strict=True)
            batch = {}
            # A field that the first records lack joins the batches in which it occurs.
            for name in chain(names, sorted(set().union(*rows).difference(names))):
                values = [row.get(name) for row in rows]
                if rule := rules.get(name):
                    values = _read_strings(rule, values, numbers)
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


def _rule(name: str, values: list[Any], options: TableOptions) -> Rule | None:
    """The rule for the strings in a field of dates or of numbers. Other strings stay as written."""
    strings = [value for value in values if isinstance(value, str)]
    kind = column_kind(strings)
    if kind is Kind.DATE:
        order = options.date_order or min(date_orders(strings), default=None)
        return Rule(name, kind, order=order)
    numbers = sum(type(value) in (int, float) for value in values)
    if numbers and (numbers >= len(strings) or kind is Kind.MISSING):
        return Rule(name, Kind.NUMBER)
    return None


def _read_strings(rule: Rule, values: list[Any], lines: tuple[int, ...]) -> list[Any]:
    if str not in set(map(type, values)):
        return values
    places = [index for index, value in enumerate(values) if isinstance(value, str)]
    strings = [values[index] for index in places]
    if rule.kind is Kind.DATE:
        read = list(rule.column(strings, [lines[index] for index in places]))
    else:
        read = [None if rule.value(text.strip()) is None else text for text in strings]
    for index, value in zip(places, read, strict=True):
        values[index] = value
    return values
