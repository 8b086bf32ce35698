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
from pmle.backend.mixtures import NEGLIGIBLE, chunks
from pmle.data.rows import Blocks, Rows, Totals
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
        is_full = em.features.are_many and structure.form.code == "VVV"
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

    def __init__(self, frames: Triangles, k: int, mixture: Gaussians, moments: Moments) -> None:
        weight, mean = mixture.w[0, k], mixture.mu[0, k]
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
        self.eye = np.eye(len(mean))

        # The score, over the size: in the log-weight, the mean and the covariance.
        self.excess = 1 - weight * moments.size.sum() / self.size
        self.shift = self.whitener @ moments.first[0, k] / self.size
        self.surplus = self.whitener @ second @ self.whitener.T - self.eye

    @property
    def gain(self) -> float:
        """What a Newton step would promise if the classes were known."""
        of_cov = (self.response * self.surplus**2).sum() / 2
        return self.size * (self.excess**2 + self.shift @ self.shift + of_cov) / 2

    def standardised(self, y: Array) -> Array:
        return (y - self.mean) @ self.whitener.T

    def alignments(self, z: Array) -> Array:
        """sᵀ D⁻¹ g, for each row's score s and the component's whole score g."""
        moved = self.response * self.surplus
        return self.excess + z @ self.shift + (np.vecdot(z @ moved, z) - np.trace(moved)) / 2

    def inner_products(self, z: Array) -> Array:
        """sᵀ D⁻¹ s for each pair of rows. Those of their squares follow from those of the rows."""
        free, held = z[:, ~self.held], z[:, self.held]
        products, lengths = free @ free.T, np.vecdot(free, free)
        products *= products / 2 + 1
        products -= lengths[:, None] / 2 + (lengths / 2 - 1 - free.shape[1] / 2)
        if self.held.any():
            roots = np.sqrt(self.response[np.ix_(self.held, ~self.held)])
            turning = (held[:, :, None] * free[:, None] * roots).reshape(len(z), roots.size)
            others = np.column_stack([held, turning])
            products += others @ others.T
        return products / self.size

    def influences(self, z: Array, in_own_units: bool) -> tuple[Array, Array]:
        """How far each row moves the mean (rows, columns) and the covariance (rows, ·, ·)."""
        on_cov = (z[:, :, None] * z[:, None] - self.eye) * (self.response / self.size)
        if not in_own_units:
            return z / self.size, on_cov
        return z @ self.factor.T / self.size, self._loadings @ on_cov @ self._loadings.T

    @cached_property
    def _loadings(self) -> Array:
        """The factor, without the rounding in a column whose variance is all the floor's."""
        excess = np.linalg.norm(self.factor[:, ~self.held], axis=1)
        is_all_floor = excess < NO_EXCESS * np.linalg.norm(self.factor, axis=1)
        return np.where(np.outer(is_all_floor, ~self.held), 0.0, self.factor)

    def complete_variances(self, in_own_units: bool) -> tuple[Array, Array]:
        """Of the mean and of each cell of the covariance, if the classes were known."""
        if not in_own_units:
            return self.eye.diagonal() / self.size, self.response * (1 + self.eye) / self.size
        squares, products = self._loadings**2, self._loadings[:, None] * self._loadings
        of_cov = squares @ self.response @ squares.T + np.vecdot(products @ self.response, products)
        return squares.sum(1) / self.size, of_cov / self.size


