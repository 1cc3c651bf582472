"""Parses dates and timestamps in common formats, and rewrites them as ISO 8601."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, time
from functools import lru_cache
from typing import Any, Literal, cast

from imbframe.errors import AmbiguousValue, UserError, excerpt

DateOrder = Literal["dmy", "mdy", "ymd"]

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
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"{_PART}(?P<gap>[-/]|[.,]? |\.){_PART}(?:[-/]|[.,]? |\.){_PART}(?P<link>t|,? | at )?",
    re.ASCII,
)
_AFTER_HOUR = re.compile(
    r"(?P<digits>\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?P<utc>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_BLANKS = re.compile(r"\s+")
_MAX_LENGTH = 100
_ZEROS = str.maketrans("123456789", "0" * 9)
_PLAIN_SHAPE = re.compile(r"0000-00-00([T ]00:00:00(\.000000)?(Z|[-+]00:00)?)?\n")


def is_date(cell: str) -> bool:
    """Whether `cell` is a date or timestamp in some order of day, month and year."""
    return bool(_candidates(cell))


def date_orders(cells: Iterable[str]) -> set[DateOrder]:
    """Return the date orders that some cell shows unambiguously, as 13/01/2024 shows dmy."""
    shown = {next(iter(found)) for found in map(_candidates, cells) if len(found) == 1}
    return cast(set[DateOrder], shown - {""})


def plain_dates(cells: list[str]) -> list[Any] | None:
    """`read_date` of all cells at once, or None unless they are alike and all but in ISO 8601."""
    if "" in cells and (present := list(filter(None, cells))):
        dates = iter(plain_dates(present) or ())
        found = [next(dates, "") if cell else None for cell in cells]
        return None if "" in found else found
    text = "\n".join(cells) + "\n"
    shape = text.translate(_ZEROS)
    first = shape[: shape.find("\n") + 1]
    if not _PLAIN_SHAPE.fullmatch(first) or shape != first * len(cells):
        return None
    return text.replace(" ", "T").replace("Z", "+00:00").replace(".000000", "").split("\n")[:-1]


def read_date(cell: str, order: str | None) -> str | None:
    """Return `cell` in ISO 8601, or None if it is not a date. An ambiguous date raises.

    >>> read_date("1/2/2024 3:04 PM", "mdy")
    '2024-01-02T15:04:00'
    """
    found = _candidates(cell, order)
    if not found or "" in found:
        return found.get("")
    if order in found:
        return found[order]
    if order is None and len(set(found.values())) == 1:
        return next(iter(found.values()))
    if order is None:
        flags = " or ".join(f"--date-order {name}" for name in found)
        raise AmbiguousValue(cell, list(found.values()), f"Pass {flags}.")
    raise UserError(
        f"{excerpt(cell)} is no date in the order {order}, which this column uses. "
        "Write all its dates in one order, and name that with --date-order."
    )


def _candidates(cell: str, preferred: str | None = None) -> dict[str, str]:
    """Map each date order under which `cell` is valid to its value in ISO 8601.

    The key is "" if the format itself fixes the order, as in 2024-01-31. Whole timestamps seldom
    repeat but their parts do, so the date, the hour and the rest are parsed and cached separately.
    """
    if len(cell) > _MAX_LENGTH:
        return {}
    front, colon, minutes = cell.strip().partition(":")
    if not colon:
        return _dates(front, preferred, False)
    day = front.rstrip("0123456789")
    if not (clock := _after_hour(minutes)) or not (hour := _hour(front[len(day) :], clock[0])):
        return {}
    return {order: iso + hour + clock[1] for order, iso in _dates(day, preferred, True).items()}


@lru_cache(maxsize=8192)
def _dates(text: str, preferred: str | None, has_time: bool) -> dict[str, str]:
    """Return the `_candidates` of the date part of a cell."""
    match = _DATE.fullmatch(_BLANKS.sub(" ", text.lower()))
    if not match or bool(match["link"]) != has_time:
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
            found[order] = _make_date(dict(zip(layout, parts, strict=True))).isoformat()
    if match["gap"] == "." and preferred is None and "dmy" in found:
        return {"": found["dmy"]}  # dates written with points put the day first
    return found


def _make_date(parts: dict[str, str]) -> date:
    year = int(parts["y"])
    if len(parts["y"]) == 1:
        raise ValueError("a year has two digits or four")
    if len(parts["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX does
    return date(year, _MONTHS.get(parts["m"]) or int(parts["m"]), int(parts["d"]))


@lru_cache(maxsize=256)
def _hour(digits: str, half: str) -> str | None:
    """Return the hour as "THH", or None if it is invalid. `half` is "am", "pm" or empty."""
    if not 1 <= len(digits) <= 2:
        return None
    hour = int(digits) % 12 + 12 * (half == "pm") if half else int(digits)
    return f"T{hour:02}" if hour < 24 else None


@lru_cache(maxsize=8192)
def _after_hour(text: str) -> tuple[str, str] | None:
    """Parse the text after the hour. Returns "am", "pm" or "", and the rest in ISO 8601."""
    if not (match := _AFTER_HOUR.fullmatch(" ".join(text.lower().split()))):
        return None
    digits, half, utc, offset = match.groups("")
    try:
        return half, time.fromisoformat(f"00:{digits}{offset or (utc and 'Z')}").isoformat()[2:]
    except ValueError:
        return None
