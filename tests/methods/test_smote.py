"""SMOTE and Tomek links, and what every oversampler must do."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import TomekLinks
from imblearn.utils import estimator_checks
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from imbframe import ADWEBDO, SMOTETomek
from imbframe.methods.smote import extend, pick_parents, tomek_links

SAMPLERS = {
    "smote-tomek": partial(SMOTETomek, random_state=0),
    "adwebdo": partial(ADWEBDO, random_state=0),
    "adwebdo-paper": partial(ADWEBDO, synthesis="bounds", max_noise=1.0, random_state=0),
}


@pytest.fixture(params=SAMPLERS)
def make(request):
    return SAMPLERS[request.param]


def blobs(*sizes, gap=20.0, width=3):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(0).normal(size=(len(y), width)) + gap * y[:, None], y


@parametrize_with_checks([make() for make in SAMPLERS.values()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


# The checks left out, and why, are listed in docs/methods/smote-tomek.md.
@pytest.mark.parametrize(
    "check",
    [
        "check_target_type",
        "check_samplers_fit_resample",
        "check_samplers_sampling_strategy_fit_resample",
        "check_samplers_pandas",
        "check_samplers_list",
        "check_samplers_preserve_dtype",
        "check_samplers_2d_target",
        "check_samplers_nan",
        "check_sampler_get_feature_names_out",
        "check_sampler_get_feature_names_out_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_imbalanced_learn_checks(make, check):
    getattr(estimator_checks, check)(type(make()).__name__, make())


def test_declared_text_columns_of_an_array_pass_imbalanced_learns_check(make):
    estimator_checks.check_samplers_string(type(make()).__name__, make(categorical=[0]))


def test_a_single_positive_is_copied_and_counted(make):
    X, y = blobs(20, 1)
    sampler = make()
    rows, labels = sampler.fit_resample(X, y)
    assert_array_equal(rows[labels == 1], np.tile(X[-1], (20, 1)))
    assert (sampler.n_copied_, sampler.n_synthetic_) == (19, 0)


@pytest.mark.parametrize("rows", [1, 20])
def test_one_class_comes_back_unchanged(make, rows):
    X, y = blobs(rows)
    sampler = make()
    assert_array_equal(sampler.fit_resample(X, y)[0], X)
    assert (sampler.n_copied_, sampler.n_synthetic_, sampler.n_removed_) == (0, 0, 0)


def test_unsigned_values_do_not_wrap_around(make):
    X = np.array([*range(20), 100, 110], dtype=np.uint8)[:, None]
    rows, labels = make().fit_resample(X, np.repeat([0, 1], [20, 2]))
    new = rows[labels == 1][2:]
    assert len(new) == 18
    assert ((new > 100) & (new < 110)).all()


def test_a_category_of_the_positives_stays_theirs(make):
    X, y = blobs(40, 8)
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(y, "B", "A")})
    rows, labels = make().fit_resample(frame, y)
    assert rows["kind"][labels == 1].tolist() == ["B"] * 40


def test_numbered_categories_are_not_interpolated(make):
    X, y = blobs(40, 8)
    X[:, 1] = np.resize([10, 20, 70], len(X))
    rows, _ = make(categorical=[1]).fit_resample(X, y)
    assert set(rows[48:, 1]) == {10, 20, 70}


def test_a_ratio_is_not_rounded_down(make):
    _, labels = make(0.29).fit_resample(*blobs(100, 28))
    assert np.bincount(labels).tolist() == [100, 29]


def test_units_do_not_matter(make):
    X, y = blobs(200, 50, gap=1.0)
    units = np.array([1e6, 1, 1e-6])
    assert_allclose(make().fit_resample(X * units, y)[0] / units, make().fit_resample(X, y)[0])


def test_frames_keep_their_columns_types_and_text_labels(make):
    X, y = blobs(60, 12, 5)
    frame = pd.DataFrame(
        {
            "amount": np.where(np.arange(77) % 9, X[:, 0], np.nan),
            "age": X[:, 1].astype(np.float32),
            "country": np.resize(np.array(["DE", "FR", None]), 77),
            "tier": pd.Categorical(np.resize(["low", "high"], 77)),
        },
        index=np.arange(77)[::-1],
    )
    names = pd.Series(np.array(["ok", "fraud", "abuse"])[y], name="label")
    rows, labels = make().fit_resample(frame, names)
    pd.testing.assert_frame_equal(rows[:77], frame.reset_index(drop=True))
    assert set(rows["country"].dropna()) == {"DE", "FR"}
    assert labels.name == "label"
    assert labels.value_counts().to_dict() == {"ok": 60, "fraud": 60, "abuse": 60}


def test_the_seed_alone_decides_the_result(make):
    X, y = blobs(600, 60, gap=0.1, width=500)
    with threadpool_limits(1):
        rows = make().fit_resample(X, y)[0]
    with threadpool_limits(2):
        assert_array_equal(pickle.loads(pickle.dumps(make())).fit_resample(X, y)[0], rows)
    assert not np.array_equal(make(random_state=1).fit_resample(X, y)[0], rows)


def test_a_grid_search_finds_that_sampling_helps(make):
    pipeline = make_pipeline(make(), LogisticRegression())
    ratio = f"{pipeline.steps[0][0]}__ratio"
    search = GridSearchCV(pipeline, {ratio: [0.0, 1.0]}, scoring="balanced_accuracy", cv=3)
    assert search.fit(*blobs(600, 60, gap=0.8)).best_params_ == {ratio: 1.0}


@pytest.mark.parametrize(
    ("parameters", "X", "y", "cause"),
    [
        ({}, [[0.0], [np.inf]], [0, 1], "infinity"),
        ({}, [[0.0], [1.0]], [0, 1, 1], "inconsistent numbers of samples"),
        ({}, [[0.0], [1.0]], [0.5, 1.5], "continuous"),
        ({}, [[0.0], [1.0]], ["a", None], "missing labels"),
        ({"ratio": 2}, [[0.0], [1.0]], [0, 1], "'ratio'"),
        ({"categorical": ["city"]}, [[0.0], [1.0]], [0, 1], "'city'"),
    ],
)
def test_bad_input_names_its_cause(make, parameters, X, y, cause):
    with pytest.raises(ValueError, match=cause):
        make(**parameters).fit_resample(X, y)


@pytest.mark.parametrize("name", SAMPLERS)
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(data=st.data())
def test_new_rows_stay_within_the_range_of_their_class(name, data):
    count = data.draw(st.integers(1, 90))
    X = data.draw(arrays(np.float64, (count, 2), elements=st.floats(-1e300, 1e300)))
    y = data.draw(arrays(np.int64, count, elements=st.integers(0, 2)))
    before, sampler = X.copy(), SAMPLERS[name]()
    rows, labels = sampler.fit_resample(X, y)
    assert_array_equal(X, before)
    assert len(rows) == count + sampler.n_synthetic_ + sampler.n_copied_ - sampler.n_removed_
    for label in set(y):
        assert (rows[labels == label] >= X[y == label].min(axis=0)).all()
        assert (rows[labels == label] <= X[y == label].max(axis=0)).all()


@pytest.mark.parametrize("sizes", [(900, 100), (500, 500), (200, 700, 60), (90, 400, 90, 30, 8, 1)])
@pytest.mark.parametrize("width", [2, 40])
def test_links_are_those_of_imbalanced_learn(sizes, width):
    X, y = blobs(*sizes, gap=0.1, width=width)
    peer = TomekLinks(sampling_strategy="all")
    peer.fit_resample(X, y)
    links = tomek_links(X, y, np.array(sizes))
    assert len(links) > 3
    assert_array_equal(np.sort(links, None), np.setdiff1d(np.arange(len(y)), peer.sample_indices_))


def test_only_the_larger_class_loses_its_end_of_a_link():
    X, y = [[0.0], [1.0], [2.0], [5.0], [5.1], [9.0]], [0, 0, 0, 0, 1, 1]
    assert SMOTETomek(0).fit_resample(X, y) == (X[:3] + X[4:], [0, 0, 0, 1, 1])


def test_seeds_take_turns_and_partners_are_their_neighbours():
    space, y = np.array([[0.0], [1.0], [10.0], [11.0], [0.5]]), np.array([1, 1, 1, 1, 0])
    seeds, partners = pick_parents(space, y, np.array([0, 9]), 1, np.random.default_rng(0))
    assert sorted(np.bincount(seeds)) == [2, 2, 2, 3]
    assert_array_equal(partners, np.array([1, 0, 3, 2])[seeds])


def test_categories_and_missing_values_come_from_the_nearer_parent():
    X = np.array([[0.0, 1.0, np.nan], [8.0, 2.0, 5.0]])
    gaps, categorical = np.array([[0.25], [0.75]]), np.array([False, True, False])
    grown = extend(X, np.array([0, 0]), np.array([1, 1]), gaps, categorical)
    assert_array_equal(grown, [*X, [2, 1, np.nan], [6, 2, 5]])
