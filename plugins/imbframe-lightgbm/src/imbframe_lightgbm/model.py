"""Wraps LightGBM as a classifier that takes imbframe's categories and missing values."""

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
    """A classifier of gradient-boosted trees (Ke et al.).

    Parameters
    ----------
    n_estimators : int, default=100
        The number of boosting rounds.
    learning_rate : float, default=0.1
        The shrinkage applied to each tree.
    num_leaves : int, default=31
        The most leaves in a tree.
    min_child_samples : int, default=20
        The fewest rows in a leaf.
    reg_lambda : float, default=0.0
        The L2 penalty on the leaves' values.
    balanced : bool, default=True
        Whether to weigh rows so that each class has the same total weight.
    options : mapping, default=None
        Any other parameters of LightGBM, such as `{"max_bin": 63}`.
    categorical : sequence of int or str, default=None
        The indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : int, RandomState instance or None, default=None
        The random seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    booster_ : lightgbm.Booster
        The fitted model.
    encoder_ : OrdinalEncoder
        The encoder of the categorical columns. It exists only if there are any.
    n_features_in_ : int
        The number of features seen in fitting.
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
        """Fit the trees to `X` (rows, features) and labels `y` (rows,)."""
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
        """Return the probabilities (rows, classes), in the order of `classes_`."""
        check_is_fitted(self, "booster_")
        X = self._encode(read_mixed(self, X, reset=False))
        if len(self.classes_) == 1:
            return np.ones((len(X), 1))
        proba = np.asarray(self.booster_.predict(X, num_threads=1))
        return proba if proba.ndim == 2 else np.column_stack([1 - proba, proba])

    def predict(self, X: Any) -> Labels:
        """Return the most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _settings(self) -> dict[str, Any]:
        shared = ("learning_rate", "num_leaves", "min_child_samples", "reg_lambda")
        settings: dict[str, Any] = {name: getattr(self, name) for name in shared}
        settings |= {"objective": "binary", "seed": draw_seed(self.random_state)}
        if len(self.classes_) > 2:
            settings |= {"objective": "multiclass", "num_class": len(self.classes_)}
        return {**_OPTIONS, **settings, **(self.options or {})}

    def _encode(self, X: Floats) -> Floats:
        """Encode categories as the small integers that LightGBM needs; unseen ones become NaN."""
        if self.categorical_.any():
            X = X.copy()
            X[:, self.categorical_] = self.encoder_.transform(X[:, self.categorical_])
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags
