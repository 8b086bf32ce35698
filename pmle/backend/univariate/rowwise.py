"""Each row's log-likelihood under one component: a density, or a censored row's probability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend import kernels
from pmle.backend.univariate.derivatives import Derivatives, by_differences
from pmle.data.rows import Rows
from pmle.families.family import ANY_NUMBER, Family
from pmle.families.links import IDENTITY, TRIALS, Link
from pmle.model.observation import Window

_JUST_INSIDE = 1e-15  # a few units in the last place of 1
_IMPOSSIBLE = -1e100  # below this log-density, derivatives may have overflowed


class Free(NamedTuple):
    """Marks an input as a predictor to differentiate by."""

    key: int
    link: Link
    unit: float


@dataclass(frozen=True)
class Part:
    """One component at given parameters. Arrays are (batch or 1, rows or 1)."""

    family: Family
    inputs: Mapping[str, Array]  # a predictor where the parameter is free, else its value
    free: Mapping[str, Free] = field(default_factory=dict)
    log_weight: Array = field(default_factory=lambda: np.zeros((1, 1)))

    @property
    def weight(self) -> Array:
        return np.exp(self.log_weight)

    def values(self, shifts: Mapping[int, Array] | None = None) -> dict[str, Array]:
        values = {name: self.inputs[name] for name in self.family.parameters}
        for name, (key, link, _) in self.free.items():
            values[name] = link.inverse(values[name] + (shifts or {}).get(key, 0.0))
        return values

    def take(self, positions: Array) -> "Part":
        inputs = {name: _take(values, positions) for name, values in self.inputs.items()}
        return Part(self.family, inputs, self.free, self.log_weight)


def _take(values: Array, positions: Array) -> Array:
    return values[..., positions] if values.shape[-1] > 1 else values


def density(part: Part, y: Array, order: int, smoothing: Array | None, guard: bool) -> Derivatives:
    """`guard` is needed where y may lie outside this component's support."""
    family = part.family
    possible = None
    if guard and family.support is not ANY_NUMBER:
        possible = family.support.holds(y)
        for name, allowed in family.parameters.items():
            if allowed is TRIALS:
                possible = possible & (y <= part.inputs[name])
        y = np.where(possible, y, family.support.inner)
    free = [part.free.get(name) for name in family.parameters]
    links = tuple(slot and slot.link.name for slot in free)
    smoothed = smoothing is not None and family.kink is not None
    kernel = kernels.density(family, links, order, smoothed)
    inputs, outside, on_edge = _within_ranges(part)
    value, *derivatives = kernel(y, smoothing, *(inputs[name] for name in family.parameters))
    if on_edge.any():  # the kernel above assumes that no parameter is
        unlinked = kernels.density(family, (None,) * len(links), 0, False)
        value = np.where(on_edge, unlinked(y, None, *part.values().values())[0], value)
    if outside.any():
        value = np.where(outside, np.nan, value)
    keys = [slot.key for slot in free if slot]
    pairs = (
        [_ascending(keys[i], keys[j]) for i, j in kernels.pairs(len(keys))] if order == 2 else []
    )
    found = Derivatives(
        value, dict(zip(keys, derivatives)), dict(zip(pairs, derivatives[len(keys) :]))
    )
    if guard and order:  # a share of zero times an overflowed derivative must come to zero
        likely_enough = ~(value < _IMPOSSIBLE)
        possible = likely_enough if possible is None else possible & likely_enough
    return found if possible is None else found.only_where(possible)


def _within_ranges(part: Part) -> tuple[dict[str, Array], Array, Array]:
    """The inputs, the rows that a link takes out of a range, and those that it puts on an edge.

    An input on an edge, such as a mean count of 0, is moved just inside to keep its slopes finite.
    """
    inputs, outside, on_edge = dict(part.inputs), np.zeros((), bool), np.zeros((), bool)
    for name, slot in part.free.items():
        allowed = part.family.parameters[name]
        if not allowed.can_be_left_by(slot.link):
            continue
        natural = slot.link.inverse(inputs[name])
        inside = (natural > allowed.lower) & (natural < allowed.upper)
        for edge, near in ((allowed.lower, _JUST_INSIDE), (allowed.upper, 1 - _JUST_INSIDE)):
            if part.family.includes(name, edge) and (is_on := natural == edge).any():
                inputs[name] = np.where(is_on, slot.link.forward(near), inputs[name])
                inside, on_edge = inside | is_on, on_edge | is_on
        outside = outside | ~inside
    return inputs, outside, on_edge


def _ascending(i: int, j: int) -> tuple[int, int]:
    return (i, j) if i <= j else (j, i)


def probability(part: Part, lower: Array, upper: Array, order: int) -> Derivatives:
    """log P(lower < Y <= upper)"""
    has_lower = bool((lower > -np.inf).any())
    has_upper = bool((upper < np.inf).any()) or not has_lower  # a kernel needs one of them
    kernel = kernels.interval(part.family, has_lower, has_upper)
    family, units = part.family, {slot.key: np.array(slot.unit) for slot in part.free.values()}
    location = part.free.get(family.location or "")
    if location and location.link is IDENTITY and family.scale:
        units[location.key] = part.values()[family.scale]
    found = by_differences(
        lambda by: kernel(lower, upper, *part.values(by).values())[0], units, order
    )
    return found.only_where(found.value != -np.inf) if order else found


def log_likelihoods(
    parts: Sequence[Part],
    rows: Rows,
    window: Window | None,
    order: int = 0,
    smoothing: Array | None = None,
    guard: bool = True,
) -> list[Derivatives]:
    """Of each row under each component, before the weights and truncation's divisor."""
    y = rows.y[:, 0]
    if rows.upper is None:
        return [density(part, y, order, smoothing, guard) for part in parts]
    exact = rows.exact
    seen, hidden = np.flatnonzero(exact.any(0)), np.flatnonzero(~exact.all(0))
    lower, upper = y, rows.upper
    if window:
        lower, upper = np.maximum(lower, window[0]), np.minimum(upper, window[1])

    def interleaved(of_seen: Array, of_hidden: Array) -> Array:
        batch = np.broadcast_shapes(of_seen.shape[:-1], of_hidden.shape[:-1], exact.shape[:-1])
        both = np.empty((*batch, len(rows)))
        both[:, seen] = of_seen
        # In a batch, a row can be exact in one data set and censored in another.
        mixed = len(seen) + len(hidden) > len(rows)
        both[:, hidden] = (
            np.where(exact[:, hidden], both[:, hidden], of_hidden) if mixed else of_hidden
        )
        return both

    by_part = []
    for part in parts:
        exactly = between = Derivatives(np.zeros(()))
        if len(seen):
            exactly = density(part.take(seen), y[:, seen], order, smoothing, guard)
        if len(hidden):
            between = probability(part.take(hidden), lower[:, hidden], upper[:, hidden], order)
        by_part.append(exactly.merge(between, interleaved))
    return by_part
