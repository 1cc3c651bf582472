"""ADWEBDO's own steps. What it shares with other samplers is tested in test_smote.py."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from imbframe import ADWEBDO
from imbframe.methods.adwebdo.clusters import find_centres, fuzzy_c_means, xie_beni
from imbframe.methods.adwebdo.steps import apportion, cluster_weights, find_noise


def clumps(centres, sizes):
    spots = np.repeat(np.array(centres, dtype=float), sizes, axis=0)
    return spots + np.random.default_rng(0).normal(scale=0.3, size=spots.shape)


def memberships(points, centres):
    distance = cdist(points, centres)
    return 1 / ((distance[:, :, None] / distance[:, None, :]) ** 2).sum(axis=2)


def test_fuzzy_c_means_follows_the_textbook_updates():
    rng = np.random.default_rng(0)
    points, starts = rng.normal(size=(80, 5)), rng.normal(size=(3, 5))
    expected = starts
    for _ in range(6):
        pull = memberships(points, expected) ** 2
        expected = pull.T @ points / pull.sum(axis=0)[:, None]
    centres, scatter = fuzzy_c_means(points, starts, 6, 0.0)
    assert_allclose(centres, expected)
    assert_allclose(scatter, ((memberships(points, centres) * cdist(points, centres)) ** 2).sum())


def test_xie_beni_divides_by_the_closest_pair_of_centres():
    assert xie_beni(20.0, 10, np.array([[0.0], [2.0], [9.0]])) == 0.5
    assert xie_beni(20.0, 10, np.array([[1.0], [1.0]])) == np.inf


@pytest.mark.parametrize(("count", "size"), [(2, 50), (3, 50), (5, 400)])
def test_the_number_of_clusters_is_found(count, size):
    truth = 8 * np.eye(5)[:count]
    centres = find_centres(clumps(truth, size), 10, np.random.default_rng(0))
    assert len(centres) == count
    assert cdist(truth, centres).min(axis=1).max() < 0.3


@pytest.mark.parametrize("points", [np.ones((90, 2)), clumps(np.zeros((1, 100)), 300)])
def test_data_without_structure_is_one_cluster(points):
    assert_allclose(find_centres(points, 10, np.random.default_rng(0)), [points.mean(axis=0)])


def test_strays_of_either_class_are_noise():
    X, y = clumps([[0, 0], [9, 9]], [60, 20]), np.repeat([0, 1], [60, 20])
    y[[0, 79]] = 1, 0
    assert np.flatnonzero(find_noise(X, y, 5, 0.1)).tolist() == [0, 79]
    sampler = ADWEBDO(random_state=0)
    rows, labels = sampler.fit_resample(X, y)
    assert (sampler.n_removed_, sampler.n_synthetic_) == (2, 40)
    assert ((rows[:, 0] > 5) == labels).all()


def test_a_sparse_class_is_not_dropped_as_noise():
    X, y = np.arange(200.0)[:, None], np.zeros(200, dtype=np.int64)
    y[10:100:10] = 1
    assert not find_noise(X, y, 5, 1.0).any()
    y[150:170] = 1
    assert not find_noise(X, y, 5, 0.1).any()
    assert np.flatnonzero(find_noise(X, y, 5, 0.5)).tolist() == list(range(10, 100, 10))


def test_cluster_weights_mix_nearness_and_size():
    centres, sizes = np.array([[1.0], [2.0], [4.0]]), np.array([10, 30, 20])
    # R = 1, 1/4, 1/16 scales to 1, 0.2, 0; the sizes scale to 0, 1, 0.5.
    assert_allclose(cluster_weights(centres, sizes, np.zeros((1, 1)), 0.8), [0.8, 0.36, 0.1])


@pytest.mark.parametrize(("alpha", "near_border"), [(1.0, 200), (0.75, 150), (0.0, 0)])
def test_alpha_moves_rows_from_the_large_cluster_to_the_borderline_one(alpha, near_border):
    X, y = clumps([[0, 0], [4, 4], [20, 20]], [300, 30, 70]), np.repeat([0, 1], [300, 100])
    rows, _ = ADWEBDO(alpha=alpha, random_state=0).fit_resample(X, y)
    assert len(rows) == 600
    assert (rows[400:, 0] < 10).sum() == near_border


def test_the_papers_synthesis_fills_the_box_while_the_default_follows_the_data():
    line = np.linspace(0, 1, 30)
    X = np.vstack([clumps([[9, 9]], 500), np.column_stack([line, line])])
    y = np.repeat([0, 1], [500, 30])
    near, _ = ADWEBDO(random_state=0).fit_resample(X, y)
    boxed, _ = ADWEBDO(synthesis="bounds", random_state=0).fit_resample(X, y)
    assert 0.01 < np.ptp(near[530:], axis=1).max() <= 5 / 29
    assert np.ptp(boxed[530:], axis=1).max() > 0.8


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.lists(st.floats(0, 1), max_size=9))
def test_quotas_add_up_and_are_within_one_of_exact(total, weights):
    weights = np.array([*weights, 0.5])
    quotas = apportion(total, weights)
    assert quotas.sum() == total
    assert np.abs(quotas - total * weights / weights.sum()).max() < 1
