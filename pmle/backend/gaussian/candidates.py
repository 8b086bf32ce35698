"""One EM step for a batch of Gaussian mixtures that differ in form and in size.

They share the values of one model, the *layout*, which has the most components and the freest form.
A smaller mixture fills it up with components of no weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Expectation
from pmle.backend.gaussian.em import GaussianEM
from pmle.backend.gaussian.floor import is_above, likeliest_above
from pmle.backend.gaussian.m_step import likeliest
from pmle.data.rows import Blocks, Rows, Totals
from pmle.model.covariance import CODES, FORMS

NO_WEIGHT = 1e-300  # its logarithm is finite, yet no density makes up for it


@dataclass(frozen=True)
class Batch:
    """The rows, and the candidate that each member of a batch fits to them."""

    rows: Blocks
    forms: Array  # (batch,): positions in CODES, in ascending order
    is_used: Array  # (batch, components)
    few: Array  # (batch, components): a component with fewer rows collapses if it reaches the floor

    def sum(self, term: Callable[[Rows], Totals], width: int = 4) -> Totals:
        return self.rows.sum(term, width)

    def members(self, which: Array) -> Self:
        return type(self)(self.rows, self.forms[which], self.is_used[which], self.few[which])


def _by_form(forms: Array) -> list[tuple[str, slice]]:
    ends = np.searchsorted(forms, np.arange(len(CODES) + 1)).tolist()
    return [(code, slice(a, b)) for code, a, b in zip(CODES, ends, ends[1:]) if a < b]


@dataclass(frozen=True)
class CandidatesEM(GaussianEM):
    """Its `structure` is the layout's, and its blocks are a `Batch`."""

    batch: Batch | None = None

    def step(self, values: Array, blocks: Blocks) -> Expectation:
        assert isinstance(blocks, Batch)
        stepped = GaussianEM.step(replace(self, batch=blocks), values, blocks)
        weights = stepped.values.reshape(*blocks.is_used.shape, -1)[..., 0]
        weights[~blocks.is_used] = NO_WEIGHT
        return stepped

    def feasible(self, values: Array) -> Array:
        """The step that follows an extrapolation brings it back to its form."""
        return values

    def units(self, values: Array) -> Array:
        by_component = values.reshape(len(values), self.structure.count, -1)
        units = super().units(values).reshape(by_component.shape)
        return np.where(by_component[..., :1] > NO_WEIGHT, units, np.inf).reshape(values.shape)

    def covariances(self, scatter: Array, sizes: Array, previous: Array) -> Array:
        assert self.batch
        cov = np.empty_like(scatter)
        for code, own in _by_form(self.batch.forms):
            cov[own] = likeliest(FORMS[code], scatter[own], sizes[own], previous[own])
        if not self.structure.has_floor:
            return cov
        floor = np.diag(self.structure.model.least_spreads**2)
        is_low = ~is_above(cov, floor)
        is_lost = (is_low & ~(sizes >= self.batch.few)).any(1)
        cov[is_lost] = np.nan
        low = np.flatnonzero(is_low.any(1) & ~is_lost)
        for code, part in _by_form(self.batch.forms[low]):
            form, runs = FORMS[code], low[part]
            if form.is_partly_tied or (form.is_spherical and len(floor) > 1):
                given = scatter[runs], sizes[runs], previous[runs]
                cov[runs] = likeliest_above(form, *given, floor, self.floor_rounds)
            else:
                cov[runs] = self._constrained_covariances(cov[runs])
        return cov
