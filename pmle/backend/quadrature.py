"""Tails, moments and draws of a continuous distribution, from its log-density alone.

Nothing here assumes a unit or an origin. The mode and the ends of the support are searched for,
and each integral runs away from a known point, on the scale at which the density falls there.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.families.family import Support

LogDensity = Callable[..., Array]  # (y, parameters...)

_NEAREST, _FARTHEST = 1e-150, 1e150  # distances whose squares are still floats
_MAGNITUDES = 10.0 ** np.arange(-60, 61, 2)  # the sizes of data that can be fitted
_ZOOM_POINTS, _ZOOMS = 17, 20  # each zoom narrows the mode's bracket eightfold, to 1e-18 in all
_SCALE_HALVINGS, _END_HALVINGS = 11, 62  # of log distance: to a factor of 1.4, and to the last bit
# Takahasi and Mori's double-exponential rule: nodes from 1e-31 to 1e50 times the scale.
_FIRST_NODE, _LAST_NODE = -4.5, 5.0
_STEP, _FINE_STEP = 1 / 16, 1 / 128  # for integrals, and for the table that draws interpolate
DIVERGES = 1e-6  # a moment does not exist if the outermost terms hold this share of it
MASS_TOLERANCE = 1e-3  # a density that integrates to anything farther from 1 gives NaN


class Nodes(NamedTuple):
    """Points, along the first axis, and the log of the probability that each stands for."""

    y: Array
    log_mass: Array


def log_total(logs: Array) -> Array:
    top = np.nan_to_num(logs.max(0), neginf=0.0)
    return top + np.log(np.exp(logs - top).sum(0))


def _bisect(is_farther: Callable[[Array], Array], farthest: Array, halvings: int) -> Array:
    """The distance at which a condition stops holding."""
    near, far = np.full(farthest.shape, _NEAREST), np.maximum(farthest, _NEAREST)
    for _ in range(halvings):
        middle = np.sqrt(near * far)
        farther = is_farther(middle)
        near, far = np.where(farther, middle, near), np.where(farther, far, middle)
    return far


class Continuous:
    """A distribution for each element of the parameters, which are vectors of one length."""

    def __init__(self, log_density: LogDensity, support: Support, values: Sequence[Array]) -> None:
        self._log_density, self._support, self._values = log_density, support, list(values)
        self.mode = self._find_mode()
        self.lower, self.upper = self._find_end(support.lower), self._find_end(support.upper)
        below, above = (log_total(half.log_mass) for half in self._halves(_STEP))
        self.mass = np.exp(below) + np.exp(above)

    @property
    def _is_sound(self) -> Array:
        return np.abs(self.mass - 1) < MASS_TOLERANCE

    def _at(self, y: Array, which: Array | None = None) -> Array:
        """`which` gives the distribution of each y. Where there is no density, minus infinity."""
        shared = which is None or len(self._values[0]) == 1
        logs = self._log_density(y, *(x if shared else x[which] for x in self._values))
        return np.where(self._support.holds(y) & (logs < np.inf), logs, -np.inf)

    def _find_mode(self) -> Array:
        support, values = self._support, self._values
        fixed = [0.0, *_MAGNITUDES, *-_MAGNITUDES]
        if math.isfinite(support.upper - support.lower):
            fixed += list(np.linspace(support.lower, support.upper, 65))
        # Mass that is far from zero lies near some parameter, or a multiple of another from it.
        near = [a + times * b for a in values for b in values for times in (-1, -0.5, 0.5, 1)]
        near += [*values, *map(np.exp, values), *map(np.reciprocal, values)]
        near += [(a + b) / 2 for a in values for b in values]
        y = np.concatenate([np.add.outer(fixed, np.zeros(len(values[0]))), near])
        y = np.clip(np.nan_to_num(y), -_FARTHEST, _FARTHEST)
        for _ in range(_ZOOMS + 1):
            mode = np.take_along_axis(y, self._at(y).argmax(0)[None], 0)[0]
            before = np.where(y < mode, y, y.min(0)).max(0)
            after = np.where(y > mode, y, y.max(0)).min(0)
            half = _ZOOM_POINTS // 2 + 1
            y = np.concatenate([np.linspace(before, mode, half), np.linspace(mode, after, half)])
        return mode

    def _find_end(self, limit: float) -> Array:
        """The declared limit, or the point before it from which the density is zero."""
        side = math.copysign(1, limit - self._support.inner)
        room = np.minimum(np.abs(limit - self.mode), _FARTHEST)

        def is_inside(distance: Array) -> Array:
            return self._at(self.mode + side * distance) > -np.inf

        reaches_limit = is_inside(room * (1 - 1e-12))
        if reaches_limit.all():
            return np.full(room.shape, limit)
        end = self.mode + side * _bisect(is_inside, room, _END_HALVINGS)
        return np.where(reaches_limit, limit, end)

    def _rule(self, start: Array, span: Array, step: float, which: Array | None) -> Nodes:
        """Nodes from `start` over a signed `span`, which may be infinite."""
        side, length = np.sign(span), np.abs(span)
        rises = self._at(start + span, which) > self._at(start, which)

        def holds_more_beyond(distance: Array) -> Array:
            near, far = self._at(start + side * np.stack([distance, 2 * distance]), which)
            unmoved = start + side * distance == start
            return unmoved | (far - near > -math.log(2)) | (rises & (far == -np.inf))

        scale = _bisect(holds_more_beyond, np.minimum(length / 2, _FARTHEST), _SCALE_HALVINGS)
        t = np.arange(_FIRST_NODE, _LAST_NODE, step)[:, None]
        unbounded = scale * np.exp(math.pi / 2 * np.sinh(t))
        shrink = 1 / (1 + unbounded / length)
        y = start + side * unbounded * shrink
        width = unbounded * shrink**2 * (step * math.pi / 2 * np.cosh(t))
        return Nodes(y, self._at(y, which) + np.log(width))

    def _outward(self, start: Array, end: Array, step: float, which: Array | None = None) -> Nodes:
        """In order from `start`. A finite end may have a peak too, so it gets half the nodes."""
        is_finite = np.isfinite(end)
        first = self._rule(start, (end - start) / 2, step, which)
        if not is_finite.any():
            return first
        end = np.where(is_finite, end, start)
        last = self._rule(end, (start - end) / 2, step, which)
        y = np.concatenate([first.y, np.where(is_finite, last.y[::-1], first.y[-1])])
        return Nodes(y, np.concatenate([first.log_mass, last.log_mass[::-1]]))

    def _halves(self, step: float) -> list[Nodes]:
        return [self._outward(self.mode, end, step) for end in (self.lower, self.upper)]

    def log_odds(self, y: Array, which: Array) -> Array:
        """log P(Y <= y) − log P(Y > y), from the tail that does not hold the mode."""
        lower, upper = self.lower[which], self.upper[which]
        y = np.clip(y, lower, upper)
        is_low = y < self.mode[which]
        nodes = self._outward(y, np.where(is_low, lower, upper), _STEP, which)
        tail = np.minimum(log_total(nodes.log_mass), 0)
        odds = tail - np.log(-np.expm1(tail))
        return np.where(self._is_sound[which], np.where(is_low, odds, -odds), np.nan)

    def moments(self) -> tuple[Array, Array]:
        halves = self._halves(_STEP)
        y, log_mass = (np.concatenate(parts) for parts in zip(*halves))
        sums = []
        for power in (1, 2):
            terms = np.where(log_mass > -np.inf, np.exp(log_mass) * (y - self.mode) ** power, 0)
            outer = np.abs(y - self.mode) > self._outermost(halves)
            exists = np.abs(terms * outer).sum(0) < DIVERGES * np.abs(terms).sum(0)
            sums.append(np.where(exists & self._is_sound, terms.sum(0), np.nan))
        return self.mode + sums[0], sums[1] - sums[0] ** 2

    def _outermost(self, halves: list[Nodes]) -> Array:
        """The distance past which mass can only be a power-law tail's."""
        distance = np.concatenate([np.abs(half.y - self.mode) for half in halves])
        log_mass = np.concatenate([half.log_mass for half in halves])
        typical = np.take_along_axis(distance, log_mass.argmax(0)[None], 0)[0]
        return typical * math.exp(math.pi / 2 * math.sinh(_LAST_NODE - 0.25))

    def quantiles(self, levels: Array, which: Array) -> Array:
        """By interpolation in a fine table, which is accurate enough for draws."""
        below, above = self._halves(_FINE_STEP)
        y = np.concatenate([below.y[::-1], above.y])
        mass = np.exp(np.concatenate([below.log_mass[::-1], above.log_mass]))
        cumulative = (np.cumsum(mass, 0) - mass / 2) / mass.sum(0)
        # Each distribution's levels are shifted by its number, so that one search serves all.
        shifted = (np.nan_to_num(cumulative) + np.arange(y.shape[1])).T.ravel()
        found = np.interp(levels + which, shifted, y.T.ravel())
        return np.where(self._is_sound[which], found, np.nan)
