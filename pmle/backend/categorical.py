"""The densities of categorical columns: a simplex of probabilities for each, in each component."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import FAR, Box
from pmle.backend.densities import Edge
from pmle.backend.terms import TermDensities
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.model.levels import Levels

_PSEUDO_COUNT = 0.5  # keeps a start off the edge where a level has no rows
# EM cannot leave a probability of 0. This keeps it clear, and costs as much log-likelihood.
_EM_PSEUDO_COUNT = 1e-5
_OVERSHOT = 1e-6  # the probability that stands in for an extrapolation below 0
_NEAR_ZERO = -9.0  # log-odds against the commonest level


@dataclass(frozen=True)
class _Terms:
    levels: Levels
    place: slice
    others: Array  # the levels that have a coordinate
    log_p: Array  # (batch, levels)
    seen: Array  # the rows' indicators
    is_empty: Array  # (batch, columns, rows)
    log_density: Array
    order: int

    @property
    def coordinates(self) -> Array:
        return np.arange(self.place.start, self.place.stop)

    def add_derivatives(self, weights: Array, gradient: Array, hessian: Array) -> None:
        if not self.order:
            return
        counts, p = np.matvec(self.seen, weights), np.exp(self.log_p[:, self.others])
        expected = self.levels.totals(counts)[:, self.others] * p
        gradient[:, self.place] += counts[:, self.others] - expected
        if self.order == 2:
            columns = self.levels.columns[self.others]
            within = p[:, None] * (columns[:, None] == columns) - np.eye(len(columns))
            hessian[:, self.place, self.place] += expected[..., None] * within

    def fill_scores(self, scores: Array) -> None:
        np.subtract(self.seen[:, self.others], np.exp(self.log_p[:, self.others, None]), out=scores)
        if self.is_empty.any():
            scores *= ~self.is_empty[:, self.levels.columns[self.others]]


class CategoricalDensities(TermDensities):
    """Log-odds are against each component's commonest level, so that any other can reach 0."""

    def __init__(self, model: Model, anchor: Array) -> None:
        """`anchor` is (components, levels): the probabilities at the centre."""
        self.model, self.levels = model, model.every_level
        self._others = np.array([self.levels.all_but_commonest(own) for own in anchor])
        self._components = np.arange(model.count)[:, None]
        self._is_reference = np.ones(anchor.shape, bool)
        self._is_reference[self._components, self._others] = False
        self._held: list[int] = []  # the coordinates of probabilities that are held at 0
        self.size = self._others.size
        self.centre = np.maximum(self._logits_of(anchor), _NEAR_ZERO / 2)
        self.bounds, self.box = Box.around_zero(self.size), Box.around_zero(self.size, FAR)
        self.reach, self.cost = np.ones(self.size), float(self.size)
        self.floats_per_row = len(self.levels) + self.size
        entries = self.levels.entries[self._components, self._others].ravel().tolist()
        self.edges = [Edge(i, (entry,), 0.0, False, _NEAR_ZERO) for i, entry in enumerate(entries)]

    @classmethod
    def for_rows(cls, model: Model, rows: Rows) -> Self:
        levels = model.every_level
        counts = levels.indicators(rows)[0] @ rows.weights[0] + _PSEUDO_COUNT
        return cls(model, np.tile(levels.shares(counts), (model.count, 1)))

    def near(self, values: Array) -> Self:
        if self.model.count == 1:
            return self
        return type(self)(self.model, values[self.levels.entries])

    def at_edges(self, edges: Sequence[Edge]) -> Self:
        other = copy(self)
        other._held = [edge.coordinate for edge in edges]
        return other

    def _log_p(self, theta: Array) -> Array:
        """(..., components, levels)"""
        logits = np.zeros((*theta.shape[:-1], *self.levels.entries.shape))
        own = theta[..., : self.size].reshape(*theta.shape[:-1], *self._others.shape)
        logits[..., self._components, self._others] = own
        return logits - np.log1p(self.levels.totals(np.exp(logits) * ~self._is_reference))

    def _logits_of(self, p: Array) -> Array:
        logs = np.log(np.maximum(p, np.finfo(float).tiny))
        logits = logs - self.levels.totals(logs * self._is_reference)
        return logits[..., self._components, self._others].reshape(*p.shape[:-2], self.size)

    def _with_entries(self, p: Array) -> Array:
        values = np.zeros((*p.shape[:-2], len(self.model.entries)))
        values[..., self.levels.entries] = p
        return values

    def terms(self, theta: Array, rows: Rows, order: int) -> list[_Terms]:
        seen, log_p, each = self.levels.indicators(rows), self._log_p(theta), self._others.shape[1]
        is_empty, log_densities = np.isnan(rows.y), log_p @ seen
        places = (slice(k * each, (k + 1) * each) for k in range(self.model.count))
        return [
            _Terms(
                self.levels, place, others, log_p[:, k], seen, is_empty, log_densities[:, k], order
            )
            for k, (place, others) in enumerate(zip(places, self._others))
        ]

    def values(self, theta: Array) -> Array:
        if self._held:  # so that the other levels sum to exactly 1
            theta = np.where(np.isin(np.arange(theta.shape[-1]), self._held), -np.inf, theta)
        return self._with_entries(np.exp(self._log_p(theta)))

    def jacobian(self, theta: Array) -> Array:
        at_zero = np.where(theta == -FAR, -np.inf, theta)  # where no other level can move it
        p, columns = np.exp(self._log_p(at_zero)), self.levels.columns
        jacobian = np.zeros((*theta.shape[:-1], len(self.model.entries), self.size))
        for k, others in enumerate(self._others):
            is_own = np.arange(len(columns))[:, None] == others
            own = p[..., k, :]
            slopes = is_own - (columns[:, None] == columns[others]) * own[..., None, others]
            place = slice(k * len(others), (k + 1) * len(others))
            jacobian[..., self.levels.entries[k], place] = own[..., None] * slopes
        return jacobian

    def theta_of(self, values: Array) -> Array:
        return self._logits_of(values[..., self.levels.entries])

    def log_volume(self, theta: Array) -> Array:
        return self._log_p(theta).sum((-2, -1))

    def maximise(self, values: Array, memberships: Array, rows: Rows) -> Array:
        counts = self.levels.counts(memberships, rows)
        values = values.copy()
        values[:, self.levels.entries] = self.levels.shares(counts + _EM_PSEUDO_COUNT)
        return values

    def units(self, values: Array) -> Array:
        return self._with_entries(np.sqrt(values[:, self.levels.entries]))

    def feasible(self, values: Array) -> Array:
        p, values = values[:, self.levels.entries], values.copy()
        values[:, self.levels.entries] = self.levels.shares(np.where(p > 0, p, _OVERSHOT))
        return values

    def starting_values(self, members: Array, rows: Rows, match_held: bool) -> Array:
        memberships = members * rows.weights[:, None]
        counts = self.levels.counts(memberships, rows)
        values = self._with_entries(self.levels.shares(np.where(counts > 0, counts, _PSEUDO_COUNT)))
        if self.model.is_mixture:
            values[:, self.model.weight_positions] = memberships.sum(-1) + _PSEUDO_COUNT
        return values

    def clustering_space(self, rows: Rows) -> Array:
        """An empty cell stands at its column's mean. Of two levels, one says it all."""
        seen = self.levels.indicators(rows)[0]
        typical = self.levels.shares(seen @ rows.weights[0] + _PSEUDO_COUNT)
        kept = (self.levels.totals(np.ones(len(seen))) != 2) | (self.levels.codes == 0)
        is_empty = np.isnan(rows.y[0])[self.levels.columns[kept]]
        return np.where(is_empty, typical[kept, None], seen[kept])
