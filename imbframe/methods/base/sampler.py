"""What all samplers share: validation before their work, and the caller's types after it."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import Tags

from imbframe.compiled import Floats, Ints
from imbframe.methods.base.sklearn_private import Constraints, validate_params
from imbframe.methods.base.validation import Seed, draw_seed, read_labels, read_mixed


class Sampler(OneToOneFeatureMixin, BaseEstimator):
    """A sampler in imbalanced-learn's sense, which takes categories and missing values."""

    _parameter_constraints: ClassVar[Constraints] = {
        "categorical": ["array-like", None],
        "random_state": ["random_state"],
    }
    categorical: Sequence[int | str] | None
    random_state: Seed

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the resampled `X` (rows, features) and `y` (rows,), as DataFrames if they were.

        Whole-number features come back as floats, since synthetic values lie between them.
        """
        validate_params(self)
        rows = read_mixed(self, X, reset=True)
        self.classes_, codes = read_labels(y, rows)
        rng = np.random.default_rng(draw_seed(self.random_state))
        sampled, codes = self._resample(rows, codes, rng)
        return self._like(X, rows, sampled), _labels_like(y, self.classes_[codes])

    def fit(self, X: Any, y: Any) -> Self:
        """Resample, and keep only the fitted attributes."""
        self.fit_resample(X, y)
        return self

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Do the work, on class codes that index `classes_`. `X` must be left unchanged."""
        raise NotImplementedError

    def _like(self, X: Any, rows: Floats, sampled: Floats) -> Any:
        """Put `sampled` into the container of `X`, with its categories spelled as they were."""
        if hasattr(X, "iloc"):
            frame = type(X)(sampled, columns=X.columns)
            for j, dtype in enumerate(X.dtypes):
                if self.categorical_[j]:
                    source = _rows_holding(sampled[:, j], rows[:, j])
                    frame.isetitem(j, X.iloc[source, j].reset_index(drop=True))
                elif dtype == np.float32:
                    frame.isetitem(j, sampled[:, j].astype(dtype))
            return frame
        table = np.asarray(X)
        if table.dtype.kind in "biuf":
            result = sampled.astype(np.float32) if table.dtype == np.float32 else sampled
        else:
            result = sampled.astype(object)
            for j in np.flatnonzero(self.categorical_).tolist():
                result[:, j] = table[_rows_holding(sampled[:, j], rows[:, j]), j]
        return result.tolist() if isinstance(X, list) else result

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags


def _rows_holding(values: Floats, column: Floats) -> Ints:
    distinct, first = np.unique(column, return_index=True)
    return first[np.searchsorted(distinct, values)]


def _labels_like(y: Any, labels: Any) -> Any:
    if hasattr(y, "columns"):
        return type(y)(labels, columns=y.columns).astype(y.dtypes)
    if hasattr(y, "iloc"):
        return type(y)(labels, name=y.name, dtype=y.dtype)
    return labels.tolist() if isinstance(y, list) else labels
