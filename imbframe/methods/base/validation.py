"""Validation of an estimator's labels and seed."""

from typing import Any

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
