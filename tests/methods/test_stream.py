"""What holds for every stream learner, and what the daemon relies on."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from imbframe import ECISD, Blend, HoeffdingTree
from imbframe.methods.awelm import StreamingAWELM
from imbframe.methods.decision import Budget, Cost, Threshold
from imbframe.methods.linear import WindowLogistic
from imbframe.methods.trees import WindowBoosting, WindowForest
from imbframe.metrics import auc, gmean

LEARNERS = [
    Blend,
    ECISD,
    HoeffdingTree,
    StreamingAWELM,
    WindowBoosting,
    WindowForest,
    WindowLogistic,
]
CHUNK = 500


@pytest.fixture(params=LEARNERS)
def model(request):
    model = request.param(chunk_size=CHUNK, categorical=[3])
    return model.set_params(random_state=0)


def rows(n, seed=0, turn=None):
    """Three numbers with gaps and a category; 10% fraud, by a rule that is mirrored at `turn`."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 3)), rng.integers(0, 5, n)])
    risk = X[:, 0] * np.where(np.arange(n) < (turn or n), 1, -1) + 1.5 * (X[:, 3] == 2)
    X[rng.random(X.shape) < 0.02] = np.nan
    return X, np.where(risk > 1.8, "fraud", "ok")


def leaves(state):
    if isinstance(state, dict):
        assert all(isinstance(key, str) for key in state)
        state = list(state.values())
    return [leaf for part in state for leaf in leaves(part)] if type(state) is list else [state]


def size(state):
    return sum(getattr(leaf, "nbytes", 8) for leaf in leaves(state))


NOT_REPEATS = "a weighted row counts as one towards a chunk, and draws once in random sampling"


@pytest.mark.long
@parametrize_with_checks(
    [learner() for learner in LEARNERS],
    expected_failed_checks=lambda _: {"check_sample_weight_equivalence_on_dense_data": NOT_REPEATS},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_learns_from_numbers_with_gaps_and_from_categories(model):
    X, y = rows(2000, seed=1)
    model.fit(*rows(4000))
    assert gmean(y, model.predict(X)) > 0.9
    assert model.predict_proba(X)[:, 0].mean() == pytest.approx(np.mean(y == "fraud"), rel=0.3)


@pytest.mark.parametrize("policy", ["raw", "gmean"])
def test_a_rows_scores_do_not_depend_on_its_batch(model, policy):
    X, y = rows(1500)
    whole = model.set_params(policy=policy).fit(X, y).predict_proba(X)
    parts = np.split(X, [1, 2, 5, 12, 45, 302, 1499])
    assert_array_equal(np.vstack([model.predict_proba(part) for part in parts]), whole)


def test_learning_does_not_depend_on_how_rows_arrive(model):
    X, y = rows(1700)
    pieces = clone(model)
    for part in np.split(np.arange(1700), [1, 30, 499, 501, 1600]):
        pieces.partial_fit(X[part], y[part])
    assert_equal(pieces.get_state(), model.partial_fit(X, y).get_state())


def test_threads_change_nothing(model):
    X, y = rows(1500)
    with threadpool_limits(1):
        alone = clone(model).fit(X, y).predict_proba(X)
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        together = list(pool.map(model.fit(X, y).predict_proba, np.split(X, 6)))
    assert_array_equal(np.vstack(together), alone)


@pytest.mark.parametrize("is_overwritten", [False, True])
def test_predicting_each_chunk_first_changes_nothing_that_is_learned(model, is_overwritten):
    X, y = rows(4 * CHUNK)
    X[3 * CHUNK :] = X[2 * CHUNK : 3 * CHUNK]  # not predicted again, so its scores are stale
    expected, chunk = clone(model).partial_fit(X, y).get_state(), np.empty((CHUNK, 4))
    for start in range(0, len(X), CHUNK):
        if start in (CHUNK, 2 * CHUNK):
            chunk[:] = X[start : start + CHUNK] + is_overwritten
            model.predict_proba(chunk)[:] = 0
        chunk[:] = X[start : start + CHUNK]
        model.partial_fit(chunk, y[start : start + CHUNK])
    assert_equal(model.get_state(), expected)


def test_predicting_changes_neither_the_model_nor_the_rows(model):
    X, y = rows(1500)
    state = model.fit(X, y).get_state()
    model.predict(X)
    model.predict_proba(X * 3)
    assert_equal(model.get_state(), state)
    assert_array_equal(X, rows(1500)[0])


@pytest.mark.parametrize("stop", [200, 1000, 2250, 2700])
def test_a_restored_model_continues_to_the_bit(model, stop):
    X, y = rows(4500, turn=2100)
    state = model.partial_fit(X[:stop], y[:stop]).get_state()
    before = model.predict_proba(X)
    model.partial_fit(X[stop:], y[stop:])  # which must leave `state` alone
    for _ in range(2):  # and so must the model that is restored from it
        restored = clone(model).set_state(state)
        assert_array_equal(restored.predict_proba(X), before)
        assert_equal(restored.partial_fit(X[stop:], y[stop:]).get_state(), model.get_state())


def test_state_is_plain_and_stays_small_through_many_drifts(model):
    rng = np.random.default_rng(0)
    model.set_params(categorical=None, chunk_size=1000)
    for concept in range(6):
        X = rng.normal(size=(4000, 20))
        state = model.partial_fit(X, X[:, concept] > 1.3).get_state()
    for leaf in leaves(state):
        plain = leaf is None or type(leaf) in (bool, int, float, str)
        assert plain or (type(leaf) is np.ndarray and leaf.dtype.kind in "biuf"), type(leaf)
    assert size(state) < 8e6 + 4e6 * isinstance(model, Blend)  # whose long memory has the rows


def test_chunks_of_one_class_do_no_harm(model):
    X, y = rows(6000)
    usual = X[y == "ok"][:1000], y[y == "ok"][:1000]
    assert_array_equal(model.partial_fit(*usual).predict_proba(X[:3]), np.ones((3, 1)))
    model.partial_fit(X[:4000], y[:4000]).partial_fit(*usual)
    assert auc(y[4000:], model.predict_proba(X[4000:])) > 0.95


def test_a_class_that_appears_late_is_learned(model):
    X, y = rows(8000)
    y = y.astype(object)
    y[(X[:, 1] > 1.5) & (y == "ok") & (np.arange(8000) >= 2000)] = "abuse"
    model.partial_fit(X[:2000], y[:2000]).partial_fit(X[2000:7000], y[2000:7000])
    assert model.classes_.tolist() == ["abuse", "fraud", "ok"]
    assert gmean(y[7000:], model.predict(X[7000:])) > 0.8


def test_32_classes(model):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 32, 4000)
    X = (y[:, None] >> np.arange(5)) % 2 + rng.normal(0, 0.1, (4000, 5))
    proba = model.set_params(categorical=None).fit(X[:3000], y[:3000]).predict_proba(X[3000:])
    assert_allclose(proba.sum(axis=1), 1)
    assert auc(y[3000:], proba) > 0.95


