"""Dates and timestamps in their common spellings, rewritten as ISO 8601."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime

from imbframe.errors import UserError
from imbframe.io.tables.columns import excerpt

# Not `calendar.month_name`: a file must read the same in every locale.
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:\d\d)?)?")
_PART = r"(\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
_SPELLED = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"{_PART}(?P<gap>[-/]|[.,]? |\.){_PART}(?:[-/]|[.,]? |\.){_PART}"
    r"(?:(?:t|,? | at )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)


def is_date(cell: str) -> bool:
    return bool(_readings(cell))


def date_orders(cells: Iterable[str]) -> set[str]:
    """The orders of day, month and year that some cell proves, as 13/01/2024 proves dmy."""
    return {next(iter(found)) for found in map(_readings, cells) if len(found) == 1} - {""}


def read_date(cell: str, order: str | None) -> str | None:
    """`cell` in ISO 8601, if it is a date.

    >>> read_date("1/2/2024 3:04 PM", "mdy")
    '2024-01-02T15:04:00'
    """
    found = _readings(cell, order)
    if not found or "" in found:
        return found.get("")
    if order in found:
        return found[order]
    if order is None and len(set(found.values())) == 1:
        return next(iter(found.values()))
    if order is None:
        raise UserError(
            f"{excerpt(cell)} could be {' or '.join(found.values())}. "
            f"Pass {' or '.join(f'--date-order {name}' for name in found)}."
        )
    raise UserError(
        f"{excerpt(cell)} is no date in the order {order}, which the column is read in. "
        "Write all its dates in one order, and name that with --date-order."
    )


def _readings(cell: str, preferred: str | None = None) -> dict[str, str]:
    """What `cell` means under each order that fits it; under "" if its spelling fixes the order."""
    if _ISO.fullmatch(cell):
        with suppress(ValueError):
            return {"": (date if len(cell) == 10 else datetime).fromisoformat(cell).isoformat()}
    if not (match := _SPELLED.fullmatch(" ".join(cell.lower().split()))):
        return {}
    first, second, third = parts = match.group(1, 3, 4)
    if first in _MONTHS:
        layouts = {"": "mdy"}
    elif len(first) == 4:
        layouts = {"": "ymd"}
    elif second in _MONTHS:
        layouts = {"": "ymd" if preferred == "ymd" and len(third) < 4 else "dmy"}
    elif match["gap"] == "." and len(third) < 4 and len(first + second) < 4:
        return {}  # a version number, such as 1.2.10
    else:
        layouts = {"ymd": "ymd"} if preferred == "ymd" and len(third) < 4 else {}
        layouts |= {"dmy": "dmy", "mdy": "mdy"}
    found = {}
    for order, layout in layouts.items():
        with suppress(ValueError):
            found[order] = _moment(dict(zip(layout, parts, strict=True)), match).isoformat()
    if match["gap"] == "." and preferred is None and "dmy" in found:
        return {"": found["dmy"]}  # where dates have points, the day comes first
    return found


def _moment(parts: dict[str, str], clock: re.Match[str]) -> date:
    year = int(parts["y"])
    if len(parts["y"]) == 1:
        raise ValueError("a year has two digits or four")
    if len(parts["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX does
    day = date(year, _MONTHS.get(parts["m"]) or int(parts["m"]), int(parts["d"]))
    if clock["hour"] is None:
        return day
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "pm")
    zone = clock["offset"] or ("Z" if clock["utc"] else "")
    return datetime.fromisoformat(f"{day}T{hour:02}{clock['rest']}{zone}")
