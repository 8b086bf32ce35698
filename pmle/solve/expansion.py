"""A kinked likelihood of many rows, near one point, from few rows.

Only the rows beside a kink make it rough there. The others are smooth, so the first two terms of
their Taylor series stand in for them.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.backend.densities import Sums
from pmle.backend.objective import Objective
from pmle.backend.univariate.kinks import Kinks
from pmle.data.dataset import Dataset
from pmle.data.rows import Blocks, Rows, Totals, concatenate
from pmle.solve.smoothing import (
    FINEST,
    FROM_OBSERVATION,
    IMPROVEMENT,
    NARROWING,
    best_nearby,
    by_smoothing,
)

_ON_SAMPLE = 0.03  # of the spread: a kink's width, about the error of a sample's location
_BAND = 5.0  # about so many standard errors of a location, on each side of its kink
_MOST_EXPANSIONS = 6  # two or three are usual
_TRUSTED = 0.3  # in unit-free coordinates: as far as a Taylor series is any guide


class Expansion(Objective):
    """Evaluated on `rows`, it gives the log-likelihood of all the rows, within its box."""

    def __init__(
        self, objective: Objective, kinks: Kinks, theta: Array, blocks: Blocks, band: float
    ) -> None:
        """`theta` is a batch of one, and `rows` are those within `band` of a kink there."""
        vars(self).update(vars(objective))
        self.origin = theta
        self.rows = concatenate(blocks.sum(partial(_beside_kinks, kinks, theta, band))[0])
        of_all, of_near = (objective.evaluate(theta, own, 2) for own in (blocks, self.rows))
        self.others = Sums(*map(np.subtract, of_all, of_near))
        radius = np.full(self.size, _TRUSTED)
        for location in kinks.locations.values():  # few other rows may change sides
            radius[location.place] = band / location.unit / np.sqrt(radius[location.place].size)
        lower, upper = np.clip([theta[0] - radius, theta[0] + radius], *objective.box)
        self.box = Box(lower, upper)

    def evaluate(self, theta: Array, blocks: Blocks, order: int) -> Sums:
        own, others = super().evaluate(theta, blocks, order), self.others
        step = theta - self.origin
        turn = step @ others.hessian[0]
        return Sums(
            own.value + others.value + np.vecdot(others.gradient + turn / 2, step),
            own.gradient + others.gradient + turn if order else own.gradient,
            own.hessian + others.hessian if order == 2 else own.hessian,
        )


def _beside_kinks(kinks: Kinks, theta: Array, band: float, rows: Rows) -> Totals:
    return ([rows.where(kinks.rows_on_kink(theta, rows, np.array([[band]])))],)


def by_expansions(
    objective: Objective, kinks: Kinks, theta: Array, dataset: Dataset
) -> Iterator[Array]:
    """A maximum from a few passes over many rows, unless they fail to settle on one."""
    sample, terms = dataset.sample, kinks.mask(objective.size).sum()
    count = len(sample) * dataset.total / sample.weights.sum()
    theta = by_smoothing(objective, theta, sample, _ON_SAMPLE).theta
    is_near = is_searched = False
    for _ in range(_MOST_EXPANSIONS):
        sizes = np.abs(kinks.residuals(theta, sample)).min(0)[sample.exact]
        share = _BAND * np.sqrt(terms / (count if is_near else len(sample)))
        if not (share < 0.5 and len(sizes) and (band := np.quantile(sizes, share))):
            return
        local = Expansion(objective, kinks, theta, dataset.blocks, band)
        widest = FROM_OBSERVATION if is_searched else band / kinks.spread(theta, sample) / NARROWING
        finest = FINEST if is_near else widest
        theta = by_smoothing(local, theta, local.rows, finest, widest=widest).theta
        if is_near and not is_searched:
            theta, is_searched = best_nearby(local, kinks, theta[0], local.rows)[None], True
        is_near = not (local.box.touches(theta) & ~objective.box.touches(theta)).any()
        is_searched &= is_near
        # The series misses the score by about total × step², which could gain total × step⁴.
        if is_searched and dataset.total * np.abs(theta - local.origin).max() ** 4 < IMPROVEMENT:
            yield theta
            return
