"""IDESF's decision rules: the paper's sum rule, and the balanced default."""

import numpy as np
import pytest
from imblearn.metrics import geometric_mean_score
from imblearn.over_sampling import SMOTE
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from imbframe import IDESF
from imbframe.methods.idesf.decision import balanced_weights


def quick(estimator=None, **settings):
    return IDESF(estimator, **{"n_particles": 4, "max_iter": 2, "random_state": 0} | settings)


class FixedVotes(ClassifierMixin, BaseEstimator):
    """Gives 0.8 and 0.2 to a row whose feature is positive, and else 0.7 and 0.3."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.where(X[:, :1] > 0, [0.8, 0.2], [0.7, 0.3])

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


class Recogniser(FixedVotes):
    """Votes for the second class on the rows that it was fitted on, and else for the first."""

    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return super().fit(X, y)

    def predict_proba(self, X):
        return np.eye(2)[np.isin(X[:, 0], self.seen_).astype(int)]


@pytest.fixture(scope="module", params=[[0.96], [0.9, 0.06]], ids=["two classes", "three classes"])
def overlapping(request):
    """X, y, X_test, y_test, with a rarest class of 4% that overlaps the others."""
    X, y = make_classification(
        6000,
        6,
        n_informative=4,
        n_classes=len(request.param) + 1,
        weights=request.param,
        class_sep=0.8,
        random_state=0,
    )
    return X[:600], y[:600], X[600:], y[600:]


@pytest.mark.parametrize(
    ("votes", "n_rows", "weights"),
    [
        ([50, 50], 10, [1, 1]),
        ([160, 30, 10], 20, [23 / 51, 23 / 12, 23 / 6]),  # 16 + 1, 3 + 1 and 1 + 1 rows; mean 23/3
        ([40, 0], 8, [5 / 9, 5]),  # 8 + 1 and 0 + 1 rows
        ([0, 0], 2, [1, 1]),
    ],
)
def test_a_weight_is_inverse_to_the_smoothed_share_of_votes(votes, n_rows, weights):
    np.testing.assert_allclose(balanced_weights(np.array(votes, dtype=float), n_rows), weights)


def test_a_class_is_predicted_where_it_gets_more_than_its_usual_votes():
    X, y = np.arange(1, 101)[:, None], ["common"] * 90 + ["rare"] * 10
    model = quick(FixedVotes()).fit(X, y)
    np.testing.assert_allclose(model.decision_weights_, [51 / 81, 51 / 21])  # 80 + 1, 20 + 1 rows
    assert model.predict([[5], [-5]]).tolist() == ["common", "rare"]
    paper = quick(FixedVotes(), decision_rule="sum").fit(X, y)
    assert paper.predict([[5], [-5]]).tolist() == ["common", "common"]


def test_the_weights_come_from_out_of_bag_rows_alone():
    X = np.random.default_rng(0).normal(size=(100, 1))
    model = quick(Recogniser()).fit(X, np.arange(100) < 10)
    np.testing.assert_allclose(model.decision_weights_, [51 / 101, 51])  # 100 + 1, 0 + 1 rows


def test_the_default_has_a_higher_gmean_than_the_sum_rule_and_smote_with_a_tree(overlapping):
    X, y, X_test, y_test = overlapping
    tree = DecisionTreeClassifier(random_state=0).fit(*SMOTE(random_state=0).fit_resample(X, y))
    ours, *rivals = (
        geometric_mean_score(y_test, model.predict(X_test))
        for model in (quick().fit(X, y), quick(decision_rule="sum").fit(X, y), tree)
    )
    assert ours > max(rivals) + 0.05


def test_the_sum_rule_is_the_argmax_of_the_same_probabilities(overlapping):
    X, y, X_test, _ = overlapping
    default, paper = quick().fit(X, y), quick(decision_rule="sum").fit(X, y)
    np.testing.assert_array_equal(default.predict_proba(X_test), paper.predict_proba(X_test))
    np.testing.assert_array_equal(paper.predict(X_test), paper.predict_proba(X_test).argmax(axis=1))


def test_threads_do_not_change_the_weights(overlapping):
    X, y, _, _ = overlapping
    one, three = (quick(n_jobs=n, min_samples_split=20).fit(X, y) for n in (1, 3))
    np.testing.assert_array_equal(one.decision_weights_, three.decision_weights_)


@pytest.mark.parametrize("base", [None, LogisticRegression()])
def test_without_out_of_bag_rows_the_classes_weigh_alike(base):
    model = quick(base).fit([[0], [1]], ["a", "b"])
    assert model.decision_weights_.tolist() == [1, 1]
    assert model.predict([[0], [1]]).tolist() == ["a", "b"]


def test_a_lone_row_is_found_and_does_not_take_over():
    model = quick().fit([[v] for v in (*range(200), 500)], [0] * 200 + [1])
    assert model.predict([[0], [199], [500]]).tolist() == [0, 0, 1]
