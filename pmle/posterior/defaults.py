"""The default priors: flat where that gives a proper posterior, and otherwise weak."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.backend.univariate.predictors import family_start, representative
from pmle.data.rows import Rows
from pmle.families.links import IDENTITY, POSITIVE, REAL
from pmle.families.sample import Sample
from pmle.model import Model
from pmle.model.mixing import WEIGHT
from pmle.model.priors import FormPrior, Prior
from pmle.model.variables import is_free, partly_tied
from pmle.posterior.collapse import without_collapse
from pmle.solve.solution import Solution
from pmle.status import USABLE

_LOG_SPREAD = 2.0  # 95% of a weak prior lies within a factor of 50 of the data's own scale
_SPREAD = 2.5  # of a weak normal prior, in units of the predictor (Gelman and others, 2008)
_ROUNDING = 1e-9  # of a prior's spread: a centre this near 0 is 0
_RIDGE = 1e-9  # keeps a term's prior proper when the sample of rows misses it


def flat_is_proper(solution: Solution) -> bool:
    """Only cases known to give a proper posterior with finite means and variances."""
    model = solution.model
    if not model.univariate or model.is_mixture or model.is_truncated:
        return False
    if solution.status not in USABLE or solution.dataset.sample.upper is not None:
        return False
    family = model.univariate[0].family
    formulas = [p for p in model.parameters if p.formula]
    if any(p.name not in family.flat_formula or p.link is not p.range.link for p in formulas):
        return False
    slopes = sum(len(model.designs[p.formula or ""].terms) - 1 for p in formulas)
    return family.flat_from is not None and solution.dataset.total >= family.flat_from + slopes


def weak_priors(solution: Solution, requested: set[int]) -> dict[int, Prior]:
    """By entry, scaled to the data. The entries `requested` have priors of their own."""
    model, rows = solution.model, solution.dataset.sample
    priors = list(_for_columns(model, rows)) if len(model.columns) > 1 and not model.parts else []
    for k in range(len(model.univariate)):
        priors += _for_family(solution, model, rows, k, requested)
    priors += _for_latent_classes(solution)
    for k in range(1, model.classes) if model.mixing.formula else ():
        priors += _for_coefficients(
            solution, k, WEIGHT, model.mixing.formula or "", _SPREAD, requested
        )
    free = is_free(model)
    priors = without_collapse([prior for prior in priors if free[prior.positions[0]]], solution)
    return {prior.positions[0]: replace(prior, is_default=True) for prior in priors}


def form_priors(solution: Solution) -> tuple[FormPrior, ...]:
    """Centred on the columns' own spreads. Axes have no order, so theirs are alike, and wider."""
    model = solution.model
    if not (model.form and model.is_partly_tied):
        return ()
    rows = solution.dataset.sample
    logs = np.log(Sample.of_seen(rows.y[0], rows.weights).sd[:, 0])
    shape, shape_sd = logs - logs.mean(), _LOG_SPREAD
    if model.form.has_axes:
        shape, shape_sd = np.zeros(len(logs)), float(np.hypot(_LOG_SPREAD, logs.std()))
    positions, least = partly_tied(model), model.least_spreads
    return (FormPrior(model.form, positions, logs.mean(), _LOG_SPREAD, shape, shape_sd, least),)


def _prior(family: str, position: int, mu: float, sigma: float) -> Prior:
    return Prior(family, {"mu": float(mu), "sigma": float(sigma)}, (position,))


def _for_family(
    solution: Solution, model: Model, rows: Rows, k: int, requested: set[int]
) -> Iterator[Prior]:
    """`model` and `rows` are the solution's, or those of one of its columns."""
    component = model.univariate[k]
    family, sample = component.family, representative(component.family, rows)
    start = {name: x.item() for name, x in family_start(component, sample, rows).items()}
    for p in component.parameters:
        if not p.is_free:
            continue
        width, first = _SPREAD, model.places[k, p.name].start
        if p.link is IDENTITY and p.name == family.location:
            spread = start[family.scale] if family.scale else sample.sd.item()
            seen = family.location_of.forward(sample.y[sample.weights > 0])
            width = max(_SPREAD * spread, np.ptp(seen) / 2)
        elif p.link is IDENTITY:
            width = _SPREAD * (abs(start[p.name]) or 1.0)
        if p.formula:
            yield from _for_coefficients(solution, k, p.name, p.formula, width, requested)
        elif p.range is REAL:
            yield _prior("normal", first, np.clip(start[p.name], *p.bounds), width)
        elif p.range is POSITIVE:
            yield _prior("log_normal", first, np.log(start[p.name]), _LOG_SPREAD)


