"""The neighbour searches against a full distance matrix."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.preprocessing import scale

from imbframe.methods.numerics.neighbours import (
    are_nearest,
    count_other_class_neighbours,
    embed,
    nearest,
)

repeatable = settings(derandomize=True, deadline=None, database=None)
# Whole numbers, so that distances are exact and ties are common.
grids = arrays(
    np.float64, st.tuples(st.integers(2, 25), st.integers(1, 4)), elements=st.integers(-2, 2)
)


def distances_to_others(X):
    squares = cdist(X, X, "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    return squares


def plain_nearest(X, k):
    return np.argsort(distances_to_others(X), kind="stable")[:, : min(k, len(X) - 1)]


def plain_other_class_counts(X, y, k):
    strange = y[:, None] != y
    order = np.lexsort((strange, distances_to_others(X)))[:, : min(k, len(X) - 1)]
    return np.take_along_axis(strange, order, axis=1).sum(axis=1)


def cloud(kind):
    """More rows than fit in one block of the search."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 500 if kind == "wide" else 5))
    if kind == "ties":
        return X.round()
    if kind == "far apart":  # single precision cannot tell the rows of either half apart
        X[::2] += 1e9
    return X * {"tiny": 1e-100, "huge": 1e100}.get(kind, 1)


@pytest.mark.parametrize("kind", ["plain", "wide", "ties", "far apart", "tiny", "huge"])
def test_neighbours_are_exact(kind):
    X = cloud(kind)
    assert_array_equal(nearest(X, X, 6, skip=np.arange(len(X))), plain_nearest(X, 6))


@repeatable
@given(grids, st.integers(1, 8))
def test_ties_go_to_the_lower_index(X, k):
    assert_array_equal(nearest(X, X, k, skip=np.arange(len(X))), plain_nearest(X, k))


def test_too_few_points_give_fewer_columns():
    X = np.array([[0.0], [3.0]])
    assert nearest(X, X, 5).tolist() == [[0, 1], [1, 0]]
    assert nearest(X[:1], X[:1], 5, skip=np.arange(1)).shape == (1, 0)
    assert nearest(X, X[:0], 5).shape == (2, 0)
    assert nearest(X[:0], X, 5).shape == (0, 2)


@pytest.mark.parametrize("kind", ["plain", "ties", "far apart"])
@pytest.mark.parametrize("at_least", [1, 2, 5])
def test_ending_a_search_early_does_not_change_the_other_class_counts(kind, at_least):
    X, y = cloud(kind), np.random.default_rng(1).choice(3, 1100, p=[0.9, 0.08, 0.02])
    counts = plain_other_class_counts(X, y, 5)
    assert_array_equal(
        count_other_class_neighbours(X, y, 5, at_least), counts * (counts >= at_least)
    )


@repeatable
@given(grids, st.integers(1, 6), st.data())
def test_other_class_neighbours_are_counted_for_any_labels(X, k, data):
    y = data.draw(arrays(np.int64, len(X), elements=st.integers(0, 2)))
    assert_array_equal(count_other_class_neighbours(X, y, k), plain_other_class_counts(X, y, k))


@pytest.mark.parametrize("kind", ["plain", "ties", "wide"])
def test_only_the_first_neighbour_is_confirmed_as_nearest(kind):
    X = cloud(kind)
    first, second = plain_nearest(X, 2).T
    assert are_nearest(X, np.arange(len(X)), first).all()
    assert not are_nearest(X, np.arange(len(X)), second).any()


def test_embedding_standardises_numbers_of_any_magnitude():
    X = np.random.default_rng(0).normal(size=(50, 3))
    assert_allclose(embed(X * [1e300, 1e-200, 1] + [0, 0, 1e3]), scale(X), atol=1e-9)


def test_missing_values_and_constant_columns_embed_at_zero():
    X = np.array([[1, 0.1, np.nan], [np.nan, 0.1, np.nan], [3, 0.1, np.nan]])
    assert_allclose(embed(X), [[-1, 0, 0], [0, 0, 0], [1, 0, 0]])


def test_categories_are_equally_far_apart():
    space = embed(np.array([[1.0], [2.0], [900.0]]), np.array([True]))
    assert_allclose(cdist(space, space, "sqeuclidean"), 2 - 2 * np.eye(3))


@pytest.mark.parametrize("levels", [2, 12, 40, 10**6])
def test_many_narrow_points_have_the_same_neighbours_with_their_ties(levels):
    rng = np.random.default_rng(levels)
    X = np.floor(levels * rng.normal(size=(6000, 3)) / 4)
    rows = rng.permutation(len(X))[:300]
    squares = ((X[rows, None] - X) ** 2).sum(axis=2)
    squares[np.arange(len(rows)), rows] = np.inf
    expected = np.argsort(squares, axis=1, kind="stable")[:, :5]
    for k in (1, 5):
        assert_array_equal(nearest(X[rows], X, k, skip=rows), expected[:, :k])
    assert are_nearest(X, rows, expected[:, 0].copy()).all()
    assert not are_nearest(X, rows, expected[:, 1].copy()).any()


@pytest.fixture(scope="module")
def many():
    """Too many for an exact search: 20 dimensions, of which 8 are independent."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(12_000, 8)) @ rng.normal(size=(8, 20))


def test_an_approximate_search_finds_most_neighbours_in_their_order(many):
    rows = np.arange(0, len(many), 10)
    exact, found = (nearest(many[rows], many, 5, rows, exact=own) for own in (True, False))
    assert 0.9 < (exact[:, :, None] == found[:, None]).any(axis=2).mean() < 1
    assert (found != rows[:, None]).all()
    assert (np.diff(np.linalg.norm(many[found] - many[rows, None], axis=2)) > 0).all()
    assert_array_equal(nearest(many[rows], many, 5, rows, exact=False), found)


@pytest.mark.parametrize("distinct", [1, 3, 4000])
@pytest.mark.parametrize("k", [1, 30])
def test_an_approximate_search_fills_every_place_among_copies(many, distinct, k):
    X, rows = many[np.arange(len(many)) % distinct], np.arange(600)
    found = nearest(X[rows], X, k, rows, exact=False)
    assert found.min() >= 0
    assert all(len({row, *own}) == k + 1 for row, own in zip(rows, found, strict=True))
    assert_array_equal(X[found[:, 0]], X[rows])


def test_approximate_counts_of_other_classes_are_nearly_the_exact_ones(many):
    y, rows = (many[:, 0] > 2) * 1, np.arange(len(many))
    exact = (y[nearest(many, many, 5, rows)] != y[:, None]).sum(axis=1)
    assert np.mean(count_other_class_neighbours(many, y, 5) == exact) > 0.97
