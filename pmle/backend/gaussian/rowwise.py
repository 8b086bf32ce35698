"""Normal components one at a time, for mixtures whose weights differ from row to row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.densities import GaussianDensities
from pmle.backend.gaussian.e_step import EStep, Moments, whitener
from pmle.backend.gaussian.em import GaussianEM
from pmle.backend.gaussian.local import LocalNormal, whitened_scatter
from pmle.backend.terms import TermDensities
from pmle.data.rows import Rows
from pmle.model.gaussians import Gaussians


@dataclass(frozen=True)
class _Terms:
    log_density: Array
    coordinates: Array
    normal: LocalNormal
    rows: Rows
    chain: Array  # d cells / d coordinates: (batch, cells, coordinates)
    curvature: Callable[[Array], Array]  # from Σ r z̃ z̃ᵀ

    def add_derivatives(self, weights: Array, gradient: Array, hessian: Array) -> None:
        if not gradient.size:
            return
        normal, y, own = self.normal, self.rows.y, self.coordinates
        weights = np.broadcast_to(weights, self.log_density.shape)
        moments = normal.completed(y).moments(weights[:, None])
        scatter = whitened_scatter(normal.whitener, *moments)[:, 0]
        gradient[:, own] += (normal.gradient(scatter)[:, None] @ self.chain)[:, 0]
        if not hessian.size:
            return
        local = normal.complete_hessian(scatter)
        if self.rows.has_gaps:
            local += normal.information_in_gaps(y, weights)
        chained = self.chain.mT @ local[:, 1:, 1:] @ self.chain
        hessian[:, own[:, None], own] += chained + self.curvature(scatter)

    def fill_scores(self, scores: Array) -> None:
        scores[:] = self.chain.mT @ self.normal.scores(self.rows.y)[:, 1:]


class RowwiseGaussians(GaussianDensities, TermDensities):
    has_m_step = True

    def __init__(self, em: GaussianEM, anchor: Gaussians) -> None:
        super().__init__(em, anchor)
        self.floats_per_row = em.structure.count * (1 + 2 * em.structure.columns)

    def terms(self, theta: Array, rows: Rows, order: int) -> list[_Terms]:
        unweighted = np.zeros((len(theta), self.structure.count))
        e_step, local = self._e_step(theta, unweighted, direct=True)
        log_densities = e_step.log_joint(rows.y)
        chains = self._chains(local) if order else None
        return [
            _Terms(
                log_densities[:, k],
                coordinates[1:],
                self._normal(e_step, k),
                rows,
                chains[k][:, 1:, 1:] if chains else np.empty(0),
                partial(self._curvature, k, local=local),
            )
            for k, coordinates in enumerate(self._coordinates)
        ]

    def maximise(self, values: Array, memberships: Array, rows: Rows) -> Array:
        mixture = self.structure.from_values(values)
        standardise = whitener(mixture.cov, self.structure.is_correlated)
        completed = EStep(self.em.features, mixture, standardise, direct=True).completed(rows.y)
        moments = Moments(np.zeros(len(values)), *completed.moments(memberships))
        return self.structure.to_values(self.em.maximise(mixture, moments)._replace(w=mixture.w))

    def units(self, values: Array) -> Array:
        return self.em.units(values)

    def feasible(self, values: Array) -> Array:
        return self.em.feasible(values)