def _for_latent_classes(solution: Solution) -> Iterator[Prior]:
    """Each column of numbers has the priors that it would have alone."""
    model, rows = solution.model, solution.dataset.sample
    positions = model.to_plain(np.arange(len(model.entries)))
    for own in model.measured:
        for k in range(model.count):
            for prior in _for_family(solution, own.model, own.rows(rows), k, set()):
                yield replace(prior, positions=(int(positions[own.entries[prior.positions[0]]]),))


def _for_coefficients(
    solution: Solution, k: int, name: str, formula: str, width: float, requested: set[int]
) -> Iterator[Prior]:
    """Zellner's g-prior: alike for every pattern that the terms can give the predictor.

    So it does not depend on a covariate's origin or units, or on a factor's reference level.
    """
    from scipy.linalg import rq

    model, rows, objective = solution.model, solution.dataset.sample, solution.estimate.objective
    design, shares = rows.designs[formula], rows.weights[0] / rows.weights.sum()
    gram = (design * shares) @ design.T + _RIDGE * np.eye(len(design))
    # coefficients = root @ u, where the length of u is the predictor's root mean square
    root = model.designs[formula].basis @ np.linalg.inv(np.linalg.cholesky(gram)).T
    positions = np.arange(len(model.entries))[model.places[k, name]]
    width = max(width, _SPREAD * _fitted_movement(solution, name, formula, root))
    typical = objective.values(objective.centre)
    spreads = width * np.linalg.norm(root, axis=1)
    typical[positions] *= np.abs(typical[positions]) > _ROUNDING * spreads

    def combined(own: Array, row: Array, note: str) -> Prior:
        coefficients = row / row[0]
        parameters = {"mu": float(coefficients @ typical[own]), "sigma": width / abs(row[0])}
        return Prior("normal", parameters, tuple(own.tolist()), tuple(coefficients), note=note)

    has_intercept = bool(np.allclose(design[0], design[0, 0]))
    if has_intercept:
        note = "at the covariates' means" if len(positions) > 1 else ""
        yield combined(positions, np.linalg.inv(root)[0], note)
    slopes = [j for j in range(has_intercept, len(positions)) if positions[j] not in requested]
    if not slopes:
        return
    independent = np.linalg.inv(rq(root[slopes], mode="economic")[0])
    for i, j in enumerate(slopes):
        prior = combined(positions[slopes[i:]], independent[i, i:], "")
        if len(slopes) > 1:  # the reader wants the coefficient's own prior
            alone = _prior("normal", positions[j], typical[positions[j]], spreads[j])
            prior = replace(prior, marginal=alone, note="jointly with the other slopes")
        yield prior


def _fitted_movement(solution: Solution, name: str, formula: str, root: Array) -> float:
    """How far the fitted predictor lies from its typical value, less what is noise.

    The largest among the components, whose priors must be alike for them to be exchangeable.
    """
    if solution.status not in USABLE:
        return 0.0
    model, point = solution.model, solution.estimate
    objective, inverse, squares = point.objective, np.linalg.inv(root), [0.0]
    moved = point.values - objective.values(objective.centre)
    for k, component in enumerate(model.univariate):
        if any((p.name, p.formula) == (name, formula) for p in component.parameters):
            place = model.places[k, name]
            slopes = inverse @ objective.jacobian(point.theta)[place]
            noise = np.sum(slopes @ point.known_covariance * slopes)
            squares.append(np.sum((inverse @ moved[place]) ** 2) - noise)
    return float(np.sqrt(np.nanmax(squares)))


def _for_columns(model: Model, rows: Rows) -> Iterator[Prior]:
    sample = Sample.of_seen(rows.y[0], rows.weights)
    means, spreads = sample.mean[:, 0], sample.sd[:, 0]
    widths = np.maximum(_SPREAD * spreads, (sample.greatest - sample.least)[:, 0] / 2)
    for position, entry in enumerate(model.entries):
        if model.is_weight[position]:
            continue
        column = model.columns.index(entry.index[0]) if entry.index else slice(None)
        if entry.name == "mu":
            yield _prior("normal", position, means[column].mean(), widths[column].max())
        elif entry.range is POSITIVE:
            power = 2 if entry.name == "cov" else 1  # a variance, or a standard deviation
            centre = power * np.log(spreads[column]).mean()
            yield _prior("log_normal", position, centre, power * _LOG_SPREAD)
