"""Approximate nearest-neighbour search with an inverted file index (IVF).

k-means divides the points into cells, and a query is compared with those of its closest cells.
"""

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.methods.numerics.exact_search import KD_MAX_WIDTH, search_exactly

EXACT_POINTS, EXACT_QUERIES = 5000, 500  # up to either, an index would save little
_CELL_POINTS, _PROBES = 250, 8  # the points in a cell, on average; the cells that a query visits
_ROUNDS, _SAMPLE_POINTS = 3, 20  # of k-means; the points for each cell that it is fitted to
_BLOCK_CELLS = 1 << 16  # distances to centres that are computed at a time


def search_approximately(
    queries: Floats, points: Floats, skip: Ints, stop_at: Floats, found: Ints, distance: Floats
) -> None:
    """Like `search_exactly`, which it is on few points, few queries or few features."""
    is_small = len(points) <= EXACT_POINTS or len(queries) <= EXACT_QUERIES
    if is_small or points.shape[1] <= KD_MAX_WIDTH:
        search_exactly(queries, points, skip, stop_at, found, distance)
        return
    centres = _centres(points)
    used, cells = np.unique(_closest(points, centres, 1), return_inverse=True)
    members = _groups(cells, len(used))
    probes = _closest(queries, centres[used], min(max(_PROBES, found.shape[1] + 1), len(used)))
    for visited in (probes[:, :1], probes[:, 1:]):  # the closest cell ends many searches
        for rows, visitors in zip(members, _groups(visited, len(used)), strict=True):
            own = visitors[distance[visitors, -1] > stop_at[visitors]]
            place = np.searchsorted(rows, skip[own]).clip(max=len(rows) - 1)
            own_skip = np.where(rows[place] == skip[own], place, -1)
            # Neighbours from other cells are negative meanwhile, to tell them from this one's.
            own_found, own_distance = -2 - found.take(own, axis=0), distance.take(own, axis=0)
            cell = queries.take(own, axis=0), points.take(rows, axis=0)
            search_exactly(*cell, own_skip, stop_at[own], own_found, own_distance)
            found[own] = np.where(own_found < 0, -2 - own_found, rows[own_found.clip(min=0)])
            distance[own] = own_distance


def _centres(points: Floats) -> Floats:
    """By Lloyd's algorithm on a sample, which is the same each time."""
    count = len(points) // _CELL_POINTS
    sample = points[np.random.default_rng(0).permutation(len(points))[: count * _SAMPLE_POINTS]]
    centres = sample[:count]
    for _ in range(_ROUNDS):
        cells = _closest(sample, centres, 1)[:, 0]
        sizes = np.bincount(cells)
        sums = np.column_stack([np.bincount(cells, column) for column in sample.T])
        centres = sums[sizes > 0] / sizes[sizes > 0, None]
    return centres


def _closest(queries: Floats, centres: Floats, k: int) -> Ints:
    """Each query's `k` closest centres. The closest comes first, and the others in any order."""
    found, step = np.empty((len(queries), k), np.int64), _BLOCK_CELLS // len(centres) + 1
    halves = np.einsum("ij,ij->i", centres, centres) / 2
    for start in range(0, len(queries), step):
        gaps, own = queries[start : start + step] @ centres.T, found[start : start + step]
        np.subtract(halves, gaps, out=gaps)
        own[:, 0] = gaps.argmin(axis=1)
        if k > 1:
            gaps[np.arange(len(gaps)), own[:, 0]] = np.inf
            own[:, 1:] = gaps.argpartition(k - 2, axis=1)[:, : k - 1]
    return found


def _groups(cells: Ints, count: int) -> list[Ints]:
    """For each of `count` cells, the rows of `cells` that name it, in their order."""
    rows = np.argsort(cells.astype(np.min_scalar_type(count)), axis=None, kind="stable")
    ends = np.bincount(cells.ravel(), minlength=count).cumsum()
    return np.split(rows // max(cells.shape[1], 1), ends[:-1])
