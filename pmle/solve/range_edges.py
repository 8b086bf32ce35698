"""Maxima at which a link puts some rows on the edge of a range, such as a mean count of 0.

Those are linear constraints on the coefficients. A logarithmic barrier finds the maximum, and the
Karush-Kuhn-Tucker conditions verify it.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Sums
from pmle.backend.objective import Objective
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.backend.univariate.derivatives import Derivatives
from pmle.backend.univariate.predictors import Predictor
from pmle.data.rows import Blocks, Rows, Totals
from pmle.errors import USE_PROFILE, Finding
from pmle.solve.matrices import invert
from pmle.solve.newton import MOVING, Optimum
from pmle.solve.smooth import maximise

_STRENGTHS = 10.0 ** -np.arange(1, 11, 1.5)  # each row on an edge costs the last in log-likelihood
_ON_EDGE = 1e-6  # of a predictor's unit
_ROOM = 0.1  # likewise: as much as a start needs
_GAIN_LEFT = 1e-6  # in log-likelihood, at a point that counts as a maximum


class _Constraint(NamedTuple):
    key: int
    predictor: Predictor
    edge: float
    side: int  # 1 if the predictor must stay above the edge, and -1 if below

    def design(self, rows: Rows) -> Array:
        return rows.designs[self.predictor.parameter.formula or ""]

    def slack(self, theta: Array, rows: Rows) -> Array:
        """(batch, rows): the room that is left, in units; infinite where no coefficient acts."""
        p = self.predictor.parameter
        room = self.side * (self.predictor.at(theta, rows) - p.link.forward(self.edge))
        return np.where(self.design(rows).any(0), room / self.predictor.unit, np.inf)


def _constraints(objective: Objective) -> Iterator[_Constraint]:
    densities = objective.densities
    if not isinstance(densities, UnivariateDensities):
        return
    for (k, name), key in densities.keys.items():
        predictor, family = densities.predictors[key], objective.model.univariate[k].family
        p = predictor.parameter
        for edge, side in ((p.range.lower, 1), (p.range.upper, -1)):
            if p.formula and p.link.lower < edge < p.link.upper and family.includes(name, edge):
                yield _Constraint(key, predictor, edge, side)


class WithBarrier(Objective):
    """The log-likelihood plus `strength` × the logarithm of each observation's slack."""

    def __init__(self, objective: Objective, strength: float = _STRENGTHS[-1]) -> None:
        vars(self).update(vars(objective))
        self.plain, self.strength = objective, strength

    def evaluate(self, theta: Array, blocks: Blocks, order: int) -> Sums:
        value, gradient, hessian = super().evaluate(theta, blocks, order)
        barrier, slope, curvature = blocks.sum(partial(self._barrier, theta), 8 * len(theta))
        return Sums(
            value + barrier,
            gradient + slope if order else gradient,
            hessian + curvature if order == 2 else hessian,
        )

    def _barrier(self, theta: Array, rows: Rows) -> Totals:
        assert isinstance(self.densities, UnivariateDensities)
        value, gradient = np.zeros(len(theta)), np.zeros(theta.shape)
        hessian, weights = np.zeros((*theta.shape, self.size)), self.strength * rows.weights
        for constraint in _constraints(self):
            slack, key = constraint.slack(theta, rows), constraint.key
            logs = np.log(np.where(slack == np.inf, 1.0, slack))
            slope = constraint.side / (slack * constraint.predictor.unit)
            by_row = Derivatives(logs, {key: slope}, {(key, key): -(slope**2)})
            self.densities.chained(by_row, rows).add_derivatives(weights, gradient, hessian)
            value += (logs * weights).sum(-1)
        return value, gradient, hessian


def with_barrier(objective: Objective) -> Objective:
    """With a barrier too weak to change a fit, along which a profile can follow an edge."""
    return WithBarrier(objective) if any(_constraints(objective)) else objective


def without_barrier(objective: Objective) -> Objective:
    return objective.plain if isinstance(objective, WithBarrier) else objective


def touches(objective: Objective, theta: Array, blocks: Blocks) -> Array:
    """(batch,): whether any row is on an edge."""
    found = np.zeros(len(theta), bool)
    for constraint in _constraints(objective):
        found |= blocks.sum(partial(_count_on_edge, constraint, theta))[0] > 0
    return found


def _count_on_edge(constraint: _Constraint, theta: Array, rows: Rows) -> Totals:
    return ((constraint.slack(theta, rows) < _ON_EDGE).sum(-1),)


