"""The detection of a feature that gives the label away, such as a chargeback's reason."""

import numpy as np

from imbframe.compiled import Bools, Floats, Ints

_FILLED_ROWS, _SEPARATED_ROWS = 3, 30  # of a class, without which either could be chance


def leaking_columns(X: Floats, y: Ints, categorical: Bools) -> dict[int, int]:
    """The columns that alone tell a class from all others, each with that class.

    Such a column has values only for that class, or only for the others, or its values for the
    two do not overlap.
    """
    found: dict[int, int] = {}
    is_missing, sizes = np.isnan(X), np.bincount(y)
    for code in np.argsort(-sizes).tolist():  # so that the rarest class is the one that is named
        is_own, fewest = y == code, min(sizes[code], len(y) - sizes[code])
        if fewest < _FILLED_ROWS:
            continue
        filled = [(~is_missing[rows]).mean(axis=0) for rows in (is_own, ~is_own)]
        leaks = (np.minimum(*filled) == 0) & (np.maximum(*filled) >= 0.9)
        if fewest >= _SEPARATED_ROWS:
            own, others = X[is_own], X[~is_own]
            is_apart = (own.min(0) > others.max(0)) | (own.max(0) < others.min(0))
            leaks |= is_apart & ~categorical
            for column in np.flatnonzero(categorical & ~is_missing.any(axis=0)):
                values = np.unique(own[:, column])
                is_repeated = 3 * len(values) <= len(own)  # unlike an id
                leaks[column] = is_repeated and not np.isin(others[:, column], values).any()
        found |= dict.fromkeys(np.flatnonzero(leaks).tolist(), code)
    return found
