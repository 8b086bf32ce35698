"""Batches of positive definite matrices: many small ones at once, or a few large ones by LAPACK."""

import numpy as np

from pmle.arrays import Array
from pmle.parallel.threads import blas_for
from pmle.quiet import quiet

_LARGE = 100


def _cholesky(matrix: Array) -> Array:
    from scipy.linalg import cholesky

    return cholesky(matrix.T, lower=True, check_finite=False)  # LAPACK's order, with no reshuffle


def solve_definite(matrices: Array, right: Array) -> Array:
    """Raises LinAlgError unless every matrix is positive definite."""
    if matrices.shape[-1] <= _LARGE:
        np.linalg.cholesky(matrices)
        return np.linalg.solve(matrices, right)
    from scipy.linalg import cho_solve

    with blas_for(matrices.shape[-1]):
        pairs = zip(matrices, right)
        return np.stack([cho_solve((_cholesky(m), True), r, check_finite=False) for m, r in pairs])


def invert(matrices: Array) -> Array:
    """NaN for each matrix that is not positive definite."""
    try:
        if matrices.shape[-1] <= _LARGE:  # Cholesky's accuracy does not depend on the units
            half = np.linalg.inv(np.linalg.cholesky(matrices))
            return half.mT @ half
        from scipy.linalg import inv

        with blas_for(matrices.shape[-1]), quiet():
            return inv(matrices, assume_a="pos", check_finite=False)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return matrices * np.nan
        return np.concatenate([invert(one[None]) for one in matrices])
