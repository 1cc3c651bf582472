"""How a blend weighs its members, takes other people's, and recovers from drift."""

from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from imbframe import Blend
from imbframe.methods.linear import WindowLogistic
from imbframe.methods.trees import WindowBoosting
from imbframe.metrics import auc, gmean


class Bayes(GaussianNB):
    """A plugin's stream learner, which takes only finite numbers and does not rebalance."""

    def partial_fit(self, X, y):
        return super().partial_fit(X, y, classes=np.unique(y) if not self.get_state() else None)

    def get_state(self):
        return deepcopy({name: value for name, value in vars(self).items() if name.endswith("_")})

    def set_state(self, state):
        vars(self).update(deepcopy(state))


class Liar:
    """Not even an estimator. It is sure of itself, at random, and sometimes answers NaN."""

    def partial_fit(self, X, y):
        self.classes_ = np.unique(y)

    def predict_proba(self, X):
        guess = np.where(X[:, 0] > 2, np.nan, np.sin(1e4 * X[:, 0]) > 0)
        return np.column_stack([guess, 1 - guess])

    def get_state(self):
        return {}

    def set_state(self, state):
        pass


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def prequential(model, X, y):
    """The last class's probability and the answer for each row; zeros for the first chunk."""
    proba, answers = np.zeros(len(y)), np.zeros_like(y)
    for rows in np.split(np.arange(len(y)), len(y) // model.chunk_size):
        if rows[0]:
            proba[rows], answers[rows] = model.predict_proba(X[rows])[:, -1], model.predict(X[rows])
        model.partial_fit(X[rows], y[rows])
    return proba, answers


@pytest.mark.parametrize("best", ["window_logistic", "window_boosting"])
def test_the_member_that_suits_the_stream_leads_and_the_blend_keeps_up(rng, best):
    X = rng.normal(size=(10_000, 15))
    y = X.sum(axis=1) > 6 if best == "window_logistic" else X[:, 0] ** 2 + X[:, 1] ** 2 > 5.5
    members = [WindowLogistic(random_state=0), WindowBoosting(random_state=0)]
    blend = Blend(members, random_state=0)
    ours, *theirs = (gmean(y[3000:], prequential(m, X, y)[1][3000:]) for m in [blend, *members])
    assert blend.member_weights_[best] > 0.7
    assert sum(blend.member_weights_.values()) == pytest.approx(1)
    assert ours > max(theirs) - 0.01


def test_a_plugins_member_gets_finite_rows_and_a_useless_one_no_weight(rng):
    X = np.column_stack([rng.normal(size=(12_000, 3)), rng.integers(0, 3, 12_000)])
    y = rng.random(12_000) < 0.05
    X[y, :3] += 1.5
    X[::50, 2] = np.nan
    members = {"bayes": Bayes(var_smoothing=0.01), "liar": Liar()}
    blend = Blend(members, categorical=[3], random_state=0)
    answers = prequential(blend, X, y)[1]
    assert blend.member_weights_["liar"] < 0.05
    assert gmean(y[3000:], answers[3000:]) > 0.88  # the best possible is 0.90
    assert not hasattr(members["bayes"], "classes_")


def test_a_member_that_takes_categories_and_gaps_gets_the_rows_as_they_are():
    seen = []

    class Tolerant(Liar, BaseEstimator):
        def __init__(self, categorical=None):
            self.categorical = categorical

        def partial_fit(self, X, y):
            seen.extend([X, y, self.categorical])
            super().partial_fit(X, y)

        def __sklearn_tags__(self):
            tags = super().__sklearn_tags__()
            tags.input_tags.allow_nan = tags.input_tags.categorical = True
            return tags

    X = np.array([[np.nan, 7.0], [1.0, 9.0]])
    Blend([Tolerant()], categorical=[1]).fit(X, ["b", "a"])
    np.testing.assert_equal(seen, [X, ["b", "a"], [1]])


def test_a_plugins_member_is_saved_and_restored_with_the_blend(rng):
    X = rng.normal(size=(5000, 3))
    y = np.where(np.arange(5000) < 3200, X[:, 0], -X[:, 0]) > 1
    blend = Blend([Bayes(), WindowLogistic()], random_state=0).partial_fit(X[:4000], y[:4000])
    restored = clone(blend).set_state(blend.get_state())
    for model in (blend, restored):
        model.partial_fit(X[4000:], y[4000:])
    assert_array_equal(restored.predict_proba(X), blend.predict_proba(X))


def test_members_of_one_class_get_distinct_names():
    blend = Blend([WindowLogistic(), WindowLogistic(C=0.1)]).fit([[0], [1]], [0, 1])
    assert blend.member_weights_ == {"window_logistic": 0.5, "window_logistic_2": 0.5}


@pytest.mark.parametrize(
    ("members", "complaint"),
    [([], "empty"), ([LogisticRegression()], "no partial_fit"), (["ecisd"], "not a stream")],
)
def test_members_that_are_no_stream_learners_are_refused(members, complaint):
    with pytest.raises(ValueError, match=complaint):
        Blend(members).fit([[0], [1]], [0, 1])


def test_the_state_of_other_members_is_refused():
    state = Blend([WindowLogistic()]).fit([[0], [1]], [0, 1]).get_state()
    with pytest.raises(ValueError, match="the state is of members"):
        Blend([WindowBoosting()]).set_state(state)


@pytest.mark.parametrize("chunk", [250, 1000, 4000])
def test_it_recovers_by_the_chunk_after_an_abrupt_drift(rng, chunk):
    X = rng.normal(size=(16_000, 5))
    y = np.where(np.arange(16_000) < 11_550, X[:, 0], -X[:, 0]) > 1.3
    answers = prequential(Blend(chunk_size=chunk, random_state=0), X, y)[1]
    assert gmean(y[12_000:13_000], answers[12_000:13_000]) > 0.93


def test_a_concept_that_returns_is_recalled_and_not_learned_again():
    """In the median, since about one stream in five is not recognised within 300 rows."""
    concept, areas = np.digitize(np.arange(19_000), [10_700, 17_700]) % 2, []
    for seed in range(3):
        X = np.random.default_rng(seed).normal(size=(19_000, 12))
        y = np.where(concept, X[:, 3] + X[:, 4] > 2.2, X[:, 0] * X[:, 1] > 1.3)
        scores = (prequential(Blend(n_concepts=n, random_state=0), X, y)[0] for n in (3, 0))
        areas.append([auc(y[18_000:], own[18_000:]) for own in scores])
    kept, forgotten = np.median(areas, axis=0)
    assert kept > 0.98
    assert 1 - kept < (1 - forgotten) / 2


def test_a_bad_chunk_of_labels_is_soon_got_over(rng):
    X = rng.normal(size=(12_000, 5))
    y = X[:, 0] * X[:, 1] > 1
    y[8000:9000] = rng.permutation(y[8000:9000])
    answers = prequential(Blend(random_state=0), X, y)[1]
    assert gmean(y[10_000:], answers[10_000:]) > gmean(y[6000:8000], answers[6000:8000]) - 0.02


def test_a_time_stamp_is_not_mistaken_for_a_sign_of_a_rare_class(rng):
    y = rng.random(60_000) < 0.002
    X = np.column_stack([rng.normal(size=60_000) + 2 * y, np.arange(60_000)])
    model = Blend([WindowBoosting()], policy="raw", random_state=0).fit(X, y)
    early, late = (
        model.predict_proba(np.column_stack([X[:500, 0], start + np.arange(500) * 20]))[:, 1].mean()
        for start in (10_000, 50_000)
    )
    assert 0.5 < late / early < 2


def test_nothing_leaks_from_labels_to_scores(rng):
    X, y = rng.normal(size=(30_000, 5)), rng.random(30_000) < 0.05
    proba = prequential(Blend(random_state=0), X, y)[0]
    assert auc(y[1000:], proba[1000:]) == pytest.approx(0.5, abs=0.02)
