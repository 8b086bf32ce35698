"""Holds the sampler's target to the PyMC model with its priors, in value and in slope."""

import numpy as np

from pmle.arrays import Array
from pmle.backend import check
from pmle.backend.form_prior import matrices, volumes_and_shapes
from pmle.backend.objective import Objective
from pmle.data.rows import Rows
from pmle.model.variables import is_free, partly_tied, simplexes
from pmle.posterior.target import GRADIENT_STEP, Target

# Of the two points, in posterior standard deviations. The later ones avoid a prior's limit.
_OFFSETS = np.array([0.4, -0.3, 0.1, -0.1, 0.02, -0.02])
_STEP = 1e-3
_BOUND_STEP = 1e-4
_SURFACE_NOISE = 1e-5  # in the logarithm of a determinant of differences
_NUDGE = 1 + 1e-14
_STEERING = 1e-3  # the error allowed in the target's slope, which is itself a difference


def check_target(target: Target, sample: Rows) -> None:
    """Raises unless the likelihood, the priors and the Jacobian are those of the PyMC model.

    The target is only known up to a constant, so its values at two points are compared.
    """
    model = target.objective.model
    rows = check.checked_rows(model, sample)
    direction = check.slanted(len(target.origin))
    with np.errstate(all="ignore"):
        z = _points(target, direction)
        values = target.values(z.reshape(6, -1))
        both = np.concatenate([values, values[2:4] * _NUDGE])
        log_prior = check.pymc_log_prior(model, target.prior.records, both)
        values = values.reshape(3, 2, -1)
        pointwise = check.pymc_pointwise(model, values, rows)
        usable = check.comparable(model, pointwise).all((0, 1))
        log_jacobian, jacobian_noise = _log_jacobian(target, z.reshape(6, -1))
        others = np.stack([log_prior[:6], log_jacobian], -1).reshape(3, 2, 2)
        if not (usable.any() and np.isfinite(others).all()):  # beyond the limit of a prior
            return
        rows, pointwise = rows.take(usable), pointwise[..., usable]
        terms, weights = np.concatenate([pointwise, others], -1), np.r_[rows.weights[0], 1, 1]
        on_rows = target.on(rows)
        ours, gradients = map(np.array, zip(*map(on_rows, z[1])))
        # The target's own differences magnify the rounding of the prior more than ours do.
        prior_noise = np.nanmax([0, *np.abs(log_prior[6:] - log_prior[2:4])])
        noise = np.r_[np.zeros(len(rows)), prior_noise * _STEP / GRADIENT_STEP, jacobian_noise]
        for is_last in (False, True):
            gap = np.ptp(ours - terms[1] @ weights)
            allowed = (check.VALUE_TOLERANCE * (1 + np.abs(terms[1]).max(0)) + noise) @ weights
            excess = check.beyond_differences(gradients @ direction, terms, weights, _STEP, noise)
            if gap <= allowed and (excess <= _STEERING).all():
                return
            if not is_last:
                noise[: len(rows)] = check.rounding(model, values, rows, pointwise).max()
    raise check.disagreement(model, "sampler", max(gap, *excess), "the log-posterior or its slope")


def _points(target: Target, direction: Array) -> Array:
    """Two points that the priors allow, each between its neighbours: (3, 2, size)."""
    z = (_OFFSETS + _STEP * np.array([[-1], [0], [1]]))[..., None] * direction
    log_prior = target.prior.log_density(target.values(z.reshape(-1, len(direction))))
    is_excluded = ~np.isfinite(log_prior).reshape(3, -1).all(0)
    return z[:, np.argsort(is_excluded, kind="stable")[:2]]


def _log_jacobian(target: Target, z: Array) -> tuple[Array, float]:
    """log |d free values / d z| up to a constant, by determinants, and its rounding error."""
    from scipy.linalg import block_diag

    objective, model = target.objective, target.objective.model
    free = is_free(model)
    for positions, _ in simplexes(model):
        free[positions[0]] = False
    unbounded = target.origin + z @ target.axes.T
    before, theta, after = (
        target.unbounded.theta(unbounded + step)[0] for step in (-_BOUND_STEP, 0, _BOUND_STEP)
    )
    is_bounded = np.isfinite(target.prior.bounds).any(0)
    moves = np.abs(after - before)[:, is_bounded]
    determinants = []
    for point in theta:
        slopes = objective.jacobian(point)[np.flatnonzero(free)] @ np.eye(len(point))
        if model.is_partly_tied:
            of_form = ~slopes.any(0)
            surface = np.linalg.qr(_surface_slopes(objective, point, of_form), "r")
            slopes = block_diag(slopes[:, ~of_form], surface)
        determinants.append(np.linalg.slogdet(slopes)[1])
    noise = 4 * (np.spacing(np.abs(theta[:, is_bounded])) / moves).sum(1).max()
    return determinants + np.log(moves).sum(1), noise + model.is_partly_tied * _SURFACE_NOISE


def _surface_slopes(objective: Objective, theta: Array, which: Array) -> Array:
    """By differences: the slopes of all that partly tied covariances have their prior on."""
    form, shifts = objective.model.form, _BOUND_STEP * np.eye(len(theta))[which]
    assert form
    values = objective.values(np.concatenate([theta + shifts, theta - shifts]))
    cov = matrices(partly_tied(objective.model), values)
    if form.has_axes:
        axes = np.linalg.eigh(cov)[1]
        orientations = axes[..., None, :] * axes[..., None, :, :]  # free of each axis's sign
    else:
        spreads = np.sqrt(cov.diagonal(0, -2, -1))
        orientations = cov / spreads[..., None] / spreads[..., None, :]
    parts = (*volumes_and_shapes(cov, form.has_axes), orientations)
    ahead, behind = np.split(np.hstack([part.reshape(len(cov), -1) for part in parts]), 2)
    return (ahead - behind).T
