"""Validation of an estimator's labels and seed, and the reshaping of its probabilities."""

from typing import Any
from unicodedata import normalize

import numpy as np
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from imbframe.compiled import Floats, Ints, Labels

Seed = int | np.random.RandomState | None


def draw_seed(random_state: Seed) -> int:
    """One integer from scikit-learn's kinds of `random_state`, to seed numpy generators with."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def class_key(label: object) -> str:
    """The spelling that identifies a class.

    >>> {class_key(label) for label in (1, 1.0, "1", " 1.0", True)}, class_key("Fraud ")
    ({'1'}, 'fraud')
    """
    # numpy's strings would drop a final NUL, and two classes would be one to a model alone.
    text = normalize("NFKC", str(label)).replace("\0", "").strip().casefold()
    whole, point, decimals = text.partition(".")
    if point and whole.removeprefix("-").isdigit() and not decimals.strip("0"):
        return whole
    return {"true": "1", "false": "0", "-0": "0"}.get(text, text)


def read_labels(y: Any, X: Floats) -> tuple[Labels, Ints]:
    """The sorted classes of `y`, and each row's index into them."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    if not (isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind in "biuU"):
        y = column_or_1d(y, warn=True)
        if y.dtype == object and any(label is None or label != label for label in y):
            raise ValueError("y has missing labels: drop those rows")
        check_classification_targets(y)
    if len(y) != len(X):
        check_consistent_length(X, y)
    return np.unique(y, return_inverse=True)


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
