"""Everything that gets an interval: the model's parameters, then the derived quantities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import Univariate, distribution, first_reaching
from pmle.config.schema import Derived
from pmle.data.rows import Rows
from pmle.families.links import IDENTITY, LOG, LOGIT, POSITIVE, PROBABILITY, REAL
from pmle.model import Model
from pmle.model.parameters import Entry

_AVERAGED_ROWS = 2000
# Outside this range, a weight keeps too few digits for the differences that an interval takes.
_RESOLVED = (1e-100, 1 - 1e-7)


class Intervals(NamedTuple):
    """One number for each quantity; NaN where there is none."""

    se: Array
    lower: Array
    upper: Array


@dataclass(frozen=True)
class Quantities:
    """With covariates, derived quantities describe the whole population of the fitted rows."""

    model: Model
    wanted: Derived
    sample: Rows
    estimate: Array | None = None  # with it, the model's implied entries are quantities too

    @cached_property
    def implied(self) -> Array:
        """The implied entries at the estimate. They are NaN where no float can stand for them."""
        model = self.model
        if self.estimate is None or not model.implied_entries:
            return np.empty(0)
        values = self.implied_at(self.estimate[None])[0]
        if model.mixes_shares and (model.flat_components(self.estimate) or not values.all()):
            return np.full(model.count, np.nan)
        return values

    def implied_at(self, values: Array) -> Array:
        """(batch, components)"""
        fitted = distribution(self.model, values, self._rows).marginal(0)
        return np.concatenate([self._implied(k, fitted) for k in range(self.model.count)], 1)

    def _implied(self, k: int, fitted: Univariate) -> Array:
        if self.model.mixes_shares:
            return fitted.parts[k].weight
        return self._average(fitted.shares()[k])

    @cached_property
    def _derived(self) -> list[tuple[Entry, int, Callable[[Univariate], Array]]]:
        model, wanted = self.model, self.wanted
        positive = all(component.support.lower == 0 for component in model.components)
        scale = POSITIVE if positive else REAL
        derived: list[tuple[Entry, int, Callable[[Univariate], Array]]] = []
        for k, value in enumerate(self.implied):
            if _RESOLVED[0] < value < _RESOLVED[1]:
                derived.append((model.implied_entries[k], 0, partial(self._implied, k)))
        for column, name in enumerate(model.columns):
            of = (name,) if len(model.columns) > 1 else ()
            if wanted.mean:
                derived.append((Entry("mean", scale, index=of), column, self._mean))
            for level in dict.fromkeys(wanted.quantiles):
                entry = Entry(
                    "quantile", REAL if model.is_discrete else scale, index=(f"{level:.15g}", *of)
                )
                derived.append((entry, column, partial(self._quantile, level)))
            for y in dict.fromkeys(wanted.above):
                entry = Entry("above", PROBABILITY, index=(f"{y:.15g}", *of))
                derived.append((entry, column, partial(self._above, y)))
        return derived

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return (*self.model.entries, *(entry for entry, _, _ in self._derived))

    @cached_property
    def stepwise(self) -> Array:
        """Quantiles of counts move in steps, so they have no slope and no standard error."""
        return np.array([self.model.is_discrete and e.name == "quantile" for e in self.entries])

    @cached_property
    def _rows(self) -> Rows:
        return self.sample.thinned(_AVERAGED_ROWS)

    def _average(self, by_row: Array) -> Array:
        if by_row.shape[-1] == 1:
            return by_row
        return np.average(by_row, -1, self._rows.weights[0], keepdims=True)

    def _above(self, y: float, fitted: Univariate) -> Array:
        return self._average(fitted.above(np.full((1, 1), y)))

    def _quantile(self, level: float, fitted: Univariate) -> Array:
        if level > 0.5:
            return first_reaching(lambda y: self._average(fitted.above(y)) <= 1 - level)
        return first_reaching(lambda y: self._average(fitted.below(y)) >= level)

    def _mean(self, fitted: Univariate) -> Array:
        return self._average(fitted.mean())

    def of(self, values: Array, only: int | None = None) -> Array:
        """(batch, quantities), or with `only`, (batch,) for the quantity at that position."""
        count = values.shape[1]
        if only is not None and only < count:
            return values[:, only]
        wanted = self._derived if only is None else [self._derived[only - count]]
        if not wanted:
            return values
        fitted = distribution(self.model, values, self._rows)
        derived = [
            find(fitted.marginal(column)) + np.zeros((len(values), 1)) for _, column, find in wanted
        ]
        return np.concatenate([values, *derived], 1) if only is None else derived[0][:, 0]


@dataclass(frozen=True)
class Scales:
    """The link scale of each quantity, on which intervals are symmetric and stay in range."""

    entries: tuple[Entry, ...]

    @cached_property
    def _kinds(self) -> list[tuple[Array, Entry]]:
        links = np.array([entry.range.link.name for entry in self.entries])
        masks = (links == link.name for link in (IDENTITY, LOG, LOGIT))
        return [(mask, self.entries[int(mask.argmax())]) for mask in masks if mask.any()]

    def _each(self, array: Array, function: Callable[[Entry], Callable[[Array], Array]]) -> Array:
        result = np.empty_like(array)
        for mask, entry in self._kinds:
            result[..., mask] = function(entry)(array[..., mask])
        return result

    def forward(self, values: Array) -> Array:
        return self._each(values, lambda entry: entry.range.link.forward)

    def slope(self, values: Array) -> Array:
        return self._each(values, lambda entry: entry.range.slope)

    def inverse(self, linear: Array) -> Array:
        """Within the user's bounds."""
        bounds = np.array([entry.limits for entry in self.entries]).T
        return np.clip(self._each(linear, lambda entry: entry.range.link.inverse), *bounds)
