"""What every numba kernel shares: its compiler options and the names of its array types."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Labels = NDArray[Any]

F = TypeVar("F", bound=Callable[..., Any])


def _compiler(**options: Any) -> Callable[[F], F]:
    return cast(
        "Callable[[F], F]", numba.njit(cache=True, nogil=True, error_model="numpy", **options)
    )


def kernel(function: F) -> F:
    """Compile `function`: cached on disk, without the GIL, with IEEE arithmetic."""
    return _compiler(fastmath=False)(function)  # left unset, it would follow its first caller


def vector_kernel(function: F) -> F:
    """Like `kernel`, but sums may be regrouped so that they vectorise. NaN keeps its meaning."""
    return _compiler(fastmath={"reassoc", "contract", "nsz"})(function)


def inlined(function: F) -> F:
    """Compile a small step into each kernel that calls it, with that kernel's arithmetic."""
    return _compiler(inline="always")(function)
