"""Defines the base classes of feature selectors, with scikit-learn's selector interface."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from imbframe.compiled import Bools
from imbframe.methods.base.inputs import read_numeric


class SupportMixin(SelectorMixin):
    """scikit-learn's selector interface, for an estimator that sets the mask `support_`."""

    support_: Bools

    def _get_support_mask(self) -> Bools:
        if not hasattr(self, "support_"):
            check_is_fitted(self, "support_")
        return self.support_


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
