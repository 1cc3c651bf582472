"""Validation for estimators that take only finite numbers."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from imbframe.compiled import Floats
from imbframe.methods.inputs import _needs_no_check


def read_numeric(estimator: BaseEstimator, X: Any, *, reset: bool) -> Floats:
    """`X` as a C-ordered float matrix. With `reset`, the estimator records its columns."""
    if not reset and _needs_no_check(estimator, X) and not np.isnan(X).any():
        return np.ascontiguousarray(X)
    return np.asarray(
        validate_data(estimator, X, reset=reset, dtype=np.float64, order="C", force_writeable=True)
    )
