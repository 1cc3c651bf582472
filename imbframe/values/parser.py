"""A column's parser: the decisions that were made about it, and the reading of values by them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from math import nan
from typing import Any, Literal, NamedTuple

import numpy as np

from imbframe.compiled import Floats
from imbframe.errors import AmbiguousValue
from imbframe.values import timestamps
from imbframe.values.categories import CATEGORY_NUMBERS, FORMAT_1_CATEGORY_NUMBERS
from imbframe.values.columns import Column, listed, to_column
from imbframe.values.dates import DateOrder, plain_dates, read_date
from imbframe.values.missing import BLANK, is_missing
from imbframe.values.numerals import (
    BOOLEANS,
    MAX_EXACT,
    DecimalMark,
    is_code,
    plain_numbers,
    read_number,
)

# The last two are for the engine, which reads such fields itself.
Kind = Literal["number", "category", "timestamp", "entity", "text"]

_UNREADABLE = (TypeError, ValueError, OverflowError, OSError)
_NONE = dict.fromkeys(BLANK)


class Encoded(NamedTuple):
    """A column as features.

    Attributes:
        features: (features, rows), with NaN for a value that is missing or unreadable.
        unreadable: The rows whose values do not fit the parser, ascending.
    """

    features: Floats
    unreadable: list[int]


@dataclass(frozen=True)
class Parser:
    """Reads the values of one column. `ColumnStatistics.parser` infers one.

    Attributes:
        kind: None while the column has had no value.
        decimal: The decimal mark of numbers written as text, if it is known.
        date_order: The order of day, month and year, if it is known.
        assume_point: Whether 1.234 has a decimal point while no mark is known.
        has_fractions: Whether `convert` gives 2 as 2.0.
        is_unix_time: Whether a timestamp such as 20240131 counts seconds, rather than being a date.
        is_format_1: Whether values are read as they were for a state of format 1.
    """

    kind: Kind | None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    assume_point: bool = True
    has_fractions: bool = False
    is_unix_time: bool = False
    is_format_1: bool = False

    @classmethod
    def of_format_1(cls, kind: Kind) -> Parser:
        return cls(kind, ".", is_unix_time=True, is_format_1=True)

    @property
    def suffixes(self) -> tuple[str, ...]:
        """What follows the column's name in the name of each of its features."""
        return (":hour", ":weekday") if self.kind == "timestamp" else ("",)

    @property
    def usual_mark(self) -> DecimalMark | None:
        """The decimal mark of a number that has no comma."""
        return self.decimal or ("." if self.assume_point else None)

    def encode(self, values: Column) -> Encoded:
        """The values as features. A timestamp's are followed by its `seconds`, which is none."""
        if self.kind == "timestamp":
            return self._encode_timestamps(values)
        return self._encode_categories(values) if self.kind == "category" else self._numbers(values)

    def seconds(self, values: Column) -> Floats:
        """Timestamps as Unix time, or NaN. One without an offset is taken to be in UTC."""
        seconds: Floats = self._encode_timestamps(values).features[2]
        return seconds

    def convert(self, cells: list[str]) -> Column:
        """Text as numbers, booleans, ISO 8601 or None. What does not fit stays text.

        Raises `AmbiguousValue` for a cell that needs a decision which has not been made.
        """
        if self.kind == "category":
            cells = list(map(str.strip, cells))
            return list(map(_NONE.get, cells, cells))
        if self.kind == "timestamp":
            plain: Column | None = plain_dates(cells)
        else:
            plain = plain_numbers(cells, self.usual_mark, as_float=self.has_fractions)
        if plain is not None:
            return plain
        known = {cell: self._convert_cell(cell.strip()) for cell in dict.fromkeys(cells)}
        return to_column(list(map(known.__getitem__, cells)))

    def convert_floats(self, numbers: Floats) -> Column:
        """What `convert` gives for text that has already been read as these floats."""
        if self.has_fractions:
            return numbers
        if (is_whole := numbers == np.rint(numbers)).all():
            return numbers.astype(np.int64)
        values = np.where(np.isnan(numbers), None, numbers)  # type: ignore[call-overload]
        values[is_whole] = numbers[is_whole].astype(np.int64)
        return values.tolist()

    def _convert_cell(self, cell: str) -> Any:
        if is_missing(cell):
            return None
        if self.kind != "number" and (iso := read_date(cell, self.date_order)):
            return iso
        if self.kind == "timestamp" or (self.kind is None and is_code(cell)):
            return cell
        if (number := self._read_number(cell)) is None:
            return cell
        is_exact = not isinstance(number, bool) and abs(number) < MAX_EXACT
        return float(number) if self.has_fractions and is_exact else number

    def _read_number(self, text: str) -> float | None:
        if text.lower() in BOOLEANS:
            return BOOLEANS[text.lower()]
        if is_code(text) and len(text) < 100:  # among numbers, 007 is one
            return int(text)
        return read_number(text, self.decimal if "," in text else self.usual_mark)

    def _numbers(self, values: Column) -> Encoded:
        if isinstance(values, np.ndarray) and values.dtype.kind != "M":
            return Encoded(values[None], [])
        values = listed(values)
        if self.usual_mark == "." or str not in map(type, values):
            with suppress(*_UNREADABLE):
                return Encoded(np.fromiter(values, np.float64, len(values))[None], [])
        return _read_each(values, self._number, 1)

    def _number(self, value: Any) -> float:
        if isinstance(value, str) and (number := self._read_number(value.strip())) is not None:
            return float(number)
        if isinstance(value, str) and self.usual_mark != ".":
            raise ValueError(value)
        return float(value)

    def _encode_categories(self, values: Column) -> Encoded:
        is_numeric = isinstance(values, np.ndarray) and values.dtype.kind != "M"
        if is_numeric and not self.is_format_1 and not (np.abs(values) >= MAX_EXACT).any():
            return Encoded(np.asarray(values)[None], [])
        read = (FORMAT_1_CATEGORY_NUMBERS if self.is_format_1 else CATEGORY_NUMBERS).__getitem__
        values = listed(values)
        try:
            return Encoded(np.fromiter(map(read, values), np.float64, len(values))[None], [])
        except TypeError:  # an object or a list
            return _read_each(values, read, 1)

    def _encode_timestamps(self, values: Column) -> Encoded:
        if isinstance(values, np.ndarray) and values.dtype.kind == "M":
            return Encoded(timestamps.of_datetime64(values), [])
        if moments := timestamps.iso_moments(values := listed(values)):
            return Encoded(timestamps.of_moments(moments), [])
        features, unreadable = _read_each(values, self._timestamp_parts, 3)
        undated = np.flatnonzero(np.isnan(features[1]) & ~np.isnan(features[0])).tolist()
        return Encoded(features, sorted(unreadable + undated))

    def _timestamp_parts(self, value: Any) -> tuple[float, float, float]:
        try:
            return timestamps.parts(self._moment(value))
        except AmbiguousValue as error:  # its hour is the same in any order
            return timestamps.parts(datetime.fromisoformat(error.readings[0]))[0], nan, nan

    def _moment(self, value: Any) -> datetime:
        if not isinstance(value, str) or value.strip().replace(".", "", 1).isdecimal():
            date = None if self.is_unix_time else timestamps.from_compact_date(float(value))
            unit = 1e3 if self.is_format_1 else 1e9
            return date or timestamps.from_unix_time(float(value), largest_unit=unit)
        with suppress(ValueError):
            return datetime.fromisoformat(value.strip())
        return datetime.fromisoformat(read_date(value, self.date_order) or "")


def _read_each(values: list[Any], read: Callable[[Any], Any], width: int) -> Encoded:
    """Read each distinct value once."""
    missing = (nan,) * width if width > 1 else nan
    known: dict[Any, Any] = {None: missing}
    results, unreadable = [], []
    for row, value in enumerate(values):
        if isinstance(value, dict | list):
            result = None
        elif (result := known.get(value, known)) is known:
            try:
                result = known[value] = read(value)
            except _UNREADABLE:
                result = known[value] = missing if is_missing(value) else None
        if result is None:
            unreadable.append(row)
        results.append(missing if result is None else result)
    return Encoded(np.array(results, np.float64).reshape(-1, width).T, unreadable)
