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
from pmle.uncertainty.residuals import average_where_random, dispersion, uniform_residuals

_COUNTED = 2000
_ANDERSON_DARLING = 4.5  # its 0.5% point
_KOLMOGOROV = 1.73  # likewise
_DISPERSION_ERRORS = 4  # by which the dispersion must be off 1, so that it is no chance
_LEAST_DISPERSION = 0.25  # and by this much, which moves a standard error by about 12%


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
        which = "other covariates" if model.has_covariates else "covariates"
        options = [f"a formula for {name} with {which}"]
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


def misfit(
    model: Model, values: Array, rows: Rows, clusters: int | None = None
) -> list[Finding | None]:
    """One answer for each fit of a batch. A cluster may say no more than one row, and counts so."""
    if model.levels:  # a probability for each level fits exactly
        return [None] * len(values)
    if model.parts:
        return _of_latent_classes(model, values, rows, clusters)
    count = np.minimum(rows.weights.sum(-1), min(clusters or _COUNTED, _COUNTED))
    is_tabulated = model.is_discrete and not model.has_covariates and len(rows) < SAMPLE_ROWS
    if len(rows) > _COUNTED and not is_tabulated:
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
        ratios, is_off = _dispersions(fitted.marginal(0), rows, count)
        for member in np.flatnonzero(is_off):
            ratio = ratios[member]
            kind = "underdispersed" if ratio < 1 else "overdispersed"
            if clusters:
                harm, remedy = (
                    "which the clustered errors allow for and predicted counts do not",
                    "",
                )
            else:
                harm = "so standard errors that rest on the model are wrong"
                remedy = "Use uncertainty.intervals: sandwich."
            message = (
                f"The counts are {kind}: their variance is {ratio:.3g} times the model's, "
                f"{harm}. {remedy if ratio < 1 else advice(member)}"
            )
            findings[member] = Finding("misfit", message.strip())
    return findings


def _dispersions(counts: Univariate, rows: Rows, count: Array) -> tuple[Array, Array]:
    """Each fit's, and whether it is clearly not 1. Its error is that of Poisson counts."""
    ratio, variance = dispersion(counts, rows), counts.moments()[1]
    share = (rows.weights * (variance > 0)).sum(-1) / rows.weights.sum(-1)
    error = np.sqrt(average_where_random(2 + 1 / variance, variance, rows) / (count * share))
    return ratio, np.abs(ratio - 1) > np.maximum(_DISPERSION_ERRORS * error, _LEAST_DISPERSION)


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
    is_excused = is_drawn & (rows.weights > 1).any(1)  # repeats would share one random residual
    if is_excused.all():
        return np.zeros(0, bool)
    if model.is_discrete and not is_drawn:
        u = fitted.below(rows.y[:, 0])
    elif fitted.has_atom_at_zero and not is_drawn:  # the zeros are one row: the middle of its step
        u = fitted.below(rows.y[:, 0]) * np.where(rows.y[:, 0] == 0, 0.5, 1.0)
    else:
        u = uniform_residuals(fitted, rows, column, np.random.default_rng(0), as_alone=True)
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
    variance = np.maximum(u * (1 - u), 0.02 / count[:, None] ** 2)  # finite where u is 0 or 1
    squares = (reached - shares / 2 - u) ** 2
    return (count * (shares * squares / variance).sum(-1) > _ANDERSON_DARLING) & ~is_excused
