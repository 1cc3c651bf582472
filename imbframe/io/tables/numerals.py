"""Numbers as programs and spreadsheets write them: 1e-3, 1.234,5, $1,200, (35.00), 12%."""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

from imbframe.errors import UserError
from imbframe.io.tables.columns import excerpt

# A whole number with a leading zero is a code, not a quantity. Python converts no integer past
# some thousands of digits, so the patterns stop short of that.
_PLAIN = re.compile(
    r"[-+]?(?:(?P<whole>0|[1-9]\d{0,300})"
    r"|(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d{1,3})?|(?:0|[1-9]\d*)[eE][-+]?\d{1,3})",
    re.ASCII,
)
_DRESSED = re.compile(
    r"(?P<sign>[-+]?)(?:[$€£¥₹] ?)?(?P<digits>[-+]?[\d.,][\d.,' eE+-]*?)"
    r"(?: ?[$€£¥₹]| ?(?P<percent>%))?"
)
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<gap>[.,' ])(?:\d\d(?P=gap))*\d{3}(?:(?P=gap)\d{3})*(?:[.,]\d*)?"
)
_TYPOGRAPHY = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")
_CODE = re.compile(r"0\d+")


def is_code(cell: str) -> bool:
    """Whether `cell` is digits with a leading zero, as postcodes and account numbers are."""
    return _CODE.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    return _read(cell, ".") is not None or _read(cell, ",") is not None


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves: 1,5 proves the comma, but 1,500 proves nothing."""
    marks = set()
    for cell in cells:
        if "." in cell or "," in cell:
            possible = [mark for mark in ".," if _read(cell, mark) is not None]
            if len(possible) == 1:
                marks.add(possible[0])
    return marks


def read_number(cell: str, marks: str) -> int | float | None:
    """The number in `cell`, if it is one. `marks` holds the decimal marks still possible."""
    if len(marks) == 1:
        return _read(cell, marks)
    point, comma = _read(cell, "."), _read(cell, ",")
    if point is not None and comma is not None and point != comma:
        raise UserError(
            f"{excerpt(cell)} could be {point} or {comma}. "
            "Pass --decimal . for the first or --decimal , for the second."
        )
    return comma if point is None else point


def _read(cell: str, mark: str) -> int | float | None:
    if mark == "." and (number := _plain(cell)) is not None:
        return number
    cell = cell.translate(_TYPOGRAPHY)
    if cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1]
    if not (dressed := _DRESSED.fullmatch(cell)):
        return None
    digits = dressed["sign"] + dressed["digits"]
    if (grouped := _GROUPED.fullmatch(digits)) and grouped["gap"] != mark:
        digits = digits.replace(grouped["gap"], "")
    if mark == "," and "." in digits:
        return None
    digits = digits.replace(mark, ".")
    number = _plain(digits)
    if number is not None and dressed["percent"]:
        return float(Decimal(digits) / 100)  # in floats, 1.1 / 100 is not 0.011
    return number


def _plain(digits: str) -> int | float | None:
    if not (plain := _PLAIN.fullmatch(digits)):
        return None
    if plain["whole"]:
        return int(digits)
    number = float(digits)
    return number if math.isfinite(number) else None
