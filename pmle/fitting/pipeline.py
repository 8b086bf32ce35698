"""A config and its data -> a finished fit."""

import os
from typing import Any

import numpy as np
import pymc as pm

from pmle.config.schema import Config
from pmle.errors import ConfigError, PmleError
from pmle.fitting import prepare
from pmle.fitting.groups import fit_groups
from pmle.fitting.single import choose, fit_one
from pmle.fitting.state import FitState, InMemory, Origin
from pmle.parallel.threads import numerics
from pmle.parallel.workers import Workers
from pmle.uncertainty.wald import square_root


def run(config: Config, data: Any, workers: Workers) -> FitState:
    with numerics():
        observations = prepare.read(config, data, workers)
        if observations.roles.groups:
            result, outcomes = fit_groups(config, observations, workers)
        else:
            outcomes = {"": fit_one(config, observations, workers)}
            result = outcomes[""].result
    origin = None
    if isinstance(data, str | os.PathLike):
        origin = Origin(os.getcwd(), os.fspath(data))
    elif data is None and config.data.path:
        origin = Origin(str(config.folder), config.data.path)
    draws = {name: outcome.draws for name, outcome in outcomes.items() if outcome.draws}
    solved = None if result.groups else outcomes[""].solution
    return FitState(config, result, InMemory(observations, draws), origin, solved)


def build(config: Config, data: Any) -> pm.Model:
    """With candidates, the model is the one that a fit would report."""
    from pmle.backend.compiler import compile_model

    with numerics():
        observations = prepare.read(config, data, Workers())
        if observations.roles.groups or observations.is_streamed:
            problem = (
                "a PyMC model holds one table in memory. Remove group_by, and set stream: false."
            )
            raise ConfigError(("data",), problem)
        _, solutions, best = choose(config, observations)
        solution = solutions[best]
        if solution.point is None:
            raise PmleError(
                f"There is no point to build the model around. {solution.findings[0].message}"
            )
        point, theta = solution.point, solution.point.theta
        if point.covariance is None:
            theta, axes = point.objective.centre, np.eye(len(theta))
        else:
            axes = square_root(point.covariance + np.diag(point.pinned))
        return compile_model(point.objective, theta, axes, observations.rows)
