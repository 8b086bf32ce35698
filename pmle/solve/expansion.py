"""A kinked likelihood of many rows, near one point, from few rows.

Only the rows beside a kink make it rough there. The others are smooth, so the first two terms of
their Taylor series stand in for them.
"""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.backend.densities import Sums
from pmle.backend.objective import Objective
from pmle.backend.univariate.kinks import Kinks
from pmle.data.rows import Blocks, Rows, Totals, concatenate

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
