"""Maximises a likelihood with kinks, where Newton's method alone fails."""

from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.general import GeneralLikelihood
from pmle.backend.layout import Predictor
from pmle.backend.likelihood import Box
from pmle.data.dataset import Dataset, whole
from pmle.data.rows import Blocks, Rows
from pmle.errors import Finding
from pmle.families.links import IDENTITY
from pmle.model import GeneralSpec, Model
from pmle.solve import quantile
from pmle.solve.newton import Optimum, maximise_newton

_NEIGHBOURS = 40


def has_kink(model: Model) -> bool:
    return isinstance(model, GeneralSpec) and any(c.has_kink for c in model.components)


def locations(objective: GeneralLikelihood) -> dict[int, Predictor]:
    """Component -> the predictor that has a kink."""
    return {
        k: objective.predictors[objective.keys[k, component.family.location or ""]]
        for k, component in enumerate(objective.model.components)
        if component.has_kink
    }


def spread(objective: GeneralLikelihood, theta: Array, rows: Rows) -> float:
    """The standard deviation of the narrowest kinked component, in the median member."""
    parts = objective.parts(theta, rows)
    variances = [parts[k].family.moments(**parts[k].values())[1] for k in locations(objective)]
    return float(np.sqrt(min(np.median(variance) for variance in variances)))


def exact_level(objective: GeneralLikelihood, rows: Rows) -> float | None:
    """The quantile that the location is, if the other parameters have no say in it."""
    model = objective.model
    component = model.components[0]
    kink, location = component.family.kink, component.family.location
    if kink is None or model.count > 1 or model.is_truncated or rows.upper is not None:
        return None
    shape = [component[name].fixed for name in kink.shape]
    by_row = any(p.formula or p.column for p in component.parameters if p.name != location)
    if by_row or None in shape or locations(objective)[0].parameter.link is not IDENTITY:
        return None
    return kink.level(*shape)


def sharpen(
    objective: GeneralLikelihood,
    theta: Array,
    rows: Rows,
    finest: float,
    blocks: Blocks | None = None,
    widest: float = 0.1,
) -> Optimum:
    """Newton's method on the likelihood with its kinks rounded off, less and less."""
    width = widest * spread(objective, theta, rows)
    for _ in range(30):
        last = width <= 1.01 * finest * spread(objective, theta, rows)
        tolerance = 1e-9 if last and finest < 1e-6 else 1e-5
        optimum = maximise_newton(objective.smoothed(width), theta, blocks or rows, tolerance, 100)
        theta, width = optimum.theta, width / 10
        if last:
            break
    return optimum


def with_locations_held(objective: GeneralLikelihood, theta: Array, blocks: Blocks) -> Optimum:
    held = np.zeros(objective.size, bool)
    for predictor in locations(objective).values():
        held[predictor.place] = True
    box = Box(*(np.where(held, theta, limit) for limit in objective.box))
    return maximise_newton(objective, theta, blocks, box=box)


def _residuals(predictor: Predictor, coefficients: Array, rows: Rows) -> Array:
    p = predictor.parameter
    residual = rows.y[0, 0] - coefficients @ rows.designs[p.formula or ""]
    return residual - rows.known[p.offset][0] if p.offset else residual


def maximise(
    objective: GeneralLikelihood, theta: Array, dataset: Dataset
) -> tuple[Array, Dataset, tuple[Finding, ...]]:
    """The estimate, and rows enough to check it on."""
    sample, level = dataset.sample, exact_level(objective, dataset.sample)
    if level is None:
        theta = sharpen(objective, theta[None], sample, 1e-9, dataset.blocks).theta[0]
        return (
            (theta if dataset.is_sampled else _best_nearby(objective, theta, sample)),
            dataset,
            (),
        )
    predictor = locations(objective)[0]
    p, findings = predictor.parameter, []
    if p.formula:
        if len(sample) > 500:
            theta = sharpen(objective, theta[None], sample, 0.1).theta[0]
        if dataset.is_sampled:
            rounded = objective.smoothed(0.03 * spread(objective, theta[None], sample))
            theta = maximise_newton(rounded, theta[None], dataset.blocks, 0.05, 20).theta[0]
        near = theta[predictor.place] * predictor.unit
        residuals = partial(_residuals, predictor)
        located = quantile.locate_regression(dataset, level, p.formula, residuals, near)
    else:
        located = quantile.locate_plain(dataset, level, p.bounds)
    if located.flat:
        low, high = (f"{end:.12g}" for end in located.flat)
        message = (
            f"Every {p.name} from {low} to {high} is a maximum, and the midpoint is reported. "
            "Quote the range if it is wide against the standard error."
        )
        findings.append(Finding("flat_top", message))
    theta = theta.copy()
    theta[predictor.place] = located.coefficients / predictor.unit
    theta = with_locations_held(objective, theta[None], located.condensed).theta[0]
    return theta, whole(located.condensed), tuple(findings)


def _best_nearby(objective: GeneralLikelihood, theta: Array, rows: Rows) -> Array:
    """The likelihood can peak at every observation, so try those next to each plain location."""
    observed = np.unique(rows.y[0, 0, rows.exact[0]])
    plain = [p for p in locations(objective).values() if not p.parameter.formula]
    places = [predictor.place.start for predictor in plain]
    for _ in range(10 if plain and len(observed) else 0):
        trials = [theta[None]]
        for predictor in plain:
            at = np.searchsorted(observed, theta[predictor.place.start] * predictor.unit)
            nearby = observed[max(at - _NEIGHBOURS // 2, 0) : at + _NEIGHBOURS // 2]
            trials.append(np.tile(theta, (len(nearby), 1)))
            trials[-1][:, predictor.place.start] = nearby / predictor.unit
        optimum = with_locations_held(
            objective, np.clip(np.concatenate(trials), *objective.box), rows
        )
        steady = optimum.settled & (
            np.delete(np.abs(optimum.theta - theta), places, 1).max(1, initial=0) < 2
        )
        height = np.where(steady, optimum.value, -np.inf)
        if not height.max() > optimum.value[0] + 1e-7:
            break
        best = optimum.theta[np.argmax(height), None]
        theta = sharpen(objective, best, rows, 1e-9, widest=1e-6).theta[0]
    return theta
