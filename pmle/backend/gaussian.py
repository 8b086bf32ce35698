"""A Gaussian mixture's log-likelihood, score and Hessian, from the sweep.

Derivatives are first taken in each component's local coordinates: its log-weight, and a matrix E
that moves its standardised rows z to (I + E)⁻¹(z - e). With z̃ = (1, z), the score of cell (a, b) of
[e | E] is z[a] z̃[b], less 1 on the diagonal. The chain rule then leads to theta.
"""

from functools import cache, cached_property, partial
from itertools import combinations_with_replacement

import numpy as np

from pmle.arrays import Array
from pmle.backend.chart import Chart
from pmle.backend.likelihood import Sums
from pmle.backend.sweep import Frame, Moments, Sweep, softmax
from pmle.data.rows import BLOCK_FLOATS, Blocks, Rows, Totals, add_up
from pmle.model.gaussian import Gaussians, GaussianSpec
from pmle.parallel.threads import in_threads

_NEGLIGIBLE = 1e-4  # a product of responsibilities, relative to the smaller weight
_FEW_CELLS = 20  # up to here, picking out the rows that matter saves little


class _ByPair(dict[tuple[int, int], Array]):
    """A block of the Hessian for each pair of components that share rows."""

    def __add__(self, other: "_ByPair") -> "_ByPair":
        return _ByPair(
            self | other | {pair: self[pair] + other[pair] for pair in self if pair in other}
        )


