"""The random sigmoid layer.

No BLAS is used, so a row's outputs are the same to the bit in a batch of any size.
"""

import numpy as np

from imbframe.compiled import Floats, Singles, inlined, vector_kernel

_GAIN = 2.0  # the standard deviation of a unit's input, whatever the number of features
_FAR = 1e6  # in standard deviations: every unit has saturated, and single precision still holds
_ROWS, _PANEL = 32, 48  # rows that use the weights of so many features while those are in the cache


def draw_layer(n_features: int, n_hidden: int, rng: np.random.Generator) -> Singles:
    """Uniform input weights A for standardised features, with the biases b as the last row."""
    layer = rng.uniform(-1, 1, (n_features + 1, n_hidden))
    layer[:-1] *= _GAIN * np.sqrt(3 / n_features)
    layer[-1] *= _GAIN
    return layer.astype(np.float32)


@inlined
def _sigmoid(x: np.float32) -> np.float32:
    """The logistic function within 1e-6, 6 times as fast as with `np.exp`, as it vectorises.

    exp(−x) is exp(−x/32), squared five times.
    """
    one = np.float32(1)
    y = min(max(x, np.float32(-20)), np.float32(20)) * np.float32(-1 / 32)
    power = one + y * np.float32(1 / 5)
    power = one + y * np.float32(1 / 4) * power
    power = one + y * np.float32(1 / 3) * power
    power = one + y * (one + y * np.float32(1 / 2) * power)
    for _ in range(5):
        power *= power
    return one / (one + power)


@vector_kernel
def hidden_layer(Z: Floats, layer: Singles) -> Floats:
    """H = sigmoid(ZA + b), (rows, hidden units), for standardised rows `Z` without NaN."""
    (rows, width), units = Z.shape, layer.shape[1]
    H, inputs = np.empty((rows, units)), np.empty((min(rows, _ROWS), units), dtype=np.float32)
    z, features = np.empty(_PANEL + 4, dtype=np.float32), np.zeros(_PANEL + 4, dtype=np.uint32)
    for first in range(0, rows, _ROWS):
        block, out = Z[first : first + _ROWS], H[first : first + _ROWS]
        for i in range(len(block)):
            for unit in range(units):
                inputs[i, unit] = layer[width, unit]
        for start in range(0, width, _PANEL):
            for i in range(len(block)):
                found = 0
                for j in range(start, min(start + _PANEL, width)):
                    value = block[i, np.uint64(j)]
                    z[found], features[found] = min(max(value, -_FAR), _FAR), j
                    found += value != 0  # zeros, as most one-hot values are, cost nothing further
                for k in range(found, found + 4):
                    z[k] = 0
                for k in range(0, found, 4):  # four features at a time save three stores in four
                    z0, z1, z2, z3 = z[k], z[k + 1], z[k + 2], z[k + 3]
                    j0, j1, j2, j3 = features[k], features[k + 1], features[k + 2], features[k + 3]
                    for unit in range(units):
                        pair = z0 * layer[j0, unit] + z1 * layer[j1, unit]
                        inputs[i, unit] += pair + z2 * layer[j2, unit] + z3 * layer[j3, unit]
        for i in range(len(block)):
            for unit in range(units):
                out[i, unit] = _sigmoid(inputs[i, unit])
    return H
