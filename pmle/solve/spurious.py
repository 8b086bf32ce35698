"""Tells a mixture's real components from artefacts of its unbounded likelihood.

Every test is free of units. docs/methods.md gives the examples behind the thresholds.
"""

from copy import copy
from enum import IntEnum
from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import Multivariate, distribution
from pmle.backend.gaussian.floor import is_above
from pmle.backend.mixtures import softmax
from pmle.backend.spreads import covariances, narrowest
from pmle.data.precision import Heap, heaps, is_coarse, tally
from pmle.data.rows import Rows
from pmle.families.sample import Sample
from pmle.model import Model
from pmle.model.collapse import has_own_axes, rows_needed

_FEW_TIMES_NEEDED, _FEW_ROWS = 3.0, 10.0  # the larger of these is "few rows"
_NARROW = 0.15  # of the pooled spread; chance alignments had up to 0.06, and real groups from 0.45
_UNRESOLVED = 2.0  # times the floor: about as narrow as one recording step
_ONE_VALUE = 0.49  # in recording steps: a spread below that of two equal neighbours
_ON_HEAP = 0.6  # of a component's rows; those that sat on heaps had 0.65 to 0.84
_LOOKED_AT = 2500  # rows, which suffice for the share of them that show a direction


class Flaw(IntEnum):
    NONE = 0
    CHANCE = 1  # few rows that line up; it counts only if it gains `margin`
    SPIKE = 2  # on one value of a fine scale
    COLLAPSED = 3  # a singularity, which only the floor keeps finite


def margin(model: Model) -> float:
    """More log-likelihood than rows that line up by chance were seen to gain (14, in 4 columns)."""
    return 5.0 * (max(len(model.continuous_columns), 1) + 2)


def few_rows(model: Model) -> Array:
    """For each component, the effective size below which it is small."""
    return few_rows_for(rows_needed(model))


def few_rows_for(needed: Array) -> Array:
    return np.where(needed > 0, np.maximum(_FEW_TIMES_NEEDED * needed, _FEW_ROWS), 0)


def _pooled(cov: Array, sizes: Array) -> Array:
    shares = (sizes / sizes.sum(1, keepdims=True))[..., None, None]
    return (shares * cov).sum(1, keepdims=True)


