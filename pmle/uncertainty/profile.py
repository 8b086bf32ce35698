"""Profile-likelihood intervals. Both limits of many quantities are followed as one batch."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.errors import Finding, listed
from pmle.parallel.progress import progress
from pmle.uncertainty.brackets import follow
from pmle.uncertainty.penalty import Profiler
from pmle.uncertainty.quantities import Intervals, Quantities, Scales
from pmle.uncertainty.wald import critical

_BATCH_CELLS = 200_000  # limits × quantities × coordinates, which bounds a batch's memory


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
            ends[sides, fits, which], higher = follow(profiler, *own, critical(level), persists)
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
