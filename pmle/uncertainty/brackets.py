"""Finds where √(2 × drop) of a profile reaches z, by Newton's method inside a shrinking bracket.

Arrays have one element for each limit. Distances run outwards from the estimate, on the link scale.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from pmle.arrays import Array
from pmle.uncertainty.penalty import PENALTY_WIDTH, ProfilePoints, Profiler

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
_ON_LIMIT = 1e-4  # likewise
_CLOSED = 1e-6  # standard errors: a bracket this narrow holds a jump in the profile
_STUCK = 3.0  # widths of the penalty by which a quantity misses its target, if it cannot move
_HIGHER = 1e-3  # in log-likelihood: more than the estimate's own tolerance


class _Trial(NamedTuple):
    """One attempt at each limit."""

    found: ProfilePoints
    scale: Array  # of the profile, before the attempt
    move: Array  # from the inner end of the bracket to the aim
    distance: Array  # that was reached
    root: Array  # √(2 × drop)
    is_short: Array  # of the limit
    is_stuck: Array  # it will not follow its penalty: it has met a bound, or the end of the box
    on_bound: Array

    @property
    def is_sound(self) -> Array:
        return np.isfinite(self.found.drop)


@dataclass
class _Brackets:
    fits: Array
    which: Array  # quantity
    signs: Array
    units: Array  # Wald standard errors
    origin: Array
    theta: Array  # the point at `inside`, with its drop and the profile's tangent there
    drop: Array
    tangent: Array
    inside: Array  # the farthest distance known to be short of the limit
    outside: Array  # the nearest known to be beyond it
    aim: Array
    slope: Array  # of the drop, at the last point
    share: Array  # the penalty's width, as a share of the profile's scale
    limit: Array  # NaN until it is found
    is_level: Array
    is_confirmed: Array  # `outside` was reached by a short move
    has_failed: Array  # at `outside`, which then says nothing of the limit

    def take(self, at: Array) -> Self:
        return type(self)(*(getattr(self, own.name)[at] for own in fields(self)))

    def put(self, at: Array, some: Self) -> None:
        for own in fields(self):
            getattr(self, own.name)[at] = getattr(some, own.name)

    def attempt(self, profiler: Profiler, z: float) -> _Trial:
        """Goes to the aim, takes the profile's slope there, and narrows the penalty."""
        scale = np.maximum(self.units, np.minimum(self.inside / z, 1 / np.abs(self.slope)))
        width = self.share * np.minimum(scale, self.outside)
        target, move = self.aim + width**2 * self.slope, self.aim - self.inside
        along = (self.signs * move)[:, None] * self.tangent
        start = profiler.predicted(self.theta, along, self.fits, z**2)
        found = profiler.near(
            start, self.fits, self.which, self.origin + self.signs * target, width
        )

        reached = self.signs * (found.position - self.origin)
        distance = np.where(np.isfinite(found.drop), reached, self.aim)
        root = np.sqrt(2 * np.maximum(found.drop, 0))
        is_short, lags = root < z, target - distance > _STUCK * width
        is_still = is_short & (distance == self.inside)  # its slope says nothing of the profile's
        self.slope = np.where(lags | is_still, 0.0, (target - distance) / width**2)
        is_stuck = lags & (self.share == PENALTY_WIDTH)  # a wide penalty may just be too weak
        self.share = np.maximum(_NARROWING * self.share * ~lags, PENALTY_WIDTH)
        on_bound = profiler.on_bound(found.theta)
        return _Trial(found, scale, move, distance, root, is_short, is_stuck, on_bound)

    def is_endless(self, trial: _Trial) -> Array:
        is_far = (trial.is_stuck & ~trial.on_bound) | (trial.distance > _OPEN * self.units)
        # Arithmetic gives out at last on a profile that has levelled off short of the limit.
        return (trial.is_short & is_far) | (~trial.is_sound & self.is_level)

    def narrow(self, trial: _Trial, z: float) -> None:
        """The trial becomes one end of the bracket."""
        found, distance, is_short = trial.found, trial.distance, trial.is_short
        advance, wanted = distance - self.inside, z**2 / 2 - found.drop
        is_flat = (found.drop - self.drop) / advance * distance < _LEVEL_RISE * wanted
        is_flat &= distance > _LEVEL_FROM * self.units
        self.is_level = np.where(is_short & (advance > self.units / 2), is_flat, self.is_level)
        self.is_confirmed &= ~(found.drop < self.drop)  # on a new hill, nothing is known
        is_near = trial.move < _SHORT_MOVE * trial.scale
        self.is_confirmed = np.where(is_short, self.is_confirmed, is_near)
        self.drop[is_short] = found.drop[is_short]
        self.theta[is_short], self.tangent[is_short] = (
            found.theta[is_short],
            found.tangent[is_short],
        )
        self.inside = np.where(is_short, np.maximum(distance, self.inside), self.inside)
        self.outside = np.where(is_short, self.outside, np.minimum(distance, self.outside))
        self.has_failed = np.where(is_short, self.has_failed, ~trial.is_sound)

    def aim_again(self, trial: _Trial, z: float) -> Array:
        """Chooses the next aim, and says which brackets have no room left for one."""
        low, high = self.inside, self.outside
        newton = _reaching(z + _OVERSHOOT / 3, trial.distance, trial.root, self.slope)
        blind = np.where(np.isinf(high), 2 * np.maximum(low, self.aim), (low + high) / 2)
        is_between = (low < newton) & (newton < high)
        aim = np.where(is_between & (newton < 2 * blind), newton, blind)
        # A long move may have landed on a lower hill, so it is made again from close by.
        close, points_beyond = _SHORT_MOVE * trial.scale, trial.is_short & ~is_between
        again = points_beyond & ~self.is_confirmed & (high - low < close / 2)
        self.aim = np.where(again, low + _FIRST_AIM * close, aim)
        self.outside = np.where(again, np.inf, high)
        meets_failure = self.has_failed & points_beyond
        room = np.where(meets_failure, _NO_ROOM * trial.scale, _CLOSED * self.units)
        return (high - low < room) & ~again

    def arrive(self, trial: _Trial, z: float, is_cornered: Array) -> Array:
        """Records the limits that the trial has found, and says which they are."""
        arrived = (np.abs(trial.root - z) < _ON_LIMIT) | (is_cornered & ~self.has_failed)
        arrived |= trial.is_short & trial.is_stuck & trial.on_bound
        back = _reaching(z, trial.distance, trial.root, self.slope)
        is_just_past = (trial.root < z + _OVERSHOOT) & ~trial.on_bound
        is_just_past &= (self.inside < back) & (back < trial.distance)
        self.limit = np.select([is_just_past, arrived], [back, trial.distance], self.limit)
        return arrived | is_just_past

    def reopen(self, profiler: Profiler) -> Array:
        """The way to one limit may have crossed to a hill that reaches past another.

        Such a limit is too narrow, and is followed on from there. Returns their positions.
        """
        values = profiler.quantities.of(profiler.objective.values(self.theta))
        outwards = self.signs * values[:, self.which]  # (points, limits)
        is_usable = (self.fits[:, None] == self.fits) & ~np.isnan(outwards)
        farthest = np.where(is_usable, outwards, -np.inf).argmax(0)
        reached = self.signs * (profiler.measure(self.theta[farthest], self.which)[0] - self.origin)
        at = np.flatnonzero(np.isfinite(reached) & (reached > self.limit + _NO_ROOM * self.units))
        self.theta[at], self.drop[at] = self.theta[farthest[at]], self.drop[farthest[at]]
        self.inside[at], self.outside[at], self.limit[at] = reached[at], np.inf, np.nan
        self.aim[at], self.share[at] = reached[at] + _SHORT_MOVE * self.units[at], PENALTY_WIDTH
        self.slope[at] = self.tangent[at] = self.is_level[at] = self.has_failed[at] = 0
        return at


