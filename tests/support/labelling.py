"""Generated streams of numbers, and teams that label only some of their rows."""

import numpy as np

from imbframe.engine.fields.batch import Columns
from imbframe.engine.rows import RecordMetadata
from tests.support.records import make_engine


def shifted(rows, seed=0, drift_at=np.inf):
    """5% positives, higher in three features; after the drift, in three others."""
    rng, is_late = np.random.default_rng(seed), np.arange(rows) >= drift_at
    y, X = rng.random(rows) < 0.05, rng.normal(size=(rows, 6))
    X[y & ~is_late, :3] += 1
    X[y & is_late, 3:] += 1
    return X, y * 1


def ring(rows, seed=0, drift_at=np.inf):
    """About 4% positives, far from the centre in two features; after the drift, in two others."""
    rng, is_late = np.random.default_rng(seed), np.arange(rows) >= drift_at
    X = rng.normal(size=(rows, 8))
    distance = (np.where(is_late[:, None], X[:, 2:4], X[:, :2]) ** 2).sum(axis=1)
    return X, (rng.random(rows) < 1 / (1 + np.exp(0.8 * (8.5 - distance)))) * 1


def clusters(rows, seed=0, drift_at=np.inf):
    """2% positives, in four clusters; after the drift, in four others."""
    rng, is_late = np.random.default_rng(seed), np.arange(rows) >= drift_at
    y, X = rng.random(rows) < 0.02, rng.normal(size=(rows, 10))
    centres = 1.1 * rng.normal(size=(8, 10))[rng.integers(0, 4, rows) + 4 * is_late]
    X[y] = 0.7 * X[y] + centres[y]
    return X, y * 1


STREAMS = {make.__name__: make for make in (shifted, ring, clusters)}


def send(engine, X, rows, y=None):
    """Each row's prediction or −1, its probability of class 1, and whether it is to be audited.

    A row's number is its id and its time.
    """
    columns = {f"x{j:03}": X[rows, j] for j in range(X.shape[1])} | {"id": rows}
    columns |= {} if y is None else {"label": y[rows]}
    metadata = RecordMetadata.numbered(rows[0], len(rows))._replace(times=rows * 1.0)
    predicted, proba, is_audited = np.full(len(rows), -1), np.zeros(len(rows)), rows < 0
    for own in engine.process(Columns(columns), metadata).answers:
        if not own.predictions.is_null:
            predicted[own.indices] = np.array(own.labels)[own.predictions.codes]
            proba[own.indices] = own.predictions.probabilities @ (np.array(own.labels) == 1)
            is_audited[own.indices] = False if own.is_audited is None else own.is_audited
    return predicted, proba, is_audited


def label(engine, rows, labels, time):
    if len(rows):
        messages = Columns({"id": rows, "label": labels})
        engine.add_labels(engine.join.read_labels(messages, np.full(len(rows), time * 1.0))[0])


def investigate(X, y, *, everything=False, audit=0.0):
    """After 5,000 labelled rows, label only alerts and audited rows. Returns predictions too."""
    engine = make_engine(late=True, model=["blend"], chunk=1000, late_labels={"audit": audit})
    predicted = [send(engine, X, np.arange(5000), y)[0]]
    for rows in np.arange(5000, len(y)).reshape(-1, 500):
        own, _, is_audited = send(engine, X, rows)
        chosen = rows[(own == 1) | is_audited | everything]
        label(engine, chosen, y[chosen], rows[-1])
        predicted.append(own)
    return engine, np.concatenate(predicted)


def report_frauds(X, y, delays, *, blocked_above=1.0, is_down=lambda time: False, **late_labels):
    """Label only positives, each so many rows later. Returns the engine and the probabilities.

    A row whose probability is over `blocked_above` is blocked, and its outcome is never known.
    """
    settings = {"default": 0, "max_age": 10_000} | late_labels
    engine = make_engine(late=True, model=["blend"], chunk=1000, late_labels=settings)
    due, proba = np.where(y == 1, np.arange(len(y)) + delays, -1) // 250, np.zeros(len(y))
    for step, rows in enumerate(np.arange(len(y)).reshape(-1, 250)):
        proba[rows] = send(engine, X, rows)[1]
        due[blocked := rows[proba[rows] > blocked_above]] = -1
        label(engine, blocked, ["unknown-outcome"] * len(blocked), rows[-1])
        if not is_down(rows[-1]):
            label(engine, reported := np.flatnonzero(due == step), y[reported], rows[-1])
        engine.advance_watermark(rows[-1])
    return engine, proba
