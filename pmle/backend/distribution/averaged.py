"""One distribution for each row, averaged over a batch of values such as posterior draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution.univariate import Univariate, first_reaching

_ROOT_STEPS, _ROOT_TOLERANCE = 40, 1e-12
_WHOLE_UP_TO = 2.0**52  # beyond it, floats cannot be halved down to a whole number


@dataclass(frozen=True)
class Averaged:
    """Each answer is (rows,). With a batch of one, it is that member's own."""

    members: Univariate
    count: int  # of rows

    def _average(self, by_member: Array) -> Array:
        return np.broadcast_to(by_member.mean(-2), (*by_member.shape[:-2], self.count))

    def below(self, y: Array) -> Array:
        """P(Y <= y)"""
        return self._average(self.members.below(y[..., None, :]))

    def above(self, y: Array) -> Array:
        return self._average(self.members.above(y[..., None, :]))

    @cached_property
    def _mean_and_sd(self) -> tuple[Array, Array]:
        mean, variance = np.broadcast_arrays(*self.members.moments())
        centre = self._average(mean)
        return centre, np.sqrt(self._average(variance + (mean - centre) ** 2))

    def quantile(self, level: float) -> Array:
        """The least y with P(Y <= y) >= level."""

        def excess(y: Array) -> Array:
            """From the nearer tail, which keeps its digits."""
            return 1 - level - self.above(y) if level > 0.5 else self.below(y) - level

        found = np.full(self.count, np.nan)
        if not (self.members.limits or self.members.has_atom_at_zero):
            # By Cantelli's inequality, the quantile lies between these.
            mean, sd = self._mean_and_sd
            odds = np.sqrt(level / (1 - level))
            lower, upper = mean - sd / odds, mean + sd * odds
            search = _whole_root if self.members.is_discrete else _root
            found = search(excess, lower, upper)
        is_defined = ~np.isnan(excess(np.ones(1)))
        if (is_left := np.isnan(found) & is_defined).any():
            found = np.where(is_left, first_reaching(lambda y: excess(y) >= 0)[0], found)
        return np.where(is_defined, found + 0.0, np.nan)


def _whole_root(excess: Callable[[Array], Array], lower: Array, upper: Array) -> Array:
    """By bisection. NaN where the limits are not of use."""
    is_usable = np.maximum(-lower, upper) < _WHOLE_UP_TO
    short, enough = np.where(is_usable, [np.floor(lower) - 1, np.ceil(upper)], 0)
    while (enough - short > 1).any():
        middle = np.ceil((short + enough) / 2)
        is_enough = excess(middle) >= 0
        short, enough = np.where(is_enough, short, middle), np.where(is_enough, middle, enough)
    return np.where(is_usable, enough, np.nan)


def _root(excess: Callable[[Array], Array], lower: Array, upper: Array) -> Array:
    """NaN where the search did not end."""
    from scipy.optimize.elementwise import find_root

    def at(y: Array, rows: Array) -> Array:
        every = np.nan_to_num(lower)
        every[rows] = y
        return excess(every)[rows]

    found = find_root(
        at,
        (lower, upper),
        args=(np.arange(len(lower)),),
        tolerances={"xrtol": _ROOT_TOLERANCE},
        maxiter=_ROOT_STEPS,
    )
    return np.where(found.success, found.x, np.nan)
