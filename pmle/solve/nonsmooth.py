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
from pmle.data.rows import Blocks, Rows
from pmle.errors import Finding
from pmle.families.links import IDENTITY
from pmle.model.parameters import UNBOUNDED
from pmle.solve import free_quantile, quantile, subgradient
from pmle.solve.expansion import Expansion
from pmle.solve.newton import MOVING, Optimum, newton
from pmle.solve.smooth import maximise

# Widths over which a kink is rounded, as shares of its component's spread.
_WIDEST, ROUGH, _FINEST = 0.1, 1e-3, 1e-9
_ON_ALL_ROWS = 0.03  # near enough for the simplex to need few rows
_FROM_OBSERVATION = 1e-6  # so narrow that the location stays at the observation it starts on
_NARROWING = 10.0  # from one width to the next
_MOST_WIDTHS = 30
_NEAR_GAIN = 0.1  # for each coefficient: within half a standard error of the maximum
_CHEAP_STEPS, _ROUNDED_STEPS = 6, 20  # passes over all the rows; three are usual
_BAND = 5.0  # about so many standard errors of a location, on each side of its kink
_MOST_EXPANSIONS = 6  # two or three are usual
_NEIGHBOURS = 40  # observations tried as a location, in each of at most so many rounds:
_ROUNDS = 10
_SAME_REGION = 2.0  # how far the other coordinates may move for such a try to count
_IMPROVEMENT = 1e-7
_EVERY_LEVEL_UP_TO = 5000  # rows; on more, the search over levels takes seconds
_LAST_LEVEL = 1e-10  # from 0 or 1: the least that leaves the other side of a kink its digits

_FLAT_COEFFICIENTS = Finding(
    "flat_top",
    "Other coefficients nearby fit exactly as well, as happens with an even number of rows in a "
    "group. The reported ones are one such maximum; rely on their intervals.",
)


def by_smoothing(
    objective: Objective,
    theta: Array,
    rows: Rows,
    finest: float = ROUGH,
    blocks: Blocks | None = None,
    widest: float = _WIDEST,
) -> Optimum:
    """Newton's method on the likelihood with its kinks rounded off, less and less."""
    kinks = objective.kinks
    assert kinks
    width = widest * kinks.spread(theta, rows)
    for _ in range(_MOST_WIDTHS):
        is_last = width <= 1.01 * finest * kinks.spread(theta, rows)
        tolerance = 1e-9 if is_last and finest == _FINEST else 1e-5
        optimum = maximise(objective.smoothed(width), theta, blocks or rows, tolerance, 100)
        theta, width = optimum.theta, width / _NARROWING
        if is_last:
            break
    return optimum


def _with_locations_held(
    objective: Objective, kinks: Kinks, theta: Array, blocks: Blocks
) -> Optimum:
    box = objective.box.pinned(kinks.mask(objective.size), theta)
    return maximise(objective, theta, blocks, box=box)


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
        optimum = _with_locations_held(objective, kinks, theta, rows)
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
        theta = by_smoothing(objective, theta, dataset.sample, _FINEST).theta
        yield _best_nearby(objective, kinks, theta[0], dataset.sample)[None]
    else:
        if all(own.parameter.link is IDENTITY for own in kinks.locations.values()):
            yield from _by_expansions(objective, kinks, theta, dataset)
        yield by_smoothing(objective, theta, dataset.sample, _FINEST, dataset.blocks).theta


def _by_expansions(
    objective: Objective, kinks: Kinks, theta: Array, dataset: Dataset
) -> Iterator[Array]:
    """A maximum from a few passes over many rows, unless they fail to settle on one."""
    sample, terms = dataset.sample, kinks.mask(objective.size).sum()
    count = len(sample) * dataset.total / sample.weights.sum()
    theta = by_smoothing(objective, theta, sample, _ON_ALL_ROWS).theta
    is_near = is_searched = False
    for _ in range(_MOST_EXPANSIONS):
        sizes = np.abs(kinks.residuals(theta, sample)).min(0)[sample.exact]
        share = _BAND * np.sqrt(terms / (count if is_near else len(sample)))
        if not (share < 0.5 and len(sizes) and (band := np.quantile(sizes, share))):
            return
        local = Expansion(objective, kinks, theta, dataset.blocks, band)
        widest = (
            _FROM_OBSERVATION if is_searched else band / kinks.spread(theta, sample) / _NARROWING
        )
        finest = _FINEST if is_near else widest
        theta = by_smoothing(local, theta, local.rows, finest, widest=widest).theta
        if is_near and not is_searched:
            theta, is_searched = _best_nearby(local, kinks, theta[0], local.rows)[None], True
        is_near = not (local.box.touches(theta) & ~objective.box.touches(theta)).any()
        is_searched &= is_near
        # The series misses the score by about total × step², which could gain total × step⁴.
        if is_searched and dataset.total * np.abs(theta - local.origin).max() ** 4 < _IMPROVEMENT:
            yield theta
            return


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
            on_sample = by_smoothing(objective, theta, sample, _WIDEST)
            theta = on_sample.theta
            if dataset.is_sampled:
                theta = _near_on_all_rows(objective, kinks, regression, on_sample, dataset)
        near = theta[:, location.place] * location.unit
        located = quantile.locate_regression(dataset, regression, near)
    else:
        located = quantile.locate_plain(dataset, level, p.bounds)
    theta[:, location.place] = located.coefficients / location.unit
    others = _with_locations_held(objective, kinks, theta, located.condensed)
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


def _best_nearby(objective: Objective, kinks: Kinks, theta: Array, rows: Rows) -> Array:
    """The likelihood can peak at every observation, so try those next to each plain location."""
    observed = np.unique(rows.y[0, 0, rows.exact[0]])
    plain = [p for p in kinks.locations.values() if not p.parameter.formula]
    if not (plain and len(observed)):
        return theta
    places = [location.place.start for location in plain]
    for _ in range(_ROUNDS):
        trials = [theta[None]]
        for location, place in zip(plain, places):
            at = np.searchsorted(observed, theta[place] * location.unit)
            nearby = observed[max(at - _NEIGHBOURS // 2, 0) : at + _NEIGHBOURS // 2]
            trials.append(np.tile(theta, (len(nearby), 1)))
            trials[-1][:, place] = nearby / location.unit
        points = np.clip(np.concatenate(trials), *objective.box)
        optimum = _with_locations_held(objective, kinks, points, rows)
        others_moved = np.delete(np.abs(optimum.theta - theta), places, 1).max(1, initial=0)
        counts = optimum.converged & (others_moved < _SAME_REGION)
        log_likelihood = np.where(counts, optimum.value, -np.inf)
        if not log_likelihood.max() > optimum.value[0] + _IMPROVEMENT:
            break
        best = optimum.theta[np.argmax(log_likelihood), None]
        theta = by_smoothing(objective, best, rows, _FINEST, widest=_FROM_OBSERVATION).theta[0]
    return theta