class Screen:
    def __init__(self, model: Model, rows: Rows) -> None:
        self.model, self.rows, self.needed = model, rows, rows_needed(model)
        self.few = few_rows_for(self.needed)
        self.steps = np.array(model.steps or [0.0] * len(model.columns))
        self.is_unbounded = self.needed > 0  # the config lets it shrink without limit
        self.own_axes = np.array(has_own_axes(model))
        self.lacks_floor = np.full((model.count, len(model.columns)), len(model.columns) == 1)
        for entry in model.plain.entries:
            if entry.bounds[0] > 0 and entry.name != "mu":
                self.is_unbounded[entry.component or 0] = False
            if entry.floor:
                self.lacks_floor[entry.component or 0] = False
        if alone := {own.column: Screen(own.model, rows) for own in model.measured}:
            can_shrink = np.any([own.is_unbounded for own in alone.values()], 0)
            self.is_unbounded = can_shrink & (self.needed > 0)
            for column, own in alone.items():
                self.lacks_floor[:, column] = own.lacks_floor[:, 0] & own.is_unbounded

    def by_run(self, needed: Array, own_axes: Array) -> "Screen":
        """For a batch of narrower forms in this model's values. Both broadcast to its sizes."""
        _ = self.beyond_doubt, self._fine_steps  # found once, for all the copies
        other = copy(self)
        other.needed, other.few, other.is_unbounded = needed, few_rows_for(needed), needed > 0
        other.own_axes = own_axes & other.is_unbounded
        return other

    @cached_property
    def heaps(self) -> list[Heap]:
        found = heaps(self.rows, self.steps) if self.is_unbounded.any() else []
        if not self.model.parts:
            return found
        families = {own.column: own.model.univariate[0].family for own in self.model.measured}
        found = [heap for heap in found if heap.column in self.model.continuous_columns]
        return [heap for heap in found if heap.value or not families[heap.column].atom_at_zero]

    @cached_property
    def _fine_steps(self) -> Array:
        """0 for a column with a coarse scale."""
        return np.where(is_coarse(self.rows, self.steps), 0, self.steps)

    @cached_property
    def beyond_doubt(self) -> Array:
        """The sizes from which components are sound, whatever else they are like."""
        few = self.few
        if self._has_gaps:  # only complete rows are sure to hold a component in every direction
            weights = self.rows.weights[0]
            complete = weights @ ~np.isnan(self.rows.y[0]).any(0)
            few = few * weights.sum() / max(complete, 1)
        return np.maximum(few, self.heaps[0].size / _ON_HEAP if self.heaps else 0)

    @cached_property
    def _has_gaps(self) -> bool:
        return bool(self.model.form and self.is_unbounded.any() and self.rows.has_gaps)

    def flaws(self, values: Array, sizes: Array, scale: float = 1.0) -> Array:
        """(batch, components). `scale` is the observations that each of these rows stands for."""
        model, flaws = self.model, np.zeros(sizes.shape, int)
        is_small = sizes * scale < self.few
        can_spike = self.is_unbounded.any() and (self.steps.any() or self.heaps)
        if not (is_small.any() or can_spike or self._has_gaps):
            return flaws
        cov = covariances(model, values, self.rows)
        variances = cov.diagonal(0, -2, -1)
        is_spike = (variances < (_ONE_VALUE * self._fine_steps) ** 2).any(-1)
        if self.heaps and len(runs := np.flatnonzero((sizes < self.beyond_doubt).any(1))):
            on_heaps = self._on_heaps(values[runs], variances[runs])
            is_spike[runs] |= on_heaps.max(-1) > _ON_HEAP * sizes[runs]
        is_collapsed = (self.lacks_floor & (variances < model.least_spreads**2)).any(-1)
        if is_small.any():
            small, pooled = cov[is_small], _pooled(cov, sizes)[is_small.nonzero()[0], 0]
            if model.univariate:  # a window or a long tail makes a family wider than its rows
                pooled = np.fmin(pooled, self._variances)
            floor = np.diag(model.least_spreads**2)
            is_collapsed[is_small] |= ~is_above(small, _UNRESOLVED**2 * floor)
            flaws[is_small] = ~is_above(small, _NARROW**2 * pooled)
        is_collapsed |= self.own_axes & (np.round(sizes * scale) < len(model.columns))
        if self._has_gaps:
            is_narrow = narrowest(cov, _pooled(cov, sizes)) < _NARROW
            if len(runs := np.flatnonzero(is_narrow.any(1))):
                seen = np.full(sizes.shape, np.inf)
                seen[runs] = sizes[runs] * scale * self._least_seen(values[runs])
                flaws |= is_narrow & (seen < self.few)
                is_collapsed |= is_narrow & (seen < self.needed)
        flaws[is_spike & self.is_unbounded] = Flaw.SPIKE
        flaws[is_collapsed & self.is_unbounded & (is_small | ~is_spike)] = Flaw.COLLAPSED
        return flaws

    def _least_seen(self, values: Array) -> Array:
        """The share of a component's rows that show the direction which gaps hide the most."""
        model, rows = self.model, self.rows.thinned(_LOOKED_AT)
        normals = distribution(model.plain, model.to_plain(values), rows)
        assert isinstance(normals, Multivariate)
        return normals.least_seen(rows, self._memberships(values, rows)[:, : model.count])

    def commonest(self, values: Array, k: int) -> Heap:
        """The value of a fine scale on which a component has the most rows."""
        rows = self.rows.reweighted(self._memberships(values[None], self.rows)[:, k])
        found = []
        fine = np.flatnonzero(~is_coarse(self.rows, self.steps))
        for column in np.intersect1d(fine, self.model.continuous_columns).tolist():
            seen, counts = tally(rows, column)
            found.append(Heap(column, seen[counts.argmax()], counts.max()))
        return max(found, key=lambda heap: heap.size)

    def _memberships(self, values: Array, rows: Rows) -> Array:
        """(batch, components, rows), with the rows' weights."""
        odds, total, _ = softmax(
            np.stack(distribution(self.model, values, rows).log_joint(rows), 1)
        )
        return odds[:, : self.model.count] * (rows.weights / total)[:, None]

    @cached_property
    def _variances(self) -> Array:
        """Of each column as a whole."""
        return Sample.of_seen(self.rows.y[0], self.rows.weights).sd[:, 0] ** 2

    @cached_property
    def _heaped_rows(self) -> tuple[Rows, Array, Array]:
        """The rows on any heap; and which of them each heap has, with where each heap's begin."""
        members = [
            np.flatnonzero((self.rows.y[0, heap.column] == heap.value) & self.rows.exact[0])
            for heap in self.heaps
        ]
        chosen, which = np.unique(np.concatenate(members), return_inverse=True)
        return self.rows.take(chosen), which, np.cumsum([0, *map(len, members[:-1])])

    def _on_heaps(self, values: Array, variances: Array) -> Array:
        """(batch, components, heaps): the rows that each component has on each heap.

        A component that is broad in a heap's column has none, since it is no spike.
        """
        is_narrow = variances < _NARROW**2 * self._variances
        counts = np.zeros((*is_narrow.shape[:2], len(self.heaps)))
        is_narrow = is_narrow[..., [heap.column for heap in self.heaps]]
        if len(runs := np.flatnonzero(is_narrow.any((1, 2)))):
            rows, which, firsts = self._heaped_rows
            counts[runs] = np.add.reduceat(
                self._memberships(values[runs], rows)[..., which], firsts, -1
            )
        return counts * is_narrow
