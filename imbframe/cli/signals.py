"""Stop the daemon on SIGTERM or Ctrl-C, within a time limit whatever it is waiting for."""

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from imbframe.daemon.health import STOP_GRACE, Health

_EXIT_SECONDS = STOP_GRACE + 10


@contextmanager
def stopping_on_signals(health: Health) -> Iterator[None]:
    """A context for the daemon's whole life. The process must end soon after it does."""

    def stop(*_: object) -> None:
        health.ask_to_stop()
        if not health.started:
            raise SystemExit(0)

    # A handler runs only once the main thread is back in Python. This pipe is written at once.
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(readable,), name="signals", daemon=True).start()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    try:
        yield
    finally:
        if not health.stop_asked:  # a client's destructor can block the exit after an error, too
            _limit_the_exit()


def _watch(pipe: int) -> None:
    os.read(pipe, 1)
    _limit_the_exit()


def _limit_the_exit() -> None:
    """Past the limit, print where each thread is and exit with 1, even without the GIL."""
    faulthandler.dump_traceback_later(_EXIT_SECONDS, exit=True, file=sys.__stderr__ or 2)