class GaussianLikelihood(Chart):
    def __init__(self, model: GaussianSpec, anchor: Gaussians, frame: Frame) -> None:
        super().__init__(model, anchor)
        self.frame = frame
        self._unfactor = np.linalg.inv(self.factor)

    def _sweep(self, theta: Array, direct: bool | None = None) -> tuple[Sweep, Array, Array]:
        """The sweep at theta, with T and its inverse."""
        mixture, triangle = self.unpack(theta)
        diagonal, eye = triangle.diagonal(0, -2, -1), self.eye
        if self.model.is_correlated:  # inverting with a unit diagonal cannot fail
            scaled = triangle / diagonal[..., None]
            inverse = np.linalg.inv(np.where(np.isfinite(scaled), scaled, 0) * (1 - eye) + eye)
            inverse = inverse / diagonal[..., None, :]
        else:
            inverse = eye / diagonal[..., None]
        return (
            Sweep(self.frame, mixture, inverse @ self._unfactor, direct=direct),
            triangle,
            inverse,
        )

    def pointwise(self, theta: Array, rows: Rows) -> Array:
        return softmax(self._sweep(theta)[0].log_joint(rows.y))[2]

    def evaluate(self, theta: Array, blocks: Blocks, order: int) -> Sums:
        # On few rows, preparing the features would cost more than they save.
        is_tiny = isinstance(blocks, Rows) and blocks.y.size * len(theta) * self.model.count < 3000
        sweep, triangle, inverse = self._sweep(theta, is_tiny or None)
        if order < 2:
            moments, missing = sweep.over(blocks), _ByPair()
        else:
            width = len(theta) * 4 * self.model.count
            missing, *totals = blocks.sum(partial(self._block, sweep), width)
            moments = sweep.moments(tuple(totals))
        if not order:
            return Sums(moments.value, np.empty(0), np.empty(0))
        scatter = _whitened_scatter(sweep, moments)
        pulls = self._pulls(sweep, inverse)
        gradient = self._gradient(theta, scatter, pulls, self.cell_slopes(triangle))
        if order < 2:
            return Sums(moments.value, gradient, np.empty(0))
        hessian = np.zeros((len(theta), self.size, self.size))
        chains = self._chains(theta, pulls, self.cell_slopes(triangle))
        complete = _ByPair({(k, k): self._complete(scatter[:, k]) for k in range(self.model.count)})
        local = complete + missing
        chained = (map if self.size < 1000 else in_threads)(
            lambda pair: chains[pair[0]].mT @ local[pair] @ chains[pair[1]], list(local)
        )
        for (j, k), block in zip(local, chained):
            hessian[:, self._owned[j][0][:, None], self._owned[k][0]] += block
            if j != k:
                hessian[:, self._owned[k][0][:, None], self._owned[j][0]] += block.mT
        logits = slice(self.weights.size)
        hessian[:, logits, logits] += self.weights.curvature(theta, moments.size)
        logs = np.setdiff1d(self.places[:, self.on_diagonal], self.size)
        hessian[:, logs, logs] += gradient[:, logs]  # the bend of T's diagonal in its logarithm
        return Sums(moments.value, gradient, hessian)

    def _pulls(self, sweep: Sweep, inverse: Array) -> tuple[Array, Array]:
        """d e / d a, and d E / d T for each column of T."""
        return sweep.whitener @ self.stretch, inverse

    def _gradient(
        self, theta: Array, scatter: Array, pulls: tuple[Array, Array], slopes: Array
    ) -> Array:
        size = scatter[..., 0, 0]
        spread = scatter[..., 1:, 1:] - size[..., None, None] * self.eye
        grid = np.concatenate([pulls[0].mT @ scatter[..., 1:, :1], pulls[1].mT @ spread], -1)
        gradient = np.zeros((len(theta), self.size + 1))
        cells = grid[..., self.cell_row, self.cell_column] * slopes
        np.add.at(gradient.T, self.places, cells.transpose(1, 2, 0))
        gradient[:, : self.weights.size] = (size[:, None] @ self.weights.log_jacobian(theta))[:, 0]
        return gradient[:, :-1]

    @cached_property
    def _owned(self) -> list[tuple[Array, Array]]:
        """For each component: the coordinates that move it, and which of them each cell reads."""
        owned = []
        for places in self.places:
            own = np.array(list(dict.fromkeys(places[places < self.size])), int)
            owned.append((np.r_[np.arange(self.weights.size), own], places[:, None] == own))
        return owned

    def _chains(self, theta: Array, pulls: tuple[Array, Array], slopes: Array) -> list[Array]:
        """d local / d theta for each component: (batch, 1 + cells, its coordinates)"""
        row, column = self.cell_row, self.cell_column
        by_logits = self.weights.log_jacobian(theta)
        chains = []
        for k, (coordinates, reads) in enumerate(self._owned):
            of_mean, of_spread = (pull[:, k][:, row[:, None], row] for pull in pulls)
            cells = np.where(column == 0, of_mean, of_spread) * (column[:, None] == column)
            chain = np.zeros((len(theta), 1 + len(row), len(coordinates)))
            chain[:, 0, : self.weights.size] = by_logits[:, k]
            cells *= slopes[:, k, None]
            whole = reads.shape[0] == reads.shape[1]
            chain[:, 1:, self.weights.size :] = cells if whole else cells @ reads
            chains.append(chain)
        return chains

    def _complete(self, scatter: Array) -> Array:
        """A component's Hessian if its rows were known, in local coordinates."""
        row, column = self.cell_row + 1, self.cell_column
        twice = (column[:, None] == row) * scatter[:, row[:, None], column]
        cells = -(row[:, None] == row).astype(float) * scatter[:, column[:, None], column]
        cells += np.diag(self.on_diagonal) * scatter[:, :1, :1] - twice - twice.mT
        return np.pad(cells, ((0, 0), (1, 0), (1, 0)))

    def _local_scores(self, sweep: Sweep, k: int, y: Array) -> Array:
        """(batch, 1 + cells, rows)"""
        z = sweep.whiten(y - sweep.mean[:, k, :, None], k)
        columns = z.shape[1]
        scores = np.empty((len(z), 1 + len(self.cell_row), z.shape[2]))
        scores[:, 0] = 1
        scores[:, 1 : 1 + columns] = z
        start = 1 + columns
        if not self.model.is_correlated:
            np.subtract(z * z, 1, out=scores[:, start:])
        for a in range(columns) if self.model.is_correlated else ():
            np.multiply(z[:, a : a + 1], z[:, : a + 1], out=scores[:, start : start + a + 1])
            start += a + 1
            scores[:, start - 1] -= 1
        return scores

    def _block(self, sweep: Sweep, rows: Rows) -> Totals:
        """The information lost by not knowing each row's component, and then the sweep's sums."""
        parts = [sweep.block(rows.take(which)) for which in rows.slices(sweep.width)]
        shares = np.concatenate([odds / total[:, None] for _, odds, total in parts], -1)
        y, weights, least = rows.y, rows.weights, _NEGLIGIBLE * sweep.weights
        doubtful = np.flatnonzero((shares.max(1) < 1 - least.min()).any(0))
        if len(doubtful) < len(rows) / 2:
            y, weights, shares = (array.take(doubtful, -1) for array in (y, weights, shares))
        on_all_rows = cache(lambda k: self._local_scores(sweep, k, y))
        cells, missing = 1 + len(self.cell_row), _ByPair()
        for j, k in combinations_with_replacement(range(self.model.count), 2):
            covariance = shares[:, j] * ((j == k) - shares[:, k])
            matter = np.flatnonzero((np.abs(covariance) > least[:, [j, k]].min()).any(0))
            covariance *= weights
            if cells < _FEW_CELLS and 3 * len(matter) > y.shape[-1]:
                missing[j, k] = (on_all_rows(j) * covariance[:, None]) @ on_all_rows(k).mT
                continue
            size = max(BLOCK_FLOATS // (len(shares) * cells), 16)
            for start in range(0, len(matter), size):
                which = matter[start : start + size]
                own, root = y.take(which, -1), np.sqrt(np.abs(covariance.take(which, -1)))[:, None]
                left = self._local_scores(sweep, j, own) * root
                right = left if j == k else self._local_scores(sweep, k, own) * -root
                missing[j, k] = missing.get((j, k), 0) + left @ right.mT
        return missing, *add_up(totals for totals, _, _ in parts)

    def scores(self, theta: Array, rows: Rows) -> Array:
        sweep, triangle, inverse = self._sweep(theta[None])
        odds, total, _ = softmax(sweep.log_joint(rows.y))
        chains = self._chains(theta[None], self._pulls(sweep, inverse), self.cell_slopes(triangle))
        scores = np.zeros((self.size, len(rows)))
        for k, (coordinates, _) in enumerate(self._owned):
            local = self._local_scores(sweep, k, rows.y)[0] * (odds[0, k] / total[0])
            scores[coordinates] += chains[k][0].T @ local
        return scores


def _whitened_scatter(sweep: Sweep, moments: Moments) -> Array:
    """Σ r z̃ z̃ᵀ: (batch, components, 1 + columns, 1 + columns)"""
    columns = moments.first.shape[-1]
    scatter = np.empty((*moments.size.shape, columns + 1, columns + 1))
    scatter[..., 0, 0] = moments.size
    scatter[..., 0, 1:] = scatter[..., 1:, 0] = (sweep.whitener @ moments.first[..., None])[..., 0]
    scatter[..., 1:, 1:] = sweep.whitener @ moments.second @ sweep.whitener.mT
    return scatter
