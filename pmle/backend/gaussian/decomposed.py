"""Coordinates for covariances that share a volume, a shape or an orientation, but not all three.

covariance = F Fᵀ, with F = the anchor's frame @ M @ diag(exp s). The mean of s is the volume, and
its contrasts are the shape. Where the form has axes, the frame holds them, and M is the rotation
(I - X / 2)⁻¹ (I + X / 2) for a skew X (Cayley, 1846). Otherwise the frame and M = I + X are unit
lower triangular.
"""

from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import FAR
from pmle.backend.gaussian.covariances import CovarianceCoordinates, Covariances
from pmle.backend.gaussian.floor import is_on_floor
from pmle.backend.gaussian.m_step import common_axes, principal_axes, squares_along
from pmle.model.covariance import CovarianceForm
from pmle.model.gaussians import GaussianStructure

_HELD_WIDTH = 1e-12  # of the bounds that hold a coordinate; a box needs some width


def decompose(form: CovarianceForm, cov: Array) -> tuple[Array, Array]:
    """The frames, and the logarithms of the spreads along them."""
    if not form.has_axes:
        factor = np.linalg.cholesky(cov)
        spreads = factor.diagonal(0, -2, -1)
        return factor / spreads[..., None, :], np.log(spreads)
    axes = common_axes(cov) if form.code[2] == "E" else principal_axes(cov)[1]
    return np.broadcast_to(axes, cov.shape), np.log(squares_along(axes, cov)) / 2


class Decomposed(CovarianceCoordinates):
    """The diagonal cells are the volume and then the shape. Those below it are X."""

    def __init__(self, structure: GaussianStructure, anchor: Array) -> None:
        from scipy.linalg import helmert

        super().__init__(structure)
        form, columns = structure.form, structure.columns
        self.has_axes = form.has_axes
        self.design = np.column_stack([np.ones(columns), helmert(columns).T])  # d s / d cells
        aspects = np.where(self.on_diagonal, self.row > 0, 2)
        is_shared = np.array([letter == "E" for letter in form.code])[aspects]
        self.owners[:, is_shared] = self.owners[0, is_shared]
        self.frame, logs = decompose(form, anchor)
        parts = logs @ np.linalg.inv(self.design).T
        self.logs = np.where(is_shared[self.on_diagonal], parts.mean(0), parts) @ self.design.T
        # A unit of X changes the standardised covariance by about 1 at most.
        gaps = self.logs[:, self.below[0]] - self.logs[:, self.below[1]]
        self.units = np.exp(-np.abs(gaps) if self.has_axes else gaps)
        if form.code[2] == "E":
            self.frame, self.units = self.frame[:1], self.units.min(0, keepdims=True)
        self.inverse_frame = np.linalg.inv(self.frame)
        self.factor = self.frame * np.exp(self.logs)[:, None]
        self.far[self.on_diagonal] = FAR
        # The floor is no box in these coordinates, so covariances that reach it are held.
        if structure.has_floor and is_on_floor(anchor, structure.floor).any():
            self.bounds[0], self.bounds[1] = 0.0, _HELD_WIDTH

    def at(self, cells: Array) -> "_Covariances":
        return _Covariances(self, cells)

    def cells_of(self, cov: Array) -> Array:
        frame, logs = decompose(self.structure.form, cov)
        change = self.inverse_frame @ frame
        if self.has_axes:
            change = -4 * np.linalg.inv(self.eye + change * _signs(change)[..., None, :])
        cells = np.empty((*logs.shape[:-1], len(self.row)))
        cells[..., self.on_diagonal] = (logs - self.logs) @ np.linalg.inv(self.design).T
        cells[..., ~self.on_diagonal] = change[..., self.below[0], self.below[1]] / self.units
        return cells

    def log_volume(self, cells: Array) -> Array:
        """Against uniform axes or correlations, and the logarithms of volumes and spreads."""
        columns = self.structure.columns
        if not self.structure.is_correlated:
            return np.zeros(cells.shape[:-2])
        at = self.at(cells)
        if self.has_axes:
            logs = (columns - 1) * np.linalg.slogdet(at.halfway)[1]
        else:
            logs = np.log(at.spreads) @ (2.0 * (columns - np.arange(columns)))
            logs -= (columns + 1) / 2 * np.log(at.cov.diagonal(0, -2, -1)).sum(-1)
        return logs[..., 0] if self.structure.form.code[2] == "E" else logs.sum(-1)


def _signs(turn: Array) -> Array:
    """An axis has two directions. These keep I + turn far from singular (O'Dorney, 2014)."""
    work, signs = turn.copy(), np.empty(turn.shape[:-1])
    for j in range(turn.shape[-1]):
        signs[..., j] = np.where(work[..., j, j] < 0, -1, 1)
        pivot = work[..., j, j] + signs[..., j]
        work -= work[..., :, j, None] * work[..., j, None, :] / pivot[..., None, None]
    return signs


