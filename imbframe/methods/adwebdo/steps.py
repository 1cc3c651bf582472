"""Implements ADWEBDO's steps other than clustering: denoising, allocation and synthesis."""

import numpy as np
from scipy.spatial.distance import cdist

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.numerics.neighbours import count_other_class_neighbours
from imbframe.methods.smote import extend, pick_parents


def find_noise(space: Floats, y: Ints, k: int, max_noise: float) -> Bools:
    """Return a mask of the rows whose `k` nearest neighbours all belong to other classes.

    A class that would lose more than the fraction `max_noise`, or be left with `k` rows or fewer,
    is sparse rather than noisy, so none of its rows is marked.
    """
    if max_noise == 0:
        return np.zeros(len(y), dtype=bool)
    noise = count_other_class_neighbours(space, y, k, at_least=k) > 0
    sizes, lost = np.bincount(y), np.bincount(y, noise)
    exempt = (lost > max_noise * sizes) | (sizes - lost <= k)
    noise[exempt[y]] = False
    return noise


def cluster_weights(centres: Floats, sizes: Ints, others: Floats, alpha: float) -> Floats:
    """Weigh a class's clusters by F = α·R' + (1 − α)·S'.

    R' is a cluster's nearness to `others`, the centres of the other classes, and S' is its size.
    Both are min-max scaled.
    """
    summed_distance = np.maximum(cdist(centres, others).sum(axis=1), 1e-100)
    return alpha * _min_max(summed_distance**-2.0) + (1 - alpha) * _min_max(sizes)


def apportion(total: int, weights: Floats) -> Ints:
    """Split `total` into integers in proportion to `weights`, by the largest remainder method.

    >>> apportion(10, np.array([1.0, 1.0, 2.0]))
    array([3, 2, 5])
    """
    exact = total * weights / weights.sum()
    counts: Ints = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def between_neighbours(
    X: Floats,
    space: Floats,
    clusters: Ints,
    quotas: Ints,
    k: int,
    categorical: Bools,
    rng: np.random.Generator,
) -> tuple[Floats, Ints]:
    """Append rows whose features each lie between a seed row and a neighbour in its cluster.

    Returns the extended `X`, and the index of each new row's seed.
    """
    seeds, partners = pick_parents(space, clusters, quotas, k, rng)
    gaps = rng.random((len(seeds), X.shape[1]))
    return extend(X, seeds, partners, gaps, categorical), seeds


def within_bounds(
    X: Floats, clusters: Ints, quotas: Ints, categorical: Bools, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Append rows whose features each lie between their cluster's minimum and maximum.

    Categories and missing values are copied from a seed, a random row of the cluster. Returns the
    extended `X`, and the index of each new row's seed.
    """
    rows, seeds = [X], [clusters[:0]]
    for cluster in np.flatnonzero(quotas):
        members, count = np.flatnonzero(clusters == cluster), quotas[cluster]
        bounds = np.array([np.fmin.reduce(X[members]), np.fmax.reduce(X[members])])
        low = np.zeros(count, dtype=np.int64)
        drawn = extend(bounds, low, low + 1, rng.random((count, X.shape[1])), categorical)[2:]
        seeds.append(rng.choice(members, count))
        seed_rows = X[seeds[-1]]
        rows.append(np.where(categorical | np.isnan(seed_rows), seed_rows, drawn))
    return np.vstack(rows), np.concatenate(seeds)


def _min_max(values: Floats | Ints) -> Floats:
    """Scale to [0, 1]. Values that are equal but for rounding all become 1."""
    least, span = float(values.min()), float(np.ptp(values))
    return (values - least) / span if span > 1e-9 * least else np.ones(len(values))
