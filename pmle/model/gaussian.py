"""A Gaussian mixture in one or many columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from pmle.arrays import Array
from pmle.config.schema import ParameterConfig
from pmle.errors import ConfigError, Key
from pmle.families import GAUSSIAN_MIXTURE
from pmle.families.links import POSITIVE, REAL, Range
from pmle.model.entry import (
    UNBOUNDED,
    Entry,
    alike,
    check_names,
    check_range,
    count_free,
    kept_weights,
    only,
    per_component,
    read_bounds,
    read_weights,
    weight_entry,
)


class Gaussians(NamedTuple):
    """A mixture's parameters, after any batch axes."""

    w: Array  # (components,)
    mu: Array  # (components, columns)
    cov: Array  # (components, columns, columns)

    def take(self, which: Array | slice | int) -> "Gaussians":
        return Gaussians(self.w[which], self.mu[which], self.cov[which])

    @property
    def variances(self) -> Array:
        return self.cov.diagonal(0, -2, -1)


@dataclass(frozen=True, eq=False)
class GaussianSpec:
    columns: tuple[str, ...]
    covariance: str
    held: Gaussians  # NaN where free
    start: Gaussians  # NaN where not given
    mean_bounds: tuple[float, float] = UNBOUNDED
    sigma_bounds: tuple[float, float] = UNBOUNDED
    order: tuple[int, ...] = ()  # the declared position of each component

    family_name = GAUSSIAN_MIXTURE
    is_mixture = True
    is_discrete = False
    is_truncated = False
    has_covariates = False

    @property
    def count(self) -> int:
        return len(self.held.w)

    @property
    def title(self) -> str:
        return f"{GAUSSIAN_MIXTURE}, {self.count} {self.covariance}"

    @property
    def is_tied(self) -> bool:
        return self.covariance == "tied"

    @property
    def is_spherical(self) -> bool:
        return self.covariance == "spherical"

    @property
    def is_correlated(self) -> bool:
        return _is_correlated(self.covariance, len(self.columns))

    @cached_property
    def spread_cells(self) -> tuple[Array, Array]:
        """The cells of a covariance matrix that are reported."""
        size = len(self.columns)
        if self.is_correlated:
            return np.triu_indices(size)
        return np.diag_indices(1 if self.is_spherical else size)

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        names = [(name,) if len(self.columns) > 1 else () for name in self.columns]
        kinds: list[tuple[str, Range, tuple[str, ...], tuple[float, float]]] = [
            ("mu", REAL, name, self.mean_bounds) for name in names
        ]
        for a, b in zip(*self.spread_cells):
            if self.is_correlated:
                kinds.append(("cov", POSITIVE if a == b else REAL, names[a] + names[b], UNBOUNDED))
            else:
                kinds.append(
                    ("sigma", POSITIVE, () if self.is_spherical else names[a], self.sigma_bounds)
                )
        entries = []
        for k, held in enumerate(self.to_values(self.held).reshape(self.count, -1)[:, 1:].tolist()):
            entries.append(weight_entry(k, self.held.w))
            for (name, allowed, index, bounds), value in zip(kinds, held):
                shared = k > 0 and self.is_tied and name != "mu"
                fixed = None if math.isnan(value) else value
                entries.append(Entry(name, allowed, k, index, fixed, bounds, shared))
        return tuple(entries)

    def to_values(self, mixture: Gaussians, xp: Any = np) -> Any:
        """(..., entries). `xp` is NumPy or pytensor.tensor."""
        spread = mixture.cov[(..., *self.spread_cells)]
        spread = spread if self.is_correlated else xp.sqrt(spread)
        values = xp.concatenate([mixture.w[..., None], mixture.mu, spread], axis=-1)
        return values.reshape((*(values.shape[i] for i in range(values.ndim - 2)), -1))

    def from_values(self, values: Array) -> Gaussians:
        size = len(self.columns)
        table = values.reshape(*values.shape[:-1], self.count, -1)
        spread = table[..., 1 + size :]
        if self.is_correlated:
            cov = np.empty((*table.shape[:-1], size, size))
            cov[(..., *self.spread_cells)] = cov[(..., *self.spread_cells[::-1])] = spread
        else:
            cov = spread[..., None] ** 2 * np.eye(size)
        return Gaussians(table[..., 0], table[..., 1 : 1 + size], cov)

    @property
    def handful(self) -> Array:
        """For each component, the effective size below which it may be spurious."""
        own_spread = np.isnan(self.held.cov).any((1, 2)) & (not self.is_tied and self.count > 1)
        return 3.0 * (len(self.columns) + 1) * own_spread

    @property
    def free_count(self) -> int:
        return count_free(self.entries)

    @property
    def sorting_groups(self) -> list[list[int]]:
        return [list(range(self.count))]

    @property
    def exchangeable(self) -> list[list[int]]:
        held = [row.tobytes() for row in self.to_values(self.held).reshape(self.count, -1)]
        return alike(held)

    def reordered(self, order: Sequence[int]) -> Self:
        which = np.array(order)
        return replace(
            self,
            held=self.held.take(which)._replace(w=kept_weights(self.held.w, order)),
            start=self.start.take(which),
            order=tuple(self.order[k] for k in order),
        )


