"""Gather points into blocks that lie close together, so that a search can pass most of them by."""

import numpy as np

from imbframe.compiled import Floats, Ints, inlined, kernel


@kernel
def in_blocks(points: Floats, most: int, by_place: bool) -> tuple[Ints, Ints]:
    """An order of the points, and where in it each block of at most `most` starts and ends.

    With `by_place`, these are the leaves of a k-d tree. Equal points always keep their order.
    """
    order, spare = np.arange(len(points)), np.empty(len(points), dtype=np.int64)
    edges, stops = np.zeros(len(points) + 1, np.int64), np.empty(len(points) + 1, np.int64)
    count, depth, stops[0] = 0, 0, len(points)
    while depth >= 0:
        rows = order[edges[count] : stops[depth]]
        if len(rows) <= most:
            edges[count + 1] = stops[depth]
            count, depth = count + 1, depth - 1
        else:
            lower = _halve(points, rows, spare) if by_place else 0
            depth += 1
            stops[depth] = edges[count] + (lower if 0 < lower < len(rows) else most)
    return order, edges[: count + 1]


@inlined
def _halve(points: Floats, rows: Ints, spare: Ints) -> int:
    """Put first the rows below the mean of the feature that varies most; return their number."""
    feature, cut, widest = 0, 0.0, -1.0
    for j in range(points.shape[1]):
        mean = spread = 0.0
        for row in rows:
            mean += points[row, j] / len(rows)
        for row in rows:
            spread += abs(points[row, j] - mean)
        if spread > widest:
            feature, cut, widest = j, mean, spread
    lower = 0
    for i in range(len(rows)):
        row = spare[i - lower] = rows[lower] = rows[i]
        lower += points[row, feature] < cut
    for i in range(lower, len(rows)):
        rows[i] = spare[i - lower]
    return lower


@kernel
def box_gaps(queries: Floats, points: Floats, rows: Ints, gaps: Floats) -> None:
    """Write a little less than each query's squared distance from the box around those points."""
    for q in range(len(queries)):
        gaps[q] = 0.0
    for j in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for row in rows:
            low, high = min(low, points[row, j]), max(high, points[row, j])
        for q in range(len(queries)):
            gaps[q] += (1 - 1e-9) * max(low - queries[q, j], queries[q, j] - high, 0.0) ** 2
