"""What an estimator declares about itself, which decides what input it gets and how it is saved."""

from typing import Any

from sklearn.utils import get_tags

STREAM_METHODS = ("partial_fit", "get_state", "set_state")


def is_stream_learner(estimator: Any) -> bool:
    return all(hasattr(estimator, method) for method in STREAM_METHODS)


def takes_raw_features(estimator: Any) -> bool:
    """Whether it has declared that it takes categories and missing values."""
    if not hasattr(estimator, "__sklearn_tags__") or not hasattr(estimator, "categorical"):
        return False
    tags = get_tags(estimator).input_tags
    return bool(tags.allow_nan and tags.categorical)
