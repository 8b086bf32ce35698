"""Covariance matrices that exceed a floor in every direction."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.e_step import whitener

_ON_FLOOR = 1 - 1e-9  # a share of the variance that only rounding keeps from 1


def floor_shares(standardise: Array, floor: Array) -> tuple[Array, Array]:
    """The floor's share of the variance along each of its axes, ascending, and those axes."""
    shares, axes = np.linalg.eigh(standardise @ floor @ standardise.mT)
    return np.where(shares > _ON_FLOOR, 1.0, np.maximum(shares, 0)), axes


def at_least(cov: Array, floor: Array) -> Array:
    """The likeliest covariances above the floor, given the likeliest of all (Ingrassia, 2004)."""
    try:
        np.linalg.cholesky(cov - floor)
        return cov
    except np.linalg.LinAlgError:
        cov, floor = (array.copy() for array in np.broadcast_arrays(cov, floor))
    # Their sum is a frame in which both are diagonal, even if each is singular.
    standardise = whitener(cov + floor, True)
    is_defined = np.isfinite(standardise).all((-1, -2))
    low = is_defined & ~np.isfinite(whitener(cov - floor, True)).all((-1, -2))
    own = standardise[low]
    shares, axes = np.linalg.eigh(own @ floor[low] @ own.mT)
    shortfall = np.maximum(2 * shares - 1, 0)
    directions = (cov[low] + floor[low]) @ own.mT @ axes
    cov[low] += (directions * shortfall[:, None]) @ directions.mT
    return cov
