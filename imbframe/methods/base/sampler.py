"""Defines the base class of samplers, which validates input and restores the caller's types."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import Tags

from imbframe.compiled import Floats, Ints
from imbframe.methods.base.sklearn_private import Constraints, validate_params
from imbframe.methods.base.validation import Seed, draw_seed, read_labels, read_mixed


@dataclass(eq=False, repr=False, kw_only=True)
class Sampler(OneToOneFeatureMixin, BaseEstimator):
    """The base class of imbalanced-learn-style samplers that take categories and missing values.

    A subclass implements `_resample`.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "categorical": ["array-like", None],
        "random_state": ["random_state"],
    }
    categorical: Sequence[int | str] | None = None
    random_state: Seed = None

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the resampled `X` (rows, features) and `y` (rows,), as DataFrames if they were.

        Whole-number features come back as floats, since synthetic values lie between them.
        """
        validate_params(self)
        rows = read_mixed(self, X, reset=True)
        self.classes_, codes = read_labels(y, rows)
        rng = np.random.default_rng(draw_seed(self.random_state))
        sampled, codes = self._resample(rows, codes, rng)
        return self._features_like(X, rows, sampled), _labels_like(y, self.classes_[codes])

    def fit(self, X: Any, y: Any) -> Self:
        """Resample, and keep only the fitted attributes."""
        self.fit_resample(X, y)
        return self

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Resample `X` and the class codes `y`, which index `classes_`. Must not modify `X`."""
        raise NotImplementedError

    def _features_like(self, X: Any, rows: Floats, sampled: Floats) -> Any:
        """Convert `sampled` to the container type of `X`, with the original category values."""
        if hasattr(X, "iloc"):
            frame = type(X)(sampled, columns=X.columns)
            for j, dtype in enumerate(X.dtypes):
                if self.categorical_[j]:
                    source = _first_rows_with(sampled[:, j], rows[:, j])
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
                result[:, j] = table[_first_rows_with(sampled[:, j], rows[:, j]), j]
        return result.tolist() if isinstance(X, list) else result

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags


def _first_rows_with(values: Floats, column: Floats) -> Ints:
    distinct, first = np.unique(column, return_index=True)
    return first[np.searchsorted(distinct, values)]


def _labels_like(y: Any, labels: Any) -> Any:
    if hasattr(y, "columns"):
        return type(y)(labels, columns=y.columns).astype(y.dtypes)
    if hasattr(y, "iloc"):
        return type(y)(labels, name=y.name, dtype=y.dtype)
    return labels.tolist() if isinstance(y, list) else labels
