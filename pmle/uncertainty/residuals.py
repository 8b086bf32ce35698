"""Residuals that every family has."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import Univariate
from pmle.data.rows import Rows


def uniform_residuals(
    fitted: Univariate, rows: Rows, column: int, rng: np.random.Generator, as_alone: bool = False
) -> Array:
    """P(Y <= y), uniform under the model; drawn within the step of a count or a censored row.

    With `as_alone`, each member of a batch gets the draws that it would get on its own.
    """
    y = rows.y[:, column]
    has_mass = fitted.is_discrete | (fitted.has_atom_at_zero & (y == 0))
    if rows.upper is None and not has_mass.any():
        return fitted.below(y)
    lower = np.where(rows.exact, y - has_mass, y)
    start, end = fitted.below(lower), fitted.below(y if rows.upper is None else rows.upper)
    return start + rng.random(end.shape[-1] if as_alone else end.shape) * (end - start)


def dispersion(fitted: Univariate, rows: Rows) -> Array:
    """The mean squared Pearson residual, which is near 1 under the model: (batch,)"""
    mean, variance = fitted.moments()
    return average_where_random((rows.y[:, 0] - mean) ** 2 / variance, variance, rows)


def average_where_random(values: Array, variance: Array, rows: Rows) -> Array:
    """Rows with no variance, such as those with no trials, say nothing. With no others, it is 1."""
    weights = rows.weights * (variance > 0)
    total = weights.sum(-1)
    return np.where(total > 0, (np.where(variance > 0, values, 0) * weights).sum(-1) / total, 1.0)
