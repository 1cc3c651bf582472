"""Defines the base class of feature selectors, with scikit-learn's selector interface."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from imbframe.methods.base.inputs import read_numeric
from imbframe.methods.base.sklearn_private import SupportMixin


class Selector(SupportMixin, BaseEstimator):
    """The base class of supervised feature selectors. A subclass's `fit` sets `support_`."""

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X` (rows, features)."""
        if type(X) is not np.ndarray or X.dtype != np.float64:
            return super().transform(X)  # preserves other types, but is slow on small batches
        support = self.get_support()
        return read_numeric(self, X, reset=False).compress(support, axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
