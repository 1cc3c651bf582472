"""Exact nearest neighbours, for every method that needs them.

A single-precision matrix product gives a lower bound of each squared distance. Only points whose
bound beats the k-th best so far are measured, in double precision. So the result is exact, and the
same for any BLAS and any number of threads.
"""

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Singles, inlined, kernel, vector_kernel
from imbframe.methods.categories import OTHER, Categories
from imbframe.methods.scaling import fit_scaling, standardise

_QUERY_BLOCK, _POINT_BLOCK = 128, 512  # their product, in floats, stays in the L2 cache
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


def count_strangers(space: Floats, y: Ints, k: int, at_least: int = 1) -> Ints:
    """How many of each row's `k` nearest rows have another class; 0 if fewer than `at_least`.

    A tie in distance goes to the row's own class, so the order of the rows does not matter. The
    other classes are searched first. The search of a row's own class then ends as soon as too few
    strangers are left among its neighbours, which for most rows is early.

    >>> count_strangers(np.array([[0.0], [1.0], [2.0], [2.5]]), np.array([0, 0, 0, 1]), 2)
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
def _search(
    queries: Floats, points: Floats, skip: Ints, enough: Floats, found: Ints, distance: Floats
) -> None:
    width = points.shape[1]
    origin, reach = np.zeros(width), np.full(width, 1e-150)
    for p in range(len(points)):
        for j in range(width):
            origin[j] += points[p, j] * (1 / len(points))
    for rows in (queries, points):
        for i in range(len(rows)):
            for j in range(width):
                reach[j] = max(reach[j], abs(rows[i, j] - origin[j]))
    unit = 1e-150
    for j in range(width):
        unit = max(unit, reach[j])
    left, right = _lift(queries, origin, unit, True), _lift(points, origin, unit, False)

    active = np.arange(len(queries))  # the query behind each row of `left`
    for p0 in range(0, len(points), _POINT_BLOCK):
        block = right[p0 : p0 + _POINT_BLOCK].T
        for q0 in range(0, len(active), _QUERY_BLOCK):
            some = active[q0 : q0 + _QUERY_BLOCK]
            bounds = np.dot(left[q0 : q0 + len(some)], block)
            _measure(bounds, some, p0, queries, points, unit * unit, skip, found, distance)
        count = len(active)
        for row in range(count - 1, -1, -1):
            if distance[active[row], -1] <= enough[active[row]]:
                count -= 1
                active[row] = active[count]
                for j in range(width + 2):
                    left[row, j] = left[count, j]
        active = active[:count]


@vector_kernel
def _measure(
    bounds: Singles,
    active: Ints,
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
        q = active[row]
        limit = np.float32(distance[q, last] / area)
        if last == 0 and limit == np.inf:  # a good first guess spares measuring most of the others
            guess = p0 + _about_least(bounds[row])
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
                p = p0 + start + b
                if run[b] > limit or p == skip[q]:
                    continue
                square = _square(queries, q, points, p)
                if square < distance[q, last]:
                    at = last
                    while at > 0 and distance[q, at - 1] > square:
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
