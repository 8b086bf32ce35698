"""Points on a profile likelihood, for parameters and derived quantities alike.

A quadratic penalty draws one quantity towards a target while all else is maximised. Wherever that
ends is exactly a point of the profile, and the penalty's slope there is the profile's.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Sums
from pmle.backend.objective import Objective
from pmle.data.rows import Blocks
from pmle.model.ordering import exchangeable
from pmle.solve import range_edges
from pmle.solve.matrices import invert
from pmle.solve.newton import newton
from pmle.solve.smoothing import ROUGH
from pmle.solve.solution import Solution
from pmle.uncertainty.align import align
from pmle.uncertainty.quantities import Quantities

PENALTY_WIDTH = 0.02  # as a share of the profile's own scale
_STEP = 1e-6  # of a forward difference in theta; its error moves a limit only to second order
# Over a shorter step the slopes differ mostly by their errors, and over a longer one the curvature.
_SECANT_LENGTHS = (100 * _STEP, 1.0)
_LEAST_COSINE = 0.01  # below it, a secant update would divide by nearly nothing
_MOST_STEPS = 150
# With so little to gain, a smooth likelihood's parabola stands in for the last step. Beside a kink
# or a barrier, the curvature at one point says too little of the next.
_SMOOTH_TOLERANCE, _SHARP_TOLERANCE = 1e-3, 1e-9
_LONGEST_PREDICTION = 1.0  # in unit-free coordinates: a factor of e in a scale
_NEARLY_CONVERGED = 1e-4  # a gain that cannot move a limit visibly
_ROUNDINGS = (100 * ROUGH, 10 * ROUGH, ROUGH)  # of a kink, as shares of the spread
_REOPENED = 5.0  # log units from the centre, where a parameter still has a slope


class ProfilePoints(NamedTuple):
    theta: Array
    position: Array  # of each member's quantity, on the link scale
    drop: Array  # of the log-likelihood, from the estimate's; NaN if no maximum was found
    tangent: Array  # the change in theta along the profile, for a unit of position


def _tangent(covariance: Array, slope: Array) -> Array:
    direction = np.matvec(covariance, slope)
    return np.nan_to_num(direction / np.vecdot(direction, slope)[:, None])


class _Secant:
    """Each member's Hessian of its quantity, learnt from the slopes that it meets.

    The update is the symmetric one of rank one (Nocedal and Wright, 2006, section 6.2).
    """

    def __init__(self, batch: int, size: int) -> None:
        self._theta, self._slope = np.full((2, batch, size), np.nan)
        self._hessian = np.zeros((batch, size, size))

    def updated(self, members: Array, theta: Array, slope: Array) -> Array:
        step, hessian = theta - self._theta[members], self._hessian[members]
        surprise = slope - self._slope[members] - np.matvec(hessian, step)
        along, length = np.vecdot(surprise, step), np.linalg.norm(step, axis=1)
        is_sound = np.abs(along) > _LEAST_COSINE * length * np.linalg.norm(surprise, axis=1)
        is_sound &= (length > _SECANT_LENGTHS[0]) & (length < _SECANT_LENGTHS[1])
        update = surprise[:, None] * surprise[..., None] / along[:, None, None]
        hessian[is_sound] += update[is_sound]
        self._theta[members], self._slope[members], self._hessian[members] = theta, slope, hessian
        return hessian


class Profiler:
    """For a batch of smooth interior maxima, each of its own data set in `blocks`."""

    def __init__(
        self,
        quantities: Quantities,
        objective: Objective,
        blocks: Blocks,
        theta: Array,
        maximum: Array,
    ) -> None:
        self.quantities, self.objective, self.blocks = quantities, objective, blocks
        self.theta, self.maximum = theta, maximum
        self._smooth = objective
        is_sharp = objective.kinks or range_edges.without_barrier(objective) is not objective
        self._tolerance = _SHARP_TOLERANCE if is_sharp else _SMOOTH_TOLERANCE

    def start(self, fits: Array, which: Array) -> ProfilePoints:
        """Each member's estimate, as the top of its profile."""
        own, place = np.unique(fits, return_inverse=True)
        hessian = self._smooth.evaluate(self.theta[own], self.blocks.members(own), 2).hessian
        position, slope = self.measure(self.theta[fits], which)
        tangent = _tangent(invert(-hessian)[place], slope)
        return ProfilePoints(self.theta[fits], position, np.zeros(len(fits)), tangent)

    def predicted(self, theta: Array, move: Array, fits: Array, most_drop: float) -> Array:
        """Makes each move that is short and keeps the likelihood high; others may change hills."""
        objective, moved = self.objective, theta + move
        is_safe = np.abs(move * objective.reach).max(1) < _LONGEST_PREDICTION
        is_safe &= ~objective.box.touches(moved).any(1) & ~objective.box.touches(theta).any(1)
        moved = np.where(is_safe[:, None], moved, theta)
        drop = self.maximum[fits] - objective.evaluate(moved, self.blocks.members(fits), 0).value
        return np.where((drop < most_drop)[:, None], moved, theta)

    def on_bound(self, theta: Array) -> Array:
        return self.objective.bounds.touches(theta).any(1)

    def measure(self, theta: Array, which: Array) -> tuple[Array, Array]:
        """Each member's quantity on its link scale, and the gradient of that."""
        size = theta.shape[1]
        around = theta[:, None] + _STEP * np.eye(size + 1, size, -1)
        values = self.objective.values(around)
        linear = np.empty(values.shape[:2])
        for quantity in np.unique(which):
            own = values[which == quantity]
            if len(rivals := self.objective.model.every_level.rivals(quantity)):
                # A probability near 1 has lost the digits of its log-odds, which the others keep.
                linear[which == quantity] = np.log(own[..., quantity] / own[..., rivals].sum(-1))
                continue
            natural = self.quantities.of(own.reshape(-1, own.shape[-1]), quantity)
            link = self.quantities.entries[quantity].range.link
            linear[which == quantity] = link.forward(natural).reshape(own.shape[:2])
        return linear[:, 0], (linear[:, 1:] - linear[:, :1]) / _STEP

    def near(
        self, theta: Array, fits: Array, which: Array, targets: Array, widths: Array
    ) -> ProfilePoints:
        """Maximises the log-likelihood less ((quantity - target) / width)² / 2, for a batch.

        `fits` and `which` give each member's data set and quantity.
        """
        objective, blocks = self.objective, self.blocks.members(fits)

        secant = _Secant(*theta.shape)

        def penalised(points: Array, members: Array) -> Sums:
            value, gradient, hessian = self._smooth.evaluate(points, blocks.members(members), 2)
            position, slope = self.measure(points, which[members])
            # Lagrange's multiplier, by least squares, weighs the quantity's own curvature.
            multiplier = np.nan_to_num(np.vecdot(gradient, slope) / np.vecdot(slope, slope))
            hessian = hessian - multiplier[:, None, None] * secant.updated(members, points, slope)
            miss = (position - targets[members]) / widths[members]
            slope = slope / widths[members, None]
            outer = slope[:, None] * slope[..., None]
            return Sums(value - miss**2 / 2, gradient - miss[:, None] * slope, hessian - outer)

        box, tolerance = objective.box, self._tolerance
        optimum = newton(penalised, theta, box, objective.reach, tolerance, _MOST_STEPS)
        drop = self.maximum[fits] - objective.evaluate(optimum.theta, blocks, 0).value
        position, slope = self.measure(optimum.theta, which)
        # The step that is left moves the quantity, and gains what it promises.
        is_left = optimum.converged & (optimum.gain < tolerance)
        shift = np.where(is_left, np.vecdot(slope, optimum.step), 0.0)
        added_penalty = shift * (position - targets + shift / 2) / widths**2
        drop -= np.where(is_left, optimum.gain, 0.0) + added_penalty
        position += shift
        sound = optimum.converged | (optimum.gain < _NEARLY_CONVERGED)
        sound &= np.isfinite(drop + position)
        tangent = _tangent(invert(-optimum.hessian), slope)
        return ProfilePoints(optimum.theta, position, np.where(sound, drop, np.nan), tangent)


