"""Finds exact nearest neighbours, for every method that needs them.

A single-precision matrix product gives a lower bound on each squared distance. The exact distance
is computed, in double precision, only for points whose bound beats the k-th best so far. So the
result is exact, and the same for any BLAS and any number of threads.
"""

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Singles, inlined, kernel, vector_kernel
from imbframe.methods.numerics.blocks import box_distances, partition
from imbframe.methods.preprocessing.categories import OTHER, Categories
from imbframe.methods.preprocessing.scaling import fit_scaling, standardise

_QUERY_BLOCK, _POINT_BLOCK = 128, 512  # a float32 matrix of this shape fits the L2 cache
_KD_MAX_WIDTH, _KD_MIN_POINTS = 6, 4096  # k-d blocks pay off on many narrow points
_RUN = 32  # the number of bounds that are tested with one branch
_ONE_HOT_VALUES = 16  # a feature's commonest categories get a column; the rest are all zeros


def embed(X: Floats, categorical: Bools | None = None) -> Floats:
    """Map rows to coordinates in which Euclidean distance does not depend on units.

    Numeric features are standardised, with missing values at the mean. Categorical features are
    one-hot encoded, so two different categories are as far apart as two random values of a numeric
    feature are on average.
    """
    if categorical is None or not categorical.any():
        return standardise(X, fit_scaling(X))
    table, nominal = Categories(int(categorical.sum()), _ONE_HOT_VALUES + 2), X[:, categorical]
    table.learn(nominal)
    numbers = embed(X.compress(~categorical, axis=1))
    return _append_one_hot(numbers, table.codes(nominal), np.count_nonzero(table.counts, axis=1))


@kernel
def _append_one_hot(numbers: Floats, codes: Ints, axes: Ints) -> Floats:
    """Append the one-hot encoding of `codes` to `numbers`, with `axes[j]` columns for feature j."""
    space = np.zeros((len(numbers), numbers.shape[1] + axes.sum()))
    for i in range(len(space)):
        start = numbers.shape[1]
        for j in range(start):
            space[i, j] = numbers[i, j]
        for j in range(len(axes)):
            if codes[i, j] > OTHER:
                space[i, start + codes[i, j] - OTHER - 1] = 1.0
            start += axes[j]
    return space


def nearest(queries: Floats, points: Floats, k: int, skip: Ints | None = None) -> Ints:
    """Return the indices of each query's `k` nearest points, nearest first.

    Ties go to the lower index. `skip` names one point per query to leave out, usually the query
    itself. The result is (queries, k), with fewer columns if there are fewer points to choose from.

    >>> line = np.array([[0.0], [1.0], [5.0]])
    >>> nearest(line, line, 1, skip=np.arange(3)).ravel()
    array([1, 0, 1])
    """
    k = max(0, min(k, len(points) - (skip is not None)))
    return _merge_nearest(np.full((len(queries), k), np.inf), queries, points, skip)


def count_other_class_neighbours(space: Floats, y: Ints, k: int, at_least: int = 1) -> Ints:
    """Count the other-class rows among each row's `k` nearest; 0 if fewer than `at_least`.

    A tie in distance goes to the row's own class, so the order of the rows does not matter. The
    other classes are searched first. The search of a row's own class can then stop as soon as fewer
    than `at_least` other-class neighbours remain, which for most rows is early.

    >>> line = np.array([[0.0], [1.0], [2.0], [2.5]])
    >>> count_other_class_neighbours(line, np.array([0, 0, 0, 1]), 2)
    array([0, 0, 1, 2])
    """
    counts = np.zeros(len(y), dtype=np.int64)
    k = min(k, len(y) - 1)
    for code in np.unique(y) if k >= at_least else ():
        members = _central_first(space, np.flatnonzero(y == code))
        own = space[members]
        distance = np.full((len(own), k), np.inf)
        _merge_nearest(distance, own, space[y != code])
        stop_at = np.nan_to_num(distance[:, at_least - 1])
        distance = np.nextafter(distance, np.inf)  # so that a same-class row wins a tie
        same_class = _merge_nearest(distance, own, own, np.arange(len(own)), stop_at)
        counts[members] = (same_class < 0).sum(axis=1)
    return np.where(counts >= at_least, counts, 0)


@kernel
def nearest_among(space: Floats, rows: Ints, candidates: Ints) -> Ints:
    """Return, for each of `rows`, the nearest of `candidates`, which must not be empty."""
    size, skip, chosen = len(rows), np.full(len(rows), -1), np.empty(len(rows), dtype=np.int64)
    distance, found = np.full((size, 1), np.inf), np.full((size, 1), -1)
    _search(_take(space, rows), _take(space, candidates), skip, np.zeros(size), found, distance)
    for i in range(size):
        chosen[i] = candidates[found[i, 0]]
    return chosen


@kernel
def are_nearest(space: Floats, rows: Ints, others: Ints) -> Bools:
    """Whether each of `others` is the nearest neighbour of its row, as `nearest` would find it.

    The search for a row ends at the first point that is closer.
    """
    size, confirmed = len(rows), np.empty(len(rows), dtype=np.bool_)
    distance, stop_at, found = np.empty((size, 1)), np.empty(size), np.full((size, 1), -1)
    for i in range(size):
        square = _sq_distance(space, rows[i], space, others[i])
        rounding = 1e-9 * square  # the search adds the same terms in another order
        distance[i, 0], stop_at[i] = np.nextafter(square + rounding, np.inf), square - rounding
    if size:
        _search(_take(space, rows), space, rows, stop_at, found, distance)
    for i in range(size):
        confirmed[i] = found[i, 0] == others[i]
    return confirmed


@kernel
def _take(space: Floats, rows: Ints) -> Floats:
    taken = np.empty((len(rows), space.shape[1]))
    for i, row in enumerate(rows):
        for j in range(space.shape[1]):
            taken[i, j] = space[row, j]
    return taken


def _central_first(space: Floats, rows: Ints) -> Ints:
    """Sort `rows` by distance from their mean. Central rows make searches stop sooner."""
    gaps = space[rows]
    gaps -= gaps.mean(axis=0)
    return rows[np.argsort(np.einsum("ij,ij->i", gaps, gaps))]


def _merge_nearest(
    distance: Floats,
    queries: Floats,
    points: Floats,
    skip: Ints | None = None,
    stop_at: Floats | None = None,
) -> Ints:
    """Merge `points` into each query's sorted squared `distance`s (queries, k), in place.

    Returns the index of the point at each distance, or −1 for an entry that was already there. The
    search for a query stops once its k-th distance is at most `stop_at`.
    """
    found = np.full(distance.shape, -1)
    if distance.size and len(points):
        _search(
            np.ascontiguousarray(queries),
            np.ascontiguousarray(points),
            np.full(len(queries), -1) if skip is None else np.ascontiguousarray(skip),
            np.zeros(len(queries)) if stop_at is None else stop_at,
            found,
            distance,
        )
    return found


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


@vector_kernel
def _search(
    queries: Floats, points: Floats, skip: Ints, stop_at: Floats, found: Ints, distance: Floats
) -> None:
    """Update `found` and `distance` with each query's nearest `points`, block by block."""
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
    spatial = width <= _KD_MAX_WIDTH and len(points) > _KD_MIN_POINTS
    order, edges = partition(points, _POINT_BLOCK, spatial)
    left = _augment(queries, np.arange(len(queries)), origin, unit, True)
    right = _augment(points, order, origin, unit, False)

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
