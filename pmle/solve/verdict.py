"""Decides whether the end of a climb is an isolated maximum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.likelihood import Objective, Sums
from pmle.errors import Finding, listed
from pmle.solve.diagnosis import NOISY, diagnose, moved
from pmle.solve.matrices import invert
from pmle.solve.newton import MOVING, Optimum
from pmle.status import BOUNDARY, CONVERGED, NOT_CONVERGED

# Limits on (variance inflation, standard error). Coordinates are unit-free, so they suit any data.
# Within the first pair a maximum is plain; up to the second it must pass a probe.
_PLAIN = (1e4, 30.0)
_POSSIBLE = (1e11, 1e4)
_UNKNOWN_WEIGHT = 30.0  # the standard error of a weight, which lies between 0 and 1
_PROBE = 1e-3  # standard errors

Look = Callable[[Array], Sums]  # values and gradients at a batch of points


class Verdict(NamedTuple):
    status: str
    findings: tuple[Finding, ...]
    evidence: dict[str, Any]
    pinned: Array
    covariance: Any


def is_interior(
    objective: Objective,
    optimum: Optimum,
    covariance: Array,
    free: Array,
    limits: tuple[float, float] = _PLAIN,
) -> Array:
    """For a batch: whether each summit is an isolated maximum in its free coordinates."""
    variance = np.einsum("...ii->...i", covariance)
    inflation = -variance * np.einsum("...ii->...i", optimum.hessian)[..., free]
    theta, reach = optimum.theta[..., free], objective.reach[free]
    fine = (inflation < limits[0]) & (variance * reach**2 < limits[1] ** 2)
    fine &= np.abs(optimum.step[..., free]) * reach < MOVING
    fine &= (theta > objective.box.lower[free]) & (theta < objective.box.upper[free])
    return optimum.settled & fine.all(-1)


def interior_evidence(gain: float, covariance: Array, information: Array) -> dict[str, Any]:
    inflation = np.diag(covariance) * np.diag(information)
    return {
        "gain_left": max(float(gain), 0.0),
        "negative_definite": True,
        "largest_variance_inflation": float(inflation.max(initial=1.0)),
    }


def _bends_as_it_should(optimum: Optimum, covariance: Array, look: Look) -> bool:
    """Along the least certain directions, does the score turn as the Hessian says?

    On a ridge or a plateau, a Hessian can be definite by a hair and describe nothing.
    """
    variance = np.diag(covariance)
    weakest = [np.argmax(variance), np.argmax(-variance * np.diag(optimum.hessian))]
    shifts = _PROBE * covariance[weakest] / np.sqrt(variance[weakest])[:, None]
    shifts = np.concatenate([shifts, -shifts])
    turn = np.vecdot(optimum.gradient - look(optimum.theta + shifts).gradient, shifts) / _PROBE**2
    return bool(((turn > 0.5) & (turn < 2)).all())


def _rounding(optimum: Optimum, look: Look) -> float:
    nudges = 1e-14 * np.arange(1, 4)[:, None] * (1 + np.abs(optimum.theta))
    return float(np.abs(look(optimum.theta + nudges).value - optimum.value).max())


def _weights_are_known(objective: Objective, theta: Array, covariance: Array) -> bool:
    weights = objective.weights
    if not weights.size:
        return True
    slopes = np.exp(weights.log(theta))[:, None] * weights.log_jacobian(theta)
    variances = np.vecdot(slopes @ covariance[: weights.size, : weights.size], slopes)
    return bool(variances.max() < _UNKNOWN_WEIGHT**2)


def judge(objective: Objective, optimum: Optimum, look: Look | None) -> Verdict:
    """At a kink, `summit` has a subgradient and expected information, and there is no `look`."""
    theta = optimum.theta
    on_bound = (theta <= objective.bounds.lower) | (theta >= objective.bounds.upper)
    pinned = on_bound | (objective.box.lower == objective.box.upper)
    free = ~pinned
    if not np.isfinite(optimum.value):
        message = (
            "The likelihood is zero or undefined at every start that was tried. Check the fixed "
            "values, bounds and links against the data."
        )
        return Verdict(NOT_CONVERGED, (Finding("no_start", message),), {}, pinned, None)
    information = -(optimum.hessian if free.all() else optimum.hessian[np.ix_(free, free)])
    covariance = inverse = invert(information[None])[0]
    if pinned.any():
        covariance = np.zeros_like(optimum.hessian)
        covariance[np.ix_(free, free)] = inverse
    is_maximum, rounding = bool(is_interior(objective, optimum, inverse, free)), 0.0
    if not is_maximum:
        rounding = _rounding(optimum, look) if look else 0.0
        is_maximum = bool(is_interior(objective, optimum, inverse, free, _POSSIBLE))
        if is_maximum and look:
            is_maximum = rounding < NOISY and _bends_as_it_should(optimum, covariance, look)
    if is_maximum and _weights_are_known(objective, theta, covariance):
        evidence = interior_evidence(float(optimum.gain), inverse, information)
        findings = (_on_bound(objective, theta, on_bound),) if on_bound.any() else ()
        return Verdict(BOUNDARY if findings else CONVERGED, findings, evidence, pinned, covariance)
    status, finding = diagnose(objective, optimum, free, information, rounding)
    evidence = {"gain_left": optimum.gain, "negative_definite": bool(np.isfinite(inverse).all())}
    return Verdict(status, (finding,), evidence, pinned, None)


def _on_bound(objective: Objective, theta: Array, on_bound: Array) -> Finding:
    values, entries = objective.values(theta), objective.model.entries
    held = [f"{entries[i].label} = {values[i]:.6g}" for i, _ in moved(objective, theta, on_bound)]
    return Finding(
        "at_bound",
        f"The estimate lies on a bound that the config sets: {listed(held)}. It has no standard "
        "error there. Widen the bound, or use uncertainty.intervals: profile.",
    )
