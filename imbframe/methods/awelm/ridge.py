"""Solves the ELM's output weights β by weighted ridge regression.

H holds the hidden activations, T the targets, and the diagonal matrix W the row weights. The
solution needs only the sums HᵀWH and HᵀWT, which can be accumulated chunk by chunk.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import eigh, pinvh
from scipy.linalg.lapack import dposv

from imbframe.compiled import Floats, Ints
from imbframe.methods.numerics.blas import one_blas_thread

Block = tuple[Floats, Floats, Floats]  # H, T and the diagonal of W, for some of the rows

# Candidates for 1/C, as fractions of the total weight, so that they suit any weighting and size.
_PENALTIES = np.logspace(-7, 0, 15)


def targets(y: Ints, n_classes: int) -> Floats:
    """Return the targets T (rows, classes): 1 for a row's class and −1 for the others."""
    return np.where(y[:, None] == np.arange(n_classes), 1.0, -1.0)


@one_blas_thread()
def weighted_sums(H: Floats, T: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the Gram matrix HᵀWH (hidden, hidden) and the moment HᵀWT (hidden, classes)."""
    root = np.sqrt(weights)[:, None]
    scaled = H * root  # numpy halves the work of a product with its own transpose
    return scaled.T @ scaled, scaled.T @ (T * root)


@one_blas_thread()
def solve_ridge(gram: Floats, moment: Floats, C: float) -> Floats:
    """Return β = (I/C + HᵀWH)⁻¹ HᵀWT, transposed to (classes, hidden units)."""
    system = gram.copy()
    system.flat[:: len(system) + 1] += 1 / C
    _, beta, failed = dposv(system.T, moment, lower=True, overwrite_a=True)
    if failed:  # 1/C is lost in the rounding of a singular HᵀWH
        beta = pinvh(gram + np.eye(len(gram)) / C) @ moment
    return np.ascontiguousarray(beta.T)


@one_blas_thread()
def solve_dual(H: Floats, T: Floats, weights: Floats, C: float) -> Floats:
    """Return the same β as Hᵀ(I/C + WHHᵀ)⁻¹WT, a smaller system if rows are fewer than units."""
    root = np.sqrt(weights)[:, None]
    scaled = H * root
    return solve_ridge(scaled @ scaled.T, T * root, C) @ scaled


@one_blas_thread()
def choose_c(gram: Floats, moment: Floats, total_weight: float, blocks: Iterable[Block]) -> float:
    """Return the C with the lowest weighted leave-one-out squared hinge loss.

    `blocks` must hold the rows that `gram` and `moment` were summed from. One eigendecomposition
    gives every row's held-out score for every candidate, without a refit.
    """
    penalties = total_weight * _PENALTIES
    eigenvalues, eigenvectors = eigh(gram, driver="evd", check_finite=False)
    inverses = 1 / (eigenvalues[:, None] + penalties)
    betas = (eigenvectors.T @ moment)[:, None, :] * inverses[:, :, None]
    errors = np.zeros(len(penalties))
    for H, T, weights in blocks:
        rotated = H @ eigenvectors
        scores = np.tensordot(rotated, betas, 1)
        leverage = weights[:, None] * (np.square(rotated, out=rotated) @ inverses)
        hinge = np.maximum(1 - scores * T[:, None, :], 0)
        errors += weights @ (np.square(hinge).sum(axis=2) / np.square(1 - leverage))
    return float(1 / penalties[errors.argmin()])
