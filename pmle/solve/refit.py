"""Fits one model to a batch of data sets at once, each starting from the estimate."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian import GaussianLikelihood
from pmle.backend.general import GeneralLikelihood
from pmle.data.rows import Rows
from pmle.solve import kinks
from pmle.solve.edges import near_edges
from pmle.solve.em import EM
from pmle.solve.general import is_collapsed
from pmle.solve.newton import MOVING, Optimum, maximise_newton
from pmle.solve.quantile import weighted_quantile
from pmle.solve.solution import Point

_TOLERANCE = 1e-5  # far below the Monte Carlo error of any resampling


def refit(point: Point, rows: Rows, batch: int) -> tuple[Array, Array]:
    """The values (batch, entries), and which data sets gave a usable maximum."""
    objective = point.objective
    # From an edge there is no slope to follow back, so those coordinates start afresh.
    theta = np.tile(np.where(point.pinned, objective.centre, point.theta), (batch, 1))
    if isinstance(objective, GaussianLikelihood):
        return _refit_gaussian(objective, theta, rows)
    assert isinstance(objective, GeneralLikelihood)
    optimum = _climb_general(objective, theta, rows)
    values = objective.values(optimum.theta)
    moving = np.abs(optimum.step * objective.reach) >= MOVING
    for predictor in kinks.locations(objective).values():
        moving[:, predictor.place] = False
    for key, edge, near in near_edges(objective, optimum.theta):
        moving[near, objective.predictors[key].place] = False
        for owner in (owner for owner, own in objective.keys.items() if own == key):
            values[near, objective.model.places[owner]] = edge
    return values, ~is_collapsed(objective, optimum) & ~moving.any(1)


def _climb_general(objective: GeneralLikelihood, theta: Array, rows: Rows) -> Optimum:
    if not kinks.has_kink(objective.model):
        return maximise_newton(objective, theta, rows, _TOLERANCE, 100)
    level, predictor = (
        kinks.exact_level(objective, rows),
        next(iter(kinks.locations(objective).values())),
    )
    if level is None or predictor.parameter.formula:
        return kinks.sharpen(objective, theta, rows, finest=1e-3)
    ends = np.clip(
        weighted_quantile(rows.y[:, 0], rows.weights, level), *predictor.parameter.bounds
    )
    theta[:, predictor.place.start] = ends.mean(0) / predictor.unit
    return kinks.with_locations_held(objective, theta, rows)


def _refit_gaussian(objective: GaussianLikelihood, theta: Array, rows: Rows) -> tuple[Array, Array]:
    model, em = objective.model, EM(objective.model, objective.frame)
    start = model.from_values(np.tile(objective.values(theta[0]), (len(theta), 1)))
    mixture, height, _, settled = em.run(start, rows, 100 * _TOLERANCE, 6)
    values = model.to_values(mixture)
    slow = np.flatnonzero(~settled & np.isfinite(height) & em.is_sound(mixture))
    if len(slow):
        optimum = maximise_newton(
            objective, objective.theta_of(values[slow]), rows.members(slow), _TOLERANCE, 60
        )
        values[slow], settled[slow] = objective.values(optimum.theta), optimum.settled
    return values, settled & em.is_sound(model.from_values(values))
