"""What the readers of all formats share: their result, and the parsing of their columns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from imbframe.errors import UserError, excerpt
from imbframe.values.columns import Column, NamedColumns, to_column
from imbframe.values.missing import is_missing
from imbframe.values.parser import Kind, Parser
from imbframe.values.profile import Profile, infer_parsers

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
    sample: NamedColumns, given: Parser, declared: Mapping[str, Kind] = {}
) -> dict[str, Parser]:
    profiles = {name: Profile.of(values) for name, values in sample.items()}
    kinds = {name: declared.get(name) or profiles[name].value_kind() for name in sample}
    return infer_parsers(profiles, kinds, given)


def transposed(names: list[str], rows: list[Row]) -> NamedColumns:
    cells: list[str] = []
    for _, row in rows:
        cells += row
    return {name: cells[index :: len(names)] for index, name in enumerate(names)}


def parse_rows(parsers: dict[str, Parser], rows: list[Row]) -> NamedColumns:
    """Rows of text as typed columns."""
    return parse_columns(parsers, transposed(list(parsers), rows), [line for line, _ in rows])


def parse_columns(
    parsers: dict[str, Parser], cells: NamedColumns, lines: list[int]
) -> NamedColumns:
    return {name: _converted(name, parsers[name], list(cells[name]), lines) for name in parsers}


def parse_strings(
    name: str, parser: Parser, values: list[Any], lines: Sequence[int], unit: str = "line"
) -> Column:
    """A column that has its own types: dates become ISO 8601, and "NA" among numbers None."""
    if parser.kind in ("number", "timestamp") and str in set(map(type, values)):
        rows = [row for row, value in enumerate(values) if isinstance(value, str)]
        texts: Any = [values[row] for row in rows]
        if parser.kind == "timestamp":
            texts = _converted(name, parser, texts, [lines[row] for row in rows], unit)
        for row, text in zip(rows, texts, strict=True):
            values[row] = None if parser.kind == "number" and is_missing(text) else text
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
