"""Implements fuzzy c-means with m = 2 (Bezdek), choosing c by the Xie–Beni index."""

import numpy as np
from scipy.spatial.distance import pdist

from imbframe.compiled import Floats, vector_kernel

_SAMPLE_ROWS = 1000  # centres are fitted on this many rows: a hundred for each of ten clusters
_ROWS_PER_CLUSTER = 20  # with fewer, the index favours outliers as clusters of their own
_MAX_ROUNDS = 100
_TOLERANCE = 1e-4  # converged once a round improves the objective by less than this fraction
_MAX_INDEX = 10.0  # above this, two centres are far closer than their clusters are wide


def find_centres(points: Floats, max_clusters: int, rng: np.random.Generator) -> Floats:
    """Return the centres (c, features) of lowest Xie–Beni index, for c up to `max_clusters`.

    The mean is the only centre if there are too few distinct rows, or if the centres merge for
    every c from 2 up, as is usual in many dimensions.
    """
    if len(points) > _SAMPLE_ROWS:
        points = points[rng.choice(len(points), _SAMPLE_ROWS, replace=False)]
    starts = kmeans_plus_plus(points, min(max_clusters, len(points) // _ROWS_PER_CLUSTER), rng)
    best: Floats = points.mean(axis=0, keepdims=True)
    lowest = _MAX_INDEX
    for count in range(2, len(starts) + 1):
        centres, scatter = fuzzy_c_means(points, starts[:count], _MAX_ROUNDS, _TOLERANCE)
        index = xie_beni(scatter, len(points), centres)
        if index < lowest:
            best, lowest = centres, index
    return best


def kmeans_plus_plus(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Pick up to `count` distinct rows as initial centres, by k-means++ seeding."""
    chosen = [int(rng.integers(len(points)))]
    squares = np.full(len(points), np.inf)
    while len(chosen) < count:
        squares = np.minimum(squares, np.square(points - points[chosen[-1]]).sum(axis=1))
        if not squares.any():
            break
        chosen.append(int(rng.choice(len(points), p=squares / squares.sum())))
    return points[chosen]


def xie_beni(scatter: float, rows: int, centres: Floats) -> float:
    """Return the index Σ u²‖x − v‖² / (n · min ‖v_j − v_k‖²), where `scatter` is the numerator."""
    separation = float(pdist(centres, "sqeuclidean").min())
    return scatter / (rows * separation) if separation > 0 else np.inf


@vector_kernel
def fuzzy_c_means(
    points: Floats, starts: Floats, max_rounds: int, tolerance: float
) -> tuple[Floats, float]:
    """Update memberships u and centres v in turn, from `starts`. Returns v and Σ u²‖x − v‖²."""
    centres = starts.copy()
    count, width = centres.shape
    closeness = np.empty(count)
    scatter = np.inf
    for done in range(max_rounds + 1):
        sums, weights = np.zeros((count, width)), np.zeros(count)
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
                weight = (closeness[c] / total) ** 2
                weights[c] += weight
                for j in range(width):
                    sums[c, j] += weight * points[i, j]
        if done == max_rounds or before - scatter <= tolerance * scatter:
            break
        for c in range(count):
            for j in range(width):
                centres[c, j] = sums[c, j] / weights[c]
    return centres, scatter
