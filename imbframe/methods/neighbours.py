"""Exact nearest neighbours, for every method that needs them.

A single-precision matrix product gives a lower bound of each squared distance. Only points whose
bound beats the k-th best so far are measured, in double precision. So the result is exact, and the
same for any BLAS and any number of threads.
"""

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Singles, kernel, vector_kernel

_QUERY_BLOCK, _POINT_BLOCK = 128, 512  # their product, in floats, stays in the L2 cache
_RUN = 32  # bounds that are tested with one branch
_CATEGORY_AXES = 16  # the commonest values of a category each get an axis; the rest share none


def embed(X: Floats, categorical: Bools | None = None) -> Floats:
    """Coordinates in which Euclidean distance does not depend on the features' units.

    Numbers are standardised, and a missing one is put at the mean. Two different categories lie
    as far apart as two random values of a number do on average.
    """
    if categorical is None or not categorical.any():
        return _standardise(X)
    parts = [_standardise(np.ascontiguousarray(X[:, ~categorical]))]
    for column in X.T[categorical]:
        values, sizes = np.unique(column, return_counts=True)
        common = values[np.argsort(-sizes, kind="stable")[:_CATEGORY_AXES]]
        parts.append((column[:, None] == common).astype(np.float64))
    return np.hstack(parts)


def nearest(queries: Floats, points: Floats, k: int, skip: Ints | None = None) -> Ints:
    """The indices of each query's `k` nearest points, nearest first; ties go to the lower index.

    `skip` names one point per query to leave out, usually the query itself. The result is
    (queries, k), with fewer columns where there are fewer points to choose from.

    >>> line = np.array([[0.0], [1.0], [5.0]])
    >>> nearest(line, line, 1, skip=np.arange(3)).ravel()
    array([1, 0, 1])
    """
    k = max(0, min(k, len(points) - (skip is not None)))
    if k == 0 or len(queries) == 0:
        return np.empty((len(queries), k), dtype=np.int64)
    skip = np.full(len(queries), -1) if skip is None else np.ascontiguousarray(skip)
    return _search(np.ascontiguousarray(queries), np.ascontiguousarray(points), k, skip)


@kernel
def _standardise(X: Floats) -> Floats:
    rows, width = X.shape
    peak = np.full(width, 1e-300)  # dividing by it first keeps the squares of 1e308 finite
    count, mean, spread = np.zeros(width), np.zeros(width), np.zeros(width)
    Z = np.empty((rows, width))
    for i in range(rows):
        for j in range(width):
            peak[j] = abs(X[i, j]) if abs(X[i, j]) > peak[j] else peak[j]
    for i in range(rows):
        for j in range(width):
            Z[i, j] = z = X[i, j] / peak[j]
            count[j] += 1.0 if z == z else 0.0
            mean[j] += z if z == z else 0.0
    for j in range(width):
        mean[j] /= max(count[j], 1.0)
    for i in range(rows):
        for j in range(width):
            z = Z[i, j] - mean[j]
            Z[i, j] = z = z if z == z else 0.0
            spread[j] += z * z
    for j in range(width):
        spread[j] = np.sqrt(count[j] / spread[j]) if spread[j] > 0 else 0.0
    for i in range(rows):
        for j in range(width):
            Z[i, j] *= spread[j]
    return Z


@vector_kernel
def _lift(rows: Floats, origin: Floats, unit: float, as_query: bool) -> Singles:
    """Rows for which query · point = |query − point|² / unit², less more than rounding can add."""
    count, width = rows.shape
    safety = 1 - 4e-7 * (width + 8)
    factor = -2.0 if as_query else 1.0
    lifted = np.ones((count, width + 2), dtype=np.float32)
    for i in range(count):
        norm = 0.0
        for j in range(width):
            value = (rows[i, j] - origin[j]) / unit
            lifted[i, j] = factor * value
            norm += value * value
        lifted[i, width + as_query] = safety * norm - 1e-30
    return lifted


@vector_kernel
def _search(queries: Floats, points: Floats, k: int, skip: Ints) -> Ints:
    width = points.shape[1]
    origin, reach = np.zeros(width), np.full(width, 1e-150)
    for p in range(len(points)):
        for j in range(width):
            origin[j] += points[p, j] / len(points)
    for rows in (queries, points):
        for i in range(len(rows)):
            for j in range(width):
                gap = abs(rows[i, j] - origin[j])
                reach[j] = gap if gap > reach[j] else reach[j]
    unit = 1e-150
    for j in range(width):
        unit = max(unit, reach[j])
    left, right = _lift(queries, origin, unit, True), _lift(points, origin, unit, False)

    found = np.zeros((len(queries), k), dtype=np.int64)
    distance = np.full((len(queries), k), np.inf)
    for p0 in range(0, len(points), _POINT_BLOCK):
        block = right[p0 : p0 + _POINT_BLOCK].T
        for q0 in range(0, len(queries), _QUERY_BLOCK):
            bounds = np.dot(left[q0 : q0 + _QUERY_BLOCK], block)
            _measure(bounds, q0, p0, queries, points, unit * unit, skip, found, distance)
    return found


@vector_kernel
def _measure(
    bounds: Singles,
    q0: int,
    p0: int,
    queries: Floats,
    points: Floats,
    area: float,
    skip: Ints,
    found: Ints,
    distance: Floats,
) -> None:
    """Put the points of one block that beat a query's k-th neighbour into its sorted list."""
    last, size = found.shape[1] - 1, bounds.shape[1]
    for row in range(len(bounds)):
        q = q0 + row
        if distance[q, last] == 0:
            continue
        limit = np.float32(distance[q, last] / area)
        hits = np.int32(0)
        for b in range(size):
            hits = np.int32(hits + (bounds[row, b] <= limit))
        if hits == 0:
            continue
        for start in range(0, size, _RUN):
            run = bounds[row, start : start + _RUN]
            hits = np.int32(0)
            for b in range(len(run)):
                hits = np.int32(hits + (run[b] <= limit))
            for b in range(len(run) if hits else 0):
                p = p0 + start + b
                if run[b] > limit or p == skip[q]:
                    continue
                square = 0.0
                for j in range(points.shape[1]):
                    square += (queries[q, j] - points[p, j]) ** 2
                if square < distance[q, last]:
                    at = last
                    while at > 0 and distance[q, at - 1] > square:
                        distance[q, at], found[q, at] = distance[q, at - 1], found[q, at - 1]
                        at -= 1
                    distance[q, at], found[q, at] = square, p
                    limit = np.float32(distance[q, last] / area)
