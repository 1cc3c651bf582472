"""The kernel of exact nearest-neighbour search.

A single-precision matrix product gives a lower bound on each squared distance. The exact distance
is computed, in double precision, only for points whose bound beats the k-th best so far. So the
result is exact, and the same for any BLAS and any number of threads.
"""

import numpy as np

from imbframe.compiled import Floats, Ints, Singles, inlined, vector_kernel
from imbframe.methods.numerics.blocks import box_distances, partition

_QUERY_BLOCK, _POINT_BLOCK = 128, 512  # a float32 matrix of this shape fits the L2 cache
KD_MAX_WIDTH, _KD_MIN_POINTS = 6, 4096  # k-d blocks pay off on many narrow points
_RUN = 32  # the number of bounds that are tested with one branch


@vector_kernel
def _augment(rows: Floats, order: Ints, origin: Floats, unit: float, as_query: np.bool_) -> Singles:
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


@vector_kernel
def search_exactly(
    queries: Floats, points: Floats, skip: Ints, stop_at: Floats, found: Ints, distance: Floats
) -> None:
    """Update `found` and `distance` with each query's nearest `points`, block by block.

    Those are (queries, k), and the distances are squared and sorted. `skip` names a point for each
    query to leave out. The search for a query ends once its k-th distance is at most `stop_at`.
    """
    width = points.shape[1]
    origin, extent = np.zeros(width), np.full(width, 1e-150)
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
    spatial = width <= KD_MAX_WIDTH and len(points) > _KD_MIN_POINTS
    order, edges = partition(points, _POINT_BLOCK, spatial)
    left = _augment(queries, np.arange(len(queries)), origin, unit, np.bool_(True))
    right = _augment(points, order, origin, unit, np.bool_(False))

    # With k-d blocks, a first pass searches each query's closest block, so the second skips most.
    gaps, closest = np.zeros(len(queries)), np.full(len(queries), -1)
    least = np.full(len(queries), np.inf)
    for b in range(len(edges) - 1 if spatial else 0):
        box_distances(queries, points, order[edges[b] : edges[b + 1]], gaps)
        for q in range(len(queries)):
            if gaps[q] < least[q]:
                closest[q], least[q] = b, gaps[q]
    active = np.empty(_QUERY_BLOCK, np.int64)
    batch = np.empty((_QUERY_BLOCK, width + 2), np.float32)
    for second_pass in range(0 if spatial else 1, 2):
        for b in range(len(edges) - 1):
            rows, block, count = order[edges[b] : edges[b + 1]], right[edges[b] : edges[b + 1]].T, 0
            if spatial and second_pass:
                box_distances(queries, points, rows, gaps)
            for q in range(len(queries)):
                kth = distance[q, -1]
                wanted = (closest[q] != b and gaps[q] <= kth) if second_pass else closest[q] == b
                if wanted and kth > stop_at[q]:
                    for j in range(width + 2):
                        batch[count, j] = left[q, j]
                    active[count] = q
                    count += 1
                if count == _QUERY_BLOCK or (count and q == len(queries) - 1):
                    bounds, count = np.dot(batch[:count], block), 0
                    _refine(bounds, active, rows, queries, points, unit**2, skip, found, distance)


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
