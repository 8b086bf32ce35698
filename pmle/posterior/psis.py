"""Pareto-smoothed importance sampling for LOO (Vehtari and others, 2024), for many rows at once.

It gives ArviZ's numbers. ArviZ takes one row at a time, which costs several times the sampling.
"""

import math
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array

_PRIOR_SHAPE, _PRIOR_DRAWS = 0.5, 10  # the paper's weak prior on k
_NO_TAIL = 1e-12  # in log-density: rounding


class PointwiseLoo(NamedTuple):
    """For one observation of each row."""

    elpd: Array
    pareto_k: Array
    effective: Array  # its part of the effective number of parameters


@np.errstate(all="ignore")  # a tail of ties has no shape
def smoothed_loo(log_likelihood: Array) -> PointwiseLoo:
    """`log_likelihood` is (rows, draws)."""
    from scipy.special import exprel

    draws = log_likelihood.shape[1]
    tail = int(min(draws / 5, 3 * math.sqrt(draws)))
    ordered = np.sort(np.ascontiguousarray(log_likelihood))
    least, most = ordered[:, :1], ordered[:, -1:]
    ratios = np.exp(least - ordered)  # the importance ratios, falling from 1
    raw, cutoff = ratios[:, tail - 1 :: -1], ratios[:, tail, None]
    shape, scale = _generalised_pareto(raw - cutoff)
    exponential = -np.log1p(-np.arange(0.5, tail) / tail)  # its quantiles
    smoothed = np.minimum(cutoff + scale * exponential * exprel(shape * exponential), 1)
    # A row that noise alone explains has a floor under its density, so its ratios have no tail.
    is_bounded = ordered[:, math.isqrt(draws), None] - least < _NO_TAIL
    smoothed = np.where(is_bounded | ~np.isfinite(shape), raw, smoothed)
    # Weight × likelihood is the same for every draw that is not smoothed.
    log_changes = np.log(smoothed) + ordered[:, tail - 1 :: -1] - least
    weighted = draws - tail + np.exp(log_changes).sum(1)
    elpd = least[:, 0] + np.log(weighted / (ratios[:, tail:].sum(1) + smoothed.sum(1)))
    within_sample = most[:, 0] + np.log(np.exp(ordered - most).mean(1))
    return PointwiseLoo(elpd, np.where(is_bounded, 0, shape)[:, 0], within_sample - elpd)


def _generalised_pareto(excesses: Array) -> tuple[Array, Array]:
    """The shape and scale of each ascending row, by Zhang and Stephens (2009): (rows, 1)

    It averages b = -shape / scale over their grid, by its profile likelihood.
    """
    from scipy.special import softmax

    count = excesses.shape[1]
    points = 30 + math.isqrt(count)
    quartile = excesses[:, int(count / 4 - 0.5), None]
    grid = 1 / excesses[:, -1:] + (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile)
    shapes = np.stack([np.log1p(-b[:, None] * excesses).mean(1) for b in grid.T], 1)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    b = np.vecdot(softmax(profile, 1), grid)[:, None]
    shape = np.log1p(-b * excesses).mean(1, keepdims=True)
    shrunk = (count * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (count + _PRIOR_DRAWS)
    return np.where(np.isnan(shrunk), np.inf, shrunk), -shape / b
