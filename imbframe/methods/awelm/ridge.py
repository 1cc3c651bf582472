"""The output weights: ridge regression from the sums HᵀWH and HᵀWT, which add up over chunks."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import eigh, pinvh
from scipy.linalg.lapack import dposv

from imbframe.compiled import Floats, Ints
from imbframe.methods.numerics.blas import one_blas_thread

Block = tuple[Floats, Floats, Floats]  # H, T and the diagonal of W, for some of the rows

# 1/C as a share of the total weight, so that one range serves every weighting and data size.
_PENALTIES = np.logspace(-7, 0, 15)


def targets(y: Ints, n_classes: int) -> Floats:
    """T (rows, classes): 1 for a row's class and −1 for the others."""
    return np.where(y[:, None] == np.arange(n_classes), 1.0, -1.0)


@one_blas_thread()
def weighted_sums(H: Floats, T: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """HᵀWH (hidden, hidden) and HᵀWT (hidden, classes)."""
    root = np.sqrt(weights)[:, None]
    rooted = H * root  # numpy halves the work of a product with its own transpose
    return rooted.T @ rooted, rooted.T @ (T * root)


@one_blas_thread()
def solve_ridge(gram: Floats, moment: Floats, C: float) -> Floats:
    """β = (I/C + HᵀWH)⁻¹ HᵀWT from those two sums, transposed to (classes, hidden units)."""
    system = gram.copy()
    system.flat[:: len(system) + 1] += 1 / C
    _, beta, failed = dposv(system.T, moment, lower=True, overwrite_a=True)
    if failed:  # 1/C is lost in the rounding of a singular HᵀWH
        beta = pinvh(gram + np.eye(len(gram)) / C) @ moment
    return np.ascontiguousarray(beta.T)


@one_blas_thread()
def solve_dual(H: Floats, T: Floats, weights: Floats, C: float) -> Floats:
    """The same β as Hᵀ(I/C + WHHᵀ)⁻¹WT, a smaller system when rows are fewer than units."""
    root = np.sqrt(weights)[:, None]
    rooted = H * root
    return solve_ridge(rooted @ rooted.T, T * root, C) @ rooted


@one_blas_thread()
def choose_c(gram: Floats, moment: Floats, total_weight: float, blocks: Iterable[Block]) -> float:
    """The C with the least weighted leave-one-out error on the `blocks` behind the sums.

    One eigendecomposition gives every row's held-out score for every candidate, without a refit.
    A score beyond its target of ±1 is no error.
    """
    penalties = total_weight * _PENALTIES
    spectrum, axes = eigh(gram, driver="evd", check_finite=False)
    inverses = 1 / (spectrum[:, None] + penalties)
    betas = (axes.T @ moment)[:, None, :] * inverses[:, :, None]
    errors = np.zeros(len(penalties))
    for H, T, weights in blocks:
        turned = H @ axes
        scores = np.tensordot(turned, betas, 1)
        leverage = weights[:, None] * (np.square(turned, out=turned) @ inverses)
        shortfall = np.maximum(1 - scores * T[:, None, :], 0)
        errors += weights @ (np.square(shortfall).sum(axis=2) / np.square(1 - leverage))
    return float(1 / penalties[errors.argmin()])
