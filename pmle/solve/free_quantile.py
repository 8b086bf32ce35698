"""The global maximum of a kinked family whose shape, and so whose quantile level, is free.

At the level τ the likelihood falls as P / (1 − τ) + N / τ rises, where P and N are the mean
residuals above and below the fit. It can peak at every quantile regression. Their pairs (P, N) lie
on a convex curve, and the best likelihood over τ is convex in (P, N). So no fit between two levels
beats both of them and the point where their tangents cross, which bounds a search by bisection.
"""

import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array

_TOLERANCE = 1e-6  # of log-likelihood that an interval of levels may still hide
_ROUNDING = 1e-12  # of the sum of both sides' residuals
_MOST_FITS = 200  # 60 sufficed in trials on up to 5,000 rows

# (level, coefficients near the answer) -> the quantile regression's coefficients and residuals
Regression = Callable[[float, Array], tuple[Array, Array]]


class Fitted(NamedTuple):
    level: float
    above: float
    below: float
    coefficients: Array


def best_level(above: float, below: float, levels: tuple[float, float]) -> tuple[float, float]:
    """The likeliest level within limits for these mean residuals, and the check loss there."""
    total = math.sqrt(above) + math.sqrt(below)
    level = min(max(math.sqrt(below) / total if total else 0.5, levels[0]), levels[1])
    return level, level * above + (1 - level) * below


def _log_likelihood(above: float, below: float, levels: tuple[float, float]) -> float:
    """For one observation, up to a constant."""
    level, loss = best_level(above, below, levels)
    return math.log(level * (1 - level) / loss) if loss else math.inf


def best_fit(
    regression: Regression, near: Array, weights: Array, levels: tuple[float, float]
) -> Fitted:
    """`levels` lie strictly between 0 and 1."""
    shares = weights / weights.sum()

    def fit(level: float, near: Array) -> Fitted:
        coefficients, residuals = regression(level, near)
        residuals = residuals * (np.abs(residuals) > _ROUNDING * (shares @ np.abs(residuals)))
        above, below = shares @ np.maximum(residuals, 0), shares @ np.maximum(-residuals, 0)
        return Fitted(level, float(above), float(below), coefficients)

    def log_likelihood(fitted: Fitted) -> float:
        return _log_likelihood(fitted.above, fitted.below, levels)

    outermost = shares.min() / 2  # beyond this level no row changes sides
    first, last = (fit(level, near) for level in np.clip([outermost, 1 - outermost], *levels))
    best = max(first, last, key=log_likelihood)
    pending = [(-math.inf, 0, first, last)]
    for count in range(1, _MOST_FITS):
        if not pending or -pending[0][0] <= log_likelihood(best) + _TOLERANCE / weights.sum():
            break
        *_, low, high = heapq.heappop(pending)
        fall, rise = low.above - high.above, high.below - low.below
        if fall <= 0 or rise <= 0:  # one fit serves both levels
            continue
        level = rise / (rise + fall)  # at which the two fits have the same loss
        if not low.level < level < high.level:
            continue
        middle = fit(level, low.coefficients)
        best = max(best, middle, key=log_likelihood)
        if _loss(middle, level) < _loss(low, level) * (1 - _ROUNDING):
            for side, pair in enumerate(((low, middle), (middle, high))):
                bound = _log_likelihood(*_crossing(*pair), levels)
                heapq.heappush(pending, (-bound, 2 * count + side, *pair))
    return best


def _loss(fitted: Fitted, level: float) -> float:
    return level * fitted.above + (1 - level) * fitted.below


def _crossing(low: Fitted, high: Fitted) -> tuple[float, float]:
    """The (P, N) whose check loss equals that of each fit at its own level."""
    slope = (_loss(high, high.level) - _loss(low, low.level)) / (high.level - low.level)
    below = _loss(low, low.level) - slope * low.level
    return max(below + slope, high.above), max(below, low.below)
