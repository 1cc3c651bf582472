"""Components with one fault each, for the conformance kit to find."""

import json
import threading
import time

import numpy as np
from sklearn.naive_bayes import GaussianNB

from imbframe.parts import Sampler
from imbframe.plugin import WHOLE_STREAM, FeatureGroup


class Refitted:
    """Sound: scores by the distance to each class's mean."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means = np.array([X[y == label].mean(axis=0) for label in self.classes_])

    def predict_proba(self, X):
        scores = 1 / (1 + ((X[:, None] - self.means) ** 2).sum(axis=2))
        return scores / scores.sum(axis=1, keepdims=True)


class Streaming(Refitted):
    """Sound: the same, with running means."""

    def __init__(self):
        self.X, self.y = [], []

    def partial_fit(self, X, y):
        self.set_state({"X": self.X + X.tolist(), "y": self.y + y.tolist()})

    def get_state(self):
        return {"X": self.X, "y": self.y}

    def set_state(self, state):
        self.X, self.y = state["X"], state["y"]
        self.fit(np.array(self.X), np.array(self.y))


class OneColumn(Refitted):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, 1]


class Margins(Refitted):
    def predict_proba(self, X):
        return np.log(super().predict_proba(X))


class TwoClassesOnly(Refitted):
    def fit(self, X, y):
        super().fit(X, y > 0 if len(set(y)) > 2 else y)


class Unseeded(Refitted):
    def fit(self, X, y):
        super().fit(X + np.random.default_rng().normal(size=X.shape), y)


class CentresInPlace(Refitted):
    def fit(self, X, y):
        super().fit(X, y)
        X -= X.mean(axis=0)


class ClipsInPlace(Refitted):
    def predict_proba(self, X):
        return super().predict_proba(np.clip(X, -2, 2, out=X))


class LearnsFromQueries(Refitted):
    def predict_proba(self, X):
        scores = super().predict_proba(X)
        self.means = self.means + 1e-9 * X.mean(axis=0)
        return scores


class CountsQueries(Streaming):
    queries = 0

    def predict_proba(self, X):
        self.queries += 1
        return super().predict_proba(X)

    def partial_fit(self, X, y):
        super().partial_fit(X + self.queries, y)


class ScalesByBatch(Refitted):
    def predict_proba(self, X):
        return super().predict_proba(X / np.abs(X).max())


class NeedsSixRows(Refitted):
    def fit(self, X, y):
        if np.unique(y, return_counts=True)[1].min() < 6:
            raise ValueError("too few neighbours")
        super().fit(X, y)


class ClassesOfFirstChunk(Streaming):
    def partial_fit(self, X, y):
        known = np.isin(y, self.y or y)
        super().partial_fit(X[known], y[known])


class IntegerLabels(Refitted):
    def fit(self, X, y):
        super().fit(X, y.astype(int))


class ColumnsByFrequency(Refitted):
    def fit(self, X, y):
        super().fit(X, y)
        self.means = self.means[np.argsort(-np.unique(y, return_counts=True)[1])]


class HoldsALock(Refitted):
    def fit(self, X, y):
        super().fit(X, y)
        self.lock = threading.Lock()


class NoSetState(Refitted):
    partial_fit, get_state = Streaming.partial_fit, Streaming.get_state


class ObjectInState(Streaming):
    def get_state(self):
        return super().get_state() | {"inner": [GaussianNB()]}


class ForgetsItsCount(Streaming):
    chunks = 0

    def partial_fit(self, X, y):
        self.chunks += 1
        super().partial_fit(X[self.chunks :], y[self.chunks :])


class Doubling:
    """Sound: a sampler that repeats every row."""

    def fit_resample(self, X, y):
        return np.vstack([X, X]), np.concatenate([y, y])


class LabelsLeftBehind(Doubling):
    def fit_resample(self, X, y):
        return super().fit_resample(X, y)[0], y


class DropsLoneRows(Doubling):
    def fit_resample(self, X, y):
        kept = (y == y[:, None]).sum(axis=1) > 1
        return X[kept], y[kept]


class NeedsTwoClasses(Doubling):
    def fit_resample(self, X, y):
        rare = y == np.unique(y)[1]
        return np.vstack([X, X[rare]]), np.concatenate([y, y[rare]])


class AveragesCategories(Sampler):
    def __init__(self, categorical=None, random_state=None):
        self.categorical, self.random_state = categorical, random_state

    def _resample(self, X, y, rng):
        return np.vstack([X, np.nanmean(X[y == 0], axis=0)]), np.append(y, 0)


class KeepsNothing:
    def fit(self, X, y):
        return self

    def transform(self, X):
        return X[:, :0]


class NeedsAnEntity:
    def groups(self, stream):
        yield FeatureGroup([stream.entities[0]], lambda events: events.times[:, None])


class CentresByBatch:
    def groups(self, stream):
        yield FeatureGroup(["centred"], lambda e: (e.times - e.times.mean())[:, None])


class CountsRepeats:
    def groups(self, stream):
        yield FeatureGroup(["seen"], self.count, {WHOLE_STREAM: "f8"})

    def count(self, events, whole):
        whole.table[0] += len(events)
        return whole.table[0] - np.arange(len(events))[::-1, None]


class AnyJson:
    def decode(self, payload):
        return json.loads(payload)


class RaisesIndexError:
    def decode(self, payload):
        return {"first": payload[0]}


class ExpiresInMilliseconds:
    def token(self):
        return "a.b.c", 1000 * (time.time() + 900)
