"""A model's failure, as an error that names the model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from imbframe.errors import UserError

log = logging.getLogger(__name__)


class ModelError(UserError):
    """A model raised an exception."""


@contextmanager
def wrap_errors(model: str) -> Iterator[None]:
    """Turn whatever a model raises into a `ModelError` that names it."""
    try:
        yield
    except Exception as error:
        log.debug("%s failed.", model, exc_info=True)
        raise ModelError(f"{model} failed: {type(error).__name__}: {error}") from error
