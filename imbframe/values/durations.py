"""Lengths of time, as people write them and read them."""

import re

_UNITS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_SPELLINGS = {"ms": 1e-3, "min": 60, "mins": 60, "sec": 1, "secs": 1} | {
    spelling: seconds
    for unit, seconds in _UNITS.items()
    for spelling in (unit[0], unit, f"{unit}s")
}


def read_duration(text: str) -> float:
    """A duration in seconds, which a number alone is too.

    >>> read_duration("7 Days") == read_duration("1w") == read_duration("604800")
    True
    """
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-zA-Z]*)\s*", text)
    if not match or match[2] == "M" or (unit := match[2].lower() or "s") not in _SPELLINGS:
        raise ValueError('give seconds, or a number and one of ms, s, m, h, d, w, as in "36h"')
    return float(match[1]) * _SPELLINGS[unit]


def duration_text(seconds: float) -> str:
    """A duration in round figures.

    >>> duration_text(0.2), duration_text(90), duration_text(3600), duration_text(3e6)
    ('under a second', '90 seconds', '60 minutes', '35 days')
    """
    if seconds < 1:
        return "under a second"
    unit = next((u for u, size in [*_UNITS.items()][1:] if seconds >= 2 * size), "second")
    count = round(seconds / _UNITS[unit])
    return f"{count:,} {unit}{'s' * (count != 1)}"
