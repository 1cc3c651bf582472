"""Nearest neighbours, and the space that they are sought in, for every method that needs them."""

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.numerics.approximate_search import search_approximately
from imbframe.methods.numerics.exact_search import Search, search_exactly
from imbframe.methods.preprocessing.categories import OTHER, Categories
from imbframe.methods.preprocessing.scaling import fit_scaling, standardise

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


def nearest(
    queries: Floats, points: Floats, k: int, skip: Ints | None = None, *, exact: bool = True
) -> Ints:
    """Return the indices of each query's `k` nearest points, nearest first.

    Ties go to the lower index. `skip` names one point per query to leave out, usually the query
    itself. The result is (queries, k), with fewer columns if there are fewer points to choose from.
    Unless `exact`, a large search is approximate, and takes time in proportion to its rows.

    >>> line = np.array([[0.0], [1.0], [5.0]])
    >>> nearest(line, line, 1, skip=np.arange(3)).ravel()
    array([1, 0, 1])
    """
    k = max(0, min(k, len(points) - (skip is not None)))
    return _merge_nearest(np.full((len(queries), k), np.inf), queries, points, skip, exact=exact)


def count_other_class_neighbours(space: Floats, y: Ints, k: int, at_least: int = 1) -> Ints:
    """Count the other-class rows among each row's `k` nearest; 0 if fewer than `at_least`.

    A tie in distance goes to the row's own class, so the order of the rows does not matter. The
    other classes are searched first. The search of a row's own class can then stop as soon as fewer
    than `at_least` other-class neighbours remain, which for most rows is early. A large search is
    approximate.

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


def are_nearest(space: Floats, rows: Ints, others: Ints) -> Bools:
    """Whether no point comes before each of `others` as its row's nearest neighbour.

    The search for a row ends at the first point that is closer. A large one is approximate.
    """
    queries = space.take(rows, axis=0)
    gaps = queries - space.take(others, axis=0)
    squares = np.einsum("ij,ij->i", gaps, gaps)
    rounding = 1e-9 * squares  # the search adds the same terms in another order
    distance = np.nextafter(squares + rounding, np.inf).reshape(-1, 1)
    found = _merge_nearest(distance, queries, space, rows, squares - rounding)[:, 0]
    return (found == others) | (found < 0)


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
    *,
    exact: bool = False,
) -> Ints:
    """Merge `points` into each query's sorted squared `distance`s (queries, k), in place.

    Returns the index of the point at each distance, or −1 for an entry that was already there. The
    search for a query stops once its k-th distance is at most `stop_at`.
    """
    found = np.full(distance.shape, -1)
    if distance.size and len(points):
        search = Search(
            np.ascontiguousarray(queries),
            np.ascontiguousarray(points),
            np.full(len(queries), -1) if skip is None else np.ascontiguousarray(skip),
            np.zeros(len(queries)) if stop_at is None else stop_at,
            found,
            distance,
        )
        (search_exactly if exact else search_approximately)(search)
    return found
