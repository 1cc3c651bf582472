"""FSLDL's loss against its formula, and its choices on data with planted features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime, minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from imbframe import FSLDL
from imbframe.methods.fsldl import descend, product_loss


def planted(seed=0, noise=50, common_shift=1.5):
    """Features 0 to 2 mark a class of 2%, and 3 to 5 a class of 40%."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat([0, 1, 2], [2900, 2000, 100]))
    X = rng.normal(size=(len(y), 6 + noise))
    X[y == 2, :3] += 1.5
    X[y == 1, 3:6] += common_shift
    return X, y


def small_problem():
    rng = np.random.default_rng(0)
    return rng.normal(size=(120, 4)), np.repeat([0, 1, 2], [80, 30, 10]), rng.normal(size=15)


def plain_loss(flat_theta, Z, y):
    theta = flat_theta.reshape(3, -1)
    logs = log_softmax(Z @ theta[:, :-1].T + theta[:, -1], axis=1)
    return np.log(np.prod([1 - logs[y == j, j].mean() for j in range(3)]))


@parametrize_with_checks([FSLDL(), FSLDL(1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("magnitude", [1, 1000])
def test_the_loss_and_its_gradient_match_the_formula(magnitude):
    Z, y, theta = small_problem()
    loss, gradient = product_loss(magnitude * theta.reshape(3, 5), Z, y)
    assert_allclose(loss, plain_loss(magnitude * theta, Z, y))
    expected = approx_fprime(magnitude * theta, plain_loss, 1e-7 * magnitude, Z, y)
    assert_allclose(gradient.ravel(), expected, atol=1e-5 / magnitude)


def test_descent_reaches_the_minimum_that_bfgs_finds():
    Z, y, _ = small_problem()
    theta, steps = descend(Z, y, 100, 1e-4)
    assert steps < 100
    assert_allclose(plain_loss(theta, Z, y), minimize(plain_loss, np.zeros(15), (Z, y)).fun, 1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("common_shift", [1.5, 10])
def test_features_of_a_two_percent_class_are_found_among_fifty_of_noise(seed, common_shift):
    X, y = planted(seed, common_shift=common_shift)
    kept = FSLDL().fit(X, y).get_support()
    assert kept[:6].all()
    assert kept[6:].sum() <= 10
    assert FSLDL(6).fit(X, y).get_support(indices=True).tolist() == list(range(6))


def test_wide_input_gives_the_same_weights_on_any_number_of_threads():
    X, y = (part[:2000] for part in planted(noise=494))
    with threadpool_limits(1):
        alone = FSLDL(6, max_iter=20).fit(X, y)
    with threadpool_limits(2):
        assert_array_equal(FSLDL(6, max_iter=20).fit(X, y).coef_, alone.coef_)
    assert alone.support_[:6].all()


def test_units_do_not_matter_and_a_constant_weighs_nothing():
    X, y = planted(noise=2)
    X[:, 7] = 0.1
    scores = FSLDL().fit(X, y).scores_
    assert_allclose(FSLDL().fit(X * np.logspace(-9, 9, 8), y).scores_, scores, atol=1e-9)
    assert scores[7] == 0


def test_a_threshold_keeps_what_exceeds_it_and_at_least_the_best():
    X, y = planted(noise=4)
    assert FSLDL(threshold=0.4).fit(X, y).support_.tolist() == [True] * 6 + [False] * 4
    strict = FSLDL(threshold=1e9).fit(X, y)
    assert strict.get_support(indices=True).tolist() == [strict.scores_.argmax()]
    assert FSLDL(99).fit(X, y).support_.all()


def test_one_class_keeps_every_feature():
    X, _ = planted(noise=0)
    assert FSLDL().fit(X, np.zeros(len(X), dtype=int)).support_.all()


def test_one_minority_row_is_enough():
    X = np.random.default_rng(0).normal(size=(50, 4))
    X[0, 2] = 9
    assert FSLDL(1).fit(X, np.arange(50) == 0).get_support(indices=True).tolist() == [2]


def test_a_grid_search_over_a_frame_names_the_chosen_columns():
    X, y = planted(noise=2)
    frame, labels = pd.DataFrame(X, columns=list("abcdefgh")), np.array(["ok", "spam", "scam"])[y]
    pipeline = make_pipeline(FSLDL(), LogisticRegression(class_weight="balanced"))
    search = GridSearchCV(pipeline, {"fsldl__n_features": [1, 6]}, cv=2).fit(frame, labels)
    assert search.best_estimator_[0].get_feature_names_out().tolist() == list("abcdef")


@pytest.mark.parametrize(
    ("selector", "X", "cause"),
    [(FSLDL(), [[0.0], [np.nan]], "NaN"), (FSLDL(0), [[0.0], [1.0]], "'n_features'")],
)
def test_bad_input_names_its_cause(selector, X, cause):
    with pytest.raises(ValueError, match=cause):
        selector.fit(X, [0, 1])
