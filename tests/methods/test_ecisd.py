"""ECISD's steps against the paper's formulas, and what the ensemble does on a stream."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imbframe import ECISD
from imbframe.methods.ecisd import PAPER, contributions, member_errors, random_error, undersample
from imbframe.metrics import gmean


def rare_corner(rows, seed=0, feature=0):
    X = np.random.default_rng(seed).normal(size=(rows, 4))
    return X, (X[:, feature] + 0.5 * X[:, 3] > 2.3).astype(int)


@given(st.integers(0, 1000), st.integers(2, 4))
def test_errors_and_contributions_are_the_papers(seed, classes):
    rng = np.random.default_rng(seed)
    proba, y = rng.dirichlet([1] * classes, (5, 40)), rng.integers(classes, size=40)
    scores, weights = np.ascontiguousarray(proba.transpose(0, 2, 1)), rng.random(5)
    per_row, costs = np.full(40, 1 / 40), rng.random((classes, classes))

    squared = ((1 - proba[:, np.arange(40), y]) ** 2).mean(axis=1)
    paid = costs[y, proba.argmax(axis=2)].mean(axis=1)
    np.testing.assert_allclose(member_errors(scores, y, per_row, costs[y] / 40), squared + paid)

    def accuracy(weights):
        return (np.tensordot(weights, proba, 1).argmax(axis=1) == y).mean()

    expected = [accuracy(weights) - accuracy(weights * (np.arange(5) != j)) for j in range(5)]
    np.testing.assert_allclose(contributions(scores, weights, y, per_row), expected, atol=1e-12)


def test_the_error_of_a_random_classifier():
    assert random_error(np.array([0.9, 0.1])) == pytest.approx(0.9 * 0.01 + 0.1 * 0.81)


@pytest.mark.parametrize(
    ("sizes", "kept"), [([990, 10], [200, 10]), ([850, 150], [300, 150]), ([1000], [200])]
)
def test_thinning_cuts_only_the_largest_class(sizes, kept):
    y = np.repeat(np.arange(len(sizes)), sizes)
    assert np.bincount(y[undersample(y, 200, np.random.default_rng(0))]).tolist() == kept


def test_one_tree_is_added_each_chunk_up_to_the_limit():
    model, sizes = ECISD(n_estimators=4, random_state=0), []
    for seed in range(6):
        sizes.append(len(model.partial_fit(*rare_corner(1000, seed)).weights_))
    assert sizes == [1, 2, 3, 4, 4, 4]
    assert model.weights_.sum() == pytest.approx(1)


def test_the_papers_settings_delete_trees_and_answer_by_the_raw_vote():
    model, sizes = ECISD(**PAPER, random_state=0), []
    for seed in range(20):
        sizes.append(len(model.partial_fit(*rare_corner(1000, seed, seed // 5 % 2)).weights_))
    X = rare_corner(1000, 99)[0]
    assert min(np.diff(sizes)) < 0
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


def test_it_finds_a_rare_class_and_recovers_from_an_abrupt_drift():
    model = ECISD(random_state=0).fit(*rare_corner(20_000))
    (X, y), (later, truth) = rare_corner(10_000, 1), rare_corner(10_000, 1, feature=1)
    assert gmean(y, model.predict(X)) > 0.94
    assert gmean(truth, model.predict(later)) < 0.7
    assert gmean(truth, model.partial_fit(*rare_corner(8000, 2, feature=1)).predict(later)) > 0.9


def test_a_long_run_of_chunks_without_a_positive_does_not_erase_them():
    (X, y), (probe, truth) = rare_corner(30_000, 1), rare_corner(10_000, 2)
    model = ECISD(random_state=0).fit(*rare_corner(15_000)).partial_fit(X[y == 0], y[y == 0])
    assert gmean(truth, model.predict(probe)) > 0.9


def test_a_cost_matrix_enters_the_weights_and_the_decision():
    X, y = rare_corner(12_000)
    y = np.where(y ^ (X[:, 2] > 2), "fraud", "ok")
    costs = [{"fraud": {"ok": 1}}, {"fraud": {"ok": 100}}, [[0, 100], [1, 0]]]
    cheap, dear, as_array = (ECISD(cost=cost, random_state=0).fit(X, y) for cost in costs)
    assert (dear.predict(X) == "fraud").sum() > 1.5 * (cheap.predict(X) == "fraud").sum()
    assert not np.allclose(cheap.weights_, dear.weights_)
    np.testing.assert_array_equal(dear.predict_proba(X), as_array.predict_proba(X))


def test_a_dataframe_may_hold_text_and_gaps():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"country": rng.choice(["DE", "FR", None], 4000), "amount": rng.random(4000)}
    )
    y = np.where((frame.country == "FR") & (frame.amount > 0.8), "fraud", "ok")
    frame.loc[::10, "amount"] = np.nan
    assert gmean(y, ECISD(random_state=0).fit(frame, y).predict(frame)) > 0.9
