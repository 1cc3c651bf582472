"""LightGBM as a classifier that takes imbframe's categories and missing values."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import lightgbm
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from imbframe.parts import Floats, Interval, Labels, Seed, draw_seed, read_labels, read_mixed

# One thread, so that a background fit leaves the other cores to the daemon.
_OPTIONS = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}


class LightGBM(ClassifierMixin, BaseEstimator):
    """Gradient-boosted trees (Ke et al.).

    Parameters
    ----------
    n_estimators, learning_rate, num_leaves, min_child_samples, reg_lambda : as in LightGBM.
    balanced : whether each class weighs the same.
    options : any other parameters of LightGBM, such as `{"max_bin": 63}`.
    categorical : indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : the seed.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "num_leaves": [Interval(Integral, 2, None, closed="left")],
        "min_child_samples": [Interval(Integral, 1, None, closed="left")],
        "reg_lambda": [Interval(Real, 0, None, closed="left")],
        "balanced": ["boolean"],
        "options": [Mapping, None],
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        learning_rate: float = 0.1,
        num_leaves: int = 31,
        min_child_samples: int = 20,
        reg_lambda: float = 0.0,
        balanced: bool = True,
        options: Mapping[str, Any] | None = None,
        categorical: Sequence[int | str] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.num_leaves = num_leaves
        self.min_child_samples = min_child_samples
        self.reg_lambda = reg_lambda
        self.balanced = balanced
        self.options = options
        self.categorical = categorical
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        self._validate_params()
        X = read_mixed(self, X, reset=True)
        self.classes_, codes = read_labels(y, X)
        if self.categorical_.any():
            encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
            self.encoder_ = encoder.fit(X[:, self.categorical_])
        rows = lightgbm.Dataset(
            self._encode(X),
            codes,
            weight=compute_sample_weight("balanced" if self.balanced else None, codes),
            categorical_feature=np.flatnonzero(self.categorical_).tolist(),
        )
        self.booster_ = lightgbm.train(self._settings(), rows, self.n_estimators)
        return self

    def predict_proba(self, X: Any) -> Floats:
        check_is_fitted(self, "booster_")
        X = self._encode(read_mixed(self, X, reset=False))
        if len(self.classes_) == 1:
            return np.ones((len(X), 1))
        proba = np.asarray(self.booster_.predict(X, num_threads=1))
        return proba if proba.ndim == 2 else np.column_stack([1 - proba, proba])

    def predict(self, X: Any) -> Labels:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _settings(self) -> dict[str, Any]:
        shared = ("learning_rate", "num_leaves", "min_child_samples", "reg_lambda")
        settings: dict[str, Any] = {name: getattr(self, name) for name in shared}
        settings |= {"objective": "binary", "seed": draw_seed(self.random_state)}
        if len(self.classes_) > 2:
            settings |= {"objective": "multiclass", "num_class": len(self.classes_)}
        return {**_OPTIONS, **settings, **(self.options or {})}

    def _encode(self, X: Floats) -> Floats:
        """LightGBM wants small whole numbers for categories. An unseen one counts as missing."""
        if self.categorical_.any():
            X = X.copy()
            X[:, self.categorical_] = self.encoder_.transform(X[:, self.categorical_])
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags
