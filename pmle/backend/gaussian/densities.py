"""The log-likelihood, score and Hessian of normal components, from the fused E-step.

Derivatives are first taken in each component's local coordinates: its log-weight, and e and a lower
triangular E, which give its standardised rows z the mean e and the covariance I + E + Eᵀ. With
z̃ = (1, z), the score of cell (a, b) of [e | E] is z[a] z̃[b], less 1 on the diagonal. The chain rule
of `coordinates.py` then leads to theta.
"""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Densities, Sums
from pmle.backend.gaussian import starts
from pmle.backend.gaussian.coordinates import GaussianCoordinates, Local
from pmle.backend.gaussian.e_step import EStep, Features, Moments
from pmle.backend.gaussian.em import GaussianEM
from pmle.backend.mixtures import ByPair, missing_information, softmax
from pmle.data.rows import Blocks, Rows, Totals, add_up
from pmle.errors import Finding
from pmle.model import Model
from pmle.model.gaussians import Gaussians, GaussianStructure
from pmle.parallel.threads import in_threads

_NEGLIGIBLE = 1e-4  # a product of responsibilities, relative to the smaller weight
_FEATURES_PER_SOFTMAX = 60  # as many as cost what one component's softmax does (measured)
_DIRECT_UP_TO = 10_000  # cells × components; below it, setting up features costs more (measured)
_THREADED_FROM = 1000  # coordinates


