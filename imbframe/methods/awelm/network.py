"""The forward pass: a random sigmoid layer, then a linear one.

No BLAS is used, so a row's outputs are the same to the bit in a batch of any size.
"""

import numpy as np

from imbframe.compiled import Floats, Singles, vector_kernel

_GAIN = 2.0  # the standard deviation of a unit's input, whatever the number of features
_FAR = 1e6  # in standard deviations: every unit has saturated, and single precision still holds


def draw_layer(n_features: int, n_hidden: int, rng: np.random.Generator) -> Singles:
    """Uniform input weights A for standardised features, with the biases b as the last row."""
    layer = rng.uniform(-1, 1, (n_features + 1, n_hidden))
    layer[:-1] *= _GAIN * np.sqrt(3 / n_features)
    layer[-1] *= _GAIN
    return layer.astype(np.float32)


def hidden_layer(Z: Floats, layer: Singles) -> Floats:
    """H = sigmoid(ZA + b), (rows, hidden units), for standardised rows `Z` without NaN."""
    H = _half_inputs(Z, layer)
    np.tanh(H, out=H)  # sigmoid(x) = (1 + tanh(x/2)) / 2, which cannot overflow
    H += 1
    H *= 0.5
    return H.astype(np.float64)


@vector_kernel
def output_layer(H: Floats, beta: Floats) -> Floats:
    """The scores (rows, classes) for output weights `beta` (classes, hidden units)."""
    scores = np.empty((len(H), len(beta)))
    for i in range(len(H)):
        for c in range(len(beta)):
            score = 0.0
            for unit in range(H.shape[1]):
                score += H[i, unit] * beta[c, unit]
            scores[i, c] = score
    return scores


@vector_kernel
def _half_inputs(Z: Floats, layer: Singles) -> Singles:
    """(ZA + b) / 2. Features go four at a time, which saves three stores in four."""
    rows, width = Z.shape
    inputs = np.zeros((rows, layer.shape[1]), dtype=np.float32)
    z = np.full(width + 1, 0.5, dtype=np.float32)
    whole = len(z) - len(z) % 4
    for i in range(rows):
        out = inputs[i]
        for j in range(width):
            z[j] = 0.5 * min(max(Z[i, j], -_FAR), _FAR)
        for j in range(0, whole, 4):
            z0, z1, z2, z3 = z[j], z[j + 1], z[j + 2], z[j + 3]
            a0, a1, a2, a3 = layer[j], layer[j + 1], layer[j + 2], layer[j + 3]
            for unit in range(len(out)):
                out[unit] += z0 * a0[unit] + z1 * a1[unit] + z2 * a2[unit] + z3 * a3[unit]
        for j in range(whole, len(z)):
            z0, a0 = z[j], layer[j]
            for unit in range(len(out)):
                out[unit] += z0 * a0[unit]
    return inputs