def test_2000_features_fit_in_bounded_memory(model):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(800, 2000)), rng.random(800) < 0.2
    X[y, :200] += 1.5
    model.set_params(categorical=None, chunk_size=200)
    tracemalloc.start()
    try:
        proba = model.fit(X[:600], y[:600]).predict_proba(X[600:])
        assert tracemalloc.get_traced_memory()[1] < 400e6
    finally:
        tracemalloc.stop()
    assert auc(y[600:], proba) > 0.9


def test_extreme_constant_and_empty_columns_leave_the_answers_finite(model):
    X, y = rows(3000)
    X = np.column_stack([X, np.full(3000, np.nan), np.ones(3000)])
    X[::400, 1], X[7::400, 2] = 1e308, -1e308
    proba = model.fit(X[:2500], y[:2500]).predict_proba(X[2500:])
    assert_allclose(proba.sum(axis=1), 1)
    assert auc(y[2500:], proba) > 0.9


def test_chunks_of_one_row(model):
    X, y = rows(40, seed=3)
    assert_allclose(model.set_params(chunk_size=1).fit(X, y).predict_proba(X).sum(axis=1), 1)


def test_text_columns_of_a_data_frame_are_categories(model):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"amount": rng.random(3000), "shop": rng.choice(list("abcdef"), 3000)})
    model.set_params(categorical=None).fit(frame, frame.shop == "c")
    asked = pd.DataFrame({"amount": [0.5, 0.5], "shop": ["c", "d"]})
    assert model.predict(asked).tolist() == [True, False]


def test_the_policy_sets_how_many_rows_are_flagged():
    X, y = rows(4000)
    y[::7] = "ok"

    def flagged(policy):
        model = WindowLogistic(policy=policy, categorical=[3], random_state=0).fit(X, y)
        return np.mean(model.predict(X) == "fraud")

    assert 0.01 < flagged(Budget(0.02)) <= 0.02
    assert flagged(Threshold(0.8)) < flagged("gmean") < flagged(Cost({"fraud": {"ok": 500}}))
