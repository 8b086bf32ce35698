"""A mixture of families for one column: densities, tails, quantiles, means and draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.backend.mixtures import log_sum
from pmle.backend.univariate import rowwise
from pmle.backend.univariate.rowwise import Part
from pmle.data.rows import BLOCK_FLOATS, Rows
from pmle.model.observation import Window

_SUMMED_COUNTS = 5000  # on each side of the median; a wider count is integrated
_GAUSS_RULE = np.polynomial.legendre.leggauss(64)
_REDRAWS, _MOST_REFUSED = 20, 0.95  # beyond either, draws come from the quantile function
_CHEAP_CELLS = 2000  # tail probabilities, which take about as long as Python's overhead on a call
_COUNT_DIGITS = range(4, 25, 4)  # binary; beyond them, a count is sought like any other number
_LARGEST = 1e150  # quantile, whose square is still a float
_FAR_TAIL = 1e-13  # the probability at which an integral stops, and a power law gives the rest
_INDEX_ERROR = 1e-3  # a tail index this near a moment's order counts as equal to it
_EVERYTHING = np.full((1, 1), -np.inf), np.full((1, 1), np.inf)


@dataclass(frozen=True)
class Univariate:
    """Parameters, arguments and results all broadcast to (batch, rows)."""

    parts: list[Part]
    limits: Window | None = None

    @property
    def is_discrete(self) -> bool:
        return self.parts[0].family.support.whole

    @property
    def has_atom_at_zero(self) -> bool:
        return any(part.family.atom_at_zero for part in self.parts)

    def marginal(self, column: int) -> "Univariate":
        return self

    def _log_by_part(self, lower: Array, upper: Array) -> list[Array]:
        """log P(component, lower < Y <= upper), without truncation."""
        return [
            rowwise.probability(part, lower, upper, 0).value + part.log_weight
            for part in self.parts
        ]

    def shares(self) -> list[Array]:
        """Each component's part of what is seen."""
        if self.limits is None:
            return [part.weight for part in self.parts]
        return list(log_sum(self._log_by_part(*self.limits))[1])

    def _log_untruncated(self, lower: Array, upper: Array) -> Array:
        logs = self._log_by_part(lower, upper)
        return logs[0] if len(logs) == 1 else log_sum(logs)[0]

    @cached_property
    def _log_kept(self) -> Array | float:
        return self._log_untruncated(*self.limits) if self.limits else 0.0

    def log_joint(self, rows: Rows) -> list[Array]:
        """log P(component, row)"""
        y, kept = rows.y[:, 0], self._log_kept
        each = rowwise.log_likelihoods(self.parts, rows, self.limits)
        logs = [own.value + (part.log_weight - kept) for part, own in zip(self.parts, each)]
        if self.limits is None:
            return logs
        lower, upper = self.limits
        outside = rows.exact & ((y <= lower if self.is_discrete else y < lower) | (y > upper))
        return [np.where(outside, -np.inf, log) for log in logs]

    def log_density(self, rows: Rows) -> Array:
        logs = self.log_joint(rows)
        return logs[0] if len(logs) == 1 else log_sum(logs)[0]

    def log_between(self, lower: Array, upper: Array) -> Array:
        if self.limits:
            lower, upper = np.clip(lower, *self.limits), np.clip(upper, *self.limits)
        return np.minimum(self._log_untruncated(lower, upper) - self._log_kept, 0)

    def below(self, y: Array) -> Array:
        """P(Y <= y)"""
        return np.exp(self.log_between(_EVERYTHING[0], y))

    def above(self, y: Array) -> Array:
        return np.exp(self.log_between(y, _EVERYTHING[1]))

    def quantile(self, level: Array) -> Array:
        return first_reaching(lambda y: self.below(y) >= level, self.is_discrete)

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance without truncation; NaN where they do not exist."""
        each = [part.family.moments(**part.values()) for part in self.parts]
        return _pooled([part.weight for part in self.parts], each)

    def seen_moments(self) -> tuple[Array, Array]:
        """The mean and variance with any truncation; NaN where they do not exist."""
        if self.limits is None:
            return self.moments()
        shares, each = self.shares(), []
        for part, share in zip(self.parts, shares):
            alone = Univariate([replace(part, log_weight=np.zeros((1, 1)))], self.limits)
            mean, variance = alone._integrated_moments()
            each.append((np.where(share == 0, 0, mean), np.where(share == 0, 0, variance)))
        return _pooled(shares, each)

    def mean(self) -> Array:
        return self.seen_moments()[0]

    def _integrated_moments(self) -> tuple[Array, Array]:
        """On each side of the median m, E |Y − m|ᵏ = ∫ k tᵏ⁻¹ P(|Y − m| > t) dt."""
        levels = np.array([_FAR_TAIL, 0.25, 0.5, 0.75, 1 - _FAR_TAIL])[:, None, None]
        first, lower, middle, upper, last = self.quantile(levels)
        shift = square = np.zeros(())
        for side, quartile, end, tail in (
            (1, upper, last, self.above),
            (-1, lower, first, self.below),
        ):
            length = np.abs(end - middle)
            is_sum = self.is_discrete and length.max() < _SUMMED_COUNTS
            for distance, width in _grid(np.abs(quartile - middle), length, side, is_sum):
                area = width * tail(middle + side * distance)
                shift = shift + side * area.sum(0)
                square = square + (area * (2 * distance + side * is_sum)).sum(0)
            at_end, beyond = tail(end), tail(end + side * length)
            shift = shift + side * _power_law_rest(1, length, at_end, beyond)
            square = square + _power_law_rest(2, length, at_end, beyond)
        is_known = np.isfinite(self._log_kept)
        return np.where(is_known, middle + shift, np.nan), square - shift**2

    def pick(self, chosen: Array) -> "Univariate":
        """The distributions of the chosen cells of a (batch, rows) array, as one row each."""

        def flat(values: Array) -> Array:
            if values.size == 1:
                return values
            return np.broadcast_to(values, chosen.shape)[chosen][None]

        return self._each(flat)

    def members(self, which: Array) -> "Univariate":
        """Those of the batch at these positions."""
        return self._each(lambda values: values[which] if len(values) > 1 else values)

    def _each(self, change: Callable[[Array], Array]) -> "Univariate":
        parts = [
            replace(
                part,
                inputs={name: change(values) for name, values in part.inputs.items()},
                log_weight=change(part.log_weight),
            )
            for part in self.parts
        ]
        return Univariate(parts, self.limits and (change(self.limits[0]), change(self.limits[1])))

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """(batch, 1, rows)"""
        if len(self.parts) == 1:
            return self.draw_by_rejection(rng, shape)
        y, chosen = np.empty(shape), choose_classes(rng, self.shares(), shape)
        for k, part in enumerate(self.parts):
            alone = replace(part, log_weight=np.zeros((1, 1)))
            own = Univariate([alone], self.limits).pick(chosen == k)
            y[chosen == k] = own.draw(rng, (1, int((chosen == k).sum()))).ravel()
        return y[:, None]

    def draw_by_rejection(
        self, rng: np.random.Generator, shape: tuple[int, int], tries: int = _REDRAWS
    ) -> Array:
        """From the whole population, and again wherever that falls outside the limits."""
        y = np.empty(shape)
        if len(self.parts) == 1:
            y[:] = self.parts[0].family.draw(rng, shape, **self.parts[0].values())
        else:
            y[:] = Univariate(self.parts).draw(rng, shape)[:, 0]
        if self.limits and (refused := (y <= self.limits[0]) | (y > self.limits[1])).any():
            again, size = self.pick(refused), (1, int(refused.sum()))
            if tries and refused.mean() < _MOST_REFUSED:
                y[refused] = again.draw_by_rejection(rng, size, tries - 1).ravel()
            else:
                y[refused] = again.quantile(rng.random(size)).ravel()
        return y[:, None]


def _pooled(weights: list[Array], each: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """A mixture's mean and variance, from those of its components."""
    mean = variance = np.zeros(())
    for weight, (own_mean, _) in zip(weights, each):
        mean = mean + weight * own_mean
    for weight, (own_mean, own_variance) in zip(weights, each):
        variance = variance + weight * (own_variance + (own_mean - mean) ** 2)
    return mean, variance


