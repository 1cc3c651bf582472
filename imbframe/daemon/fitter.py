"""Fit models in another process, so that a slow or crashing fit holds no lock of the daemon's."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from threadpoolctl import threadpool_limits

from imbframe.compiled import Floats, Labels
from imbframe.engine.models.refit import timed_fit
from imbframe.methods.base.adapter import Pipeline


class ProcessFitter:
    """One worker, which is replaced if it dies."""

    def __init__(self) -> None:
        self._pool = _start()

    def __call__(self, pipeline: Pipeline, X: Floats, y: Labels) -> Future[tuple[Pipeline, float]]:
        try:
            return self._pool.submit(_fit, pipeline, X, y)
        except BrokenProcessPool:
            self._pool = _start()
            return self._pool.submit(_fit, pipeline, X, y)


def stop_workers() -> None:
    """A fit that is under way is not waited for: its window is in the state."""
    for worker in multiprocessing.active_children():
        worker.kill()


def _start() -> ProcessPoolExecutor:
    # Kafka's clients do not survive a fork.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _settle_in)
    pool.submit(int)  # starts the worker now, so that its imports overlap with the daemon's start
    return pool


def _settle_in() -> None:
    os.nice(5)
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group; the daemon decides
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _fit(pipeline: Pipeline, X: Floats, y: Labels) -> tuple[Pipeline, float]:
    with threadpool_limits(1):
        return timed_fit(pipeline, X, y)
