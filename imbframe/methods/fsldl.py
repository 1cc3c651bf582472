"""Feature selection by label distribution learning (Li, Xie and Lu)."""

from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy.special import expit

from imbframe.compiled import Bools, Floats, Ints, Singles
from imbframe.methods.base.selector import Selector
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions, validate_params
from imbframe.methods.base.validation import Seed, read_labels, read_numeric
from imbframe.methods.numerics.blas import one_blas_thread
from imbframe.methods.numerics.neighbours import embed

_AUTO_SHARE = 0.2


class FSLDL(Selector):
    """Keep the features that a softmax model needs for any class, however rare the class is.

    After Li, Xie and Lu, "Feature selection method by label distribution learning based on
    imbalanced data".

    Parameters
    ----------
    n_features : how many features to keep, at most. It overrides `threshold`.
    threshold : ε, the weight per standard deviation that a feature must exceed for some class;
        "auto" is a fifth of that class's largest weight. The best feature is always kept.
    max_iter : the most steps of gradient descent.
    tol : the descent stops when no component of the gradient is larger.
    random_state : accepted like every other method's, but the descent draws nothing at random.

    Attributes
    ----------
    coef_ : θ (classes, features), for standardised features.
    scores_ : each feature's largest weight, in magnitude, over the classes.
    support_ : which features are kept.
    n_iter_ : the steps taken.

    Examples
    --------
    >>> X, y = [[0, 1], [1, 0], [0, 0], [1, 1], [0, 8], [1, 9]], [0, 0, 0, 0, 1, 1]
    >>> FSLDL().fit(X, y).get_support()
    array([False,  True])
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "n_features": [Interval(Integral, 1, None, closed="left"), None],
        "threshold": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_features: int | None = None,
        *,
        threshold: float | Literal["auto"] = "auto",
        max_iter: int = 100,
        tol: float = 1e-3,
        random_state: Seed = None,
    ) -> None:
        self.n_features = n_features
        self.threshold = threshold
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Choose among the columns of finite numbers `X` (rows, features), for labels `y`."""
        validate_params(self)
        X = read_numeric(self, X, reset=True)
        self.classes_, codes = read_labels(y, X)
        Z = embed(X).astype(np.float32)  # the descent is bound by reading Z, twice a step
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
        if not weights.any():  # one class says nothing against any feature
            return np.ones(len(ranks), dtype=bool)
        auto = self.threshold == "auto"
        epsilon = _AUTO_SHARE * weights.max(axis=1, keepdims=True) if auto else self.threshold
        return np.asarray((weights > epsilon).any(axis=0) | (ranks == 0))


@one_blas_thread()
def descend(Z: Floats | Singles, y: Ints, max_iter: int, tol: float) -> tuple[Floats, int]:
    """Minimise `product_loss` from θ = 0. Returns θ, with the intercepts last, and the steps.

    A sigmoid of the step's number fades the rate out. Beneath that, the rate grows while steps
    succeed and halves when one would raise the loss, so it needs no tuning.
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
    """ln Π (1 + K_j), where K_j is class j's mean divergence, and its gradient in θ."""
    own, sizes = y * len(y) + np.arange(len(y)), np.bincount(y)  # `own` indexes the flat logits
    rounded: Any = theta.astype(Z.dtype)
    logits = rounded[:, :-1] @ Z.T + rounded[:, -1:]  # (classes, rows)
    logits -= logits.max(axis=0)
    odds = np.exp(logits)
    totals = odds.sum(axis=0)
    divergences = np.bincount(y, np.log(totals) - logits.take(own)) / sizes
    odds.ravel()[own] -= totals
    errors = odds / (totals * (sizes * (1 + divergences)).astype(Z.dtype)[y])
    return float(np.log1p(divergences).sum()), np.column_stack([errors @ Z, errors.sum(axis=1)])
