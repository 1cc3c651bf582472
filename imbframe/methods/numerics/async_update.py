"""Updates of arrays by a long kernel on a second core, while the caller goes on.

Only a kernel is handed over: a thread with Python to run would wait for the interpreter's lock
for longer than it worked.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_WORKER: ContextVar[ThreadPoolExecutor | None] = ContextVar("worker", default=None)


@contextmanager
def second_core() -> Iterator[None]:
    """A context in which this thread's `AsyncUpdate`s use a worker. Results are the same."""
    with ThreadPoolExecutor(1, "kernels") as worker:
        token = _WORKER.set(worker)
        try:
            yield
        finally:
            _WORKER.reset(token)


class AsyncUpdate[T]:
    """A holder of arrays that a kernel may still be writing to."""

    def __init__(self, value: T) -> None:
        self._value = value
        self._writing: Future[None] | None = None

    def get(self) -> T:
        """Wait until they are written."""
        if writing := self._writing:
            writing.result()
            self._writing = None
        return self._value

    def update(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Run `kernel(value, *arguments)`. The caller must leave those arguments unchanged."""
        value = self.get()
        if worker := _WORKER.get():
            self._writing = worker.submit(kernel, value, *arguments)
        else:
            kernel(value, *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return AsyncUpdate, (self.get(),)