class _Side(NamedTuple):
    """A component's part of U."""

    component: _Component
    columns: Array  # those of U that it is in
    z: Array  # their rows, standardised
    roots: Array  # √(weight rⱼ rₖ), negative where it is the second of the pair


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
        components = [_Component(frames, k, mixture, moments) for k in range(em.structure.count)]
        self.axes_on_floor = sum(own.held.sum() for own in components)
        self.presses_on_floor = all(own.presses_on_floor for own in components)
        strength = np.zeros(len(shared.weight))
        for own, columns, z, roots in _sides(components, shared):
            squared_score = 1 + (np.vecdot(z, z) ** 2 + z.shape[1]) / 2
            strength[columns] += roots**2 * squared_score / own.size
        weakest = np.argsort(strength)
        kept = weakest[np.cumsum(strength[weakest]) > LEFT_OUT]
        self.rank, self.sides = len(kept), _sides(components, shared.take(kept))

    def capacitance(self) -> Array:
        """I - Uᵀ D⁻¹ U. It is positive definite exactly if the information is."""
        matrix = np.eye(self.rank)
        for own, columns, z, roots in self.sides:
            matrix[np.ix_(columns, columns)] -= own.inner_products(z) * roots * roots[:, None]
        return matrix

    def step(self, inverse: Array) -> tuple[Array, float]:
        """The values after a Newton step, and its gain. `inverse` is that of the capacitance.

        The step is EM's, and then the influence of the shared rows as their shares change.
        """
        pull = np.zeros(self.rank)
        for own, columns, z, roots in self.sides:
            pull[columns] += roots * own.alignments(z)
        moved = inverse @ pull
        gain = sum(side.component.gain for side in self.sides) + pull @ moved / 2
        w, mu, cov = (np.array(own[0]) for own in self.em.maximise(self.mixture, self.moments))
        for k, (own, columns, z, roots) in enumerate(self.sides):
            change = roots * moved[columns] / own.size
            surplus = z.T * change @ z - change.sum() * own.eye
            w[k] += w[k] * change.sum()
            mu[k] += own.factor @ (change @ z)
            cov[k] += own.factor @ (surplus * own.response) @ own.factor.T
        values = self.em.structure.to_values(Gaussians(w / w.sum(), mu, cov))
        return self.em.feasible(values[None])[0], float(gain)

    def errors(self, inverse: Array) -> tuple[Array, float]:
        """Each entry's standard error, and the largest variance inflation of any coordinate."""
        sizes, total = self.moments.size[0], self.moments.size.sum()
        variances, inflations, on_sizes = [], [], np.zeros((self.rank, len(sizes)))
        for k, side in enumerate(self.sides):
            own_inverse = inverse[np.ix_(side.columns, side.columns)]
            half = np.linalg.cholesky(own_inverse).T.astype(np.float32)
            complete, influences = self._influences(side, in_own_units=True)
            of_size = sizes[k] * (1 - sizes[k] / total) + side.roots @ own_inverse @ side.roots
            variances += [[of_size / total**2], complete * (1 + _squared(half @ influences))]
            influences = self._influences(side, in_own_units=False)[1]
            inflations.append((1 + _squared(half @ influences)) * (1 - _squared(influences)))
            on_sizes[side.columns, k] = side.roots
        on_odds = on_sizes[:, 1:] / sizes[1:] - on_sizes[:, :1] / sizes[0]
        of_odds = 1 / sizes[1:] + 1 / sizes[0] + (inverse @ on_odds * on_odds).sum(0)
        informations = sizes * (1 - sizes / total) - _squared(on_sizes)
        inflations.append(of_odds * informations[1:])
        return np.sqrt(np.concatenate(variances)), float(np.concatenate(inflations).max())

    def _influences(self, side: _Side, in_own_units: bool) -> tuple[Array, Array]:
        """For a mean and covariance: the variances if classes were known, and U in their units.

        Single precision suffices for the second, since only sums of squares are taken from it.
        """
        (a, b), (own, _, z, roots) = self.em.structure.spread_cells, side
        of_mean, of_cov = own.complete_variances(in_own_units)
        complete = np.r_[of_mean, of_cov[a, b]]
        units = np.where(complete > 0, np.sqrt(complete), np.inf)
        influences = np.empty((len(z), len(complete)), np.float32)
        for part in chunks(len(z), 4 * of_cov.size):
            on_mean, on_cov = own.influences(z[part], in_own_units)
            influences[part] = (
                np.column_stack([on_mean, on_cov[:, a, b]]) * roots[part, None] / units
            )
        return complete, influences


def _sides(components: list[_Component], shared: Shared) -> list[_Side]:
    sides = []
    for k, own in enumerate(components):
        columns, is_second = np.nonzero(shared.pair == k)
        roots = np.sqrt(shared.weight[columns]) * np.where(is_second, -1, 1)
        sides.append(_Side(own, columns, own.standardised(shared.y[columns]), roots))
    return sides


def _squared(vectors: Array) -> Array:
    """The squared length of each column."""
    return np.einsum("ij,ij->j", vectors, vectors).astype(float)
