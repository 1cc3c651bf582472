"""What the experiments share: components by name, folds, chunks and metrics."""

from functools import cache

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.metrics import precision_recall_fscore_support
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from imbframe.metrics import auc, aucarea, gmean
from imbframe.plugin.registry import Registry
from tests.benchmarks.harness import data_files
from tests.benchmarks.tables import load

SEED = 0
_registry = cache(Registry)


def make(name, seed=SEED, **parameters):
    """The component that a user gets by this name."""
    return _registry().find(name).component.build(name, parameters, {"random_state": seed})


def tables(pattern):
    """`(X, y)` by name, with the classes as codes from the largest down."""
    return {path.stem: by_size(*load(path)) for path in data_files(f"tables/{pattern}")}


def by_size(X, labels):
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return X, np.argsort(np.argsort(-sizes, kind="stable"))[codes]


def folds(X, y, count=5):
    """Stratified `(X, y, X_test, y_test)`, filled and standardised by the training rows alone."""
    for train, test in StratifiedKFold(count, shuffle=True, random_state=SEED).split(X, y):
        scaler = make_pipeline(SimpleImputer(), StandardScaler()).fit(X[train])
        yield scaler.transform(X[train]), y[train], scaler.transform(X[test]), y[test]


def judge(y, proba):
    """The metrics of plain argmax decisions. Precision, recall and F1 are those of class 1."""
    said = proba.argmax(axis=1)
    rates = precision_recall_fscore_support(y == 1, said == 1, average="binary", zero_division=0)
    return {
        "accuracy": np.mean(y == said),
        **dict(zip(("precision", "recall", "F1"), rates, strict=False)),
        "G-mean": gmean(y, said),
        "AUC": auc(y, proba),
        "AUCarea": aucarea(y, proba),
    }


def averaged(results):
    results = list(results)
    return {key: float(np.mean([result[key] for result in results])) for key in results[0]}


def prequential(model, X, y, method="predict_proba"):
    """Predict each chunk, then learn it. Returns the answers to all rows but the first chunk's."""
    size, answers = model.chunk_size, []
    for start in range(0, len(y), size):
        if start:
            answers.append(getattr(model, method)(X[start : start + size]))
        model.partial_fit(X[start : start + size], y[start : start + size], classes=[0, 1])
    return np.concatenate(answers)
