"""Local maxima from given starts, and the start for a model of one family."""

from functools import partial
from itertools import pairwise

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.backend.univariate.predictors import representative
from pmle.data.dataset import Dataset
from pmle.data.rows import Rows, Totals, concatenate
from pmle.families.links import IDENTITY
from pmle.families.sample import Sample
from pmle.model import Model
from pmle.model.components import Univariate
from pmle.solve.newton import Optimum
from pmle.solve.nonsmooth import is_exact_from_any_start
from pmle.solve.range_edges import within_ranges
from pmle.solve.smooth import maximise
from pmle.solve.smoothing import by_smoothing

_STILL_RISING = 0.01  # a run that promises more than this at its end is on its way to collapse
_SLICES = 5  # of the data, each a start for a family that can have several maxima
_SLICED_ROWS = 1000
_EXACT_FITS = 200  # enough for a 95% chance that one has 6 rows from the same half of the data
_MOST_TERMS = 20  # with more, hardly any exact fit avoids the outliers
_COVERED = (0.15, 0.3, 0.5, 0.75)  # shares of the other rows by which exact fits are ranked
_CLOSEST_FITS = 4  # for each share
_ROUNDED = 0.01  # the width of a kink at a far shape, as a share of the spread
_WIDENINGS = 5  # one is enough unless the added rows move a regression's start
_TIE = 1e-3  # in log-likelihood
_COMPARING = (1e-4, 100)  # tolerance and steps for rival starts: a tenth of a tie
_SETTLING = (0.01, 30)  # the same beside a far shape, which only gives a start


def local_maxima(
    objective: Objective, theta: Array, rows: Rows, tolerance: float, most_steps: int
) -> Optimum:
    """Roughly, for comparing starts. The value is minus infinity for a run that collapsed."""
    if objective.kinks:
        optimum = by_smoothing(objective, theta, rows)
    else:
        optimum = maximise(objective, theta, rows, tolerance, most_steps)
    arrived = optimum.converged | (optimum.gain < _STILL_RISING)
    is_sound = arrived & ~objective.is_collapsed(optimum.theta)
    return optimum._replace(value=np.where(is_sound, optimum.value, -np.inf))


def from_moments(objective: Objective, rows: Rows) -> Array:
    """For one family: values for each data set of the batch."""
    return objective.starting_values(np.zeros((1, 1), np.int8), rows)


def with_users_start(model: Model, values: Array) -> Array:
    """One more start, if the config gives any: the first, with the user's values put in."""
    given = {
        i: e.start for i, e in enumerate(model.entries) if e.start is not None and e.fixed is None
    }
    if not given:
        return values
    own = values[0].copy()
    own[list(given)] = list(given.values())
    if len(model.weight_positions):
        own[model.weight_positions] = model.mixing.estimate(own[model.weight_positions])
    return np.concatenate([values, own[None]])


def one_family_start(objective: Objective, rows: Rows) -> Array:
    """The only start, unless the config gives one or the family can have several maxima."""
    values = with_users_start(objective.model, from_moments(objective, rows))
    theta = objective.theta_of(values)
    theta[0] = within_ranges(objective, theta[0], rows)
    if is_exact_from_any_start(objective, rows):
        return theta[0]
    for component in objective.model.univariate:
        if len(rows) <= _SLICED_ROWS:  # on a sample, these could win by chance
            far = _at_far_shapes(objective, values[0], rows)
            theta = np.concatenate([theta, far, _past_outliers(objective, rows)])
        if component.family.multimodal:
            rows = rows.thinned(_SLICED_ROWS)
            slices = rows.reweighted(_slices(component, rows) * rows.weights)
            theta = np.concatenate([theta, objective.theta_of(from_moments(objective, slices))])
    if len(theta) == 1:
        return theta[0]
    optimum = local_maxima(objective, theta, rows, *_COMPARING)
    best = int(np.argmax(optimum.value > optimum.value.max() - _TIE))  # the first start wins a tie
    return optimum.theta[best] if np.isfinite(optimum.value[best]) else theta[0]


