"""Fuzzy c-means with m = 2 (Bezdek), and the choice of c by Xie and Beni's index."""

import numpy as np
from scipy.spatial.distance import pdist

from imbframe.compiled import Floats, vector_kernel

_SAMPLE = 1000  # rows that place the centres: a hundred for each of ten clusters
_ROWS_PER_CLUSTER = 20  # with fewer, the index favours stray rows as clusters of their own
_MAX_ROUNDS = 100
_TOLERANCE = 1e-4  # the relative gain of a round at which the centres have settled
_MERGED = 10.0  # an index above this: two centres are far closer than their clusters are wide


def find_centres(points: Floats, max_clusters: int, rng: np.random.Generator) -> Floats:
    """The centres (c, features) with the lowest Xie–Beni index, for c from 2 to `max_clusters`.

    Where every c ends with centres that have merged, as is usual in many dimensions, or where
    there are too few distinct rows, the mean is the only centre.
    """
    if len(points) > _SAMPLE:
        points = points[rng.choice(len(points), _SAMPLE, replace=False)]
    starts = spread_starts(points, min(max_clusters, len(points) // _ROWS_PER_CLUSTER), rng)
    best: Floats = points.mean(axis=0, keepdims=True)
    lowest = _MERGED
    for count in range(2, len(starts) + 1):
        centres, scatter = fuzzy_c_means(points, starts[:count], _MAX_ROUNDS, _TOLERANCE)
        index = xie_beni(scatter, len(points), centres)
        if index < lowest:
            best, lowest = centres, index
    return best


def spread_starts(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Up to `count` distinct rows, each drawn by its squared distance from those before it."""
    chosen = [int(rng.integers(len(points)))]
    squares = np.full(len(points), np.inf)
    while len(chosen) < count:
        squares = np.minimum(squares, np.square(points - points[chosen[-1]]).sum(axis=1))
        if not squares.any():
            break
        chosen.append(int(rng.choice(len(points), p=squares / squares.sum())))
    return points[chosen]


def xie_beni(scatter: float, rows: int, centres: Floats) -> float:
    """Σ u²‖x − v‖² / (n · min ‖v_j − v_k‖²), where `scatter` is the numerator."""
    separation = float(pdist(centres, "sqeuclidean").min())
    return scatter / (rows * separation) if separation > 0 else np.inf


@vector_kernel
def fuzzy_c_means(
    points: Floats, starts: Floats, max_rounds: int, tolerance: float
) -> tuple[Floats, float]:
    """Alternate memberships u and centres v from `starts`. Returns v and Σ u²‖x − v‖²."""
    centres = starts.copy()
    count, width = centres.shape
    closeness = np.empty(count)
    scatter = np.inf
    for done in range(max_rounds + 1):
        sums, masses = np.zeros((count, width)), np.zeros(count)
        before, scatter = scatter, 0.0
        for i in range(len(points)):
            total = 0.0
            for c in range(count):
                square = 0.0
                for j in range(width):
                    square += (points[i, j] - centres[c, j]) ** 2
                closeness[c] = 1 / max(square, 1e-100)  # a row on a centre belongs wholly to it
                total += closeness[c]
            scatter += 1 / total  # the row's Σ u²‖x − v‖², since u = closeness / total
            for c in range(count):
                pull = (closeness[c] / total) ** 2
                masses[c] += pull
                for j in range(width):
                    sums[c, j] += pull * points[i, j]
        if done == max_rounds or before - scatter <= tolerance * scatter:
            break
        for c in range(count):
            for j in range(width):
                centres[c, j] = sums[c, j] / masses[c]
    return centres, scatter
