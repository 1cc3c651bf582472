"""The decision stage, on scores whose true probabilities are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.special import expit, softmax

from imbframe.methods.decision import Budget, Cost, Decision, Threshold
from imbframe.methods.decision.drift import DriftDetector, misranks
from imbframe.metrics import auc, gmean

LABELS = ["ok", "fraud"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def chunk(rng, share=0.05, gap=2.0, slope=1.0, offset=0.0, rows=1000):
    """Scores, classes and true probabilities, for two unit Gaussians `gap` apart.

    With a slope of 1 and no offset, the scores are right for equally common classes.
    """
    y = (rng.random(rows) < share).astype(np.int64)
    log_ratio = 2.0 * (rng.normal(size=rows) + gap * (y - 0.5))
    score = expit(slope * log_ratio + offset)
    return np.column_stack([1 - score, score]), y, expit(log_ratio + np.log(share / (1 - share)))


def taught(rng, policy="gmean", chunks=20, **kind):
    decision = Decision(policy)
    for k in range(chunks):
        decision.learn(*chunk(rng, **kind)[:2], LABELS, in_sample=k == 0)
    return decision


@pytest.mark.parametrize(("slope", "offset"), [(1, 0), (1, -3), (2, 2), (0.3, 0)])
def test_distorted_scores_become_the_true_probabilities(rng, slope, offset):
    decision = taught(rng, slope=slope, offset=offset)
    scores, y, truth = chunk(rng, slope=slope, offset=offset, rows=50_000)
    proba, answers, _ = decision.decide(scores)
    assert np.abs(proba[:, 1] - truth).mean() < 0.01
    assert gmean(y, answers) == pytest.approx(0.841, abs=0.012)  # Φ(1), the best there is


def test_the_first_chunk_alone_corrects_scores_at_the_natural_shares(rng):
    offset = np.log(0.05 / 0.95)
    scores, y, _ = chunk(rng, offset=offset, rows=50_000)
    proba, answers, _ = taught(rng, chunks=1, offset=offset).decide(scores)
    assert proba[:, 1].mean() == pytest.approx(0.05, rel=0.3)
    assert gmean(y, answers) > 0.82


def test_one_positive_in_a_thousand(rng):
    scores, y, _ = chunk(rng, share=0.001, slope=1.5, rows=300_000)
    decision = taught(rng, chunks=200, share=0.001, slope=1.5)
    proba, answers, _ = decision.decide(scores)
    assert proba[:, 1].mean() == pytest.approx(0.001, rel=0.35)
    assert gmean(y, answers) > 0.8
    assert decision.drifts == 0


def test_several_classes_and_one_that_appears_late(rng):
    decision = Decision()
    for k in range(30):
        shares = np.array([0.9, 0.1, 0.0] if k < 10 else [0.85, 0.1, 0.05])
        y = rng.choice(3, 1000, p=shares)
        log_ratios = 2 * (rng.normal(size=(1000, 3)) + 2 * np.eye(3)[y])
        scores = softmax(2 * log_ratios[:, : 2 if k <= 10 else 3], axis=1)
        decision.learn(scores, y, [0, 1] if k < 10 else [0, 1, 2])
    truth = softmax(log_ratios + np.log(shares), axis=1)
    assert np.abs(decision.decide(scores)[0] - truth).mean() < 0.01


def test_scores_that_say_nothing_become_the_share_and_keep_their_order(rng):
    scores, y, _ = chunk(rng, gap=0)
    proba = taught(rng, gap=0).decide(scores)[0][:, 1]
    assert_allclose(proba, 0.05, atol=0.03)
    assert auc(y, proba) == auc(y, scores)


def test_raw_leaves_the_scores_alone(rng):
    scores = chunk(rng)[0]
    proba, answers, _ = taught(rng, "raw").decide(scores)
    assert_array_equal(proba, scores)
    assert_array_equal(answers, scores[:, 1] > 0.5)


@pytest.mark.parametrize(
    ("policy", "limit"),
    [
        (Threshold(0.3), 0.3),
        (Cost({"fraud": {"ok": 9}}), 0.1),
        (Cost([[0, 4], [1, 0]]), 0.2),  # over the sorted classes: fraud, ok
    ],
)
def test_a_threshold_or_a_cost_flags_from_a_probability_on(rng, policy, limit):
    proba, answers, _ = taught(rng, policy).decide(chunk(rng)[0])
    assert answers.any()
    assert_array_equal(answers, proba[:, 1] >= limit)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Budget(1.5), "share"),
        (lambda: Threshold(-0.1), "probability"),
        (lambda: Cost([[0, 1]]), "square"),
        (lambda: Cost({"a": {"b": -1}}), "negative"),
        (lambda: Cost([[0, 1], [1, 0]]).over("abc"), "enlarge"),
    ],
)
def test_a_policy_that_makes_no_sense_is_refused(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make()


@pytest.mark.parametrize("shape", ["smooth", "two values", "all tied", "rising"])
def test_a_budget_is_spent_but_never_exceeded(rng, shape):
    decision, credit, flags, truths = Decision(Budget(0.01)), 0.0, [], []
    for k in range(31):
        scores, y, _ = chunk(rng, offset=0.2 * k * (shape == "rising"))
        scores = {"two values": scores.round(), "all tied": scores * 0 + 0.5}.get(shape, scores)
        if k:
            _, answers, credit = decision.decide(scores, credit)
            flags, truths = [*flags, *answers], [*truths, *y]
        decision.learn(scores, y, LABELS, in_sample=k == 0)
    assert (np.cumsum(flags) <= 0.01 * np.arange(1, 30_001) + 1e-9).all()
    assert sum(flags) > 240
    if shape == "smooth":
        assert np.average(truths, weights=flags) > 0.7


def test_a_budget_flags_the_same_rows_in_any_batches(rng):
    decision, scores = taught(rng, Budget(0.02)), chunk(rng)[0]
    credit, answers = 0.0, []
    for part in np.split(scores, [1, 8, 400]):
        _, own, credit = decision.decide(part, credit)
        answers += own.tolist()
    assert_array_equal(answers, decision.decide(scores)[1])


def test_a_batch_without_credit_has_a_budget_of_its_own(rng):
    decision, scores = taught(rng, Budget(0.02)), chunk(rng, offset=3)[0]
    flagged = np.flatnonzero(decision.decide(scores, None)[1])
    assert set(flagged) == set(np.argsort(scores[:, 0])[:20])
    assert [decision.decide(np.array([[p, 1 - p]]), None)[1][0] for p in (1e-4, 0.9)] == [1, 0]


def test_the_mean_misrank_is_one_minus_auc(rng):
    scores, y, _ = chunk(rng)
    scores = scores[:, 1].round(1)
    assert misranks(scores, y == 1).mean() == pytest.approx(1 - auc(y, scores))


@pytest.mark.parametrize("gap", [0.0, 1.0, 4.0])
def test_a_steady_stream_raises_no_alarm_even_as_its_scores_shift(rng, gap):
    decision = Decision()
    for _ in range(100):
        decision.learn(*chunk(rng, gap=gap, offset=rng.normal(0, 2))[:2], LABELS)
    assert decision.drifts == 0


def test_a_drift_is_found_within_its_chunk_and_placed(rng):
    detector = DriftDetector()
    assert not any(detector.learn(*chunk(rng, 0.1, gap=3)[:2]) for _ in range(5))
    before, after = chunk(rng, 0.1, gap=3, rows=600), chunk(rng, 0.1, gap=0, rows=400)
    drift = detector.learn(np.vstack([before[0], after[0]]), np.append(before[1], after[1]))
    assert drift.code == 1
    assert drift.onset == pytest.approx(600, abs=50)


def test_a_lost_concept_counts_as_one_drift(rng):
    decision = taught(rng, gap=3)
    for gap in (0, 0, 1, 3, 3):
        decision.learn(*chunk(rng, gap=gap)[:2], LABELS)
    assert decision.drifts == 1


def test_swapped_shares_count_as_one_drift_and_are_followed_at_once(rng):
    decision = taught(rng)
    for share in (0.5, 0.95):
        decision.learn(*chunk(rng, share)[:2], LABELS)
    assert decision.decide(chunk(rng, 0.95)[0])[0][:, 1].mean() == pytest.approx(0.95, abs=0.05)
    for _ in range(5):
        decision.learn(*chunk(rng, 0.95)[:2], LABELS)
    assert decision.drifts == 1


def test_a_restored_decision_continues_alike(rng):
    original, restored = taught(rng, Budget(0.01), slope=2), Decision(Budget(0.01))
    restored.set_state(original.get_state())
    for gap in (2, 0, 2):
        scores, y, _ = chunk(rng, gap=gap)
        assert_equal(restored.decide(scores), original.decide(scores))
        for decision in (original, restored):
            decision.learn(scores, y, LABELS)
    assert_equal(restored.get_state(), original.get_state())


def test_a_budget_goes_to_a_burst_of_sure_rows_and_not_to_the_calm_before_it(rng):
    """Positives are 0.8% of all rows, but come together: 80 in every tenth chunk."""
    decision, tokens, flags, truths = Decision(Budget(0.01)), 0.0, [], []
    for k in range(150):
        y = (rng.random(1000) < (0.08 if k % 10 == 0 else 0)).astype(np.int64)
        p = 1 / (1 + np.exp(4 - 8 * y - rng.normal(size=1000)))
        scores = np.column_stack([1 - p, p])
        if k:
            _, answers, tokens = decision.decide(scores, tokens)
            flags, truths = [*flags, *answers], [*truths, *y]
        decision.learn(scores, y, LABELS, in_sample=k == 0)
    assert np.average(flags[50_000:], weights=truths[50_000:]) > 0.95
    assert (np.cumsum(flags) <= 0.01 * np.arange(1, len(flags) + 1) + 1e-9).all()
