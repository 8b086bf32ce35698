"""One normal component's derivatives in its local coordinates.

These are its log-weight, and e and a lower triangular E, which give its standardised rows z the
mean e and the covariance I + E + Eᵀ. With z̃ = (1, z), the score of cell (a, b) of [e | E] is
z[a] z̃[b], less 1 on the diagonal. Where a row has gaps, its score is the mean of that over them,
and its Hessian gains the score's variance over them (Louis, 1982).
"""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.gaps import Completed
from pmle.data.rows import BLOCK_FLOATS

_LEAST_CHUNK = 256  # rows


@dataclass(frozen=True)
class LocalNormal:
    """Each array of derivatives runs over the log-weight, and then over the cells."""

    mean: Array  # (batch, 1, columns)
    whitener: Array  # (batch, 1, columns, columns)
    correlated: bool
    row: Array  # of each cell, as an index of z̃
    column: Array

    def completed(self, y: Array) -> Completed:
        return Completed(y, self.mean, self.whitener, self.correlated)

    def scores(self, y: Array, which: Array | slice = slice(None)) -> Array:
        """(batch, 1 + cells, rows)"""
        completed = self.completed(y[..., which] if isinstance(which, slice) else y.take(which, -1))
        z = completed.standardised()[:, 0]
        columns = z.shape[1]
        scores = np.empty((len(z), 1 + len(self.row), z.shape[2]))
        scores[:, 0] = 1
        scores[:, 1 : 1 + columns] = z
        start = 1 + columns
        if not self.correlated:
            np.subtract(z * z, ~completed.empty, out=scores[:, start:])
            return scores
        for a in range(columns):
            np.multiply(z[:, a : a + 1], z[:, : a + 1], out=scores[:, start : start + a + 1])
            start += a + 1
            scores[:, start - 1] -= 1
        for patterns, cov in completed.patterns:
            unseen = completed.unseen(patterns, cov)[:, 0]
            cells = unseen[..., self.row[columns:] - 1, self.column[columns:] - 1]
            scores[:, 1 + columns :, patterns.rows] += cells[:, patterns.of_rows].mT
        return scores

    def gradient(self, scatter: Array) -> Array:
        """From Σ r z̃ z̃ᵀ: (batch, cells)"""
        return scatter[:, self.row, self.column] - (self.row == self.column) * scatter[:, :1, 0]

    def complete_hessian(self, scatter: Array) -> Array:
        """The Hessian if its rows, and all their cells, were known."""
        row, column = self.row, self.column
        size, by_rows = scatter[:, :1, :1], scatter[:, row[:, None], row]
        twice = (column[:, None] == row) * scatter[:, row[:, None], column]
        cells = -(row[:, None] == row).astype(float) * scatter[:, column[:, None], column]
        cells += np.diag(row == column) * size - twice - twice.mT
        same_column = (column[:, None] == column) & (column > 0)
        cells -= same_column * (by_rows - (row[:, None] == row) * size)
        return _padded(cells)

    def information_in_gaps(self, y: Array, shares: Array, matter: Array | bool = True) -> Array:
        """The variance of the score over the gaps, summed with weights (batch, rows).

        If z̃ has the conditional mean m and covariance Q, and S = m mᵀ + Q / 2, then by Isserlis'
        theorem cells (a, b) and (c, d) covary by Q[a, c] S[b, d] and its three permutations.
        """
        empty = np.isnan(y[0])
        if not self.correlated:
            unseen = shares @ empty.T
            return _padded(np.concatenate([unseen, 2 * unseen], 1)[:, None] * np.eye(len(self.row)))
        first, second = np.triu_indices(len(empty) + 1)
        products = np.zeros((len(self.mean), len(first), len(first)))
        incomplete = np.flatnonzero(empty.any(0) & matter)
        chunk = max(BLOCK_FLOATS // (len(products) * len(first)), _LEAST_CHUNK)
        for start in range(0, len(incomplete), chunk):
            which = incomplete[start : start + chunk]
            completed = self.completed(y.take(which, -1))
            m = np.insert(completed.standardised()[:, 0], 0, 1.0, axis=1)
            for patterns, cov in completed.patterns:
                own = m.take(patterns.rows, -1)
                weighted = own * shares[:, None, which[patterns.rows]]
                squares = patterns.sum(weighted[:, first] * own[:, second]).mT
                q = _padded(completed.unseen(patterns, cov)[:, 0])[..., first, second]
                products += q.mT @ (squares + squares[..., :1] * q / 2)
        pair = np.empty((len(empty) + 1, len(empty) + 1), int)
        pair[first, second] = pair[second, first] = range(len(first))
        orders = (self.row, self.column), (self.column, self.row)
        cells = [
            products[:, pair[a[:, None], c], pair[b[:, None], d]]
            for a, b in orders
            for c, d in orders
        ]
        return _padded(np.sum(cells, 0))


def whitened_scatter(whitener: Array, size: Array, first: Array, second: Array) -> Array:
    """Σ r z̃ z̃ᵀ, from moments about the means: (batch, components, 1 + columns, 1 + columns)"""
    scatter = _padded(whitener @ second @ whitener.mT)
    scatter[..., 0, 0] = size
    scatter[..., 0, 1:] = scatter[..., 1:, 0] = (whitener @ first[..., None])[..., 0]
    return scatter


def _padded(matrices: Array) -> Array:
    """With a first row and column of zeros."""
    padded = np.zeros((*matrices.shape[:-2], matrices.shape[-2] + 1, matrices.shape[-1] + 1))
    padded[..., 1:, 1:] = matrices
    return padded
