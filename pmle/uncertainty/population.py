"""A fitted distribution averaged over rows, which is what derived quantities describe."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from pmle.arrays import Array
from pmle.data.dataset import distinct
from pmle.data.rows import Blocks, Rows, Totals
from pmle.model import Model

if TYPE_CHECKING:  # `pmle check` lists the quantities, and must not load PyMC
    from pmle.backend.distribution import Univariate

AVERAGED_ROWS = 2000  # their slopes are within about 2% of those of all the rows

ByRow = Callable[["Univariate"], Array]  # gives (batch, rows), or (batch, 1) for all alike


def representatives(sample: Rows) -> Rows:
    """The distinct covariates or, if they are many, a systematic sample of them by weight."""
    if not (sample.designs or sample.known):
        return sample.take(slice(1))
    rows = distinct(replace(sample, y=np.zeros_like(sample.y), upper=None))
    if len(rows) <= AVERAGED_ROWS:
        return rows
    cumulative = np.cumsum(rows.weights[0])
    marks = (np.arange(AVERAGED_ROWS) + 0.5) * cumulative[-1] / AVERAGED_ROWS
    chosen, times = np.unique(np.searchsorted(cumulative, marks), return_counts=True)
    return rows.take(chosen).reweighted(times[None].astype(float))


def _weighted(model: Model, values: Array, column: int, by_row: ByRow, rows: Rows) -> Totals:
    found = by_row(Population(model, values, rows, column).fitted)
    return (found * rows.weights).sum(-1, keepdims=True), rows.weights.sum()


@dataclass(frozen=True)
class Population:
    """One column, under a batch of values. Each method gives (batch, 1)."""

    model: Model
    values: Array
    rows: Blocks
    column: int = 0

    @cached_property
    def fitted(self) -> "Univariate":
        from pmle.backend.distribution import distribution

        assert isinstance(self.rows, Rows)
        return distribution(self.model, self.values, self.rows).marginal(self.column)

    def _average(self, by_row: ByRow) -> Array:
        if isinstance(self.rows, Rows) and len(self.rows) <= AVERAGED_ROWS:
            found, weights = by_row(self.fitted), self.rows.weights[0]
            return found if found.shape[-1] == 1 else np.average(found, -1, weights, keepdims=True)
        term = partial(_weighted, self.model, self.values, self.column, by_row)
        total, size = self.rows.sum(term)
        return total / size

    def mean(self) -> Array:
        return self._average(lambda fitted: fitted.mean())

    def sd(self) -> Array:
        """By the law of total variance, over the rows."""
        centre = self._average(lambda fitted: fitted.seen_moments()[0])

        def squares(fitted: "Univariate") -> Array:
            mean, variance = fitted.seen_moments()
            return variance + (mean - centre) ** 2

        sd = np.sqrt(self._average(squares))
        return np.where(np.isfinite(sd), sd, np.nan)

    def above(self, y: Array | float) -> Array:
        return self._average(lambda fitted: fitted.above(np.atleast_2d(y)))

    def below(self, y: Array | float) -> Array:
        return self._average(lambda fitted: fitted.below(np.atleast_2d(y)))

    def quantile(self, level: float) -> Array:
        from pmle.backend.distribution import first_reaching

        def reached(y: Array) -> Array:
            return self.above(y) <= 1 - level if level > 0.5 else self.below(y) >= level

        cost = len(self.rows) if isinstance(self.rows, Rows) else AVERAGED_ROWS
        return first_reaching(reached, self.model.is_discrete, cost)

    def implied(self, k: int) -> Array:
        """Under truncation, a component's weight or its share: the one that is no entry."""
        if self.model.mixes_shares:
            return self._average(lambda fitted: fitted.parts[k].weight)
        return self._average(lambda fitted: fitted.shares()[k])