def _is_correlated(covariance: str, size: int) -> bool:
    return size > 1 and covariance in ("full", "tied")


def read_gaussian(
    given: Mapping[str, ParameterConfig],
    count: int,
    covariance: str,
    columns: tuple[str, ...],
    at: Key,
) -> GaussianSpec:
    size = len(columns)
    spread = "cov" if _is_correlated(covariance, size) else "sigma"
    check_names(given, ("w", "mu", spread), at)
    at = (*at, "parameters")
    w, mu, scale = (given.get(name) or ParameterConfig() for name in ("w", "mu", spread))
    why = "in a Gaussian mixture of several columns"
    only(mu, ("fixed", "start", "bounds"), (*at, "mu"), why)
    only(scale, ("fixed", "start", *(["bounds"] if spread == "sigma" else [])), (*at, spread), why)
    both = []
    for setting, weights in zip(("fixed", "start"), read_weights(w, count, (*at, "w"))):
        means = per_component(getattr(mu, setting), count, size, (*at, "mu", setting))
        key = (*at, spread, setting)
        if spread == "cov":
            cov = _read_covariances(getattr(scale, setting), count, size, key)
        else:
            width = 1 if covariance == "spherical" else size
            sigma = per_component(getattr(scale, setting), count, width, key)
            check_range(sigma, POSITIVE, key)
            cov = np.where(np.eye(size, dtype=bool), sigma[..., None] ** 2, 0.0)
        both.append(Gaussians(weights, means, _tie(cov, key) if covariance == "tied" else cov))
    bounds = read_bounds(mu, REAL, (*at, "mu")), read_bounds(scale, POSITIVE, (*at, spread))
    return GaussianSpec(columns, covariance, both[0], both[1], *bounds, tuple(range(count)))


def _tie(cov: Array, at: Key) -> Array:
    given = cov[~np.isnan(cov).any((1, 2))]
    if (given != given[:1]).any():
        raise ConfigError(at, "tied components share one value, but these differ. Give just one.")
    return np.broadcast_to(given[0], cov.shape) if len(given) else cov


def _read_covariances(value: object, count: int, size: int, at: Key) -> Array:
    """One whole matrix for all components, or a whole matrix or null for each."""
    problem = (
        f"give a symmetric, positive definite {size} by {size} matrix, or a list of {count} in "
        "which null leaves one free."
    )
    is_matrix = isinstance(value, list) and any(
        isinstance(row, list) and row and not isinstance(row[0], list) for row in value
    )
    items = value if isinstance(value, list) and not is_matrix else [value] * count
    try:
        cov = np.array([np.full((size, size), np.nan) if m is None else m for m in items], float)
        given = cov.reshape(count, size, size)[[matrix is not None for matrix in items]]
        valid = np.isfinite(np.linalg.cholesky(given)).all() and np.allclose(
            given, given.mT, atol=0
        )
    except (ValueError, IndexError):
        valid = False
    if not valid:
        raise ConfigError(at, problem)
    return cov
