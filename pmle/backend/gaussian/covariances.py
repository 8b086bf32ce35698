"""What the coordinates of a mixture need from those of its covariance matrices.

A component has as many cells as its lower triangle, or its diagonal if columns are uncorrelated.
Each cell reads one coordinate of theta. Derivatives arrive in the local coordinates of
`densities.py`, where the standardised covariance is I + E + Eᵀ for a lower triangular E.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from pmle.arrays import Array
from pmle.model.gaussians import GaussianStructure


class Covariances(ABC):
    """At a batch of points. `surplus` is Σ r (z zᵀ - I), for the standardised rows z."""

    cov: Array  # (..., components, columns, columns)

    @abstractmethod
    def whitener(self) -> tuple[Array, Array]:
        """The matrices that standardise the rows, and the logarithms of their determinants."""

    @abstractmethod
    def gradient(self, surplus: Array) -> Array:
        """(batch, components, cells)"""

    @abstractmethod
    def chain(self, k: int) -> Array:
        """d E / d cells for one component: (batch, cells of E, cells)"""

    @abstractmethod
    def curvature(self, k: int, surplus: Array) -> Array:
        """The part of a component's Hessian that comes from its covariance curving in its cells."""

    @abstractmethod
    def jacobian(self, which: slice) -> Array:
        """d reported cells of cov / d cells, for these components at a single point."""


class CovarianceCoordinates(ABC):
    """The cells are 0 at an anchor."""

    factor: Array  # (components, columns, columns): a square root of the anchor's covariance

    def __init__(self, structure: GaussianStructure) -> None:
        self.structure, self.eye = structure, np.eye(structure.columns)
        indices = np.tril_indices if structure.is_correlated else np.diag_indices
        self.row, self.column = indices(structure.columns)
        self.on_diagonal = self.row == self.column
        self.below = self.row[~self.on_diagonal], self.column[~self.on_diagonal]
        shape = structure.count, len(self.row)
        # Cells with the same owner read the same coordinate.
        self.owners = np.arange(shape[0] * shape[1]).reshape(shape)
        self.bounds = np.stack([np.full(shape, -np.inf), np.full(shape, np.inf)])
        self.far = np.full(shape[1], np.inf)  # where a spread is as good as 0 or infinite

    @cached_property
    def readers(self) -> Array:
        """For each cell, how many read its coordinate."""
        return np.bincount(self.owners.ravel())[self.owners]

    @abstractmethod
    def at(self, cells: Array) -> Covariances: ...

    @abstractmethod
    def cells_of(self, cov: Array) -> Array: ...

    @abstractmethod
    def log_volume(self, cells: Array) -> Array:
        """log |d free values / d theta|, up to a constant."""
