"""EM for a batch of starts, accelerated by SQUAREM (Varadhan and Roland, 2008)."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import EMSteps
from pmle.data.rows import Blocks

_LONGEST_STRIDE = 32.0  # in plain steps
_FIRST_CYCLE = 10.0  # one step's rise understates what an accelerated cycle can gain by about this
_CLOSE_BEHIND = 2.0  # in log-likelihood: a run that may end this near the leader stays in a race
_PLAIN_STEPS = 10
_FAST_RATE = 0.25  # of the gain from one plain step to the next
_APPROACH_CYCLES = 30


class Runs(NamedTuple):
    values: Array  # (runs, entries)
    log_likelihood: Array  # (runs,): minus infinity for a run that collapsed
    sizes: Array  # (runs, components): effective numbers of observations
    converged: Array
    progress: Array  # what the last cycle gained


class Race(NamedTuple):
    """A run stops once it would miss its target, if it kept its pace for so many more cycles."""

    targets: Array  # (runs,): log-likelihoods
    horizon: float


def run(
    steps: EMSteps,
    values: Array,
    blocks: Blocks,
    tolerance: float,
    cycles: int,
    race_sizes: Array | None = None,
    race: Race | None = None,
) -> Runs:
    """A cycle is two steps, an extrapolation, and a step from there.

    With `race_sizes`, a run stops once it cannot catch up with the best of those whose
    components have these sizes.
    """
    values, sizes = np.array(values), np.empty(0)
    log_likelihood, last_gains = np.full(len(values), -np.inf), np.full(len(values), np.inf)
    active = np.arange(len(values))
    for cycle in range(cycles):
        start, own = values[active], blocks.members(active)
        once = steps.step(start, own)
        twice = steps.step(once.values, own)
        rise = twice.log_likelihood - once.log_likelihood
        if cycle:
            progress = np.maximum(rise, twice.log_likelihood - log_likelihood[active])
        else:
            progress, sizes = np.maximum(rise, _FIRST_CYCLE * rise), np.empty_like(twice.sizes)
        values[active], sizes[active] = twice.values, twice.sizes
        log_likelihood[active] = np.fmax(twice.log_likelihood, -np.inf)
        last_gains[active] = progress
        going = progress >= tolerance
        if race_sizes is not None and cycle:
            leader = log_likelihood[(sizes[:, : len(race_sizes)] > race_sizes).all(1)].max(
                initial=-np.inf
            )
            at_best = twice.log_likelihood + 2 * progress * (cycles - cycle)
            going &= at_best > leader - _CLOSE_BEHIND
        if race:
            going &= twice.log_likelihood + race.horizon * progress > race.targets[active]
        active = active[going]
        if not len(active) or cycle + 1 == cycles:
            break
        leap = _extrapolate(steps, start[going], once.values[going], twice.values[going])
        landed = steps.step(steps.feasible(leap), blocks.members(active))
        better = landed.log_likelihood > twice.log_likelihood[going]
        for whole, reached in zip((values, log_likelihood, sizes), landed):
            whole[active[better]] = reached[better]
    return Runs(values, log_likelihood, sizes, last_gains < tolerance, last_gains)


def _extrapolate(steps: EMSteps, start: Array, once: Array, twice: Array) -> Array:
    velocity = once - start
    acceleration = twice - once - velocity
    units = steps.units(twice)
    ratio = ((velocity / units) ** 2).sum(1) / ((acceleration / units) ** 2).sum(1)
    stride = np.fmin(np.fmax(np.sqrt(ratio), 1), _LONGEST_STRIDE)[:, None]
    return start + 2 * stride * velocity + stride**2 * acceleration


def approach(
    steps: EMSteps, plain: EMSteps, values: Array, blocks: Blocks, tolerance: float
) -> Array:
    """For one start on many rows: `plain` steps while they converge fast, as they often do."""
    gain = np.inf
    for _ in range(_PLAIN_STEPS):
        stepped = plain.step(values, blocks)
        last_gain, gain = gain, steps.least_gain(values, stepped)
        values = stepped.values
        if gain < tolerance:
            return values
        if not gain < _FAST_RATE * last_gain:
            break
    return run(steps, values, blocks, tolerance, _APPROACH_CYCLES).values
