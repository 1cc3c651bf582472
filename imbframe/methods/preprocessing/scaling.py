"""Standardises features, tolerating missing values, constant columns and any magnitude."""

import numpy as np

from imbframe.compiled import Floats, kernel


@kernel
def fit_scaling(X: Floats) -> Floats:
    """Return the statistics (3, features) that `standardise` needs.

    The rows are each column's peak (its largest absolute value), then the mean and 1/σ of column /
    peak.
    """
    rows, width = X.shape
    peak = np.full(width, 1e-300)  # dividing by it first keeps the squares of 1e308 finite
    count, mean, squares = np.zeros(width), np.zeros(width), np.zeros(width)
    for i in range(rows):
        for j in range(width):
            size, most = abs(X[i, j]), peak[j]
            peak[j] = size if size > most else most
    for i in range(rows):
        for j in range(width):
            z = X[i, j] / peak[j]
            count[j] += 1.0 if z == z else 0.0
            mean[j] += z if z == z else 0.0
    for j in range(width):
        mean[j] /= max(count[j], 1.0)
    for i in range(rows):
        for j in range(width):
            z = X[i, j] / peak[j] - mean[j]
            squares[j] += z * z if z == z else 0.0
    scaling = np.empty((3, width))
    for j in range(width):
        scaling[0, j], scaling[1, j] = peak[j], mean[j]
        scaling[2, j] = np.sqrt(count[j] / squares[j]) if squares[j] > 0 else 0.0
    return scaling


@kernel
def standardise(X: Floats, scaling: Floats) -> Floats:
    """Return the z-scores of `X`, with 0 for a missing value or a constant column."""
    peak, mean, factor = scaling[0], scaling[1], scaling[2]
    Z = np.empty(X.shape)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            z = (X[i, j] / peak[j] - mean[j]) * factor[j]
            Z[i, j] = z if z == z else 0.0
    return Z
