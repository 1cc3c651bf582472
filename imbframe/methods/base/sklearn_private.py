"""Every use of scikit-learn's private API, so that a change in it breaks one module."""

from typing import Any

from sklearn.utils._param_validation import HasMethods, Interval, StrOptions

__all__ = ["Constraints", "HasMethods", "Interval", "StrOptions", "validate_params"]

Constraints = dict[str, list[Any]]  # the type of an estimator's `_parameter_constraints`


def validate_params(estimator: Any) -> None:
    """Raise `ValueError` for a parameter that breaks the estimator's constraints, if it has any."""
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()
