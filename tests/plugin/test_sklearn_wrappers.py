"""The scikit-learn estimators that are built in under short names."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from imbframe.metrics import auc
from imbframe.plugin.conformance.subject import make_rows
from imbframe.plugin.registry import Registry
from tests.support.records import answer, make_engine, stream


def make(name, **parameters):
    component = Registry(installed=False).find(name).component
    return component.build(name, parameters, {"random_state": 0})


@pytest.mark.parametrize(
    "model",
    [
        "tree",
        "random-forest",
        "gradient-boosting",
        "mlp",
        "smote-tomek+svm",
        "pca+knn",
        "anova+logreg",
        "adwebdo+svm-rfe+logreg",
    ],
)
def test_a_scikit_learn_model_learns_records_with_categories(model):
    records = stream(599, share=0.25)
    answers = answer(make_engine(model=[model], chunk=300), records)[300:]
    truth = [record["label"] for record in records[300:]]
    assert auc(truth, [each["probabilities"]["1"] for each in answers]) > 0.75


def test_the_svms_scores_rank_rows_as_its_margins_do():
    X, y = make_rows(60, 1)
    scores, margins = make("svm").fit(X, y).predict_proba(X), SVC().fit(X, y).decision_function(X)
    assert np.argsort(scores[:, 1]).tolist() == np.argsort(margins).tolist()


def test_knn_is_scikit_learns_until_it_runs_out_of_rows():
    X, y = make_rows(30, 10)
    expected = KNeighborsClassifier().fit(X, y).predict_proba(X + 1)
    assert np.array_equal(make("knn").fit(X, y).predict_proba(X + 1), expected)
    # Each of two rows counts three times: three of the nearer, two of the other.
    assert make("knn").fit([[0], [9]], [0, 1]).predict_proba([[1]]).tolist() == [[0.6, 0.4]]


@pytest.mark.parametrize("name", ["anova", "svm-rfe"])
def test_a_selector_keeps_the_half_that_tells_the_classes_apart(name):
    X, y = make_rows(150, 50, width=2)
    X = np.hstack([np.random.default_rng(0).normal(size=X.shape), X])
    assert make(name).fit(X, y).get_support().tolist() == [False, False, True, True]
