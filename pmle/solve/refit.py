"""Fits one model to a batch of resampled data sets, each starting from the estimate."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import objective_for
from pmle.data.dataset import whole
from pmle.data.rows import Rows
from pmle.solve import em
from pmle.solve.estimate import estimate
from pmle.solve.solution import Point
from pmle.solve.starts import one_family_start
from pmle.status import NO_MAXIMUM

_EM = (3e-2, 6)  # tolerance and cycles that leave Newton's method a single step


def refit(point: Point, rows: Rows, batch: int, or_limit: bool = False) -> tuple[Array, Array]:
    """The values (batch, entries), and which data sets gave a usable maximum.

    The likelihood of counts is bounded, so coefficients that run off approach a best distribution,
    as when zero inflation vanishes. With `or_limit`, for those who need only that, it is usable.
    """
    objective = point.objective
    if objective.support_bounds:  # each data set's extremes give it bounds of its own
        each = []
        for own in (rows.members(np.array([member])) for member in range(batch)):
            objective = objective_for(objective.model, own)
            start = one_family_start(objective, own)
            each.append(estimate(objective, start[None], whole(own), rough=True))
        return np.concatenate([e.values for e in each]), np.concatenate([e.usable for e in each])
    # From an edge there is no slope to follow back, so those coordinates start afresh.
    start = np.where(point.pinned, objective.centre, point.theta)
    theta = np.tile(start, (batch, 1))
    if steps := objective.em:
        runs = em.run(
            steps.in_single_precision(), np.tile(objective.values(start), (batch, 1)), rows, *_EM
        )
        sound = ~objective.densities.is_collapsed(runs.values)
        theta[sound] = objective.theta_of(runs.values[sound])
    found = estimate(objective, theta, whole(rows), rough=True)
    model = objective.model
    if or_limit and model.is_discrete and model.count == 1 and model.has_covariates:
        ran_off = np.array([verdict.status == NO_MAXIMUM for verdict in found.verdicts])
        return found.values, found.usable | ran_off
    return found.values, found.usable
