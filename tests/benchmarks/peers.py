"""Other libraries' stream classifiers, and the protocol that measures them and ours alike.

Predict a chunk, then learn it. The first chunk is not scored, G-mean and AUC are pooled over the
rest, and only predicting and learning are timed. A peer answers its most probable class.
"""

import time
import warnings
from collections import deque
from typing import NamedTuple

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from imbframe.metrics import auc, gmean

SEED = 1


class Run(NamedTuple):
    """The truth, answers and probabilities of the scored rows, and the speed over all rows."""

    truth: np.ndarray
    answers: np.ndarray
    proba: np.ndarray
    rows_per_second: float

    @property
    def gmean(self):
        return gmean(self.truth, self.answers)

    @property
    def auc(self):
        return auc(self.truth, self.proba, labels=range(self.proba.shape[1]))


def prequential(model, X, y, chunk=1000, clock=time.perf_counter):
    """Run a peer, or one of our stream learners, over rows whose classes are 0, 1, …"""
    proba, answers, seconds = np.zeros((len(y), y.max() + 1)), np.zeros_like(y), 0.0
    for start in range(0, len(y), chunk):
        rows = slice(start, start + chunk)
        began = clock()
        if start:
            proba[rows, model.classes_] = model.predict_proba(X[rows])
        seconds += clock() - began
        if start:  # untimed: `predict` would only compute the same scores a second time
            decides = hasattr(model, "predict")
            answers[rows] = model.predict(X[rows]) if decides else proba[rows].argmax(axis=1)
        began = clock()
        model.partial_fit(X[rows], y[rows])
        seconds += clock() - began
    return Run(y[chunk:], answers[chunk:], proba[chunk:], len(y) / seconds)


class Refitted:
    """A batch model fitted anew on the last five chunks, unless they hold a single class."""

    def __init__(self, model, **fit_options):
        self.model, self.fit_options, self.chunks = model, fit_options, deque(maxlen=5)
        self.classes_ = np.array([0])

    def partial_fit(self, X, y):
        self.chunks.append((X, y))
        rows, labels = (np.concatenate(parts) for parts in zip(*self.chunks, strict=True))
        if np.ptp(labels):
            with warnings.catch_warnings(action="ignore"):
                self.classes_ = self.model.fit(rows, labels, **self.fit_options).classes_

    def predict_proba(self, X):
        if len(self.classes_) == 1:
            return np.ones((len(X), 1))
        with warnings.catch_warnings(action="ignore"):
            return self.model.predict_proba(X)


class RowByRow:
    """A River model. It is given no entry for a missing value."""

    def __init__(self, model, classes):
        self.model, self.classes_ = model, np.arange(classes)

    def partial_fit(self, X, y):
        for record, label in zip(self._records(X), y.tolist(), strict=True):
            self.model.learn_one(record, label)

    def predict_proba(self, X):
        classes = self.classes_.tolist()
        answers = map(self.model.predict_proba_one, self._records(X))
        return [[answer.get(label, 0.0) for label in classes] for answer in answers]

    @staticmethod
    def _records(X):
        if np.isnan(X).any():
            return [{j: v for j, v in enumerate(row) if v == v} for row in X.tolist()]
        return [dict(enumerate(row)) for row in X.tolist()]


def brf_w5(X, y, categorical):
    from imblearn.ensemble import BalancedRandomForestClassifier

    forest = BalancedRandomForestClassifier(n_estimators=30, random_state=SEED)
    return Refitted(_encoded(forest, X, categorical))


def lgbmreg_w5(X, y, categorical):
    from lightgbm import LGBMClassifier

    cautious = {"n_estimators": 50, "num_leaves": 8, "min_child_weight": 30, "max_bin": 63}
    model = LGBMClassifier(
        class_weight="balanced", n_jobs=1, verbose=-1, random_state=SEED, **cautious
    )
    return Refitted(model, categorical_feature=categorical or "auto")


def logreg_w5(X, y, categorical):
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    return Refitted(_encoded(model, X, categorical))


def river_arf_rus(X, y, categorical):
    from river import forest, imblearn

    classes = int(y.max()) + 1
    model = forest.ARFClassifier(n_models=15, nominal_attributes=categorical or None, seed=SEED)
    even = dict.fromkeys(range(classes), 1 / classes)
    return RowByRow(imblearn.RandomUnderSampler(model, desired_dist=even, seed=SEED), classes)


def river_ht(X, y, categorical):
    from river import tree

    model = tree.HoeffdingTreeClassifier(nominal_attributes=categorical or None)
    return RowByRow(model, int(y.max()) + 1)


def _encoded(model, X, categorical):
    """`model` behind one-hot encoding and median imputation, where the stream needs them."""
    if np.isnan(X).any():
        model = make_pipeline(SimpleImputer(strategy="median"), model)
    if categorical:
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns = ColumnTransformer([("one_hot", one_hot, categorical)], remainder="passthrough")
        model = make_pipeline(columns, model)
    return model


# Each makes a peer for a stream's rows, classes and list of categorical columns.
PEERS = {
    make.__name__.replace("_", "-"): make
    for make in (brf_w5, lgbmreg_w5, logreg_w5, river_arf_rus, river_ht)
}
