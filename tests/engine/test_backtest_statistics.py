"""Reviews at a capacity, and the coverage of the confidence intervals."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.metrics import average_precision_score, roc_auc_score

from imbframe.engine.evaluation import bootstrap
from imbframe.engine.evaluation.bootstrap import BLOCKS
from imbframe.engine.evaluation.capacity import Capacity, TopK

DAY, MONDAY = 86_400, 1_704_067_200  # 1 January 2024


def catch(capacity, days, scores, positives, keys=None, size=100):
    queue = TopK(Capacity.parse(capacity), by_entity=keys is not None)
    columns = [MONDAY + DAY * np.array(days), keys or scores, scores, positives, positives]
    for rows in np.split(np.array(columns, float).T, range(size, len(days), size)):
        queue.add(*rows.T[:3], np.zeros(len(rows), int), rows[:, 3:] * [1, 10])
    found = queue.result()
    return [
        own.sum() for own in (found.flagged, found.caught, found.amount_caught, found.positives)
    ]


@pytest.mark.parametrize("size", [1, 2, 100])
def test_rows_that_tie_share_the_last_reviews(size):
    # One review goes to the 9, and one to the four 5s, of which one is positive. Then a quiet day.
    scores, positives = [5, 1, 5, 9, 2, 5, 5, 0], [1, 1, 0, 1, 0, 0, 0, 1]
    assert catch("2/day", [0] * 7 + [1], scores, positives, size=size) == [3, 2.25, 22.5, 4]


@pytest.mark.parametrize("size", [1, 100])
def test_an_entity_has_its_highest_score_and_any_of_its_positives(size):
    # Card 1 is reviewed for a row that is fine, and its two frauds are found. One has no card.
    keys, scores, positives = [1, 2, 1, 1, np.nan], [1, 5, 9, 2, 99], [1, 1, 0, 1, 1]
    assert catch("1/day", [0] * 5, scores, positives, keys, size) == [1, 1, 20, 2]


def test_a_week_starts_on_monday():
    assert catch("1/week", [-0.01, 0, 6.99, 7], [1, 2, 3, 4], [1, 1, 0, 1]) == [3, 2, 20, 3]


def simulated(rng, rows, burst):
    """Labels and two models' scores. Positives and the models' skill last about `burst` rows."""
    memory = 1 - 1 / burst
    slow = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(3, rows + 500)))[
        :, 500:
    ]
    truth = (slow[0] > norm.isf(0.1)).astype(int)
    return truth, rng.normal(size=(2, rows)) * 0.7 + truth * ([[2.0], [1.6]] + 0.7 * slow[1:])


def estimates(truth, score, blocks):
    has_rare, proba = np.bincount(blocks, truth, BLOCKS) > 0, np.column_stack([-score, score])
    caught, alerts = (np.bincount(blocks, own, BLOCKS) for own in (truth * (score > 1), score > 1))
    return (
        *bootstrap.estimate_ranking(truth, proba, np.ones(len(truth)), blocks, [1], has_rare),
        bootstrap.estimate_ratio(caught, alerts, has_rare),
    )


def metrics(truth, score):
    areas = [metric(truth, score) for metric in (average_precision_score, roc_auc_score)]
    return np.array([*areas, truth[score > 1].mean()])


def coverage(burst, blocks, trials=150):
    """How often the intervals of average precision, AUC and precision hold the true difference."""
    rng = np.random.default_rng(0)
    truth, scores = simulated(rng, 1_000_000, burst)
    true, hits = metrics(truth, scores[1]) - metrics(truth, scores[0]), []
    for _ in range(trials):
        truth, scores = simulated(rng, len(blocks), burst)
        champion, other = (estimates(truth, score, blocks) for score in scores)
        _, low, high = np.transpose(list(map(bootstrap.difference, other, champion)))
        hits.append((low <= true) & (true <= high))
    return np.mean(hits, axis=0)


@pytest.fixture
def coarse(monkeypatch):
    monkeypatch.setattr(bootstrap, "_RESAMPLES", 200)
    monkeypatch.setattr(bootstrap, "_BINS", 200)


@pytest.mark.long
@pytest.mark.parametrize("burst", [1, 40])
def test_the_intervals_hold_the_true_difference_about_19_times_in_20(coarse, burst):
    assert coverage(burst, np.arange(10_000) // 500) == pytest.approx([0.95] * 3, abs=0.045)


def test_blocks_that_ignore_time_would_not_on_bursty_rows(coarse):
    assert coverage(40, np.arange(10_000) % BLOCKS, trials=50).max() < 0.85


def test_the_resampled_areas_are_scikit_learns_with_ties():
    truth, scores = simulated(np.random.default_rng(0), 2000, 1)
    found = estimates(truth, score := scores[0].round(1), np.arange(2000) // 100)
    assert [own.value for own in found] == pytest.approx(metrics(truth, score))


def test_positives_in_too_few_blocks_give_no_interval():
    truth, scores = simulated(np.random.default_rng(0), 2000, 1)
    truth[400:] = 0
    champion, other = (estimates(truth, score, np.arange(2000) // 100)[0] for score in scores)
    assert str(bootstrap.difference(other, champion)).endswith("(no interval)")
