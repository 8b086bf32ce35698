"""A quick look for clear misfit, made on every fit.

Its thresholds are those for known parameters, which is conservative, and it counts at most 2,000
observations, so that it reports departures that matter rather than any that a large sample shows.
"""

import numpy as np

from pmle.arrays import Array
from pmle.backend.conditional import where_seen
from pmle.backend.distribution import Univariate, distribution
from pmle.data.dataset import SAMPLE_ROWS, distinct
from pmle.data.rows import Rows
from pmle.errors import Finding
from pmle.families import FAMILIES
from pmle.families.family import BINARY
from pmle.families.links import TRIALS
from pmle.model import Model
from pmle.model.covariance import FULL
from pmle.uncertainty.resample import uniform_residuals

_COUNTED = 2000
_ANDERSON_DARLING = 4.5  # its 0.5% point
_KOLMOGOROV = 1.73  # likewise


def what_to_try(model: Model, values: Array, rows: Rows) -> str:
    """Advice for one fit that does not describe its rows. It names only models that can."""
    if model.is_mixture or not model.univariate:
        is_constrained = len(model.columns) > 1 and model.form != FULL
        return f"Try more components{', or covariance: full' if is_constrained else ''}."
    family, fitted = model.univariate[0].family, distribution(model, values[None], rows).marginal(0)
    names = family.instead
    is_plain = rows.upper is None and not model.is_truncated
    if _has_no_spread_parameter(model) and is_plain and dispersion(fitted, rows)[0] < 1:
        # The other families can only add spread.
        names = () if TRIALS in family.parameters.values() else ("discrete_weibull",)
    names = tuple(name for name in names if _can_help(name, fitted, rows))
    families = " or ".join(name for name in names if name != "mixture")
    options = [f"the family {families}"] if families else []
    options += [f"a mixture of {family.name} components"] if "mixture" in names else []
    if not options:
        name = family.location or next(p.name for p in model.parameters if p.range is not TRIALS)
        options = [f"a formula for {name} with {'other ' * model.has_covariates}covariates"]
    return f"Try {', or '.join(options)}."


def _can_help(name: str, fitted: Univariate, rows: Rows) -> bool:
    """Whether the family can produce these values and, if it adds zeros, whether they lack any."""
    family = FAMILIES.get(name)
    if family is None:  # a mixture
        return True
    y, weights = np.broadcast_arrays(rows.y[:, 0], rows.weights * rows.exact)
    if family.inflates:
        expected = fitted.below(np.zeros((1, 1)))
        return bool((weights * ((y == 0) - expected)).sum() > 0)
    return bool(family.support.holds(y[weights > 0]).all())


def dispersion(fitted: Univariate, rows: Rows) -> Array:
    """The mean squared Pearson residual, which is near 1 under the model: (batch,)"""
    mean, variance = fitted.moments()
    return _average_where_random((rows.y[:, 0] - mean) ** 2 / variance, variance, rows)


def _average_where_random(values: Array, variance: Array, rows: Rows) -> Array:
    """Rows with no variance, such as those with no trials, say nothing. With no others, it is 1."""
    weights = rows.weights * (variance > 0)
    total = weights.sum(-1)
    return np.where(total > 0, (np.where(variance > 0, values, 0) * weights).sum(-1) / total, 1.0)


