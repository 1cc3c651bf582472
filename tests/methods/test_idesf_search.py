"""The particle swarm, the fitness that it climbs, and the `SPSO` selector."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from imbframe.methods.idesf import SPSO
from imbframe.methods.idesf.learners import EstimatorLearner, TreeLearner
from imbframe.methods.idesf.search import subsample
from imbframe.methods.idesf.selector import stratified_folds
from imbframe.methods.idesf.swarm import Swarm

PAPER = Swarm(n_particles=50, max_iter=40, threshold=0, inertia=0.8, cognitive=2, social=2)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    """Only features 1 and 4 of 10 matter, to a class of about 8%."""
    X = rng.normal(size=(800, 10))
    return X, (X[:, 1] + X[:, 4] + 0.3 * rng.normal(size=800) > 2).astype(np.int64)


def test_the_swarm_follows_the_paper_particle_by_particle(rng):
    worth = rng.normal(size=30) / 100
    found = Swarm(6, 15, 0.1, 0.8, 1.5, 2).search(
        lambda masks: (masks * worth).sum(axis=1), np.arange(30), np.random.default_rng(1)
    )

    def fitness(x):
        return ((x > 0.1) * worth).sum()

    rng = np.random.default_rng(1)
    swarm = list(rng.random((6, 30)))
    own, best = swarm, max(swarm, key=fitness)
    for _ in range(15):
        swarm = [
            0.8 * x + 1.5 * r1 * (p - x) + 2 * r2 * (best - x)
            for x, p, r1, r2 in zip(swarm, own, *rng.random((2, 6, 30)), strict=True)
        ]
        own = [max(pair, key=fitness) for pair in zip(own, swarm, strict=True)]
        best = max([best, *swarm], key=fitness)
    np.testing.assert_array_equal(found.features, np.flatnonzero(best > 0.1))
    assert (found.fitness, found.rounds) == (fitness(best), 16)


def test_the_swarm_stops_at_a_fitness_of_one(rng):
    target = np.arange(8) % 3 == 0
    found = PAPER.search(lambda masks: (masks == target).mean(axis=1), np.arange(8), rng)
    np.testing.assert_array_equal(found.features, [0, 3, 6])
    assert 1 < found.rounds < 40


def test_the_swarm_gives_up_after_so_many_moves_in_a_row_without_gain(rng):
    scores = iter([0.1, 0.1, 0.1, 0.2, 0.2, 0.1, 0.2, 0.9])
    swarm = Swarm(50, 40, 0.5, 0.8, 2, 2, patience=3)
    found = swarm.search(lambda masks: np.full(len(masks), next(scores)), np.arange(40), rng)
    assert (found.fitness, found.rounds) == (0.2, 7)


def test_no_subset_is_tried_twice_and_the_empty_one_never(rng):
    tried = []

    def fitness(masks):
        tried.extend(masks @ [1, 2, 4])
        return np.full(len(masks), 0.5)

    PAPER.search(fitness, np.arange(3), rng)
    assert sorted(tried) == [1, 2, 3, 4, 5, 6, 7]


def test_a_swarm_that_diverges_stays_finite(rng):
    with np.errstate(all="raise"):
        found = Swarm(4, 400, 0, 0.8, 50, 50).search(lambda m: m[:, 0] / 2, np.arange(3), rng)
    assert (found.fitness, found.rounds) == (0.5, 401)


def test_a_swarm_that_switches_nothing_on_keeps_everything(rng):
    found = Swarm(2, 0, 1 - 1e-9, 0.8, 2, 2).search(lambda m: m.mean(axis=1), np.arange(3), rng)
    assert found.features.tolist() == [0, 1, 2]
    assert np.isnan(found.fitness)


@pytest.mark.parametrize("built_in", [True, False])
def test_fitness_is_the_held_out_aucarea_of_the_model_on_those_features(table, rng, built_in):
    X, y = table
    learner = TreeLearner(2, 2) if built_in else EstimatorLearner(LogisticRegression(), 2, rng)
    masks = rng.random((6, 10)) < 0.6
    models = [learner.fit(X[:500], y[:500], np.flatnonzero(mask)) for mask in masks]
    expected = [roc_auc_score(y[500:], m.predict_proba(X[500:])[:, 1]) ** 2 for m in models]
    fitness = learner.fitness(X[:500], y[:500], X[500:], y[500:])
    np.testing.assert_allclose(fitness(masks), expected)


@pytest.mark.parametrize(
    ("limit", "sizes"), [(None, [900, 95, 5]), (305, [205, 95, 5]), (105, [50, 50, 5])]
)
def test_thinning_takes_from_the_largest_classes(rng, limit, sizes):
    y = rng.permutation(np.repeat([0, 1, 2], [900, 95, 5]))
    X, kept = subsample(np.arange(1000)[:, None], y, limit, rng)
    assert np.bincount(kept).tolist() == sizes
    np.testing.assert_array_equal(y[np.unique(X)], kept[np.argsort(X[:, 0])])


def test_folds_hold_out_every_row_once_and_share_each_class_evenly(rng):
    y = np.repeat([0, 1], [90, 6])
    folds = list(stratified_folds(np.arange(96), y, 3, rng))
    assert sorted(np.concatenate([held for _, _, held, _ in folds])) == list(range(96))
    for fitted, _, held, y_held in folds:
        assert np.bincount(y_held).tolist() == [30, 2]
        assert set(fitted) == set(range(96)) - set(held)


@parametrize_with_checks([SPSO(n_particles=5, max_iter=3, random_state=0)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_spso_keeps_what_matters_to_a_rare_class_and_drops_noise(table):
    X, y = table
    frame = pd.DataFrame(X, columns=list("abcdefghij"))
    selector = SPSO(random_state=0).set_output(transform="pandas")
    chosen = set(selector.fit_transform(frame, np.array(["ok", "fraud"])[y]).columns)
    assert {"b", "e"} <= chosen
    assert len(chosen) <= 6


@pytest.mark.parametrize("positives", [0, 1])
def test_spso_keeps_every_feature_when_no_fold_can_be_scored(table, positives):
    selector = SPSO(LogisticRegression()).fit(table[0], np.arange(800) < positives)
    assert selector.get_support().all()
    assert np.isnan(selector.fitness_)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_a_selector_gives_the_kept_columns_in_their_own_type(table, dtype):
    X, y = table
    selector, rows = SPSO(search_features=2, max_iter=0).fit(X, y), X.astype(dtype)
    np.testing.assert_array_equal(selector.transform(rows), rows[:, [1, 4]], strict=True)


def test_spso_can_be_tuned_in_a_pipeline(table):
    pipeline = make_pipeline(SPSO(max_iter=5, random_state=0), LogisticRegression())
    grid = {"spso__threshold": [0, 0.5]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc", error_score="raise")
    assert search.fit(*table).best_score_ > 0.95
