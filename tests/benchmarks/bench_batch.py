"""SMOTETomek and the batch methods: time, memory and quality, beside imbalanced-learn."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from unittest.mock import patch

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

from imbframe import ADWEBDO, AWELM, FSLDL, IDESF, SMOTETomek
from imbframe.methods.numerics import approximate_search
from imbframe.methods.smote import tomek_links
from imbframe.metrics import gmean
from tests.benchmarks.harness import data_files, heading, row, timed
from tests.benchmarks.tables import load


def skewed(rows, width, classes=2):
    """Standardised, so that imbalanced-learn sees the distances that imbframe does.

    The classes shrink evenly on a log scale, the last to a nineteenth of the first: 5% of two.
    """
    sizes = np.geomspace(19, 1, classes)
    X, y = make_classification(
        rows,
        width,
        n_informative=width // 2,
        n_classes=classes,
        weights=list(sizes / sizes.sum())[:-1],
        flip_y=0,
        class_sep=0.5,
        random_state=0,
    )
    return StandardScaler().fit_transform(X), y


def same_links(X, y):
    """The number of links that imbalanced-learn finds, and their Jaccard index with ours."""
    kept = TomekLinks(sampling_strategy="all")
    kept.fit_resample(X, y)
    theirs = np.setdiff1d(np.arange(len(y)), kept.sample_indices_)
    ours = tomek_links(X, y, np.bincount(y))
    return len(theirs) // 2, len(np.intersect1d(theirs, ours)) / len(np.union1d(theirs, ours))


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
        *("Data", "imbframe, ms", "imbalanced-learn, ms", "Times as fast", "Links", "Agreement"),
    )
    SMOTETomek().fit(*skewed(200, 10))  # loads the kernels
    smote_tomek_row(1000, 10, repeats=20)
    smote_tomek_row(1000, 500, repeats=10)
    smote_tomek_row(30_000, 20, repeats=1)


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


def fit_across_shapes():
    shapes = (2000, 20, 2), (2000, 500, 2), (2000, 20, 20), (20_000, 20, 2)
    heading("Seconds for one fit", "Method", *("{:,} × {}, {} classes".format(*s) for s in shapes))
    tables = [skewed(*shape) for shape in shapes]
    for method in (ADWEBDO(), FSLDL(), AWELM(), IDESF(n_estimators=5)):
        name = repr(method)
        method.set_params(random_state=0).fit(*skewed(200, 10))  # loads the kernels
        row(name, *(timed(partial(method.fit, *table))[0] for table in tables))


def growth():
    sizes = 2000, 20_000, 200_000
    heading("Seconds by rows of 20 features", "Method", *(f"{n:,}" for n in sizes), "×", "×")
    tables = [skewed(rows, 20) for rows in sizes]
    for method in (ADWEBDO, AWELM, SMOTETomek):
        seconds = [timed(partial(method(random_state=0).fit, *table), 3)[0] for table in tables]
        row(method.__name__, *seconds, *np.divide(seconds[1:], seconds[:-1]))


def approximation(rows=40_000):
    heading(f"G-mean after a fit on {rows:,} × 20", "Method", "Exact neighbours", "Approximate")
    X, y = skewed(2 * rows, 20)
    steps = {"AWELM": [AWELM(random_state=0)]}
    for sampler in (ADWEBDO, SMOTETomek):
        steps[f"{sampler.__name__}, 5-NN"] = [sampler(random_state=0), KNeighborsClassifier()]
    for name, own in steps.items():
        with patch.object(approximate_search, "EXACT_POINTS", np.inf):
            exact = make_pipeline(*own).fit(X[:rows], y[:rows]).predict(X[rows:])
        approximate = make_pipeline(*own).fit(X[:rows], y[:rows]).predict(X[rows:])
        row(name, gmean(y[rows:], exact), gmean(y[rows:], approximate))


def mean_gmean(tables, *steps):
    """Over the tables and five folds."""
    model = make_pipeline(StandardScaler(), *steps)
    model.set_params(**{key: 0 for key in model.get_params() if key.endswith("_state")})
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = [
        cross_val_score(model, X, y, cv=folds, scoring=make_scorer(gmean), error_score="raise")
        for X, y in tables
    ]
    return float(np.mean(scores))


def keel_quality():
    tables = [load(path) for path in data_files("tables/keel_binary/*.dat")]
    if not tables:
        return
    tables = [(X, np.unique(y, return_inverse=True)[1]) for X, y in tables]
    protocol = f"mean G-mean on {len(tables)} KEEL sets, 5 folds, untuned"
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
    fit_cost(50_000, 20)
    fit_cost(5000, 500)
    fit_across_shapes()
    growth()
    approximation()
    smote_tomek_speed()
    keel_quality()
    rare_class_features()
