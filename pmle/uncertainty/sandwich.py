"""The covariance that holds when the model is wrong: bread × meat × bread.

The bread is the inverse curvature of the expected log-likelihood, and the meat is the variance of
the total score. Only the meat assumes that rows are independent.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.backend.univariate.kinks import Kinks
from pmle.data.rows import Rows, Totals
from pmle.solve.matrices import invert
from pmle.solve.solution import Point, Solution
from pmle.uncertainty.sparsity import location_curvature, rows_on_fit


def with_sandwich(solution: Solution, meat: Array | None = None) -> Point:
    """The estimate with the sandwich as its covariance. `meat` is in theta, and by default that of
    independent rows."""
    outer = bread(solution)
    inner = _independent_meat(solution) if meat is None else meat
    return replace(solution.estimate, covariance=outer @ inner @ outer)


def _quantile_kinks(solution: Solution) -> Kinks | None:
    """The kink, if its location estimates a quantile whatever the errors' distribution."""
    kinks = solution.estimate.objective.kinks
    if kinks and kinks.is_alone(solution.dataset.sample):
        return kinks if solution.model.univariate[0].quantile_level else None
    return None


def bread(solution: Solution) -> Array:
    point, dataset = solution.estimate, solution.dataset
    objective, bread = point.objective.at_values(point.values), point.known_covariance.copy()
    theta, kinks = point.theta[None], objective.kinks
    if not kinks:
        return bread
    if _quantile_kinks(solution):  # the location is orthogonal to the scale
        replaced = kinks.mask(objective.size) & ~point.pinned
        curvature = location_curvature(kinks, theta, dataset)
    else:
        # The curvature of a rounded kink is a kernel estimate of the density there (Powell, 1991).
        replaced = ~point.pinned
        width = 0.5 * kinks.spread(theta, dataset.sample) * dataset.total ** (-1 / 3)
        curvature = -objective.smoothed(width).evaluate(theta, dataset.blocks, 2).hessian[0]
    block = np.ix_(replaced, replaced)
    bread[block] = invert(curvature[block][None])[0]
    return bread


def _independent_meat(solution: Solution) -> Array:
    point = solution.estimate
    objective, size = point.objective.at_values(point.values), len(point.theta)
    products = partial(objective.score_products, point.theta[None])
    meat = solution.dataset.blocks.sum(products, 4 + 2 * size)[0][0]
    if kinks := _quantile_kinks(solution):
        on_fit = partial(_products_on_fit, objective, kinks, point.theta[None])
        observed = meat - solution.dataset.blocks.sum(on_fit)[0][0]
        location = kinks.mask(size) & ~point.pinned
        block = np.ix_(location, location)
        # A quantile's score is only a sign, so under any errors its variance is the model's. That
        # is steadier than the observed one, which counts only where it is larger, as it can be
        # when the true quantile is curved and the formula is not.
        meat[location] = meat[:, location] = 0.0
        meat[block] = _at_least(observed[block], invert(point.known_covariance[block][None])[0])
    return meat


def _products_on_fit(objective: Objective, kinks: Kinks, theta: Array, rows: Rows) -> Totals:
    """The sign of such a row's residual is that of its rounding error."""
    return objective.score_products(theta, rows.take(rows_on_fit(kinks, theta, rows)))


def _at_least(matrix: Array, floor: Array) -> Array:
    """The larger of two variances, in each direction."""
    from scipy.linalg import eigh

    ratios, directions = eigh(matrix, floor)
    axes = floor @ directions
    return (axes * np.maximum(ratios, 1.0)) @ axes.T
