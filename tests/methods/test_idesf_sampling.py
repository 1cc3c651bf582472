"""IDESF's two-stage sampling and its cleaning."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from imblearn.utils import estimator_checks
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from imbframe.methods.idesf import TwoStageSampler, sampling
from imbframe.methods.idesf.sampling import bootstrap, clean


@pytest.fixture
def table():
    return make_classification(
        400, 5, n_informative=3, n_classes=3, weights=[0.8, 0.15], random_state=0
    )


@parametrize_with_checks([TwoStageSampler(random_state=0)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


# Left out: the checks of `sampling_strategy`, which the method fixes; of sparse input, one-hot
# targets and undeclared text in an array, which no sampler here takes; of an error for one class,
# which is ordinary in a stream; and of `sample_indices_`, which needs imbalanced-learn's tags.
@pytest.mark.parametrize(
    "check",
    [
        "check_target_type",
        "check_samplers_fit_resample",
        "check_sampler_get_feature_names_out",
        "check_sampler_get_feature_names_out_pandas",
        "check_samplers_pandas",
        "check_samplers_list",
        "check_samplers_preserve_dtype",
        "check_samplers_2d_target",
        "check_samplers_nan",
    ],
)
def test_imbalanced_learn_checks(check):
    getattr(estimator_checks, check)("TwoStageSampler", TwoStageSampler(random_state=0))


def test_cleaning_drops_both_ends_of_the_mutually_nearest_pairs_of_every_two_classes(table):
    X, y = table
    expected = np.ones(len(y), dtype=bool)
    for a, b in combinations(range(3), 2):
        first, second = np.flatnonzero(y == a), np.flatnonzero(y == b)
        distances = cdist(X[first], X[second])
        for i, j in enumerate(distances.argmin(axis=1)):
            if distances[:, j].argmin() == i:
                expected[[first[i], second[j]]] = False
    assert not expected.all()
    np.testing.assert_array_equal(clean(X, y, np.zeros(len(y), dtype=bool)), expected)


def test_cleaning_drops_a_pair_that_is_no_tomek_link():
    kept = clean(
        np.array([[0.0], [1.0], [10.0], [11.0]]), np.array([0, 0, 1, 1]), np.zeros(4, dtype=bool)
    )
    assert kept.tolist() == [True, False, False, True]


def test_cleaning_never_empties_a_class():
    kept = clean(np.array([[0.0], [1.0], [10.0]]), np.array([0, 0, 1]), np.zeros(3, dtype=bool))
    assert kept.tolist() == [True, False, True]


def test_leaving_repeated_rows_out_of_the_search_changes_no_sample(table, monkeypatch):
    X, _ = TwoStageSampler(random_state=0).fit_resample(*table)
    monkeypatch.setattr(sampling, "clean", lambda space, y, marks: clean(space, y, marks & False))
    np.testing.assert_array_equal(TwoStageSampler(random_state=0).fit_resample(*table)[0], X)


def test_a_bootstrap_draws_as_many_rows_as_there_are_and_misses_about_one_in_e():
    draws = bootstrap(np.arange(10_000) % 2, np.random.default_rng(0))
    assert draws.sum() == 10_000
    assert (draws == 0).mean() == pytest.approx(1 / np.e, abs=0.015)


def test_the_classes_are_level_before_cleaning_and_the_counts_add_up(table):
    sampler = TwoStageSampler(random_state=0)
    _, y = sampler.fit_resample(*table)
    grown = 400 + sampler.n_synthetic_ + sampler.n_copied_
    assert len(y) == grown - sampler.n_removed_
    assert grown % 3 == 0
    assert (grown // 3 - np.bincount(y)).sum() == sampler.n_removed_
    assert np.bincount(y).max() < grown // 3


def test_rows_out_of_the_bag_have_no_part_in_the_sample(table):
    X, y = table
    sampler = TwoStageSampler(random_state=0)
    sampled, _ = sampler.fit_resample(X, y)
    assert cdist(X[sampler.out_of_bag_], sampled).min() > 0


@pytest.mark.parametrize("seed", range(6))
def test_a_lone_minority_row_is_copied_and_that_is_counted(seed):
    sampler = TwoStageSampler(random_state=seed)
    X, y = sampler.fit_resample(np.arange(21.0)[:, None], np.arange(21) == 20)
    assert set(X[y, 0]) == {20}
    assert y.sum() == (~y).sum()
    assert sampler.n_synthetic_ == 0 < sampler.n_copied_


def test_one_class_gives_a_plain_bootstrap():
    X, y = TwoStageSampler(random_state=0).fit_resample(np.arange(20)[:, None], ["a"] * 20)
    assert y == ["a"] * 20
    assert set(X[:, 0]) < set(range(20))


def test_categories_are_never_interpolated():
    frame = pd.DataFrame({"size": np.arange(40.0), "kind": ["A"] * 32 + ["B", "C"] * 4})
    X, y = TwoStageSampler(random_state=0).fit_resample(frame, pd.Series([0] * 32 + [1] * 8))
    assert set(X["kind"][y == 1]) == {"B", "C"}
    assert X["size"][y == 1].between(32, 39).all()


def test_the_sample_does_not_depend_on_units(table):
    X, y = table
    units = 2.0 ** np.array([20, 0, -20, 5, 0])
    plain, _ = TwoStageSampler(random_state=0).fit_resample(X, y)
    scaled, _ = TwoStageSampler(random_state=0).fit_resample(X * units, y)
    np.testing.assert_array_equal(scaled, plain * units)


def test_it_can_be_tuned_in_a_pipeline(table):
    pipeline = make_pipeline(TwoStageSampler(random_state=0), LogisticRegression())
    grid = {"twostagesampler__k_neighbors": [1, 5]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="balanced_accuracy", error_score="raise")
    assert search.fit(*table).best_score_ > 0.5
