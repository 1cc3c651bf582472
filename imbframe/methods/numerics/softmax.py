"""Softmax regression's parts: logits, probabilities from them, and a fit by L-BFGS."""

import numpy as np

from imbframe.compiled import Floats, Ints, Singles, kernel, vector_kernel

_MEMORY = 6  # steps that L-BFGS remembers


@vector_kernel
def output_layer(H: Floats, beta: Floats) -> Floats:
    """The scores (rows, classes) for weights `beta` (classes, inputs). Without BLAS, a row's do not
    depend on the other rows."""
    scores = np.empty((len(H), len(beta)))
    for i in range(len(H)):
        for c in range(len(beta)):
            score = 0.0
            for unit in range(H.shape[1]):
                score += H[i, unit] * beta[c, unit]
            scores[i, c] = score
    return scores


@kernel
def softmax(logits: Floats) -> Floats:
    """Turn (rows, classes) logits into probabilities, in place."""
    for i in range(len(logits)):
        peak, total = -np.inf, 0.0
        for c in range(logits.shape[1]):
            peak = max(peak, logits[i, c])
        for c in range(logits.shape[1]):
            logits[i, c] = np.exp(logits[i, c] - peak) if logits[i, c] < peak else 1.0
            total += logits[i, c]
        for c in range(logits.shape[1]):
            logits[i, c] /= total
    return logits


@vector_kernel
def _objective(
    Z: Singles,
    y: Ints,
    weights: Floats,
    offsets: Floats,
    penalty: float,
    beta: Floats,
    slope: Floats,
) -> float:
    """The penalised loss at `beta`. Its gradient goes to `slope`."""
    classes, width = len(offsets), Z.shape[1]
    single = np.empty((classes, width), dtype=np.float32)
    sums = np.zeros((classes, width), dtype=np.float32)
    for c in range(classes):
        for j in range(width):
            single[c, j] = beta[c * (width + 1) + j]
        slope[c * (width + 1) + width] = 0.0
    odds, loss = np.empty(classes), 0.0
    for i in range(len(Z)):
        peak, total = -1e300, 0.0
        for c in range(classes):
            dot = np.float32(0)
            for j in range(width):
                dot += Z[i, j] * single[c, j]
            odds[c] = dot + beta[c * (width + 1) + width] + offsets[c]
            peak = max(peak, odds[c])
        own = odds[y[i]] - peak
        for c in range(classes):
            odds[c] = np.exp(odds[c] - peak) if odds[c] < peak else 1.0
            total += odds[c]
        loss += weights[i] * (np.log(total) - own)
        for c in range(classes):
            residual = np.float32(weights[i] * (odds[c] / total - (y[i] == c)))
            if abs(residual) > 1e-7:
                slope[c * (width + 1) + width] += residual
                for j in range(width):
                    sums[c, j] += residual * Z[i, j]
    for c in range(classes):
        for j in range(width):
            k = c * (width + 1) + j
            slope[k] = sums[c, j] + penalty * beta[k]
            loss += penalty / 2 * beta[k] ** 2
    return loss


@vector_kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@vector_kernel
def _mix(out: Floats, a: Floats, factor: float, b: Floats) -> None:
    for k in range(len(out)):
        out[k] = a[k] + factor * b[k]


@kernel
def fit_softmax(
    model: Floats,
    Z: Singles,
    y: Ints,
    weights: Floats,
    offsets: Floats,
    penalty: float,
    passes: int,
) -> None:
    """Improve `model`, each class's coefficients and then its bias, in at most `passes` over `Z`.

    `offsets` are added to the logits while fitting: the log of the class totals of `weights` leaves
    a model for equally common classes.
    """
    beta, size = model.reshape(-1), model.size
    moves, turns = np.zeros((_MEMORY, size)), np.zeros((_MEMORY, size))
    inverse, alpha = np.zeros(_MEMORY), np.zeros(_MEMORY)
    slope, trial, trial_slope, way = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    loss = _objective(Z, y, weights, offsets, penalty, beta, slope)
    scale, length, steps = 0.3 / (np.sqrt(_dot(slope, slope)) + 1.0), 1.0, 0
    for _ in range(passes):
        _mix(way, slope, -2.0, slope)
        for back in range(_MEMORY):
            m = (steps - 1 - back) % _MEMORY
            alpha[m] = inverse[m] * _dot(moves[m], way)
            _mix(way, way, -alpha[m], turns[m])
        _mix(way, way, scale - 1, way)
        for forth in range(_MEMORY):
            m = (steps + forth) % _MEMORY
            _mix(way, way, alpha[m] - inverse[m] * _dot(turns[m], way), moves[m])
        promise = -_dot(way, slope)
        if steps > 1 and promise < 1e-4 * loss:
            return
        _mix(trial, beta, length, way)
        trial_loss = _objective(Z, y, weights, offsets, penalty, trial, trial_slope)
        if not trial_loss < loss:
            length /= 4
            continue
        m = steps % _MEMORY
        _mix(moves[m], trial, -1.0, beta)
        _mix(turns[m], trial_slope, -1.0, slope)
        curvature = max(_dot(moves[m], turns[m]), 1e-12)
        inverse[m], scale = 1 / curvature, curvature / max(_dot(turns[m], turns[m]), 1e-12)
        _mix(beta, trial, 0.0, trial)
        _mix(slope, trial_slope, 0.0, trial_slope)
        loss, length, steps = trial_loss, 1.0, steps + 1
