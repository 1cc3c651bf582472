"""Defines the decorators that compile numba kernels, and the aliases of their array types."""

import fcntl
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast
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


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function`: cached on disk, without the GIL, with IEEE arithmetic."""
    return _compile(function, fastmath=False)  # unset, it is inherited from the first caller


def vector_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile like `kernel`, but let sums be reordered to vectorise. NaN is still respected."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper that is inlined into each calling kernel, with that kernel's options."""
    return _compile(function, inline="always")


def _compile[F: Callable[..., Any]](function: F, **options: Any) -> F:
    function.__qualname__ += f"_{_dependency_checksum(function.__globals__):08x}"  # the cache key
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError as error:
        raise UserError(
            "Compiled kernels cannot be cached beside the package or in your cache directory. "
            "Set NUMBA_CACHE_DIR to a directory that you can write to."
        ) from error
    if own := getattr(compiled, "_cache", None):  # there is none under NUMBA_DISABLE_JIT
        own.save_overload = partial(_locked, own.cache_path, own.save_overload)
        own.load_overload = partial(_locked, own.cache_path, own.load_overload)
    return cast(F, compiled)


def _locked(folder: str, access: Callable[..., Any], *arguments: Any) -> Any:
    """Read or write the cache, one process at a time.

    Two that save a kernel for different types at once choose the same file name, and whoever then
    loads the wrong code crashes.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # some file systems have no locks
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        return access(*arguments)


def _dependency_checksum(module: dict[str, Any]) -> int:
    """Return a checksum of the kernels, constants and named tuples in a module's globals.

    Imported ones are compiled into the module's own kernels, but numba invalidates its cache only
    when the module's own file changes. Putting this checksum in a kernel's name covers the rest.
    """
    parts: list[Any] = [_file_checksum(__file__)]
    for value in module.values():
        if isinstance(value, int | float):
            parts.append(value)
        elif isinstance(value, type) and issubclass(value, tuple):
            parts += [value, getattr(value, "_fields", ())]  # numba cannot load a renamed one's
        elif is_jitted(value) and value.__module__ != module["__name__"]:
            parts += [value.__qualname__, _file_checksum(value.__code__.co_filename)]
    return crc32(repr(parts).encode())


@cache
def _file_checksum(path: str) -> int:
    return crc32(Path(path).read_bytes())
