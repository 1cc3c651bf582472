"""scikit-learn's estimators that refuse the smallest chunks, made to take them."""

from functools import wraps
from math import ceil
from typing import Any, Self

import numpy as np
from sklearn.feature_selection import RFE, SelectPercentile
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.validation import validate_data

from imbframe.compiled import Bools
from imbframe.methods import companions


class KNN(KNeighborsClassifier):
    """With fewer rows than neighbours, each row counts several times."""

    def fit(self, X: Any, y: Any) -> Self:
        if 0 < len(y) < self.n_neighbors:
            copies = ceil(self.n_neighbors / len(y))
            X, y = np.repeat(X, copies, axis=0), np.repeat(y, copies)
        return super().fit(X, y)


class ANOVA(SelectPercentile):
    """It keeps the best feature, even where the percentile rounds to none."""

    def _get_support_mask(self) -> Bools:
        mask = super()._get_support_mask()
        mask[np.nan_to_num(self.scores_).argmax()] |= not mask.any()
        return mask


class _RFE(RFE):
    def fit(self, X: Any, y: Any) -> Self:
        if np.shape(X)[1] > 1:
            return super().fit(X, y)
        validate_data(self, X)
        self.support_ = np.ones(1, dtype=bool)
        return self


@wraps(companions.svm_rfe)
def svm_rfe(**parameters: Any) -> RFE:
    return _RFE(**companions.svm_rfe(**parameters).get_params(deep=False))
