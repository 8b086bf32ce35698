"""The observed information of a large mixture with full covariances, without forming it.

Standardise each component's rows, as z. At a fixed point of EM, the information that known classes
would give is then a diagonal matrix D. The missing information is U Uᵀ, where U has a column
√(rⱼ rₖ) (scoreⱼ - scoreₖ) for each row that components j and k share (Louis, 1982). By Woodbury's
identity, the inverse of D - U Uᵀ needs only that of I - Uᵀ D⁻¹ U, which is as small as U is narrow.

A component's cells are its log-weight, the mean of z, and the lower triangle of z's covariance.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.e_step import EStep, Moments
from pmle.backend.gaussian.em import GaussianEM
from pmle.backend.gaussian.triangles import NO_EXCESS, Triangles
from pmle.backend.mixtures import NEGLIGIBLE
from pmle.data.rows import BLOCK_FLOATS, Blocks, Rows, Totals
from pmle.model.gaussians import Gaussians

_FROM_ENTRIES = 1000  # below this, the dense matrix costs no more than a pass over the rows
# The weakest columns of U are left out while their shares of D add up to less than this. That sum
# is spread over thousands of cells, so each standard error keeps about five digits.
LEFT_OUT = 3e-3


class Shared(NamedTuple):
    """The columns of U."""

    y: Array  # (terms, columns)
    pair: Array  # (terms, 2): the two components
    weight: Array  # (terms,): the row's weight × rⱼ rₖ

    def take(self, which: Array) -> "Shared":
        return Shared(*(array[which] for array in self))


@dataclass(frozen=True)
class LowRankNewton:
    em: GaussianEM

    @staticmethod
    def suits(em: GaussianEM) -> bool:
        structure = em.structure
        is_large = len(structure.model.entries) > _FROM_ENTRIES
        is_full = structure.is_correlated and structure.form.code == "VVV"
        is_free = structure.model.mixing.free.all() and not structure.is_constrained
        return bool(is_large and is_full and is_free)

    def _e_step(self, values: Array) -> tuple[EStep, Gaussians, Triangles]:
        mixture = self.em.structure.from_values(values[None])
        frames = Triangles(self.em.structure, mixture.cov[0])
        whitener, log_det = frames.inverse_factor[None], -frames.log_det
        return EStep(self.em.features, mixture, whitener, log_det=log_det), mixture, frames

    def count_shared(self, values: Array, rows: Rows) -> int:
        _, (shared,), *_ = _with_shared(self._e_step(values)[0], rows)
        return len(shared.weight)

    def at(self, values: Array, blocks: Blocks) -> "Information | None":
        """One pass over the rows. None if any of them has gaps."""
        e_step, mixture, frames = self._e_step(values)
        has_gaps, shared, *totals = blocks.sum(partial(_with_shared, e_step), e_step.width)
        if has_gaps:
            return None
        terms = Shared(*map(np.concatenate, zip(*shared)))
        return Information(self.em, mixture, frames, e_step.moments(tuple(totals)), terms)


def _with_shared(e_step: EStep, rows: Rows) -> Totals:
    totals, odds, total = e_step.block(rows)
    weights = e_step.weights[0]
    doubtful = np.flatnonzero(total[0] > 1 + NEGLIGIBLE * weights.min())
    shares = odds[0][:, doubtful] / total[0, doubtful]
    pairs = np.column_stack(np.triu_indices(len(weights), 1))
    products = shares[pairs[:, 0]] * shares[pairs[:, 1]]
    pair, row = np.nonzero(products > NEGLIGIBLE * weights[pairs].min(1, keepdims=True))
    which = doubtful[row]
    shared = Shared(rows.y[0].T[which], pairs[pair], products[pair, row] * rows.weights[0, which])
    return rows.has_gaps, [shared], *totals


class _Component:
    """A component's part of D and of the score, along axes on which D is diagonal.

    Along axes where its covariance lies on the floor, only the cells that turn those axes are free.
    """

    def __init__(self, frames: Triangles, k: int, mean: Array, moments: Moments) -> None:
        self.mean, self.size = mean, moments.size[0, k]
        self.factor, self.whitener = frames.factor[k].copy(), frames.inverse_factor[k].copy()
        room = 1 - frames.floor_shares[k]
        self.held = held = room == 0
        second = moments.second[0, k] / self.size
        spreads, axes = np.linalg.eigh(self.whitener[held] @ second @ self.whitener[held].T)
        self.factor[:, held] = self.factor[:, held] @ axes
        self.whitener[held] = axes.T @ self.whitener[held]
        self.presses_on_floor = bool((spreads < 1).all())

        # The covariance moves by `response` × (z zᵀ - I) / size for each row.
        turning = 1 / (spreads[:, None] + (1 - spreads[:, None]) / room[~held])
        self.response = np.outer(~held, ~held).astype(float)
        self.response[np.ix_(held, ~held)], self.response[np.ix_(~held, held)] = turning, turning.T
        self.row, self.column = np.tril_indices(len(mean))
        self.on_diagonal = self.row == self.column
        of_cells = self.response[self.row, self.column] / (1 + self.on_diagonal)
        self.root = np.sqrt(np.r_[np.ones(1 + len(mean)), of_cells] / self.size)

        surplus = (self.whitener @ second @ self.whitener.T)[
            self.row, self.column
        ] - self.on_diagonal
        self.score = self.root * np.r_[0, self.whitener @ moments.first[0, k], self.size * surplus]

    def standardised(self, y: Array) -> Array:
        return (y - self.mean) @ self.whitener.T

    def scores(self, y: Array) -> Array:
        """(rows, cells), each cell in units of its complete-data standard error."""
        z = self.standardised(y)
        products = z[:, self.row] * z[:, self.column] - self.on_diagonal
        return np.column_stack([np.ones(len(z)), z, products]) * self.root

    def influences(self, y: Array) -> tuple[Array, Array]:
        """How far each row moves the mean (rows, columns) and the covariance (rows, ·, ·)."""
        z = self.standardised(y)
        surplus = z[:, :, None] * z[:, None] - np.eye(len(self.mean))
        loadings = self._loadings
        return (y - self.mean) / self.size, loadings @ (
            surplus * (self.response / self.size)
        ) @ loadings.T

    @cached_property
    def _loadings(self) -> Array:
        """The factor, without the rounding in a column whose variance is all the floor's."""
        excess = np.linalg.norm(self.factor[:, ~self.held], axis=1)
        is_all_floor = excess < NO_EXCESS * np.linalg.norm(self.factor, axis=1)
        return np.where(np.outer(is_all_floor, ~self.held), 0.0, self.factor)

    def complete_variances(self) -> tuple[Array, Array]:
        """Of the mean and of each cell of the covariance, if the classes were known."""
        squares, products = self._loadings**2, self._loadings[:, None] * self._loadings
        of_cov = squares @ self.response @ squares.T + np.vecdot(products @ self.response, products)
        return squares.sum(1) / self.size, of_cov / self.size


