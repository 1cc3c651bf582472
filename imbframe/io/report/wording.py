"""Numbers, dates and names, as the report writes them."""

from datetime import UTC, datetime, timedelta

import numpy as np

from imbframe.engine.evaluation.backtest import Backtest
from imbframe.engine.evaluation.pool import present_classes
from imbframe.engine.labels.classes import label_text
from imbframe.io.report.markup import truncate

UNDEFINED = "–"


def score(value: float) -> str:
    return UNDEFINED if np.isnan(value) else f"{value:.3f}"


def percent(share: float) -> str:
    """A share, which is only 0% or 100% if it is exactly that.

    >>> percent(0.4734), percent(0.0004), percent(0.9999), percent(1)
    ('47.3%', '0.04%', '99.9%', '100%')
    """
    if np.isnan(share):
        return UNDEFINED
    if 0 < share < 0.01:
        return f"{np.format_float_positional(100 * share, 2, fractional=False, trim='-')}%"
    return f"{share:.0%}" if share in (0, 1) else f"{min(share, 0.999) if share < 1 else share:.1%}"


def number(value: float) -> str:
    """A count, an amount or a rate, with decimals only if it is small.

    >>> number(1950943.2), number(2.345), number(7.0)
    ('1,950,943', '2.35', '7')
    """
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.3g}"


def date(seconds: float) -> str:
    """A Unix time's day in UTC.

    >>> date(1_700_000_000)
    '14 Nov 2023'
    """
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return f"{moment.day} {moment:%b %Y}"


def quoted(name: object) -> str:
    return f"“{truncate(label_text(name), 40)}”"


def positives(backtest: Backtest) -> str:
    """What a row is that ought to be an alert: labelled “fraud”, or not labelled “ok”."""
    present = present_classes(backtest.entries[0].result.quality, backtest.labels)
    others = [code for code in present if code != backtest.normal]
    if len(others) == 1:
        return f"labelled {quoted(backtest.labels[others[0]])}"
    return f"not labelled {quoted(backtest.labels[backtest.normal])}"


def rate_period(backtest: Backtest) -> tuple[str, float] | None:
    """The period that alerts are counted in, and its seconds. None if the rows span no time."""
    span = float(np.ptp(backtest.timeline.times)) if backtest.timeline else 0.0
    periods = {"day": 86_400.0, "hour": 3600.0, "minute": 60.0}
    return next((period for period in periods.items() if span >= 2 * period[1]), None)
