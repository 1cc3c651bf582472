"""Strings in the formats that have types: dates become ISO 8601, and NA among numbers missing."""

from collections import Counter
from typing import Any

from imbframe.compiled import Ints
from imbframe.io.tables.cells import Kind, Rule, column_kind
from imbframe.io.tables.columns import Column, pack
from imbframe.io.tables.dates import date_orders
from imbframe.io.tables.options import TableOptions


def string_rule(name: str, values: list[Any], options: TableOptions) -> Rule | None:
    """The rule for the strings in a field of dates or of numbers. Other strings stay as written."""
    types = Counter(map(type, values))
    strings = [value for value in values if isinstance(value, str)] if types[str] else []
    kind = column_kind(strings)
    if kind is Kind.DATE:
        order = options.date_order or min(date_orders(strings), default=None)
        return Rule(name, kind, order=order)
    numbers = types[int] + types[float]
    if numbers and (numbers >= len(strings) or kind is Kind.MISSING):
        return Rule(name, Kind.NUMBER)
    return None


def read_strings(rule: Rule | None, values: list[Any], numbers: Ints, unit: str) -> Column:
    """Apply `rule` in place. `numbers` says on which line or row, the `unit`, each value is."""
    column = pack(values)
    if rule is None or column is not values or str not in map(type, values):
        return column
    places = [index for index, value in enumerate(values) if isinstance(value, str)]
    strings = [values[index] for index in places]
    if rule.kind is Kind.DATE:
        read = rule.values(strings, numbers[places], unit)
    else:
        read = [None if rule.value(text.strip()) is None else text for text in strings]
    for index, value in zip(places, read, strict=True):
        values[index] = value
    return pack(values)
