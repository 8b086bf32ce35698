"""Fits one model to a batch of data sets at once, each starting from the estimate."""

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.model.gaussian import GaussianLikelihood
from pmle.model.general import GeneralLikelihood
from pmle.solve import kinks
from pmle.solve.edges import near_edges
from pmle.solve.em import EM
from pmle.solve.general import is_collapsed
from pmle.solve.newton import MOVING, Summit, climb
from pmle.solve.quantile import weighted_quantile
from pmle.solve.solution import Point

_TOLERANCE = 1e-5  # far below the Monte Carlo error of any resampling


def refit(point: Point, rows: Rows, batch: int) -> tuple[Array, Array]:
    """The values (batch, entries), and which data sets gave a usable maximum."""
    likelihood = point.likelihood
    # From an edge there is no slope to follow back, so those coordinates start afresh.
    theta = np.tile(np.where(point.pinned, likelihood.centre, point.theta), (batch, 1))
    if isinstance(likelihood, GaussianLikelihood):
        return _refit_gaussian(likelihood, theta, rows)
    assert isinstance(likelihood, GeneralLikelihood)
    summit = _climb_general(likelihood, theta, rows)
    values = likelihood.values(summit.theta)
    moving = np.abs(summit.step * likelihood.reach) >= MOVING
    for predictor in kinks.locations(likelihood).values():
        moving[:, predictor.place] = False
    for key, edge, near in near_edges(likelihood, summit.theta):
        moving[near, likelihood.predictors[key].place] = False
        for owner in (owner for owner, own in likelihood.keys.items() if own == key):
            values[near, likelihood.spec.places[owner]] = edge
    return values, ~is_collapsed(likelihood, summit) & ~moving.any(1)


def _climb_general(likelihood: GeneralLikelihood, theta: Array, rows: Rows) -> Summit:
    if not kinks.has_kink(likelihood.spec):
        return climb(likelihood, theta, rows, _TOLERANCE, 100)
    level, predictor = (
        kinks.exact_level(likelihood, rows),
        next(iter(kinks.locations(likelihood).values())),
    )
    if level is None or predictor.parameter.formula:
        return kinks.sharpen(likelihood, theta, rows, finest=1e-3)
    ends = np.clip(
        weighted_quantile(rows.y[:, 0], rows.weights, level), *predictor.parameter.bounds
    )
    theta[:, predictor.place.start] = ends.mean(0) / predictor.unit
    return kinks.with_locations_held(likelihood, theta, rows)


def _refit_gaussian(
    likelihood: GaussianLikelihood, theta: Array, rows: Rows
) -> tuple[Array, Array]:
    spec, em = likelihood.spec, EM(likelihood.spec, likelihood.frame)
    start = spec.from_values(np.tile(likelihood.values(theta[0]), (len(theta), 1)))
    mixture, height, _, settled = em.run(start, rows, 100 * _TOLERANCE, 6)
    values = spec.to_values(mixture)
    slow = np.flatnonzero(~settled & np.isfinite(height) & em.is_sound(mixture))
    if len(slow):
        summit = climb(
            likelihood, likelihood.theta_of(values[slow]), rows.members(slow), _TOLERANCE, 60
        )
        values[slow], settled[slow] = likelihood.values(summit.theta), summit.settled
    return values, settled & em.is_sound(spec.from_values(values))
