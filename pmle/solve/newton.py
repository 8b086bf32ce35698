"""Newton's method within a box, for a batch of problems at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import Box
from pmle.backend.densities import Sums
from pmle.solve.matrices import invert, solve_definite

TOLERANCE = 1e-10  # of log-likelihood still to be gained
MOVING = 0.05  # a Newton step this long, with nothing left to gain, leads to no maximum
_TRUST_RADIUS = 3.0  # in unit-free coordinates: a factor of 20 in a scale
_BACKTRACK = 4.0  # a failed step shrinks by this factor, and a good one grows back by it
_SHORTEST = 1e-9  # share of a step
_NEAR_TOP = 1e-2  # a promised gain below which rounding can hide the real one
_UNRESOLVABLE = 1e-6  # a promised gain that may be less than the arithmetic can show
_ON_SIDE = 1e-12  # nearer than this, only rounding keeps a point off the box
_RIDGE = 1e-13  # on a unit diagonal
_LEAST_CURVATURE = 1e-12  # likewise
_BFGS_STEPS = 25
_ABOVE_NOISE = 30  # times what a rough slope hides: with less to gain, it would spoil the secants

# (points, their positions in the batch) -> the function's value, gradient and Hessian
Function = Callable[[Array, Array], Sums]


class Optimum(NamedTuple):
    """Where each member of a batch ended."""

    theta: Array
    value: Array
    gradient: Array
    hessian: Array
    step: Array  # the next Newton step
    gain: Array  # what that step promises
    converged: Array

    def take(self, which: int | Array) -> "Optimum":
        return Optimum(*(array[which] for array in self))


def newton(
    function: Function,
    theta: Array,
    box: Box,
    reach: Array,
    tolerance: float = TOLERANCE,
    most_steps: int = 300,
) -> Optimum:
    """Maximises from each row of `theta`. `box` may differ by member.

    A step in a coordinate counts as long by its `reach`. A run converges at `tolerance` if its
    step is short, and otherwise at `TOLERANCE`.
    """
    lower, upper = (np.broadcast_to(limit, theta.shape) for limit in box)
    start = _within(theta, lower, upper)

    def examine(points: Array, members: Array) -> Optimum:
        value, gradient, hessian = function(points, members)
        valid = np.isfinite(value + gradient.sum(1) + hessian.sum((1, 2)))
        own_box = Box(lower[members], upper[members])
        free = ~blocked(points, gradient, own_box) & valid[:, None]
        radius = np.maximum(_TRUST_RADIUS, np.abs(points - start[members]))
        step = _step(gradient, hessian, free, radius)
        # The others' moves can carry a coordinate out of the box against its own slope.
        while (leaving := free & blocked(points, step, own_box) & (step != 0)).any():
            free &= ~leaving
            step = _step(gradient, hessian, free, radius)
        gain = np.where(valid, (np.where(free, gradient, 0) * step).sum(1) / 2, np.inf)
        is_short = np.abs(step * reach).max(1, initial=0) < MOVING
        converged = (gain < TOLERANCE) | ((gain < tolerance) & is_short)
        value = np.where(valid, value, -np.inf)
        return Optimum(points, value, gradient, hessian, step, gain, converged)

    here = examine(start.copy(), np.arange(len(start)))
    length = np.where(np.isfinite(here.value), 1.0, 0.0)
    for _ in range(most_steps):
        active = np.flatnonzero(~here.converged & (length > _SHORTEST))
        if not len(active):
            break
        points = here.theta[active] + length[active, None] * here.step[active]
        trial = examine(_within(points, lower[active], upper[active]), active)
        rise, promised = trial.value - here.value[active], here.gain[active]
        # Near the top, rounding can hide a rise that the shrinking score still shows.
        score_shrank = (promised < _NEAR_TOP) & (trial.gain < promised / 2) & (length[active] == 1)
        better = (rise > 0) | (score_shrank & (rise > -_rounding(trial.value)))
        for old, new in zip(here, trial):
            old[active[better]] = new[better]
        longer = np.minimum(length[active] * _BACKTRACK, 1)
        length[active] = np.where(better, longer, length[active] / _BACKTRACK)
        stalled = ~better & (promised < _UNRESOLVABLE) & (length[active] < _BACKTRACK**-3)
        here.converged[active[stalled]] = True
    return here


def _within(theta: Array, lower: Array, upper: Array) -> Array:
    inside = np.where(theta > upper - _ON_SIDE, upper, theta)
    return np.where(theta < lower + _ON_SIDE, lower, inside)


def _rounding(value: Array) -> Array:
    """The most that rounding is taken to change a log-likelihood."""
    return np.minimum(1e-3 + 1e-6 * np.abs(value), _NEAR_TOP)


def blocked(theta: Array, direction: Array, box: Box) -> Array:
    return ((theta <= box.lower) & (direction <= 0)) | ((theta >= box.upper) & (direction >= 0))


def _step(gradient: Array, hessian: Array, free: Array, radius: Array) -> Array:
    """Uphill even where the surface is not concave, and no further than about `radius`."""
    if not free.all():
        gradient = np.where(free, gradient, 0)
        hessian = np.where(free[:, None] & free[..., None], hessian, 0)
    curvature = np.abs(hessian.diagonal(0, 1, 2)) + ~free + np.finfo(float).tiny

    def damped(force: Array) -> tuple[Array, Array, Array]:
        """Marquardt damping in proportion to the force bounds a step, and vanishes at a maximum."""
        scale = np.sqrt(curvature + force / radius)
        information = hessian / -scale[:, None]
        information /= scale[..., None]
        diagonal = np.einsum("bii->bi", information)
        diagonal[:] = np.where(diagonal < 0, -1.0, 1 + _RIDGE)
        return information, (gradient / scale)[..., None], scale

    information, score, scale = damped(np.abs(gradient))
    try:
        step = solve_definite(information, score)
    except np.linalg.LinAlgError:
        # A coordinate with no slope or curvature of its own is still pushed by the others' moves.
        passed_on = (np.abs(hessian) @ (np.abs(gradient) / scale**2)[..., None])[..., 0]
        information, score, scale = damped(np.maximum(np.abs(gradient), passed_on))
        eigenvalues, axes = np.linalg.eigh(information)
        step = axes @ (
            axes.mT @ score / np.maximum(np.abs(eigenvalues), _LEAST_CURVATURE)[..., None]
        )
    step = step[..., 0] / scale
    return step / np.maximum(np.abs(step / radius).max(1, keepdims=True, initial=0), 1)


class Rough(NamedTuple):
    """A quicker slope, and the gain that its rounding can hide."""

    slope: Callable[[Array], Array]
    hidden: float


def bfgs(
    slope: Callable[[Array], Array],
    rough: Rough | None,
    theta: Array,
    information: Array,
    box: Box,
    reach: Array,
    tolerance: float,
) -> Array:
    """From near a maximum towards it, given roughly its information. It stops at any doubt.

    `rough` takes the place of `slope` for as long as it is precise enough.
    """
    inverse = invert(information[None])[0]
    if not np.isfinite(inverse).all():
        return theta
    gradient, last_gain = (rough.slope if rough else slope)(theta), 0.0
    for _ in range(_BFGS_STEPS):
        step = inverse @ gradient
        gain, target = gradient @ step / 2, theta + step
        if box.touches(target).any() or not np.abs(step * reach).max() < 1:
            break
        next_gain = 3 * gain * gain / last_gain if last_gain else gain  # at the rate so far, amply
        left = min(gain, next_gain)
        if rough and rough.hidden > tolerance and left < _ABOVE_NOISE * rough.hidden:
            rough = None
        elif left < tolerance:
            return target
        new_gradient = (rough.slope if rough else slope)(target)
        change = gradient - new_gradient
        curvature, mapped = change @ step, inverse @ change
        if not curvature > 0:
            break
        update = ((1 + change @ mapped / curvature) * step / 2 - mapped) / curvature
        inverse = inverse + np.outer(update, step) + np.outer(step, update)
        if (gradient + new_gradient) @ step > 0:  # the rise, by the trapezoid rule
            theta, gradient, last_gain = target, new_gradient, gain
    return theta
