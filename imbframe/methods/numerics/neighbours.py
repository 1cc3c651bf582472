"""Exact nearest neighbours, for every method that needs them.

A single-precision matrix product gives a lower bound of each squared distance. Only points whose
bound beats the k-th best so far are measured, in double precision. So the result is exact, and the
same for any BLAS and any number of threads.
"""

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Singles, inlined, kernel, vector_kernel
from imbframe.methods.numerics.blocks import box_gaps, in_blocks
from imbframe.methods.preprocessing.categories import OTHER, Categories
from imbframe.methods.preprocessing.scaling import fit_scaling, standardise

_QUERY_BLOCK, _POINT_BLOCK = 128, 512  # their product, in floats, stays in the L2 cache
_NARROW, _MANY_POINTS = 6, 4096  # where it pays to skip blocks by their place
_RUN = 32  # bounds that are tested with one branch
_CATEGORY_AXES = 16  # the commonest values of a category each get an axis; the rest share none


def embed(X: Floats, categorical: Bools | None = None) -> Floats:
    """Coordinates in which Euclidean distance does not depend on the features' units.

    Numbers are standardised, and a missing one is put at the mean. Two different categories lie
    as far apart as two random values of a number do on average.
    """
    if categorical is None or not categorical.any():
        return standardise(X, fit_scaling(X))
    table, nominal = Categories(int(categorical.sum()), _CATEGORY_AXES + 2), X[:, categorical]
    table.learn(nominal)
    numbers = embed(X.compress(~categorical, axis=1))
    return _with_axes(numbers, table.codes(nominal), np.count_nonzero(table.counts, axis=1))


@kernel
def _with_axes(numbers: Floats, codes: Ints, axes: Ints) -> Floats:
    """`numbers`, followed by `axes` columns for each category, one for each of its first codes."""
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
    """The indices of each query's `k` nearest points, nearest first; ties go to the lower index.

    `skip` names one point per query to leave out, usually the query itself. The result is
    (queries, k), with fewer columns where there are fewer points to choose from.

    >>> line = np.array([[0.0], [1.0], [5.0]])
    >>> nearest(line, line, 1, skip=np.arange(3)).ravel()
    array([1, 0, 1])
    """
    k = max(0, min(k, len(points) - (skip is not None)))
    return _improve(np.full((len(queries), k), np.inf), queries, points, skip)