class Information:
    """At one point, which must be near a fixed point of EM for D to hold."""

    def __init__(
        self,
        em: GaussianEM,
        mixture: Gaussians,
        frames: Triangles,
        moments: Moments,
        shared: Shared,
    ) -> None:
        self.em, self.mixture, self.moments = em, mixture, moments
        self.value = float(moments.value[0])
        self.components = [_Component(frames, k, mu, moments) for k, mu in enumerate(mixture.mu[0])]
        self.axes_on_floor = sum(own.held.sum() for own in self.components)
        self.presses_on_floor = all(own.presses_on_floor for own in self.components)
        sizes = moments.size[0]
        for own, size, weight in zip(self.components, sizes, mixture.w[0]):
            own.score[0] = own.root[0] * (size - weight * sizes.sum())
        self.shared = shared
        strength = np.zeros(len(shared.weight))
        for own, which, root in self._sides():
            squares = (own.standardised(shared.y[which]) ** 2).sum(1)
            at_most = (1 + (squares**2 + len(own.mean)) / 2) / own.size  # a score's squared length
            strength[which] += root**2 * at_most
        weakest = np.argsort(strength)
        self.shared = shared.take(weakest[np.cumsum(strength[weakest]) > LEFT_OUT])
        self.rank = len(self.shared.weight)

    def _sides(self) -> list[tuple[_Component, Array, Array]]:
        """Each component, the columns of U that it is in, and its signed factor in those."""
        sides = []
        for k, own in enumerate(self.components):
            which, side = np.nonzero(self.shared.pair == k)
            sides.append((own, which, np.sqrt(self.shared.weight[which]) * (1 - 2 * side)))
        return sides

    def capacitance(self) -> Array:
        """I - Uᵀ D⁻¹ U. It is positive definite exactly if the information is."""
        matrix = np.eye(self.rank)
        for own, which, root in self._sides():
            scores = own.scores(self.shared.y[which]) * root[:, None]
            matrix[np.ix_(which, which)] -= scores @ scores.T
        return matrix

    def step(self, inverse: Array) -> tuple[Array, float]:
        """The values after a Newton step, and its gain. `inverse` is that of the capacitance.

        The step is EM's, and then the influence of the shared rows that change sides.
        """
        pull = np.zeros(self.rank)
        for own, which, root in self._sides():
            pull[which] += root * (own.scores(self.shared.y[which]) @ own.score)
        moved = inverse @ pull
        gain = (sum(own.score @ own.score for own in self.components) + pull @ moved) / 2
        w, mu, cov = (np.array(a[0]) for a in self.em.maximise(self.mixture, self.moments))
        for k, (own, which, root) in enumerate(self._sides()):
            shift, centred = root * moved[which] / own.size, self.shared.y[which] - own.mean
            z = own.standardised(self.shared.y[which])
            surplus = z.T * shift @ z - shift.sum() * np.eye(len(own.mean))
            w[k] += w[k] * shift.sum()
            mu[k] += shift @ centred
            cov[k] += own.factor @ (surplus * own.response) @ own.factor.T
        values = self.em.structure.to_values(Gaussians(w / w.sum(), mu, cov))
        return self.em.feasible(values[None])[0], float(gain)

    def standard_errors(self, inverse: Array) -> Array:
        """For each entry."""
        (a, b), total = self.em.structure.spread_cells, self.moments.size.sum()
        variances = []
        for weight, (own, which, root) in zip(self.mixture.w[0], self._sides()):
            of_mean, of_cov = own.complete_variances()
            complete = np.r_[weight * (1 - weight) / total, of_mean, of_cov[a, b]]
            influence = np.full((len(which), len(complete)), 1 / total)
            chunk = max(BLOCK_FLOATS // len(complete), 1)
            for start in range(0, len(which), chunk):
                part = slice(start, start + chunk)
                on_mean, on_cov = own.influences(self.shared.y[which[part]])
                influence[part, 1:] = np.column_stack([on_mean, on_cov[:, a, b]])
            influence *= root[:, None]
            variances.append(complete + _quadratic(inverse[np.ix_(which, which)], influence))
        return np.sqrt(np.concatenate(variances))

    def variance_inflation(self, inverse: Array) -> float:
        """The largest, over the cells of means and covariances and the weights' log-odds."""
        sizes, inflations = self.moments.size[0], []
        of_sizes = np.zeros((self.rank, len(sizes)))
        for k, (own, which, root) in enumerate(self._sides()):
            scores = own.scores(self.shared.y[which])[:, 1:] * root[:, None]
            variances = 1 + _quadratic(inverse[np.ix_(which, which)], scores)
            inflations.append(variances * (1 - (scores**2).sum(0)))
            of_sizes[which, k] = root
        on_odds = of_sizes[:, 1:] / sizes[1:] - of_sizes[:, :1] / sizes[0]
        variances = 1 / sizes[1:] + 1 / sizes[0] + _quadratic(inverse, on_odds)
        informations = sizes * (1 - sizes / sizes.sum()) - (of_sizes**2).sum(0)
        return float(np.concatenate([*inflations, variances * informations[1:]]).max())


def _quadratic(matrix: Array, vectors: Array) -> Array:
    """vᵀ matrix v, for each column v."""
    return np.einsum("ij,ij->j", matrix @ vectors, vectors)