def follow(
    profiler: Profiler,
    fits: Array,
    which: Array,
    signs: Array,
    units: Array,
    z: float,
    persists: bool,
) -> tuple[Array, dict[int, Array]]:
    """The limits on the link scale and, by fit, any values with a higher likelihood."""
    objective, count = profiler.objective, len(which)
    theta, origin, drop, tangent = profiler.start(fits, which)
    every = _Brackets(
        *(fits, which, signs, units, origin, theta, drop, tangent),
        inside=np.zeros(count),
        outside=np.full(count, np.inf),
        aim=_FIRST_AIM * z * units,
        slope=_FIRST_AIM * z / units,
        share=np.full(count, _FIRST_WIDTH),
        limit=np.full(count, np.nan),
        is_level=np.zeros(count, bool),
        is_confirmed=np.zeros(count, bool),
        has_failed=np.zeros(count, bool),
    )
    better: dict[int, Array] = {}
    at = np.arange(count)  # the limits still being followed
    for _ in range(_MOST_ATTEMPTS):
        some = every.take(at)
        trial = some.attempt(profiler, z)
        drops = trial.found.drop
        for member in np.argsort(drops)[: (drops < -_HIGHER).sum()]:  # the highest first
            better.setdefault(some.fits[member], objective.values(trial.found.theta[member]))
        is_endless = some.is_endless(trial)
        some.narrow(trial, z)
        is_cornered = some.aim_again(trial, z)
        has_arrived = some.arrive(trial, z, is_cornered)
        some.limit[is_endless] = np.inf
        every.put(at, some)
        is_given_up = np.isin(some.fits, [] if persists else list(better))
        at = at[~(has_arrived | is_endless | is_cornered | is_given_up)]
        if not len(at) and objective.model.is_mixture and (persists or not better):
            at = every.reopen(profiler)
        if not len(at):
            break
    return origin + signs * every.limit, better


def _reaching(wanted: float, distance: Array, root: Array, slope: Array) -> Array:
    """Where √(2 × drop) takes this value: Newton's step, corrected by a parabola through 0."""
    rate = slope / root
    step = (wanted - root) / rate
    correction = step * (root / rate - distance) / distance**2
    return distance + step * (1 + np.where(np.abs(correction) < _NEARLY_STRAIGHT, correction, 0.0))
