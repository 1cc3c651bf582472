"""Parses numbers as programs and spreadsheets write them: 1e-3, 1.234,5, $1,200, (35.00), 12%."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from imbframe.errors import UserError
from imbframe.io.tables.columns import excerpt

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


def is_code(cell: str) -> bool:
    """Whether `cell` is a numeric identifier, such as 00701 or the phone number +493012345678."""
    return _CODE.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    """Whether `cell` is a number with either a decimal point or a decimal comma."""
    return _parse(cell, ".") is not None or _parse(cell, ",") is not None


def decimal_marks(cells: Iterable[str]) -> Iterator[str]:
    """Yield the decimal mark of each unambiguous cell: 1,5 gives a comma, and 1,500 nothing."""
    for cell in cells:
        if "." in cell or "," in cell:
            possible = [mark for mark in ".," if _parse(cell, mark) is not None]
            if len(possible) == 1:
                yield possible[0]


def read_number(cell: str, mark: str | None) -> int | float | None:
    """Parse `cell`, or return None. With no decimal `mark`, an ambiguous number raises."""
    if mark:
        return _parse(cell, mark)
    point, comma = _parse(cell, "."), _parse(cell, ",")
    if point is not None and comma is not None and point != comma:
        raise UserError(
            f"{excerpt(cell)} could be {point} or {comma}. "
            "Pass --decimal . for the first or --decimal , for the second."
        )
    return comma if point is None else point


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
