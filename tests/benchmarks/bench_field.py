"""Raw streams with late labels: `blend` and its features beside LightGBM and Vowpal Wabbit."""

import logging
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from imbframe.metrics import gmean
from tests.benchmarks.field_peers import PEERS, decayed_sums
from tests.benchmarks.field_streams import field_streams, replay
from tests.benchmarks.harness import heading, row
from tests.benchmarks.set_aside import set_aside_streams
from tests.benchmarks.streams import CATEGORICAL, ten_streams

SEEDS, BANDS = range(3), (0.1, 0.3, 0.7, 1.01)


def band_errors(stream, proba):
    """The mean stated probability less the observed rate, in each band that holds 200 rows."""
    proba, y = proba[stream.first_scored :], stream.y[stream.first_scored :]
    masks = [(low <= proba) & (proba < high) for low, high in pairwise(BANDS)]
    return [f"{np.mean(proba[m] - y[m]):+.3f}" if m.sum() >= 200 else "" for m in masks]


def beside_peers(title, streams):
    """Average precision, `blend`'s being the mean over the seeds; then speed."""
    heading(title, "stream", "`blend`", *(f"`{peer}`" for peer in PEERS), "best peer")
    precisions, rates, bands = [], [], {}
    for name, stream in streams.items():
        runs = [replay(stream.table, stream.delay, entity=stream.entities, seed=s) for s in SEEDS]
        precisions.append([np.mean([stream.average_precision(proba) for proba, *_ in runs])])
        bands[name] = band_errors(stream, runs[0][0])
        rates.append([np.median([rate for *_, rate in runs])])
        for peer in PEERS.values():
            scores, seconds = peer(stream)
            rates[-1].append(len(scores) / seconds)
            precisions[-1].append(stream.average_precision(scores))
        precisions[-1].append(max(precisions[-1][1:]))
        row(name, *precisions[-1])
    row("mean", *np.mean(precisions, axis=0))
    heading(f"{title}: stated less observed", "stream", "0.1 to 0.3", "0.3 to 0.7", "0.7 to 1")
    for name, own in bands.items():
        row(name, *own)
    heading(f"{title}: rows a second", "stream", "`blend`", *(f"`{peer}`" for peer in PEERS))
    for name, own in zip(
        [*streams, "geometric mean"], [*rates, np.exp(np.log(rates).mean(axis=0))], strict=True
    ):
        row(name, *own)


def field():
    if streams := field_streams():
        beside_peers("The field streams", streams)


def set_aside():
    beside_peers("The set-aside streams", set_aside_streams())


def settings():
    heading(
        "Average precision by settings", "stream", "entities named", "none", "none, ids as numbers"
    )
    table = []
    for name, stream in field_streams().items():
        runs = [(stream, stream.entities), (stream, []), (stream.with_whole_numbers(), [])]
        found = [
            replay(own.table, own.delay, entity=named)[0]
            for own, named in runs[: 3 if stream.entities else 1]
        ]
        table.append(np.resize([stream.average_precision(proba) for proba in found], 3))
        row(name, *table[-1])
    row("mean", *np.mean(table or [[np.nan] * 3], axis=0))


def plain():
    heading(
        "The ten streams through the engine",
        "stream",
        *(
            f"{of}{how}"
            for of in ("G-mean", "AUC", "rows a second")
            for how in ("", " without features")
        ),
    )
    table = []
    for name, X, y in ten_streams():
        frame = pd.DataFrame(X).add_prefix("x").assign(label=y)
        types = {f"x{column}": "category" for column in CATEGORICAL.get(name, [])}
        runs = [replay(frame, features={"types": types, "builders": own}) for own in (None, [])]
        scores = [
            (gmean(y[1000:], found[1000:]), roc_auc_score(y[1000:], proba[1000:]), rate)
            for proba, found, rate in runs
        ]
        table.append(np.transpose(scores).ravel())
        row(name, *table[-1])
    means = np.mean(table, axis=0)
    row("mean", *(f"{mean:.4f}" for mean in means[:4]), *means[4:])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    decayed_sums(np.zeros(2, np.int64), np.zeros(2), np.ones((2, 2)), 1)  # compiled untimed
    for part in sys.argv[1:] or ("field", "set_aside", "settings", "plain"):
        globals()[part]()
