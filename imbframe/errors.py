"""The error whose message is written for the user."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(ValueError):
    """A fault in settings, data or surroundings. The command line prints it as one line."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the known name nearest to `name`, or nothing."""
    spellings = {option.casefold(): option for option in known}
    nearest = get_close_matches(name.casefold(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


class AmbiguousValue(UserError):
    """Text that has several `readings`, such as 1,234 or 01/02/2024."""

    def __init__(self, text: str, readings: list[str], remedy: str) -> None:
        super().__init__(f"{excerpt(text)} could be {' or '.join(readings)}. {remedy}")
        self.readings = readings


def excerpt(text: str) -> str:
    """Quote a user's text for a message: short, on one line, with control codes escaped."""
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:40] + "…")


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 partition" or "6 partitions"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str]) -> str:
    """Names for a message: the first 40, and how many more there are."""
    return ", ".join(names[:40]) + (f" and {len(names) - 40} more" if len(names) > 40 else "")
