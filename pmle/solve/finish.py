"""From a good start to a judged solution, on all the rows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.data.dataset import Dataset
from pmle.errors import Finding
from pmle.model.gaussian import GaussianLikelihood
from pmle.model.general import GeneralLikelihood
from pmle.model.likelihood import Likelihood
from pmle.solve import kinks, subgradient
from pmle.solve.edges import near_edges, place_edges
from pmle.solve.em import EM
from pmle.solve.newton import TOLERANCE, Summit, approach, climb
from pmle.solve.solution import Point, Solution
from pmle.solve.verdict import judge
from pmle.spec import Spec
from pmle.status import BOUNDARY, NOT_IDENTIFIED, USABLE

_BFGS_UP_TO = 1000  # parameters; beyond that even a sample's Hessian costs more than it saves
_LARGE_TOLERANCE = 1e-4  # before the last step; each further digit would cost a pass


def finish(likelihood: Likelihood, theta: Array, dataset: Dataset) -> Solution:
    summit, findings = _summit(likelihood, theta, dataset)
    judged, edges = likelihood, dict[int, float]()
    if isinstance(likelihood, GeneralLikelihood):
        while more := {
            key: edge
            for key, edge, near in near_edges(likelihood, summit.theta)
            if near and key not in edges
        }:
            limit = likelihood.at_edges(edges | more, summit.theta)
            trial, notes = _summit(limit, summit.theta, dataset)
            if not trial.value >= summit.value - 1e-5 - 1e-9 * abs(summit.value):
                break
            judged, edges, summit, findings = limit, edges | more, trial, notes
    spec = likelihood.spec
    look = partial(judged.evaluate, blocks=dataset.blocks, order=1)
    verdict = judge(judged, summit, None if kinks.has_kink(spec) else look)
    values, status = _exact(spec, likelihood.values(summit.theta)), verdict.status
    if edges and status in USABLE:
        assert isinstance(likelihood, GeneralLikelihood)
        status, findings = BOUNDARY, (*findings, *place_edges(likelihood, edges, values))
    return Solution(
        spec,
        dataset,
        status,
        (*verdict.findings, *(findings if status in USABLE else ())),
        verdict.evidence | {"score": "subgradient" if kinks.has_kink(spec) else "gradient"},
        float(summit.value) if status in (*USABLE, NOT_IDENTIFIED) else None,
        Point(likelihood, summit.theta, values, verdict.pinned, verdict.covariance),
    )


def _exact(spec: Spec, values: Array) -> Array:
    """Undoes the rounding that a trip through a link gives to held values and bounds."""
    for position, entry in enumerate(spec.entries):
        for exact in entry.bounds if entry.fixed is None else (entry.fixed,):
            if entry.fixed is not None or math.isclose(values[position], exact, rel_tol=1e-13):
                values[position] = exact
    return values


def _summit(
    likelihood: Likelihood, theta: Array, dataset: Dataset
) -> tuple[Summit, tuple[Finding, ...]]:
    if isinstance(likelihood, GeneralLikelihood) and kinks.has_kink(likelihood.spec):
        theta, condensed, findings = kinks.maximise(likelihood, theta, dataset)
        summit, more = subgradient.inspect(likelihood, theta, condensed, dataset)
        return summit, findings + more
    tolerance = _LARGE_TOLERANCE if dataset.is_sampled else TOLERANCE
    summit = climb(likelihood, theta[None], dataset.blocks, tolerance).one(0)
    # The last step is known, and so short that the curvature holds along it: it needs no pass.
    if summit.settled and np.abs(summit.step * likelihood.reach).max(initial=0) < 1e-3:
        arrived = np.clip(summit.theta + summit.step, *likelihood.box)
        summit = summit._replace(theta=arrived, value=summit.value + summit.gain)
    return summit, ()


def towards_all_rows(likelihood: Likelihood, theta: Array, dataset: Dataset) -> Array:
    """From near a sample's maximum to near that of all the rows, without their Hessian."""
    if not (dataset.is_sampled and len(theta)) or kinks.has_kink(likelihood.spec):
        return theta
    if isinstance(likelihood, GaussianLikelihood) and likelihood.size > _BFGS_UP_TO:
        em, start = EM(likelihood.spec, likelihood.frame), likelihood.unpack(theta[None])[0]
        mixture = em.approach(start, dataset.blocks, _LARGE_TOLERANCE * 3)
        values = likelihood.spec.to_values(mixture)[0]
        return likelihood.theta_of(values) if em.is_sound(mixture)[0] else theta
    on_sample = climb(likelihood, theta[None], dataset.sample, 0.01, 60).one(0)
    ran_off = (
        np.abs((on_sample.theta - theta) * likelihood.reach).max() > 8
        and on_sample.gain < TOLERANCE
    )
    if ran_off or not on_sample.settled:  # the sample may lack the rows that keep it finite
        return theta
    information = -on_sample.hessian * dataset.total / dataset.sample.weights.sum()
    start = np.clip(on_sample.theta + on_sample.step, *likelihood.box)
    return approach(likelihood, start, dataset.blocks, information, _LARGE_TOLERANCE)


def with_notes(solution: Solution, *findings: Finding, **evidence: object) -> Solution:
    return replace(
        solution,
        findings=(*solution.findings, *findings),
        evidence={**solution.evidence, **evidence},
    )
