"""The long memory, the boosting on it, and its place in a blend."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from imbframe import Blend
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.blend import default_members
from imbframe.methods.decision import Decision
from imbframe.methods.numerics.long_memory import LongMemory
from imbframe.methods.trees import LongBoosting
from imbframe.packing import pack


def filled(chunks, share=0.01, half_life=np.inf, importance=lambda X: np.ones(len(X))):
    rng, memory = np.random.default_rng(0), LongMemory(2, 0.1, half_life)
    for number in range(chunks):
        X, y = np.c_[np.full(1000, number), rng.random(1000)], (rng.random(1000) < share) * 1
        memory.add(Chunk(X, y, np.ones(1000)), 2, importance(X), rng)
    return memory


def patterns(rng, rows, active):
    """Rare rows lie in small cells of ten features' first two, of which only some are `active`."""
    X = rng.random((rows, 10))
    cells = (8 * X[:, 0]).astype(int) * 8 + (8 * X[:, 1]).astype(int)
    return X, np.isin(cells, active) * 1


def test_the_memory_keeps_every_rare_row_and_weighs_a_sample_of_the_others():
    memory = filled(50)
    y, weights = memory.rows["y"], memory.weights()
    assert len(pack(memory.get_state())) < 0.101 * 2**20
    assert (weights[y == 1] == 1).all()
    assert np.count_nonzero(y == 1) == pytest.approx(500, rel=0.15)
    assert weights.sum() == pytest.approx(50_000, rel=0.08)


def test_rare_rows_are_bounded_too():
    memory = filled(50, share=0.3)
    assert np.bincount(memory.rows["y"]).tolist() == pytest.approx([memory.capacity / 2] * 2, abs=1)


def test_hard_rows_are_kept_more_often_without_a_bias():
    memory = filled(50, importance=lambda X: np.where(X[:, 1] > 0.9, 1, 0.05))
    is_hard, is_common = memory.X[:, 1] > 0.9, memory.rows["y"] == 0
    assert is_hard[is_common].mean() > 0.6
    assert np.average(is_hard, weights=memory.weights() * is_common) == pytest.approx(
        0.1, abs=0.015
    )


def test_a_row_counts_half_after_a_half_life():
    memory = filled(40, half_life=20_000)
    is_late = memory.X[:, 0] >= 20
    assert memory.weights()[is_late].sum() / memory.weights()[~is_late].sum() == pytest.approx(
        2, rel=0.15
    )


def test_a_row_that_comes_again_replaces_itself():
    rng, memory = np.random.default_rng(0), LongMemory(1, 1, np.inf)
    for keys, label in (([1, 2, 3], 0), ([2], 1)):
        rows = Chunk(
            np.c_[keys] * 1.0, np.full(len(keys), label), np.ones(len(keys)), np.array(keys)
        )
        memory.add(rows, 2, np.ones(len(keys)), rng)
    held = memory.rows["y"] >= 0
    assert sorted(zip(memory.X[held, 0], memory.rows["y"][held], strict=True)) == [
        (1, 0),
        (2, 1),
        (3, 0),
    ]


def test_a_product_of_two_numbers_is_learned_from_few_rows():
    X = np.random.default_rng(0).uniform(1, 10, (6000, 4))
    y = abs(X[:, 0] * X[:, 1] - 30) < 1
    proba = LongBoosting(random_state=0).fit(X[:3000], y[:3000]).predict_proba(X[3000:])
    assert average_precision_score(y[3000:], proba[:, 1]) > 0.9


def test_a_blend_keeps_improving_where_short_memories_stop():
    rng, short = np.random.default_rng(0), default_members()
    del short["long"]
    X, y = patterns(rng, 120_000, [3, 12, 22, 25, 39, 44, 50, 61])
    y &= X[:, 2] > 0.9
    models = Blend(random_state=0), Blend(short, random_state=0)
    scores = [m.fit(X[:80_000], y[:80_000]).predict_proba(X[80_000:])[:, 1] for m in models]
    with_long, without = (average_precision_score(y[80_000:], own) for own in scores)
    assert with_long > max(0.8, without + 0.15)


def test_a_drift_is_followed_at_once_and_does_not_empty_the_memory():
    rng, model = np.random.default_rng(0), Blend(random_state=0)
    X = rng.normal(size=(46_000, 10))
    y = (np.where(np.arange(len(X)) < 40_000, X[:, 0], X[:, 1]) > 1.8) * 1
    model.partial_fit(X[:40_000], y[:40_000])
    assert model.member_weights_["long"] > 0.3
    model.partial_fit(X[40_000:42_000], y[40_000:42_000])
    assert roc_auc_score(y[42_000:], model.predict_proba(X[42_000:])[:, 1]) > 0.98
    assert np.count_nonzero(model._long.model._memory.rows["y"] == 1) == y[:42_000].sum()


def test_a_state_for_serving_is_small_and_predicts_the_same():
    X, y = patterns(np.random.default_rng(0), 20_000, [3, 12])
    model = Blend(random_state=0).fit(X, y)
    state = model.get_state(serving_only=True)
    assert len(pack(state)) < len(pack(model.get_state())) / 4
    assert (Blend().set_state(state).predict_proba(X[:500]) == model.predict_proba(X[:500])).all()


def test_probabilities_are_right_at_the_top_though_the_scores_bend_there():
    """The true log odds rise half as fast as the scores' do, from a probability of 5% on."""
    rng, decision = np.random.default_rng(0), Decision()
    odds = rng.normal(-7, 3, 400_000)
    y = (rng.random(len(odds)) < 1 / (1 + np.exp(-odds))) * 1
    stated = odds + np.maximum(odds + 3, 0) + 4
    scores = 1 / (1 + np.exp(np.c_[stated, -stated]))
    for start in range(0, 200_000, 1000):
        decision.learn(scores[start : start + 1000], y[start : start + 1000], [0, 1])
    proba = decision.probabilities(scores[200_000:])[:, 1]
    for low, high in ((0.1, 0.3), (0.3, 0.7), (0.7, 1)):
        band = (low <= proba) & (proba < high)
        assert proba[band].mean() == pytest.approx(y[200_000:][band].mean(), abs=0.07)
