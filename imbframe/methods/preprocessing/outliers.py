"""Clipping of extreme outliers, so that one value cannot spoil what a model learns."""

import numpy as np

from imbframe.compiled import Bools, Floats, kernel

_MARGIN = 10.0


@kernel
def clip_outliers(X: Floats, categorical: Bools) -> Floats:
    """`X` with each feature's two largest and two smallest values clipped to within ten times the
    range of the others. They stay the extremes, but cannot dominate a long-lived variance."""
    tops, bottoms = _extremes(X, 1.0), _extremes(X, -1.0)
    result = X
    for j in range(X.shape[1]):
        top, bottom = tops[2, j], -bottoms[2, j]
        # A sparse feature has no range to go by.
        reach = _MARGIN * (top - bottom) if top > bottom else 1e6 * (1 + abs(top))
        low, high = bottom - reach, top + reach
        if top >= bottom and not categorical[j] and (tops[0, j] > high or -bottoms[0, j] < low):
            result = X.copy() if result is X else result
            for i in range(len(X)):
                result[i, j] = high if X[i, j] > high else low if X[i, j] < low else X[i, j]
    return result


@kernel
def _extremes(X: Floats, sign: float) -> Floats:
    """The three largest values of each column of `sign * X`, descending."""
    ends = np.full((3, X.shape[1]), -np.inf)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            value, first, second, third = sign * X[i, j], ends[0, j], ends[1, j], ends[2, j]
            value = value if value == value else -np.inf
            lower = value if value < first else first
            lowest = lower if lower < second else second
            ends[0, j] = value if value > first else first
            ends[1, j] = lower if lower > second else second
            ends[2, j] = lowest if lowest > third else third
    return ends
