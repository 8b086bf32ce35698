"""A Gaussian mixture in several columns: densities, conditional means and draws."""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution.univariate import Univariate, choose_classes
from pmle.backend.gaussian.e_step import EStep, Features, whitener
from pmle.backend.mixtures import log_sum
from pmle.backend.univariate.rowwise import Part
from pmle.data.rows import Rows
from pmle.families.continuous import NORMAL
from pmle.model.gaussians import Gaussians


@dataclass(frozen=True)
class Multivariate:
    mixture: Gaussians  # with a batch axis
    correlated: bool = True

    def marginal(self, column: int) -> Univariate:
        w, mu, _ = self.mixture
        sigma = np.sqrt(self.mixture.variances)
        return Univariate(
            [
                Part(
                    NORMAL,
                    {"mu": mu[:, k, column, None], "sigma": sigma[:, k, column, None]},
                    log_weight=np.log(w[:, k, None]),
                )
                for k in range(w.shape[1])
            ]
        )

    def _e_step(self) -> EStep:
        _, mu, cov = self.mixture
        features = Features(mu[0, 0], np.ones(mu.shape[-1]), self.correlated, tied=False)
        return EStep(features, self.mixture, whitener(cov, self.correlated), direct=True)

    def log_joint(self, rows: Rows) -> list[Array]:
        return list(self._e_step().log_joint_by_block(rows).swapaxes(0, 1))

    def least_seen(self, rows: Rows, memberships: Array) -> Array:
        """The least share of its variance in any direction that the seen cells determine."""
        e_step = self._e_step()
        hidden = sum(
            e_step.completed(rows.y[..., which]).scatter_in_gaps(memberships[..., which])
            for which in rows.slices(e_step.width)
        )
        standardised = np.nan_to_num(e_step.whitener @ hidden @ e_step.whitener.mT)
        return 1 - np.linalg.eigvalsh(standardised)[..., -1] / memberships.sum(-1)

    def regression(self, rows: Rows, column: int) -> tuple[Array, Array]:
        """An empty column's mean and spread given the seen cells: (batch, components, rows)"""
        e_step = self._e_step()
        blocks = (rows.take(which) for which in rows.slices(e_step.width))
        found = [e_step.completed(block.y).of_column(column) for block in blocks]
        shifts, variances = np.concatenate(found, -1)
        return self.mixture.mu[..., column, None] + shifts, np.sqrt(variances)

    def log_density(self, rows: Rows) -> Array:
        return log_sum(self.log_joint(rows))[0]

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """(batch, columns, rows)"""
        w, mu, cov = self.mixture
        chosen = choose_classes(rng, list(w.T[..., None]), shape)[:, None]
        z = rng.standard_normal((shape[0], mu.shape[-1], shape[1]))
        y, factor = np.empty_like(z), np.linalg.cholesky(cov)
        for k in range(w.shape[1]):
            np.copyto(y, mu[:, k, :, None] + factor[:, k] @ z, where=chosen == k)
        return y
