"""Starting values for a family of which only the density is known, in any units."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from pmle.arrays import Array
from pmle.backend.quadrature import LogDensity
from pmle.families.family import Support
from pmle.families.links import POSITIVE, REAL, Range
from pmle.families.sample import Sample

_PROBES = 400  # random values at which a change of units is tried
_ORDINARY = 100  # a larger log-density has too much rounding to compare
_QUANTILES = 32  # that stand for the sample, beside its two extremes
_CANDIDATES = 128  # in each round of the search
_STEP_SIZES = (16, 4, 4, 2, 2, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.1)  # of the rounds, in each unit
_MOVED = 0.7  # the chance that a candidate moves a parameter, so that some keep what is found
_FARTHEST = 300  # a coordinate whose exponential can still be squared
_IMPOSSIBLE = -1e100  # the log-density of a value outside the support, so that fewer is better
_AWAY_FROM_ZERO = 0.1  # a shape's start: it serves as a unit, and zero is often a special case


@dataclass(frozen=True)
class Units:
    """How each parameter changes with the data's origin and unit."""

    shifted: tuple[str, ...] = ()  # these move with the data
    powers: Mapping[str, int] | None = None  # these carry a power of the unit; None if unknown
    logged: tuple[str, ...] = ()  # these are a logarithm of the unit

    @property
    def location(self) -> str | None:
        return self.shifted[0] if len(self.shifted) == 1 else None

    def scale(self, parameters: Mapping[str, Range]) -> str | None:
        powers = self.powers or {}
        lengths = [n for n in parameters if powers.get(n) == 1 and parameters[n] is POSITIVE]
        return lengths[0] if len(lengths) == 1 else None


def find_units(density: LogDensity, support: Support, parameters: Mapping[str, Range]) -> Units:
    """Tries each way in which the parameters could follow the data, and keeps the one that does."""
    if support.whole or math.isfinite(support.upper):
        return Units()
    rng = np.random.default_rng(0)
    values = {name: r.link.inverse(rng.normal(size=_PROBES)) for name, r in parameters.items()}
    y = rng.normal(size=_PROBES) if support.lower < 0 else rng.lognormal(size=_PROBES)
    before = density(y, *values.values())
    possible = np.isfinite(before) & (np.abs(before) < _ORDINARY)

    def gives(expected: Array, moved_y: Array, moved: Mapping[str, Array]) -> bool:
        after = density(moved_y, *(values | dict(moved)).values())
        return bool(possible.any() and (np.abs(after - expected) < 1e-6)[possible].all())

    reals = [name for name in parameters if parameters[name] is REAL]
    shifted = next(
        (own for own in _subsets(reals) if gives(before, y + 1, {n: values[n] + 1 for n in own})),
        (),
    )
    choices = [_ways_to_rescale(allowed, name in shifted) for name, allowed in parameters.items()]
    for ways in product(*choices):
        powers = {name: way for name, way in zip(parameters, ways) if way is not None}
        logged = tuple(name for name in parameters if name not in powers)
        moved = {name: values[name] * 2.0**power for name, power in powers.items()}
        moved |= {name: values[name] + math.log(2) for name in logged}
        if gives(before - math.log(2), 2 * y, moved):
            return Units(shifted, powers, logged)
    return Units(shifted)


def _subsets(names: list[str]) -> Iterator[tuple[str, ...]]:
    for kept in product((False, True), repeat=len(names)):
        if any(kept):
            yield tuple(name for name, keep in zip(names, kept) if keep)


def _ways_to_rescale(allowed: Range, is_shifted: bool) -> tuple[int | None, ...]:
    """Powers of the unit. None is its logarithm."""
    if is_shifted:
        return (1,)
    if allowed is REAL:
        return (0, 1, -1, None)
    return (0, 1, -1, 2, -2) if allowed is POSITIVE else (0,)


def search_start(
    density: LogDensity,
    support: Support,
    parameters: Mapping[str, Range],
    units: Units,
    sample: Sample,
) -> dict[str, Array]:
    """A seeded random search with shrinking steps, on a few quantiles of the sample.

    Every value of the sample is possible at the start, if the search finds such a point.
    """
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    y = np.concatenate([sample.least, sample.greatest, *map(sample.quantile, levels)], -1)
    extreme = np.broadcast_to(1 / np.maximum(sample.total, _QUANTILES), (len(y), 2))
    weights = np.concatenate([extreme, np.full((len(y), _QUANTILES), 1 / _QUANTILES)], -1)
    size = np.where(sample.median != 0, np.abs(sample.median), sample.sd)
    unit = sample.half_iqr if units.shifted or support.lower < 0 else size

    def natural(name: str, z: Array) -> Array:
        allowed, power = parameters[name], (units.powers or {}).get(name, 0)
        if name in units.shifted:
            return sample.median + unit * z
        if allowed is not REAL:
            return allowed.link.inverse(z) * unit**power
        value = np.log(size) + z if name in units.logged else z
        return np.copysign(np.maximum(np.abs(value), _AWAY_FROM_ZERO), value) * unit**power

    rng = np.random.default_rng(0)
    best = np.zeros((len(parameters), 1, len(y), 1))
    # With no known units, a parameter may lie anywhere, and the search takes longer.
    for step in _STEP_SIZES if units.powers else np.repeat(_STEP_SIZES, 3):
        shape = (len(parameters), _CANDIDATES, 1, 1)
        moves = step * rng.standard_t(2, shape) * rng.random(shape) * (rng.random(shape) < _MOVED)
        moves[:, 0] = 0
        z = best + moves
        logs = density(y, *map(natural, parameters, z))
        logs = np.where(np.isfinite(logs), np.maximum(logs, _IMPOSSIBLE / 1e10), _IMPOSSIBLE)
        score = np.where(np.abs(z).max((0, -1)) < _FARTHEST, np.vecdot(logs, weights), -np.inf)
        best = np.take_along_axis(z, score.argmax(0)[None, None, :, None], 1)
    return {name: natural(name, z[0]) for name, z in zip(parameters, best)}
