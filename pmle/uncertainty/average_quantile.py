"""The quantile of a distribution that is averaged over rows, for many draws at once.

Each trial value costs a tail probability for every row, so this takes about ten of them, where
`first_reaching` takes 64.
"""

from statistics import NormalDist

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import Univariate

_FIRST_STEP = 0.25  # standard deviations to each side of a normal distribution's quantile
_TOLERANCE = 1e-8  # of that step


def average_quantile(fitted: Univariate, weights: Array, level: float) -> Array:
    """(batch, 1). `weights` has one for each row."""
    from scipy.optimize.elementwise import bracket_root, find_root

    def average(by_row: Array) -> Array:
        return (by_row * weights).sum(-1) / weights.sum()

    def excess(y: Array, members: Array) -> Array:
        own, at = fitted.members(members.astype(int).ravel()), y.reshape(-1, 1)
        gap = 1 - level - average(own.above(at)) if level > 0.5 else average(own.below(at)) - level
        return np.where(gap == 0, np.finfo(float).eps, gap).reshape(y.shape)  # a tie has reached it

    means, variances = fitted.moments()
    mean = average(means)
    sd = np.sqrt(average(variances + (means - mean[:, None]) ** 2))
    is_known = np.isfinite(sd) & (sd > 0)
    guess = np.where(is_known, mean + NormalDist().inv_cdf(level) * sd, 0.0)
    step, members = np.where(is_known, _FIRST_STEP * sd, 1.0), (np.arange(len(guess)),)
    start = bracket_root(excess, guess - step, guess + step, args=members)
    width = 0.9 if fitted.is_discrete else _TOLERANCE * step.min()
    found = find_root(excess, start.bracket, args=members, tolerances={"xatol": width})
    lower, upper = found.bracket
    quantile = np.floor(upper) if fitted.is_discrete else found.x
    if fitted.has_atom_at_zero:
        quantile = np.where((lower < 0) & (upper >= 0), 0.0, quantile)
    return np.where(found.success, quantile, np.nan)[:, None]
