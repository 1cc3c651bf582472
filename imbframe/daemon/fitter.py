"""Fit models in another process, so that a slow or crashing fit holds no lock of the daemon's."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from threadpoolctl import threadpool_limits

from imbframe.engine.models.refit import Fit


class ProcessFitter:
    """A `Fitter` with one worker process, which is replaced if it dies."""

    def __init__(self) -> None:
        self._pool = _start()

    def __call__(self, fit: Callable[[], Fit]) -> Future[Fit]:
        try:
            return self._pool.submit(_run, fit)
        except BrokenProcessPool:
            self._pool = _start()
            return self._pool.submit(_run, fit)


def stop_workers() -> None:
    """A fit that is under way is not waited for: its window is in the state."""
    for worker in multiprocessing.active_children():
        worker.kill()


def _start() -> ProcessPoolExecutor:
    # Kafka's clients do not survive a fork.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialise_worker)
    pool.submit(int)  # starts the worker now, so that its imports overlap with the daemon's start
    return pool


def _initialise_worker() -> None:
    os.nice(5)
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group; the daemon decides
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(fit: Callable[[], Fit]) -> Fit:
    with threadpool_limits(1):
        return fit()
