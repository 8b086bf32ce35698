"""Takes a mixture's starts to local maxima: by EM where there is an M-step, and by Newton."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.data.rows import Rows
from pmle.solve import em
from pmle.solve.em import Runs
from pmle.solve.spurious import Flaw, Screen
from pmle.solve.starts import local_maxima, with_users_start

_SINGLE_PRECISION_FROM = 2000  # rows: it is three times as fast, and tells large fits apart
# Beyond so many entries or components, a Hessian costs more than the EM steps that it saves.
_NEWTON_ENTRIES, _NEWTON_COMPONENTS = 250, 12
_COARSE, _MEDIUM, _FINE = 0.05, 2e-3, 1e-4  # tolerances in log-likelihood
_EM_CYCLES, _EM_CYCLES_ON_SAMPLE, _EM_CYCLES_TO_POLISH = 20, 6, 30
_EARLY_CYCLES, _LEADERS, _LEADING_CYCLES = 2, 3, 10  # in a quick search
_NEWTON_STEPS, _NEWTON_STEPS_TO_POLISH = 60, 200


class Maxima(NamedTuple):
    """Where runs ended, and what is wrong with their components."""

    values: Array  # (runs, entries)
    log_likelihood: Array  # (runs,): minus infinity for a run that collapsed
    sizes: Array  # (runs, components): effective numbers of observations
    flaws: Array  # (runs, components)

    def take(self, which: Array) -> "Maxima":
        return Maxima(*(array[which] for array in self))

    def plus(self, other: "Maxima") -> "Maxima":
        return Maxima(*map(np.concatenate, zip(self, other)))


@dataclass(frozen=True)
class LocalSearch:
    objective: Objective
    is_sampled: bool  # the rows that it gets are a sample, so its results need not be precise

    def from_partitions(
        self, labels: Array, screen: Screen, is_first: bool = False, cycles: int = _EM_CYCLES
    ) -> Maxima:
        """The first starts are matched to any held values, and joined by the config's own."""
        objective, rows = self.objective, screen.rows
        values = objective.starting_values(labels, rows, match_held=is_first)
        values = with_users_start(objective.model, values) if is_first else values
        steps = objective.em
        if steps is None:
            return _screened(
                _by_newton(objective, values, rows, _MEDIUM / 2, _NEWTON_STEPS), screen
            )
        tolerance = _MEDIUM
        if len(rows) > _SINGLE_PRECISION_FROM:
            steps, tolerance = steps.in_single_precision(), _COARSE
        cycles = min(cycles, _EM_CYCLES_ON_SAMPLE) if self.is_sampled else cycles
        return _screened(
            em.run(steps, values, rows, tolerance, cycles, screen.beyond_doubt), screen
        )

    def from_leading_partitions(
        self, labels: Array, screen: Screen, score: Callable[[Maxima], Array], is_first: bool
    ) -> Maxima:
        """Every start gets a few EM steps, and the best go on (Biernacki and others, 2003)."""
        steps = self.objective.densities.em
        if steps is None:
            return self.from_partitions(labels, screen, is_first)
        runs = self.from_partitions(labels, screen, is_first, _EARLY_CYCLES)
        scores = score(runs)
        leaders = np.argsort(-scores)[: min(_LEADERS, np.isfinite(scores).sum())]
        if len(leaders):
            further = em.run(steps, runs.values[leaders], screen.rows, _COARSE, _LEADING_CYCLES)
            for whole, own in zip(runs, _screened(further, screen)):
                whole[leaders] = own
        return runs

    def at(self, values: Array, screen: Screen) -> Maxima:
        """Runs that have been made already, after one more cycle."""
        steps = self.objective.em
        assert steps
        return _screened(em.run(steps, values, screen.rows, _FINE, 1), screen)

    def polish(self, values: Array, screen: Screen) -> Maxima:
        objective, model, rows = self.objective, self.objective.model, screen.rows
        steps = objective.em
        if steps is None:
            runs = _by_newton(objective, values, rows, _FINE / 100, _NEWTON_STEPS_TO_POLISH)
            return _screened(runs, screen)
        em_only = len(model.entries) > _NEWTON_ENTRIES or model.count > _NEWTON_COMPONENTS
        em_only |= objective.densities.exact_em is not None
        tolerance = _COARSE if self.is_sampled else _FINE
        cycles = _EM_CYCLES_TO_POLISH if em_only else 1
        if model.parts and not em_only:  # their Hessian costs as much as ten EM steps or more
            rough = steps.in_single_precision() if self.is_sampled else steps
            values = em.run(rough, values, rows, tolerance, _LEADING_CYCLES).values
        elif self.is_sampled and not model.parts:
            steps, cycles = steps.in_single_precision(), max(cycles, _EM_CYCLES_ON_SAMPLE // 2)
        runs = em.run(steps, values, rows, tolerance, cycles)
        runs.log_likelihood[objective.densities.is_collapsed(runs.values)] = -np.inf
        slow = np.flatnonzero(np.isfinite(runs.log_likelihood) & ~runs.converged)
        if len(slow) and not em_only:
            # One run's commonest level, which log-odds are taken against, may be 0 in another.
            for batch in slow[:, None] if model.parts else [slow]:
                near = objective.near(runs.values[batch[0]])
                finished = _by_newton(near, runs.values[batch], rows, tolerance / 10, 100)
                for whole, own in zip(runs, finished):
                    whole[batch] = own
        return _screened(runs, screen)


def _screened(runs: Runs, screen: Screen) -> Maxima:
    sizes = runs.sizes[:, : screen.model.count]  # noise has no flaws
    flaws = np.full(sizes.shape, Flaw.COLLAPSED)
    ended = np.isfinite(runs.log_likelihood)
    flaws[ended] = screen.flaws(runs.values[ended], sizes[ended])
    return Maxima(runs.values, runs.log_likelihood, sizes, flaws)


def _by_newton(
    objective: Objective, values: Array, rows: Rows, tolerance: float, steps: int
) -> Runs:
    optimum = local_maxima(objective, objective.theta_of(values), rows, tolerance, steps)
    sizes = objective.sizes(optimum.theta, rows)
    values = objective.values(optimum.theta)
    return Runs(values, optimum.value, sizes, optimum.converged, optimum.gain)
