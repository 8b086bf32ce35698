"""Checks a maximum at a kink, where there is no gradient and no Hessian."""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.general import GeneralLikelihood
from pmle.backend.jets import Jet
from pmle.backend.likelihood import score_products
from pmle.data.dataset import Dataset, distinct
from pmle.data.rows import Rows, Totals, concatenate
from pmle.errors import Finding
from pmle.families.links import IDENTITY
from pmle.solve.kinks import locations, spread
from pmle.solve.newton import Optimum, blocked

_ON_KINK = 1e-7  # of a component's spread


def _split_scores(objective: GeneralLikelihood, theta: Array, near: float, rows: Rows) -> Totals:
    """The log-likelihood, the score of the rows off every kink, and the rows on one."""
    y = rows.y[:, 0]
    on = np.zeros((1, len(rows)), bool)
    for predictor in locations(objective).values():
        location = predictor.parameter.link.inverse(objective.predict(predictor, theta[None], rows))
        on |= rows.exact & (np.abs(y - location) <= near + 2e-15 * np.abs(y))
    value = objective.pointwise(theta[None], rows)[0] @ rows.weights[0]
    return value, objective.scores(theta, rows) @ (rows.weights * ~on)[0], [rows.take(on[0])]


def _smallest_subgradient(
    objective: GeneralLikelihood, theta: Array, smooth: Array, on: Rows, near: float, metric: Array
) -> tuple[Array, Array]:
    """A row on a kink may take any slope between its two sides; these are the ones that balance."""
    from scipy.optimize import lsq_linear

    sides = []
    for side in (-1, 1):
        y = on.y + side * (2 * near + 8e-15 * np.abs(on.y))
        nudged = Rows(y, on.weights, None if on.upper is None else y[:, 0], on.known, on.designs)
        sides.append(objective.scores(theta, nudged) * on.weights)
    base, jumps = smooth + sides[0].sum(1), sides[1] - sides[0]
    if jumps.shape[1] == 1:
        pull = metric @ jumps[:, 0]
        shares = np.clip(-(metric @ base) @ pull / (pull @ pull), 0, 1)[None]
    else:
        shares = lsq_linear(metric @ jumps, -metric @ base, (0, 1), "bvls", tol=1e-14).x
    return base + jumps @ shares, shares


def _expected(objective: GeneralLikelihood, theta: Array, rows: Rows) -> Totals:
    """The expected information: declared by a lone family, else the scores' outer product."""
    model = objective.model
    if model.count > 1 or model.is_truncated or rows.upper is not None:
        return score_products(objective, theta, rows)
    (part,) = objective.parts(theta[None], rows)
    assert part.family.kink
    values, second = part.values(), {}
    slopes = {
        name: 1.0 if slot.link is IDENTITY else values[name] for name, slot in part.free.items()
    }
    for (a, b), information in part.family.kink.information(**values).items():
        if a in slopes and b in slopes:
            second[part.free[a].key, part.free[b].key] = -information * slopes[a] * slopes[b]
    return (-objective.contract(Jet(np.zeros((1, 1)), {}, second), rows, 1, 2)[2][0],)


def inspect(
    objective: GeneralLikelihood, theta: Array, condensed: Dataset, dataset: Dataset
) -> tuple[Optimum, tuple[Finding, ...]]:
    """The summit as a verdict needs it: the smallest subgradient and the expected information."""
    near = _ON_KINK * spread(objective, theta[None], dataset.sample)
    value, gradient, found = condensed.blocks.sum(partial(_split_scores, objective, theta, near))
    rows = dataset if objective.model.has_covariates else condensed
    (information,) = rows.blocks.sum(partial(_expected, objective, theta), 4 + objective.size)
    on, shares = concatenate(found), np.empty(0)
    metric = np.diag(1 / np.sqrt(np.diag(information) + 1e-300))
    if len(on) and np.isfinite(gradient).all() and np.isfinite(metric).all():
        merged = distinct(on)  # tied rows share one slope
        gradient, shares = _smallest_subgradient(objective, theta, gradient, merged, near, metric)
    free = ~blocked(theta, gradient, objective.box)
    step = np.zeros_like(theta)
    if np.isfinite(information).all():
        scaled = (metric @ information @ metric)[np.ix_(free, free)]
        step[free] = np.linalg.lstsq(scaled, (metric @ gradient)[free])[0] * np.diag(metric)[free]
    gain = gradient @ step / 2
    findings = []
    if (
        objective.model.has_covariates
        and (np.abs(shares - 0.5) > 0.5 - 1e-5).any()
        and len(shares) <= len(theta) - 1
    ):
        message = (
            "Other coefficients nearby fit exactly as well, as happens with an even number of rows "
            "in a group. The reported ones are one such maximum; rely on their intervals."
        )
        findings.append(Finding("flat_top", message))
    optimum = Optimum(theta, value, gradient, -information, step, gain, np.asarray(gain < 1e-6))
    return optimum, tuple(findings)
