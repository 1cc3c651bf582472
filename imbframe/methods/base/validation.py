"""Validation of an estimator's input, into float matrices, class codes and seeds."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from imbframe.compiled import Floats, Ints, Labels, kernel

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


def category_number(value: object) -> float:
    """A float that stands for a category, the same in every process; NaN for a missing one.

    >>> category_number("Caf\\xe9 Nord") == category_number("Cafe\\u0301\\xa0Nord ")
    True
    """
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        value = int(value)
    text = normalize("NFKC", str(value)).strip()
    if value is None or text in ("", "nan", "<NA>", "NaT"):
        return np.nan
    return float(zlib.crc32(text.encode(errors="replace")))


class _CategoryCache(dict[Any, float]):
    """A bounded cache of `category_number`."""

    def __missing__(self, value: Any) -> float:
        number = category_number(value)
        if len(self) > 100_000:
            self.clear()
        if len(str(value)) <= 100:
            self[value] = number
        return number


CATEGORY_NUMBERS = _CategoryCache()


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


def spread(proba: Floats, columns: Sequence[int] | Ints, width: int) -> Floats:
    """`proba` in those of `width` columns, with zeros in the others."""
    if list(columns) == list(range(width)) and proba.shape[1] == width:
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


def read_numeric(estimator: BaseEstimator, X: Any, *, reset: bool) -> Floats:
    """Validate `X` for an estimator of finite numbers, which with `reset` notes its columns."""
    if not reset and _needs_no_check(estimator, X) and not np.isnan(X).any():
        return np.ascontiguousarray(X)
    return _validated(estimator, X, reset=reset)


def read_mixed(estimator: BaseEstimator, X: Any, *, reset: bool) -> Floats:
    """Validate `X` for an estimator that takes categories and missing values.

    With `reset`, the mask `estimator.categorical_` is set from its `categorical` parameter (indices
    or column names) and from a DataFrame's text and category columns. Text becomes numbers.
    """
    if not reset and _needs_no_check(estimator, X):
        return np.ascontiguousarray(X)
    is_text = [getattr(dtype, "kind", "f") in "OSU" for dtype in getattr(X, "dtypes", ())]
    declared = estimator.categorical is not None and len(estimator.categorical) > 0
    columns: Iterable[Labels] | None = None
    if any(is_text) and len(X):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        columns = (column.to_numpy() for _, column in X.items())
    elif declared and np.asarray(X).dtype.kind not in "biuf":
        columns = validate_data(estimator, X, reset=reset, dtype=object, ensure_all_finite=False).T
    else:
        X = _validated(estimator, X, reset=reset, ensure_all_finite="allow-nan")
    if reset:
        estimator.categorical_ = np.array(is_text or [False] * estimator.n_features_in_)
        estimator.categorical_[_declared_columns(estimator) if declared else []] = True
    if columns is not None:
        X = np.column_stack(list(map(_numbers, columns, estimator.categorical_)))
        if _has_infinity(X.ravel()):
            raise ValueError("X contains infinity")
    return X


def _validated(estimator: BaseEstimator, X: Any, **checks: Any) -> Floats:
    return np.asarray(
        validate_data(estimator, X, dtype=np.float64, order="C", force_writeable=True, **checks)
    )


def _needs_no_check(estimator: BaseEstimator, X: Any) -> bool:
    """scikit-learn's validation costs 0.1 ms a call, far more than predicting a few rows."""
    return (
        type(X) is np.ndarray
        and X.dtype == np.float64
        and X.shape[1:] == (estimator.n_features_in_,)
        and X.size > 0
        and X.flags.writeable
        and not hasattr(estimator, "feature_names_in_")
        and not _has_infinity(X.ravel())
    )


@kernel
def _has_infinity(values: Floats) -> bool:
    found = 0
    for i in range(len(values)):
        found |= abs(values[i]) == np.inf
    return found != 0


def _declared_columns(estimator: BaseEstimator) -> list[int]:
    names = list(getattr(estimator, "feature_names_in_", ()))
    columns = [names.index(c) if c in names else c for c in estimator.categorical]
    for column in columns:
        if not isinstance(column, int | np.integer) or not 0 <= column < estimator.n_features_in_:
            raise ValueError(
                f"categorical names {column!r}, which is neither a column name nor an index "
                f"below {estimator.n_features_in_}"
            )
    return columns


def _numbers(column: Labels, categorical: bool) -> Floats:
    """A number stands for itself, also as a category, as it does in an all-numeric table."""
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    values = column.tolist()
    read = CATEGORY_NUMBERS.__getitem__ if categorical else _number
    known = {v: v if isinstance(v, int | float) else read(v) for v in set(values)}
    return np.fromiter(map(known.__getitem__, values), np.float64, len(values))


def _number(value: Any) -> float:
    return np.nan if value is None or str(value) == "<NA>" else float(value)
