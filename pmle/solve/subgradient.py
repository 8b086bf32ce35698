"""Checks a maximum at a kink, where there is no gradient and no Hessian."""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.backend.univariate.kinks import Kinks
from pmle.data.dataset import Dataset, distinct
from pmle.data.rows import Blocks, Rows, Totals, concatenate
from pmle.errors import Finding
from pmle.solve.newton import Optimum, blocked

_ON_KINK = 1e-7  # of a component's spread
_PAST_ROUNDING = 40 * np.finfo(float).eps  # moves a value clearly to one side of a kink
_TOLERANCE = 1e-6  # of log-likelihood still to be gained
_ONE_SIDED = 1e-5  # a row whose slope is this near that of one side could leave the kink for free


def expected_information(objective: Objective, kinks: Kinks, theta: Array, blocks: Blocks) -> Array:
    """Declared by a lone family, and otherwise the scores' outer product. For a batch."""

    return blocks.sum(partial(_information, objective, kinks, theta), 4 + theta.size)[0]


def _information(objective: Objective, kinks: Kinks, theta: Array, rows: Rows) -> Totals:
    if kinks.is_alone(rows):
        return kinks.declared_information(theta, rows)
    return objective.score_products(theta, rows)


def _split_scores(
    objective: Objective, kinks: Kinks, theta: Array, near: float, rows: Rows
) -> Totals:
    """The log-likelihood, the score of the rows off every kink, and the rows on one."""
    on_kink, weights = kinks.rows_on_kink(theta[None], rows, near)[0], rows.weights[0]
    value = objective.pointwise(theta[None], rows)[0] @ weights
    score = objective.scores(theta[None], rows)[0] @ (weights * ~on_kink)
    return value, score, [rows.take(on_kink)]


def _smallest_subgradient(
    objective: Objective, theta: Array, smooth: Array, on: Rows, near: float, metric: Array
) -> tuple[Array, Array]:
    """A row on a kink may take any slope between its two sides; these are the ones that balance."""
    from scipy.optimize import lsq_linear

    sides = []
    for side in (-1, 1):
        y = on.y + side * (2 * near + _PAST_ROUNDING * np.abs(on.y))
        nudged = Rows(y, on.weights, None if on.upper is None else y[:, 0], on.known, on.designs)
        sides.append(objective.scores(theta[None], nudged)[0] * on.weights)
    base, jumps = smooth + sides[0].sum(1), sides[1] - sides[0]
    if jumps.shape[1] == 1:
        jump = metric @ jumps[:, 0]
        shares = np.clip(-(metric @ base) @ jump / (jump @ jump), 0, 1)[None]
    else:
        shares = lsq_linear(metric @ jumps, -metric @ base, (0, 1), "bvls", tol=1e-14).x
    return base + jumps @ shares, shares


def examine(
    objective: Objective, kinks: Kinks, theta: Array, condensed: Dataset, dataset: Dataset
) -> tuple[Optimum, tuple[Finding, ...]]:
    """The optimum as a verdict needs it: the smallest subgradient and the expected information."""
    has_covariates = objective.model.has_covariates
    near = _ON_KINK * kinks.spread(theta[None], dataset.sample)
    split = partial(_split_scores, objective, kinks, theta, near)
    value, gradient, found = condensed.blocks.sum(split)
    blocks = (dataset if has_covariates else condensed).blocks
    information = expected_information(objective, kinks, theta[None], blocks)[0]
    on, shares = concatenate(found), np.empty(0)
    metric = np.diag(1 / np.sqrt(np.diag(information) + np.finfo(float).tiny))
    if len(on) and np.isfinite(gradient).all() and np.isfinite(metric).all():
        merged = distinct(on)  # tied rows share one slope
        gradient, shares = _smallest_subgradient(objective, theta, gradient, merged, near, metric)
    free = ~blocked(theta, gradient, objective.box)
    step = np.zeros_like(theta)
    if np.isfinite(information).all():
        scaled = (metric @ information @ metric)[np.ix_(free, free)]
        step[free] = np.linalg.lstsq(scaled, (metric @ gradient)[free])[0] * np.diag(metric)[free]
    gain = gradient @ step / 2
    optimum = Optimum(theta, value, gradient, -information, step, gain, gain < _TOLERANCE)
    can_slide = (np.minimum(shares, 1 - shares) < _ONE_SIDED).any() and len(shares) < len(theta)
    if not (has_covariates and can_slide):
        return optimum, ()
    message = (
        "Other coefficients nearby fit exactly as well, as happens with an even number of rows "
        "in a group. The reported ones are one such maximum; rely on their intervals."
    )
    return optimum, (Finding("flat_top", message),)
