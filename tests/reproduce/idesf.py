"""IDESF against bagged cluster undersampling, and with other members, counts and thresholds."""

from functools import partial

import numpy as np
from imblearn.pipeline import make_pipeline
from sklearn.ensemble import BaggingClassifier

from imbframe.metrics import aucarea, gmean
from tests.reproduce.protocol import SEED, averaged, folds, judge, make, tables
from tests.reproduce.report import beats, plot, table, untestable, verdicts

MEMBERS, COUNTS = 20, (5, 10, 15, 20, 25, 30)
THRESHOLDS = [tenths / 10 for tenths in range(-2, 10)]
SWEEP_MEMBERS, SWEEP_FOLDS = 10, 3
SMALL_SWARM = {"n_particles": 4, "max_iter": 2}  # a full one takes 45 s a member with `logreg`
OWN, RIVALS = "IDESF, as in the paper", ("Centers, bagged", "Centers_NN, bagged")

idesf = partial(
    make, "idesf", decision_rule="sum", search_rows=None, search_features=None, patience=None
)


def bagged(*steps):
    return BaggingClassifier(make_pipeline(*map(make, steps)), MEMBERS, random_state=SEED)


def score(model, X, y):
    """The G-mean is that of the model's own decisions, which need not be the argmax."""
    return {"AUCarea": aucarea(y, model.predict_proba(X)), "G-mean": gmean(y, model.predict(X))}


def validate(model, data, count=5):
    """By set, the mean metrics over the folds."""
    return {
        name: averaged(
            score(model.fit(X, y), X_test, y_test) for X, y, X_test, y_test in folds(*rows, count)
        )
        for name, rows in data.items()
    }


def by_count(data):
    """Members are independent, so the first n of one large ensemble are an ensemble of n.

    Decisions follow the paper's rule: the argmax of the members' mean probabilities.
    """
    results = {count: {} for count in COUNTS}
    for name, rows in data.items():
        votes = []
        for X, y, X_test, y_test in folds(*rows):
            members = idesf(n_estimators=max(COUNTS)).fit(X, y).estimators_
            votes.append((y_test, np.array([each.predict_proba(X_test) for each in members])))
        for count in COUNTS:
            results[count][name] = averaged(judge(y, v[:count].mean(axis=0)) for y, v in votes)
    return results


def only(metric, results):
    return {key: {name: m[metric] for name, m in sets.items()} for key, sets in results.items()}


def lines(results, data):
    return {name: {x: sets[name]["AUCarea"] for x, sets in results.items()} for name in data}


def main():
    if not (data := tables("keel_multiclass/*.dat")):
        return
    counts = by_count(data)
    results = {
        RIVALS[0]: validate(bagged("cluster-centroids", "tree"), data),
        RIVALS[1]: validate(bagged("cluster-centroids-nn", "tree"), data),
        OWN: counts[MEMBERS],
        "idesf, our defaults": validate(make("idesf"), data),
        "random-forest, not in the paper": validate(make("random-forest"), data),
    }
    areas = table("AUCarea", "Model", only("AUCarea", results))
    gmeans = table("G-mean", "Model", only("G-mean", results))
    by_members = table("AUCarea by the number of members", "Members", only("AUCarea", counts))

    small = partial(idesf, n_estimators=SWEEP_MEMBERS)
    thresholds = {f"{t:g}": validate(small(threshold=t), data, SWEEP_FOLDS) for t in THRESHOLDS}
    by_threshold = table("AUCarea by the threshold", "δ", only("AUCarea", thresholds))
    bases = {
        base: validate(small(estimator=make(base), **SMALL_SWARM), data, SWEEP_FOLDS)
        for base in ("tree", "knn", "logreg")
    }
    by_base = table("AUCarea by the base classifier", "Base", only("AUCarea", bases))
    swept = dict(zip(THRESHOLDS, thresholds.values(), strict=True))
    plot("idesf", "AUCarea", {"members": lines(counts, data), "threshold": lines(swept, data)})

    verdicts(
        beats("Its mean AUCarea beats Centers and Centers_NN", areas, OWN, RIVALS),
        beats("Its mean G-mean beats them", gmeans, OWN, RIVALS),
        beats("20 members are best", by_members, MEMBERS, COUNTS),
        beats("The threshold 0 is best", by_threshold, "0", by_threshold),
        beats("Trees are the best members", by_base, "tree", by_base),
        untestable("It beats BPSO-Adaboost-KNN, ECUA and CS-MCS", "they are not implemented here"),
    )
