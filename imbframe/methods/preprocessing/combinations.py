"""The products, ratios and differences of pairs of numbers."""

import numpy as np

from imbframe.compiled import Floats, Singles, kernel

OPERATORS = "*/-"
MOST_NUMBERS = 7  # that are worth combining: they make 63 features


@kernel
def combine_pairs(X: Floats) -> Singles:
    """For each pair of columns, in the order of `itertools.combinations`, each of the `OPERATORS`.

    A result that single precision cannot hold is missing.
    """
    size, count = X.shape
    out = np.empty((size, 3 * count * (count - 1) // 2), np.float32)
    for i in range(size):
        k = 0
        for first in range(count):
            for second in range(first + 1, count):
                a, b = X[i, first], X[i, second]
                for value in (a * b, a / b, a - b):
                    out[i, k], k = value if abs(value) < 1e38 else np.nan, k + 1
    return out
