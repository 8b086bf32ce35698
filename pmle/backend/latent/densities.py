"""The densities of latent classes: for each class, the product of its columns' densities."""

from collections.abc import Sequence
from copy import copy
from functools import reduce
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.categorical import CategoricalDensities
from pmle.backend.coordinates import Box
from pmle.backend.densities import Edge
from pmle.backend.latent.column import Column
from pmle.backend.mixtures import Terms
from pmle.backend.terms import TermDensities
from pmle.backend.weights import Product
from pmle.data.rows import Rows
from pmle.model import Model

# Of a run for each row and class, against `Densities.cost`'s unit.
_COST, _COST_OF_LEVEL, _COST_OF_COLUMN = 1.0, 0.05, 2.0


class LatentDensities(TermDensities):
    """Theta holds the categorical columns' coordinates, and then each other column's."""

    has_m_step = True

    def __init__(self, categorical: CategoricalDensities, columns: Sequence[Column]) -> None:
        self.model, self.categorical, self.columns = categorical.model, categorical, columns
        every: list[TermDensities] = [categorical, *(column.densities for column in columns)]
        self.size = sum(own.size for own in every)
        self.centre = np.concatenate([own.centre for own in every])
        self.reach = np.concatenate([own.reach for own in every])
        self.bounds = reduce(Box.joined, (own.bounds for own in every))
        self.box = reduce(Box.joined, (own.box for own in every))
        self.edges = [*categorical.edges, *(edge for column in columns for edge in column.edges)]
        self.floats_per_row = sum(own.floats_per_row for own in every)
        self.cost = self.model.count * (
            _COST + _COST_OF_LEVEL * len(categorical.levels) + _COST_OF_COLUMN * len(columns)
        )

    @classmethod
    def for_rows(cls, model: Model, rows: Rows) -> Self:
        categorical = CategoricalDensities.for_rows(model, rows)
        columns: list[Column] = []
        for measured in model.measured:
            first = columns[-1].place.stop if columns else categorical.size
            columns.append(Column(measured, rows, first))
        return cls(categorical, columns)

    def near(self, values: Array) -> Self:
        return type(self)(self.categorical.near(values), self.columns)

    def at_edges(self, edges: Sequence[Edge]) -> Self:
        other = copy(self)
        of_levels = [edge for edge in edges if edge.coordinate < self.categorical.size]
        other.categorical = self.categorical.at_edges(of_levels)
        other.columns = [column.at_edges(edges) for column in self.columns]
        return other

    def terms(self, theta: Array, rows: Rows, order: int) -> list[Product]:
        by_column: list[Sequence[Terms]] = [self.categorical.terms(theta, rows, order)]
        by_column += [column.terms(theta, rows, order) for column in self.columns]
        return [Product(factors) for factors in zip(*by_column)]

    def values(self, theta: Array) -> Array:
        values = self.categorical.values(theta)
        for column in self.columns:
            values[..., column.entries] = column.values(theta[..., column.place])
        return values

    def jacobian(self, theta: Array) -> Array:
        jacobian = np.zeros((*theta.shape[:-1], len(self.model.entries), self.size))
        jacobian[..., : self.categorical.size] = self.categorical.jacobian(theta)
        for column in self.columns:
            own = column.densities.jacobian(theta[..., column.place])
            jacobian[..., column.entries, column.place] = own[..., column.own, :]
        return jacobian

    def theta_of(self, values: Array) -> Array:
        each = [column.theta_of(values) for column in self.columns]
        return np.concatenate([self.categorical.theta_of(values), *each], -1)

    def log_volume(self, theta: Array) -> Array:
        each = (column.densities.log_volume(theta[..., column.place]) for column in self.columns)
        return sum(each, self.categorical.log_volume(theta))

    def is_collapsed(self, values: Array) -> Array:
        is_collapsed = np.isnan(values).any(1)
        for column in self.columns:
            is_collapsed |= column.is_collapsed(values)
        return is_collapsed

    def maximise(self, values: Array, memberships: Array, rows: Rows) -> Array:
        stepped = self.categorical.maximise(values, memberships, rows)
        for column in self.columns:
            stepped[:, column.entries] = column.improved(values, memberships, rows)
        return stepped

    def units(self, values: Array) -> Array:
        units = self.categorical.units(values)
        for column in self.columns:
            slopes = column.densities.jacobian(column.theta_of(values))[:, column.own]
            units[:, column.entries] = np.where(slopes.any(-1), np.abs(slopes).sum(-1), 1.0)
        return units

    def feasible(self, values: Array) -> Array:
        values = self.categorical.feasible(values)
        for column in self.columns:
            values[:, column.entries] = column.values(column.theta_of(values))
        return values

    def starting_values(self, members: Array, rows: Rows, match_held: bool) -> Array:
        values = self.categorical.starting_values(members, rows, match_held)
        for column in self.columns:
            values[:, column.entries] = column.starting_values(members, rows)
        return values

    def clustering_space(self, rows: Rows) -> Array:
        each = [column.clustering_space(rows) for column in self.columns]
        return np.concatenate([self.categorical.clustering_space(rows), *each])
