"""Normalises the strings in JSON Lines and Parquet, whose other values are already typed.

Dates become ISO 8601, and markers such as "NA" in a numeric field become missing values.
"""

from collections import Counter
from typing import Any

from imbframe.compiled import Ints
from imbframe.io.tables.cells import ColumnParser, Kind, column_kind
from imbframe.io.tables.columns import Column, to_column
from imbframe.io.tables.dates import date_orders
from imbframe.io.tables.options import TableOptions


def string_parser(name: str, values: list[Any], options: TableOptions) -> ColumnParser | None:
    """Return a parser for the strings of a date or numeric field, and None for other fields."""
    types = Counter(map(type, values))
    strings = [value for value in values if isinstance(value, str)] if types[str] else []
    kind = column_kind(strings)
    if kind is Kind.DATE:
        order = options.date_order or min(date_orders(strings), default=None)
        return ColumnParser(name, kind, order=order)
    n_numbers = types[int] + types[float]
    if n_numbers and (n_numbers >= len(strings) or kind is Kind.MISSING):
        return ColumnParser(name, Kind.NUMBER)
    return None


def parse_strings(parser: ColumnParser | None, values: list[Any], lines: Ints, unit: str) -> Column:
    """Parse the strings among `values`, in place, and return the column.

    For error messages, `lines` holds each value's position, and `unit` is "line" or "row".
    """
    column = to_column(values)
    if parser is None or column is not values or str not in map(type, values):
        return column
    indices = [index for index, value in enumerate(values) if isinstance(value, str)]
    strings = [values[index] for index in indices]
    if parser.kind is Kind.DATE:
        parsed = parser.parse_cells(strings, lines[indices], unit)
    else:
        parsed = [None if parser.parse_cell(text.strip()) is None else text for text in strings]
    for index, value in zip(indices, parsed, strict=True):
        values[index] = value
    return to_column(values)
