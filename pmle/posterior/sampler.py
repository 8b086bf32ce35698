"""NUTS by nutpie, on the likelihood that the solver already has from PyMC.

Nothing is compiled. nutpie takes no mass matrix, so it is given coordinates in which the
posterior is close to a standard normal.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Unbounded
from pmle.backend.objective import Objective
from pmle.config.schema import Posterior
from pmle.data.rows import Blocks
from pmle.parallel.progress import progress
from pmle.posterior.priors import JointPrior
from pmle.solve.solution import Point
from pmle.uncertainty.wald import square_root

_STEP = 1e-5


class Draws(NamedTuple):
    values: Array  # (chains, draws, entries)
    statistics: dict[str, Array]  # (chains, draws): the sampler's own


class Target:
    """The log-posterior at origin + axes @ z."""

    def __init__(
        self, objective: Objective, blocks: Blocks, prior: JointPrior, origin: Array, axes: Array
    ) -> None:
        self.objective, self.blocks, self.prior = objective, blocks, prior
        self.origin, self.axes = origin, axes
        self._unbounded = Unbounded(prior.bounds)
        self._probes = origin + _STEP * np.vstack([np.zeros(len(origin)), axes.T])

    def moved(self, z: Array, axes: Array) -> "Target":
        return Target(
            self.objective, self.blocks, self.prior, self.origin + self.axes @ z, self.axes @ axes
        )

    def values(self, z: Array) -> Array:
        return self.objective.values(self._unbounded.theta(self.origin + z @ self.axes.T)[0])

    def __call__(self, z: Array) -> tuple[float, Array]:
        """The prior's gradient is a difference. That only steers: acceptance uses exact values."""
        with np.errstate(all="ignore"):
            theta, into_bounds = self._unbounded.theta(self._probes + self.axes @ z)
            value, gradient, _ = self.objective.evaluate(theta[:1], self.blocks, 1)
            rest = self.objective.log_volume(theta) + into_bounds
            if not self.prior.is_flat:
                rest += self.prior.log_density(self.objective.values(theta))
            slopes = ((theta[1:] - theta[0]) @ gradient[0] + rest[1:] - rest[0]) / _STEP
            return value[0] + rest[0], slopes


def whitened(point: Point, blocks: Blocks, prior: JointPrior) -> Target:
    """From the estimate to the posterior's own mode and curvature, which a prior can change."""
    from scipy.optimize import minimize

    objective, size = point.objective, len(point.theta)
    if point.covariance is None:
        theta, axes = objective.centre, np.eye(size)
    else:
        theta = np.where(point.pinned, objective.centre, point.theta)
        axes = square_root(point.covariance + np.diag(point.pinned * 0.25))
    target = Target(objective, blocks, prior, Unbounded(prior.bounds).free(theta, 0.01), axes)
    for _ in range(3):

        def loss(z: Array, target: Target = target) -> tuple[float, Array]:
            value, gradient = target(z)
            return (-value, -gradient) if np.isfinite(value) else (np.inf, np.zeros(size))

        mode = minimize(
            loss, np.zeros(size), jac=True, method="BFGS", options={"gtol": 0.05, "maxiter": 200}
        ).x
        # Differences over a whole standard deviation also see the curvature of a kink.
        bends = np.array([loss(mode + step)[1] - loss(mode - step)[1] for step in np.eye(size)])
        spreads, directions = np.linalg.eigh((bends + bends.T) / 4)
        spreads = np.clip(np.abs(spreads), 0.05, None)
        target = target.moved(mode, directions / np.sqrt(spreads))
        if np.abs(np.log(spreads)).max() < 0.5:
            break
    return target


def sample(target: Target, options: Posterior, seed: int) -> Draws:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    size = len(target.origin)
    with progress("Sampling", options.chains * (options.tune + options.draws)) as advance:

        def record(z: Array) -> dict[str, Array]:
            advance(1)
            return {"z": np.array(z)}

        def begin(seed: int) -> Array:
            return np.random.default_rng(seed).standard_normal(size)

        model = from_pyfunc(
            size,
            lambda: target,
            lambda *seeds: record,
            [np.dtype(float)],
            [(size,)],
            ["z"],
            make_initial_point_fn=begin,
        )
        sampler = nutpie.sample(
            model,
            draws=options.draws,
            tune=options.tune,
            chains=options.chains,
            cores=1,  # the density is Python, so more threads would only queue for it
            seed=seed,
            target_accept=options.target_accept,
            progress_bar=False,
            save_warmup=False,
            blocking=False,
        )
        trace = _wait(sampler.wait, sampler.cancel)
    z = trace["posterior"]["z"].to_numpy()
    values = np.stack([target.values(chain) for chain in z])
    kept = ("diverging", "energy", "step_size", "n_steps", "depth", "maxdepth_reached")
    return Draws(values, {name: trace["sample_stats"][name].to_numpy() for name in kept})


def _wait(wait: Callable[[], Any], cancel: Callable[[], None]) -> Any:
    try:
        return wait()
    except KeyboardInterrupt:
        cancel()
        raise