def within_ranges(objective: Objective, theta: Array, rows: Rows) -> Array:
    """A start that leaves some rows outside a range moves to where all have the most room."""
    for key in {c.key for c in _constraints(objective) if c.slack(theta[None], rows).min() <= 0}:
        from scipy.optimize import linprog

        own = [c for c in _constraints(objective) if c.key == key]
        place, design = own[0].predictor.place, own[0].design(rows)
        slack = np.concatenate([c.slack(theta[None], rows)[0] for c in own])
        inwards = np.concatenate([c.side * design.T for c in own])[slack < np.inf]
        best = linprog(
            np.r_[np.zeros(len(design)), -1],
            np.c_[-inwards, np.ones(len(inwards))],
            slack[slack < np.inf],
            bounds=[(None, None)] * len(design) + [(None, _ROOM)],
        )
        if best.success:
            theta = theta.copy()
            theta[place] += best.x[:-1]
    return theta


def along_edges(objective: Objective, optimum: Optimum, blocks: Blocks) -> None:
    """Carries on, in place, the runs that an edge may have stopped. They stay unconverged."""
    if not any(_constraints(objective)):
        return
    steps_outside = ~np.isfinite(objective.evaluate(optimum.theta + optimum.step, blocks, 0).value)
    optimum.converged[steps_outside] = False
    stopped = np.flatnonzero(~optimum.converged & np.isfinite(optimum.value))
    if not len(stopped):
        return
    theta, blocks = optimum.theta[stopped], blocks.members(stopped)
    inner = (theta + objective.centre) / 2
    theta = np.where(np.isfinite(objective.evaluate(inner, blocks, 0).value)[:, None], inner, theta)
    for strength in _STRENGTHS:
        theta = maximise(WithBarrier(objective, strength), theta, blocks, most_steps=60).theta
    sums = objective.evaluate(theta, blocks, 2)
    better = sums.value > optimum.value[stopped] - _GAIN_LEFT
    for whole_batch, part in zip(optimum, (theta, *sums)):
        whole_batch[stopped[better]] = part[better]


class OnEdges(NamedTuple):
    findings: tuple[Finding, ...]
    covariance: Array  # of theta, with the rows held on their edges
    gain: float


def _normals(constraint: _Constraint, theta: Array, rows: Rows) -> Totals:
    """The rows on an edge: their number, and the directions in theta that take them off it."""
    on_edge = (constraint.slack(theta[None], rows)[0] < _ON_EDGE) & (rows.weights[0] > 0)
    distinct = np.unique(constraint.design(rows)[:, on_edge], axis=1)
    normals = np.zeros((distinct.shape[1], len(theta)))
    normals[:, constraint.predictor.place] = constraint.side * distinct.T
    return rows.weights[0] @ on_edge, list(normals)


def on_edges(objective: Objective, optimum: Optimum, free: Array, blocks: Blocks) -> OnEdges | None:
    """For one data set. None unless some rows are on an edge, and the point is a maximum there."""
    findings, normals = [], []
    for constraint in _constraints(objective):
        count, own = blocks.sum(partial(_normals, constraint, optimum.theta))
        if own:
            findings.append(_finding(constraint, count))
            normals += own
    if not normals or (objective.box.touches(optimum.theta) & free).any():
        return None
    from scipy.linalg import null_space
    from scipy.optimize import nnls

    inwards, gradient = np.array(normals) * free, optimum.gradient * free
    along = null_space(np.concatenate([inwards, np.eye(len(free))[~free]]), 1e-10) * free[:, None]
    information = -along.T @ optimum.hessian @ along
    covariance = along @ (invert(information[None])[0] if along.size else information) @ along.T
    step = covariance @ gradient
    # What is left of the slope, once the edges push back, must not lead off them either.
    unbalanced = nnls(inwards.T, -(gradient + optimum.hessian @ step) * free)[1]
    gain = gradient @ step / 2
    is_level = gain < _GAIN_LEFT and unbalanced**2 < _GAIN_LEFT * (1 + gradient @ gradient)
    if is_level and np.abs(step * objective.reach).max() < MOVING:
        return OnEdges(tuple(findings), covariance, gain)
    return None


def _finding(constraint: _Constraint, count: float) -> Finding:
    p = constraint.predictor.parameter
    message = (
        f"For {count:,.6g} observation(s) the fitted {p.name} is {constraint.edge:g}, the edge of "
        f"its range. Standard errors are those with it held there.{USE_PROFILE}"
    )
    return Finding("rows_at_edge", message)
