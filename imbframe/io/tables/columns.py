"""What the readers of all formats share: their result, and the parsing of their columns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from imbframe.errors import UserError, excerpt
from imbframe.values.column_statistics import SAMPLE_ROWS, ColumnStatistics, infer_parsers
from imbframe.values.columns import Column, NamedColumns, to_column
from imbframe.values.missing import is_missing
from imbframe.values.parser import Kind, Parser

Line = tuple[int, str]  # its number, from 1, and its text
Row = tuple[int, list[str]]  # the number of its first line, and its cells


@dataclass(frozen=True)
class ParsedFile:
    """A file's metadata, and a lazy iterator of its rows."""

    parsers: dict[str, Parser]  # by column, in order
    batches: Iterator[NamedColumns]  # of any size that suits the format
    label: str | None = None
    categorical: frozenset[str] = frozenset()
    rows: int | None = None  # the total, for formats whose file position does not show progress


def parsers_of(
    statistics: Mapping[str, ColumnStatistics], given: Parser, declared: Mapping[str, Kind] = {}
) -> dict[str, Parser]:
    kinds = {name: declared.get(name) or statistics[name].value_kind() for name in statistics}
    return infer_parsers(statistics, kinds, given)


def profiles_of(sample: Mapping[str, Column]) -> dict[str, ColumnStatistics]:
    return {name: ColumnStatistics.of(values[:SAMPLE_ROWS]) for name, values in sample.items()}


def transposed(names: list[str], rows: list[Row]) -> dict[str, list[str]]:
    cells: list[str] = []
    for _, row in rows:
        cells += row
    return {name: cells[index :: len(names)] for index, name in enumerate(names)}


def parse_rows(
    parsers: dict[str, Parser], rows: list[Row], known: Mapping[str, Column] = {}
) -> NamedColumns:
    """Rows of text as typed columns, of which some may be `known` already."""
    lines, parsed = [line for line, _ in rows], {}
    for index, (name, parser) in enumerate(parsers.items()):
        parsed[name] = (
            known[name]
            if name in known
            else _converted(name, parser, [cells[index] for _, cells in rows], lines)
        )
    return parsed


def parse_strings(
    name: str, parser: Parser, values: Any, lines: Sequence[int], unit: str = "line"
) -> Column:
    """A column that has its own types: dates become ISO 8601, and "NA" among numbers None."""
    if parser.kind == "category":
        return values
    if parser.kind == "timestamp" and set(map(type, values)) <= {str, type(None)}:
        return _converted(name, parser, [value or "" for value in values], lines, unit)
    if parser.kind and str in map(type, values):
        for row, value in enumerate(values):
            if isinstance(value, str) and is_missing(value):
                values[row] = None
            elif isinstance(value, str) and parser.kind == "timestamp":
                values[row] = _converted(name, parser, [value], [lines[row]], unit)[0]
    return to_column(values)


def require_distinct(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"{count} columns are named {name!r}. Give each a name of its own.")


def _converted(
    name: str, parser: Parser, cells: list[str], lines: Sequence[int], unit: str = "line"
) -> Column:
    try:
        return parser.convert(cells)
    except UserError as error:
        if len(cells) == 1:
            raise UserError(f"{unit} {lines[0]}, column {excerpt(name)}: {error}") from None
        for cell, line in zip(cells, lines, strict=True):  # to find the place
            _converted(name, parser, [cell], [line], unit)
        raise
