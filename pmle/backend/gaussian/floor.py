"""Covariance matrices that exceed a floor in every direction."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.e_step import whitener
from pmle.backend.gaussian.m_step import likeliest, principal_axes
from pmle.model.covariance import CovarianceForm

ON_FLOOR = 1 - 1e-6  # the floor's share of a variance that counts as lying on it
_WHOLE = 1 - 1e-9  # a share of the variance that only rounding keeps from 1
_SETTLED = 1e-8  # a relative change of a covariance


def floor_shares(standardise: Array, floor: Array) -> tuple[Array, Array]:
    """The floor's share of the variance along each of its axes, ascending, and those axes."""
    shares, axes = np.linalg.eigh(standardise @ floor @ standardise.mT)
    return np.where(shares > _WHOLE, 1.0, np.maximum(shares, 0)), axes


def at_least(cov: Array, floor: Array) -> Array:
    """The likeliest covariances above the floor, given the likeliest of all (Ingrassia, 2004)."""
    if (is_high := is_above(cov, floor)).all():
        return cov
    cov, floor = (array.copy() for array in np.broadcast_arrays(cov, floor))
    # Their sum is a frame in which both are diagonal, even if each is singular.
    standardise = whitener(cov + floor, True)
    is_defined = np.isfinite(standardise).all((-1, -2))
    low = is_defined & ~is_high
    own = standardise[low]
    shares, axes = np.linalg.eigh(own @ floor[low] @ own.mT)
    shortfall = np.maximum(2 * shares - 1, 0)
    directions = (cov[low] + floor[low]) @ own.mT @ axes
    cov[low] += (directions * shortfall[:, None]) @ directions.mT
    return cov


def is_above(cov: Array, floor: Array) -> Array:
    """For each matrix, in every direction."""
    return np.isfinite(whitener(cov - floor, True)[..., -1, -1])  # a bad pivot spoils the rest


def is_on_floor(cov: Array, floor: Array) -> Array:
    return ~is_above(ON_FLOOR * cov, floor)


def likeliest_above(
    form: CovarianceForm, scatter: Array, sizes: Array, previous: Array, floor: Array, rounds: int
) -> Array:
    """The M-step of a form under a floor, for a batch.

    The floor is a linear limit on the precision, so its Lagrange multiplier is a matrix that adds
    to the scatter. Each round raises that where a covariance is too low, and eases it where there
    is room (Uzawa's method). The volumes then close what gap is left.
    """
    cov = np.broadcast_to(likeliest(form, scatter, sizes, previous), scatter.shape).copy()
    is_low = ~is_above(cov, floor).all(-1)
    if not is_low.any():
        return cov
    low = np.flatnonzero(is_low & np.isfinite(scatter + previous).all((1, 2, 3)))
    scatter, sizes, own = scatter[low], sizes[low], previous[low]
    if not form.is_correlated(scatter.shape[-1]):
        scatter = scatter * np.eye(scatter.shape[-1])
    frame = scatter / sizes[..., None, None] + floor
    shortfall, added = sizes[..., None, None] * floor - scatter, np.zeros(scatter.shape)
    for _ in range(rounds):
        inward = whitener(frame, True)  # there, the covariance and the floor are both diagonal
        amounts, axes = principal_axes(inward @ (added + shortfall) @ inward.mT)
        directions = frame @ inward.mT @ axes
        added = (directions * np.maximum(amounts, 0)[..., None, :]) @ directions.mT
        before, own = own, likeliest(form, scatter + added, sizes, own)
        standardise = whitener(own, True)
        if not (np.abs(standardise @ (own - before) @ standardise.mT) > _SETTLED).any():
            break
        squares = (standardise.mT @ standardise * (scatter + added)).sum(-1).mean(-1)
        shortfall = np.minimum(squares, sizes)[..., None, None] * (floor - own)
        frame = own + floor
    scale = principal_axes(standardise @ floor @ standardise.mT)[0][..., -1]
    scale = np.where(amounts[..., -1] > 0, scale, np.maximum(scale, 1))
    if form.code[0] == "E":
        scale = np.broadcast_to(scale.max(-1, keepdims=True), scale.shape)
    cov[low] = own * scale[..., None, None]
    return cov
