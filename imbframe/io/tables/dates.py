"""Dates and timestamps in their common spellings, rewritten as ISO 8601."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time
from functools import lru_cache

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
_PART = r"(\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
_DAY = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"{_PART}(?P<gap>[-/]|[.,]? |\.){_PART}(?:[-/]|[.,]? |\.){_PART}(?P<link>t|,? | at )?",
    re.ASCII,
)
_MINUTES = re.compile(
    r"(?P<digits>\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_BLANKS = re.compile(r"\s+")
_LONGEST = 100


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
    """What `cell` means under each order that fits it; under "" if its spelling fixes the order.

    Timestamps seldom recur but their parts do, so each part is read apart and remembered.
    """
    if len(cell) > _LONGEST:
        return {}
    front, colon, minutes = cell.strip().partition(":")
    if not colon:
        return _days(front, preferred, False)
    day = front.rstrip("0123456789")
    if not (clock := _minutes(minutes)) or not (hour := _hour(front[len(day) :], clock[0])):
        return {}
    return {order: day + hour + clock[1] for order, day in _days(day, preferred, True).items()}


@lru_cache(maxsize=8192)
def _days(text: str, preferred: str | None, has_clock: bool) -> dict[str, str]:
    match = _DAY.fullmatch(_BLANKS.sub(" ", text.lower()))
    if not match or bool(match["link"]) != has_clock:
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
            found[order] = _day(dict(zip(layout, parts, strict=True))).isoformat()
    if match["gap"] == "." and preferred is None and "dmy" in found:
        return {"": found["dmy"]}  # where dates have points, the day comes first
    return found


def _day(parts: dict[str, str]) -> date:
    year = int(parts["y"])
    if len(parts["y"]) == 1:
        raise ValueError("a year has two digits or four")
    if len(parts["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX does
    return date(year, _MONTHS.get(parts["m"]) or int(parts["m"]), int(parts["d"]))


@lru_cache(maxsize=256)
def _hour(digits: str, half: str) -> str | None:
    if not 1 <= len(digits) <= 2:
        return None
    hour = int(digits) % 12 + 12 * (half == "pm") if half else int(digits)
    return f"T{hour:02}" if hour < 24 else None


@lru_cache(maxsize=8192)
def _minutes(text: str) -> tuple[str, str] | None:
    """From what follows the hour: am or pm, if either, and the rest in ISO 8601."""
    if not (match := _MINUTES.fullmatch(" ".join(text.lower().split()))):
        return None
    digits, half, utc, offset = match.groups("")
    try:
        return half, time.fromisoformat(f"00:{digits}{offset or (utc and 'Z')}").isoformat()[2:]
    except ValueError:
        return None
