"""Newton's method on the odds of rare levels, in place of their log-odds.

In log-odds, a probability of 0 lies infinitely far away. Each step comes only one unit nearer, and
a start there sees no slope to leave by. In odds it is an ordinary bound.
"""

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.backend.densities import Sums
from pmle.solve.newton import Function, Optimum, newton

_RARE = -3.0  # log-odds; above them, a coordinate stays as it is
_LEAST = -20.0  # log-odds at which the curvature in the odds still has half its digits


def newton_in_odds(
    function: Function,
    theta: Array,
    box: Box,
    reach: Array,
    tolerance: float,
    most_steps: int,
    is_level: Array,
) -> Optimum:
    """As `newton`, which also has the last word. `is_level` marks the log-odds of levels."""
    is_open = is_level & (box.lower < box.upper)
    latest: dict[bytes, Sums] = {}

    def remembered(points: Array, members: Array) -> Sums:
        """The second run begins at the first one's last point."""
        key = points.tobytes() + members.tobytes()
        if key not in latest:
            latest.clear()
            latest[key] = function(points, members)
        return latest[key]

    def to_odds(points: Array) -> Array:
        odds = _RARE + np.expm1(np.maximum(points, _LEAST) - _RARE)
        return np.where(is_open & (points < _RARE), odds, points)

    def to_log_odds(points: Array) -> Array:
        return np.where(is_open & (points < _RARE), _RARE + np.log1p(points - _RARE), points)

    def in_odds(points: Array, members: Array) -> Sums:
        value, gradient, hessian = remembered(to_log_odds(points), members)
        is_rare = is_open & (points < _RARE)
        slope = np.where(is_rare, 1 / (1 + (points - _RARE)), 1.0)
        # A falling level keeps the log's curvature, so its step ends at 0 (Coleman and Li, 1996).
        hessian = hessian - np.eye(len(is_open)) * (np.maximum(gradient, 0) * is_rare)[:, None]
        return Sums(value, gradient * slope, hessian * slope[:, None] * slope[..., None])

    start = to_odds(theta)
    within = Box(to_odds(box.lower), box.upper)
    near = newton(in_odds, start, within, reach, tolerance, most_steps)
    # A level that its next step would halve or more is on its way to 0.
    is_falling = is_open & (near.theta < _RARE) & (2 * near.step < within.lower - near.theta)
    theta = to_log_odds(np.where(is_falling & near.converged[:, None], within.lower, near.theta))
    least = to_log_odds(within.lower)
    found = newton(remembered, theta, Box(least, box.upper), reach, tolerance, most_steps)
    # From there to 0 the log-likelihood is linear in the odds, so it rises by its slope.
    is_zero = is_open & (found.theta <= least) & (found.gradient < 0)
    return found._replace(
        theta=np.where(is_zero, box.lower, found.theta),
        value=found.value - (found.gradient * is_zero).sum(1),
    )
