"""Profile-likelihood limits for a plain Laplace distribution, whose profiles have a closed form.

Let S(mu) = Σ weight × |y − mu|. For each observation, the log-likelihood falls by the rise in log S
along mu, and by t + exp(−t) − 1 as log b rises by t.
"""

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.families.continuous import LAPLACE
from pmle.families.links import IDENTITY
from pmle.model import Model
from pmle.model.parameters import UNBOUNDED
from pmle.uncertainty.wald import critical

_NEWTON_STEPS = 6  # from the starts below, they leave only rounding


def is_plain_laplace(model: Model, rows: Rows) -> bool:
    if model.is_mixture or model.has_covariates or model.is_truncated or rows.upper is not None:
        return False
    if not model.univariate or model.univariate[0].family is not LAPLACE:
        return False
    is_free = all(p.is_free and p.bounds == UNBOUNDED for p in model.parameters)
    return is_free and model.parameters[0].link is IDENTITY


def laplace_limits(values: Array, rows: Rows, level: float) -> Array:
    """The lower and the upper limits of mu and b, for a batch: (2, batch, 2)"""
    (mu, b), totals = values.T, rows.weights.sum(1)
    drop = critical(level) ** 2 / 2 / totals  # for each observation
    residuals, wanted = rows.y[:, 0] - mu[:, None], totals * b * np.exp(drop)
    shifts = [side * _reach(side * residuals, rows.weights, wanted) for side in (-1, 1)]
    rough = drop + np.sqrt(2 * drop)
    t = np.array([-np.log1p(rough), rough])
    for _ in range(_NEWTON_STEPS):
        t += (t + np.expm1(-t) - drop) / np.expm1(-t)
    return np.stack([mu + shifts, b * np.exp(t)], -1)


def _reach(residuals: Array, weights: Array, wanted: Array) -> Array:
    """The rise in mu at which S is `wanted`. S is convex, so it is the highest of its lines."""
    order = np.argsort(residuals, 1)
    weights = np.take_along_axis(weights, order, 1)
    passed = weights.cumsum(1)
    moments = (weights * np.take_along_axis(residuals, order, 1)).cumsum(1)
    slopes, intercepts = 2 * passed - passed[:, -1:], moments[:, -1:] - 2 * moments
    return np.where(slopes > 0, (wanted[:, None] - intercepts) / slopes, np.inf).min(1)
