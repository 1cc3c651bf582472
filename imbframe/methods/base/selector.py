"""What all selectors share: scikit-learn's interface to the mask of the features they keep."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from imbframe.methods.base.sklearn_private import SupportMixin
from imbframe.methods.base.validation import read_numeric


class Selector(SupportMixin, BaseEstimator):
    """A selector whose `fit` takes labels and sets `support_`."""

    def transform(self, X: Any) -> Any:
        """The kept columns of `X` (rows, features)."""
        if type(X) is not np.ndarray or X.dtype != np.float64:
            return super().transform(X)  # keeps other types, at many times the cost of a few rows
        support = self.get_support()
        return read_numeric(self, X, reset=False).compress(support, axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
