"""What a data scientist would build for a `FieldStream`. Each returns scores and CPU seconds.

`lgbm-plain` refits LightGBM 30 times on the raw columns. `lgbm-features` adds profiles of the
entities, and the sensors' deviations. `vw` is Vowpal Wabbit's online logistic regression.
"""

import json
import subprocess
import time
from functools import partial
from pathlib import Path

import lightgbm
import numba
import numpy as np
import pandas as pd

from tests.benchmarks.harness import PEERS_PYTHON

HALF_LIVES = 3600.0 * np.array([1, 24, 7 * 24, 60 * 24])
LIGHTGBM = {"objective": "binary", "learning_rate": 0.07, "num_leaves": 31, "min_data_in_leaf": 30}
LIGHTGBM |= {"lambda_l2": 10, "feature_fraction": 0.7, "cat_smooth": 30, "max_bin": 127}
LIGHTGBM |= {"verbose": -1, "num_threads": 1}
SAMPLED = {1: 15_000, 0: 40_000}  # the most rows of each class in a fit
QUANTILES = [0.01, 0.05, *np.linspace(0.1, 0.9, 9), 0.95, 0.98, 0.99, 0.997]


@numba.njit
def decayed_sums(keys, times, values, lag):
    """(rows, half-lives, columns): the sums of each key's `values`, up to `lag` rows earlier.

    Also the time since that key's latest row whose last value is not 0. All is as of the time of
    the row that was added last or, with a `lag` of 1, of the row itself.
    """
    sums = np.zeros((keys.max() + 1, len(HALF_LIVES), values.shape[1]))
    updated, marked = np.zeros(len(sums)), np.full(len(sums), np.nan)
    found, since = np.zeros((len(keys), *sums.shape[1:])), np.full(len(keys), np.nan)
    for row in range(lag, len(keys)):
        added, key, now = keys[row - lag], keys[row], times[row - lag]
        for scale, half_life in enumerate(HALF_LIVES):
            factor = 0.5 ** ((now - updated[added]) / half_life)
            for column in range(values.shape[1]):
                sums[added, scale, column] *= factor
                sums[added, scale, column] += values[row - lag, column]
        updated[added], marked[added] = now, now if values[row - lag, -1] else marked[added]
        since[row] = (times[row] if lag == 1 else now) - marked[key]
        for scale, half_life in enumerate(HALF_LIVES):
            factor = 0.5 ** (((times[row] if lag == 1 else now) - updated[key]) / half_life)
            for column in range(values.shape[1]):
                found[row, scale, column] = sums[key, scale, column] * factor
    return found, since


def entity_columns(stream, entity):
    table, y, ones = stream.table, stream.y, np.ones(len(stream.table))
    keys, amounts = pd.factorize(table[entity])[0], table[stream.amounts].to_numpy(float)
    times = (table["time"] - table["time"].iloc[0]).dt.total_seconds().to_numpy()
    seen, since_seen = decayed_sums(keys, times, np.column_stack([amounts, ones]), 1)
    known, since_positive = decayed_sums(keys, times, np.column_stack([ones, y]), stream.delay + 1)
    rate = pd.Series(y).expanding().mean().shift(stream.delay + 1, fill_value=0).to_numpy()
    with np.errstate(all="ignore"):
        ratios = (amounts[:, None] + 1) / (seen[..., :-1] / seen[..., -1:] + 1)
    parts = [since_seen, since_positive, seen[..., -1], known[..., 1], ratios.reshape(len(y), -1)]
    parts.append((known[..., 1] + 0.3 * rate[:, None]) / (known[..., 0] + 0.3))
    return pd.DataFrame(np.column_stack(parts)).add_prefix(f"{entity} ")


def lgbm_features(stream):
    table = stream.table
    parts = [table.drop(columns=[e for e in stream.entities if table[e].nunique() > 300])]
    parts += [entity_columns(stream, entity) for entity in stream.entities]
    for half_life in (3, 30, 300) if stream.sensors else ():
        moving = table[stream.sensors].ewm(halflife=half_life)
        z = (table[stream.sensors] - moving.mean().shift()) / (moving.std().shift() + 1e-6)
        parts.append(z.add_suffix(f" {half_life}"))
    for name in set(table.select_dtypes("datetime")) - {"time"}:
        parts.append((table["time"] - table[name]).dt.total_seconds().rename(f"{name} age"))
    return lgbm_plain(stream, pd.concat(parts, axis=1))


def lgbm_plain(stream, table=None):
    columns, categories = [], []
    for _, values in (stream.table if table is None else table).drop(columns="label").items():
        if values.dtype.kind == "M":
            columns += [values.dt.hour, values.dt.day_of_week]
        elif values.dtype.kind in "if":
            columns.append(values)
        else:
            categories.append(len(columns))
            columns.append((codes := pd.factorize(values)[0]) * (codes.max() < 1000))
    X, y, rng = np.array(columns, np.float32).T, stream.y, np.random.default_rng(0)
    scores, step = np.zeros(len(y)), max(len(y) // 30, 500)
    for start in range(stream.first_scored, len(y), step):
        known = {c: np.flatnonzero(y[: start - stream.delay] == c) for c in SAMPLED}
        chosen = {c: rng.permutation(known[c])[:most] for c, most in SAMPLED.items()}
        rows = np.concatenate([*chosen.values()])
        data = lightgbm.Dataset(X[rows], y[rows], categorical_feature=categories)
        model, part = lightgbm.train(LIGHTGBM, data, 100), slice(start, start + step)
        negative, positive = (np.log(len(chosen[c]) / len(known[c])) for c in (0, 1))
        scores[part] = model.predict(X[part], raw_score=True, num_threads=1) + negative - positive
    return scores


def vw(stream):
    words, start = [], time.process_time()
    for number, (name, values) in enumerate(stream.table.drop(columns="label").items()):
        if name == "text":
            words.append(values.str.lower().str.findall("[a-z0-9]+").str.join(" "))
            continue
        if values.dtype.kind in "if":
            values = np.unique(np.nanquantile(values[:5000], QUANTILES)).searchsorted(values)
        codes = pd.factorize(values.dt.hour if values.dtype.kind == "M" else values)[0]
        words.append([f"f{number}={code}" for code in codes.tolist()])
    examples = [f"| {' '.join(own)}" for own in zip(*words, strict=True)]
    seconds = time.process_time() - start
    job = json.dumps([examples, (2 * stream.y - 1).tolist(), stream.delay])
    script = Path(__file__).with_name("vw_peer.py")
    scores, more = json.loads(
        subprocess.check_output([PEERS_PYTHON, "-P", script], input=job, text=True)
    )
    return np.array(scores), seconds + more


def _with_seconds(peer, stream):
    start = time.process_time()
    return peer(stream), time.process_time() - start


PEERS = {
    "lgbm-plain": partial(_with_seconds, lgbm_plain),
    "lgbm-features": partial(_with_seconds, lgbm_features),
    "vw": vw,
}
