"""A Gaussian mixture's values as arrays of weights, means and covariances."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.model.covariance import FULL
from pmle.model.model import Model
from pmle.model.parameters import UNBOUNDED


class Gaussians(NamedTuple):
    """After any batch axes."""

    w: Array  # (components,)
    mu: Array  # (components, columns)
    cov: Array  # (components, columns, columns)

    def take(self, which: Array | slice | int) -> "Gaussians":
        return Gaussians(self.w[which], self.mu[which], self.cov[which])

    @property
    def variances(self) -> Array:
        return self.cov.diagonal(0, -2, -1)


class GaussianStructure:
    """For a mixture of normal components without covariates, in one column or several."""

    def __init__(self, model: Model) -> None:
        self.model, self.form = model, model.form or FULL
        self.count, self.columns = model.count, len(model.columns)
        self.is_correlated = self.form.is_correlated(self.columns)
        self.spread_cells = self.form.reported_cells(self.columns)

    def to_values(self, mixture: Gaussians) -> Array:
        """(..., entries)"""
        first, second = self.spread_cells
        spread = mixture.cov[..., first, second]
        spread = spread if self.is_correlated else np.sqrt(spread)
        table = np.concatenate([mixture.w[..., None], mixture.mu, spread], axis=-1)
        return table.reshape(*table.shape[:-2], len(self.model.entries))

    def from_values(self, values: Array) -> Gaussians:
        w, mu, spread = self._split(values)
        if not self.is_correlated:
            return Gaussians(w, mu, np.where(np.eye(self.columns), spread[..., None] ** 2, 0.0))
        first, second = self.spread_cells
        cov = np.empty((*mu.shape, self.columns))
        cov[..., first, second] = cov[..., second, first] = spread
        return Gaussians(w, mu, cov)

    def _split(self, values: Array) -> tuple[Array, Array, Array]:
        table = values.reshape(*values.shape[:-1], self.count, values.shape[-1] // self.count)
        return table[..., 0], table[..., 1 : 1 + self.columns], table[..., 1 + self.columns :]

    @cached_property
    def held(self) -> Gaussians:
        """NaN where free."""
        fixed = np.array([entry.fixed for entry in self.model.entries], float)
        return self.from_values(fixed)._replace(w=self.model.mixing.held)

    @cached_property
    def _bounds(self) -> tuple[Array, Array, Array]:
        return self._split(np.array([entry.limits for entry in self.model.entries]).T)

    @property
    def mean_bounds(self) -> Array:
        """(lower and upper, components, columns)"""
        return self._bounds[1]

    @cached_property
    def sigma_bounds(self) -> Array:
        """(lower and upper, components, columns), from 0 up."""
        spread = self._bounds[2][..., :1] if self.is_correlated else self._bounds[2]
        return np.broadcast_to(np.maximum(spread, 0), self.mean_bounds.shape)

    @cached_property
    def floor(self) -> Array:
        """(components, columns, columns): what a covariance matrix must exceed in every direction.

        It is zero where each sigma is a value of its own, whose floor is among `sigma_bounds`.
        """
        is_free = np.isnan(self.held.cov) & (self.is_correlated or self.form.is_partly_tied)
        return is_free * np.diag(self.model.least_spreads**2)

    @cached_property
    def has_floor(self) -> bool:
        return bool(self.model.least_spreads.any())

    @cached_property
    def cannot_shrink(self) -> Array:
        """(components, columns): where a spread is held, or bounded away from 0."""
        return ~np.isnan(self.held.variances) | (self.sigma_bounds[0] > 0)

    @cached_property
    def is_constrained(self) -> bool:
        """Whether any mean or spread is held or bounded."""
        own = (entry for entry in self.model.entries if entry.name != self.model.weight_name)
        return any(entry.fixed is not None or entry.bounds != UNBOUNDED for entry in own)
