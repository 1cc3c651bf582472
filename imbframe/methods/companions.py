"""The two scikit-learn companions of the papers that need more than a name."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax
from sklearn.feature_selection import RFE
from sklearn.svm import SVC, LinearSVC

from imbframe.compiled import Floats
from imbframe.methods.inputs import Seed


class SVM(SVC):
    """scikit-learn's SVC, whose margins are squashed into scores.

    Its own probabilities need a cross-validation, which a chunk with one minority row cannot give.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = SVC._parameter_constraints

    def predict_proba(self, X: Any) -> Floats:
        margins = self.decision_function(X)
        if margins.ndim == 1:
            margins = np.column_stack([-margins, margins])
        return np.asarray(softmax(margins, axis=1))


def svm_rfe(n_features_to_select: float = 0.5, step: float = 0.1, random_state: Seed = None) -> RFE:
    """Drop the features to which a linear SVM gives least weight, `step` of them at a time."""
    machine = LinearSVC(class_weight="balanced", random_state=random_state)
    return RFE(machine, n_features_to_select=n_features_to_select, step=step)
