"""Local maxima from given starts, and the start for a model of one family."""

from functools import partial
from itertools import pairwise

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.backend.univariate.predictors import representative
from pmle.data.dataset import Dataset
from pmle.data.rows import Rows, Totals, concatenate
from pmle.model import Model
from pmle.solve.newton import Optimum
from pmle.solve.nonsmooth import by_smoothing
from pmle.solve.smooth import maximise

_STILL_RISING = 0.01  # a run that promises more than this at its end is on its way to collapse
_SLICES = 5  # of the data, each a start for a family that can have several maxima
_SLICED_ROWS = 1000
_WIDENINGS = 5  # one is enough unless the added rows move a regression's start
_TIE = 1e-3  # in log-likelihood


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
    if model.is_mixture:
        own[model.weight_positions] = model.mixing.estimate(own[model.weight_positions])
    return np.concatenate([values, own[None]])


def one_family_start(objective: Objective, rows: Rows) -> Array:
    """The only start, unless the config gives one or the family can have several maxima."""
    values = with_users_start(objective.model, from_moments(objective, rows))
    for component in objective.model.univariate:
        if component.family.multimodal:
            rows = rows.thinned(_SLICED_ROWS)
            sample = representative(component.family, rows)
            cuts = [sample.quantile(level) for level in np.linspace(0, 1, _SLICES + 1)]
            slices = np.concatenate([(sample.y >= a) & (sample.y <= b) for a, b in pairwise(cuts)])
            sliced = from_moments(objective, rows.reweighted(slices * rows.weights))
            values = np.concatenate([values, sliced])
    theta = objective.theta_of(values)
    if len(theta) == 1:
        return theta[0]
    optimum = local_maxima(objective, theta, rows, 1e-4, 100)
    best = int(np.argmax(optimum.value > optimum.value.max() - _TIE))  # the first start wins a tie
    return optimum.theta[best] if np.isfinite(optimum.value[best]) else theta[0]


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
