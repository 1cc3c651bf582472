"""Approximate nearest-neighbour search with an inverted file index (IVF).

k-means divides the points into cells, and a query is compared with those of its closest cells.
"""

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.methods.numerics.exact_search import (
    KD_MAX_WIDTH,
    Search,
    prepare,
    search_block,
    search_exactly,
)

EXACT_POINTS, EXACT_QUERIES = 5000, 500  # up to either, an index would save little
_CELL_POINTS, _PROBES = 250, 8  # the points in a cell, on average; the cells that a query visits
_ROUNDS, _SAMPLE_POINTS = 3, 20  # of k-means; the points for each cell that it is fitted to


def search_approximately(search: Search) -> None:
    """Like `search_exactly`, which it is on few points, few queries or few features."""
    queries, points = search.queries, search.points
    is_small = len(points) <= EXACT_POINTS or len(queries) <= EXACT_QUERIES
    if is_small or points.shape[1] <= KD_MAX_WIDTH:
        search_exactly(search)
        return
    centres = _centres(points)
    used, cells = np.unique(_closest(points, centres, 1), return_inverse=True)
    order, edges = _grouped(cells, len(used))
    bounds, count = prepare(search, order), max(_PROBES, search.found.shape[1] + 1)
    probes = _closest(queries, centres[used], min(count, len(used)))
    for visited in (probes[:, :1], probes[:, 1:]):  # the closest cell ends many searches
        visitors, ends = _grouped(visited, len(used))
        for cell in range(len(used)):
            own = visitors[ends[cell] : ends[cell + 1]]
            search_block(search, bounds, edges[cell], edges[cell + 1], own)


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
    """Each query's `k` closest centres, the closest first."""
    size, none = len(queries), np.full(len(queries), -1)
    found, distance = np.full((size, k), -1), np.full((size, k), np.inf)
    search_exactly(Search(queries, centres, none, np.zeros(size), found, distance))
    return found


def _grouped(cells: Ints, count: int) -> tuple[Ints, list[int]]:
    """The rows of `cells`, grouped by each of the `count` cells that they name; and the edges."""
    rows = np.argsort(cells.astype(np.min_scalar_type(count)), axis=None, kind="stable")
    ends = np.bincount(cells.ravel(), minlength=count).cumsum()
    return rows // max(cells.shape[1], 1), [0, *ends.tolist()]
