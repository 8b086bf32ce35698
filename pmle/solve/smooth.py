"""Maximises an objective that has two derivatives."""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.backend.densities import Sums
from pmle.backend.em import RowwiseEM
from pmle.backend.objective import Objective
from pmle.data.dataset import Dataset
from pmle.data.rows import Blocks
from pmle.solve import em
from pmle.solve.newton import TOLERANCE, Optimum, Rough, bfgs, newton
from pmle.solve.rare_levels import newton_in_odds

LARGE_TOLERANCE = 1e-4  # on many rows, before the last step; each further digit would cost a pass
RAN_OFF = 8.0  # a distance from an ordinary point, in unit-free coordinates
MANY_PARAMETERS = 1000  # beyond these, a Hessian costs as much as a hundred EM steps
_TOLERANCE_FOR_MANY = 1e-7  # the Hessian is then taken within 0.0005 standard errors of the maximum
_ON_SAMPLE = (0.01, 60)  # tolerance and steps: far below a sample's own error


def maximise(
    objective: Objective,
    theta: Array,
    blocks: Blocks,
    tolerance: float = TOLERANCE,
    most_steps: int = 300,
    box: Box | None = None,
) -> Optimum:
    def function(points: Array, members: Array) -> Sums:
        return objective.evaluate(points, blocks.members(members), 2)

    if objective.is_level.any() and box is None:
        limits = objective.box, objective.reach, tolerance, most_steps
        return newton_in_odds(function, theta, *limits, objective.is_level)
    return newton(function, theta, box or objective.box, objective.reach, tolerance, most_steps)


def final_tolerance(objective: Objective, dataset: Dataset) -> float:
    """The gain that may be left for the last Newton step, which needs no further Hessian."""
    if dataset.is_sampled:
        return LARGE_TOLERANCE
    return _TOLERANCE_FOR_MANY if objective.size > MANY_PARAMETERS else TOLERANCE


def towards_all_rows(objective: Objective, theta: Array, dataset: Dataset) -> Array:
    """From near a sample's maximum to near that of all the rows, without their Hessian."""
    if not (dataset.is_sampled and len(theta)) or objective.kinks:
        return theta
    steps = objective.em
    if steps and objective.size > MANY_PARAMETERS and not isinstance(steps, RowwiseEM):
        # In many columns, sums are taken about each mean, so single precision loses little.
        plain = steps.in_single_precision() if objective.densities.low_rank else steps
        values = objective.values(theta[None])
        values = em.approach(steps, plain, values, dataset.blocks, 3 * LARGE_TOLERANCE)
        return (
            theta if objective.densities.is_collapsed(values)[0] else objective.theta_of(values[0])
        )
    on_sample = maximise(objective, theta[None], dataset.sample, *_ON_SAMPLE).take(0)
    distance = np.abs((on_sample.theta - theta) * objective.reach).max()
    ran_off = distance > RAN_OFF and on_sample.gain < TOLERANCE
    if ran_off or not on_sample.converged:  # the sample may lack the rows that keep it finite
        return theta

    def slope(of: Objective, point: Array) -> Array:
        value, gradient, _ = of.evaluate(point[None], dataset.blocks, 1)
        return np.where(np.isfinite(value), gradient[0], np.nan)

    rough = None
    if single := objective.densities.in_single_precision():
        densities, hidden = single
        rough = Rough(partial(slope, Objective(objective.model, densities)), hidden * dataset.total)
    information = -on_sample.hessian * dataset.total / dataset.sample.weights.sum()
    start = np.clip(on_sample.theta + on_sample.step, *objective.box)
    exact = partial(slope, objective)
    return bfgs(exact, rough, start, information, objective.box, objective.reach, LARGE_TOLERANCE)