class FitProfiler(Profiler):
    """For one fit of any kind: it may have kinks, components, or a parameter at an edge."""

    def __init__(self, solution: Solution, quantities: Quantities) -> None:
        point, dataset = solution.estimate, solution.dataset
        maximum = np.array([solution.log_likelihood])
        super().__init__(quantities, point.objective, dataset.blocks, point.theta[None], maximum)
        self.solution = solution
        if kinks := self.objective.kinks:
            self._smooth = self.objective.smoothed(ROUGH * kinks.spread(self.theta, dataset.sample))

    def near(
        self, theta: Array, fits: Array, which: Array, targets: Array, widths: Array
    ) -> ProfilePoints:
        theta = self._reopened(theta)
        found = super().near(theta, fits, which, targets, widths)
        if (kinks := self.objective.kinks) and len(lost := np.flatnonzero(np.isnan(found.drop))):
            # Between sharp kinks there is no curvature to go by, so they are rounded more at first.
            rounder, start = copy(self), theta[lost]
            spread = kinks.spread(self.theta, self.solution.dataset.sample)
            for rounding in _ROUNDINGS:
                rounder._smooth = self.objective.smoothed(rounding * spread)
                own = fits[lost], which[lost], targets[lost], widths[lost]
                again = Profiler.near(rounder, start, *own)
                start = again.theta
            for whole, part in zip(found, again):
                whole[lost] = part
        return found._replace(drop=np.where(self._relabelled(found.theta), np.nan, found.drop))

    def on_bound(self, theta: Array) -> Array:
        at_range_edge = range_edges.touches(self.objective, theta, self.solution.dataset.sample)
        return super().on_bound(theta) | at_range_edge

    def _relabelled(self, theta: Array) -> Array:
        """Whether components have traded places, so that a label now means another one."""
        model, point = self.solution.model, self.solution.estimate
        if model.count == 1:
            return np.zeros(len(theta), bool)
        values = point.objective.values(theta)
        aligned = align(model, values, point.values, point.standard_errors, exchangeable(model))
        leading = np.flatnonzero(~model.is_weight)[
            model.plain.weight_positions - np.arange(model.count)
        ]  # each component's first parameter
        crossed = np.argsort(values[:, leading]) != np.argsort(point.values[leading])
        return (aligned != values).any(1) & crossed.any(1)

    def _reopened(self, theta: Array) -> Array:
        """A parameter at an edge has no slope, yet another's move may bring it back inside."""
        point = self.solution.estimate
        at_edge = point.pinned & ~point.objective.bounds.touches(point.theta)
        centre = point.objective.centre
        return np.where(at_edge, np.clip(theta, centre - _REOPENED, centre + _REOPENED), theta)

    def curve(self, quantity: int, targets: Array, unit: float) -> ProfilePoints:
        """The profile of one quantity near the given positions, on the link scale."""
        point, which = self.solution.estimate, np.full(len(targets), quantity)
        origin, slope = self.measure(point.theta[None], which[:1])
        along = _tangent(point.known_covariance, slope)
        theta = point.theta + (targets - origin)[:, None] * along
        widths = np.full(len(targets), PENALTY_WIDTH * unit)
        return self.near(theta, np.zeros_like(which), which, targets, widths)
