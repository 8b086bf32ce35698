"""Profile-likelihood intervals. Both limits of many quantities are followed as one batch."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.errors import Finding, listed
from pmle.parallel.progress import progress
from pmle.uncertainty.penalty import PENALTY_WIDTH, Profiler
from pmle.uncertainty.quantities import Intervals, Quantities, Scales
from pmle.uncertainty.wald import critical

_BATCH_CELLS = 200_000
_MOST_ATTEMPTS = 60  # enough to double out to `_OPEN` and then to halve down to a limit
# A narrow penalty makes a curved valley, which Newton's method follows in short steps. So the
# first, long moves get a wide one, as a share of the profile's own scale.
_FIRST_WIDTH, _NARROWING = 0.3, 0.6
_FIRST_AIM = 0.75  # of the way to Wald's limit, so as to fall short of most true ones
_OPEN = 1e4  # Wald standard errors after which a limit counts as absent
# A profile has levelled off if, beyond so many standard errors, as far again would add no more than
# this share of the drop that is still wanted.
_LEVEL_FROM, _LEVEL_RISE = 4.0, 0.1
_NEARLY_STRAIGHT = 0.1  # a larger correction to a step shows that the parabola is no guide
# As shares of the profile's own scale: a move so short stays on its hill, and a failure so near
# leaves no room for a limit.
_SHORT_MOVE, _NO_ROOM = 0.2, 0.02
_OVERSHOOT = 0.01  # in √(2 × drop): from so little past a limit, one step back is good to 1e-4


class Profiled(NamedTuple):
    intervals: Intervals  # (fits, quantities)
    better: dict[int, Array]  # by fit, values with a higher likelihood, where any turned up


def profile(
    profiler: Profiler,
    estimates: Array,
    wald: Intervals,
    level: float,
    without_se: Array | float = 1.0,
    persists: bool = False,
) -> Profiled:
    """Arrays are (fits, quantities). Where the likelihood never falls far enough, a limit is the
    end of the range. `without_se` is the length of a first step where there is no standard error.
    Unless it `persists`, a fit is given up as soon as a higher likelihood turns up.
    """
    quantities = profiler.quantities
    entries, scales = quantities.entries, Scales(quantities.entries)
    wanted = np.array([entry.fixed is None for entry in entries]) & ~quantities.stepwise
    wanted = wanted & ~np.isnan(estimates)
    units = wald.se / scales.slope(estimates)
    units = np.nan_to_num(np.where(np.isnan(units), without_se, units))
    # An estimate at the end of its range is its own limit on that side.
    infinite = np.array([-np.inf, np.inf])[:, None, None] + np.zeros(estimates.shape)
    at_edge = wanted & (scales.inverse(infinite) == estimates)
    ends = np.where(at_edge, infinite, np.nan)
    limits = np.argwhere(wanted & ~at_edge)
    size = max(_BATCH_CELLS // (len(entries) * profiler.objective.size + 1), 2)
    better: dict[int, Array] = {}
    with progress("Profiling", len(limits)) as advance:
        for start in range(0, len(limits), size):
            sides, fits, which = limits[start : start + size].T
            own = fits, which, 2.0 * sides - 1, units[fits, which]
            ends[sides, fits, which], higher = _follow(profiler, *own, critical(level), persists)
            better = higher | better
            advance(len(which))
    lower, upper = np.where(quantities.stepwise, wald[1:], scales.inverse(ends))
    return Profiled(Intervals(wald.se, lower, upper), better)


def unclosed(quantities: Quantities, estimates: Array, intervals: Intervals) -> tuple[Array, Array]:
    """Which limits run to the end of the range, and which were lost: each (2, ..., quantities)"""
    entries, ends = quantities.entries, np.array(intervals[1:])
    least, most = np.array([(entry.range.lower, entry.range.upper) for entry in entries]).T
    at_edge = np.array([intervals.lower == least, intervals.upper == most])
    is_open = (at_edge & (ends != estimates)) | np.isinf(ends)
    is_free = np.array([entry.fixed is None for entry in entries])
    return is_open, np.isnan(ends) & is_free & ~quantities.stepwise & ~np.isnan(estimates)


def unclosed_findings(
    quantities: Quantities, is_open: Array, is_lost: Array, instead: str = "bootstrap"
) -> list[Finding]:
    """For one fit."""

    def named(limits: Array) -> str:
        entries, sides = quantities.entries, ("lower", "upper")
        return listed(f"{entries[i].label} ({sides[side]})" for i, side in np.argwhere(limits.T))

    findings = []
    if is_open.any():
        message = (
            f"The likelihood never falls far enough to give a limit for {named(is_open)}, so "
            "the interval runs to the end of the range. More data would close it."
        )
        findings.append(Finding("open_interval", message))
    if is_lost.any():
        message = (
            f"The profile could not be followed to a limit for {named(is_lost)}. Try "
            f"uncertainty.intervals: {instead}."
        )
        findings.append(Finding("profile_lost", message))
    return findings


def _reaching(wanted: float, distance: Array, root: Array, slope: Array) -> Array:
    """Where √(2 × drop) takes this value: Newton's step, corrected by a parabola through 0."""
    rate = slope / root
    step = (wanted - root) / rate
    correction = step * (root / rate - distance) / distance**2
    return distance + step * (1 + np.where(np.abs(correction) < _NEARLY_STRAIGHT, correction, 0.0))


