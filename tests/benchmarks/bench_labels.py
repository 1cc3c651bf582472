"""Quality with selective labels and with junk labels, beside that with all labels right."""

import logging

import numpy as np
from threadpoolctl import threadpool_limits

from imbframe.metrics import gmean
from tests.benchmarks.harness import heading, row
from tests.benchmarks.streams import ten_streams
from tests.support.labelling import STREAMS, investigate, send
from tests.support.records import make_engine

SEEDS, LAST = range(3), 50_000


def alerts_only():
    heading(
        "Labels only on alerts: G-mean over 100,000 rows",
        "Stream",
        "All labels",
        "Alerts",
        "Worst gap",
    )
    for name, make in STREAMS.items():
        scores = []
        for X, y in (make(105_000, seed) for seed in SEEDS):
            runs = (investigate(X, y, everything=own)[1] for own in (True, False))
            scores.append([gmean(y[5000:], predicted[5000:]) for predicted in runs])
        row(name, *np.mean(scores, axis=0), np.diff(scores).min())


def audited():
    heading(
        "A 1% audit sample, and a drift at row 30,000: the last 50,000 rows",
        *("Stream", "Rows", "G-mean, all labels", "Audited", "Exported less true recall"),
    )
    for name, make in STREAMS.items():
        for rows in (130_000, 400_000):
            scores, errors = [], []
            for X, y in (make(rows, seed, drift_at=30_000) for seed in SEEDS):
                full = investigate(X, y, everything=True)[1][-LAST:]
                engine, predicted = investigate(X, y, audit=0.01)
                scores.append([gmean(y[-LAST:], own[-LAST:]) for own in (full, predicted)])
                exported = engine.quality().recall[engine.classes.labels.index(1)]
                errors.append(exported - predicted[-LAST:][y[-LAST:] == 1].mean())
            row(name, f"{rows:,}", *np.mean(scores, axis=0), ", ".join(f"{e:+.2f}" for e in errors))


def junk():
    heading(
        "1% of junk labels: the change in G-mean",
        *("Stream", "Clean", "One spelling", "20", "All different", "Typos of the rare class"),
    )
    for name, X, y in ten_streams():
        rng, labels = np.random.default_rng(0), [y]
        typos = np.where(y == 1, min(0.01 / y.mean(), 0.2), 0)
        for spellings, chance in ((1, 0.01), (20, 0.01), (10**9, 0.01), (1, typos)):
            wrong = 2 + rng.integers(0, spellings, len(y))
            labels.append(np.where(rng.random(len(y)) < chance, wrong, y))
        engines = (make_engine(model=["blend"], chunk=1000) for _ in labels)
        runs = (
            send(e, X, np.arange(len(y)), own)[0] for e, own in zip(engines, labels, strict=True)
        )
        clean, *soiled = (gmean(y[1000:], predicted[1000:]) for predicted in runs)
        row(name, clean, *(f"{score - clean:+.3f}" for score in soiled))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with threadpool_limits(1):
        alerts_only()
        audited()
        junk()
