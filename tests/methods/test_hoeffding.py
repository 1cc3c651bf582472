"""The tree's kernels against plain references, and the tree against faults that others have had."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy, norm

from imbframe import HoeffdingTree
from imbframe.methods.hoeffding import layout
from imbframe.methods.hoeffding.scoring import route
from imbframe.methods.hoeffding.splits import hellinger, information_gain, normal_cdf
from imbframe.methods.preprocessing.categories import OTHER, Categories
from imbframe.metrics import auc, gmean
from imbframe.packing import pack


def blobs(rows, seed=0, classes=3, missing=0.0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    y[:classes] = range(classes)
    X = (
        rng.normal(size=(rows, 4)) * (1 + y[:, None])
        + np.array([2, 0, -1, 0]) * y[:, None]
        + [0, 0, 0, 1e9]
    )
    return np.where(rng.random(X.shape) < missing, np.nan, X), y


@given(st.integers(0, 100), st.integers(7, 300))
def test_a_leafs_statistics_are_numpys_however_the_rows_are_chunked(seed, chunk):
    X, y = blobs(300, seed, missing=0.1)
    trees = HoeffdingTree(max_depth=0, half_life=None, chunk_size=chunk).fit(X, y)._forest.trees
    planes = [layout.PRESENT, layout.MEAN, layout.VARIANCE, layout.LOW, layout.HIGH]
    for code in range(3):
        own = X[y == code]
        expected = [f(own, axis=0) for f in (np.nanmean, np.nanvar, np.nanmin, np.nanmax)]
        found = trees.gaussians[0, 0, code, planes]
        np.testing.assert_allclose(found, [1 - np.isnan(own).mean(axis=0), *expected], rtol=1e-5)
        assert trees.counts[0, 0, code] == len(own)


def test_an_unsplit_unshrunk_tree_is_gaussian_naive_bayes():
    (X, y), probe = blobs(30_000), blobs(200, seed=1, missing=0.2)[0]
    options = {"max_depth": 0, "half_life": None, "shrinkage": 1e-9, "balanced": False}
    tree = HoeffdingTree(**options, policy="raw").fit(X, y)
    joint = [
        np.log(np.mean(y == c))
        + np.nansum(norm.logpdf(probe, X[y == c].mean(0), X[y == c].std(0)), axis=1)
        for c in range(3)
    ]
    np.testing.assert_allclose(tree.predict_proba(probe), softmax(joint, axis=0).T, atol=2e-3)


def test_rows_reach_the_leaves_that_a_plain_walk_reaches():
    X, y = blobs(20_000, missing=0.1)
    trees = HoeffdingTree().fit(X, y)._forest.trees

    def walk(row, node=0):
        feature, child, leaf = trees.nodes[0, node]
        low, high = trees.bounds[0, node]
        return walk(row, child + (low <= row[feature] <= high)) if child else leaf

    at, leaves = np.empty((2, 500), np.uint32)
    route(trees.nodes[0], trees.bounds[0], X[:500], at, leaves)
    assert leaves.tolist() == [walk(row) for row in X[:500]]
    assert len(set(leaves)) > 10


@given(st.integers(0, 1000))
def test_merits_are_their_textbook_formulas(seed):
    rng = np.random.default_rng(seed)
    weights, within = rng.dirichlet([5] * 3), rng.uniform(0.05, 0.95, (3, 6))
    sides = [weights[:, None] * side for side in (within, 1 - within)]
    gain = entropy(weights, base=2) - sum(s.sum(axis=0) * entropy(s, base=2) for s in sides)
    np.testing.assert_allclose(information_gain(weights, within), gain, atol=1e-12)

    p, q = np.sqrt([within[0], 1 - within[0]]), np.sqrt([within[1], 1 - within[1]])
    distance = np.linalg.norm(p - q, axis=0) / np.sqrt(2)
    np.testing.assert_allclose(
        hellinger(np.array([0.9, 0.1]), within[:2].copy()), distance, atol=1e-7
    )


def test_the_normal_cdf_is_as_close_as_it_claims():
    z = np.linspace(-50, 50, 2001)
    np.testing.assert_allclose([normal_cdf(value) for value in z], norm.cdf(z), atol=2.5e-4)


def test_equal_features_are_not_split_until_the_bound_falls_below_the_tie_threshold():
    x = np.random.default_rng(0).random(4000)
    X, y = np.column_stack([x, x]), x > 0.5
    tree = HoeffdingTree(delta=1e-7, tie_threshold=0.05, chunk_size=200)
    # sqrt(ln(1e7) / 2n) < 0.05 from n = 3,224 on.
    assert tree.partial_fit(X[:3200], y[:3200]).n_leaves_ == 1
    assert tree.partial_fit(X[3200:3400], y[3200:3400]).n_leaves_ > 1


def test_half_a_percent_of_separable_positives_are_found():
    X = np.random.default_rng(0).random((60_000, 5))
    y = X[:, 2] > 0.995
    tree = HoeffdingTree().fit(X[:50_000], y[:50_000])
    assert tree.n_leaves_ > 1
    assert gmean(y[50_000:], tree.predict(X[50_000:])) > 0.98


@pytest.mark.parametrize("scale", [1e-6, 0, 1e150])
def test_extreme_variances_give_finite_probabilities(scale):
    rng = np.random.default_rng(0)
    X, y = 1 + scale * rng.normal(size=(2000, 200)), rng.random(2000) < 0.1
    X[:, 0] = 5
    proba = (
        HoeffdingTree(policy="raw")
        .fit(X, y)
        .predict_proba(np.vstack([X[:50], np.full(200, 1e308)]))
    )
    np.testing.assert_allclose(proba.sum(axis=1), 1)


def test_categories_and_missingness_are_split_on():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice([10.0, 500.0, 77.0, 3.0], 8000), rng.random(8000)])
    X[rng.random(8000) < 0.3, 1] = np.nan
    y = (X[:, 0] == 77) ^ np.isnan(X[:, 1])
    tree = HoeffdingTree(categorical=[0]).fit(X, y)
    assert gmean(y, tree.predict(X)) == 1


def test_a_category_never_seen_gets_an_answer_and_changes_nothing():
    X = np.array([["a"], ["b"]] * 500, dtype=object)
    tree = HoeffdingTree(categorical=[0]).fit(X, [0, 1] * 500)
    before = pack(tree.get_state())
    assert tree.predict_proba(np.array([["new"]], dtype=object)).sum() == pytest.approx(1)
    assert pack(tree.get_state()) == before


def test_a_category_that_becomes_common_takes_the_code_of_a_rare_one():
    table = Categories(features=1, slots=4)
    table.learn(np.array([[1.0]] * 9 + [[2.0]]))
    table.learn(np.array([[3.0]] * 5 + [[4.0]]))
    assert table.codes(np.array([[1.0], [2.0], [3.0], [4.0]])).ravel().tolist() == [
        2,
        OTHER,
        3,
        OTHER,
    ]


def test_over_millions_of_noisy_rows_growth_stops_and_drift_is_still_followed():
    rng, tree, sizes = np.random.default_rng(0), HoeffdingTree(policy="raw", max_depth=12), []
    for _ in range(2):
        X = rng.random((1_000_000, 3))
        tree.partial_fit(X, (X[:, 0] > 0.5) ^ (rng.random(len(X)) < 0.2))
        sizes.append((tree.n_leaves_, tree.depth_, len(pack(tree.get_state()["model"]))))
    assert sizes[0] == sizes[1]
    assert sizes[0][0] <= 256
    assert sizes[0][1] <= 12

    X = rng.random((61_000, 3))
    y = X[:, 1] > 0.7
    assert auc(y[-1000:], tree.partial_fit(X[:-1000], y[:-1000]).predict_proba(X[-1000:])) > 0.97


def test_wide_rows_and_many_classes_get_fewer_leaves_not_more_memory():
    rng = np.random.default_rng(0)
    tree = HoeffdingTree().fit(rng.random((200, 2000)), np.arange(200) % 20)
    assert sum(array.nbytes for array in tree._forest.trees) < 130 << 20
