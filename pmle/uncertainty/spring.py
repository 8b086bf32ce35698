"""Points on a profile likelihood, for parameters and derived quantities alike.

A stiff spring pulls one quantity towards an anchor while all else is maximised. Wherever it comes
to rest is exactly a point of the profile, and the spring's tension is the profile's slope there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.general import GeneralLikelihood
from pmle.backend.likelihood import Objective, Sums
from pmle.solve import kinks
from pmle.solve.newton import maximise_newton
from pmle.solve.solution import Solution
from pmle.uncertainty.align import align
from pmle.uncertainty.quantities import Quantities

GIVE = 0.02  # a spring's give, as a share of the profile's own scale
_STEP = 1e-6


class Rest(NamedTuple):
    """Where each member of a batch came to rest."""

    theta: Array
    position: Array  # of its quantity, on the link scale
    drop: Array  # of the log-likelihood, from the estimate's; NaN if the climb failed


@dataclass(frozen=True)
class Springs:
    solution: Solution
    quantities: Quantities

    @cached_property
    def _climbed(self) -> Objective:
        objective, theta = self.solution.estimate.objective, self.solution.estimate.theta
        if isinstance(objective, GeneralLikelihood) and kinks.has_kink(objective.model):
            spread = kinks.spread(objective, theta[None], self.solution.dataset.sample)
            return objective.smoothed(1e-3 * spread)
        return objective

    def measure(self, theta: Array, targets: Array) -> tuple[Array, Array]:
        """Each member's quantity on its link scale, and the gradient of that."""
        size = theta.shape[1]
        around = theta[:, None] + _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        values = self.solution.estimate.objective.values(around)
        linear = np.empty(values.shape[:2])
        for target in np.unique(targets):
            own = values[targets == target]
            natural = self.quantities.of(own.reshape(-1, own.shape[-1]), target)
            link = self.quantities.entries[target].range.link
            linear[targets == target] = link.forward(natural).reshape(own.shape[:2])
        return linear[:, 0], (linear[:, 1 : 1 + size] - linear[:, 1 + size :]) / (2 * _STEP)

    def pull(self, theta: Array, targets: Array, anchors: Array, stiffness: Array) -> Rest:
        def spring(points: Array, members: Array, sums: Sums) -> Sums:
            position, slope = self.measure(points, targets[members])
            stretch, own = position - anchors[members], stiffness[members]
            return Sums(
                sums.value - own * stretch**2 / 2,
                sums.gradient - (own * stretch)[:, None] * slope,
                sums.hessian - own[:, None, None] * slope[:, None] * slope[..., None],
            )

        point, blocks = self.solution.estimate, self.solution.dataset.blocks
        optimum = maximise_newton(
            self._climbed, self._reopened(theta), blocks, 1e-9, 150, plus=spring
        )
        drop = (
            self.solution.log_likelihood - point.objective.evaluate(optimum.theta, blocks, 0).value
        )
        position = self.measure(optimum.theta, targets)[0]
        sound = (optimum.settled | (optimum.gain < 1e-4)) & np.isfinite(drop + position)
        sound &= ~self._relabelled(optimum.theta)
        return Rest(optimum.theta, position, np.where(sound, drop, np.nan))

    def _relabelled(self, theta: Array) -> Array:
        """Whether components have traded places, so that a label now means another one."""
        model, point = self.solution.model, self.solution.estimate
        if model.count == 1:
            return np.zeros(len(theta), bool)
        values = point.objective.values(theta)
        aligned = align(model, values, point.values, point.standard_errors, model.exchangeable)
        leading = [i + 1 for i, entry in enumerate(model.entries) if entry.name == "w"]
        crossed = np.argsort(values[:, leading]) != np.argsort(point.values[leading])
        return (aligned != values).any(1) & crossed.any(1)

    def _reopened(self, theta: Array) -> Array:
        """A parameter at an edge has no slope, yet another's move may bring it back inside."""
        point = self.solution.estimate
        bounds, centre = point.objective.bounds, point.objective.centre
        at_edge = point.pinned & (point.theta > bounds.lower) & (point.theta < bounds.upper)
        return np.where(at_edge, np.clip(theta, centre - 5, centre + 5), theta)

    def curve(self, target: int, anchors: Array, unit: float) -> Rest:
        """The profile of one quantity near the given positions, on the link scale."""
        point, targets = self.solution.estimate, np.full(len(anchors), target)
        origin, slope = self.measure(point.theta[None], targets[:1])
        direction = point.covariance @ slope[0]
        along = np.nan_to_num(direction / (direction @ slope[0]))
        theta = point.theta + (anchors - origin)[:, None] * along
        return self.pull(theta, targets, anchors, np.full(len(anchors), (GIVE * unit) ** -2))