def misfit(
    model: Model, values: Array, rows: Rows, clusters: int | None = None
) -> list[Finding | None]:
    """One answer for each fit of a batch. A cluster may say no more than one row, and counts so."""
    if model.levels:  # a probability for each level fits exactly
        return [None] * len(values)
    if model.parts:
        return _of_latent_classes(model, values, rows, clusters)
    count = np.minimum(rows.weights.sum(-1), min(clusters or _COUNTED, _COUNTED))
    if len(rows) > _COUNTED and (
        model.has_covariates or not model.is_discrete or len(rows) >= SAMPLE_ROWS
    ):
        rows = rows.thinned(_COUNTED)
        count = np.minimum(count, rows.weights.sum(-1) ** 2 / (rows.weights**2).sum(-1))
    fitted = distribution(model, values, rows)
    findings: list[Finding | None] = [None] * len(values)

    def advice(member: np.intp) -> str:
        return what_to_try(model, values[member], rows.members(np.array([member])))

    for column, name in enumerate(model.columns):
        expected, seen = where_seen(model, values, rows, column)
        if not len(seen):
            continue
        counted = count * (seen.weights.sum(-1) / rows.weights.sum(-1))
        for member in np.flatnonzero(_departs(model, expected, seen, column, counted)):
            message = f"The fitted distribution clearly departs from column '{name}'."
            findings[member] = Finding("misfit", f"{message} {advice(member)}")
    if _has_no_spread_parameter(model) and rows.upper is None:
        counts = fitted.marginal(0)
        ratio, variance = dispersion(counts, rows), counts.moments()[1]
        share = (rows.weights * (variance > 0)).sum(-1) / rows.weights.sum(-1)
        noise = np.sqrt(_average_where_random(2 + 1 / variance, variance, rows) / (count * share))
        for member in np.flatnonzero(np.abs(ratio - 1) > np.maximum(4 * noise, 0.25)):
            kind, remedy = "overdispersed", advice(member)
            if ratio[member] < 1:
                kind, remedy = (
                    "underdispersed",
                    "" if clusters else "Use uncertainty.intervals: sandwich.",
                )
            harm = "so standard errors that rest on the model are wrong"
            if clusters:
                harm = "which the clustered errors allow for and predicted counts do not"
            message = (
                f"The counts are {kind}: their variance is {ratio[member]:.3g} times the model's, "
                f"{harm}. {remedy}"
            )
            findings[member] = Finding("misfit", message.strip())
    return findings


def _of_latent_classes(
    model: Model, values: Array, rows: Rows, clusters: int | None
) -> list[Finding | None]:
    """Each column of numbers on its own. The levels' shares always fit."""
    findings: list[Finding | None] = [None] * len(values)
    if model.mixing.formula or model.mixing.has_noise:  # a column is then no plain mixture
        return findings
    for own in model.measured:
        alone = own.rows(rows)
        alone = distinct(alone) if len(alone.weights) == 1 else alone
        for member, found in enumerate(misfit(own.model, values[:, own.entries], alone, clusters)):
            message = (
                f"The fitted distribution clearly departs from column '{own.model.columns[0]}'. "
                "Try another family for it in model.columns, or more classes."
            )
            findings[member] = Finding("misfit", message) if found else findings[member]
    return findings


def _has_no_spread_parameter(model: Model) -> bool:
    if not model.is_discrete or model.count > 1 or model.is_truncated:
        return False
    estimated = [p for p in model.parameters if p.range is not TRIALS]
    return len(estimated) == 1 and model.components[0].support is not BINARY


def _departs(model: Model, fitted: Univariate, rows: Rows, column: int, count: Array) -> Array:
    is_drawn = rows.upper is not None or (model.is_discrete and model.has_covariates)
    is_drawn |= fitted.has_atom_at_zero and model.has_covariates
    if is_drawn and (rows.weights > 1).any():  # repeats would share one random residual
        return np.zeros(0, bool)
    if model.is_discrete and not is_drawn:
        u = fitted.below(rows.y[:, 0])
    elif fitted.has_atom_at_zero and not is_drawn:  # the zeros are one row: the middle of its step
        u = fitted.below(rows.y[:, 0]) * np.where(rows.y[:, 0] == 0, 0.5, 1.0)
    else:
        u = uniform_residuals(fitted, rows, column, np.random.default_rng(0))
    has_ends = any(component.family.support_limits for component in model.univariate)
    if has_ends or model.mixing.has_noise or (model.is_truncated and not model.is_discrete):
        u = np.clip(u, 0.5 / count[:, None], 1 - 0.5 / count[:, None])  # a row on an end has 0 or 1
    u, weights = np.broadcast_arrays(u, rows.weights)
    order = np.argsort(u, -1)
    u, shares = np.take_along_axis(u, order, -1), np.take_along_axis(weights, order, -1)
    shares = shares / shares.sum(-1, keepdims=True)
    reached = shares.cumsum(-1)
    if model.is_discrete and not is_drawn:
        ends_a_run = np.diff(u, append=2) > 0
        return (np.abs(reached - u) * ends_a_run).max(-1) * np.sqrt(count) > _KOLMOGOROV
    gap = (
        shares
        * (reached - shares / 2 - u) ** 2
        / np.maximum(u * (1 - u), 0.02 / count[:, None] ** 2)
    )
    return count * gap.sum(-1) > _ANDERSON_DARLING
