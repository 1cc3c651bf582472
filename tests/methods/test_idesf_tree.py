"""IDESF's built-in tree, against a plain recursive one and scikit-learn's."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from imbframe.methods.idesf.learners import TreeLearner
from imbframe.methods.idesf.tree import Presorted, empty_cache, grow


def plain_tree(X, y, features, min_split):
    """A function from a row to class shares, by trying every cut in exact arithmetic."""
    cuts = []
    if len(set(y)) > 1 and len(y) >= min_split:
        for j in features:
            for low, high in pairwise(np.unique(X[:, j])):
                sides = y[X[:, j] <= low], y[X[:, j] > low]
                purity = sum(Fraction(int((np.bincount(s) ** 2).sum()), len(s)) for s in sides)
                cuts.append((purity, j, (low + high) / 2))
    if not cuts:
        return lambda row: np.bincount(y, minlength=3) / len(y)
    _, j, threshold = max(cuts, key=lambda cut: cut[0])
    left = X[:, j] <= threshold
    children = [plain_tree(X[side], y[side], features, min_split) for side in (left, ~left)]
    return lambda row: children[int(row[j] > threshold)](row)


def noisy_table(rng, rows, width):
    """Three classes; the columns are in turn continuous and full of ties."""
    X = rng.normal(size=(rows, width))
    X[:, 1::2] = X[:, 1::2].round()
    return X, np.digitize(X[:, 0] + X[:, 1] + rng.normal(size=rows), [-1, 1])


def fit(X, y):
    return TreeLearner(y.max() + 1, 2).fit(X, y, np.arange(X.shape[1]))


@pytest.mark.parametrize("min_split", [2, 12])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_tree_that_trying_every_cut_gives(seed, min_split):
    rng = np.random.default_rng(seed)
    X, y = noisy_table(rng, 150, 5)
    features = rng.permutation(5)[:4]
    plain = plain_tree(X, y, features, min_split)
    fresh = rng.normal(size=(400, 5))
    found = TreeLearner(3, min_split).fit(X, y, features).predict_proba(fresh)
    np.testing.assert_array_equal(found, [plain(row) for row in fresh])


def test_it_agrees_with_scikit_learn_where_no_two_features_can_tie():
    rng = np.random.default_rng(0)
    X = rng.integers(1000, size=(3000, 1)).astype(float)
    y = rng.integers(4, size=3000)
    fresh = np.arange(0.25, 1000, 0.5)[:, None]
    expected = DecisionTreeClassifier().fit(X, y).predict_proba(fresh)
    np.testing.assert_allclose(fit(X, y).predict_proba(fresh), expected)


def test_a_feature_gains_the_impurity_that_its_cuts_remove():
    X = np.array([[0, 0, 5]] * 4 + [[1, 0, 5], [1, 1, 5]], dtype=float)
    # Rows times Gini impurity is 6 · 1/2 at the root, and 2 · 1/2 in the node that is split again.
    assert fit(X, np.array([0, 0, 0, 0, 1, 2])).gains(3).tolist() == [2, 1, 0]


@pytest.mark.parametrize("cells", [8, 400, 1_000_000])
def test_a_cache_of_any_size_changes_no_tree(cells):
    rng = np.random.default_rng(0)
    X, y = noisy_table(rng, 200, 8)
    table = Presorted.from_rows(X, y, 3, 2)
    cache = empty_cache(table, cells)
    for mask in rng.random((150, 8)) < 0.5:
        cached, alone = grow(table, cache, mask), grow(table, empty_cache(table, 0), mask)
        for ours, expected in zip(cached, alone, strict=True):
            np.testing.assert_array_equal(ours, expected)


def test_a_repeated_tree_adds_nothing_to_the_cache():
    X, y = noisy_table(np.random.default_rng(0), 200, 4)
    table = Presorted.from_rows(X, y, 3, 2)
    cache, mask = empty_cache(table, 10_000), np.ones(4, dtype=bool)
    splits = np.count_nonzero(grow(table, cache, mask).left)
    grow(table, cache, mask)
    assert cache.used[0] == splits + 1  # and the scratch slot


@pytest.mark.parametrize(
    "pair",
    [(1.0, np.nextafter(1.0, 2)), (np.nextafter(1.0, 0), 1.0), (1e308, 1.7e308), (0, 5e-324)],
)
def test_it_separates_any_two_floats(pair):
    X = np.array(pair)[:, None]
    np.testing.assert_array_equal(fit(X, np.arange(2)).predict_proba(X), np.eye(2))


def test_constant_features_leave_the_class_shares():
    tree = fit(np.ones((4, 3)), np.array([0, 0, 0, 1]))
    assert tree.predict_proba(np.zeros((1, 3))).tolist() == [[0.75, 0.25]]


def test_alternating_labels_fill_the_largest_possible_tree():
    X, y = np.arange(500.0)[:, None], np.arange(500) % 2
    tree = fit(X, y)
    assert len(tree.left) == 2 * 500 - 1
    np.testing.assert_array_equal(tree.predict_proba(X)[:, 1], y)
