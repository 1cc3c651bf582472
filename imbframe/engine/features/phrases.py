"""Sentences about a feature's value, for the reasons of an alert."""

from collections.abc import Callable
from functools import partial

from imbframe.plugin.features import Stream
from imbframe.values.durations import duration_text

Describe = Callable[[float, float], str]


def number_text(value: float) -> str:
    """A number in three significant digits, or whole.

    >>> number_text(12345.6), number_text(8.0421), number_text(0.00031234), number_text(3e20)
    ('12,346', '8.04', '0.000312', '3e+20')
    """
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def count_text(count: float) -> str:
    """A decayed count, which is seldom whole."""
    return f"{count:,.0f}"


def ratio_text(ratio: float) -> str:
    """What stands before the thing compared with.

    >>> ratio_text(8.2), ratio_text(1.54), ratio_text(0.1)
    ('8 times', '1.5 times', '10% of')
    """
    return f"{ratio:,.{int(ratio < 3)}f} times" if ratio >= 1 else f"{share_text(ratio)} of"


def share_text(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{100 * share:.1g}%"


def span_text(stream: Stream) -> Callable[[float], str]:
    """What words a length of this stream's event time."""
    return "{:,.0f} rows".format if stream.counts_rows else duration_text


def periods(stream: Stream) -> list[str]:
    """Each half-life as what follows "in the last"."""
    units = {60: "minute", 3600: "hour", 86_400: "day", 604_800: "week"}
    return [units.get(int(own)) or span_text(stream)(own) for own in stream.half_lives.values()]


def sentence(
    before: str,
    word: Callable[[float], str] = number_text,
    after: str = "",
    *,
    missing: str = "",
    compares: bool = True,
) -> Describe:
    """What words a value between two texts and, if it `compares`, adds the typical one.

    >>> sentence("amount is")(950, 40.5)
    'amount is 950 (typically 40.5)'
    """
    return partial(_describe, before, word, after, missing, compares)


def _describe(
    before: str,
    word: Callable[[float], str],
    after: str,
    missing: str,
    compares: bool,
    value: float,
    typical: float,
) -> str:
    if value != value:
        return missing
    text = f"{before} {word(value)} {after}".strip()
    is_other = compares and typical == typical and word(typical) != word(value)
    return f"{text} (typically {word(typical)})" if is_other else text
