"""Checks a maximum at a kink, where there is no gradient and no Hessian."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.backend.univariate.kinks import Kinks
from pmle.data.dataset import Dataset, distinct
from pmle.data.rows import Blocks, Rows, Totals, concatenate
from pmle.solve.newton import Optimum, blocked

_ON_KINK = 1e-7  # of a component's spread
_PAST_ROUNDING = 40 * np.finfo(float).eps  # moves a value clearly to one side of a kink
_TOLERANCE = 1e-6  # of log-likelihood still to be gained
_ONE_SIDED = 1e-5  # a row whose slope is this near that of one side could leave the kink for free
_ROUNDING = 1e-9  # of such a slope


def expected_information(objective: Objective, kinks: Kinks, theta: Array, blocks: Blocks) -> Array:
    """Declared by a lone family, and otherwise the scores' outer product. For a batch."""
    return blocks.sum(partial(_information, objective, kinks, theta), 4 + theta.size)[0]


def _information(objective: Objective, kinks: Kinks, theta: Array, rows: Rows) -> Totals:
    if kinks.is_alone(rows):
        return kinks.declared_information(theta, rows)
    return objective.score_products(theta, rows)


def _split_scores(
    objective: Objective, kinks: Kinks, theta: Array, near: Array, rows: Rows
) -> Totals:
    """The log-likelihood, the score of the rows off every kink, and the rows on one."""
    on_kink = kinks.rows_on_kink(theta, rows, near)
    value, score, _ = objective.evaluate(theta, rows.reweighted(rows.weights * ~on_kink), 1)
    on = rows.where(on_kink)
    return value + (objective.evaluate(theta, on, 0).value if len(on) else 0.0), score, [on]


def _smallest_subgradient(
    objective: Objective, theta: Array, smooth: Array, on: Rows, near: Array, units: Array
) -> tuple[Array, Array]:
    """A row on a kink may take any slope between its two sides; these are the ones that balance.

    Also gives whether the maximum can slide, because a row that holds it could leave for free.
    """
    sides = []
    for side in (-1, 1):
        y = on.y + side * (2 * near[..., None] + _PAST_ROUNDING * np.abs(on.y))
        nudged = Rows(y, on.weights, None if on.upper is None else y[:, 0], on.known, on.designs)
        sides.append(objective.scores(theta, nudged) * on.weights[:, None])
    base, jumps = smooth + sides[0].sum(2), sides[1] - sides[0]
    shares = _balancing_shares(jumps * units[..., None], -base * units)
    is_real = on.weights > 0
    is_one_sided = is_real & (np.minimum(shares, 1 - shares) < _ONE_SIDED)
    return base + np.matvec(jumps, shares), is_one_sided.any(1) & (is_real.sum(1) < theta.shape[1])


def _balancing_shares(jumps: Array, wanted: Array) -> Array:
    """Least squares for jumps @ shares = wanted, with each share between 0 and 1."""
    shares = np.matvec(np.linalg.pinv(jumps), wanted)
    is_outside = (np.abs(shares - 0.5) > 0.5 + _ROUNDING).any(1)
    for member in np.flatnonzero(is_outside) if shares.shape[1] > 1 else ():
        from scipy.optimize import lsq_linear

        shares[member] = lsq_linear(jumps[member], wanted[member], (0, 1), "bvls", tol=1e-14).x
    return np.clip(shares, 0, 1)


def _alike(on: Rows, members: Array, most: int) -> Iterator[tuple[Array, Rows]]:
    """Members with no more than `most` rows on a kink go together. In the others, tied rows share
    one slope."""
    counts = (on.weights[members] > 0).sum(1)
    if len(plain := members[(counts > 0) & (counts <= most)]):
        own = on.members(plain)
        yield plain, own.where(own.weights > 0)
    for member in members[counts > most, None]:
        own = on.members(member)
        yield member, distinct(own.where(own.weights > 0))


def examine(
    objective: Objective, kinks: Kinks, theta: Array, condensed: Dataset, dataset: Dataset
) -> tuple[Optimum, Array]:
    """A batch of optima as a verdict needs them: the smallest subgradient and the expected
    information. Also gives whether each could slide at no cost."""
    near = _ON_KINK * kinks.spreads(theta, dataset.sample)
    split = partial(_split_scores, objective, kinks, theta, near)
    value, gradient, found = condensed.blocks.sum(split, 4 + theta.size)
    blocks = (dataset if objective.model.has_covariates else condensed).blocks
    information = expected_information(objective, kinks, theta, blocks)
    units = 1 / np.sqrt(information.diagonal(0, 1, 2) + np.finfo(float).tiny)
    is_finite = np.isfinite(gradient).all(1) & np.isfinite(information).all((1, 2))
    can_slide, located = np.zeros(len(theta), bool), kinks.mask(objective.size).sum()
    for own, on in _alike(concatenate(found), np.flatnonzero(is_finite), located):
        gradient[own], can_slide[own] = _smallest_subgradient(
            objective, theta[own], gradient[own], on, near[own], units[own]
        )
    units = np.where(is_finite[:, None] & ~blocked(theta, gradient, objective.box), units, 0.0)
    scaled = np.nan_to_num(information) * units[:, None] * units[..., None]
    step = units * np.matvec(np.linalg.pinv(scaled, hermitian=True), units * gradient)
    gain = np.vecdot(gradient, step) / 2
    return Optimum(theta, value, gradient, -information, step, gain, gain < _TOLERANCE), can_slide
