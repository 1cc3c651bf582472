"""Read one field's values as numbers, categories or timestamps, and tell which they are."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from reprlib import repr as brief
from typing import Any

import numpy as np

from imbframe.compiled import Floats
from imbframe.engine.fields.batch import Column, listed
from imbframe.engine.settings import Kind
from imbframe.methods.base.validation import CATEGORY_NUMBERS

Faults = dict[int, str]  # the reason why each of some rows cannot be used

_MISSING = frozenset(["", "?", "-", "na", "n/a", "nan", "none", "null", "unknown"])
_TOLERATED = 0.02  # the share of unreadable values in a sample that leaves its type certain
_BOOLEANS = {"true": 1.0, "false": 0.0}
_PADDED_CODE = re.compile(r"\s*0\d+\s*")
_UNREADABLE = (TypeError, ValueError, OverflowError, OSError)


def read_numbers(values: Column) -> tuple[Floats, Faults]:
    if isinstance(values, np.ndarray):
        return values, {}
    try:
        return np.fromiter(values, np.float64, len(values)), {}
    except _UNREADABLE:
        return _read_each(listed(values), _number, np.nan, "a number")


def read_categories(values: Iterable[Any]) -> tuple[Floats, Faults]:
    column = listed(values)
    try:
        return np.fromiter(map(CATEGORY_NUMBERS.__getitem__, column), np.float64, len(column)), {}
    except TypeError:  # an object or a list cannot be a key
        return _read_each(column, CATEGORY_NUMBERS.__getitem__, np.nan, "a single value")


def read_timestamps(values: Iterable[Any]) -> tuple[Floats, Faults]:
    """The hour of the day and the day of the week. The date itself would never recur."""
    return _read_each(listed(values), _hour_and_weekday, (np.nan, np.nan), "a timestamp")


READERS: dict[Kind, Callable[[Column], tuple[Floats, Faults]]] = {
    "number": read_numbers,
    "category": read_categories,
    "timestamp": read_timestamps,
}


def infer_kind(values: list[Any]) -> Kind | None:
    """What a sample of a field holds, allowing for some junk; None if it is empty."""
    if set(map(type, values)) <= {int, float, bool}:
        return "number" if any(value == value for value in values) else None
    present = [value for value in values if not is_missing(value)]
    if not present:
        return None
    texts = [value for value in present if isinstance(value, str)]
    if any(_PADDED_CODE.fullmatch(text) for text in texts):
        return "category"
    junk = len(_read_each(texts, _number, np.nan, "")[1]) / len(present)
    # So many distinct values would be useless as categories, whatever else is among them.
    if junk <= _TOLERATED or (junk <= 0.2 and len(set(present)) > len(present) / 2):
        return "number"
    undated = len(read_timestamps(texts)[1]) + len(present) - len(texts)
    return "timestamp" if undated <= 0.2 * len(present) else "category"


def is_untidy(values: list[Any], kind: Kind) -> bool:
    """Whether over 2% of a sample cannot be read as that kind."""
    return kind != "category" and len(READERS[kind](values)[1]) > _TOLERATED * len(values)


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().casefold() in _MISSING
    return value is None or value != value


def _read_each(
    column: list[Any], read: Callable[[Any], Any], missing: Any, what: str
) -> tuple[Floats, Faults]:
    result, faults = [], {}
    for row, value in enumerate(column):
        try:
            result.append(read(value))
        except _UNREADABLE:
            result.append(missing)
            if not is_missing(value):
                faults[row] = f"{brief(value)} is not {what}"
    return np.array(result, dtype=np.float64), faults


def _number(value: Any) -> float:
    try:
        return float(value)
    except ValueError:
        return float(_BOOLEANS.get(value.strip().casefold(), value))


def _hour_and_weekday(value: Any) -> tuple[float, float]:
    if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
        moment = datetime.fromisoformat(value.strip())
    else:  # since 1970, in seconds, or in milliseconds if that would be after the year 5000
        seconds = float(value)
        moment = datetime.fromtimestamp(seconds / 1000 if seconds > 1e11 else seconds, UTC)
    return moment.hour + moment.minute / 60, moment.weekday()
