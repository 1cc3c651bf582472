"""Threads whose failures reach their owner, and time limits for calls that have none."""

import threading
from collections.abc import Callable
from time import monotonic
from typing import Self

Heartbeat = Callable[[], None]  # called during any long wait; raises if the wait is to be given up

_WAKE_SECONDS, _CLOSE_SECONDS = 0.1, 3.0


class Task[Result]:
    """A call that runs on a daemon thread, so that one that never returns cannot block the exit."""

    def __init__(self, name: str, work: Callable[[], Result]) -> None:
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(work,), name=name, daemon=True)
        self._thread.start()

    @property
    def done(self) -> bool:
        return not self._thread.is_alive()

    def wait(self, seconds: float, heartbeat: Heartbeat = lambda: None) -> bool:
        """Return whether the call ended in time."""
        deadline = monotonic() + seconds
        while not self.done and (left := deadline - monotonic()) > 0:
            self._thread.join(min(left, _WAKE_SECONDS))
            if not self.done:
                heartbeat()
        return self.done

    def check(self) -> None:
        """Raise what the call has raised, if anything."""
        if isinstance(self._error, Exception):
            raise self._error
        if self._error:  # a SystemExit must not pass for a clean stop
            raise RuntimeError(f"The thread {self._thread.name!r} ended.") from self._error

    def result(self) -> Result:
        """The value of a call that is done."""
        self.check()
        return self._result

    def _run(self, work: Callable[[], Result]) -> None:
        try:
            self._result = work()
        except BaseException as error:
            self._error = error


class PeriodicTask(Task[None]):
    """A task that calls `work` every `period` seconds, until it is stopped or `work` raises."""

    def __init__(self, name: str, work: Callable[[], None], period: float) -> None:
        self._stop = threading.Event()

        def repeat() -> None:
            while not self._stop.wait(period):
                work()

        super().__init__(name, repeat)

    def stop(self) -> None:
        self._stop.set()


class Closer:
    """A context that closes clients side by side at its end, and waits for them only briefly.

    A client's `close` can block for as long as the cluster is away. It then ends in the background.
    """

    def __init__(self) -> None:
        self._closes: list[Callable[[], object]] = []

    def add(self, close: Callable[[], object]) -> None:
        """Have this called when the context ends."""
        self._closes.append(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        deadline = monotonic() + _CLOSE_SECONDS
        for task in [Task("close", close) for close in self._closes]:
            task.wait(deadline - monotonic())
        self._closes.clear()
