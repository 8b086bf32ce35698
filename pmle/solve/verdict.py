"""Decides whether each optimum of a batch is an isolated maximum."""

import math
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.densities import Edge
from pmle.backend.objective import Objective
from pmle.backend.spreads import columns_on_floor
from pmle.data.rows import Blocks
from pmle.errors import USE_PROFILE, Finding, listed
from pmle.model.model import LEAST_SPREAD, Model
from pmle.solve.diagnosis import NOISY, diagnose, moved
from pmle.solve.matrices import invert
from pmle.solve.newton import MOVING, Optimum
from pmle.solve.range_edges import on_edges
from pmle.solve.zero_levels import at_zero, end_of_ridge, zero_levels
from pmle.status import BOUNDARY, CONVERGED, NOT_IDENTIFIED


class _Limits(NamedTuple):
    """Coordinates are unit-free, so these suit any data."""

    variance_inflation: float
    standard_error: float


PLAIN = _Limits(1e4, 30.0)  # within these a maximum needs no more evidence
_POSSIBLE = _Limits(1e11, 1e4)  # up to these it must pass a probe
_UNKNOWN_WEIGHT = 30.0  # the standard error of a weight, which lies between 0 and 1
_PROBE = 1e-3  # standard errors
_NUDGE = 1e-14  # changes theta's last digits, and so shows the log-likelihood's rounding


class Verdict(NamedTuple):
    status: str
    findings: tuple[Finding, ...] = ()


class Judged(NamedTuple):
    verdicts: list[Verdict]
    pinned: Array  # (batch, size): held by a bound or at an edge
    covariance: Array  # of theta: zero where pinned, NaN unless the curvature is a maximum's


def judge(objective: Objective, optimum: Optimum, blocks: Blocks) -> Judged:
    """At a kink, `optimum` has a subgradient and the expected information."""
    on_bound = objective.bounds.touches(optimum.theta)
    pinned = on_bound | (objective.box.lower == objective.box.upper)
    covariance = covariance_of_free(optimum.hessian, pinned)
    weights_known = _weights_are_known(objective, optimum.theta, covariance)
    is_plain = _is_isolated(objective, optimum, covariance, pinned, PLAIN) & weights_known
    verdicts = [Verdict(CONVERGED)] * len(is_plain)
    for member in np.flatnonzero(~is_plain | pinned.any(1)).tolist():
        own, free = optimum.take(member), ~pinned[member]
        rounding, is_maximum = 0.0, is_plain[member]
        own_blocks, edges = blocks.members(np.array([member])), None
        if not is_maximum and np.isfinite(own.value):
            edges = on_edges(objective, own, free, own_blocks)
        if edges:
            is_maximum = True
            covariance[member], optimum.gain[member] = edges.covariance, edges.gain
        elif not is_maximum and np.isfinite(own.value):
            is_maximum = _is_isolated(objective, own, covariance[member], ~free, _POSSIBLE)
            is_maximum &= weights_known[member]
            if not objective.kinks:
                rounding = _rounding(objective, own, own_blocks)
                is_maximum = is_maximum and rounding < NOISY
                is_maximum = is_maximum and _curves(objective, own, covariance[member], own_blocks)
        if not is_maximum:
            status, finding = diagnose(objective, own, free, rounding)
            verdicts[member] = Verdict(status, (finding,))
        elif ridge := end_of_ridge(objective, own, own_blocks):
            verdicts[member] = Verdict(NOT_IDENTIFIED, (ridge,))
        elif edges or not free.all():
            findings = _on_bounds(objective, own.theta, on_bound[member])
            of_levels = zero_levels(objective)
            others = (edge for edge in objective.held_edges if edge not in of_levels)
            findings += [*(_at_edge(objective, edge) for edge in others), *at_zero(objective)]
            findings += edges.findings if edges else ()
            verdicts[member] = Verdict(BOUNDARY, tuple(findings))
    return Judged(verdicts, pinned, covariance)


def covariance_of_free(hessian: Array, pinned: Array) -> Array:
    if not pinned.any():
        return invert(-hessian)
    both_free = ~pinned[:, None] & ~pinned[..., None]
    information = np.where(both_free, -hessian, np.eye(pinned.shape[1]))
    return invert(information) * both_free


def variance_inflation(optimum: Optimum, covariance: Array) -> Array:
    """How nearly other coordinates stand in for each one; 0 where it is pinned."""
    variance = covariance.diagonal(0, -2, -1)
    return np.where(variance == 0, 0.0, -variance * optimum.hessian.diagonal(0, -2, -1))


