"""Newton's method within a box, for a batch of problems at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.likelihood import Box, Objective, Sums
from pmle.data.rows import Blocks
from pmle.solve.matrices import invert, solve_definite

TOLERANCE = 1e-10  # of log-likelihood still to be gained
MOVING = 0.05  # a Newton step this long, with nothing left to gain, leads to no maximum
_LONGEST_STEP = 3.0


class Optimum(NamedTuple):
    """Where each climb ended."""

    theta: Array
    value: Array
    gradient: Array
    hessian: Array
    step: Array  # the next Newton step
    gain: Array  # what that step promises
    settled: Array

    def one(self, member: int | Array) -> "Optimum":
        return Optimum(*(array[member] for array in self))


def maximise_newton(
    objective: Objective,
    theta: Array,
    blocks: Blocks,
    tolerance: float = TOLERANCE,
    most_steps: int = 300,
    box: Box | None = None,
    plus: Callable[[Array, Array, Sums], Sums] | None = None,
) -> Optimum:
    """`plus(theta, members, sums)` adds a penalty or a prior. `box` may differ by member."""
    lower, upper = (np.broadcast_to(limit, theta.shape) for limit in box or objective.box)
    start = _within(theta, lower, upper)

    def look(points: Array, members: Array) -> Optimum:
        sums = objective.evaluate(points, blocks.members(members), 2)
        value, gradient, hessian = plus(points, members, sums) if plus else sums
        valid = np.isfinite(value + gradient.sum(1) + hessian.sum((1, 2)))
        own = Box(lower[members], upper[members])
        free = ~blocked(points, gradient, own) & valid[:, None]
        radius = np.maximum(_LONGEST_STEP, np.abs(points - start[members]))
        step = _step(gradient, hessian, free, radius)
        # The others' moves can carry a coordinate out of the box against its own slope.
        while (leaving := free & blocked(points, step, own) & (step != 0)).any():
            free &= ~leaving
            step = _step(gradient, hessian, free, radius)
        gain = np.where(valid, (np.where(free, gradient, 0) * step).sum(1) / 2, np.inf)
        still = np.abs(step * objective.reach).max(1, initial=0) < MOVING
        settled = (gain < TOLERANCE) | ((gain < tolerance) & still)
        return Optimum(
            points, np.where(valid, value, -np.inf), gradient, hessian, step, gain, settled
        )

    here = look(start.copy(), np.arange(len(start)))
    length = np.where(np.isfinite(here.value), 1.0, 0.0)
    for _ in range(most_steps):
        active = np.flatnonzero(~here.settled & (length > 1e-9))
        if not len(active):
            break
        points = here.theta[active] + length[active, None] * here.step[active]
        trial = look(_within(points, lower[active], upper[active]), active)
        rise, promised = trial.value - here.value[active], here.gain[active]
        # Near the top, rounding can hide a rise that the shrinking score still shows.
        nearer = (promised < 1e-2) & (trial.gain < promised / 2) & (rise > -1e-2)
        better = (rise > 0) | (nearer & (length[active] == 1) & (rise > -_noise(trial.value)))
        for old, new in zip(here, trial):
            old[active[better]] = new[better]
        length[active] = np.where(better, np.minimum(length[active] * 4, 1), length[active] / 4)
        # What is left may be less than the arithmetic can resolve.
        here.settled[active[~better & (promised < 1e-6) & (length[active] < 0.01)]] = True
    return here


def _within(theta: Array, lower: Array, upper: Array) -> Array:
    """Inside the box, and exactly on a side where only rounding keeps it off."""
    return np.where(theta < lower + 1e-12, lower, np.where(theta > upper - 1e-12, upper, theta))


def _noise(value: Array) -> Array:
    return 1e-3 + 1e-6 * np.abs(value)


def blocked(theta: Array, gradient: Array, box: Box) -> Array:
    return ((theta <= box.lower) & (gradient <= 0)) | ((theta >= box.upper) & (gradient >= 0))


def _step(gradient: Array, hessian: Array, free: Array, radius: Array) -> Array:
    """Uphill even where the surface is not concave, and no further than about `radius`."""
    if not free.all():
        gradient = np.where(free, gradient, 0)
        hessian = np.where(free[:, None] & free[..., None], hessian, 0)
    bend = np.abs(np.einsum("bii->bi", hessian)) + ~free + 1e-300

    def damped(push: Array) -> tuple[Array, Array, Array]:
        """Damping in proportion to the push bounds a step, and vanishes at a maximum."""
        scale = np.sqrt(bend + push / radius)
        information = hessian / -scale[:, None]
        information /= scale[..., None]
        diagonal = np.einsum("bii->bi", information)
        diagonal[:] = np.where(diagonal < 0, -1.0, 1 + 1e-13)
        return information, (gradient / scale)[..., None], scale

    information, pull, scale = damped(np.abs(gradient))
    try:
        step = solve_definite(information, pull)
    except np.linalg.LinAlgError:
        # A coordinate with no slope or bend of its own is still pushed by the others' moves.
        passed_on = (np.abs(hessian) @ (np.abs(gradient) / scale**2)[..., None])[..., 0]
        information, pull, scale = damped(np.maximum(np.abs(gradient), passed_on))
        bends, axes = np.linalg.eigh(information)
        step = axes @ (axes.mT @ pull / np.maximum(np.abs(bends), 1e-12)[..., None])
    step = step[..., 0] / scale
    return step / np.maximum(np.abs(step / radius).max(1, keepdims=True, initial=0), 1)


def approach(
    objective: Objective, theta: Array, blocks: Blocks, information: Array, tolerance: float
) -> Array:
    """From a sample's maximum towards that of all rows, by BFGS on the sample's curvature.

    Gradients cost a fraction of a Hessian, which is then needed only once, for the verdict.
    """
    inverse = invert(information[None])[0]

    def look(point: Array) -> tuple[float, Array]:
        value, gradient, _ = objective.evaluate(point[None], blocks, 1)
        return value[0], gradient[0]

    if not np.isfinite(inverse).all():
        return theta
    value, gradient = look(theta)
    earlier = 0.0
    for _ in range(25):
        step = inverse @ gradient
        gain, target = gradient @ step / 2, theta + step
        inside = (target > objective.box.lower) & (target < objective.box.upper)
        if not (inside.all() and np.abs(step * objective.reach).max() < 1):
            break
        if gain < tolerance or gain * gain < earlier * tolerance / 3:  # the next would be small
            return target
        new_value, new_gradient = look(target)
        change = gradient - new_gradient
        if not change @ step > 0:
            break
        bend, pulled = change @ step, inverse @ change
        shift = ((1 + change @ pulled / bend) * step / 2 - pulled) / bend
        inverse = inverse + np.outer(shift, step) + np.outer(step, shift)
        if new_value > value:
            theta, value, gradient, earlier = target, new_value, new_gradient, gain
    return theta
