"""From a good start to a judged solution, on all the rows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian import GaussianLikelihood
from pmle.backend.general import GeneralLikelihood
from pmle.backend.likelihood import Objective
from pmle.data.dataset import Dataset
from pmle.errors import Finding
from pmle.model import Model
from pmle.solve import kinks, subgradient
from pmle.solve.edges import near_edges, place_edges
from pmle.solve.em import EM
from pmle.solve.newton import TOLERANCE, Optimum, approach, maximise_newton
from pmle.solve.solution import Point, Solution
from pmle.solve.verdict import judge
from pmle.status import BOUNDARY, NOT_IDENTIFIED, USABLE

_BFGS_UP_TO = 1000  # parameters; beyond that even a sample's Hessian costs more than it saves
_LARGE_TOLERANCE = 1e-4  # before the last step; each further digit would cost a pass


def finish(objective: Objective, theta: Array, dataset: Dataset) -> Solution:
    optimum, findings = _summit(objective, theta, dataset)
    judged, edges = objective, dict[int, float]()
    if isinstance(objective, GeneralLikelihood):
        while more := {
            key: edge
            for key, edge, near in near_edges(objective, optimum.theta)
            if near and key not in edges
        }:
            limit = objective.at_edges(edges | more, optimum.theta)
            trial, notes = _summit(limit, optimum.theta, dataset)
            if not trial.value >= optimum.value - 1e-5 - 1e-9 * abs(optimum.value):
                break
            judged, edges, optimum, findings = limit, edges | more, trial, notes
    model = objective.model
    look = partial(judged.evaluate, blocks=dataset.blocks, order=1)
    verdict = judge(judged, optimum, None if kinks.has_kink(model) else look)
    values, status = _exact(model, objective.values(optimum.theta)), verdict.status
    if edges and status in USABLE:
        assert isinstance(objective, GeneralLikelihood)
        status, findings = BOUNDARY, (*findings, *place_edges(objective, edges, values))
    return Solution(
        model,
        dataset,
        status,
        (*verdict.findings, *(findings if status in USABLE else ())),
        verdict.evidence | {"score": "subgradient" if kinks.has_kink(model) else "gradient"},
        float(optimum.value) if status in (*USABLE, NOT_IDENTIFIED) else None,
        Point(objective, optimum.theta, values, verdict.pinned, verdict.covariance),
    )


def _exact(model: Model, values: Array) -> Array:
    """Undoes the rounding that a trip through a link gives to held values and bounds."""
    for position, entry in enumerate(model.entries):
        for exact in entry.bounds if entry.fixed is None else (entry.fixed,):
            if entry.fixed is not None or math.isclose(values[position], exact, rel_tol=1e-13):
                values[position] = exact
    return values


def _summit(
    objective: Objective, theta: Array, dataset: Dataset
) -> tuple[Optimum, tuple[Finding, ...]]:
    if isinstance(objective, GeneralLikelihood) and kinks.has_kink(objective.model):
        theta, condensed, findings = kinks.maximise(objective, theta, dataset)
        optimum, more = subgradient.inspect(objective, theta, condensed, dataset)
        return optimum, findings + more
    tolerance = _LARGE_TOLERANCE if dataset.is_sampled else TOLERANCE
    optimum = maximise_newton(objective, theta[None], dataset.blocks, tolerance).one(0)
    # The last step is known, and so short that the curvature holds along it: it needs no pass.
    if optimum.settled and np.abs(optimum.step * objective.reach).max(initial=0) < 1e-3:
        arrived = np.clip(optimum.theta + optimum.step, *objective.box)
        optimum = optimum._replace(theta=arrived, value=optimum.value + optimum.gain)
    return optimum, ()


def towards_all_rows(objective: Objective, theta: Array, dataset: Dataset) -> Array:
    """From near a sample's maximum to near that of all the rows, without their Hessian."""
    if not (dataset.is_sampled and len(theta)) or kinks.has_kink(objective.model):
        return theta
    if isinstance(objective, GaussianLikelihood) and objective.size > _BFGS_UP_TO:
        em, start = EM(objective.model, objective.frame), objective.unpack(theta[None])[0]
        mixture = em.approach(start, dataset.blocks, _LARGE_TOLERANCE * 3)
        values = objective.model.to_values(mixture)[0]
        return objective.theta_of(values) if em.is_sound(mixture)[0] else theta
    on_sample = maximise_newton(objective, theta[None], dataset.sample, 0.01, 60).one(0)
    ran_off = (
        np.abs((on_sample.theta - theta) * objective.reach).max() > 8 and on_sample.gain < TOLERANCE
    )
    if ran_off or not on_sample.settled:  # the sample may lack the rows that keep it finite
        return theta
    information = -on_sample.hessian * dataset.total / dataset.sample.weights.sum()
    start = np.clip(on_sample.theta + on_sample.step, *objective.box)
    return approach(objective, start, dataset.blocks, information, _LARGE_TOLERANCE)


def with_notes(solution: Solution, *findings: Finding, **evidence: object) -> Solution:
    return replace(
        solution,
        findings=(*solution.findings, *findings),
        evidence={**solution.evidence, **evidence},
    )
