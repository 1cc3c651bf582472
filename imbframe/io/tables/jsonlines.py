"""Reads JSON Lines, which has one object on each line. Values keep their JSON types."""

from collections.abc import Iterator
from itertools import chain, islice, starmap
from typing import Any

from imbframe.errors import UserError, excerpt
from imbframe.io.tables.columns import Line, ParsedFile, parse_strings, parsers_of, profiles_of
from imbframe.values.column_statistics import SAMPLE_ROWS
from imbframe.values.columns import NamedColumns, columns_of, decode_object
from imbframe.values.parser import Parser


def read_json_lines(lines: Iterator[Line], given: Parser) -> ParsedFile:
    """The columns are those of the first records. A later field is only in its own batches."""
    filled = (line for line in lines if line[1].strip())
    blocks = (
        (columns_of(list(starmap(_record, block))), [number for number, _ in block])
        for block in iter(lambda: list(islice(filled, SAMPLE_ROWS)), [])
    )
    first = next(blocks)
    if not (parsers := parsers_of(profiles_of(first[0]), given)):
        raise UserError("its first records have no fields. Check the program that wrote it.")

    def batch(columns: dict[str, list[Any]], numbers: list[int]) -> NamedColumns:
        return {
            name: parse_strings(
                name, parsers.get(name, given), columns.get(name) or [None] * len(numbers), numbers
            )
            for name in (*parsers, *sorted(columns.keys() - parsers.keys()))
        }

    return ParsedFile(parsers, starmap(batch, chain([first], blocks)))


def _record(number: int, line: str) -> dict[str, Any]:
    try:
        return decode_object(line)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"line {number}, {excerpt(line)}: {error}. Write one whole object on each line; "
            "`jq -c '.[]'` does that for an array."
        ) from None
