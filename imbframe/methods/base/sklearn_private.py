"""Every use of scikit-learn's private API, so that a change in it breaks one module."""

from typing import Any

from sklearn.feature_selection import SelectorMixin
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from imbframe.compiled import Bools

__all__ = ["Constraints", "HasMethods", "Interval", "StrOptions", "SupportMixin", "validate_params"]

Constraints = dict[str, list[Any]]  # the type of an estimator's `_parameter_constraints`


def validate_params(estimator: Any) -> None:
    """Raise `ValueError` for a parameter that breaks the estimator's constraints, if it has any."""
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()


class SupportMixin(SelectorMixin):
    """scikit-learn's selector interface, for an estimator that sets the mask `support_`."""

    support_: Bools

    def _get_support_mask(self) -> Bools:
        if not hasattr(self, "support_"):
            check_is_fitted(self, "support_")
        return self.support_
