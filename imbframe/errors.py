"""The error whose message is written for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A fault in settings, data or surroundings. The command line prints it as one line."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the known name nearest to `name`, or nothing."""
    spellings = {option.casefold(): option for option in known}
    nearest = get_close_matches(name.casefold(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