def _farthest(
    profiler: Profiler, theta: Array, fits: Array, which: Array, signs: Array
) -> tuple[Array, Array]:
    """For each limit, the point of its own fit that lies farthest its way, and that position."""
    values = profiler.quantities.of(profiler.objective.values(theta))
    outwards = signs * values[:, which]  # (points, limits)
    is_usable = (fits[:, None] == fits) & ~np.isnan(outwards)
    points = np.where(is_usable, outwards, -np.inf).argmax(0)
    return points, profiler.measure(theta[points], which)[0]


def _follow(
    profiler: Profiler,
    fits: Array,
    which: Array,
    signs: Array,
    units: Array,
    z: float,
    persists: bool,
) -> tuple[Array, dict[int, Array]]:
    """Finds where √(2 × drop) reaches z, by Newton's method inside a shrinking bracket.

    Distances run outwards from the estimate, on the link scale.
    """
    objective = profiler.objective
    theta, origin, drop_inside, tangent = profiler.start(fits, which)
    inside, outside = np.zeros(len(which)), np.full(len(which), np.inf)
    aim, slope = _FIRST_AIM * z * units, _FIRST_AIM * z / units
    share = np.full(len(which), _FIRST_WIDTH)
    limit = np.full(len(which), np.nan)
    is_level = np.zeros(len(which), bool)
    is_confirmed = np.zeros(len(which), bool)  # `outside` was reached by a short move
    has_failed = np.zeros(len(which), bool)  # at `outside`, which then says nothing of the limit
    better: dict[int, Array] = {}
    at = np.arange(len(which))  # the members still being followed
    for _ in range(_MOST_ATTEMPTS):
        scale = np.maximum(units, np.minimum(inside / z, 1 / np.abs(slope)))
        width = share[at] * np.minimum(scale, outside)[at]
        target = aim[at] + width**2 * slope[at]
        positions = origin[at] + signs[at] * target
        move = aim[at] - inside[at]
        start = profiler.predicted(
            theta[at], (signs[at] * move)[:, None] * tangent[at], fits[at], z**2
        )
        found = profiler.near(start, fits[at], which[at], positions, width)
        for member in np.argsort(found.drop)[: (found.drop < -1e-3).sum()]:  # the highest first
            better.setdefault(fits[at[member]], objective.values(found.theta[member]))
        sound, root = np.isfinite(found.drop), np.sqrt(2 * np.maximum(found.drop, 0))
        distance = np.where(sound, signs[at] * (found.position - origin[at]), aim[at])
        # A quantity that will not follow its penalty has met a bound, or the end of the box.
        short, stuck = root < z, target - distance > 3 * width
        is_still = short & (distance == inside[at])  # so its slope says nothing of the profile's
        slope[at] = np.where(stuck | is_still, 0.0, (target - distance) / width**2)
        is_narrow = share[at] == PENALTY_WIDTH  # a wide one may just be too weak
        share[at] = np.maximum(_NARROWING * share[at] * ~stuck, PENALTY_WIDTH)
        stuck &= is_narrow
        on_bound = profiler.on_bound(found.theta)
        endless = short & ((stuck & ~on_bound) | (distance > _OPEN * units[at]))
        # Arithmetic gives out at last on a profile that has levelled off short of the limit.
        endless |= ~sound & is_level[at]
        advance, wanted = distance - inside[at], z**2 / 2 - found.drop
        is_flat = (found.drop - drop_inside[at]) / advance * distance < _LEVEL_RISE * wanted
        is_flat &= distance > _LEVEL_FROM * units[at]
        is_level[at] = np.where(short & (advance > units[at] / 2), is_flat, is_level[at])
        is_confirmed[at] &= ~(found.drop < drop_inside[at])  # on a new hill, nothing is known
        drop_inside[at[short]] = found.drop[short]
        theta[at[short]], tangent[at[short]] = found.theta[short], found.tangent[short]
        inside[at] = low = np.where(short, np.maximum(distance, inside[at]), inside[at])
        has_failed[at] = np.where(short, has_failed[at], ~sound)
        outside[at] = high = np.where(short, outside[at], np.minimum(distance, outside[at]))
        newton = _reaching(z + _OVERSHOOT / 3, distance, root, slope[at])
        blind = np.where(np.isinf(high), 2 * np.maximum(low, aim[at]), (low + high) / 2)
        is_between = (low < newton) & (newton < high)
        aim[at] = np.where(is_between & (newton < 2 * blind), newton, blind)
        # A long move may have landed on a lower hill, so it is made again from close by.
        close = _SHORT_MOVE * scale[at]
        is_confirmed[at] = np.where(short, is_confirmed[at], move < close)
        is_beyond = short & ~is_between
        again = is_beyond & ~is_confirmed[at] & (high - low < close / 2)
        aim[at[again]], outside[at[again]] = (low + 0.75 * close)[again], np.inf
        room = np.where(has_failed[at] & is_beyond, _NO_ROOM * scale[at], 1e-6 * units[at])
        cornered = (high - low < room) & ~again
        arrived = (
            (np.abs(root - z) < 1e-4) | (cornered & ~has_failed[at]) | (short & stuck & on_bound)
        )
        back = _reaching(z, distance, root, slope[at])
        is_just_past = (root < z + _OVERSHOOT) & (low < back) & (back < distance) & ~on_bound
        arrived, distance = arrived | is_just_past, np.where(is_just_past, back, distance)
        limit[at[arrived]], limit[at[endless]] = distance[arrived], np.inf
        is_given_up = np.isin(fits[at], [] if persists else list(better))
        at = at[~(arrived | endless | cornered | is_given_up)]
        if not len(at) and objective.model.is_mixture and (persists or not better):
            # The way to one limit may have crossed to a hill that reaches past another. That one
            # is too narrow, and is followed on from there.
            points, position = _farthest(profiler, theta, fits, which, signs)
            reached = signs * (position - origin)
            at = np.flatnonzero(np.isfinite(reached) & (reached > limit + _NO_ROOM * units))
            theta[at], drop_inside[at] = theta[points[at]], drop_inside[points[at]]
            inside[at], outside[at], limit[at] = reached[at], np.inf, np.nan
            aim[at], share[at] = reached[at] + _SHORT_MOVE * units[at], PENALTY_WIDTH
            slope[at] = tangent[at] = is_level[at] = has_failed[at] = 0
        if not len(at):
            break
    return origin + signs * limit, better
