import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from imbframe.metrics import auc, aucarea, gmean


def test_one_class_in_the_truth_leaves_every_metric_undefined():
    assert math.isnan(gmean([0, 0, 0], [0, 0, 0]))
    assert math.isnan(auc([0, 0, 0], [0.1, 0.2, 0.3]))
    assert math.isnan(aucarea([0, 0, 0], [[0.9, 0.1]] * 3))
    assert math.isnan(gmean([], []))


@pytest.mark.parametrize(
    ("truth", "said", "expected"),
    [
        ([0, 0, 0, 1], [0, 0, 1, 1], 0.816),
        ([0, 0, 1, 1], [0, 2, 1, 1], 0.707),
        (["a", "a", "b"], ["a", "a", "a"], 0),
        ([True, False], [1.0, 0.0], 1),
    ],
)
def test_gmean_is_over_the_classes_of_the_truth(truth, said, expected):
    assert gmean(truth, said) == pytest.approx(expected, abs=5e-4)


@given(st.integers(2, 5), st.integers(0, 1000))
def test_auc_and_aucarea_agree_with_scikit_learn_even_with_ties(classes, seed):
    rng = np.random.default_rng(seed)
    truth = np.concatenate([np.arange(classes), rng.integers(classes, size=40)])
    proba = rng.integers(1, 4, (len(truth), classes))
    proba = proba / proba.sum(axis=1, keepdims=True)
    pairs = []
    for pair in combinations(range(classes), 2):
        rows = np.isin(truth, pair)
        pairs.append(np.mean([roc_auc_score(truth[rows] == c, proba[rows, c]) for c in pair]))

    assert auc(truth, proba) == pytest.approx(np.mean(pairs))
    assert aucarea(truth, proba) == pytest.approx(np.mean(pairs * np.roll(pairs, 1)))


def test_labels_name_the_columns_when_a_class_is_absent():
    proba = [[0.1, 0.0, 0.9], [0.8, 0.1, 0.1]]
    assert auc(["a", "c"], proba, labels=["c", "b", "a"]) == 1
    with pytest.raises(ValueError, match="pass the class of each column as `labels`"):
        auc(["a", "c"], proba)


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (gmean, ([0, 1], [0]), "2 rows but y_pred has 1"),
        (gmean, ([0, 1], ["0", "1"]), "text and the other numbers"),
        (auc, ([0, 1], [0.5, np.nan]), "NaN"),
    ],
)
def test_bad_input_is_named(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric(*arguments)


@pytest.mark.parametrize(
    ("truth", "predicted", "cause"),
    [
        ([0, 0, 1, 1], [0.1, 0.2, 0.8, 0.9], "y_pred holds 0.*score"),
        ([0, 0, 1, np.nan], [0, 0, 1, 1], "y_true holds nan"),
        (["a", "b", np.nan], ["a", "b", "a"], "y_true holds nan"),
        (["a", "b"], ["a", None], "y_pred holds None"),
        (np.eye(3), np.eye(3), "y_true has the shape"),
    ],
)
def test_gmean_refuses_what_is_not_one_class_a_row(truth, predicted, cause):
    with pytest.raises(ValueError, match=cause):
        gmean(truth, predicted)


def test_whole_floats_and_a_column_vector_are_classes():
    assert gmean([[0], [0], [1], [1]], [0.0, 1.0, 1.0, 1.0]) == pytest.approx(0.5**0.5)
