"""The periodic work of a session's loop."""

import ctypes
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


def return_memory() -> None:
    """Return freed heap memory to the system.

    glibc keeps the holes that fetched messages leave, and the process would grow for hours.
    """
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
