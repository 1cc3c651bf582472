"""How much each set of features adds to a row's score, for any model.

A set's weight is the mean of two effects on the log odds: of giving it typical values in the row,
and of giving it the row's values in a typical row. Those are the first and the last term of its
Shapley value. The first alone misses either of two sufficient causes, the second an interaction.
"""

from collections.abc import Callable

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel

_PROBES = 16  # sets, or buckets of sets, that are weighed at a time
_KEPT = 5  # the best buckets, whose sets go on to the next round; or half a round's sets
_VALUES = 1_000_000  # of the rows that are scored at a time
_FLOOR = 1e-9


def attribute(
    score: Callable[[Floats], Floats], X: Floats, typical: Floats, sets: Ints, classes: Ints
) -> Floats:
    """(rows, sets) weights. Among many sets, the weak ones are ruled out in buckets, and get 0.

    Args:
        score: The model's (rows, classes) scores.
        sets: The number of each column's set.
        classes: (rows, 2): the class to explain, and the one that its odds are against.
    """
    step = max(_VALUES // (2 * _PROBES * X.shape[1]), 1)
    parts = [slice(start, start + step) for start in range(0, len(X), step)]
    return np.concatenate([_attribute(score, X[own], typical, sets, classes[own]) for own in parts])


def _attribute(
    score: Callable[[Floats], Floats], X: Floats, typical: Floats, sets: Ints, classes: Ints
) -> Floats:
    is_open = _differing_sets(X, typical, sets)
    weights, rows = np.zeros(is_open.shape), np.arange(len(X))
    while len(rows):
        buckets = np.where(is_open, (np.cumsum(is_open, axis=1) - 1) % _PROBES, -1)
        counts = np.minimum(sizes := is_open.sum(axis=1), _PROBES)
        probes = _probes(X[rows], typical, buckets[:, sets].copy(), counts)
        effects = _effects(score(probes), counts, classes[rows])
        by_set = np.where(is_open, np.take_along_axis(effects, buckets, axis=1), -np.inf)
        is_done = sizes <= _PROBES
        weights[rows[is_done]] = np.where(is_open, by_set, 0)[is_done]
        kept = np.maximum(sizes * _KEPT // _PROBES, _PROBES // 2)[:, None]
        ranks = np.argsort(np.argsort(-by_set, axis=1, kind="stable"), axis=1)
        rows, is_open = rows[~is_done], (ranks < kept)[~is_done]
    return weights


@kernel
def _differing_sets(X: Floats, typical: Floats, sets: Ints) -> Bools:
    differs = np.zeros((len(X), sets.max() + 1), np.bool_)
    for i in range(len(X)):
        for j, value in enumerate(X[i]):
            if value != typical[j] and (value == value or typical[j] == typical[j]):
                differs[i, sets[j]] = True
    return differs


@kernel
def _probes(X: Floats, typical: Floats, buckets: Ints, counts: Ints) -> Floats:
    """The typical row; then each row, and for each bucket, the row without it and that alone."""
    probes, at = np.empty((1 + len(X) + 2 * counts.sum(), X.shape[1])), 1
    for j in range(X.shape[1]):
        probes[0, j] = typical[j]
    for i in range(len(X)):
        for j in range(X.shape[1]):
            probes[at, j] = X[i, j]
        for bucket in range(counts[i]):
            for j in range(X.shape[1]):
                is_in = buckets[i, j] == bucket
                probes[at + 1 + 2 * bucket, j] = typical[j] if is_in else X[i, j]
                probes[at + 2 + 2 * bucket, j] = X[i, j] if is_in else typical[j]
        at += 1 + 2 * counts[i]
    return probes


@kernel
def _effects(scores: Floats, counts: Ints, classes: Ints) -> Floats:
    """(rows, buckets), from the scores of `_probes`."""
    effects, at = np.zeros((len(counts), _PROBES)), 1
    for i in range(len(counts)):
        whole, none = _log_odds(scores[at], classes[i]), _log_odds(scores[0], classes[i])
        for bucket in range(counts[i]):
            without = _log_odds(scores[at + 1 + 2 * bucket], classes[i])
            alone = _log_odds(scores[at + 2 + 2 * bucket], classes[i])
            effects[i, bucket] = (whole - without + alone - none) / 2
        at += 1 + 2 * counts[i]
    return effects


@kernel
def _log_odds(scores: Floats, classes: Ints) -> float:
    return float(np.log((scores[classes[0]] + _FLOOR) / (scores[classes[1]] + _FLOOR)))
