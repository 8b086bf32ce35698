"""Weighted summaries of data, from which each family finds its starting values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmle.arrays import Array


@dataclass(frozen=True)
class Sample:
    """Values and weights of shape (batch, rows). Every summary has shape (batch, 1)."""

    y: Array
    weights: Array

    @classmethod
    def of_seen(cls, y: Array, weights: Array) -> "Sample":
        """A value that is not finite gets no weight."""
        is_seen = np.isfinite(y)
        if is_seen.all():
            return cls(*np.broadcast_arrays(y, weights))
        return cls(np.where(is_seen, y, 0), is_seen * weights)

    @cached_property
    def total(self) -> Array:
        return self.weights.sum(-1, keepdims=True)

    def average(self, values: Array | float) -> Array:
        return (values * self.weights).sum(-1, keepdims=True) / self.total

    @cached_property
    def mean(self) -> Array:
        return self.average(self.y)

    @cached_property
    def sd(self) -> Array:
        """Never zero: values that are all alike get their own size as a scale."""
        sd = np.sqrt(self.average((self.y - self.mean) ** 2))
        size = np.abs(self.mean)
        return np.where(sd > 1e-15 * size, sd, np.where(size > 0, size, 1.0))

    @property
    def skewness(self) -> Array:
        return self.average(((self.y - self.mean) / self.sd) ** 3)

    @property
    def least(self) -> Array:
        return np.where(self.weights > 0, self.y, np.inf).min(-1, keepdims=True)

    @property
    def greatest(self) -> Array:
        return np.where(self.weights > 0, self.y, -np.inf).max(-1, keepdims=True)

    @cached_property
    def logs(self) -> "Sample":
        return Sample(np.log(self.y), self.weights)

    @cached_property
    def _ordered(self) -> tuple[Array, Array]:
        order = np.argsort(self.y, axis=-1)
        weights = np.take_along_axis(self.weights, order, -1)
        return np.take_along_axis(self.y, order, -1), np.cumsum(weights, -1)

    def quantile(self, level: float | Array) -> Array:
        values, cumulative = self._ordered
        position = (cumulative < level * cumulative[..., -1:]).sum(-1, keepdims=True)
        return np.take_along_axis(values, position, -1)

    @property
    def median(self) -> Array:
        return self.quantile(0.5)

    @property
    def half_iqr(self) -> Array:
        spread = (self.quantile(0.75) - self.quantile(0.25)) / 2
        return np.where(spread > 0, spread, self.sd)