def _is_isolated(
    objective: Objective, optimum: Optimum, covariance: Array, pinned: Array, limits: _Limits
) -> Array:
    standard_error = np.sqrt(covariance.diagonal(0, -2, -1)) * objective.reach
    fine = variance_inflation(optimum, covariance) < limits.variance_inflation
    fine &= standard_error < limits.standard_error
    fine &= np.abs(optimum.step) * objective.reach < MOVING
    fine &= ~objective.box.touches(optimum.theta)
    return optimum.converged & np.isfinite(optimum.value) & (fine | pinned).all(-1)


def _weights_are_known(objective: Objective, theta: Array, covariance: Array) -> Array:
    if not objective.weights.size:
        return np.ones(len(theta), bool)
    logits = objective.logits
    slopes = objective.weights.jacobian(theta[:, logits])
    return np.vecdot(slopes @ covariance[:, logits, logits], slopes).max(1) < _UNKNOWN_WEIGHT**2


def _curves(objective: Objective, optimum: Optimum, covariance: Array, blocks: Blocks) -> bool:
    """Along the least certain directions, does the score turn as the Hessian says?

    On a ridge or a plateau, a Hessian can be definite by a hair and describe nothing.
    """
    variance = np.diag(covariance)
    weakest = [np.argmax(variance), np.argmax(variance_inflation(optimum, covariance))]
    shifts = _PROBE * covariance[weakest] / np.sqrt(variance[weakest])[:, None]
    shifts = np.concatenate([shifts, -shifts])
    nearby = objective.evaluate(optimum.theta + shifts, blocks, 1).gradient
    turn = np.vecdot(optimum.gradient - nearby, shifts) / _PROBE**2
    return bool(((turn > 1 / 2) & (turn < 2)).all())


def _rounding(objective: Objective, optimum: Optimum, blocks: Blocks) -> float:
    nudges = _NUDGE * np.arange(1, 4)[:, None] * (1 + np.abs(optimum.theta))
    nearby = objective.evaluate(optimum.theta + nudges, blocks, 0).value
    return float(np.abs(nearby - optimum.value).max())


def _on_bounds(objective: Objective, theta: Array, on_bound: Array) -> list[Finding]:
    if not on_bound.any():
        return []
    values, entries = objective.exact_values(theta[None])[0], objective.model.entries
    model = objective.model
    by_config: list[str] = []
    by_data: list[str] = []
    for i, _ in moved(objective, theta, on_bound):
        is_part_of_matrix = entries[i].name in ("cov", "sigma" if model.is_partly_tied else None)
        if values[i] == entries[i].floor or is_part_of_matrix:
            continue
        cause = by_config if values[i] in entries[i].bounds else by_data
        cause.append(f"{entries[i].label} = {values[i]:.6g}")
    findings = on_floor(objective.model, values)
    if by_config:
        message = (
            f"The estimate lies on a bound that the config sets: {listed(by_config)}. It has no "
            f"standard error there. Widen the bound if it is not a real limit.{USE_PROFILE}"
        )
        findings.append(Finding("at_bound", message))
    if by_data:
        message = (
            f"The support ends at the most extreme observation: {listed(by_data)}. The score is "
            f"not zero there, so that has no standard error.{USE_PROFILE}"
        )
        findings.append(Finding("at_edge", message))
    return findings


def on_floor(model: Model, values: Array) -> list[Finding]:
    places = [
        f"component {k} in {listed(f'{model.columns[c]} (step {model.steps[c]:g})' for c in own)}"
        for k, own in columns_on_floor(model, values).items()
    ]
    if not places:
        return []
    held = "The spread is held at that floor, with no standard error."
    if model.is_partly_tied:
        held = "The form ties the spreads together, so all are held, with no standard errors."
    message = (
        f"A spread is as small as the recording step allows, {LEAST_SPREAD:.1f} steps: "
        f"{'; '.join(places)}. Those rows are nearly constant there. {held} "
        "If a step is wrong, set data.step."
    )
    return [Finding("at_floor", message)]


def _at_edge(objective: Objective, edge: Edge) -> Finding:
    label = objective.model.entries[edge.positions[0]].label
    where = f"is {edge.value:g}, the edge of its range"
    advice = f"It has no standard error there.{USE_PROFILE}"
    if math.isinf(edge.value):
        where = "runs to infinity"
    if edge.limit and objective.model.parts:
        advice = f"That column is then {edge.limit} in that class."
    elif edge.limit and objective.model.count > 1:
        advice = f"That component is then {edge.limit}. Give it that family."
    elif edge.limit:
        entries = objective.model.entries
        held = {entries[other.positions[0]].name: other.value for other in objective.held_edges}
        limit = objective.model.univariate[0].family.at(held).name
        advice = f"The model there is {limit}, whose log-likelihood is reported. Fit that."
    return Finding("at_edge", f"The estimate of {label} {where}. {advice}")
