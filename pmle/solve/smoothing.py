"""Newton's method where there are kinks: with them rounded off, or with the locations held."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.backend.univariate.kinks import Kinks
from pmle.data.rows import Blocks, Rows
from pmle.solve.newton import Optimum
from pmle.solve.smooth import maximise

# Widths over which a kink is rounded, as shares of its component's spread.
WIDEST, ROUGH, FINEST = 0.1, 1e-3, 1e-9
FROM_OBSERVATION = 1e-6  # so narrow that the location stays at the observation it starts on
NARROWING = 10.0  # from one width to the next
_MOST_WIDTHS = 30  # more than FINEST needs, since the spread can shrink on the way

IMPROVEMENT = 1e-7  # in log-likelihood: less than this is not worth another try
_NEIGHBOURS = 40  # observations tried as a location, in each of at most so many rounds:
_ROUNDS = 10
_SAME_REGION = 2.0  # how far the other coordinates may move for such a try to count


def by_smoothing(
    objective: Objective,
    theta: Array,
    rows: Rows,
    finest: float = ROUGH,
    blocks: Blocks | None = None,
    widest: float = WIDEST,
) -> Optimum:
    """Newton's method on the likelihood with its kinks rounded off, less and less."""
    kinks = objective.kinks
    assert kinks
    width = widest * kinks.spread(theta, rows)
    for _ in range(_MOST_WIDTHS):
        is_last = width <= 1.01 * finest * kinks.spread(theta, rows)
        tolerance = 1e-9 if is_last and finest == FINEST else 1e-5
        optimum = maximise(objective.smoothed(width), theta, blocks or rows, tolerance, 100)
        theta, width = optimum.theta, width / NARROWING
        if is_last:
            break
    return optimum


def with_locations_held(
    objective: Objective, kinks: Kinks, theta: Array, blocks: Blocks
) -> Optimum:
    box = objective.box.pinned(kinks.mask(objective.size), theta)
    return maximise(objective, theta, blocks, box=box)


def best_nearby(objective: Objective, kinks: Kinks, theta: Array, rows: Rows) -> Array:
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
        optimum = with_locations_held(objective, kinks, points, rows)
        others_moved = np.delete(np.abs(optimum.theta - theta), places, 1).max(1, initial=0)
        counts = optimum.converged & (others_moved < _SAME_REGION)
        log_likelihood = np.where(counts, optimum.value, -np.inf)
        if not log_likelihood.max() > optimum.value[0] + IMPROVEMENT:
            break
        best = optimum.theta[np.argmax(log_likelihood), None]
        theta = by_smoothing(objective, best, rows, FINEST, widest=FROM_OBSERVATION).theta[0]
    return theta
