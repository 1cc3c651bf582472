"""The members' arithmetic, each piece against a plain reference."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression, Ridge

from imbframe.methods.awelm import StreamingAWELM
from imbframe.methods.awelm.network import hidden_layer
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.numerics.decay import decay, sample_classes
from imbframe.methods.numerics.reservoir import DecayedReservoir
from imbframe.methods.numerics.softmax import fit_softmax, softmax
from imbframe.methods.numerics.stacking import Stack, StackSettings
from imbframe.methods.trees import WindowBoosting, WindowForest
from imbframe.methods.trees.growth import best_split
from imbframe.methods.trees.kernels import BINS, bin_edges, bin_rows, leaf_sums
from imbframe.metrics import auc


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_classes_decay_by_the_stream_unless_one_has_too_few_rows():
    y = (np.arange(1000) < 10).astype(np.int64)
    past, weights = decay(y, 3, 500.0, 20.0)
    assert_allclose(past, [0.5**0.5, 0.5**0.5, 1])
    assert_allclose(decay(y, 3, 500.0, 2.0)[0], [0.5**2, 0.5**2, 1])
    assert_allclose(weights[:10], 0.5 ** (np.arange(9, -1, -1) / 20))


def test_sampling_keeps_a_rare_class_whole_and_spreads_over_a_common_one(rng):
    y = (rng.random(1000) < 0.03).astype(np.int64)
    rows = sample_classes(y, 100, rng)
    assert np.bincount(y[rows]).tolist() == [100, y.sum()]
    assert 0 < np.diff(rows).min() <= np.diff(rows).max() < 15


def test_a_window_stands_for_all_rows_decayed_by_age(rng):
    window, times = (
        DecayedReservoir(size=1000, half_life=3000, class_rows=1e-3),
        np.arange(20_000.0),
    )
    for chunk in np.split(times, 20):
        window.add(Chunk(chunk[:, None], np.zeros(1000, dtype=np.int64), np.ones(1000)), 1, rng)
    expected = np.average(times, weights=0.5 ** (-times / 3000))
    assert len(window.y) == 1000
    assert np.average(window.X[:, 0], weights=window.weights(1)[0]) == pytest.approx(expected, 0.02)


def test_softmax_agrees_with_scipy(rng):
    logits = rng.normal(0, 300, (50, 4))
    assert_allclose(softmax(logits.copy()), special.softmax(logits, axis=1), atol=1e-15)


def test_softmax_regression_agrees_with_scikit_learn(rng):
    Z, weights = rng.normal(size=(500, 6)).astype(np.float32), rng.uniform(0.5, 2, 500)
    y = (Z[:, :3] + rng.gumbel(size=(500, 3)) + [1, 0, 0]).argmax(axis=1)
    beta = np.zeros((3, 7))
    for _ in range(3):
        fit_softmax(beta, Z, y, weights, np.zeros(3), 2.0, 30)
    reference = LogisticRegression(alpha=2, tol=1e-8).fit(Z, y, sample_weight=weights)
    ours = special.softmax(Z @ beta[:, :-1].T + beta[:, -1], axis=1)
    assert_allclose(ours, reference.predict_proba(Z), atol=0.01)


def test_the_stack_finds_the_best_weights_that_are_not_negative(rng):
    y = rng.integers(0, 3, 600)
    signal = np.eye(3)[y][:, None, :] * np.array([1.0, 0.5, -1.0])[:, None]
    log_probas, stack = (
        signal + rng.normal(size=(600, 3, 3)),
        Stack(3, StackSettings(600, np.inf, 1e12, 0.1, 0)),
    )

    def loss(fitted):
        logits = (
            np.einsum("imc,m->ic", log_probas, fitted[:3]) + fitted[3:] + np.log(np.bincount(y))
        )
        return -special.log_softmax(logits, axis=1)[np.arange(600), y].sum()

    stack.widen(3)
    stack.learn(Chunk(log_probas, y, np.ones(600)), 600, rng)
    best = optimize.minimize(loss, np.zeros(6), bounds=[(0, None)] * 3 + [(None, None)] * 3).x
    assert stack.weights[2] == 0
    assert_allclose(stack.weights, best[:3], atol=0.03)


def test_streaming_awelm_without_forgetting_is_the_batch_ridge_solution(rng):
    X = rng.normal(size=(3000, 3))
    y = (X[:, 0] * X[:, 1] > 1).astype(int)
    model = StreamingAWELM(20, C=5, half_lives=[np.inf], weighting="w1", max_class_rows=None)
    model.set_params(policy="raw", random_state=0).fit(X, y)
    H = hidden_layer(model._encoder.transform(X), model._layer)
    weights = y.sum() / np.bincount(y)[y]
    output = Ridge(1 / 5, fit_intercept=False).fit(H, 2 * y - 1, sample_weight=weights).predict(H)
    assert_allclose(model.predict_proba(X)[:, 1], special.expit(4 * output), atol=1e-8)


@pytest.mark.parametrize(("turn", "winner"), [(0.0, 20_000), (6.0, 300)])
def test_streaming_awelm_forgets_as_fast_as_the_stream_turns(rng, turn, winner):
    X, angle = rng.normal(size=(15_000, 10)), np.linspace(0, turn, 15_000)
    y = X[:, 0] * np.cos(angle) + X[:, 1] * np.sin(angle) + rng.normal(0, 0.5, 15_000) > 1.5
    assert StreamingAWELM(half_lives=[300, 20_000], random_state=0).fit(X, y).half_life_ == winner


@pytest.mark.parametrize("half_lives", [[], [1000, 0]])
def test_streaming_awelm_refuses_half_lives_that_make_no_sense(half_lives):
    with pytest.raises(ValueError, match="positive"):
        StreamingAWELM(half_lives=half_lives).fit([[0], [1]], [0, 1])


def test_a_number_is_binned_by_the_edges_below_it(rng):
    X = np.column_stack([rng.normal(size=200), rng.integers(0, 3, 200), np.full(200, np.nan)])
    X[::9] = np.nan
    edges = bin_edges(np.sort(X.T.copy(), axis=1), 0.3)
    bins = bin_rows(X, np.zeros(X.shape, np.uint8), np.zeros(3, bool), edges)
    assert_array_equal(bins, (X.T[:, :, None] > edges[:, None, :]).sum(axis=2))
    assert [len(set(own)) for own in bins] == [BINS, 4, 1]


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_the_best_split_is_the_best_of_all_that_are_allowed(categorical, seed):
    rng, histogram = np.random.default_rng(seed), np.zeros((BINS, 2))
    histogram[:7] = np.column_stack([rng.normal(0, 20, 7), np.full(7, 10.0)])

    def gain(second):
        sides = [histogram[:7][second].sum(axis=0), histogram[:7][~second].sum(axis=0)]
        return sum(g**2 / (h + 1) for g, h in sides) - histogram[:, 0].sum() ** 2 / 71

    splits = [np.array(bits) for bits in product([False, True], repeat=7) if len(set(bits)) > 1]
    allowed = [bits for bits in splits if categorical or (np.diff(bits[1:] * 1) >= 0).all()]
    found, mask = best_split(histogram, categorical, 1.0, np.empty(BINS + 1, dtype=np.int64))
    assert found == pytest.approx(max(map(gain, allowed)))
    assert found == pytest.approx(gain((mask >> np.arange(7)) % 2 == 1))


@pytest.mark.parametrize("kind", [WindowBoosting, WindowForest])
def test_the_trees_answer_as_a_plain_walk_down_them(rng, kind):
    X = np.column_stack([rng.normal(size=(1500, 2)), rng.integers(0, 6, 1500)])
    X[rng.random(X.shape) < 0.1] = np.nan
    y = (X[:, 0] > 1) + (np.isnan(X[:, 1]) | (X[:, 2] == 4)).astype(int)
    model = kind(4, categorical=[2], random_state=0).fit(X, y)
    X, trees, codes = X[:300], model._trees.get(), model._codes(X[:300])

    def walk(t, i, at=0):
        threshold, mask, feature, child = trees.nodes[t, at].tolist()
        second = X[i, feature] > threshold or (mask >> int(codes[i, feature])) % 2
        return trees.values[t, at] if child == at else walk(t, i, child + second)

    expected = [sum(walk(t, i) for t in range(4)) for i in range(300)]
    assert_allclose(leaf_sums(trees, X, codes), expected)
    assert np.mean(model.predict(X) == y[:300]) > 0.9


@pytest.mark.parametrize("kind", [WindowBoosting, WindowForest])
def test_the_trees_find_an_interaction_among_irrelevant_features(rng, kind):
    X = rng.normal(size=(12_000, 20))
    y = X[:, 0] * X[:, 1] > 1
    model = kind(random_state=0).fit(X[:10_000], y[:10_000])
    assert auc(y[10_000:], model.predict_proba(X[10_000:])) > 0.95


@pytest.mark.parametrize("path", [("window", "y"), ("nodes", "child"), ("nodes", "feature")])
def test_a_state_that_points_outside_itself_is_refused(path):
    X = np.random.default_rng(0).random((1000, 2))
    state = WindowBoosting().fit(X, X[:, 0] > 0.8).get_state()
    state["model"][path[0]][path[1]][0] = 1000
    with pytest.raises(ValueError, match="outside"):
        WindowBoosting().set_state(state)
