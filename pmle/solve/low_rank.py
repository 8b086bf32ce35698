"""Finishes and judges a large mixture without its Hessian, where its components share few rows.

It gives a solution only for a plain maximum. Any doubt is left to the dense route of `estimate.py`.
"""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.low_rank import LEFT_OUT, Information, LowRankNewton
from pmle.backend.objective import Objective
from pmle.data.dataset import Dataset
from pmle.data.rows import Blocks
from pmle.result.schema import Evidence
from pmle.solve import em
from pmle.solve.matrices import invert
from pmle.solve.smooth import final_tolerance
from pmle.solve.solution import Deferred, Point, Solution
from pmle.solve.verdict import PLAIN, covariance_of_free, on_floor
from pmle.status import BOUNDARY, CONVERGED

_STEPS = 12  # from where EM ends, Newton's method takes two to four
_EM = (1e-6, 30)  # tolerance and cycles, where Newton's method cannot start yet
_LOOKED_AT = 1000  # rows, which show whether too many are shared before all those are gathered
_ROUNDING = 1e-12  # of a log-likelihood
_MOST_DOUBT = 0.5  # the columns left out, against the least information in any direction


def solve(objective: Objective, values: Array, dataset: Dataset) -> Solution | None:
    """From near a maximum."""
    newton = objective.densities.low_rank
    if newton is None or dataset.sample.has_gaps or _shares_too_many(newton, values, dataset):
        return None
    tolerance, reached = final_tolerance(objective, dataset), -np.inf
    best = values
    for _ in range(_STEPS):
        information = newton.at(values, dataset.blocks)
        if information is None or information.rank > objective.size:
            return None
        inverse = invert(information.capacitance()[None])[0]
        has_risen = information.value > reached - _ROUNDING * abs(reached)
        if has_risen:
            best, reached = values, information.value
        is_concave = np.isfinite(inverse).all() and information.presses_on_floor
        if has_risen and is_concave:
            values, gain = information.step(inverse)
            if gain < tolerance:
                return _judged(objective, values, information, inverse, gain, dataset)
        if not (has_risen and is_concave) or objective.densities.is_collapsed(values[None])[0]:
            values = em.run(newton.em, best[None], dataset.blocks, *_EM).values[0]
            if objective.densities.is_collapsed(values[None])[0]:
                return None
    return None


def _shares_too_many(newton: LowRankNewton, values: Array, dataset: Dataset) -> bool:
    if not dataset.is_sampled:
        return False
    rows = dataset.sample.thinned(_LOOKED_AT)
    # Most of the shared rows are too weak to count, but not nine in ten.
    return newton.count_shared(values, rows) * dataset.total / rows.weights.sum() > 10 * len(values)


def _judged(
    objective: Objective,
    values: Array,
    information: Information,
    inverse: Array,
    gain: float,
    dataset: Dataset,
) -> Solution | None:
    errors, inflation = information.errors(inverse)
    doubt = LEFT_OUT * np.linalg.norm(inverse - np.eye(len(inverse)))
    objective = objective.near(values)
    theta = objective.theta_of(values)
    pinned = objective.bounds.touches(theta)
    is_plain = inflation < PLAIN.variance_inflation and doubt < _MOST_DOUBT
    if not is_plain or pinned.sum() != information.axes_on_floor:
        return None
    form = partial(_covariance, objective, theta, pinned, dataset.blocks)
    deferred = Deferred(errors, form)
    point = Point(objective, theta, values, pinned, None, deferred)
    evidence = Evidence(
        gain_left=gain,
        negative_definite=True,
        largest_variance_inflation=inflation,
        score="gradient",
    )
    status, findings = CONVERGED, []
    if pinned.any():
        status, findings = BOUNDARY, on_floor(objective.model, values)
    value = information.value + gain
    return Solution(objective.model, dataset, status, tuple(findings), evidence, value, point)


def _covariance(objective: Objective, theta: Array, pinned: Array, blocks: Blocks) -> Array:
    return covariance_of_free(objective.evaluate(theta[None], blocks, 2).hessian, pinned[None])[0]
