"""Starts for Gaussian mixtures, and the columns that leave no start a maximum to reach."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.e_step import Moments, partition_moments
from pmle.backend.gaussian.em import GaussianEM
from pmle.data.rows import Rows
from pmle.errors import Finding, listed
from pmle.model.gaussians import Gaussians, GaussianStructure
from pmle.model.ordering import exchangeable

_POOLED_ROWS = 2  # this many rows' worth of the pooled spread keeps a start from being collapsed
_LEAST_VARIANCE = 1e-10  # of a column's own
_UNMATCHED_EVERY = 4  # starts, in case the best match to the held values is not the obvious one
_DEPENDENT = 1e-5  # of a column's spread, the part that the columns before it must leave over
_TINY = np.finfo(float).tiny


def pooled(em: GaussianEM) -> Gaussians:
    """Every component as the data as a whole, without correlations, as far as it is free."""
    structure, features = em.structure, em.features
    ones = np.ones(structure.count)
    scatter = np.tile(np.diag(features.scale**2), (structure.count, 1, 1))
    if structure.form.is_partly_tied:  # on the floor, its covariances would be held
        scatter += structure.floor
    (cov,) = em.covariances(scatter[None], ones[None], scatter[None])
    mu = np.where(np.isnan(structure.held.mu), features.centre, structure.held.mu)
    weights = structure.model.mixing.estimate(ones)
    return Gaussians(weights, np.clip(mu, *structure.mean_bounds), cov)


def from_members(em: GaussianEM, members: Array, rows: Rows, match_held: bool) -> Gaussians:
    """An M-step from known classes. The weights are left as the classes' sizes."""
    centres, moments = partition_moments(em.features, rows, members)
    if match_held and len(exchangeable(em.structure.model)) > 1:
        moments = _matched(em, centres, moments)
    sizes = np.maximum(moments.size, _TINY)[..., None, None]
    within = moments.second - moments.first[..., None] * moments.first[..., None, :] / sizes
    common = within.sum(1, keepdims=True) / sizes.sum(1, keepdims=True)
    common = common + _LEAST_VARIANCE * np.diag(em.features.scale**2)
    borrowed = _POOLED_ROWS * np.median(rows.weights)
    shrinkage = borrowed / (sizes + borrowed)
    shrunk = moments._replace(second=moments.second + shrinkage * (sizes * common - within))
    rough = Gaussians(moments.size, centres, np.broadcast_to(common, within.shape))
    return em.maximise(rough, shrunk)._replace(w=sizes[..., 0, 0])


def _matched(em: GaussianEM, centres: Array, moments: Moments) -> Moments:
    """Gives each class the held values under which it is likeliest."""
    from scipy.optimize import linear_sum_assignment

    held = em.structure.held
    # Axes: start, class, component, column.
    sizes = np.maximum(moments.size, _TINY)[..., None, None]
    shift = moments.first[:, :, None] / sizes
    spread = moments.second.diagonal(0, -2, -1)[:, :, None] / sizes - shift**2
    spread = np.maximum(spread, _LEAST_VARIANCE * em.features.scale**2)
    squares = spread + np.nan_to_num(centres[:, :, None] + shift - held.mu) ** 2
    variance = np.where(np.isnan(held.variances), squares, held.variances)
    share = np.maximum(sizes[..., 0] / sizes.sum(1, keepdims=True)[..., 0], _TINY)
    loss = (np.log(variance) + squares / variance).sum(-1) / 2
    loss = sizes[..., 0] * (loss - np.log(np.where(np.isnan(held.w), share, held.w)))
    order = np.array([linear_sum_assignment(one.T)[1] for one in loss])
    order[_UNMATCHED_EVERY - 1 :: _UNMATCHED_EVERY] = np.arange(em.structure.count)
    each = np.arange(len(order))[:, None]
    return Moments(moments.value, *(array[each, order] for array in moments[1:]))


def _is_constant(column: Array) -> bool:
    return bool(np.fmin.reduce(column) == np.fmax.reduce(column))


def degenerate_column(structure: GaussianStructure, rows: Rows) -> Finding | None:
    y, names = rows.y[0], structure.model.columns
    if constant := [name for name, column in zip(names, y) if _is_constant(column)]:
        has_others = len(constant) < len(names)
        remedy = "Leave it out of data.observed" if has_others else "Fit values that differ"
        message = (
            f"Column '{listed(constant)}' is constant, so its spread shrinks to 0 and the "
            f"likelihood has no limit. {remedy}."
        )
        return Finding("constant_column", message)
    complete = y[:, ~np.isnan(y).any(0)]
    if not structure.is_correlated or complete.shape[1] <= len(names):
        return None
    factor = np.linalg.qr((complete.T - complete.mean(1)) / np.nanstd(y, 1), "r")
    is_dependent = np.abs(np.diag(factor)) < _DEPENDENT * np.sqrt(complete.shape[1])
    if not is_dependent.any():
        return None
    message = (
        f"Column '{names[np.argmax(is_dependent)]}' is a linear combination of the columns "
        "before it, so the covariance is singular. Leave it out, or use covariance: diag."
    )
    return Finding("dependent_column", message)
