"""Wald intervals, and a check of whether they can be trusted."""

import math
from functools import partial
from statistics import NormalDist

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import first_reaching
from pmle.backend.objective import Objective
from pmle.data.rows import Blocks, Rows
from pmle.errors import Finding, listed
from pmle.solve.solution import Point
from pmle.uncertainty.population import Population
from pmle.uncertainty.quantities import Intervals, Quantities, Scales

CHECKED_UP_TO = 30  # free parameters; beyond that the check costs more than the fit
_STEP = 1e-3  # standard errors, for the slope of a derived quantity
_DRAWS = 2000  # for a quantity that moves in steps: 50 lie beyond each 95% limit
# At a Wald limit, the root of the likelihood ratio over the normal's quantile is 1 for a parabola.
_NEAR_PARABOLA = (0.8, 1.35)


def critical(level: float, df: float | None = None) -> float:
    """Of Student's t or, without `df`, of the normal."""
    if df is None:
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy.special import stdtrit

    return float(stdtrit(df, (1 + level) / 2))


def t_over_z(level: float, df: float | None) -> float:
    """How many times as wide Student's interval is as the normal's."""
    return critical(level, df) / critical(level)


def p_value(statistic: float, df: float | None = None) -> float:
    """Two-sided, for an estimate over its standard error. It agrees with `critical`."""
    if df is None:
        return math.erfc(abs(statistic) / math.sqrt(2))
    from scipy.special import stdtr

    return float(2 * stdtr(df, -abs(statistic)))


def limits(scales: Scales, estimates: Array, se: Array, level: float) -> Intervals:
    se = np.where(se > 0, se, np.nan)
    centre, half = scales.forward(estimates), critical(level) * se / scales.slope(estimates)
    return Intervals(se, scales.inverse(centre - half), scales.inverse(centre + half))


def square_root(covariance: Array) -> Array:
    """R with R Rᵀ = covariance, which may be singular."""
    scale = np.sqrt(np.diag(covariance))
    scale = np.where(scale > 0, scale, 1.0)
    spreads, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    return scale[:, None] * axes * np.sqrt(np.maximum(spreads, 0))


def normal_draws(point: Point, rng: np.random.Generator, count: int) -> Array:
    """Values from the estimate's normal approximation, which holds in theta."""
    shifts = rng.standard_normal((count, len(point.theta))) @ square_root(point.known_covariance).T
    return values_at(point, np.clip(point.theta + shifts, *point.objective.box))


def values_at(point: Point, theta: Array) -> Array:
    """Entries that are pinned keep their exact values."""
    values = point.objective.values(theta)
    return np.where(point.standard_errors > 0, values, point.values)


def _by_woodruff(point: Point, share: float, rows: Rows, shift: float, z: float) -> Array:
    """A count's quantile lies where the limits of its cdf reach `share` (Woodruff, 1952)."""
    steps = _STEP * square_root(point.known_covariance).T
    values = values_at(point, np.vstack([point.theta, point.theta + steps]))
    population = Population(point.objective.model, values, rows)

    def reached(y: Array, side: int) -> Array:
        above = population.above(y)
        log_odds = np.log1p(-above) - np.log(above)
        centre = log_odds[..., :1, :]
        se = np.linalg.norm(log_odds - centre, axis=-2, keepdims=True) / _STEP
        return centre + side * z * np.where(np.isfinite(se), se, 0) >= np.log(share / (1 - share))

    cost = len(values) * len(rows)
    ends = [first_reaching(partial(reached, side=side), True, cost) for side in (1, -1)]
    return np.ravel(ends) + shift


def wald(
    point: Point, quantities: Quantities, estimates: Array, level: float, seed: int
) -> Intervals:
    se = point.standard_errors
    if len(estimates) > len(se):  # the delta method, by differences along the covariance's axes
        steps = _STEP * square_root(point.known_covariance).T
        ahead, behind = (quantities.of(values_at(point, point.theta + s * steps)) for s in (1, -1))
        se = np.r_[se, np.linalg.norm((ahead - behind)[:, len(se) :] / (2 * _STEP), axis=0)]
    intervals = limits(Scales(quantities.entries), estimates, se, level)
    for position in np.flatnonzero(quantities.stepwise).tolist():
        if averaged := quantities.count_quantile(position):
            ends = _by_woodruff(point, *averaged, critical(level))
        else:
            values = normal_draws(point, np.random.default_rng(seed), _DRAWS)
            tails = [(1 - level) / 2, (1 + level) / 2]
            ends = np.quantile(quantities.of(values, position), tails, method="nearest")
        intervals.se[position] = np.nan
        if not point.known_covariance.any():
            ends[:] = np.nan
        intervals.lower[position], intervals.upper[position] = ends
    return intervals


def poor_intervals(
    objective: Objective,
    theta: Array,
    covariance: Array,
    maximum: Array,
    blocks: Blocks,
    level: float,
    jacobian: Array | None = None,
) -> list[Finding | None]:
    """For a batch of fits: does the likelihood at the Wald limits fall as a parabola would?

    `jacobian` replaces the objective's, where each fit has coordinates of its own.
    """
    z, (batch, size) = critical(level), theta.shape
    shifts = z * covariance / np.sqrt(np.einsum("bii->bi", covariance))[..., None]
    points = theta[:, None] + np.concatenate([shifts, -shifts], 1)
    members = blocks.members(np.repeat(np.arange(batch), 2 * size))
    at_limits = objective.evaluate(points.reshape(-1, size), members, 0).value.reshape(batch, -1)
    ratio = np.sqrt(2 * np.abs(maximum[:, None] - at_limits)) / z
    least, most = _NEAR_PARABOLA
    poor = ((ratio < least) | (ratio > most)).reshape(batch, 2, size).any(1)
    findings: list[Finding | None] = [None] * batch
    for member in np.flatnonzero(poor.any(1)):
        slopes = np.abs(objective.jacobian(theta[member]) if jacobian is None else jacobian[member])
        touched = poor[member, slopes.argmax(1)] & slopes.any(1)
        names = listed(
            (entry.label for entry, hit in zip(objective.model.entries, touched) if hit), 6
        )
        findings[member] = Finding(
            "wald_poor",
            f"The log-likelihood is far from a parabola in {names or 'some parameters'}, so Wald "
            "intervals may mislead. Set uncertainty.intervals: profile.",
        )
    return findings
