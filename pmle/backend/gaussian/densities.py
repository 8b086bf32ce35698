"""The log-likelihood, score and Hessian of normal components, from the fused E-step.

Derivatives are first taken in each component's local coordinates, in `local.py`. The chain rule
of `coordinates.py` then leads to theta.
"""

from functools import partial
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Densities, Sums
from pmle.backend.gaussian import starts
from pmle.backend.gaussian.coordinates import GaussianCoordinates, Local
from pmle.backend.gaussian.e_step import EStep, Features
from pmle.backend.gaussian.em import GaussianEM
from pmle.backend.gaussian.filling import filled
from pmle.backend.gaussian.local import LocalNormal, whitened_scatter
from pmle.backend.gaussian.low_rank import LowRankNewton
from pmle.backend.mixtures import NEGLIGIBLE, ByPair, missing_information, softmax
from pmle.data.rows import Blocks, Rows, Totals, add_up
from pmle.errors import Finding
from pmle.model import Model
from pmle.model.gaussians import Gaussians, GaussianStructure
from pmle.parallel.threads import in_threads

FEATURES_PER_SOFTMAX = 60  # as many as cost what one component's softmax does (measured)
_COST_OF_AXES = 2  # of a step that must find them, against one that need not (measured)
_DIRECT_UP_TO = 10_000  # cells × components; below it, setting up features costs more (measured)
_THREADED_FROM = 1000  # coordinates


class GaussianDensities(GaussianCoordinates, Densities):
    em: GaussianEM

    def __init__(self, em: GaussianEM, anchor: Gaussians) -> None:
        super().__init__(em.structure, anchor)
        self.em = em
        self.exact_em = em.exact_on_floor() if em.structure.form.is_partly_tied else None
        self.cost = em.structure.count * (1 + em.features.count / FEATURES_PER_SOFTMAX)
        self.cost *= _COST_OF_AXES if em.structure.form.has_axes else 1
        self.low_rank = LowRankNewton(em) if LowRankNewton.suits(em) else None

    @classmethod
    def for_rows(cls, model: Model, rows: Rows) -> Self:
        structure = GaussianStructure(model)
        em = GaussianEM(structure, Features.of(structure, rows))
        return cls(em, starts.pooled(em))

    def near(self, values: Array) -> Self:
        return type(self)(self.em, self.structure.from_values(values))

    def in_single_precision(self) -> tuple[Self, float] | None:
        rough = type(self)(self.em.in_single_precision(), self.anchor)
        e_step, _ = rough._e_step(self.centre[None], np.log(self.anchor.w)[None])
        errors = np.finfo(np.float32).eps * e_step.sharpness[0]  # in each component's own widths
        return None if e_step.direct else (rough, float(self.anchor.w @ errors**2))

    def _e_step(
        self, theta: Array, log_weights: Array, direct: bool | None = None
    ) -> tuple[EStep, Local]:
        mixture, local = self.local(theta, np.exp(log_weights))
        features, standardise = self.em.features, local.standardise
        return EStep(features, mixture, standardise, self.em.dtype, direct, local.log_det), local

    def log_joint(self, theta: Array, log_weights: Array, rows: Rows) -> Array:
        return self._e_step(theta, log_weights, True)[0].log_joint_by_block(rows)

    def sums(self, theta: Array, log_weights: Array, blocks: Blocks, order: int) -> Sums:
        is_tiny = isinstance(blocks, Rows) and log_weights.size * blocks.y.size < _DIRECT_UP_TO
        e_step, local = self._e_step(theta, log_weights, is_tiny or None)
        if order < 2:
            moments = e_step.over(blocks)
        else:
            width = len(theta) * 4 * self.structure.count
            missing, *totals = blocks.sum(partial(self._with_information, e_step), width)
            moments = e_step.moments(tuple(totals))
        gradient, hessian = np.empty((len(theta), 0)), np.empty((len(theta), 0, 0))
        if order:
            scatter = whitened_scatter(e_step.whitener, *moments[1:])
            gradient = self._gradient(scatter, local)
        if order == 2:
            complete = {
                (k, k): self._normal(e_step, k).complete_hessian(scatter[:, k])
                for k in range(self.structure.count)
            }
            hessian = self._hessian(scatter, ByPair(complete) + missing, local)
        return Sums(moments.value, gradient, hessian)

    def _hessian(self, scatter: Array, blocks: ByPair, local: Local) -> Array:
        count, chains = self.structure.count, self._chains(local)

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

    def _normal(self, e_step: EStep, k: int) -> LocalNormal:
        mean, standardise = e_step.mean[:, k, None], e_step.whitener[:, k, None]
        cells = self.cell_row + 1, self.cell_column
        return LocalNormal(mean, standardise, self.structure.is_correlated, *cells)

    def _with_information(self, e_step: EStep, rows: Rows) -> Totals:
        """The missing information, and then the E-step's sums."""
        parts = [e_step.block(rows.take(which)) for which in rows.slices(e_step.width)]
        shares = np.concatenate([odds / total[:, None] for _, odds, total in parts], -1)
        normals = [self._normal(e_step, k) for k in range(self.structure.count)]
        negligible = NEGLIGIBLE * e_step.weights.min(0)
        width = 1 + len(self.cell_row)
        missing = missing_information(
            shares, rows.weights, lambda k, own: normals[k].scores(rows.y, own), negligible, width
        )
        for k, normal in enumerate(normals if rows.has_gaps else ()):
            matter = (shares[:, k] > negligible[k]).any(0)
            in_gaps = normal.information_in_gaps(rows.y, shares[:, k] * rows.weights, matter)
            missing[k, k] = missing.get((k, k), 0) + in_gaps
        return missing, *add_up(totals for totals, _, _ in parts)

    def scores(self, theta: Array, log_weights: Array, rows: Rows) -> Array:
        e_step, local = self._e_step(theta, log_weights)
        odds, total, _ = softmax(e_step.log_joint(rows.y))
        scores = np.zeros((len(theta), self.size + self.structure.count, len(rows)))
        for k, chain in enumerate(self._chains(local)):
            own = self._normal(e_step, k).scores(rows.y)
            scores[:, self._coordinates[k]] += chain.mT @ (own * (odds[:, k] / total)[:, None])
        return scores

    def starting_values(self, members: Array, rows: Rows, match_held: bool) -> Array:
        rows = filled(rows, self.em.features)
        return self.structure.to_values(starts.from_members(self.em, members, rows, match_held))

    def clustering_space(self, rows: Rows) -> Array:
        return filled(rows, self.em.features).y[0]

    def is_collapsed(self, values: Array) -> Array:
        return ~self.em.is_sound(self.structure.from_values(values))

    def cause_of_collapse(self, rows: Rows) -> Finding | None:
        return starts.degenerate_column(self.structure, rows)
