"""The IDESF ensemble, as a user meets it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine, make_classification
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from imbframe import IDESF
from imbframe.metrics import aucarea, gmean


def small(estimator=None, **settings):
    return IDESF(estimator, 4, **{"n_particles": 4, "max_iter": 2, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def split():
    """X, X_test, y, y_test, with classes of 88%, 8% and 4%."""
    X, y = make_classification(
        3000,
        8,
        n_informative=4,
        n_classes=3,
        n_clusters_per_class=1,
        weights=[0.88, 0.08],
        random_state=0,
    )
    return train_test_split(X, y, train_size=600, stratify=y, random_state=0)


def expected_failures(estimator):
    if estimator.decision_rule == "sum":
        return {}
    return {"check_classifiers_train": "predict weighs the classes, so it is not the plain argmax"}


@parametrize_with_checks(
    [small(), small(decision_rule="sum")], expected_failed_checks=expected_failures
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_beats_a_single_tree_on_imbalanced_classes(split):
    X, X_test, y, y_test = split
    ours, tree = IDESF(random_state=0).fit(X, y), DecisionTreeClassifier(random_state=0).fit(X, y)
    assert aucarea(y_test, ours.predict_proba(X_test)) > aucarea(y_test, tree.predict_proba(X_test))
    assert gmean(y_test, ours.predict(X_test)) > gmean(y_test, tree.predict(X_test))


def test_it_takes_data_frames_and_string_labels():
    X, codes = load_wine(return_X_y=True, as_frame=True)
    y = pd.Series(np.array(["barolo", "grignolino", "barbera"])[codes], dtype="category")
    model = small().fit(X[::2], y[::2])
    assert model.classes_.tolist() == ["barbera", "barolo", "grignolino"]
    assert model.score(X[1::2], y[1::2]) > 0.85
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X[X.columns[::-1]])


@pytest.mark.parametrize("base", [None, LogisticRegression()])
def test_a_member_ignores_the_features_that_it_did_not_select(split, base):
    X, X_test, y, _ = split
    model = small(base, threshold=0.5).fit(X, y)
    assert not model.supports_.all()
    for member, support in zip(model.estimators_, model.supports_, strict=True):
        blanked = np.where(support, X_test, 99.0)
        np.testing.assert_array_equal(member.predict_proba(blanked), member.predict_proba(X_test))


def test_the_search_improves_on_using_every_feature(split):
    X, _, y, _ = split
    searched, unsearched = small(n_particles=20, max_iter=10).fit(X, y), small(max_iter=0).fit(X, y)
    assert unsearched.supports_.all()
    assert (searched.fitness_ >= unsearched.fitness_).all()
    assert searched.fitness_.mean() > unsearched.fitness_.mean()


def test_among_hundreds_of_features_each_member_searches_the_few_that_matter():
    X = np.random.default_rng(0).normal(size=(600, 300))
    y = X[:, 70] + X[:, 200] > 1.5
    shortlists = small(search_features=5, max_iter=0).fit(X, y).supports_
    assert shortlists.sum(axis=1).tolist() == [5] * 4
    assert shortlists[:, [70, 200]].all()
    assert small(search_features=None, max_iter=0).fit(X, y).supports_.all()


def test_fitness_is_not_measured_on_rows_that_the_member_learned():
    rng = np.random.default_rng(0)
    model = small().fit(rng.normal(size=(600, 4)), rng.random(600) < 0.3)
    assert model.fitness_.max() < 0.4  # chance is 0.5²


@pytest.mark.parametrize(
    "base",
    [
        LogisticRegression(),
        RidgeClassifier(),
        make_pipeline(StandardScaler(), ExtraTreeClassifier()),
    ],
)
def test_any_classifier_can_be_the_base_and_is_seeded(split, base):
    X, X_test, y, y_test = split
    first, second = (small(base).fit(X, y).predict_proba(X_test) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first.sum(axis=1), 1)
    assert aucarea(y_test, first) > 0.6
    assert not hasattr(base, "classes_")


def test_the_seed_decides_the_result_and_the_threads_do_not(split):
    X, X_test, y, _ = split
    one, three, reseeded = (
        small(**settings).fit(X, y).predict_proba(X_test)
        for settings in ({}, {"n_jobs": 3}, {"random_state": 1})
    )
    np.testing.assert_array_equal(one, three)
    assert (one != reseeded).any()


def test_units_do_not_matter(split):
    X, X_test, y, _ = split
    units = 2.0 ** np.array([40, 0, -40, 10, 0, -10, 900, -900])
    np.testing.assert_array_equal(
        small().fit(X * units, y).predict_proba(X_test * units),
        small().fit(X, y).predict_proba(X_test),
    )


def test_a_pickle_answers_alike_and_holds_no_training_rows():
    X, y = make_classification(1000, 500, weights=[0.9], class_sep=2, random_state=0)
    model = small().fit(X, y)
    stored = pickle.dumps(model)
    assert len(stored) < X.nbytes / 100
    np.testing.assert_array_equal(pickle.loads(stored).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("base", [None, LogisticRegression()])
@pytest.mark.parametrize("rows", [1, 20])
def test_one_class_is_always_predicted(base, rows):
    model = small(base).fit(np.arange(rows)[:, None], ["ok"] * rows)
    assert model.predict([[3], [99]]).tolist() == ["ok", "ok"]
    assert model.predict_proba([[3]]).tolist() == [[1]]


@pytest.mark.parametrize("base", [None, LogisticRegression()])
def test_every_member_learns_a_lone_minority_row(base):
    model = small(base).fit([[v] for v in (*range(20), 50)], [0] * 20 + [1])
    np.testing.assert_allclose(model.predict_proba([[0], [50]]), np.eye(2), atol=0.01)


def test_it_can_be_tuned_in_a_pipeline(split):
    X, _, y, _ = split
    grid = {"idesf__min_samples_split": [2, 10_000]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), small()), grid, cv=2, scoring="balanced_accuracy"
    )
    assert search.fit(X, y).best_params_ == {"idesf__min_samples_split": 2}


@pytest.mark.parametrize(
    ("settings", "X", "y", "cause"),
    [
        ({}, [[0], [np.nan]], [0, 1], "NaN"),
        ({}, [[0], [np.inf]], [0, 1], "infinity"),
        ({}, [[0], ["DE"]], [0, 1], "DE"),
        ({}, [[0], [1]], [0, 1, 1], "inconsistent numbers of samples"),
        ({}, [[0], [1]], [0.5, 1.5], "continuous"),
        ({}, [[0], [1]], ["a", None], "missing labels"),
        ({"threshold": 1}, [[0], [1]], [0, 1], "threshold"),
        ({"search_rows": "all"}, [[0], [1]], [0, 1], "search_rows"),
        ({"decision_rule": "vote"}, [[0], [1]], [0, 1], "decision_rule"),
        ({"decision_rule": None}, [[0], [1]], [0, 1], "decision_rule"),
        ({"n_jobs": 0}, [[0], [1]], [0, 1], "n_jobs"),
        ({"estimator": "tree"}, [[0], [1]], [0, 1], "estimator"),
        ({"estimator": LinearRegression()}, [[0], [1]], [0, 1], "regressor"),
    ],
)
def test_bad_input_is_a_value_error_that_names_the_cause(settings, X, y, cause):
    with pytest.raises(ValueError, match=cause):
        small(**settings).fit(X, y)
