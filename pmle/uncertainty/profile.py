"""Profile-likelihood intervals. Both limits of many quantities are followed as one batch."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.parallel.progress import progress
from pmle.solve import range_edges
from pmle.solve.solution import Solution
from pmle.uncertainty.penalty import PENALTY_WIDTH, Profiler
from pmle.uncertainty.quantities import Intervals, Quantities, Scales
from pmle.uncertainty.wald import critical

_BATCH_CELLS = 200_000
_OPEN = 1e4  # Wald standard errors after which a limit counts as absent


class Profiled(NamedTuple):
    intervals: Intervals
    better: Array | None  # values with a higher likelihood than the estimate, if any turned up


def profile(
    solution: Solution, quantities: Quantities, estimates: Array, wald: Intervals, level: float
) -> Profiled:
    """A limit is the end of the range where the likelihood never falls far enough."""
    entries, scales, profiler = (
        quantities.entries,
        Scales(quantities.entries),
        Profiler(solution, quantities),
    )
    wanted = np.array([entry.fixed is None for entry in entries]) & ~quantities.stepwise
    units = np.nan_to_num(wald.se / scales.slope(estimates), nan=1.0)
    ends, better = np.full((2, len(entries)), np.nan), None
    # An estimate at the end of its range is its own limit on that side.
    sides, which = np.nonzero(np.tile(wanted & ~np.isnan(estimates), (2, 1)))
    edges = scales.inverse(np.array([[-np.inf], [np.inf]]) + np.zeros(len(entries)))
    at_edge = edges[sides, which] == estimates[which]
    ends[sides[at_edge], which[at_edge]] = np.where(sides[at_edge], np.inf, -np.inf)
    sides, which = sides[~at_edge], which[~at_edge]
    size = max(_BATCH_CELLS // (len(entries) * len(solution.estimate.theta) + 1), 2)
    with progress("Profiling", len(which)) as advance:
        for start in range(0, len(which), size):
            side, own = sides[start : start + size], which[start : start + size]
            ends[side, own], higher = _follow(
                profiler, own, 2.0 * side - 1, units[own], critical(level)
            )
            better = higher if better is None else better
            advance(len(own))
    lower, upper = np.where(quantities.stepwise, wald[1:], scales.inverse(ends))
    return Profiled(Intervals(wald.se, lower, upper), better)


def _follow(
    profiler: Profiler, which: Array, signs: Array, units: Array, z: float
) -> tuple[Array, Array | None]:
    """Finds where √(2 × drop) reaches z, by Newton's method inside a shrinking bracket.

    Distances run outwards from the estimate, on the link scale.
    """
    point, rows = profiler.solution.estimate, profiler.solution.dataset.sample
    theta = np.tile(point.theta, (len(which), 1))
    origin = profiler.measure(theta, which)[0]
    inside, outside = np.zeros(len(which)), np.full(len(which), np.inf)
    aim, slope = 0.8 * z * units, np.zeros(len(which))
    limit, better = np.full(len(which), np.nan), None
    at = np.arange(len(which))  # the members still being followed
    for _ in range(60):
        scale = np.maximum(units, np.minimum(inside / z, 1 / np.abs(slope)))
        width = PENALTY_WIDTH * np.minimum(scale, outside)[at]
        target = aim[at] + width**2 * slope[at]
        found = profiler.near(theta[at], which[at], origin[at] + signs[at] * target, width)
        if better is None and (found.drop < -1e-3).any():
            better = point.objective.values(found.theta[np.nanargmin(found.drop)])
        sound, root = np.isfinite(found.drop), np.sqrt(2 * np.maximum(found.drop, 0))
        distance = np.where(sound, signs[at] * (found.position - origin[at]), aim[at])
        # A quantity that will not follow its penalty has met a bound, or the end of the box.
        short, stuck = root < z, target - distance > 3 * width
        slope[at] = np.where(stuck, 0.0, (target - distance) / width**2)
        on_bound = point.objective.bounds.touches(found.theta).any(1)
        on_bound |= range_edges.touches(point.objective, found.theta, rows)
        endless = short & ((stuck & ~on_bound) | (distance > _OPEN * units[at]))
        theta[at[short]] = found.theta[short]
        inside[at] = low = np.where(short, np.maximum(distance, inside[at]), inside[at])
        outside[at] = high = np.where(short, outside[at], np.minimum(distance, outside[at]))
        newton = distance + (z - root) * root / slope[at]
        blind = np.where(np.isinf(high), 2 * np.maximum(low, aim[at]), (low + high) / 2)
        aim[at] = np.where((newton > low) & (newton < np.minimum(high, 2 * blind)), newton, blind)
        cornered = high - low < 1e-6 * units[at]
        arrived = (np.abs(root - z) < 1e-4) | (cornered & sound) | (short & stuck & on_bound)
        limit[at[arrived]], limit[at[endless]] = distance[arrived], np.inf
        at = at[~(arrived | endless | cornered)]
        if not len(at):
            break
    return origin + signs * limit, better
