"""What every numba kernel shares: its compiler options and the names of its array types."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray

from imbframe.errors import UserError

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Labels = NDArray[Any]

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function`: cached on disk, without the GIL, with IEEE arithmetic."""
    return _compile(function, fastmath=False)  # left unset, it would follow its first caller


def vector_kernel(function: F) -> F:
    """Like `kernel`, but sums may be regrouped so that they vectorise. NaN keeps its meaning."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def inlined(function: F) -> F:
    """Compile a small step into each kernel that calls it, with that kernel's arithmetic."""
    return _compile(function, inline="always")


def _compile(function: F, **options: Any) -> F:
    function.__qualname__ += f"_{_borrowed(function.__globals__):08x}"  # names its cache file
    try:
        return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))
    except RuntimeError as error:
        raise UserError(
            "Compiled kernels can be kept neither beside the package nor in your cache directory. "
            "Set NUMBA_CACHE_DIR to a directory that you can write to."
        ) from error


def _borrowed(module: dict[str, Any]) -> int:
    """A checksum of the kernels, constants and named tuples that a module may have imported.

    They are compiled into its own kernels, but numba notices only a change of the module's file.
    """
    parts: list[Any] = [_source_sum(__file__)]
    for value in module.values():
        if isinstance(value, int | float):
            parts.append(value)
        elif isinstance(value, type) and issubclass(value, tuple):
            parts.append(getattr(value, "_fields", ()))
        elif is_jitted(value) and value.__module__ != module["__name__"]:
            parts += [value.__qualname__, _source_sum(value.__code__.co_filename)]
    return crc32(repr(parts).encode())


@cache
def _source_sum(path: str) -> int:
    return crc32(Path(path).read_bytes())
