"""Partitions points into compact blocks, so that a neighbour search can skip most of them."""

import numpy as np

from imbframe.compiled import Floats, Ints, inlined, kernel


@kernel
def partition(points: Floats, max_size: int) -> tuple[Ints, Ints]:
    """Split the points into blocks of at most `max_size`. Returns their order and block edges.

    The blocks are the leaves of a k-d tree. Equal points always keep their order.
    """
    order, spare = np.arange(len(points)), np.empty(len(points), dtype=np.int64)
    edges, stops = np.zeros(len(points) + 1, np.int64), np.empty(len(points) + 1, np.int64)
    count, depth, stops[0] = 0, 0, len(points)
    while depth >= 0:
        rows = order[edges[count] : stops[depth]]
        if len(rows) <= max_size:
            edges[count + 1] = stops[depth]
            count, depth = count + 1, depth - 1
        else:
            lower = _split_at_mean(points, rows, spare)
            depth += 1
            stops[depth] = edges[count] + (lower if 0 < lower < len(rows) else max_size)
    return order, edges[: count + 1]


@inlined
def _split_at_mean(points: Floats, rows: Ints, spare: Ints) -> int:
    """Move the rows below the mean of the most spread feature to the front; return their count."""
    feature, cut, max_spread = 0, 0.0, -1.0
    for j in range(points.shape[1]):
        mean = spread = 0.0
        for row in rows:
            mean += points[row, j] / len(rows)
        for row in rows:
            spread += abs(points[row, j] - mean)
        if spread > max_spread:
            feature, cut, max_spread = j, mean, spread
    lower = 0
    for i in range(len(rows)):
        row = spare[i - lower] = rows[lower] = rows[i]
        lower += points[row, feature] < cut
    for i in range(lower, len(rows)):
        rows[i] = spare[i - lower]
    return lower


@kernel
def box_distances(queries: Floats, points: Floats, rows: Ints, gaps: Floats) -> None:
    """Write into `gaps` a lower bound on each query's squared distance to the points `rows`.

    The bound is just under the squared distance to their bounding box.
    """
    for q in range(len(queries)):
        gaps[q] = 0.0
    for j in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for row in rows:
            low, high = min(low, points[row, j]), max(high, points[row, j])
        for q in range(len(queries)):
            gaps[q] += (1 - 1e-9) * max(low - queries[q, j], queries[q, j] - high, 0.0) ** 2
