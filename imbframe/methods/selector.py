"""What all selectors share: scikit-learn's interface to the mask of the features they keep."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from imbframe.compiled import Bools
from imbframe.methods.inputs import read_numeric


class Selector(SelectorMixin, BaseEstimator):
    """A selector whose `fit` takes labels and sets `support_`."""

    support_: Bools

    def transform(self, X: Any) -> Any:
        """The kept columns of `X` (rows, features)."""
        if type(X) is not np.ndarray or X.dtype != np.float64:
            return super().transform(X)  # keeps other types, at many times the cost of a few rows
        support = self._get_support_mask()
        return read_numeric(self, X, reset=False).compress(support, axis=1)

    def _get_support_mask(self) -> Bools:
        if not hasattr(self, "support_"):
            check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
