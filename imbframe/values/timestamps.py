"""A timestamp's features: the hour of the day and the day of the week, as they are written."""

from contextlib import suppress
from datetime import UTC, datetime
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Floats

_COMPACT = (8, 12, 14)  # digits
_LATEST = 1e11  # seconds since 1970. A larger number is in a smaller unit, not after the year 5000
_MINUTES_A_DAY = 24 * 60
_EPOCH = datetime(1970, 1, 1)


def hour_and_weekday(moment: datetime) -> tuple[float, float]:
    return moment.hour + moment.minute / 60, moment.weekday()


def unix_time(moment: datetime) -> float:
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


def iso_moments(values: list[Any]) -> list[datetime] | None:
    """A whole column at once, or None unless every value is in ISO 8601."""
    with suppress(TypeError, ValueError, LookupError):
        if set(map(itemgetter(4), values)) == {"-"}:  # digits alone may be Unix time
            return list(map(datetime.fromisoformat, values))
    return None


def of_moments(moments: list[datetime]) -> Floats:
    """(2, rows) features."""
    hours, minutes, weekdays = (
        np.fromiter(map(part, moments), np.float64, len(moments))
        for part in (attrgetter("hour"), attrgetter("minute"), datetime.weekday)
    )
    return np.array([hours + minutes / 60, weekdays])


def of_datetime64(values: NDArray[Any]) -> Floats:
    """(2, rows) features."""
    days, minutes = np.divmod(values.astype("M8[m]").astype(np.int64), _MINUTES_A_DAY)
    features = [minutes // 60 + minutes % 60 / 60, (days + 3) % 7]  # 1970 began on a Thursday
    return np.where(np.isnat(values), np.nan, features)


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
