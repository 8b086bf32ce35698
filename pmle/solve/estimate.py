"""The one route from starts to judged estimates: for a fit, its groups and its resamples."""

from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.data.dataset import Dataset, whole
from pmle.data.rows import Rows
from pmle.errors import Finding
from pmle.result.schema import Evidence
from pmle.solve import nonsmooth, range_edges
from pmle.solve.newton import Optimum
from pmle.solve.smooth import final_tolerance, maximise
from pmle.solve.solution import Point, Solution
from pmle.solve.verdict import Verdict, judge, variance_inflation
from pmle.status import NOT_IDENTIFIED, USABLE

_ROUGH = (1e-3, 100)  # tolerance before the last step, and steps: far below Monte Carlo error
_QUADRATIC = 1e-3  # along a step this short the curvature holds, so taking it needs no pass
_ROUGHLY_QUADRATIC = 0.05
_AS_GOOD = (1e-5, 1e-9)  # absolute and relative: an edge may be this much lower and still be taken


@dataclass(frozen=True)
class Estimates:
    """For a batch. The arrays are those of `Judged`."""

    objective: Objective
    optimum: Optimum
    values: Array
    verdicts: list[Verdict]
    pinned: Array
    covariance: Array

    @property
    def usable(self) -> Array:
        return np.array([verdict.status in USABLE for verdict in self.verdicts])

    def evidence(self) -> list[Evidence]:
        score = "subgradient" if self.objective.kinks else "gradient"
        inflation = variance_inflation(self.optimum, self.covariance).max(1, initial=1.0)
        return [
            Evidence(
                gain_left=max(gain, 0.0),
                negative_definite=bool(np.isfinite(largest)),
                largest_variance_inflation=largest if usable else None,
                score=score,
            )
            for gain, largest, usable in zip(self.optimum.gain, inflation, self.usable)
        ]

    def solution(self, dataset: Dataset) -> Solution:
        """Of a batch of one."""
        (status, findings), objective = self.verdicts[0], range_edges.with_barrier(self.objective)
        covariance = self.covariance[0] if status in USABLE else None
        point = Point(objective, self.optimum.theta[0], self.values[0], self.pinned[0], covariance)
        value = float(self.optimum.value[0]) if status in (*USABLE, NOT_IDENTIFIED) else None
        return Solution(
            objective.model, dataset, status, findings, self.evidence()[0], value, point
        )

    def put(self, members: Array, other: "Estimates", which: Array) -> None:
        ours = (*self.optimum, self.values, self.pinned, self.covariance)
        theirs = (*other.optimum, other.values, other.pinned, other.covariance)
        for whole_batch, part in zip(ours, theirs):
            whole_batch[members] = part[which]
        for member, position in zip(members, which):
            self.verdicts[member] = other.verdicts[position]


def estimate(
    objective: Objective, theta: Array, dataset: Dataset, rough: bool = False
) -> Estimates:
    """`theta` has a start for each data set of the batch. `rough` suffices for resamples.

    A parameter that nears a usable edge is held there, and the rest are maximised again. If that
    is as good, it is the estimate.
    """
    objective = range_edges.without_barrier(objective)
    optimum, notes = _optimise(objective, theta, dataset, rough)
    size = len(theta), objective.size
    found = Estimates(
        objective,
        optimum,
        objective.exact_values(optimum.theta),
        [Verdict("")] * len(theta),
        np.empty(size, bool),
        np.empty((*size, objective.size)),
    )
    is_open = np.ones(len(theta), bool)
    edges = [edge for edge in objective.edges if edge not in objective.held_edges]
    near = np.array([edge.is_near(optimum.theta) for edge in edges], bool).reshape(-1, len(theta)).T
    reached = near & objective.box.touches(optimum.theta)[:, [edge.coordinate for edge in edges]]
    # Some of those that are near may belong inside, so next only those that reached it are held.
    for pattern, members in (
        *_patterns(near),
        *_patterns(reached & (reached != near).any(1)[:, None]),
    ):
        if not len(members := members[is_open[members]]):
            continue
        held = objective.at_edges([edge for edge, is_near in zip(edges, pattern) if is_near])
        trial = estimate(held, optimum.theta[members], _members(dataset, members), rough)
        before = optimum.value[members]
        slack = _AS_GOOD[0] + _AS_GOOD[1] * np.abs(before)
        as_good = np.flatnonzero(trial.optimum.value >= before - slack)
        found.put(members[as_good], trial, as_good)
        is_open[members[as_good]] = False
    if is_open.all():
        return _judged(objective, optimum, found.values, dataset, notes)
    if len(members := np.flatnonzero(is_open)):
        own = optimum.take(members), found.values[members], _members(dataset, members)
        own_notes = notes and [notes[member] for member in members]
        found.put(members, _judged(objective, *own, own_notes), np.arange(len(members)))
    return found


def _patterns(masks: Array) -> list[tuple[Array, Array]]:
    """Each distinct row that marks anything, and the positions of the rows like it."""
    distinct = np.unique(masks[masks.any(1)], axis=0) if masks.any() else ()
    return [(pattern, np.flatnonzero((masks == pattern).all(1))) for pattern in distinct]


def _members(dataset: Dataset, which: Array) -> Dataset:
    rows = dataset.blocks.members(which)
    return whole(rows) if rows is not dataset.blocks and isinstance(rows, Rows) else dataset


def _judged(
    objective: Objective,
    optimum: Optimum,
    values: Array,
    dataset: Dataset,
    notes: list[tuple[Finding, ...]],
) -> Estimates:
    verdicts, pinned, covariance = judge(objective, optimum, dataset.blocks)
    if notes:
        verdicts = [
            Verdict(status, findings + own if status in USABLE else findings)
            for (status, findings), own in zip(verdicts, notes)
        ]
    return Estimates(objective, optimum, values, verdicts, pinned, covariance)


def _optimise(
    objective: Objective, theta: Array, dataset: Dataset, rough: bool
) -> tuple[Optimum, list[tuple[Finding, ...]]]:
    """At a kink, each member also has findings."""
    if kinks := objective.kinks:
        if rough:
            return nonsmooth.roughly(objective, kinks, theta, dataset.sample), []
        return nonsmooth.exactly(objective, kinks, np.clip(theta, *objective.box), dataset)
    if rough:
        optimum = maximise(objective, theta, dataset.blocks, *_ROUGH)
    else:
        optimum = maximise(objective, theta, dataset.blocks, final_tolerance(objective, dataset))
    range_edges.along_edges(objective, optimum, dataset.blocks)
    length = np.abs(optimum.step * objective.reach).max(1, initial=0)
    is_last = optimum.converged & (length < (_ROUGHLY_QUADRATIC if rough else _QUADRATIC))
    arrived = np.clip(optimum.theta + optimum.step * is_last[:, None], *objective.box)
    return optimum._replace(
        theta=arrived, value=optimum.value + np.where(is_last, optimum.gain, 0)
    ), []
