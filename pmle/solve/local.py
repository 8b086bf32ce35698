"""Takes a mixture's starts to local maxima: by EM where there is an M-step, and by Newton."""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.backend.objective import Objective
from pmle.data.rows import Rows
from pmle.solve import em
from pmle.solve.em import Runs
from pmle.solve.starts import local_maxima, with_users_start

_SINGLE_PRECISION_FROM = 2000  # rows: it is three times as fast, and tells large fits apart
# Beyond so many entries or components, a Hessian costs more than the EM steps that it saves.
_NEWTON_ENTRIES, _NEWTON_COMPONENTS = 250, 12
_COARSE, _MEDIUM, _FINE = 0.05, 2e-3, 1e-4  # tolerances in log-likelihood
_EM_CYCLES, _EM_CYCLES_ON_SAMPLE, _EM_CYCLES_TO_POLISH = 20, 6, 30
_NEWTON_STEPS, _NEWTON_STEPS_TO_POLISH = 60, 200


@dataclass(frozen=True)
class LocalSearch:
    objective: Objective
    is_sampled: bool  # the rows that it gets are a sample, so its results need not be precise

    def from_partitions(self, labels: Array, rows: Rows, is_first: bool = False) -> Runs:
        """The first starts are matched to any held values, and joined by the config's own."""
        objective, model = self.objective, self.objective.model
        values = objective.starting_values(labels, rows, match_held=is_first)
        values = with_users_start(model, values) if is_first else values
        steps = objective.densities.em
        if steps is None:
            return _by_newton(objective, values, rows, _MEDIUM / 2, _NEWTON_STEPS)
        tolerance = _MEDIUM
        if len(rows) > _SINGLE_PRECISION_FROM:
            steps, tolerance = steps.in_single_precision(), _COARSE
        cycles = _EM_CYCLES_ON_SAMPLE if self.is_sampled else _EM_CYCLES
        return em.run(steps, values, rows, tolerance, cycles, model.minimum_sizes)

    def polish(self, values: Array, rows: Rows) -> Runs:
        objective, model = self.objective, self.objective.model
        steps = objective.densities.em
        if steps is None:
            return _by_newton(objective, values, rows, _FINE / 100, _NEWTON_STEPS_TO_POLISH)
        em_only = len(model.entries) > _NEWTON_ENTRIES or model.count > _NEWTON_COMPONENTS
        tolerance = _COARSE if self.is_sampled else _FINE
        runs = em.run(steps, values, rows, tolerance, _EM_CYCLES_TO_POLISH if em_only else 1)
        runs.log_likelihood[objective.densities.is_collapsed(runs.values)] = -np.inf
        slow = np.flatnonzero(np.isfinite(runs.log_likelihood) & ~runs.converged)
        if len(slow) and not em_only:
            near = objective.near(runs.values[slow[0]])
            finished = _by_newton(near, runs.values[slow], rows, tolerance / 10, 100)
            for whole, own in zip(runs, finished):
                whole[slow] = own
        return runs

    def log_joint(self, values: Array, rows: Rows) -> Array:
        """(components, rows)"""
        return np.concatenate(
            distribution(self.objective.model, values[None], rows).log_joint(rows)
        )


def _by_newton(
    objective: Objective, values: Array, rows: Rows, tolerance: float, steps: int
) -> Runs:
    optimum = local_maxima(objective, objective.theta_of(values), rows, tolerance, steps)
    sizes = objective.sizes(optimum.theta, rows)
    return Runs(objective.values(optimum.theta), optimum.value, sizes, optimum.converged)
