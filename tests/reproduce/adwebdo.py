"""ADWEBDO against five oversamplers, each in front of scikit-learn's default MLP."""

import numpy as np

from tests.benchmarks.harness import data_files
from tests.benchmarks.tables import load
from tests.reproduce.protocol import averaged, folds, judge, make, tables
from tests.reproduce.report import beats, table, untestable, verdicts

OWN, RIVALS = (
    "adwebdo-paper",
    ("smote", "adasyn", "borderline-smote-1", "borderline-smote-2", "cbso"),
)
METRICS = ("accuracy", "precision", "recall", "F1", "AUC")

# The paper's table of sets is lost, so which classes it made the minority is our choice.
MINORITIES = {
    "transfusion.data": lambda y: y == 1,
    "hcvdat0.csv": lambda y: ~np.char.startswith(y.astype(str), "0"),
    "movement_libras.dat": lambda y: y <= 3,
}


def sets():
    data = tables("keel_binary/abalone9-18.dat") | tables("nasa/pc1.arff")
    for file, is_minority in MINORITIES.items():
        for path in data_files(f"tables/uci/{file}"):
            X, y = load(path)
            data[path.stem] = X, is_minority(y).astype(int)
    return data


def fold_metrics(sampler, seed, X, y, X_test, y_test):
    if sampler != "none":
        X, y = make(sampler, seed).fit_resample(X, y)
    return judge(y_test, make("mlp", seed).fit(X, y).predict_proba(X_test))


def main():
    if not (data := sets()):
        return
    results = {
        sampler: {
            name: averaged(fold_metrics(sampler, i, *fold) for i, fold in enumerate(folds(*rows)))
            for name, rows in data.items()
        }
        for sampler in ("none", *RIVALS, OWN, "adwebdo")
    }
    means = {sampler: averaged(each.values()) for sampler, each in results.items()}
    chosen = {sampler: {key: mean[key] for key in METRICS} for sampler, mean in means.items()}
    table(f"Means over {len(data)} sets", "Sampler", chosen, mean=False)
    aucs = {s: {name: m["AUC"] for name, m in each.items()} for s, each in results.items()}
    table("AUC", "Sampler", aucs, mean=False)
    verdicts(
        *(
            beats(f"It leads in {key}", {s: mean[key] for s, mean in means.items()}, OWN, RIVALS)
            for key in METRICS
        ),
        untestable("It wins on 4 to 6 of its 7 sets, by metric", "two of the sets are not named"),
    )
