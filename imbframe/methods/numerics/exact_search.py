"""Exact nearest-neighbour search, and the kernel that compares queries with a block of points.

A single-precision matrix product gives a lower bound on each squared distance. The exact distance
is computed, in double precision, only for points whose bound beats the k-th best so far. So the
result is exact, and the same for any BLAS and any number of threads.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints, Singles, inlined, vector_kernel
from imbframe.methods.numerics.blocks import box_distances, partition

_QUERY_BLOCK, _POINT_BLOCK = 128, 512  # a float32 matrix of this shape fits the L2 cache
KD_MAX_WIDTH, _KD_MIN_POINTS = 6, 4096  # k-d blocks pay off on many narrow points
_RUN = 32  # the number of bounds that are tested with one branch


@vector_kernel
def _augment(rows: Floats, order: Ints, origin: Floats, unit: float, as_query: bool) -> Singles:
    """Return float32 rows with two norm columns, so that a dot product bounds a distance.

    query · point is |query − point|² / unit², reduced by a margin that exceeds any rounding error.
    """
    count, width = rows.shape
    safety = 1 - 4e-7 * (width + 8)
    factor = -2.0 if as_query else 1.0
    augmented = np.ones((count, width + 2), dtype=np.float32)
    for i in range(count):
        norm = 0.0
        for j in range(width):
            value = (rows[order[i], j] - origin[j]) / unit
            augmented[i, j] = factor * value
            norm += value * value
        augmented[i, width + as_query] = safety * norm - 1e-30
    return augmented


class Search(NamedTuple):
    """A search under way, which `search_block` advances.

    Attributes:
        skip: For each query, a point to leave out.
        stop_at: A query's search ends once its k-th distance is at most this.
        found, distance: (queries, k): the nearest points so far, and their squared distances.
    """

    queries: Floats
    points: Floats
    skip: Ints
    stop_at: Floats
    found: Ints
    distance: Floats


class Bounds(NamedTuple):
    """The queries, and the points in some `order`, as `_augment` gives them in this `unit`."""

    queries: Singles
    points: Singles
    order: Ints
    unit: float


def search_exactly(search: Search) -> None:
    """Compare each query with all points, block by block, but for k-d blocks that are too far."""
    queries, points = search.queries, search.points
    spatial = points.shape[1] <= KD_MAX_WIDTH and len(points) > _KD_MIN_POINTS
    if not spatial:
        every = np.arange(len(queries))
        search_block(search, prepare(search, np.arange(len(points))), 0, len(points), every)
        return
    order, edges = partition(points, _POINT_BLOCK)
    bounds, blocks = prepare(search, order), list(pairwise(edges.tolist()))
    # A first pass searches each query's closest block, so that the second skips most.
    gaps, least = np.empty(len(queries)), np.full(len(queries), np.inf)
    closest = np.zeros(len(queries), np.int64)
    for block, (start, stop) in enumerate(blocks):
        box_distances(queries, points, order[start:stop], gaps)
        closest[gaps < least] = block
        np.minimum(least, gaps, out=least)
    for block, (start, stop) in enumerate(blocks):
        search_block(search, bounds, start, stop, np.flatnonzero(closest == block))
    for block, (start, stop) in enumerate(blocks):
        box_distances(queries, points, order[start:stop], gaps)
        is_near = (gaps <= search.distance[:, -1]) & (closest != block)
        search_block(search, bounds, start, stop, np.flatnonzero(is_near))


def prepare(search: Search, order: Ints) -> Bounds:
    origin, unit = _centre_and_extent(search.queries, search.points)
    queries = _augment(search.queries, np.arange(len(search.queries)), origin, unit, True)
    return Bounds(queries, _augment(search.points, order, origin, unit, False), order, unit)


@vector_kernel
def _centre_and_extent(queries: Floats, points: Floats) -> tuple[Floats, float]:
    width = points.shape[1]
    origin, extent = np.zeros(width), np.zeros(width)
    for p in range(len(points)):
        for j in range(width):
            origin[j] += points[p, j] * (1 / len(points))
    for X in (queries, points):
        for i in range(len(X)):
            for j in range(width):
                extent[j] = max(extent[j], abs(X[i, j] - origin[j]))
    unit = 1e-150
    for j in range(width):
        unit = max(unit, extent[j])
    return origin, unit


@vector_kernel
def search_block(search: Search, bounds: Bounds, start: int, stop: int, visitors: Ints) -> None:
    """Compare the queries `visitors` with the points from `start` to `stop` of the order."""
    queries, points, skip, stop_at, found, distance = search
    active, width = np.empty(_QUERY_BLOCK, np.int64), bounds.points.shape[1]
    batch = np.empty((_QUERY_BLOCK, width), np.float32)
    for first in range(start, stop, _POINT_BLOCK):
        last, count = min(first + _POINT_BLOCK, stop), 0
        rows, block = bounds.order[first:last], bounds.points[first:last].T
        for at, q in enumerate(visitors):
            if distance[q, -1] > stop_at[q]:
                for j in range(width):
                    batch[count, j] = bounds.queries[q, j]
                active[count] = q
                count += 1
            if count == _QUERY_BLOCK or (count and at == len(visitors) - 1):
                own, count = np.dot(batch[:count], block), 0
                _refine(own, active, rows, queries, points, bounds.unit**2, skip, found, distance)


@vector_kernel
def _refine(
    bounds: Singles,
    active: Ints,
    rows: Ints,
    queries: Floats,
    points: Floats,
    unit_sq: float,
    skip: Ints,
    found: Ints,
    distance: Floats,
) -> None:
    """Insert the points of one block that beat a query's k-th neighbour into its sorted list."""
    last, size = found.shape[1] - 1, bounds.shape[1]
    for row in range(len(bounds)):
        q = active[row]
        limit = np.float32(distance[q, last] / unit_sq)
        if last == 0 and limit == np.inf:  # a good first guess prunes most other points
            guess = rows[_approx_argmin(bounds[row])]
            if guess != skip[q]:
                limit = np.float32(_sq_distance(queries, q, points, guess) / unit_sq)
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
                p = rows[start + b]
                if run[b] > limit or p == skip[q]:
                    continue
                square = _sq_distance(queries, q, points, p)
                if (square, p) < (distance[q, last], found[q, last]):
                    at = last
                    while at > 0 and (distance[q, at - 1], found[q, at - 1]) > (square, p):
                        distance[q, at], found[q, at] = distance[q, at - 1], found[q, at - 1]
                        at -= 1
                    distance[q, at], found[q, at] = square, p
                    limit = min(limit, np.float32(distance[q, last] / unit_sq))
            if distance[q, last] == 0:
                break


@inlined
def _sq_distance(queries: Floats, q: int, points: Floats, p: int) -> float:
    square = 0.0
    for j in range(points.shape[1]):
        square += (queries[q, j] - points[p, j]) ** 2
    return square


@vector_kernel
def _approx_argmin(bounds: Singles) -> int:
    """Return the index of one of the smallest bounds.

    Floats sort like their bit patterns. Replacing the lowest bits by the index turns the argmin
    into an integer minimum, which vectorises.
    """
    bits, least = bounds.view(np.int32), np.int32(2**31 - 1)
    for b in range(len(bits)):
        key = np.int32((bits[b] & -_POINT_BLOCK) | b)
        least = key if key < least else least
    return int(least & (_POINT_BLOCK - 1))
