"""Computes AWELM's row weights, the diagonal of W: the cost of an error on each row."""

from typing import Literal

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.methods.numerics.neighbours import count_other_class_neighbours

Weighting = Literal["adaptive", "minority", "w1", "w2", "none"]
ImbalanceRatio = Literal["minority/majority", "majority/minority"]

_GOLDEN_SECTION = 0.618


def row_weights(
    Z: Floats,
    y: Ints,
    weighting: Weighting = "adaptive",
    k: int = 5,
    imbalance_ratio: ImbalanceRatio = "minority/majority",
) -> Floats:
    """Return the weight of each standardised row of `Z`. Class codes may be absent from `y`."""
    _, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    weights = class_weights(sizes, weighting)[codes]
    if weighting in ("adaptive", "minority") and len(sizes) > 1:
        extra = border_weights(Z, codes, k, imbalance_ratio)
        if weighting == "minority":
            extra[codes == sizes.argmax()] = 0
        weights += extra
    return weights


def class_weights(sizes: Ints | Floats, weighting: Weighting = "adaptive") -> Floats:
    """Return the base weight of a row of each class, from the classes' positive `sizes`.

    For two classes the paper's adaptive weight is 1 − n/N. That equals (1/n) / Σ(1/n), which is
    used here because it also gives each class the same total weight when there are more than two.

    >>> class_weights(np.array([90, 10])).round(3)
    array([0.1, 0.9])
    """
    inverse: Floats = 1.0 / sizes
    if weighting == "none":
        return np.ones(len(sizes))
    if weighting == "w1":
        return inverse
    if weighting == "w2":
        return np.where(sizes > sizes.mean(), _GOLDEN_SECTION * inverse, inverse)
    return inverse / float(inverse.sum())


def border_weights(
    Z: Floats, y: Ints, k: int, imbalance_ratio: ImbalanceRatio = "minority/majority"
) -> Floats:
    """Return each row's border weight: the imbalance ratio × its other-class neighbour share."""
    sizes = np.unique(y, return_counts=True)[1]
    ratio = float(sizes.min() / sizes.max())
    share = count_other_class_neighbours(Z, y, k) / max(min(k, len(y) - 1), 1)
    return share * (ratio if imbalance_ratio == "minority/majority" else 1 / ratio)
