"""Matrices brought to a given number of columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imbframe.compiled import Floats


def spread(proba: Floats, columns: list[int], width: int) -> Floats:
    """`proba` in those of `width` columns, with zeros in the others."""
    if columns == [*range(width)] and proba.shape[1] == width:
        return proba
    result = np.zeros((len(proba), width))
    for column, values in zip(columns, proba.T, strict=True):
        result[:, column] = values
    return result


def with_columns(array: Floats, width: int, fill: float = 0.0) -> Floats:
    """`array` cut or padded to exactly `width` columns."""
    if array.shape[1] < width:
        return np.hstack([array, np.full((len(array), width - array.shape[1]), fill)])
    return np.ascontiguousarray(array[:, :width], dtype=np.float64)


def stack_rows(matrices: Sequence[Any], fill: float = 0.0) -> Any:
    """The matrices' rows, one after another, with the narrower ones padded."""
    width = max(matrix.shape[1] for matrix in matrices)
    return np.concatenate([padded(matrix, width, fill) for matrix in matrices])


def padded(matrix: Any, width: int, fill: float) -> Any:
    """`matrix` with this many columns, in its own precision."""
    if matrix.shape[1] == width:
        return matrix
    return with_columns(matrix, width, fill).astype(matrix.dtype, copy=False)
