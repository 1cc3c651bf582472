"""Implements FSLDL, feature selection by label distribution learning (Li, Xie and Lu)."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy.special import expit

from imbframe.compiled import Bools, Floats, Ints, Singles
from imbframe.methods.base.inputs import read_numeric
from imbframe.methods.base.selector import Selector
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions, validate_params
from imbframe.methods.base.validation import Seed, read_labels
from imbframe.methods.numerics.blas import one_blas_thread
from imbframe.methods.numerics.neighbours import embed

_AUTO_SHARE = 0.2


@dataclass(eq=False, repr=False)
class FSLDL(Selector):
    """A feature selector that keeps the features a softmax model needs for any class.

    Every class counts equally in the loss, however rare it is. From Li, Xie and Lu, "Feature
    selection method by label distribution learning based on imbalanced data".

    Parameters
    ----------
    n_features : int, default=None
        The most features to keep. If given, it overrides `threshold`.
    threshold : float or "auto", default="auto"
        The paper's ε: a feature is kept if its absolute weight, per standard deviation, exceeds
        this for some class. "auto" is a fifth of that class's largest weight. The best feature is
        always kept.
    max_iter : int, default=100
        The most steps of gradient descent.
    tol : float, default=1e-3
        The descent stops when no component of the gradient is larger than this.
    random_state : int, RandomState instance or None, default=None
        Unused, because the descent is deterministic. It is accepted for a uniform interface.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    coef_ : ndarray of shape (n_classes, n_features_in_)
        The softmax weights θ, for standardised features.
    scores_ : ndarray of shape (n_features_in_,)
        Each feature's largest absolute weight over the classes.
    support_ : ndarray of bool of shape (n_features_in_,)
        The mask of the selected features.
    n_iter_ : int
        The number of steps taken.
    n_features_in_ : int
        The number of features seen in fitting.

    Examples
    --------
    >>> X, y = [[0, 1], [1, 0], [0, 0], [1, 1], [0, 8], [1, 9]], [0, 0, 0, 0, 1, 1]
    >>> FSLDL().fit(X, y).get_support()
    array([False,  True])
    """

    n_features: int | None = None
    _: KW_ONLY
    threshold: float | Literal["auto"] = "auto"
    max_iter: int = 100
    tol: float = 1e-3
    random_state: Seed = None

    _parameter_constraints: ClassVar[Constraints] = {
        "n_features": [Interval(Integral, 1, None, closed="left"), None],
        "threshold": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any) -> Self:
        """Choose among the columns of finite numbers `X` (rows, features), for labels `y`."""
        validate_params(self)
        X = read_numeric(self, X, reset=True)
        self.classes_, codes = read_labels(y, X)
        Z = embed(X).astype(np.float32)  # the descent is memory-bound: a step reads Z twice
        theta, self.n_iter_ = descend(Z, codes, self.max_iter, self.tol)
        self.coef_ = theta[:, :-1]
        self.scores_ = np.abs(self.coef_).max(axis=0)
        self.support_ = self._select()
        return self

    def _select(self) -> Bools:
        ranks = np.argsort(np.argsort(-self.scores_, kind="stable"))
        if self.n_features is not None:
            return np.less(ranks, self.n_features)
        weights = np.abs(self.coef_)
        if not weights.any():  # with a single class, there is no reason to drop any feature
            return np.ones(len(ranks), dtype=bool)
        auto = self.threshold == "auto"
        epsilon = _AUTO_SHARE * weights.max(axis=1, keepdims=True) if auto else self.threshold
        return np.asarray((weights > epsilon).any(axis=0) | (ranks == 0))


@one_blas_thread()
def descend(Z: Floats | Singles, y: Ints, max_iter: int, tol: float) -> tuple[Floats, int]:
    """Minimise `product_loss` from θ = 0. Returns θ, intercepts last, and the number of steps.

    The learning rate decays along a sigmoid of the step number. Its base value grows while steps
    lower the loss, and halves when one would raise it, so it needs no tuning.
    """
    theta = np.zeros((y.max() + 1, Z.shape[1] + 1))
    loss, gradient = product_loss(theta, Z, y)
    rate = 1.0
    for step in range(max_iter):
        if np.abs(gradient).max() <= tol:
            return theta, step
        trial = theta - rate * expit(5 - 10 * step / max_iter) * gradient
        trial_loss, trial_gradient = product_loss(trial, Z, y)
        if trial_loss <= loss:
            theta, loss, gradient, rate = trial, trial_loss, trial_gradient, 1.1 * rate
        else:
            rate /= 2
    return theta, max_iter


def product_loss(theta: Floats, Z: Floats | Singles, y: Ints) -> tuple[float, Floats]:
    """Return the loss ln Π (1 + K_j) and its gradient. K_j is class j's mean KL divergence."""
    true_class, sizes = y * len(y) + np.arange(len(y)), np.bincount(y)  # flat logit indices
    rounded: Any = theta.astype(Z.dtype)
    logits = rounded[:, :-1] @ Z.T + rounded[:, -1:]  # (classes, rows)
    logits -= logits.max(axis=0)
    exps = np.exp(logits)
    totals = exps.sum(axis=0)
    divergences = np.bincount(y, np.log(totals) - logits.take(true_class)) / sizes
    exps.ravel()[true_class] -= totals
    errors = exps / (totals * (sizes * (1 + divergences)).astype(Z.dtype)[y])
    return float(np.log1p(divergences).sum()), np.column_stack([errors @ Z, errors.sum(axis=1)])
