"""AWELM's steps against their formulas, and the classifier as a whole."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

from imbframe import AWELM, FSLDL
from imbframe.methods.awelm.network import draw_layer, hidden_layer
from imbframe.methods.awelm.ridge import choose_c, solve_ridge, targets, weighted_sums
from imbframe.methods.awelm.weights import row_weights
from imbframe.methods.numerics.blas import one_blas_thread
from imbframe.metrics import gmean


def blobs(*sizes, gap=1.2, width=4, seed=0):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).normal(size=(len(y), width)) + gap * y[:, None], y


def ridge(H, T, weights, C):
    return Ridge(1 / C, fit_intercept=False, solver="svd").fit(H, T, sample_weight=weights)


@parametrize_with_checks([AWELM(), AWELM(50, C=100.0, weighting="w2")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("width", [1, 3, 4, 10, 500])
def test_the_hidden_layer_is_a_sigmoid_of_a_linear_map(width):
    rng = np.random.default_rng(0)
    Z, layer = rng.normal(size=(20, width)), draw_layer(width, 37, rng)
    assert_allclose(hidden_layer(Z, layer), expit(Z @ layer[:-1] + layer[-1]), atol=1e-5)


# With k = 2, the shares of strangers among the six rows' neighbours are 0, 0, 0, ½, 1, ½.
@pytest.mark.parametrize(
    ("weighting", "ratio", "expected"),
    [
        ("none", "minority/majority", [1] * 6),
        ("w1", "minority/majority", [1 / 4] * 4 + [1 / 2] * 2),
        ("w2", "minority/majority", [0.618 / 4] * 4 + [1 / 2] * 2),
        ("adaptive", "minority/majority", np.array([4, 4, 4, 4 + 3, 8 + 6, 8 + 3]) / 12),
        ("adaptive", "majority/minority", np.array([1, 1, 1, 1 + 3, 2 + 6, 2 + 3]) / 3),
        ("minority", "minority/majority", [1 / 3] * 4 + [2 / 3 + 1 / 2, 2 / 3 + 1 / 4]),
    ],
)
def test_row_weights_match_hand_arithmetic(weighting, ratio, expected):
    Z, y = np.array([[0.0], [1.0], [2.0], [4.0], [5.0], [9.0]]), np.array([0, 0, 0, 0, 2, 2])
    assert_allclose(row_weights(Z, y, weighting, 2, ratio), expected)


@pytest.mark.parametrize("sizes", [(20, 6, 3), (2000, 300, 40)], ids=["dual", "primal in blocks"])
def test_output_weights_are_a_weighted_ridge_regression(sizes):
    X, y = blobs(*sizes)
    model = AWELM(60, C=8.0, random_state=0).fit(X, y)
    H = hidden_layer(scale(X), model.layer_)
    expected = ridge(H, targets(y, 3), row_weights(scale(X), y), 8.0).predict(H)
    assert_allclose(model.decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize("width", [4, 40], ids=["H redone", "H kept"])
def test_an_automatic_c_is_chosen_on_all_the_rows(width):
    X, y = blobs(1100, 100, gap=0.3, width=width)
    model = AWELM(60, weighting="w1", random_state=0).fit(X, y)
    whole = hidden_layer(scale(X), model.layer_), targets(y, 2), row_weights(X, y, "w1")
    assert_allclose(model.C_, choose_c(*weighted_sums(*whole), 2.0, [whole]))


def test_a_singular_system_gets_the_least_norm_solution():
    assert_allclose(solve_ridge(np.ones((2, 2)), np.ones((2, 1)), 1e300), [[0.5, 0.5]])


def test_the_chosen_c_is_the_best_when_each_row_is_really_left_out():
    X, y = blobs(24, 8, gap=0.8)
    H = hidden_layer(scale(X), draw_layer(4, 12, np.random.default_rng(0)))
    T, weights = targets(y, 2), row_weights(X, y)

    def held_out_error(C):
        error = 0.0
        for i, rest in enumerate(~np.eye(len(y), dtype=bool)):
            scores = solve_ridge(*weighted_sums(H[rest], T[rest], weights[rest]), C) @ H[i]
            error += weights[i] * (np.maximum(1 - scores * T[i], 0) ** 2).sum()
        return error

    best = min(np.logspace(0, 7, 15) / weights.sum(), key=held_out_error)
    assert_allclose(choose_c(*weighted_sums(H, T, weights), weights.sum(), [(H, T, weights)]), best)


@pytest.mark.parametrize("weighting", ["adaptive", "minority", "w1", "w2"])
@pytest.mark.parametrize("sizes", [(2000, 40), (2000, 500, 40)])
def test_weighting_finds_the_rare_class_that_the_plain_elm_misses(weighting, sizes):
    (X, y), (new, truth) = blobs(*sizes), blobs(*[300] * len(sizes), seed=1)
    weighted = gmean(truth, AWELM(weighting=weighting, random_state=0).fit(X, y).predict(new))
    plain = gmean(truth, AWELM(weighting="none", random_state=0).fit(X, y).predict(new))
    assert weighted > max(0.78, plain + 0.05)


def test_a_ring_is_told_from_its_inside():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    y = np.hypot(*X.T) > 2.3
    assert gmean(y[2000:], AWELM(random_state=0).fit(X[:2000], y[:2000]).predict(X[2000:])) > 0.95


@pytest.mark.parametrize("rows", [1, 30])
def test_one_class_is_always_the_answer(rows):
    X, _ = blobs(rows)
    model = AWELM(random_state=0).fit(X, ["ok"] * rows)
    assert model.predict(X + 5).tolist() == ["ok"] * rows
    assert_array_equal(model.predict_proba(X), np.ones((rows, 1)))


def test_one_minority_row_is_learned():
    X, y = blobs(50, 1, gap=5)
    assert_array_equal(AWELM(random_state=0).fit(X, y).predict(X), y)


def test_units_do_not_matter_and_extreme_rows_get_an_answer():
    X, y = blobs(200, 20)
    units = np.array([1e-200, 1e-6, 1e6, 1e200])
    plain, scaled = (AWELM(random_state=0).fit(rows, y) for rows in (X, X * units))
    assert_allclose(scaled.predict_proba(X * units), plain.predict_proba(X), atol=1e-5)
    assert_allclose(scaled.predict_proba(np.array([[1e308, -1e308, 0, 1]])).sum(), 1)


def test_answers_do_not_depend_on_threads_batches_or_pickling():
    X, y = blobs(1200, 100, gap=0.1, width=500)
    with threadpool_limits(1):
        expected = AWELM(300, random_state=0).fit(X, y).predict_proba(X)
    with threadpool_limits(2):
        model = pickle.loads(pickle.dumps(AWELM(300, random_state=0).fit(X, y)))
        answers = [model.predict_proba(rows) for rows in np.split(X, [1, 4, 11, 50])]
    assert_array_equal(np.vstack(answers), expected)


def test_blas_gets_its_threads_back_when_the_last_of_overlapping_users_leaves():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() <= {1}
        assert threads() == before


def test_a_grid_search_over_a_frame_with_text_labels_prefers_weights():
    X, y = blobs(600, 20)
    frame, labels = pd.DataFrame(X, columns=list("abcd")), np.array(["ok", "fraud"])[y]
    pipeline = make_pipeline(FSLDL(), AWELM(random_state=0))
    grid = {"awelm__weighting": ["none", "adaptive"]}
    search = GridSearchCV(pipeline, grid, scoring="balanced_accuracy", cv=3).fit(frame, labels)
    assert search.best_params_ == {"awelm__weighting": "adaptive"}
    assert set(search.predict(frame)) == {"ok", "fraud"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(np.full((1, 4), np.nan), "NaN"), (np.zeros((1, 3)), "3 features"), ([["DE"] * 4], "'DE'")],
)
def test_bad_rows_name_their_cause(rows, cause):
    with pytest.raises(ValueError, match=cause):
        AWELM().fit(*blobs(9, 3)).predict(rows)
