"""The exact location for a kinked family: a weighted quantile, or a quantile regression.

Only the rows near the answer decide it. Those above and those below are each replaced by one
average row (Portnoy and Koenker, 1997), which leaves the likelihood near the answer unchanged.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.check import slanted
from pmle.data.dataset import Dataset
from pmle.data.design import Design
from pmle.data.rows import Blocks, Rows, Totals, concatenate, linear, summed
from pmle.families.sample import Sample
from pmle.solve.simplex import least_check_loss

ALL_ROWS_UP_TO = 2000  # on more, it pays to find the rows near the answer first
_ROUNDING = 1e-13  # of a sum
_STANDARD_ERRORS = 4  # of a sample's median, on each side of its quantile: the window rarely misses
_NEAR_ROWS = 1.2  # times √(rows × terms), which is about how many a rough fit has on the wrong side
_LEAST_NEAR_ROWS = 300
_WIDENING = 4  # of a window that missed the answer


class Located(NamedTuple):
    coefficients: Array  # (batch, terms)
    condensed: Rows  # the same likelihood and score at the answer, in few rows
    ends: Array | None = None  # (batch, 2): the least and the greatest plain location


def _sides(residuals: Callable[[Rows], Array], low: float, high: float, rows: Rows) -> Totals:
    residual = residuals(rows)
    below, above = residual < low, residual > high
    sides = np.stack([below, above]) * rows.weights
    return [rows.take(below == above)], sides.sum(1), *(x @ sides.T for x in rows.arrays())


def condense(blocks: Blocks, residuals: Callable[[Rows], Array], low: float, high: float) -> Rows:
    """The rows whose residual lies between the limits, then an average row for each side."""
    found, weights, y, *others = blocks.sum(partial(_sides, residuals, low, high), width=6)
    near = found[0]
    means = iter(total / weights for total in others)
    known = {name: next(means) for name in near.known}
    designs = {name: next(means) for name in near.designs}
    averages = Rows(y / weights, weights[None], None, known, designs)
    return concatenate([*found, averages.take(weights > 0)])


def _values(rows: Rows) -> Array:
    return rows.y[0, 0]


def weighted_quantile(y: Array, weights: Array, level: float) -> tuple[Array, Array]:
    """The least and greatest minimiser of the check loss, for a batch."""
    y, weights = np.broadcast_arrays(y, weights)
    order = np.argsort(y, -1)
    ordered, cumulative = (
        np.take_along_axis(y, order, -1),
        np.take_along_axis(weights, order, -1).cumsum(-1),
    )
    target, slack = level * cumulative[..., -1:], _ROUNDING * cumulative[..., -1:]
    ends = ((cumulative < target + side * slack).sum(-1, keepdims=True) for side in (-1, 1))
    low, high = (np.take_along_axis(ordered, np.minimum(end, y.shape[-1] - 1), -1) for end in ends)
    return low[..., 0], high[..., 0]


def locate_plain(dataset: Dataset, level: float, bounds: tuple[float, float]) -> Located:
    """The midpoint, where a range of locations is equally good."""
    rows, window = dataset.sample, (-np.inf, np.inf)
    sample = Sample(rows.y[:, 0], rows.weights)
    half = _STANDARD_ERRORS / 2 * np.linalg.norm(rows.weights) / rows.weights.sum()
    while True:
        if dataset.is_sampled:
            window = (
                sample.quantile(level - half).item() if level - half > 0 else -np.inf,
                sample.quantile(level + half).item() if level + half < 1 else np.inf,
            )
            rows = condense(dataset.blocks, _values, *window)
        ends = np.stack(weighted_quantile(rows.y[:, 0], rows.weights, level), 1)
        if window[0] <= ends.min() and ends.max() <= window[1]:
            break
        half *= _WIDENING
    ends = np.clip(ends, *bounds)
    location = ends[:, :1] + np.diff(ends) / 2
    if dataset.is_sampled:
        at = location.item()
        rows = condense(rows if window[0] <= at <= window[1] else dataset.blocks, _values, at, at)
    return Located(location, rows, ends)


class Regression(NamedTuple):
    """Its coefficients are those of the whitened design: (batch, terms)."""

    design: Design
    offset: str | None
    level: float

    def response(self, rows: Rows) -> Array:
        return rows.y[:, 0] - rows.known[self.offset] if self.offset else rows.y[:, 0]

    def residuals(self, coefficients: Array, rows: Rows) -> Array:
        """Of one data set."""
        return (self.response(rows) - linear(coefficients, rows.designs[self.design.formula]))[0]

    def loss(self, coefficients: Array, rows: Rows) -> Totals:
        """The check loss of one data set, and the direction in which it falls."""
        residuals = self.residuals(coefficients, rows)
        slopes = rows.weights * (self.level - (residuals < 0))
        return slopes @ residuals, summed(slopes, rows.designs[self.design.formula])

    def solve(self, near: Array, rows: Rows) -> Array:
        # Whitening fixes its axes only up to their signs, which must not choose between minima.
        tilt = slanted(near.shape[1]) * np.sign(self.design.basis.diagonal())
        design = rows.designs[self.design.formula]
        return least_check_loss(design, self.response(rows), rows.weights, self.level, near, tilt)


def locate_regression(dataset: Dataset, regression: Regression, near: Array) -> Located:
    """On many rows, `near` must be close to the answer."""
    sample, blocks = dataset.sample, dataset.blocks
    if len(sample) <= ALL_ROWS_UP_TO and not dataset.is_sampled:
        return Located(regression.solve(near, sample), sample)
    count = len(sample) * dataset.total / sample.weights.sum()
    share = max(_NEAR_ROWS * np.sqrt(count * near.size), _LEAST_NEAR_ROWS) / count
    sizes = np.abs(regression.residuals(near, sample))
    while True:
        width = np.quantile(sizes, share) if share < 0.5 else np.inf
        rows = condense(blocks, partial(regression.residuals, near), -width, width)
        found = regression.solve(near, rows)
        if width == np.inf:
            return Located(found, rows)
        # Averaging can only lower the loss, so equality shows that no row changed sides.
        loss, _ = blocks.sum(partial(regression.loss, found), 4 + near.size)
        if loss <= regression.loss(found, rows)[0] * (1 + _ROUNDING):
            return Located(found, rows)
        share *= _WIDENING