class GaussianDensities(GaussianCoordinates, Densities):
    em: GaussianEM

    def __init__(self, em: GaussianEM, anchor: Gaussians) -> None:
        super().__init__(em.structure, anchor)
        self.em = em
        self.exact_em = em.exact_on_floor() if em.structure.form.is_partly_tied else None
        self.cost = em.structure.count * (1 + em.features.count / _FEATURES_PER_SOFTMAX)

    @classmethod
    def for_rows(cls, model: Model, rows: Rows) -> "GaussianDensities":
        structure = GaussianStructure(model)
        em = GaussianEM(structure, Features.of(structure, rows))
        return cls(em, starts.pooled(em))

    def near(self, values: Array) -> "GaussianDensities":
        return GaussianDensities(self.em, self.structure.from_values(values))

    def _e_step(
        self, theta: Array, log_weights: Array, direct: bool | None = None
    ) -> tuple[EStep, Local]:
        mixture, local = self.local(theta, np.exp(log_weights))
        features, standardise = self.em.features, local.standardise
        return EStep(features, mixture, standardise, direct=direct, log_det=local.log_det), local

    def log_joint(self, theta: Array, log_weights: Array, rows: Rows) -> Array:
        return self._e_step(theta, log_weights, True)[0].log_joint_by_block(rows)

    def sums(self, theta: Array, log_weights: Array, blocks: Blocks, order: int) -> Sums:
        is_tiny = isinstance(blocks, Rows) and log_weights.size * blocks.y.size < _DIRECT_UP_TO
        e_step, local = self._e_step(theta, log_weights, is_tiny or None)
        if order < 2:
            moments = e_step.over(blocks)
        else:
            width = len(theta) * 4 * self.structure.count
            missing, *totals = blocks.sum(partial(self._block, e_step), width)
            moments = e_step.moments(tuple(totals))
        gradient, hessian = np.empty((len(theta), 0)), np.empty((len(theta), 0, 0))
        if order:
            scatter = _whitened_scatter(e_step, moments)
            gradient = self._gradient(scatter, local)
        if order == 2:
            hessian = self._hessian(scatter, missing, local)
        return Sums(moments.value, gradient, hessian)

    def _hessian(self, scatter: Array, missing: ByPair, local: Local) -> Array:
        count, chains = self.structure.count, self._chains(local)
        blocks = ByPair({(k, k): self._complete(scatter[:, k]) for k in range(count)}) + missing

        def chained(pair: tuple[int, int]) -> Array:
            j, k = pair
            block = chains[j].mT @ blocks[pair] @ chains[k]
            if j == k:
                block[:, 1:, 1:] += self._curvature(k, scatter[:, k], local)
            return block

        each = map if self.size < _THREADED_FROM else in_threads
        hessian = np.zeros((len(scatter), self.size + count, self.size + count))
        ByPair(zip(blocks, each(chained, list(blocks)))).add_to(hessian, self._coordinates)
        return hessian

    def _complete(self, scatter: Array) -> Array:
        """A component's Hessian if its rows were known, in local coordinates."""
        row, column = self.cell_row + 1, self.cell_column
        size, by_rows = scatter[:, :1, :1], scatter[:, row[:, None], row]
        twice = (column[:, None] == row) * scatter[:, row[:, None], column]
        cells = -(row[:, None] == row).astype(float) * scatter[:, column[:, None], column]
        cells += np.diag(self.on_diagonal) * size - twice - twice.mT
        same_column = (column[:, None] == column) & (column > 0)
        cells -= same_column * (by_rows - (row[:, None] == row) * size)
        block = np.zeros((len(cells), 1 + len(row), 1 + len(row)))
        block[:, 1:, 1:] = cells
        return block

    def _local_scores(self, e_step: EStep, y: Array, k: int, which: Array | slice) -> Array:
        """(batch, 1 + cells, rows)"""
        y = y[..., which] if isinstance(which, slice) else y.take(which, -1)
        z = e_step.whiten(y - e_step.mean[:, k, :, None], k)
        columns = z.shape[1]
        scores = np.empty((len(z), 1 + len(self.cell_row), z.shape[2]))
        scores[:, 0] = 1
        scores[:, 1 : 1 + columns] = z
        start = 1 + columns
        if not self.structure.is_correlated:
            np.subtract(z * z, 1, out=scores[:, start:])
            return scores
        for a in range(columns):
            np.multiply(z[:, a : a + 1], z[:, : a + 1], out=scores[:, start : start + a + 1])
            start += a + 1
            scores[:, start - 1] -= 1
        return scores

    def _block(self, e_step: EStep, rows: Rows) -> Totals:
        """The missing information, and then the E-step's sums."""
        parts = [e_step.block(rows.take(which)) for which in rows.slices(e_step.width)]
        shares = np.concatenate([odds / total[:, None] for _, odds, total in parts], -1)
        scores = partial(self._local_scores, e_step, rows.y)
        negligible = _NEGLIGIBLE * e_step.weights.min(0)
        width = 1 + len(self.cell_row)
        missing = missing_information(shares, rows.weights, scores, negligible, width)
        return missing, *add_up(totals for totals, _, _ in parts)

    def scores(self, theta: Array, log_weights: Array, rows: Rows) -> Array:
        e_step, local = self._e_step(theta, log_weights)
        odds, total, _ = softmax(e_step.log_joint(rows.y))
        scores = np.zeros((len(theta), self.size + self.structure.count, len(rows)))
        for k, chain in enumerate(self._chains(local)):
            own = self._local_scores(e_step, rows.y, k, slice(None))
            scores[:, self._coordinates[k]] += chain.mT @ (own * (odds[:, k] / total)[:, None])
        return scores

    def starting_values(self, members: Array, rows: Rows, match_held: bool) -> Array:
        return self.structure.to_values(starts.from_members(self.em, members, rows, match_held))

    def clustering_space(self, rows: Rows) -> Array:
        return rows.y[0]

    def is_collapsed(self, values: Array) -> Array:
        return ~self.em.is_sound(self.structure.from_values(values))

    def cause_of_collapse(self, rows: Rows) -> Finding | None:
        return starts.degenerate_column(self.structure, rows)


def _whitened_scatter(e_step: EStep, moments: Moments) -> Array:
    """Σ r z̃ z̃ᵀ: (batch, components, 1 + columns, 1 + columns)"""
    columns, standardise = moments.first.shape[-1], e_step.whitener
    scatter = np.empty((*moments.size.shape, columns + 1, columns + 1))
    scatter[..., 0, 0] = moments.size
    scatter[..., 0, 1:] = scatter[..., 1:, 0] = (standardise @ moments.first[..., None])[..., 0]
    scatter[..., 1:, 1:] = standardise @ moments.second @ standardise.mT
    return scatter
