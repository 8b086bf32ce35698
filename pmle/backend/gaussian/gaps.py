"""The empty cells of rows under normal components, given the cells that were seen.

With the precision matrix Λ, a row's gaps have the covariance (Λ[gaps, gaps])⁻¹. That block is
small, and is inverted once for each pattern of gaps (Little and Rubin, 2019, chapter 11).
"""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array

_LOG_2PI = float(np.log(2 * np.pi))


class Patterns(NamedTuple):
    """The rows that lack a given number of cells, in the order of their patterns."""

    rows: Array
    columns: Array  # (gaps, patterns)
    of_rows: Array  # each row's pattern
    firsts: Array  # where each pattern begins among `rows`

    def sum(self, by_row: Array) -> Array:
        """(..., rows) -> (..., patterns)"""
        return np.add.reduceat(by_row, self.firsts, -1)


def patterns_of(empty: Array) -> list[Patterns]:
    """`empty` is (columns, rows), with at least one gap."""
    counts = empty.sum(0)
    rows = np.flatnonzero(counts)
    rows = rows[np.lexsort([*np.packbits(empty[:, rows], 0), counts[rows]])]
    found = []
    for own in np.split(rows, np.flatnonzero(np.diff(counts[rows])) + 1):
        columns = np.nonzero(empty[:, own].T)[1].reshape(len(own), -1).T
        is_first = np.ones(len(own), bool)
        is_first[1:] = (columns[:, 1:] != columns[:, :-1]).any(0)
        firsts = np.flatnonzero(is_first)
        found.append(Patterns(own, columns[:, firsts], np.cumsum(is_first) - 1, firsts))
    return found


def _inverse(matrices: Array) -> tuple[Array, Array]:
    """Sweeps (..., size, size, patterns) in place. Gives inverses and their log-determinants."""
    log_det = np.zeros((*matrices.shape[:-3], matrices.shape[-1]))
    for j in range(matrices.shape[-2]):
        reciprocal = 1 / matrices[..., j, j, :]
        row = matrices[..., j, :, :] * reciprocal[..., None, :]
        matrices -= matrices[..., j, None, :] * row[..., None, :, :]
        matrices[..., j, :, :] = matrices[..., j, :] = row
        matrices[..., j, j, :] = -reciprocal
        log_det += np.log(reciprocal)
    return -matrices, log_det


class Completed:
    """Rows about each component's mean, with every gap at its conditional mean.

    `y` is (batch, columns, rows), and has the same gaps throughout the batch. `whitener` is
    (batch, components, columns, columns).
    """

    def __init__(self, y: Array, mean: Array, whitener: Array, correlated: bool) -> None:
        self.whitener, self.correlated = whitener, correlated
        self.centred = y[:, None] - mean[..., None]  # (batch, components, columns, rows)
        self.empty = np.isnan(y[0])
        self.has_gaps = bool(self.empty.any())
        # The log-density of the seen cells, less that of the completed row.
        self.log_ratio: Array | float = 0.0
        # With each the covariances of its gaps: (batch, components, gaps, gaps, patterns)
        self.patterns: list[tuple[Patterns, Array]] = []
        if not self.has_gaps:
            return
        np.copyto(self.centred, 0, where=self.empty)
        if correlated:
            self._regress()
        else:
            log_peaks = np.log(whitener.diagonal(0, -2, -1)) - _LOG_2PI / 2
            self.log_ratio = -log_peaks @ self.empty

    def _regress(self) -> None:
        *leading, size, count = self.centred.shape
        precision = self.whitener.mT @ self.whitener
        pull = (precision @ self.centred).reshape(*leading, -1)
        precision, cells = precision.reshape(*leading, -1), self.centred.reshape(pull.shape)
        log_ratio = np.zeros((*leading, count))
        for patterns in patterns_of(self.empty):
            columns, of_rows = patterns.columns, patterns.of_rows
            cov, log_det = _inverse(precision.take(columns[:, None] * size + columns, -1))
            gaps = columns[:, of_rows] * count + patterns.rows
            cells[..., gaps] = -sum(
                cov[..., j, :, :].take(of_rows, -1) * pull.take(gap, -1)[..., None, :]
                for j, gap in enumerate(gaps)
            )
            log_ratio[..., patterns.rows] = (log_det + len(columns) * _LOG_2PI)[..., of_rows] / 2
            self.patterns.append((patterns, cov))
        self.centred, self.log_ratio = cells.reshape(self.centred.shape), log_ratio

    def standardised(self) -> Array:
        """(batch, components, columns, rows)"""
        if self.correlated:
            return self.whitener @ self.centred
        return self.whitener.diagonal(0, -2, -1)[..., None] * self.centred

    def moments(self, shares: Array) -> tuple[Array, Array, Array]:
        """The expected sums of 1, x and x xᵀ, with weights (batch, components, rows)."""
        weighted = self.centred * shares[:, :, None]
        second = weighted @ self.centred.mT
        if self.has_gaps:
            second += self.scatter_in_gaps(shares)
        return shares.sum(-1), weighted.sum(-1), second

    def scatter_in_gaps(self, shares: Array) -> Array:
        """The weighted sum of the rows' conditional covariances."""
        size = len(self.empty)
        second = np.zeros((*self.centred.shape[:-1], size))
        if not self.correlated:
            variances = (shares @ self.empty.T) / self.whitener.diagonal(0, -2, -1) ** 2
            second[..., range(size), range(size)] += variances
        for patterns, cov in self.patterns:
            terms = cov * patterns.sum(shares.take(patterns.rows, -1))[:, :, None, None]
            cells = patterns.columns[:, None] * size + patterns.columns
            places = np.arange(0, second.size, size**2)[:, None] + cells.ravel()
            second += np.bincount(places.ravel(), terms.ravel(), second.size).reshape(second.shape)
        return second

    def of_column(self, column: int) -> Array:
        """Its conditional means and variances, if correlated: (2, batch, components, rows)"""
        shifts = self.centred[:, :, column]
        variances = np.zeros(shifts.shape)
        for patterns, cov in self.patterns:
            own = np.einsum("bkiip,ip->bkp", cov, patterns.columns == column)
            variances[..., patterns.rows] = own[..., patterns.of_rows]
        return np.stack([shifts, variances])

    def unseen(self, patterns: Patterns, cov: Array) -> Array:
        """The standardised rows' conditional covariance: (batch, components, patterns, ·, ·)"""
        loadings = np.moveaxis(self.whitener[..., patterns.columns], -1, 2)
        return loadings @ np.moveaxis(cov, -1, 2) @ loadings.mT