class _Covariances(Covariances):
    """F⁻¹ dF is left dX rightᵀ for a change of X, and diag(ds) for a change of s."""

    def __init__(self, of: Decomposed, cells: Array) -> None:
        self.of = of
        self.spreads = np.exp(of.logs + cells[..., of.on_diagonal] @ of.design.T)
        self.x = np.zeros((*cells.shape[:-2], len(of.frame), *of.eye.shape))
        self.x[..., *of.below] = cells[..., : len(of.frame), ~of.on_diagonal] * of.units
        self.change = of.eye + self.x
        if of.has_axes:
            self.x = self.x - self.x.mT
            self.halfway = np.linalg.inv(of.eye - np.nan_to_num(self.x) / 2)
            self.change = 2 * self.halfway - of.eye
        self.factor = (of.frame @ self.change) * self.spreads[..., None, :]
        self.cov = self.factor @ self.factor.mT

    @cached_property
    def _undone(self) -> Array:
        """(M diag(exp s))⁻¹"""
        inverse = self.change.mT if self.of.has_axes else np.linalg.inv(self.change)
        return inverse / self.spreads[..., None]

    @cached_property
    def _sides(self) -> tuple[Array, Array]:
        if not self.of.has_axes:
            return self._undone, self.of.eye * self.spreads[..., None]
        return self.halfway.mT / self.spreads[..., None], self.halfway.mT * self.spreads[..., None]

    def _moves(self, k: int) -> Array:
        """F⁻¹ dF for each cell of X: (..., cells, columns, columns)"""
        (i, j), (left, right) = self.of.below, (side[..., k, :, :].mT for side in self._sides)
        moves = left[..., i, :, None] * right[..., j, None, :]
        if self.of.has_axes:
            moves -= left[..., j, :, None] * right[..., i, None, :]
        return moves * self.of.units[k % len(self.of.units), :, None, None]

    def whitener(self) -> tuple[Array, Array]:
        return self._undone @ self.of.inverse_frame, -np.log(self.spreads).sum(-1)

    def gradient(self, surplus: Array) -> Array:
        of, (left, right) = self.of, self._sides
        by_x = left.mT @ surplus @ right
        cells = np.empty((*surplus.shape[:-2], len(of.row)))
        cells[..., of.on_diagonal] = surplus.diagonal(0, -2, -1) @ of.design
        cells[..., ~of.on_diagonal] = (by_x - of.has_axes * by_x.mT)[..., *of.below] * of.units
        return cells

    def chain(self, k: int) -> Array:
        of, moves = self.of, self._moves(k)
        chain = np.zeros((len(moves), len(of.row), len(of.row)))
        chain[:, *np.ix_(of.on_diagonal, of.on_diagonal)] = of.design
        both = moves[..., of.row, of.column] + moves[..., of.column, of.row]
        chain[..., ~of.on_diagonal] = (both * np.where(of.on_diagonal, 0.5, 1.0)).mT
        return chain

    def curvature(self, k: int, surplus: Array) -> Array:
        """tr(surplus F⁻¹ d²F) + tr((F⁻¹ dF)ᵀ surplus F⁻¹ dF)"""
        of, moves = self.of, self._moves(k)
        of_s, of_x = of.on_diagonal, ~of.on_diagonal
        pulled = surplus[:, None] @ moves
        flat = (*moves.shape[:2], of.eye.size)
        by_x = pulled.reshape(flat) @ moves.reshape(flat).mT
        if of.has_axes:
            spreads = self.spreads[:, k]
            between = (of.eye + self.x[:, k % len(of.frame)] / 2) * spreads[:, None]
            between /= spreads[..., None]
            second = (pulled @ between[:, None]).reshape(flat) @ moves.mT.reshape(flat).mT
            by_x += (second + second.mT) / 2
        mixed = 2 * pulled.diagonal(0, -2, -1) @ of.design
        cells = np.empty((len(moves), len(of.row), len(of.row)))
        by_s = of.design.T * surplus.diagonal(0, -2, -1)[:, None]
        cells[:, *np.ix_(of_s, of_s)] = 2 * by_s @ of.design
        cells[:, *np.ix_(of_x, of_x)] = by_x
        cells[:, *np.ix_(of_x, of_s)], cells[:, *np.ix_(of_s, of_x)] = mixed, mixed.mT
        return cells

    def jacobian(self, which: slice) -> Array:
        of, (a, b) = self.of, self.of.structure.spread_cells
        slopes = np.empty((len(self.factor), len(a), len(of.row)))
        for k, factor in enumerate(self.factor):
            slopes[k][:, of.on_diagonal] = 2 * (factor[a] * factor[b]) @ of.design
            moved = factor @ self._moves(k) @ factor.T
            slopes[k][:, ~of.on_diagonal] = (moved[:, a, b] + moved[:, b, a]).T
        return slopes[which]
