"""Limits on a mixture's default priors, which keep a component from collapsing onto tied values.

On m equal values the likelihood grows like sigma ** -m, which outweighs any prior that only thins
out towards 0. The limits are relative to the fit, so a real sharp peak keeps its room.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from pmle.config.schema import Derived
from pmle.data.precision import tally
from pmle.model.priors import Prior
from pmle.solve.solution import Solution
from pmle.status import USABLE
from pmle.uncertainty.penalty import FitProfiler
from pmle.uncertainty.quantities import Quantities

_TIED = 3  # equal values on which a component's density outgrows its log-normal prior
# Five observations alone leave a chance of 1e-8 that sigma is this many times below its MLE.
_NARROWING = 3.0
_OUT_OF_REACH = 10.0  # standard errors, which no chain covers
_STEPS = 12  # along the profile likelihood: each narrows a component by 9%
_HIGHER = 0.01  # in log-likelihood; less is the optimiser's error


def without_collapse(priors: list[Prior], solution: Solution) -> list[Prior]:
    """The components' priors for one parameter get one limit, so that they stay exchangeable."""
    if not solution.model.can_collapse or solution.status not in USABLE or not _has_ties(solution):
        return priors
    alike = defaultdict(list)
    for prior in priors:
        position = prior.positions[0]
        entry = solution.model.entries[position]
        if prior.family == "log_normal" and (power := _power(solution, position)):
            alike[entry.name, entry.index, power].append(position)
    limits: dict[int, tuple[float, float]] = {}
    for (*_, power), positions in alike.items():
        limit = _limit(solution, positions, power)
        limits |= dict.fromkeys(positions, (limit, np.inf) if power > 0 else (-np.inf, limit))
    return [replace(prior, limits=limits.get(prior.positions[0], prior.limits)) for prior in priors]


def _has_ties(solution: Solution) -> bool:
    rows = solution.dataset.sample
    counts = (tally(rows, column)[1] for column in solution.model.continuous_columns)
    return any((own >= _TIED).any() for own in counts)


def _power(solution: Solution, position: int) -> int:
    """The power of its component's width that a positive entry goes with; 0 if it does not."""
    model = solution.model
    entry = model.entries[position]
    if model.parts:
        model = next(m.model for m in model.measured if m.model.columns == entry.index)
        if model.is_discrete:
            return 0
    if not model.univariate:
        return 2 if entry.name == "cov" else 1
    scale = model.univariate[entry.component or 0].family.scale
    # A family with no scale narrows as a shape or a precision grows.
    return -2 if scale is None else int(entry.name == scale)


def _limit(solution: Solution, positions: list[int], power: int) -> float:
    """Short of where a component that narrows would pass the estimate's likelihood."""
    point = solution.estimate
    fitted = np.array([point.values, *solution.rivals])[:, positions]
    narrowest = fitted.min() if power > 0 else fitted.max()
    steps = narrowest / _NARROWING ** (power * np.arange(1, _STEPS + 1) / _STEPS)
    profiler = FitProfiler(solution, Quantities(solution.model, Derived(), solution.dataset))
    last = _STEPS - 1
    for position in positions:
        unit = point.standard_errors[position] / point.values[position]
        distances = np.abs(np.log(steps / point.values[position]))
        if reached := np.count_nonzero(distances < _OUT_OF_REACH * unit):
            drops = profiler.curve(position, np.log(steps[:reached]), unit).drop
            last = min([last, *(np.flatnonzero(drops < -_HIGHER) - 1)])
    return float(steps[max(last, 0)])
