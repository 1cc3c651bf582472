"""The periodic work of a session's loop."""

from collections.abc import Callable
from time import monotonic

POLL_SECONDS = 0.25


class Timer:
    """Runs `work` every `period` seconds, counted from the end of its last run."""

    def __init__(self, work: Callable[[], None], period: float) -> None:
        self._work, self.period = work, period
        self._last = monotonic()

    def poll(self) -> None:
        if monotonic() - self._last >= self.period:
            self._work()
            self._last = monotonic()
