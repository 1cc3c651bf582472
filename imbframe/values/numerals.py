"""Parses numbers as programs and spreadsheets write them: 1e-3, 1.234,5, $1,200, (35.00), 12%."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Literal, get_args

import msgspec
import numpy as np

from imbframe.errors import AmbiguousValue
from imbframe.values.columns import Column, to_column
from imbframe.values.missing import MISSING

DecimalMark = Literal[".", ","]

BOOLEANS = {"true": True, "false": False}
MAX_EXACT = 2**53  # a float holds every integer below this

# Python converts no integer of more than 4,300 digits.
_PLAIN = re.compile(
    r"[-+]?(?:(?P<whole>0|[1-9]\d{0,4298})"
    r"|(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|(?:0|[1-9]\d*)[eE][-+]?\d+)",
    re.ASCII,
)
_FORMATTED = re.compile(
    r"(?P<sign>[-+]?)(?:[$€£¥₹] ?)?(?P<digits>[-+]?[\d.,][\d.,' eE+-]*?)"
    r"(?: ?[$€£¥₹]| ?(?P<percent>%))?"
)
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<gap>[.,' ])(?:\d\d(?P=gap))*\d{3}(?:(?P=gap)\d{3})*(?:[.,]\d*)?"
)
_FULL_WIDTH = {code + 0xFEE0: code for code in b"0123456789+-.,%"}  # from East Asian keyboards
_TYPOGRAPHY = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '") | _FULL_WIDTH
_CODE = re.compile(r"0\d+|\+\d{9,}")
_MAX_FORMATTED_LENGTH = 100
_AS_NULL = {cell: "null" for word in MISSING for cell in (word, word.upper(), "NaN")}
_FLOATS = msgspec.json.Decoder(list[float | None])
_NUMBERS = msgspec.json.Decoder(list[int | float | None])


def is_code(cell: str) -> bool:
    """Whether `cell` is a numeric identifier, such as 00701 or the phone number +493012345678."""
    return _CODE.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Whether `cell` is a number with either a decimal point or a decimal comma."""
    return _parse(cell, ".") is not None or _parse(cell, ",") is not None


def decimal_marks(cells: Iterable[str]) -> Iterator[DecimalMark]:
    """Yield the decimal mark of each unambiguous cell: 1,5 gives a comma, and 1,500 nothing."""
    for cell in cells:
        if "." in cell or "," in cell:
            possible = [mark for mark in get_args(DecimalMark) if _parse(cell, mark) is not None]
            if len(possible) == 1:
                yield possible[0]


def read_number(cell: str, mark: str | None) -> int | float | None:
    """Parse `cell`, or return None. With no decimal `mark`, an ambiguous number raises."""
    if mark:
        return _parse(cell, mark)
    point, comma = _parse(cell, "."), _parse(cell, ",")
    if point is not None and comma is not None and point != comma:
        remedy = "Pass --decimal . for the first or --decimal , for the second."
        raise AmbiguousValue(cell, [str(point), str(comma)], remedy)
    return comma if point is None else point


def plain_numbers(cells: list[str], mark: str | None, *, as_float: bool = False) -> Column | None:
    """Parse all cells at once, or return None unless each is a plain number or missing.

    They are read as one JSON array, which is quick, and rejects 007, inf and 1_000.
    """
    if mark != "." and "." in "".join(cells):
        return None
    if mark == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    for array in _json_arrays(cells):
        try:
            numbers = (_FLOATS if as_float else _NUMBERS).decode(array)
        except msgspec.DecodeError, UnicodeError:
            continue
        if len(numbers) == len(cells):
            if not as_float:
                return to_column(numbers)
            floats = np.array(numbers, dtype=np.float64)
            return None if (np.abs(floats) >= MAX_EXACT).any() else floats
    return None


def _json_arrays(cells: list[str]) -> Iterator[str]:
    """Yield the cells as a JSON array: verbatim, then with null for missing and 0.5 for .5."""
    yield f"[{','.join(cells)}]"
    array = f"[ {', '.join(map(_AS_NULL.get, cells, cells))}]"
    yield array.replace(" .", " 0.").replace("-.", "-0.")


def _parse(cell: str, mark: str) -> int | float | None:
    if mark == "." and (number := _parse_plain(cell)) is not None:
        return number
    if len(cell) > _MAX_FORMATTED_LENGTH:
        return None
    cell = cell.translate(_TYPOGRAPHY)
    if cell.endswith("-"):
        cell = "-" + cell[:-1]
    if cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1]
    if not (formatted := _FORMATTED.fullmatch(cell)):
        return None
    digits = formatted["sign"] + formatted["digits"]
    if (grouped := _GROUPED.fullmatch(digits)) and grouped["gap"] != mark:
        digits = digits.replace(grouped["gap"], "")
    if mark == "," and "." in digits:
        return None
    digits = digits.replace(mark, ".")
    number = _parse_plain(digits)
    if number is not None and formatted["percent"]:
        return float(Decimal(repr(number)) / 100)  # in floats, 1.1 / 100 is not 0.011
    return number


def _parse_plain(digits: str) -> int | float | None:
    if not (plain := _PLAIN.fullmatch(digits)):
        return None
    if plain["whole"]:
        return None if is_code(digits) else int(digits)
    number = float(digits)
    return number if math.isfinite(number) else None