def _slices(component: Univariate, rows: Rows) -> Array:
    """(starts, rows): which rows lie between neighbouring quantiles."""
    sample = representative(component.family, rows)
    cuts = [sample.quantile(level) for level in np.linspace(0, 1, _SLICES + 1)]
    return np.concatenate([(sample.y >= a) & (sample.y <= b) for a, b in pairwise(cuts)])


def _past_outliers(objective: Objective, rows: Rows) -> Array:
    """Starts with heavy tails, each from the rows that one regression fits closely."""
    model, component = objective.model, objective.model.univariate[0]
    shapes = component.family.heavy_tails
    if shapes is None or not len(subsets := _near_exact_fits(component, rows)):
        return np.empty((0, objective.size))
    values = from_moments(objective, rows.reweighted(subsets * rows.weights))
    for name, shape in shapes.items():
        if not component[name].formula:
            values[:, model.places[0, name]] = shape
    return objective.theta_of(values)


def _near_exact_fits(component: Univariate, rows: Rows) -> Array:
    """(starts, rows): subsets that one regression fits closely.

    As in least median of squares (Rousseeuw, 1984), each trial passes through a few random rows.
    """
    family = component.family
    location = component[family.location] if family.location else None
    if not (location and location.formula and location.link is IDENTITY):
        return np.zeros((0, len(rows)), bool)
    design, sample = rows.designs[location.formula], representative(family, rows)
    y = family.location_of.forward(sample.y[0])
    y = y - rows.known[location.offset][0] if location.offset else y
    if len(design) > _MOST_TERMS or len(rows) <= len(design):
        return np.zeros((0, len(rows)), bool)
    keys = np.random.default_rng(0).random((_EXACT_FITS, len(rows)))
    through = np.argsort(y)[np.argpartition(keys, len(design))[:, : len(design)]]
    distance = np.abs(y - np.matvec(np.linalg.pinv(design.T[through]), y[through]) @ design)
    spread = Sample(*np.broadcast_arrays(distance, sample.weights))
    subsets = []
    for share in _COVERED:
        reach = spread.quantile(share + (1 - share) * len(design) / len(rows))
        closest = np.argsort(reach[:, 0], kind="stable")[:_CLOSEST_FITS]
        subsets.append((distance <= reach)[closest])
    return np.unique(np.concatenate(subsets), axis=0)


def _at_far_shapes(objective: Objective, values: Array, rows: Rows) -> Array:
    """Starts with a shape far out to each side, and the other parameters at their best for it."""
    model, densities = objective.model, objective.densities
    component, starts = model.univariate[0], [np.empty((0, objective.size))]
    assert isinstance(densities, UnivariateDensities)
    for name, shapes in component.family.far_shapes.items():
        if not component[name].is_free or component[name].formula:
            continue
        far = np.tile(values, (len(shapes), 1))
        position = model.places[0, name].start
        unit = values[position] if name == component.family.scale else 1.0
        far[:, position] = unit * np.array(shapes)
        theta = objective.theta_of(far)
        held = densities.predictors[densities.keys[0, name]].place.start
        smooth = objective
        if kinks := objective.kinks:
            smooth = objective.smoothed(_ROUNDED * kinks.spread(theta, rows))
        box = smooth.box.pinned(np.arange(objective.size) == held, theta)
        starts.append(maximise(smooth, theta, rows, *_SETTLING, box).theta)
    return np.concatenate(starts)


def covering_every_row(objective: Objective, theta: Array, dataset: Dataset) -> Array:
    """A registered family's support may move, and leave out rows that the start did not see."""
    if not any(component.family.is_registered for component in objective.model.univariate):
        return theta
    rows = dataset.sample
    for _ in range(_WIDENINGS):
        excluded = concatenate(dataset.blocks.sum(partial(_excluded, objective, theta))[0])
        if not len(excluded):
            break
        rows = concatenate([rows, excluded])
        theta = objective.theta_of(from_moments(objective, rows))[0]
    return theta


def _excluded(objective: Objective, theta: Array, rows: Rows) -> Totals:
    return ([rows.take(~np.isfinite(objective.pointwise(theta[None], rows)[0]))],)
