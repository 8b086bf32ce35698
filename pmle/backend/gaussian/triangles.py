"""Coordinates for covariances that components share wholly or not at all.

covariance = floor + (A T)(A T)ᵀ, where A Aᵀ is the anchor's covariance and T is lower triangular.

A is turned so that the floor is diagonal in its frame, with the directions that are nearest to it
last. A diagonal cell of T is then r cosh(theta) + sinh(theta), where r² is the share of the
anchor's variance that lies above the floor. With no floor that is exp(theta). On the floor it
passes smoothly through 0, so a maximum there is found and judged like any other.
"""

from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import FAR
from pmle.backend.gaussian.covariances import CovarianceCoordinates, Covariances
from pmle.backend.gaussian.e_step import whitener
from pmle.backend.gaussian.floor import floor_shares
from pmle.model.gaussians import GaussianStructure

NO_EXCESS = 1e-5  # of a spread: a part above the floor that is this small is rounding


class Triangles(CovarianceCoordinates):
    """The cells are those of T."""

    def __init__(self, structure: GaussianStructure, anchor: Array) -> None:
        super().__init__(structure)
        self.factor = np.linalg.cholesky(anchor)
        self.inverse_factor = np.linalg.inv(self.factor)
        self.log_det = np.log(self.factor.diagonal(0, -2, -1)).sum(-1)
        self.floor_shares = np.zeros(anchor.shape[:2])
        self.has_floor = bool(structure.floor.any())
        if self.has_floor:
            self.floor_shares, axes = floor_shares(self.inverse_factor, structure.floor)
            self.factor, self.inverse_factor = self.factor @ axes, axes.mT @ self.inverse_factor
        # r cosh(theta) + sinh(theta) = rising × exp(theta) - falling × exp(-theta)
        self.rising = (1 + np.sqrt(1 - self.floor_shares)) / 2
        self.falling = self.floor_shares / (4 * self.rising)
        with np.errstate(divide="ignore"):
            self._on_floor = np.log(self.falling / self.rising) / 2
            widths = np.sqrt(anchor.diagonal(0, -2, -1))
            self.bounds[..., self.on_diagonal] = np.log(structure.sigma_bounds / widths)
        if self.has_floor:
            self.bounds[0][:, self.on_diagonal] = self._on_floor
        self.far[self.on_diagonal] = FAR
        if structure.form.is_spherical:
            self.owners[:] = self.owners[:, :1]
        if structure.form.is_tied:
            self.owners[:] = self.owners[0]

    def at(self, cells: Array) -> "_Covariances":
        return _Covariances(self, cells)

    def cells_of(self, cov: Array) -> Array:
        triangle = self._triangle(cov)
        diagonal = triangle.diagonal(0, -2, -1)
        logs = np.log((diagonal + np.sqrt(diagonal**2 + self.floor_shares)) / (2 * self.rising))
        cells = triangle[..., self.row, self.column]
        cells[..., self.on_diagonal] = np.where(
            logs < self._on_floor + NO_EXCESS, self._on_floor, logs
        )
        return cells

    def _triangle(self, cov: Array) -> Array:
        if not self.has_floor:
            return self.inverse_factor @ np.linalg.cholesky(cov)
        excess = self.inverse_factor @ (cov - self.structure.floor) @ self.inverse_factor.mT
        variances, axes = np.linalg.eigh(excess)  # on the floor it is singular, so Cholesky fails
        spreads = np.sqrt(
            np.where(variances > NO_EXCESS**2 * self.floor_shares[:, -1:], variances, 0)
        )
        triangle = np.linalg.qr((axes * spreads[..., None, :]).mT, "r").mT
        return triangle * np.where(triangle.diagonal(0, -2, -1) < 0, -1, 1)[..., None, :]

    def log_volume(self, cells: Array) -> Array:
        structure, logs = self.structure, cells[..., self.on_diagonal]
        powers = structure.columns - np.arange(structure.columns)
        if self.has_floor:
            diagonal = self.rising * np.exp(logs) - self.falling * np.exp(-logs)
            logs = powers * np.log(diagonal) + np.log(diagonal**2 + self.floor_shares) / 2
        elif structure.is_correlated:
            logs = (powers + 1) * logs
        return (logs / self.readers[:, self.on_diagonal]).sum((-1, -2))


