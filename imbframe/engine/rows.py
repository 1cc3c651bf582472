"""Rows on their way from an answer to a chunk, as named arrays of equal length.

"x" holds the features, "label" the label's id, "key" a hash of the record's id, and one array a
model what it said: the code of its answer, then its probabilities.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel

Rows = dict[str, Any]

NO_ANSWER, NOT_YET = -1, -2  # a model had none to give; a challenger has not been asked


def said_by(model: str) -> str:
    return f"said/{model}"


@kernel
def said(codes: Ints, proba: Floats) -> Floats:
    result = np.empty((len(codes), 1 + proba.shape[1]))
    for i in range(len(codes)):
        result[i, 0] = codes[i]
        for c in range(proba.shape[1]):
            result[i, 1 + c] = proba[i, c]
    return result


def unsaid(size: int, code: int = NO_ANSWER) -> Floats:
    return np.full((size, 1), float(code))


def take(rows: Rows, which: Any) -> Rows:
    return {name: array[which] for name, array in rows.items()}


def concatenate(parts: Sequence[Rows]) -> Rows:
    """Join rows from before and after a new feature, class or model."""
    if len(parts) == 1:
        return parts[0]
    joined = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        arrays = [part[name] if name in part else unsaid(len(part["x"])) for part in parts]
        if arrays[0].ndim == 2:
            width = max(array.shape[1] for array in arrays)
            arrays = [padded(array, width, name) for array in arrays]
        joined[name] = np.concatenate(arrays)
    return joined


def padded(array: Floats, width: int, name: str = "") -> Floats:
    """Add columns: a feature that a row predates is missing, and such a class was impossible."""
    if array.shape[1] >= width:
        return array
    filler = np.full((len(array), width - array.shape[1]), np.nan if name == "x" else 0.0)
    return np.hstack([array, filler])
