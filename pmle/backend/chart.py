"""Coordinates for a Gaussian mixture, each component measured in its own widths at an anchor.

mean = anchor's mean + stretch @ a, and Cholesky factor = anchor's factor @ T, where T is lower
triangular with a log diagonal. Tying, holding and the covariance types only decide which
coordinate of theta each cell of a and T reads.
"""

from functools import cached_property
from typing import Any

import numpy as np

from pmle.arrays import Array
from pmle.backend.layout import FAR
from pmle.backend.likelihood import Box, Weights
from pmle.model.entry import UNBOUNDED
from pmle.model.gaussian import Gaussians, GaussianSpec

_DENSE_CELLS = 250_000  # the largest Jacobian worth keeping dense


class Chart:
    def __init__(self, model: GaussianSpec, anchor: Gaussians) -> None:
        self.model, self.anchor = model, anchor
        self.weights = Weights(model.held.w)
        count, columns = anchor.mu.shape
        self.factor = np.linalg.cholesky(anchor.cov)
        self.widths = np.sqrt(anchor.variances)
        moves_freely = np.isnan(model.held.mu).all(1) & (model.mean_bounds == UNBOUNDED)
        axes = self.widths[..., None] * np.eye(columns)
        self.stretch = np.where(moves_freely[:, None, None], self.factor, axes)
        # Cells (row, column) of [a | T]. Cells that are held have the place `size`, and are 0.
        row, column = np.tril_indices(columns) if model.is_correlated else np.diag_indices(columns)
        self.cell_row = np.r_[np.arange(columns), row]
        self.cell_column = np.r_[np.zeros(columns, int), column + 1]
        free = np.c_[np.isnan(model.held.mu), np.isnan(model.held.cov[:, row, column])]
        owner = np.arange(free.size).reshape(free.shape)
        if model.is_spherical:
            owner[:, columns:] = owner[:, columns, None]
        if model.is_tied:
            owner[:, columns:] = owner[0, columns:]
        owners, numbers = np.unique(owner[free], return_inverse=True)
        self.size = self.weights.size + len(owners)
        self.places = np.full(free.shape, self.size)
        self.places[free] = self.weights.size + numbers
        grid = np.full((count, columns, columns + 1), self.size)
        grid[:, self.cell_row, self.cell_column] = self.places
        self._reads, self._is_free = np.minimum(grid, self.size - 1), (grid < self.size) * 1.0
        self.eye = np.eye(columns)
        self._off_diagonal = 1 - self.eye
        self.on_diagonal = self.cell_column == self.cell_row + 1
        self.centre = np.zeros(self.size)
        self.centre[: self.weights.size] = self.weights.theta_of(anchor.w)
        self.reach = np.ones(self.size)
        self.bounds, self.box = self._limits()

    def _limits(self) -> tuple[Box, Box]:
        columns = self.widths.shape[1]
        bounds = np.tile([[-np.inf], [np.inf]], self.size + 1)
        far = bounds.copy()
        far[:, : self.weights.size] = [[-FAR], [FAR]]
        for side, sign in enumerate((-1, 1)):
            mean, sigma = self.model.mean_bounds[side], self.model.sigma_bounds[side]
            bounds[side, self.places[:, :columns]] = (mean - self.anchor.mu) / self.widths
            far[side, self.places[:, self.on_diagonal]] = sign * FAR
            if np.isfinite(sigma):
                bounds[side, self.places[:, self.on_diagonal]] = np.log(sigma / self.widths)
        return Box(*bounds[:, :-1]), Box(*np.where(np.isfinite(bounds), bounds, far)[:, :-1])

    def unpack(self, theta: Any, xp: Any = np) -> tuple[Gaussians, Any]:
        """The mixture and T."""
        if not self.size:  # all is held, yet the cells need something to read
            theta = theta.sum(axis=-1, keepdims=True)
        grid = theta[..., self._reads] * self._is_free
        triangle = grid[..., 1:] * self._off_diagonal + self.eye * xp.exp(grid[..., 1:] * self.eye)
        factor = self.factor @ triangle
        mean = self.anchor.mu + (self.stretch @ grid[..., :1])[..., 0]
        return Gaussians(xp.exp(self.weights.log(theta, xp)), mean, factor @ factor.mT), triangle

    def values(self, theta: Any, xp: Any = np) -> Any:
        return self.model.to_values(self.unpack(theta, xp)[0], xp)

    def theta_of(self, values: Array) -> Array:
        mixture = self.model.from_values(values)
        shift = np.linalg.solve(self.stretch, (mixture.mu - self.anchor.mu)[..., None])
        triangle = np.linalg.solve(self.factor, np.linalg.cholesky(mixture.cov))
        cells = np.concatenate([shift, triangle], -1)[..., self.cell_row, self.cell_column]
        cells[..., self.on_diagonal] = np.log(cells[..., self.on_diagonal])
        theta = np.zeros((*values.shape[:-1], self.size + 1))
        theta[..., self.places] = cells
        theta[..., : self.weights.size] = self.weights.theta_of(mixture.w)
        return np.clip(theta[..., :-1], *self.box)

    def cell_slopes(self, triangle: Array) -> Array:
        """d cell / d its coordinate: (..., components, cells)"""
        return np.where(self.on_diagonal, triangle[..., self.cell_row, self.cell_row], 1.0)

    def jacobian(self, theta: Array) -> Any:
        mixture, triangle = self.unpack(theta)
        count, columns = mixture.mu.shape
        a, b = self.model.spread_cells
        row, column = self.cell_row[columns:], self.cell_column[columns:] - 1
        factor = self.factor @ triangle
        # d cov[a, b] = anchor's factor[a, row] × factor[b, column], and the same with a, b swapped
        spread = sum(
            self.factor[:, i][:, :, row] * factor[:, j][:, :, column] for i, j in ((a, b), (b, a))
        )
        spread = spread * self.cell_slopes(triangle)[:, None, columns:]
        if not self.model.is_correlated:
            spread = spread / (2 * np.sqrt(mixture.cov[:, a, b]))[..., None]
        by_logits = mixture.w[:, None] * self.weights.log_jacobian(theta)
        entries = np.arange(len(self.model.entries)).reshape(count, -1, 1)
        blocks = (
            (entries[:, :1], np.arange(self.weights.size), by_logits[:, None]),
            (entries[:, 1 : 1 + columns], self.places[:, None, :columns], self.stretch),
            (entries[:, 1 + columns :], self.places[:, None, columns:], spread),
        )
        flat = [[array.ravel() for array in np.broadcast_arrays(*block)] for block in blocks]
        at_entry, at_place, slopes = (np.concatenate(arrays) for arrays in zip(*flat))
        shape = (entries.size, self.size + 1)
        if shape[0] * shape[1] > _DENSE_CELLS:
            from scipy.sparse import csr_array

            return csr_array((slopes, (at_entry, at_place)), shape)[:, :-1]
        dense = np.bincount(at_entry * shape[1] + at_place, slopes, shape[0] * shape[1])
        return dense.reshape(shape)[:, :-1]

    @cached_property
    def _powers(self) -> Array:
        """The power of each diagonal cell of T in the Jacobian's determinant."""
        columns = self.widths.shape[1]
        powers = np.zeros(self.size + 1)
        own = columns + 1 - np.arange(columns) if self.model.is_correlated else 1
        powers[self.places[:, self.on_diagonal]] = own
        return powers[:-1]

    def log_volume(self, theta: Any, xp: Any = np) -> Any:
        return self.weights.log_volume(theta, xp) + theta @ self._powers