def count_other_class_neighbours(space: Floats, y: Ints, k: int, at_least: int = 1) -> Ints:
    """How many of each row's `k` nearest rows have another class; 0 if fewer than `at_least`.

    A tie in distance goes to the row's own class, so the order of the rows does not matter. The
    other classes are searched first. The search of a row's own class then ends as soon as too few
    strangers are left among its neighbours, which for most rows is early.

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
        _improve(distance, own, space[y != code])
        enough = np.nan_to_num(distance[:, at_least - 1])
        distance = np.nextafter(distance, np.inf)  # so that a tie displaces the stranger
        friends = _improve(distance, own, own, np.arange(len(own)), enough)
        counts[members] = (friends < 0).sum(axis=1)
    return np.where(counts >= at_least, counts, 0)


@kernel
def nearest_among(space: Floats, rows: Ints, candidates: Ints) -> Ints:
    """For each of `rows`, the nearest of `candidates`, of which there must be one."""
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
    distance, enough, found = np.empty((size, 1)), np.empty(size), np.full((size, 1), -1)
    for i in range(size):
        square = _square(space, rows[i], space, others[i])
        rounding = 1e-9 * square  # the search adds the same terms in another order
        distance[i, 0], enough[i] = np.nextafter(square + rounding, np.inf), square - rounding
    if size:
        _search(_take(space, rows), space, rows, enough, found, distance)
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
    """Rows near the centre are neighbours most often, so searches that meet them first end soon."""
    gaps = space[rows]
    gaps -= gaps.mean(axis=0)
    return rows[np.argsort(np.einsum("ij,ij->i", gaps, gaps))]


def _improve(
    distance: Floats,
    queries: Floats,
    points: Floats,
    skip: Ints | None = None,
    enough: Floats | None = None,
) -> Ints:
    """Merge `points` into each query's sorted squared `distance`s, (queries, k), in place.

    Returns the point behind each distance, or −1 where the entry was there before. A query is left
    alone once its last distance is down to `enough`.
    """
    found = np.full(distance.shape, -1)
    if distance.size and len(points):
        _search(
            np.ascontiguousarray(queries),
            np.ascontiguousarray(points),
            np.full(len(queries), -1) if skip is None else np.ascontiguousarray(skip),
            np.zeros(len(queries)) if enough is None else enough,
            found,
            distance,
        )
    return found


@vector_kernel
def _lift(rows: Floats, order: Ints, origin: Floats, unit: float, as_query: bool) -> Singles:
    """Rows for which query · point = |query − point|² / unit², less more than rounding can add."""
    count, width = rows.shape
    safety = 1 - 4e-7 * (width + 8)
    factor = -2.0 if as_query else 1.0
    lifted = np.ones((count, width + 2), dtype=np.float32)
    for i in range(count):
        norm = 0.0
        for j in range(width):
            value = (rows[order[i], j] - origin[j]) / unit
            lifted[i, j] = factor * value
            norm += value * value
        lifted[i, width + as_query] = safety * norm - 1e-30
    return lifted


@vector_kernel
def _search(
    queries: Floats, points: Floats, skip: Ints, enough: Floats, found: Ints, distance: Floats
) -> None:
    width = points.shape[1]
    origin, reach = np.zeros(width), np.full(width, 1e-150)
    for p in range(len(points)):
        for j in range(width):
            origin[j] += points[p, j] * (1 / len(points))
    for X in (queries, points):
        for i in range(len(X)):
            for j in range(width):
                reach[j] = max(reach[j], abs(X[i, j] - origin[j]))
    unit = 1e-150
    for j in range(width):
        unit = max(unit, reach[j])
    by_place = width <= _NARROW and len(points) > _MANY_POINTS
    order, edges = in_blocks(points, _POINT_BLOCK, by_place)
    left = _lift(queries, np.arange(len(queries)), origin, unit, True)
    right = _lift(points, order, origin, unit, False)

    # A query first visits its nearest block, after which most others are out of its reach.
    gaps, homes = np.zeros(len(queries)), np.full(len(queries), -1)
    least = np.full(len(queries), np.inf)
    for b in range(len(edges) - 1 if by_place else 0):
        box_gaps(queries, points, order[edges[b] : edges[b + 1]], gaps)
        for q in range(len(queries)):
            if gaps[q] < least[q]:
                homes[q], least[q] = b, gaps[q]
    some, lifted = np.empty(_QUERY_BLOCK, np.int64), np.empty((_QUERY_BLOCK, width + 2), np.float32)
    for away in range(0 if by_place else 1, 2):
        for b in range(len(edges) - 1):
            rows, block, count = order[edges[b] : edges[b + 1]], right[edges[b] : edges[b + 1]].T, 0
            if by_place and away:
                box_gaps(queries, points, rows, gaps)
            for q in range(len(queries)):
                kth = distance[q, -1]
                if (homes[q] != b) == away and kth > enough[q] and (gaps[q] <= kth or not away):
                    for j in range(width + 2):
                        lifted[count, j] = left[q, j]
                    some[count] = q
                    count += 1
                if count == _QUERY_BLOCK or (count and q == len(queries) - 1):
                    bounds, count = np.dot(lifted[:count], block), 0
                    _measure(bounds, some, rows, queries, points, unit**2, skip, found, distance)


@vector_kernel
def _measure(
    bounds: Singles,
    active: Ints,
    rows: Ints,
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
        q = active[row]
        limit = np.float32(distance[q, last] / area)
        if last == 0 and limit == np.inf:  # a good first guess spares measuring most of the others
            guess = rows[_about_least(bounds[row])]
            if guess != skip[q]:
                limit = np.float32(_square(queries, q, points, guess) / area)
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
                square = _square(queries, q, points, p)
                if (square, p) < (distance[q, last], found[q, last]):
                    at = last
                    while at > 0 and (distance[q, at - 1], found[q, at - 1]) > (square, p):
                        distance[q, at], found[q, at] = distance[q, at - 1], found[q, at - 1]
                        at -= 1
                    distance[q, at], found[q, at] = square, p
                    limit = min(limit, np.float32(distance[q, last] / area))
            if distance[q, last] == 0:
                break


@inlined
def _square(queries: Floats, q: int, points: Floats, p: int) -> float:
    square = 0.0
    for j in range(points.shape[1]):
        square += (queries[q, j] - points[p, j]) ** 2
    return square


@vector_kernel
def _about_least(bounds: Singles) -> int:
    """Where one of the least bounds is. Floats order as their bits do, and the index replaces the
    last of these, so it is an integer minimum, which vectorises."""
    bits, least = bounds.view(np.int32), np.int32(2**31 - 1)
    for b in range(len(bits)):
        key = np.int32((bits[b] & -_POINT_BLOCK) | b)
        least = key if key < least else least
    return int(least & (_POINT_BLOCK - 1))
