"""The log-posterior that is sampled, on the likelihood that the solver already has from PyMC.

Nothing is compiled. The samplers take no mass matrix, so they are given coordinates in which the
posterior is close to a standard normal.
"""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Unbounded
from pmle.backend.objective import Objective
from pmle.data.rows import Blocks
from pmle.posterior.priors import JointPrior
from pmle.solve.solution import Point
from pmle.uncertainty.wald import square_root

GRADIENT_STEP = 1e-5  # in posterior standard deviations
CLEARANCE = 0.01  # in theta: how far the start keeps from a bound
_PINNED_VARIANCE = 0.25  # a first guess for a coordinate whose estimate lies on a bound or edge
_ROUNDS = 3  # of finding the mode and whitening there
_LEAST_CURVATURE = 0.05  # keeps a flat direction from being stretched without limit
_HALVINGS = 30  # of an axis that reaches past a prior's limits: a factor of a billion
_WHITE_ENOUGH = 0.5  # the largest logarithm of a curvature; a sampler adapts to the rest


class Densities(NamedTuple):
    """Of a batch of points."""

    log_posterior: Array
    slopes: Array
    is_excluded: Array  # by a prior's limit


class Target:
    """The log-posterior at origin + axes @ z."""

    def __init__(
        self, objective: Objective, blocks: Blocks, prior: JointPrior, origin: Array, axes: Array
    ) -> None:
        self.objective, self.blocks, self.prior = objective, blocks, prior
        self.origin, self.axes = origin, axes
        self.unbounded = Unbounded(prior.bounds)
        self._probes = origin + GRADIENT_STEP * np.vstack([np.zeros(len(origin)), axes.T])

    def moved(self, z: Array, axes: Array) -> "Target":
        return Target(
            self.objective, self.blocks, self.prior, self.origin + self.axes @ z, self.axes @ axes
        )

    def on(self, blocks: Blocks) -> "Target":
        return Target(self.objective, blocks, self.prior, self.origin, self.axes)

    def values(self, z: Array) -> Array:
        return self.objective.values(self.unbounded.theta(self.origin + z @ self.axes.T)[0])

    def probes(self, z: Array) -> Array:
        """(..., 1 + size, size): each point, and a short step from it along each axis."""
        return self._probes + (z @ self.axes.T)[..., None, :]

    def at(self, probes: Array) -> Densities:
        """For a batch of probes, which may be those of other axes.

        The prior's gradient is a difference. That only steers: acceptance uses exact values.
        """
        batch, count, size = probes.shape
        with np.errstate(all="ignore"):
            theta, into_bounds = self.unbounded.theta(probes.reshape(-1, size))
            rest = self.objective.log_volume(theta) + into_bounds
            if not self.prior.log_density.is_flat:
                rest += self.prior.log_density(self.objective.values(theta))
            theta, rest = theta.reshape(probes.shape), rest.reshape(batch, count)
            value, gradient, _ = self.objective.evaluate(theta[:, 0], self.blocks, 1)
            rises = np.vecdot(theta[:, 1:] - theta[:, :1], gradient[:, None])
            rises += rest[:, 1:] - rest[:, :1]
        return Densities(value + rest[:, 0], rises / GRADIENT_STEP, np.isneginf(rest).any(1))

    def __call__(self, z: Array) -> tuple[float, Array]:
        found = self.at(self.probes(z)[None])
        return found.log_posterior[0], found.slopes[0]


def interior_start(point: Point) -> tuple[Array, Array]:
    """Theta at the estimate but off any edge, and a square root of its covariance."""
    centre = point.objective.centre
    if not point.has_covariance:
        return centre, np.eye(len(centre))
    covariance = point.known_covariance + np.diag(point.pinned * _PINNED_VARIANCE)
    return np.where(point.pinned, centre, point.theta), square_root(covariance)


def whitened(point: Point, blocks: Blocks, prior: JointPrior, rival: Array | None = None) -> Target:
    """From the estimate to the posterior's own mode and curvature, which a prior can change.

    `rival` are the values of another maximum, to go from instead.
    """
    from scipy.optimize import minimize

    theta, axes = interior_start(point)
    if rival is not None:
        theta = np.where(point.pinned, theta, point.objective.theta_of(rival))
    size, origin = len(theta), Unbounded(prior.bounds).free(theta, CLEARANCE)
    target = Target(point.objective, blocks, prior, origin, axes)
    for _ in range(_ROUNDS):

        def loss(z: Array, target: Target = target) -> tuple[float, Array]:
            value, gradient = target(z)
            return (-value, -gradient) if np.isfinite(value) else (np.inf, np.zeros(size))

        mode = minimize(
            loss, np.zeros(size), jac=True, method="BFGS", options={"gtol": 0.05, "maxiter": 200}
        ).x
        lengths = _lengths_within_priors(target, mode)
        if (lengths < 1).any():  # the limits set the width, and there is no curvature to measure
            return target.moved(mode, np.diag(lengths))
        # Differences over a whole standard deviation also see the curvature of a kink.
        changes = np.array([loss(mode + step)[1] - loss(mode - step)[1] for step in np.eye(size)])
        curvatures, directions = np.linalg.eigh((changes + changes.T) / 4)
        curvatures = np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
        target = target.moved(mode, directions / np.sqrt(curvatures))
        if np.abs(np.log(curvatures)).max() < _WHITE_ENOUGH:
            break
    return target


def _lengths_within_priors(target: Target, z: Array) -> Array:
    """How much of each axis, up to all of it, the priors allow on at least one side of `z`."""
    lengths = np.ones(len(z))
    if target.prior.log_density.is_flat:
        return lengths
    for _ in range(_HALVINGS):
        with np.errstate(all="ignore"):
            ends = target.values(np.vstack([z + np.diag(lengths), z - np.diag(lengths)]))
            is_allowed = np.isfinite(target.prior.log_density(ends)).reshape(2, -1).any(0)
        if is_allowed.all():
            break
        lengths[~is_allowed] /= 2
    return lengths
