"""The densities of categorical components: a simplex of probabilities for each."""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import FAR, Box, Simplex
from pmle.backend.densities import Edge
from pmle.backend.terms import TermDensities
from pmle.data.rows import Rows
from pmle.model import Model

_PSEUDO_COUNT = 0.5  # keeps a start off the edge where a level has no rows
_NEAR_ZERO = -9.0  # log-odds against the commonest level


def indicators(rows: Rows, levels: int) -> Array:
    """(batch, levels, rows)"""
    return (rows.y[:, :1] == np.arange(levels)[:, None]).astype(float)


@dataclass(frozen=True)
class _Terms:
    simplex: Simplex
    place: slice
    logits: Array  # (batch, levels - 1)
    seen: Array  # the rows' indicators
    order: int

    @property
    def log_density(self) -> Array:
        return (self.simplex.log(self.logits)[:, None] @ self.seen)[:, 0]

    @property
    def coordinates(self) -> Array:
        return np.arange(self.place.start, self.place.stop)

    def add_derivatives(self, weights: Array, gradient: Array, hessian: Array) -> None:
        counts = np.vecdot(self.seen, weights[:, None])
        if self.order:
            by_logits = counts[:, None] @ self.simplex.log_jacobian(self.logits)
            gradient[:, self.place] += by_logits[:, 0]
        if self.order == 2:
            hessian[:, self.place, self.place] += self.simplex.curvature(self.logits, counts)

    def fill_scores(self, scores: Array) -> None:
        scores[:] = self.simplex.log_jacobian(self.logits).mT @ self.seen


class CategoricalDensities(TermDensities):
    """Log-odds are against each component's commonest level, so that any other can reach 0."""

    def __init__(self, model: Model, anchor: Array) -> None:
        """`anchor` is (components, levels): the probabilities at the centre."""
        self.model, self.levels = model, len(model.levels)
        free = np.full(self.levels, np.nan)
        self._simplexes = [Simplex(free, int(np.argmax(own))) for own in anchor]
        each = self.levels - 1
        self._places = [slice(k * each, (k + 1) * each) for k in range(model.count)]
        self._entries = [model.places[k, "p"] for k in range(model.count)]
        self.size = model.count * each
        logits = [simplex.logits_of(own) for simplex, own in zip(self._simplexes, anchor)]
        self.centre = np.maximum(np.concatenate(logits), _NEAR_ZERO / 2)
        self.bounds, self.box = Box.around_zero(self.size), Box.around_zero(self.size, FAR)
        self.reach, self.cost = np.ones(self.size), float(self.size)
        self.floats_per_row = self.levels + self.size
        self.edges = [
            Edge(place.start + i, (entries.start + level,), 0.0, False, _NEAR_ZERO)
            for simplex, place, entries in self._by_component()
            for i, level in enumerate(simplex.others.tolist())
        ]

    @classmethod
    def for_rows(cls, model: Model, rows: Rows) -> "CategoricalDensities":
        counts = indicators(rows, len(model.levels))[0] @ rows.weights[0] + _PSEUDO_COUNT
        return cls(model, np.tile(counts / counts.sum(), (model.count, 1)))

    def _by_component(self) -> list[tuple[Simplex, slice, slice]]:
        return list(zip(self._simplexes, self._places, self._entries))

    def terms(self, theta: Array, rows: Rows, order: int) -> list[_Terms]:
        seen = indicators(rows, self.levels)
        return [
            _Terms(simplex, place, theta[:, place], seen, order)
            for simplex, place, _ in self._by_component()
        ]

    def values(self, theta: Array) -> Array:
        values = np.zeros((*theta.shape[:-1], len(self.model.entries)))
        for simplex, place, entries in self._by_component():
            values[..., entries] = np.exp(simplex.log(theta[..., place]))
        return values

    def jacobian(self, theta: Array) -> Array:
        jacobian = np.zeros((*theta.shape[:-1], len(self.model.entries), self.size))
        for simplex, place, entries in self._by_component():
            jacobian[..., entries, place] = simplex.jacobian(theta[..., place])
        return jacobian

    def theta_of(self, values: Array) -> Array:
        logits = [s.logits_of(values[..., entries]) for s, _, entries in self._by_component()]
        return np.concatenate(logits, -1)

    def log_volume(self, theta: Array) -> Array:
        volumes = [s.log_volume(theta[..., place]) for s, place, _ in self._by_component()]
        return np.sum(volumes, 0)

    def starting_values(self, members: Array, rows: Rows, match_held: bool) -> Array:
        counts = (members * rows.weights[:, None]) @ indicators(rows, self.levels).mT
        values = np.zeros((len(counts), len(self.model.entries)))
        for k, entries in enumerate(self._entries):
            eased = np.where(counts[:, k] > 0, counts[:, k], _PSEUDO_COUNT)
            values[:, entries] = eased / eased.sum(-1, keepdims=True)
        if self.model.is_mixture:
            values[:, self.model.weight_positions] = counts.sum(-1)
        return values

    def clustering_space(self, rows: Rows) -> Array:
        return indicators(rows, self.levels)[0]
