"""AWELM against the plain ELM, Zong's weighted ones, its own ablation, and the ELM after SMOTE."""

from itertools import product

import numpy as np

from imbframe.metrics import gmean
from tests.reproduce.protocol import folds, make, tables
from tests.reproduce.report import beats, table, untestable, verdicts

GRID = list(product((50, 200), 2.0 ** np.arange(-4, 21, 4)))  # hidden units and C, for every method
OWN = "AWELM"
METHODS = {  # the sampler and the weighting
    "ELM": (None, "none"),
    "SMOTE, then ELM": ("smote", "none"),
    "W1": (None, "w1"),
    "W2": (None, "w2"),
    "AWELM, minority only": (None, "minority"),
    OWN: (None, "adaptive"),
}


def mean_gmean(splits, **parameters):
    return np.mean(
        [
            gmean(y_test, make("awelm", seed, **parameters).fit(X, y).predict(X_test))
            for seed, (X, y, X_test, y_test) in enumerate(splits)
        ]
    )


def best_of_grid(splits, sampler, weighting):
    if sampler:
        splits = [(*make(sampler).fit_resample(X, y), *test) for X, y, *test in splits]
    return max(mean_gmean(splits, weighting=weighting, n_hidden=n, C=C) for n, C in GRID)


def main():
    if not (data := tables("keel_binary/*.dat")):
        return
    splits = [list(folds(*rows)) for rows in data.values()]
    scores = {name: [best_of_grid(s, *method) for s in splits] for name, method in METHODS.items()}
    scores["awelm, our defaults, no grid"] = [mean_gmean(s) for s in splits]

    skewed = np.array([np.mean(y) < 0.1 for _, y in data.values()])
    groups = {"all": skewed | True, "minority below 10%": skewed, "the rest": ~skewed}
    summary = {
        name: {
            f"{group} ({of.sum()} sets)": np.mean(each, where=of) for group, of in groups.items()
        }
        for name, each in scores.items()
    }
    table("Mean G-mean", "Method", summary, mean=False)
    means = {name: np.mean(each) for name, each in scores.items()}
    verdicts(
        beats("It beats the plain ELM", means, OWN, ["ELM"]),
        beats("It beats fixed class weights", means, OWN, ["W1", "W2"]),
        beats("Both classes' borders should weigh more", means, OWN, ["AWELM, minority only"]),
        beats("It beats resampling", means, OWN, ["SMOTE, then ELM"]),
        untestable("It beats its other rivals", "their names are lost from our copy"),
    )
