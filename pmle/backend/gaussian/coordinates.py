"""Coordinates for normal components, each measured in its own widths at an anchor.

mean = anchor's mean + stretch @ a. A component's cells are a and those of its covariance. Tying and
holding only decide which coordinate of theta each cell reads.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.backend.densities import Jacobian
from pmle.backend.gaussian.covariances import CovarianceCoordinates, Covariances
from pmle.backend.gaussian.decomposed import Decomposed
from pmle.backend.gaussian.triangles import Triangles
from pmle.model.gaussians import Gaussians, GaussianStructure

_DENSE_CELLS = 250_000  # the largest Jacobian worth keeping dense


class Local(NamedTuple):
    """How the local coordinates of `densities.py` follow theta, for a batch."""

    standardise: Array  # takes x - mu to z; it need not be triangular
    log_det: Array  # of that
    of_mean: Array  # d e / d a
    covariances: Covariances


class GaussianCoordinates:
    def __init__(self, structure: GaussianStructure, anchor: Gaussians) -> None:
        self.structure, self.anchor = structure, anchor
        columns, held = structure.columns, structure.held
        self.eye = np.eye(columns)
        kind = Decomposed if structure.form.is_partly_tied else Triangles
        self.spreads: CovarianceCoordinates = kind(structure, anchor.cov)
        self.widths = np.sqrt(anchor.variances)
        # A mean that is held or bounded in some column must move along the columns.
        is_unbounded = np.isinf(structure.mean_bounds).all((0, 2))
        moves_freely = np.isnan(held.mu).all(1) & is_unbounded
        along_columns = self.widths[..., None] * self.eye
        self.stretch = np.where(moves_freely[:, None, None], self.spreads.factor, along_columns)

        # Cells (row, column) of [e | E]. Cells that are held have the place `size`, and are 0.
        row, column = self.spreads.row, self.spreads.column
        self.cell_row = np.concatenate([np.arange(columns), row])
        self.cell_column = np.concatenate([np.zeros(columns, int), column + 1])
        self.on_diagonal = self.cell_column == self.cell_row + 1
        is_free = np.isnan(np.concatenate([held.mu, held.cov[:, row, column]], 1))
        self.size, self.places = self._numbered(is_free)
        self.centre, self.reach = np.zeros(self.size), np.ones(self.size)
        self.bounds, self.box = self._limits()

    def _numbered(self, is_free: Array) -> tuple[int, Array]:
        """The number of coordinates, and the one that each cell reads."""
        columns = self.structure.columns
        owner = np.arange(is_free.size).reshape(is_free.shape)
        owner[:, columns:] = owner[:, columns:].ravel()[self.spreads.owners]
        owners, numbers = np.unique(owner[is_free], return_inverse=True)
        places = np.full(is_free.shape, len(owners))
        places[is_free] = numbers
        return len(owners), places

    def _limits(self) -> tuple[Box, Box]:
        of_means, of_spreads = np.split(self.places, [self.structure.columns], 1)
        bounds = np.array(Box.around_zero(self.size + 1))  # one more, which held cells write to
        far = bounds.copy()
        bounds[:, of_means] = (self.structure.mean_bounds - self.anchor.mu) / self.widths
        bounds[:, of_spreads] = self.spreads.bounds
        far[0, of_spreads], far[1, of_spreads] = -self.spreads.far, self.spreads.far
        box = np.where(np.isfinite(bounds), bounds, far)
        return Box(*bounds[:, :-1]), Box(*box[:, :-1])

    def _cells(self, theta: Array) -> tuple[Array, Array]:
        """Those of the means, and those of the covariances."""
        padded = np.zeros((*theta.shape[:-1], self.size + 1))
        padded[..., :-1] = theta[..., : self.size]
        cells, columns = padded[..., self.places], self.structure.columns
        return cells[..., :columns], cells[..., columns:]

    def unpack(self, theta: Array, weights: Array) -> tuple[Gaussians, Covariances]:
        shift, cells = self._cells(theta)
        covariances = self.spreads.at(cells)
        mean = self.anchor.mu + (self.stretch @ shift[..., None])[..., 0]
        return Gaussians(weights, mean, covariances.cov), covariances

    def values(self, theta: Array) -> Array:
        no_weights = np.zeros((*theta.shape[:-1], self.structure.count))
        return self.structure.to_values(self.unpack(theta, no_weights)[0])

    def theta_of(self, values: Array) -> Array:
        mixture = self.structure.from_values(values)
        shift = np.linalg.inv(self.stretch) @ (mixture.mu - self.anchor.mu)[..., None]
        cells = np.concatenate([shift[..., 0], self.spreads.cells_of(mixture.cov)], -1)
        theta = np.zeros((*values.shape[:-1], self.size + 1))
        theta[..., self.places] = cells
        return theta[..., :-1]

    def log_volume(self, theta: Array) -> Array:
        return self.spreads.log_volume(self._cells(theta)[1])

    def jacobian(self, theta: Array) -> Jacobian:
        """At a single point."""
        structure, columns = self.structure, self.structure.columns
        mixture, covariances = self.unpack(theta, self.anchor.w)
        own = slice(1 if structure.form.is_tied else None)  # the components with a spread apart
        spread = covariances.jacobian(own)
        if not structure.is_correlated:
            a, b = structure.spread_cells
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

    def local(self, theta: Array, weights: Array) -> tuple[Gaussians, Local]:
        mixture, covariances = self.unpack(theta, weights)
        standardise, log_det = covariances.whitener()
        return mixture, Local(standardise, log_det, standardise @ self.stretch, covariances)

    def _surplus(self, scatter: Array) -> Array:
        """Σ r (z zᵀ - I), which is twice the slope in the standardised covariance."""
        return scatter[..., 1:, 1:] - scatter[..., :1, :1] * self.eye

    def _gradient(self, scatter: Array, local: Local) -> Array:
        """In theta and the log-weights, from each component's Σ r z̃ z̃ᵀ."""
        by_mean = (local.of_mean.mT @ scatter[..., 1:, :1])[..., 0]
        cells = np.concatenate([by_mean, local.covariances.gradient(self._surplus(scatter))], -1)
        gradient = np.zeros((len(scatter), self.size + self.structure.count))
        np.add.at(gradient.T, self.places, cells.transpose(1, 2, 0))
        gradient[:, self.size :] = scatter[..., 0, 0]  # over what the held cells wrote
        return gradient

    def _curvature(self, k: int, scatter: Array, local: Local) -> Array:
        """The part of a component's Hessian that comes from its covariance curving in theta."""
        columns, count = self.structure.columns, len(self.cell_row)
        cells = np.zeros((len(scatter), count, count))
        cells[:, columns:, columns:] = local.covariances.curvature(k, self._surplus(scatter))
        return self._by_coordinate(k, self._by_coordinate(k, cells).mT)

    def _chains(self, local: Local) -> list[Array]:
        """d local / d theta for each component: (batch, 1 + cells, its coordinates)"""
        columns, count = self.structure.columns, len(self.cell_row)
        chains = []
        for k, coordinates in enumerate(self._coordinates):
            cells = np.zeros((len(local.of_mean), count, count))
            cells[:, :columns, :columns] = local.of_mean[:, k]
            cells[:, columns:, columns:] = local.covariances.chain(k)
            chain = np.zeros((len(cells), 1 + count, len(coordinates)))
            chain[:, 0, 0] = 1
            chain[:, 1:, 1:] = self._by_coordinate(k, cells)
            chains.append(chain)
        return chains

    def _by_coordinate(self, k: int, by_cell: Array) -> Array:
        """Along the last axis. Some cells may be held, or read the same coordinate."""
        coordinates = self._coordinates[k][1:]
        if len(coordinates) == len(self.cell_row):
            return by_cell
        return by_cell @ (self.places[k][:, None] == coordinates)

    @cached_property
    def _coordinates(self) -> list[Array]:
        """For each component: its log-weight, and then the coordinates that move it."""
        return [
            np.array([self.size + k, *dict.fromkeys(places[places < self.size])])
            for k, places in enumerate(self.places)
        ]
