"""The exact location for a kinked family: a weighted quantile, or a quantile regression.

Only the rows near the answer decide it. Those above and those below are each replaced by one
average row (Portnoy and Koenker, 1997), which leaves the likelihood near the answer unchanged.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.data.dataset import Dataset
from pmle.data.rows import Blocks, Rows, Totals, concatenate
from pmle.families.sample import Sample

Residuals = Callable[[Array, Rows], Array]  # (coefficients, rows) -> y - location


class Located(NamedTuple):
    coefficients: Array
    condensed: Rows  # the same likelihood and score at the answer, in few rows
    flat: tuple[float, float] | None = None  # the range of a plain location that is not unique


def _sides(residuals: Callable[[Rows], Array], low: float, high: float, rows: Rows) -> Totals:
    residual, weights = residuals(rows), rows.weights[0]
    below, above = residual < low, residual > high
    sides = np.stack([weights * below, weights * above], 1)
    return [rows.take(~(below | above))], sides.sum(0), *(array @ sides for array in rows.arrays())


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
    target, slack = level * cumulative[..., -1:], 1e-13 * cumulative[..., -1:]
    ends = ((cumulative < target + side * slack).sum(-1, keepdims=True) for side in (-1, 1))
    low, high = (np.take_along_axis(ordered, np.minimum(end, y.shape[-1] - 1), -1) for end in ends)
    return low[..., 0], high[..., 0]


def locate_plain(dataset: Dataset, level: float, bounds: tuple[float, float]) -> Located:
    rows, limits = dataset.sample, (-np.inf, np.inf)
    sample = Sample(rows.y[:, 0], rows.weights)
    spread = 2 * np.sqrt((rows.weights**2).sum()) / rows.weights.sum()
    while True:
        if dataset.is_sampled:
            low, high = level - spread, level + spread
            limits = (
                sample.quantile(low).item() if low > 0 else -np.inf,
                sample.quantile(high).item() if high < 1 else np.inf,
            )
            rows = condense(dataset.blocks, _values, *limits)
        low, high = map(float, weighted_quantile(_values(rows), rows.weights[0], level))
        if limits[0] <= low and high <= limits[1]:
            break
        spread *= 4
    low, high = np.clip([low, high], *bounds)
    location = low + (high - low) / 2
    if dataset.is_sampled:
        inside = limits[0] <= location <= limits[1]
        rows = condense(rows if inside else dataset.blocks, _values, location, location)
    return Located(np.array([location]), rows, (low, high) if low < high else None)


def _linear_program(design: Array, residual: Array, weights: Array, level: float) -> Array:
    """The step that minimises the check loss, as the multipliers of the dual program."""
    from scipy.optimize import linprog

    unit, weights = (
        np.median(np.abs(residual)) or np.abs(residual).max() or 1.0,
        weights / np.median(weights),
    )
    result = linprog(
        -residual / unit,
        A_eq=design,
        b_eq=np.zeros(len(design)),
        bounds=np.c_[weights * (level - 1), weights * level],
        method="highs-ds",
        options={"presolve": False, "dual_feasibility_tolerance": 1e-10},
    )
    return -result.eqlin.marginals * unit if result.status == 0 else np.full(len(design), np.nan)


def locate_regression(
    dataset: Dataset, level: float, formula: str, residuals: Residuals, near: Array
) -> Located:
    """`near` is close to the answer, in the coefficients of the whitened design."""

    def loss(coefficients: Array, rows: Rows) -> float:
        residual = residuals(coefficients, rows)
        return rows.weights[0] @ (residual * (level - (residual < 0)))

    sample = dataset.sample
    count = len(sample) * dataset.total / sample.weights.sum()
    share = max(1.2 * np.sqrt(count * len(near)), 300) / count
    while True:
        width = np.quantile(np.abs(residuals(near, sample)), share) if share < 0.5 else np.inf
        rows = condense(dataset.blocks, partial(residuals, near), -width, width)
        step = _linear_program(rows.designs[formula], residuals(near, rows), rows.weights[0], level)
        if width == np.inf:
            return Located(near + step, rows)
        # Averaging can only lower the loss, so equality shows that no row changed sides.
        check = condense(dataset.blocks, partial(residuals, near + step), -width / 100, width / 100)
        if loss(near + step, check) <= loss(near + step, rows) * (1 + 1e-13):
            return Located(near + step, rows)
        share *= 3
