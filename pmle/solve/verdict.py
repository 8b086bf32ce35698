"""Decides whether the end of a climb is an isolated maximum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.errors import Finding, listed
from pmle.model.likelihood import Likelihood, Sums
from pmle.solve.diagnosis import NOISY, diagnose, moved
from pmle.solve.matrices import invert
from pmle.solve.newton import MOVING, Summit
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
    likelihood: Likelihood,
    summit: Summit,
    covariance: Array,
    free: Array,
    limits: tuple[float, float] = _PLAIN,
) -> Array:
    """For a batch: whether each summit is an isolated maximum in its free coordinates."""
    variance = np.einsum("...ii->...i", covariance)
    inflation = -variance * np.einsum("...ii->...i", summit.hessian)[..., free]
    theta, reach = summit.theta[..., free], likelihood.reach[free]
    fine = (inflation < limits[0]) & (variance * reach**2 < limits[1] ** 2)
    fine &= np.abs(summit.step[..., free]) * reach < MOVING
    fine &= (theta > likelihood.box.lower[free]) & (theta < likelihood.box.upper[free])
    return summit.settled & fine.all(-1)


def interior_evidence(gain: float, covariance: Array, information: Array) -> dict[str, Any]:
    inflation = np.diag(covariance) * np.diag(information)
    return {
        "gain_left": max(float(gain), 0.0),
        "negative_definite": True,
        "largest_variance_inflation": float(inflation.max(initial=1.0)),
    }


def _bends_as_it_should(summit: Summit, covariance: Array, look: Look) -> bool:
    """Along the least certain directions, does the score turn as the Hessian says?

    On a ridge or a plateau, a Hessian can be definite by a hair and describe nothing.
    """
    variance = np.diag(covariance)
    weakest = [np.argmax(variance), np.argmax(-variance * np.diag(summit.hessian))]
    shifts = _PROBE * covariance[weakest] / np.sqrt(variance[weakest])[:, None]
    shifts = np.concatenate([shifts, -shifts])
    turn = np.vecdot(summit.gradient - look(summit.theta + shifts).gradient, shifts) / _PROBE**2
    return bool(((turn > 0.5) & (turn < 2)).all())


def _rounding(summit: Summit, look: Look) -> float:
    nudges = 1e-14 * np.arange(1, 4)[:, None] * (1 + np.abs(summit.theta))
    return float(np.abs(look(summit.theta + nudges).value - summit.value).max())


def _weights_are_known(likelihood: Likelihood, theta: Array, covariance: Array) -> bool:
    weights = likelihood.weights
    if not weights.size:
        return True
    slopes = np.exp(weights.log(theta))[:, None] * weights.log_jacobian(theta)
    variances = np.vecdot(slopes @ covariance[: weights.size, : weights.size], slopes)
    return bool(variances.max() < _UNKNOWN_WEIGHT**2)


def judge(likelihood: Likelihood, summit: Summit, look: Look | None) -> Verdict:
    """At a kink, `summit` has a subgradient and expected information, and there is no `look`."""
    theta = summit.theta
    on_bound = (theta <= likelihood.bounds.lower) | (theta >= likelihood.bounds.upper)
    pinned = on_bound | (likelihood.box.lower == likelihood.box.upper)
    free = ~pinned
    if not np.isfinite(summit.value):
        message = (
            "The likelihood is zero or undefined at every start that was tried. Check the fixed "
            "values, bounds and links against the data."
        )
        return Verdict(NOT_CONVERGED, (Finding("no_start", message),), {}, pinned, None)
    information = -(summit.hessian if free.all() else summit.hessian[np.ix_(free, free)])
    covariance = inverse = invert(information[None])[0]
    if pinned.any():
        covariance = np.zeros_like(summit.hessian)
        covariance[np.ix_(free, free)] = inverse
    is_maximum, rounding = bool(is_interior(likelihood, summit, inverse, free)), 0.0
    if not is_maximum:
        rounding = _rounding(summit, look) if look else 0.0
        is_maximum = bool(is_interior(likelihood, summit, inverse, free, _POSSIBLE))
        if is_maximum and look:
            is_maximum = rounding < NOISY and _bends_as_it_should(summit, covariance, look)
    if is_maximum and _weights_are_known(likelihood, theta, covariance):
        evidence = interior_evidence(float(summit.gain), inverse, information)
        findings = (_on_bound(likelihood, theta, on_bound),) if on_bound.any() else ()
        return Verdict(BOUNDARY if findings else CONVERGED, findings, evidence, pinned, covariance)
    status, finding = diagnose(likelihood, summit, free, information, rounding)
    evidence = {"gain_left": summit.gain, "negative_definite": bool(np.isfinite(inverse).all())}
    return Verdict(status, (finding,), evidence, pinned, None)


def _on_bound(likelihood: Likelihood, theta: Array, on_bound: Array) -> Finding:
    values, entries = likelihood.values(theta), likelihood.spec.entries
    held = [f"{entries[i].label} = {values[i]:.6g}" for i, _ in moved(likelihood, theta, on_bound)]
    return Finding(
        "at_bound",
        f"The estimate lies on a bound that the config sets: {listed(held)}. It has no standard "
        "error there. Widen the bound, or use uncertainty.intervals: profile.",
    )
