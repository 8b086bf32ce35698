"""Maximises a likelihood with kinks, where Newton's method alone fails."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.backend.densities import Sums
from pmle.backend.objective import Objective
from pmle.backend.univariate.kinks import Kinks
from pmle.backend.univariate.predictors import Predictor
from pmle.data.dataset import Dataset, whole
from pmle.data.rows import Rows
from pmle.errors import Finding
from pmle.families.links import IDENTITY
from pmle.model.parameters import UNBOUNDED
from pmle.solve import free_quantile, quantile, subgradient
from pmle.solve.expansion import by_expansions
from pmle.solve.newton import MOVING, Optimum, newton
from pmle.solve.smooth import maximise
from pmle.solve.smoothing import (
    FINEST,
    WIDEST,
    best_nearby,
    by_smoothing,
    with_locations_held,
)

_ON_ALL_ROWS = 0.03  # of the spread: a kink's width that leaves the simplex few rows to take
_NEAR_GAIN = 0.1  # for each coefficient: within half a standard error of the maximum
_CHEAP_STEPS, _ROUNDED_STEPS = 6, 20  # passes over all the rows; three are usual
_EVERY_LEVEL_UP_TO = 5000  # rows; on more, the search over levels takes seconds
_LAST_LEVEL = 1e-10  # from 0 or 1: the least that leaves the other side of a kink its digits

_FLAT_COEFFICIENTS = Finding(
    "flat_top",
    "Other coefficients nearby fit exactly as well, as happens with an even number of rows in a "
    "group. The reported ones are one such maximum; rely on their intervals.",
)


def roughly(objective: Objective, kinks: Kinks, theta: Array, rows: Rows) -> Optimum:
    """For a batch of data sets, to within a small part of a standard error."""
    level, location = kinks.quantile_level(rows), next(iter(kinks.locations.values()))
    if level is None or location.parameter.formula:
        optimum = by_smoothing(objective, theta, rows)
    else:
        ends = quantile.weighted_quantile(rows.y[:, 0], rows.weights, level)
        theta = theta.copy()
        theta[:, location.place.start] = np.clip(ends, *location.parameter.bounds).mean(0)
        theta[:, location.place] /= location.unit
        optimum = with_locations_held(objective, kinks, theta, rows)
    information = subgradient.expected_information(objective, kinks, optimum.theta, rows)
    step = np.where(kinks.mask(objective.size), 0.0, optimum.step)
    return optimum._replace(hessian=-information, step=step)


def exactly(
    objective: Objective, kinks: Kinks, theta: Array, dataset: Dataset
) -> tuple[Optimum, list[tuple[Finding, ...]]]:
    """The optimum with its smallest subgradient, and each member's findings.

    Only where the location is a quantile at a known level may there be more than one data set.
    """
    ends = None
    if (level := kinks.quantile_level(dataset.sample)) is not None:
        theta, located = _at_quantile(objective, kinks, theta, dataset, level)
        condensed, ends = whole(located.condensed), located.ends
        optimum, can_slide = subgradient.examine(objective, kinks, theta, condensed, dataset)
    else:
        for found in _maxima(objective, kinks, theta, dataset):
            optimum, can_slide = subgradient.examine(objective, kinks, found, dataset, dataset)
            if optimum.converged:
                break
    if ends is not None:
        return optimum, [_flat_location(kinks.locations[0], *own) for own in ends.tolist()]
    is_flat = can_slide & objective.model.has_covariates
    return optimum, [(_FLAT_COEFFICIENTS,) if own else () for own in is_flat]


def _maxima(objective: Objective, kinks: Kinks, theta: Array, dataset: Dataset) -> Iterator[Array]:
    """Of one data set. If the first fails its examination, a slower route may give another."""
    if _has_free_level(objective, dataset):
        yield _at_best_quantile(objective, kinks, theta[0], dataset)[None]
    elif not dataset.is_sampled:
        theta = by_smoothing(objective, theta, dataset.sample, FINEST).theta
        yield best_nearby(objective, kinks, theta[0], dataset.sample)[None]
    else:
        if all(own.parameter.link is IDENTITY for own in kinks.locations.values()):
            yield from by_expansions(objective, kinks, theta, dataset)
        yield by_smoothing(objective, theta, dataset.sample, FINEST, dataset.blocks).theta


def _flat_location(location: Predictor, low: float, high: float) -> tuple[Finding, ...]:
    message = (
        f"Every {location.parameter.name} from {low:.12g} to {high:.12g} is a maximum, and the "
        "midpoint is reported. Quote the range if it is wide against the standard error."
    )
    return (Finding("flat_top", message),) if low < high else ()


def _at_quantile(
    objective: Objective, kinks: Kinks, theta: Array, dataset: Dataset, level: float
) -> tuple[Array, quantile.Located]:
    location, sample = kinks.locations[0], dataset.sample
    p, theta = location.parameter, theta.copy()
    if p.formula:
        regression = quantile.Regression(objective.model.designs[p.formula], p.offset, level)
        if len(sample) > quantile.ALL_ROWS_UP_TO:
            on_sample = by_smoothing(objective, theta, sample, WIDEST)
            theta = on_sample.theta
            if dataset.is_sampled:
                theta = _near_on_all_rows(objective, kinks, regression, on_sample, dataset)
        near = theta[:, location.place] * location.unit
        located = quantile.locate_regression(dataset, regression, near)
    else:
        located = quantile.locate_plain(dataset, level, p.bounds)
    theta[:, location.place] = located.coefficients / location.unit
    others = with_locations_held(objective, kinks, theta, located.condensed)
    is_last = others.converged & (np.abs(others.step).max(1, initial=0) < MOVING)
    return np.clip(others.theta + others.step * is_last[:, None], *objective.box), located


def _near_on_all_rows(
    objective: Objective,
    kinks: Kinks,
    regression: quantile.Regression,
    on_sample: Optimum,
    dataset: Dataset,
) -> Array:
    """Newton's method on the check loss with the sample's curvature, which makes a pass cheap.

    That fails where values are tied or the sample lacks a level, and the kink is then rounded.
    """
    location, sample, theta = kinks.locations[0], dataset.sample, on_sample.theta.copy()
    place, level = location.place, regression.level
    curvature = on_sample.hessian[:, place, place] * dataset.total / sample.weights.sum()
    per_loss = kinks.height(theta, sample).item() / (level * (1 - level))

    def function(points: Array, members: Array) -> Sums:
        term = partial(regression.loss, points * location.unit)
        loss, fall = dataset.blocks.sum(term, 4 + objective.size)
        return Sums(-per_loss * loss, per_loss * location.unit * fall, curvature.copy())

    box, gain = Box.around_zero(len(curvature[0])), _NEAR_GAIN * len(curvature[0])
    found = newton(function, theta[:, place], box, objective.reach[place], gain, _CHEAP_STEPS)
    theta[:, place] = found.theta + found.step * found.converged
    if found.converged:
        return theta
    rounded = objective.smoothed(_ON_ALL_ROWS * kinks.spread(theta, sample))
    return maximise(rounded, theta, dataset.blocks, gain, _ROUNDED_STEPS).theta


def is_exact_from_any_start(objective: Objective, rows: Rows) -> bool:
    kinks = objective.kinks
    return bool(kinks and kinks.quantile_level(rows)) or _has_free_level(objective, whole(rows))


def _has_free_level(objective: Objective, dataset: Dataset) -> bool:
    """Whether the location is a quantile regression at a level that the fit chooses."""
    kinks, rows = objective.kinks, dataset.sample
    if not kinks or not kinks.is_alone(rows) or len(rows) > _EVERY_LEVEL_UP_TO:
        return False
    component, location = objective.model.univariate[0], kinks.locations[0].parameter
    kink = component.family.kink
    others = [p for p in component.parameters if p is not location]
    return (
        bool(kink and kink.at_level)
        and location.link is IDENTITY
        and all(p.is_free and not p.formula for p in others)
        and all(p.bounds == UNBOUNDED for p in others if kink and p.name not in kink.shape)
    )


def _at_best_quantile(objective: Objective, kinks: Kinks, theta: Array, dataset: Dataset) -> Array:
    """Where all the rows are best left on one side, the shape goes to the edge of its box."""
    location, rows, model = kinks.locations[0], dataset.sample, objective.model
    p, kink = location.parameter, model.univariate[0].family.kink
    assert kink and kink.at_level
    shape = model.univariate[0][kink.shape[0]]

    def regression(level: float, near: Array) -> tuple[Array, Array]:
        if not p.formula:
            found = quantile.locate_plain(dataset, level, p.bounds).coefficients[0]
            return found, rows.y[0, 0] - found
        at_level = quantile.Regression(model.designs[p.formula], p.offset, level)
        found = quantile.locate_regression(dataset, at_level, near[None]).coefficients
        return found[0], at_level.residuals(found, rows)

    low, high = (kink.level(end) for end in np.clip(shape.bounds, 0, 1 / _LAST_LEVEL))
    levels = max(low, _LAST_LEVEL), min(high, 1 - _LAST_LEVEL)
    near = theta[location.place] * location.unit
    best = free_quantile.best_fit(regression, near, rows.weights[0], levels)
    level, loss = free_quantile.best_level(best.above, best.below, levels)
    values = objective.values(theta)
    for name, value in kink.at_level(level, max(loss, np.finfo(float).tiny)).items():
        values[model.places[0, name]] = value
    theta = objective.theta_of(values)
    theta[location.place] = best.coefficients / location.unit
    if level in levels:
        place = kinks.densities.predictors[kinks.densities.keys[0, shape.name]].place
        theta[place] = objective.box[levels.index(level)][place]
    return theta
