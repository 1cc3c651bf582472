"""SMOTETomek, ADWEBDO, FSLDL and AWELM: time, memory and quality, beside imbalanced-learn."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from imblearn import combine
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import TomekLinks
from sklearn.datasets import make_classification
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from imbframe import ADWEBDO, AWELM, FSLDL, SMOTETomek
from imbframe.methods.smote import tomek_links
from imbframe.metrics import gmean
from tests.benchmarks.harness import data_files, heading, row, timed
from tests.benchmarks.tables import load

SEEDS = range(3)


def skewed(rows, width):
    """Standardised, so that imbalanced-learn sees the distances that imbframe does; 5% minority."""
    X, y = make_classification(
        rows,
        width,
        n_informative=width // 2,
        weights=[0.95],
        flip_y=0,
        class_sep=0.5,
        random_state=0,
    )
    return StandardScaler().fit_transform(X), y


def same_links(X, y):
    """The number of rows that imbalanced-learn finds in links, and whether ours are those rows."""
    kept = TomekLinks(sampling_strategy="all")
    kept.fit_resample(X, y)
    theirs = np.setdiff1d(np.arange(len(y)), kept.sample_indices_)
    return len(theirs) // 2, np.array_equal(theirs, np.unique(tomek_links(X, y, np.bincount(y))))


def smote_tomek_row(rows, width, repeats):
    X, y = skewed(rows, width)
    peer = combine.SMOTETomek(tomek=TomekLinks(sampling_strategy=[0]), random_state=0)
    theirs, _ = timed(lambda: peer.fit_resample(X, y), repeats)
    ours, _ = timed(lambda: SMOTETomek(random_state=0).fit_resample(X, y), repeats)
    links, same = same_links(X, y)
    row(f"{rows:,} × {width}", ours * 1e3, theirs * 1e3, theirs / ours, links, same)


def smote_tomek_speed():
    heading(
        "SMOTETomek, up to equal classes; links compared before oversampling",
        *("Data", "imbframe, ms", "imbalanced-learn, ms", "Times as fast", "Links", "The same"),
    )
    SMOTETomek().fit(*skewed(200, 10))  # loads the kernels
    smote_tomek_row(1000, 10, repeats=20)
    smote_tomek_row(1000, 500, repeats=10)
    smote_tomek_row(100_000, 20, repeats=1)


def fit_alone(estimator, rows, width):
    """Seconds to fit, and the peak megabytes of the whole process, with its libraries and data."""
    estimator.fit(*skewed(500, 10))
    X, y = skewed(rows, width)
    work = getattr(estimator, "fit_resample", estimator.fit)
    seconds, _ = timed(lambda: work(X, y))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / 1e6 * (1 if sys.platform == "darwin" else 1024)


def fit_cost(rows, width):
    heading(
        f"One fit on {rows:,} × {width}, each in a new process",
        *("Method", "Seconds", "Share of TomekLinks' time", "Peak MB"),
    )
    methods = [TomekLinks(), *(method(random_state=0) for method in (ADWEBDO, FSLDL, AWELM))]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        costs = [pool.submit(fit_alone, method, rows, width).result() for method in methods]
    for method, (seconds, peak) in zip(methods, costs, strict=True):
        row(type(method).__name__, seconds, seconds / costs[0][0], peak)


def mean_gmean(tables, *steps):
    """Over the tables, five folds and `SEEDS`, which shuffle the folds and seed the steps."""
    model, scores = make_pipeline(StandardScaler(), *steps), []
    for seed in SEEDS:
        model.set_params(**{key: seed for key in model.get_params() if key.endswith("_state")})
        folds = StratifiedKFold(5, shuffle=True, random_state=seed)
        scores += [
            cross_val_score(model, X, y, cv=folds, scoring=make_scorer(gmean), error_score="raise")
            for X, y in tables
        ]
    return float(np.mean(scores))


def keel_quality():
    tables = [load(path) for path in data_files("tables/keel_binary/*.dat")]
    if not tables:
        return
    tables = [(X, np.unique(y, return_inverse=True)[1]) for X, y in tables]
    protocol = f"mean G-mean on {len(tables)} KEEL sets, {len(SEEDS)} × 5 folds, untuned"
    heading(f"AWELM: {protocol}", "Weighting", "G-mean")
    for weighting in ("adaptive", "minority", "w1", "w2", "none"):
        row(weighting, mean_gmean(tables, AWELM(weighting=weighting)))
    row("adaptive, after FSLDL", mean_gmean(tables, FSLDL(), AWELM()))

    heading(f"ADWEBDO: {protocol}", "Classifier", "SMOTE", "ADWEBDO", "ADWEBDO as in the paper")
    samplers = SMOTE(), ADWEBDO(), ADWEBDO(synthesis="bounds", max_noise=1.0)
    for model in (LogisticRegression(), KNeighborsClassifier(), DecisionTreeClassifier(), SVC()):
        row(type(model).__name__, *(mean_gmean(tables, sampler, model) for sampler in samplers))


def rare_class_features():
    heading(
        "Three features that mark only a 2% class, three that mark a 40% class, and 50 of noise; "
        "2,000 rows, mean of 20 draws",
        *("Selector", "Of the rare class's 3", "Of the other 3", "Of the 50"),
    )
    selectors = {"FSLDL": FSLDL(), "FSLDL, best 6": FSLDL(6), "ANOVA F, best 6": SelectKBest(k=6)}
    for name, selector in selectors.items():
        kept = []
        for seed in range(20):
            rng = np.random.default_rng(seed)
            y = rng.permutation(np.repeat([0, 1, 2], [1160, 800, 40]))
            X = rng.normal(size=(len(y), 56))
            X[y == 2, :3] += 1.5
            X[y == 1, 3:6] += 1.5
            kept.append(np.add.reduceat(selector.fit(X, y).get_support(), [0, 3, 6], dtype=int))
        row(name, *np.mean(kept, axis=0))


if __name__ == "__main__":
    # First, because a new process starts with its parent's peak memory as its own.
    fit_cost(100_000, 20)
    fit_cost(5000, 500)
    smote_tomek_speed()
    keel_quality()
    rare_class_features()