class _Covariances(Covariances):
    """A change dT changes the standardised covariance by left dT rightᵀ and its transpose."""

    def __init__(self, of: Triangles, cells: Array) -> None:
        self.of = of
        diagonal = np.exp(cells[..., of.on_diagonal])
        if of.has_floor:
            diagonal = of.rising * diagonal - of.falling / diagonal
        self.triangle = np.where(of.eye, diagonal[..., None], 0.0)
        self.triangle[..., of.below[0], of.below[1]] = cells[..., ~of.on_diagonal]
        self.factor = of.factor @ self.triangle
        self.cov = self.factor @ self.factor.mT + of.structure.floor

    @cached_property
    def left(self) -> Array:
        of, triangle = self.of, self.triangle
        if of.structure.is_correlated:
            return whitener(triangle @ triangle.mT + of.floor_shares[..., None] * of.eye, True)
        return of.eye / triangle.diagonal(0, -2, -1)[..., None]

    @cached_property
    def right(self) -> Array:
        return self.left @ self.triangle

    @cached_property
    def slopes(self) -> Array:
        """d cell of T / d its coordinate: (..., components, cells)"""
        of, slopes = self.of, self.triangle.diagonal(0, -2, -1)
        if of.has_floor:
            slopes = np.sqrt(slopes**2 + of.floor_shares)
        return np.where(of.on_diagonal, slopes[..., of.row], 1.0)

    def whitener(self) -> tuple[Array, Array]:
        log_det = np.log(self.left.diagonal(0, -2, -1)).sum(-1) - self.of.log_det
        return self.left @ self.of.inverse_factor, log_det

    def gradient(self, surplus: Array) -> Array:
        return (self.left.mT @ surplus @ self.right)[..., self.of.row, self.of.column] * self.slopes

    def chain(self, k: int) -> Array:
        a, b, left, right = self.of.row, self.of.column, self.left[:, k], self.right[:, k]
        chain = left[:, a[:, None], a] * right[:, b[:, None], b]
        chain += left[:, b[:, None], a] * right[:, a[:, None], b]
        return chain * np.where(a == b, 0.5, 1.0)[:, None] * self.slopes[:, k, None]

    def curvature(self, k: int, surplus: Array) -> Array:
        row, column, slopes = self.of.row, self.of.column, self.slopes[:, k]
        pulled = self.left[:, k].mT @ surplus
        cells = (pulled @ self.left[:, k])[:, row[:, None], row] * (column[:, None] == column)
        cells *= slopes[:, :, None] * slopes[:, None]
        # A diagonal cell of T is its own second derivative.
        diagonal = np.flatnonzero(self.of.on_diagonal)
        by_diagonal = (pulled @ self.right[:, k]) * self.triangle[:, k]
        cells[:, diagonal, diagonal] += by_diagonal.diagonal(0, -2, -1)
        return cells

    def jacobian(self, which: slice) -> Array:
        of, factor = self.of, self.factor[which].copy()
        if of.has_floor:  # a variance that is the floor's has no standard error
            excess = np.linalg.norm(factor, axis=-1) / np.sqrt(self.cov[which].diagonal(0, -2, -1))
            factor[excess < NO_EXCESS] = 0
        (a, b), anchor = of.structure.spread_cells, of.factor[which]
        # d cov[a, b] = anchor's factor[a, row] × factor[b, column], and the same with a, b swapped
        slopes = anchor[:, a][:, :, of.row] * factor[:, b][:, :, of.column]
        slopes += anchor[:, b][:, :, of.row] * factor[:, a][:, :, of.column]
        return slopes * self.slopes[which, None]
