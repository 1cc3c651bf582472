import numpy as np
import pytest
from imbframe_rivals.aue2 import AUE2
from imbframe_rivals.cbso import CBSO, clusters
from imbframe_rivals.ensemble import vfdt
from imbframe_rivals.nie import LearnNIE, undersample, vote_weight
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial import KDTree

from imbframe.metrics import gmean
from imbframe.plugin.conformance import cases


@pytest.mark.parametrize("case", cases("imbframe-rivals"), ids=str)
def test_it_conforms(case):
    case.run()


def test_aue2_weighs_a_member_by_its_squared_error_and_a_new_one_as_faultless():
    X, y = np.zeros((100, 1)), np.arange(100) < 20  # no feature helps, so a tree predicts 0.2
    model = AUE2(chunk_size=100).partial_fit(X, y).partial_fit(X, y)

    chance = 0.2 * 0.8**2 + 0.8 * 0.2**2  # which is also that tree's error
    weights = np.array([1 / (2 * chance), 1 / chance])
    assert model.weights_ == pytest.approx(weights / weights.sum(), abs=1e-3)


@pytest.mark.parametrize("ensemble", [AUE2, LearnNIE])
def test_a_full_ensemble_follows_a_reversal_sooner_than_one_tree(ensemble):
    X = np.random.default_rng(0).random((16_000, 2))
    y = np.where(np.arange(len(X)) < 12_000, X[:, 0] > 0.8, X[:, 0] < 0.2)
    model, tree = (m.fit(X[:-1000], y[:-1000]) for m in (ensemble(None, 4, random_state=0), vfdt()))

    assert len(model.weights_) == 4
    ours, single = (gmean(y[-1000:], each.predict(X[-1000:])) for each in (model, tree))
    assert ours > max(0.9, single + 0.05)


def test_a_bags_learner_gets_all_rare_rows_and_a_fifth_of_the_chunk():
    y = np.repeat([1, 0, 2], [7, 90, 3])
    rows = undersample(y, np.random.default_rng(0))
    assert np.bincount(y[np.unique(rows)]).tolist() == [20, 7, 3]


def test_a_bag_votes_by_its_recent_errors():
    assert vote_weight([0.25] * 30) == pytest.approx(np.log(4))
    assert vote_weight([1.0]) == 0
    assert vote_weight([1.0] * 30 + [0.25] * 30) == pytest.approx(np.log(4), abs=1e-3)


def test_cbso_clusters_as_scipys_single_linkage_does():
    points = np.random.default_rng(0).normal(size=(80, 2))
    cut = 1.3 * KDTree(points).query(points, 2)[0][:, 1].mean()
    ours, theirs = clusters(points, 1.3), fcluster(linkage(points, "single"), cut, "distance")
    assert np.array_equal(ours == ours[:, None], theirs == theirs[:, None])


def test_cbso_grows_only_the_cluster_on_the_border_and_stays_inside_it():
    usual, border, far = np.linspace(0, 9, 50), [9.2, 9.4, 9.6], 30 + 0.2 * np.arange(7)
    X, y = np.concatenate([usual, border, far])[:, None], np.repeat([0, 1], [50, 10])
    X, y = CBSO(random_state=0).fit_resample(X, y)

    assert y[60:].tolist() == [1] * 40
    assert 9.2 <= X[60:].min() < X[60:].max() <= 9.6
    assert len(np.unique(X[60:])) > 10
