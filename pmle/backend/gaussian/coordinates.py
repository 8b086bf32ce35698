"""Coordinates for normal components, each measured in its own widths at an anchor.

mean = anchor's mean + stretch @ a, and covariance = floor + (A T)(A T)ᵀ, where A Aᵀ is the anchor's
covariance and T is lower triangular. Tying, holding and the covariance form only decide which
coordinate of theta each cell of a and T reads.

A is turned so that the floor is diagonal in its frame, with the directions that are nearest to it
last. A diagonal cell of T is then r cosh(theta) + sinh(theta), where r² is the share of the
anchor's variance that lies above the floor. With no floor that is exp(theta). On the floor it
passes smoothly through 0, so a maximum there is found and judged like any other.
"""

from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import FAR, Box
from pmle.backend.densities import Jacobian
from pmle.backend.gaussian.floor import floor_shares
from pmle.model.gaussians import Gaussians, GaussianStructure

_DENSE_CELLS = 250_000  # the largest Jacobian worth keeping dense
_NO_EXCESS = 1e-5  # of a spread: a part above the floor that is this small is rounding


class GaussianCoordinates:
    def __init__(self, structure: GaussianStructure, anchor: Gaussians) -> None:
        self.structure, self.anchor = structure, anchor
        columns, held = structure.columns, structure.held
        self.eye = np.eye(columns)
        self.factor = np.linalg.cholesky(anchor.cov)
        self.inverse_factor = np.linalg.inv(self.factor)
        self.log_det = np.log(self.factor.diagonal(0, -2, -1)).sum(-1)
        self.floor_shares = np.zeros((structure.count, columns))
        self.has_floor = bool(structure.floor.any())
        if self.has_floor:
            self.floor_shares, axes = floor_shares(self.inverse_factor, structure.floor)
            self.factor, self.inverse_factor = self.factor @ axes, axes.mT @ self.inverse_factor
        # r cosh(theta) + sinh(theta) = rising × exp(theta) - falling × exp(-theta)
        self._rising = (1 + np.sqrt(1 - self.floor_shares)) / 2
        self._falling = self.floor_shares / (4 * self._rising)
        with np.errstate(divide="ignore"):
            self._on_floor = np.log(self._falling / self._rising) / 2
        self.widths = np.sqrt(anchor.variances)
        # A mean that is held or bounded in some column must move along the columns.
        is_unbounded = np.isinf(structure.mean_bounds).all((0, 2))
        moves_freely = np.isnan(held.mu).all(1) & is_unbounded
        along_columns = self.widths[..., None] * self.eye
        self.stretch = np.where(moves_freely[:, None, None], self.factor, along_columns)

        # Cells (row, column) of [a | T]. Cells that are held have the place `size`, and are 0.
        indices = np.tril_indices if structure.is_correlated else np.diag_indices
        row, column = indices(columns)
        self.cell_row = np.concatenate([np.arange(columns), row])
        self.cell_column = np.concatenate([np.zeros(columns, int), column + 1])
        self.on_diagonal = self.cell_column == self.cell_row + 1
        is_free = np.isnan(np.concatenate([held.mu, held.cov[:, row, column]], 1))
        self.size, self.places = self._numbered(is_free)
        self._grid = np.full((structure.count, columns, columns + 1), self.size)
        self._grid[:, self.cell_row, self.cell_column] = self.places
        self.centre, self.reach = np.zeros(self.size), np.ones(self.size)
        self.bounds, self.box = self._limits()

    def _numbered(self, is_free: Array) -> tuple[int, Array]:
        """The number of coordinates, and the one that each cell reads."""
        form, columns = self.structure.form, self.structure.columns
        owner = np.arange(is_free.size).reshape(is_free.shape)
        if form.is_spherical:
            owner[:, columns:] = owner[:, columns, None]
        if form.is_tied:
            owner[:, columns:] = owner[0, columns:]
        owners, numbers = np.unique(owner[is_free], return_inverse=True)
        places = np.full(is_free.shape, len(owners))
        places[is_free] = numbers
        return len(owners), places

    def _limits(self) -> tuple[Box, Box]:
        structure = self.structure
        of_means, of_sigmas = self.places[:, : structure.columns], self.places[:, self.on_diagonal]
        bounds = np.array(Box.around_zero(self.size + 1))  # one more, which held cells write to
        far = bounds.copy()
        bounds[:, of_means] = (structure.mean_bounds - self.anchor.mu) / self.widths
        bounds[:, of_sigmas] = np.log(structure.sigma_bounds / self.widths)
        if self.has_floor:
            bounds[0, of_sigmas] = self._on_floor
        far[0, of_sigmas], far[1, of_sigmas] = -FAR, FAR
        box = np.where(np.isfinite(bounds), bounds, far)
        return Box(*bounds[:, :-1]), Box(*box[:, :-1])

    def unpack(self, theta: Array, weights: Array) -> tuple[Gaussians, Array]:
        """The mixture, and T."""
        padded = np.zeros((*theta.shape[:-1], self.size + 1))
        padded[..., :-1] = theta[..., : self.size]
        grid = padded[..., self._grid]
        diagonal = np.exp(grid[..., 1:].diagonal(0, -2, -1))
        if self.has_floor:
            diagonal = self._rising * diagonal - self._falling / diagonal
        triangle = np.where(self.eye, diagonal[..., None], grid[..., 1:])
        factor = self.factor @ triangle
        mean = self.anchor.mu + (self.stretch @ grid[..., :1])[..., 0]
        return Gaussians(weights, mean, factor @ factor.mT + self.structure.floor), triangle

    def values(self, theta: Array) -> Array:
        no_weights = np.zeros((*theta.shape[:-1], self.structure.count))
        return self.structure.to_values(self.unpack(theta, no_weights)[0])

    def theta_of(self, values: Array) -> Array:
        mixture = self.structure.from_values(values)
        shift = np.linalg.inv(self.stretch) @ (mixture.mu - self.anchor.mu)[..., None]
        triangle = self._triangle(mixture.cov)
        diagonal = triangle.diagonal(0, -2, -1)
        logs = np.log((diagonal + np.sqrt(diagonal**2 + self.floor_shares)) / (2 * self._rising))
        cells = np.concatenate([shift, triangle], -1)[..., self.cell_row, self.cell_column]
        cells[..., self.on_diagonal] = np.where(
            logs < self._on_floor + _NO_EXCESS, self._on_floor, logs
        )
        theta = np.zeros((*values.shape[:-1], self.size + 1))
        theta[..., self.places] = cells
        return theta[..., :-1]

    def _triangle(self, cov: Array) -> Array:
        if not self.has_floor:
            return self.inverse_factor @ np.linalg.cholesky(cov)
        excess = self.inverse_factor @ (cov - self.structure.floor) @ self.inverse_factor.mT
        variances, axes = np.linalg.eigh(excess)  # on the floor it is singular, so Cholesky fails
        spreads = np.sqrt(
            np.where(variances > _NO_EXCESS**2 * self.floor_shares[:, -1:], variances, 0)
        )
        triangle = np.linalg.qr((axes * spreads[..., None, :]).mT, "r").mT
        return triangle * np.where(triangle.diagonal(0, -2, -1) < 0, -1, 1)[..., None, :]

    def cell_slopes(self, triangle: Array) -> Array:
        """d cell / d its coordinate: (..., components, cells)"""
        slopes = triangle.diagonal(0, -2, -1)
        if self.has_floor:
            slopes = np.sqrt(slopes**2 + self.floor_shares)
        return np.where(self.on_diagonal, slopes[..., self.cell_row], 1.0)

    def jacobian(self, theta: Array) -> Jacobian:
        """At a single point."""
        structure, columns = self.structure, self.structure.columns
        mixture, triangle = self.unpack(theta, self.anchor.w)
        a, b = structure.spread_cells
        row, column = self.cell_row[columns:], self.cell_column[columns:] - 1
        factor = self.factor @ triangle
        if self.has_floor:  # a variance that is the floor's has no standard error
            excess = np.linalg.norm(factor, axis=-1) / np.sqrt(mixture.variances)
            factor[excess < _NO_EXCESS] = 0
        own = slice(1 if structure.form.is_tied else None)  # the components with a spread apart
        anchor, factor = self.factor[own], factor[own]
        # d cov[a, b] = anchor's factor[a, row] × factor[b, column], and the same with a, b swapped
        spread = anchor[:, a][:, :, row] * factor[:, b][:, :, column]
        spread += anchor[:, b][:, :, row] * factor[:, a][:, :, column]
        spread *= self.cell_slopes(triangle)[own, None, columns:]
        if not structure.is_correlated:
            spread /= 2 * np.sqrt(mixture.cov[own, a, b])[..., None]
        entries = np.arange(len(structure.model.entries)).reshape(structure.count, -1, 1)
        blocks = (
            (entries[:, 1 : 1 + columns], self.places[:, None, :columns], self.stretch),
            (entries[own, 1 + columns :], self.places[own, None, columns:], spread),
        )
        flat = [[array.ravel() for array in np.broadcast_arrays(*block)] for block in blocks]
        at_entry, at_place, slopes = (np.concatenate(arrays) for arrays in zip(*flat))
        repeated = entries.copy()
        repeated[:, 1 + columns :] = entries[own, 1 + columns :]
        shape = (entries.size, self.size + 1)
        if shape[0] * shape[1] > _DENSE_CELLS:
            from scipy.sparse import csr_array

            sparse = csr_array((slopes, (at_entry, at_place)), shape)[:, :-1]
            sparse.eliminate_zeros()
            return sparse[repeated.ravel()]
        dense = np.bincount(at_entry * shape[1] + at_place, slopes, shape[0] * shape[1])
        return dense.reshape(shape)[repeated.ravel(), :-1]

    @cached_property
    def _powers(self) -> Array:
        """The power of each diagonal cell of T in the Jacobian's determinant."""
        columns = self.structure.columns
        powers = np.zeros(self.size + 1)
        own = columns + 1 - np.arange(columns) if self.structure.is_correlated else 1
        powers[self.places[:, self.on_diagonal]] = own
        return powers[:-1]

    def log_volume(self, theta: Array) -> Array:
        if not self.has_floor:
            return theta @ self._powers
        diagonal = self.unpack(theta, self.anchor.w)[1].diagonal(0, -2, -1)
        powers = self.structure.columns - np.arange(self.structure.columns)
        logs = powers * np.log(diagonal) + np.log(diagonal**2 + self.floor_shares) / 2
        _, owners = np.unique(self.places[:, self.structure.columns], return_index=True)
        return logs[..., owners, :].sum((-1, -2))  # each matrix once; a held one adds a constant
