"""IDESF's search against a plain loop over scikit-learn trees, and its decisions against SMOTE.

The plain loop borrows our sampler and our AUCarea, which only helps it. It takes seconds a member,
so both have five members. It runs with one seed and ours with ten, which shows how much of a gap
is the seed's.
"""

import pickle
from functools import partial

import numpy as np
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.datasets import make_classification
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from imbframe.methods.idesf import IDESF, TwoStageSampler
from imbframe.metrics import auc, aucarea, gmean, pair_aucs, polar_area
from tests.benchmarks.harness import data_files, heading, row, timed
from tests.benchmarks.tables import load
from tests.reproduce.protocol import SEED, folds, tables

MEMBERS, PARTICLES, ROUNDS, SEEDS = 5, 50, 40, 10
full_search = partial(IDESF, None, MEMBERS, patience=None, search_features=None, search_rows=None)


def plain_member(X, y, rng):
    """One member's tree and features, and how many trees its search fitted."""
    seed = int(rng.integers(2**31))
    sampler = TwoStageSampler(random_state=seed)
    X_bag, y_bag = sampler.fit_resample(X, y)
    X_out, y_out = X[sampler.out_of_bag_], y[sampler.out_of_bag_]

    def fit(mask):
        return DecisionTreeClassifier(random_state=seed).fit(X_bag[:, mask], y_bag)

    def fitness(mask):
        if not mask.any():
            return -np.inf
        return polar_area(pair_aucs(y_out, fit(mask).predict_proba(X_out[:, mask])))

    x = rng.random((PARTICLES, X.shape[1]))
    own, own_score = x.copy(), np.full(PARTICLES, -np.inf)
    best, best_score, trees = None, -np.inf, 0
    for _ in range(ROUNDS + 1):
        for i in range(PARTICLES):
            score = fitness(x[i] > 0)
            trees += score > -np.inf
            if score > own_score[i]:
                own[i], own_score[i] = x[i], score
            if score > best_score:
                best, best_score = x[i].copy(), score
        if best_score >= 1:
            break
        x = 0.8 * x + 2 * rng.random(x.shape) * (own - x) + 2 * rng.random(x.shape) * (best - x)
    return fit(best > 0), best > 0, trees


def plain_loop(X, y):
    rng = np.random.default_rng(0)
    return [plain_member(X, y, rng) for _ in range(MEMBERS)]


def against_the_plain_loop():
    heading(
        f"IDESF against a plain loop over scikit-learn trees: {MEMBERS} members, 70% of each set",
        "set",
        "plain loop's trees",
        "plain loop, s",
        f"ours, mean of {SEEDS} seeds, s",
        "times as fast",
        "plain loop's AUCarea",
        "our AUCarea, mean",
        "lowest",
        "highest",
    )
    for path in data_files("tables/keel_multiclass/*.dat"):
        X, labels = load(path)
        y = np.unique(labels, return_inverse=True)[1]
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
        slow, members = timed(partial(plain_loop, X, y))
        votes = sum(tree.predict_proba(X_test[:, mask]) for tree, mask, _ in members)
        runs = [timed(partial(full_search(random_state=seed).fit, X, y)) for seed in range(SEEDS)]
        fast = float(np.mean([seconds for seconds, _ in runs]))
        areas = [aucarea(y_test, model.predict_proba(X_test)) for _, model in runs]
        row(
            path.stem,
            f"{sum(trees for *_, trees in members):,}",
            slow,
            fast,
            slow / fast,
            aucarea(y_test, votes),
            float(np.mean(areas)),
            min(areas),
            max(areas),
        )


def decisions(X, y, X_test):
    """The predictions of SMOTE with one tree, and of IDESF by the paper's rule and by default."""
    rival = make_pipeline(SMOTE(random_state=SEED), DecisionTreeClassifier(random_state=SEED))
    model = IDESF(random_state=SEED).fit(X, y)
    by_sum = model.predict_proba(X_test).argmax(axis=1)  # the rule changes no member, so one fit
    return rival.fit(X, y).predict(X_test), by_sum, model.predict(X_test)


def against_smote_and_a_tree():
    if not (data := tables("keel_binary/*.dat")):
        return
    metrics = {
        "G-mean": gmean,
        "rare class's recall": recall_score,
        "rare class's precision": partial(precision_score, zero_division=0),
        "accuracy": lambda y, predicted: np.mean(y == predicted),
    }
    heading(
        "G-mean of IDESF against SMOTE with one tree: five folds of KEEL's binary sets",
        "set",
        "SMOTE and one tree",
        'IDESF, decision_rule="sum"',
        "IDESF, defaults",
    )
    by_set = []  # each is (metrics, models)
    for name, rows in data.items():
        by_fold = []
        for X, y, X_test, y_test in folds(*rows):
            predictions = decisions(X, y, X_test)
            by_fold.append([[f(y_test, each) for each in predictions] for f in metrics.values()])
        by_set.append(np.mean(by_fold, axis=0))
        row(name, *by_set[-1][0])
    for metric, means in zip(metrics, np.mean(by_set, axis=0), strict=True):
        row(f"mean of {len(data)} sets: {metric}", *means)


def on_stream_windows():
    heading(
        "IDESF with its defaults on a window of 5,000 generated rows, 5% minority",
        "features",
        "fit, s",
        "predict 32 rows, ms",
        "pickle, kB",
        "AUC",
    )
    for width in (10, 500):
        X, y = make_classification(
            10_000, width, n_informative=6, weights=[0.95], flip_y=0.005, random_state=0
        )
        seconds, model = timed(partial(IDESF(random_state=0).fit, X[:5000], y[:5000]))
        latency, _ = timed(partial(model.predict_proba, X[-32:]), repeats=100)
        score = auc(y[5000:], model.predict_proba(X[5000:]))
        row(width, seconds, 1000 * latency, len(pickle.dumps(model)) / 1000, score)


if __name__ == "__main__":
    warm = make_classification(random_state=0)
    IDESF(n_estimators=1, random_state=0).fit(*warm).predict(warm[0])  # compiles the kernels
    against_the_plain_loop()
    against_smote_and_a_tree()
    on_stream_windows()
