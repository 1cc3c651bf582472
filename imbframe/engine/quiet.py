"""Silences the engine's log during throwaway work, on that thread alone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_quiet = ContextVar("is_quiet", default=False)


@contextmanager
def quiet_engine() -> Iterator[None]:
    """A context in which the engine logs nothing."""
    for name in list(logging.root.manager.loggerDict):  # a logger inherits no filters
        if name.startswith("imbframe.engine."):
            logging.getLogger(name).addFilter(_is_wanted)
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def _is_wanted(_: logging.LogRecord) -> bool:
    return not _is_quiet.get()
