"""Wraps the scikit-learn estimators that would otherwise fail on very small chunks."""

from math import ceil
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.feature_selection import RFE, SelectPercentile
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.validation import validate_data

from imbframe.compiled import Floats
from imbframe.methods.base.selector import SupportMixin
from imbframe.methods.base.validation import Seed


class SVM(SVC):
    """scikit-learn's SVC, with the softmax of its margins as `predict_proba`.

    SVC's own probabilities need cross-validation, which fails on a chunk with one minority row.
    """

    def predict_proba(self, X: Any) -> Floats:
        margins = self.decision_function(X)
        if margins.ndim == 1:
            margins = np.column_stack([-margins, margins])
        return np.asarray(softmax(margins, axis=1))


class KNN(KNeighborsClassifier):
    """scikit-learn's k-NN classifier. It repeats the rows if they are fewer than `n_neighbors`."""

    def fit(self, X: Any, y: Any) -> Self:
        if 0 < len(y) < self.n_neighbors:
            copies = ceil(self.n_neighbors / len(y))
            X, y = np.repeat(X, copies, axis=0), np.repeat(y, copies)
        return super().fit(X, y)


class ANOVA(SupportMixin, SelectPercentile):
    """scikit-learn's `SelectPercentile`, except that it always keeps at least the best feature."""

    def fit(self, X: Any, y: Any) -> Self:
        plain = SelectPercentile(**self.get_params()).fit(X, y)
        self.__dict__.update(vars(plain), support_=plain.get_support())
        self.support_[np.nan_to_num(self.scores_).argmax()] |= not self.support_.any()
        return self


class _RFE(RFE):
    """scikit-learn's `RFE`, except that it accepts a single feature."""

    def fit(self, X: Any, y: Any) -> Self:
        if np.shape(X)[1] > 1:
            return super().fit(X, y)
        validate_data(self, X)
        self.support_ = np.ones(1, dtype=bool)
        return self


def svm_rfe(n_features_to_select: float = 0.5, step: float = 0.1, random_state: Seed = None) -> RFE:
    """Build a selector that drops a linear SVM's lowest-weighted features, `step` at a time."""
    svm = LinearSVC(class_weight="balanced", random_state=random_state)
    return _RFE(svm, n_features_to_select=n_features_to_select, step=step)
