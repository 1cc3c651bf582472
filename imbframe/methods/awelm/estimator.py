"""Provides AWELM as a scikit-learn classifier."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from imbframe.compiled import Floats, Labels
from imbframe.methods.awelm.network import draw_layer, hidden_layer
from imbframe.methods.awelm.ridge import (
    Block,
    choose_c,
    solve_dual,
    solve_ridge,
    targets,
    weighted_sums,
)
from imbframe.methods.awelm.weights import ImbalanceRatio, Weighting, row_weights
from imbframe.methods.base.inputs import read_numeric
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions, validate_params
from imbframe.methods.base.validation import Seed, draw_seed, read_labels
from imbframe.methods.numerics.softmax import output_layer
from imbframe.methods.preprocessing.scaling import fit_scaling, standardise

_BLOCK = 1024  # rows of the hidden activations H that are computed at a time


@dataclass(eq=False, repr=False)
class AWELM(ClassifierMixin, BaseEstimator):
    """An extreme learning machine (ELM) that weighs rare classes and borderline rows more.

    It follows Sun, Ying, Bi, Wang and Gong's adaptive weighted ELM for imbalanced data.

    Parameters
    ----------
    n_hidden : int or "auto", default="auto"
        The number of random sigmoid units. "auto" is two for each feature, clipped to between 200
        and 1,000.
    C : float or "auto", default="auto"
        The inverse of the ridge penalty. "auto" chooses it by leave-one-out error.
    weighting : {"adaptive", "minority", "w1", "w2", "none"}, default="adaptive"
        How rows are weighted. "adaptive" is the paper's class weight plus border weight. "minority"
        gives the largest class no border weight. "w1" and "w2" are the class weights of Zong's
        weighted ELM. "none" is the plain ELM.
    k_neighbors : int, default=5
        The number of neighbours that determine a row's border weight.
    imbalance_ratio : {"minority/majority", "majority/minority"}, default="minority/majority"
        The definition of the imbalance ratio, which multiplies the border weight.
    random_state : int, RandomState instance or None, default=None
        The random seed of the hidden layer.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    C_ : float
        The value of C that was used.
    scaling_ : ndarray of shape (3, n_features)
        The statistics that standardise the features.
    layer_ : ndarray of shape (n_features + 1, n_hidden)
        The hidden layer's weights, with its biases as the last row.
    beta_ : ndarray of shape (n_classes, n_hidden)
        The output weights.
    n_features_in_ : int
        The number of features seen in fitting.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [10], [11]], ["ok"] * 5 + ["fraud"] * 2
    >>> AWELM(random_state=0).fit(X, y).predict([[2], [12]]).tolist()
    ['ok', 'fraud']
    """

    n_hidden: int | Literal["auto"] = "auto"
    _: KW_ONLY
    C: float | Literal["auto"] = "auto"
    weighting: Weighting = "adaptive"
    k_neighbors: int = 5
    imbalance_ratio: ImbalanceRatio = "minority/majority"
    random_state: Seed = None

    _parameter_constraints: ClassVar[Constraints] = {
        "n_hidden": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "C": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "weighting": [StrOptions(set(get_args(Weighting)))],
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
        "imbalance_ratio": [StrOptions(set(get_args(ImbalanceRatio)))],
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from finite numbers `X` (rows, features) and labels `y` (rows,)."""
        validate_params(self)
        X = read_numeric(self, X, reset=True)
        self.classes_, codes = read_labels(y, X)
        rng = np.random.default_rng(draw_seed(self.random_state))
        self.scaling_ = fit_scaling(X)
        units = min(max(2 * X.shape[1], 200), 1000) if self.n_hidden == "auto" else self.n_hidden
        self.layer_ = draw_layer(X.shape[1], units, rng)
        Z = standardise(X, self.scaling_)
        weights = row_weights(Z, codes, self.weighting, self.k_neighbors, self.imbalance_ratio)
        self.C_, self.beta_ = self._solve(Z, targets(codes, len(self.classes_)), weights)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return the outputs (rows, classes), or for two classes the second's margin (rows,)."""
        scores = self._scores(X)
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Floats:
        """Return the softmax of the outputs (rows, classes). It is not calibrated."""
        return np.asarray(softmax(self._scores(X), axis=1))

    def predict(self, X: Any) -> Labels:
        """Return the class with the largest output for each row."""
        best = self._scores(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _solve(self, Z: Floats, T: Floats, weights: Floats) -> tuple[float, Floats]:
        def blocks() -> Iterator[Block]:
            for rows in _slices(len(Z)):
                yield hidden_layer(Z[rows], self.layer_), T[rows], weights[rows]

        units = self.layer_.shape[1]
        if self.C != "auto" and len(Z) < units:
            return self.C, solve_dual(hidden_layer(Z, self.layer_), T, weights, self.C)
        # Choosing C reads H twice. Cache H if Z is wide: H is then costly, and not much larger.
        cached = list(blocks()) if self.C == "auto" and units <= 2 * Z.shape[1] else None
        gram, moment = np.zeros((units, units)), np.zeros((units, T.shape[1]))
        for block in cached or blocks():
            block_gram, block_moment = weighted_sums(*block)
            gram += block_gram
            moment += block_moment
        C = self.C
        if C == "auto":
            C = choose_c(gram, moment, weights.sum(), cached or blocks())
        return C, solve_ridge(gram, moment, C)

    def _scores(self, X: Any) -> Floats:
        if not hasattr(self, "beta_"):
            check_is_fitted(self, "beta_")
        X = read_numeric(self, X, reset=False)
        scores = np.empty((len(X), len(self.classes_)))
        for rows in _slices(len(X)):
            H = hidden_layer(standardise(X[rows], self.scaling_), self.layer_)
            scores[rows] = output_layer(H, self.beta_)
        return scores


def _slices(rows: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, rows, _BLOCK))