def _grid(unit: Array, length: Array, side: int, is_sum: bool) -> Iterator[tuple[Array, Array]]:
    """Points and widths to integrate from 0 to `length`, a few at a time along a new axis."""
    nodes, weights = _GAUSS_RULE
    if is_sum:
        nodes = weights = np.arange(length.max()) + (side < 0)
    unit = np.where(unit > 0, unit, np.where(length > 0, length, 1.0))  # an atom holds a quartile
    size, span = max(BLOCK_FLOATS // (8 * length.size), 1), np.log1p(length / unit)
    for start in range(0, len(nodes), size):
        node, weight = (array[start : start + size, None, None] for array in (nodes, weights))
        distance = node if is_sum else unit * np.expm1(span * (node + 1) / 2)
        yield distance, np.ones(1) if is_sum else weight * span / 2 * (distance + unit)


def _power_law_rest(order: int, length: Array, at_end: Array, at_twice: Array) -> Array:
    """A moment's part beyond `length`, from the tail there and twice as far. NaN if it diverges."""
    index = np.log2(at_end / at_twice)
    rest = order * length**order * at_end / (index - order)
    goes_on = (at_twice > 0) & (at_end < 10 * _FAR_TAIL) & (length > 0)
    return np.where(goes_on, np.where(index > order + _INDEX_ERROR, rest, np.nan), 0.0)


def mixed_by_shares(parts: list[Part], window: Window) -> Univariate:
    """From parts whose weights are shares of the window: w[k] ∝ share[k] / P[k](window)."""
    logs = []
    for part in parts:
        inside = rowwise.probability(part, *window, 0).value
        logs.append(np.where(inside == -np.inf, -np.inf, part.log_weight - inside))
    total = log_sum(logs)[0]
    return Univariate([replace(p, log_weight=log - total) for p, log in zip(parts, logs)], window)


def choose_classes(rng: np.random.Generator, weights: list[Array], shape: tuple[int, int]) -> Array:
    uniform = rng.random(shape)
    return (uniform > np.cumsum(np.broadcast_arrays(*weights), 0)[:-1]).sum(0)


def first_reaching(
    reached: Callable[[Array], Array], is_count: bool = False, cost: int = 1
) -> Array:
    """The least float at which a monotone condition holds, by bisection on the floats' order.

    A count has far fewer digits to find. `cost` is the tail probabilities that one cell takes.
    """

    def as_float(rank: Array) -> Array:
        return np.sign(rank) * np.abs(rank).view(float)

    at_minus_one = reached(-np.ones((1, 1)))
    for digits in _COUNT_DIGITS if is_count and not at_minus_one.any() else ():
        if reached(np.full((1, 1), 2.0**digits - 1)).all():
            below = np.full(at_minus_one.shape, -1)
            return (
                _last_failing(lambda count: reached(count.astype(float)), below, digits, cost) + 1.0
            )
    top = np.array(_LARGEST).view(np.int64)
    below = np.full(at_minus_one.shape, -(2**63), np.int64)
    below = _last_failing(lambda rank: reached(as_float(np.clip(rank, -top, top))), below, 64, cost)
    return as_float(np.minimum(np.maximum(below, -top), top - 1) + 1)


def _last_failing(reached: Callable[[Array], Array], below: Array, digits: int, cost: int) -> Array:
    """The greatest of the 2^digits integers from `below` up at which the condition fails."""
    # Each round tries several points at once along a new axis, as far as that comes cheap.
    bits = next((own for own in (4, 2) if cost * below.size * 2**own <= _CHEAP_CELLS), 1)
    probes = np.arange(1, 2**bits).reshape(-1, *[1] * below.ndim)
    for shift in range(digits - bits, -1, -bits):  # sums wrap around only where they end in range
        below = below + ((~reached(below + (probes << shift))).sum(0) << shift)
    return below
