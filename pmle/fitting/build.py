"""A config and its data -> the PyMC model that `pmle.build_model` returns."""

from dataclasses import replace

import numpy as np
import pymc as pm

from pmle.backend.objective import objective_for
from pmle.backend.pymc_model import Start, pymc_model
from pmle.config.schema import Config, Posterior
from pmle.data.observations import Observations
from pmle.errors import ConfigError
from pmle.fitting import prepare
from pmle.fitting.selection import choose
from pmle.model.priors import Priors
from pmle.parallel.threads import numerics
from pmle.parallel.workers import Workers
from pmle.posterior.priors import JointPrior, check_supports
from pmle.posterior.requests import requested_priors
from pmle.posterior.target import CLEARANCE, interior_start
from pmle.solve.solution import Point, Solution
from pmle.uncertainty.wald import square_root

MAX_WRITTEN_ROWS = 1_000_000  # beyond this, repeating rows would only slow PyMC down
_AT_BOUND = 1e-9  # in theta: how far inside a bound an estimate that lies on it starts


def build(config: Config, data: object, with_priors: bool) -> pm.Model:
    """With candidates, the model is the one that a fit would report."""
    if config.quantiles:
        raise ConfigError(("model", "quantile"), "a PyMC model has one quantile. Give a number.")
    with numerics():
        observations = prepare.read(config, data, Workers())
        if observations.roles.groups or observations.is_streamed:
            problem = (
                "a PyMC model holds one table in memory. Remove group_by, and set stream: false."
            )
            raise ConfigError(("data",), problem)
        if with_priors and observations.shares:
            problem = (
                "these are shares, and priors can only be weighed against counts. Give counts."
            )
            raise ConfigError(("data", "weights"), problem)
        candidates, solutions, best = choose(config, observations)
        solution = _with_a_point(solutions[best])
        model, point = solution.model, solution.estimate
        if with_priors:
            rivals = [model, *(candidate.model for candidate in candidates)]
            requests = requested_priors(config.posterior or Posterior(), model, rivals)
            check_supports(solution, requests)
            prior = JointPrior(solution, requests)
            start = Start(point.objective, *interior_start(point), prior.bounds, CLEARANCE)
            priors = prior.records
        else:
            axes = square_root(point.known_covariance)
            start = Start(point.objective, point.theta, axes, point.objective.bounds, _AT_BOUND)
            priors = Priors()
        chosen, is_written_out = _observations(observations)
        rows = observations.rows.take(chosen)
        if is_written_out:
            rows = rows.reweighted(np.ones((1, len(rows))))
        else:
            rows = rows.reweighted(rows.weights / observations.weight_scale)
        designs = {
            formula: np.stack(design.raw(observations.table), 1)[chosen]
            for formula, design in model.designs.items()
        }
        return pymc_model(start, rows, designs, priors)


def _with_a_point(solution: Solution) -> Solution:
    """Where there is no maximum, an ordinary point with a unit covariance stands for it."""
    if solution.point is not None and solution.point.has_covariance:
        return solution
    objective = objective_for(solution.model, solution.dataset.sample)
    theta, size = objective.centre, len(objective.centre)
    point = Point(objective, theta, objective.values(theta), np.zeros(size, bool), np.eye(size))
    return replace(solution, point=point)


def _observations(observations: Observations) -> tuple[np.ndarray, bool]:
    """The row behind each of PyMC's observations, and whether rows repeat in place of weights."""
    weights = observations.rows.weights[0]
    if observations.shares or (weights % 1).any() or weights.sum() > MAX_WRITTEN_ROWS:
        return np.arange(len(weights)), False
    return np.repeat(np.arange(len(weights)), weights.astype(int)), True
