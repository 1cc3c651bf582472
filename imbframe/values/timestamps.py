"""A timestamp's parts: the hour of the day and the weekday as they are written, and Unix time."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import attrgetter, itemgetter, sub
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Floats

_COMPACT = (8, 12, 14)  # digits
_LATEST = 1e11  # seconds since 1970. A larger number is in a smaller unit, not after the year 5000
_MINUTES_A_DAY = 24 * 60
_EPOCH = datetime(1970, 1, 1)


def parts(moment: datetime) -> tuple[float, float, float]:
    return moment.hour + moment.minute / 60, moment.weekday(), unix_time(moment)


def unix_time(moment: datetime) -> float:
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


def iso_moments(values: list[Any]) -> list[datetime] | None:
    """A whole column at once, or None unless every value is in ISO 8601."""
    with suppress(TypeError, ValueError, LookupError):
        if set(map(itemgetter(4), values)) == {"-"}:  # digits alone may be Unix time
            return list(map(datetime.fromisoformat, values))
    return None


def of_moments(moments: list[datetime]) -> Floats:
    """(3, rows) parts."""
    with suppress(TypeError):  # if some have an offset from UTC
        since = map(timedelta.total_seconds, map(sub, moments, repeat(_EPOCH)))
        return _of_seconds(np.fromiter(since, np.float64, len(moments)))
    hours, minutes, weekdays, seconds = (
        np.fromiter(map(part, moments), np.float64, len(moments))
        for part in (attrgetter("hour"), attrgetter("minute"), datetime.weekday, unix_time)
    )
    return np.array([hours + minutes / 60, weekdays, seconds])


def of_datetime64(values: NDArray[Any]) -> Floats:
    """(3, rows) parts."""
    seconds = values.astype("M8[us]").astype(np.int64) / 1e6
    return np.where(np.isnat(values), np.nan, _of_seconds(seconds))


def _of_seconds(seconds: Floats) -> Floats:
    days, minutes = np.divmod(np.floor(seconds).astype(np.int64) // 60, _MINUTES_A_DAY)
    weekdays = (days + 3) % 7  # 1970 began on a Thursday
    return np.array([minutes // 60 + minutes % 60 / 60, weekdays, seconds])


def from_unix_time(number: float, *, largest_unit: float = 1e9) -> datetime:
    """From seconds, milliseconds, microseconds or nanoseconds, as its size suggests."""
    unit = 1.0
    while number / unit > _LATEST and unit < largest_unit:
        unit *= 1000
    return datetime.fromtimestamp(number / unit, UTC)


def from_compact_date(number: float) -> datetime | None:
    """From 20240131, 202401311405 or 20240131140500; None for any other number."""
    digits = f"{number:.0f}"
    if len(digits) in _COMPACT and digits[:2] in ("19", "20") and number % 1 == 0:
        with suppress(ValueError):
            return datetime.fromisoformat(f"{digits[:8]}T{digits[8:] or '00'}")
    return None
