"""Decides whether the end of a climb is a maximum and, if not, what is wrong and where."""

from typing import Any, NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.errors import Finding, listed
from pmle.model.likelihood import Likelihood
from pmle.solve.newton import MOVING, Summit, blocked, solve_definite
from pmle.status import BOUNDARY, CONVERGED, NO_MAXIMUM, NOT_CONVERGED, NOT_IDENTIFIED

# Coordinates are unit-free, so these hold for any data.
_COLLINEAR = 1e11  # variance inflation
_FLAT = 1e4  # a standard error
_DRIFTED = 8.0  # a distance from an ordinary point
_UNKNOWN_WEIGHT = 30.0  # the standard error of a weight, which lies between 0 and 1


class Verdict(NamedTuple):
    status: str
    findings: tuple[Finding, ...]
    evidence: dict[str, Any]
    pinned: Array
    covariance: Any


def invert(information: Array) -> Array:
    """A batch of covariances; NaN for each matrix that is not positive definite."""
    scale = np.sqrt(np.abs(np.einsum("bii->bi", information)))
    outer = scale[:, None] * scale[..., None]
    try:
        eye = np.broadcast_to(np.eye(scale.shape[1]), information.shape)
        return solve_definite(information / outer, eye) / outer
    except np.linalg.LinAlgError:
        if len(information) == 1:
            return information * np.nan
        return np.concatenate([invert(one[None]) for one in information])


def is_interior(likelihood: Likelihood, summit: Summit, covariance: Array, free: Array) -> Array:
    """For a batch: whether each summit is an isolated maximum in its free coordinates."""
    variance = np.einsum("...ii->...i", covariance)
    inflation = variance * np.einsum("...ii->...i", -summit.hessian)[..., free]
    theta, reach = summit.theta[..., free], likelihood.reach[free]
    fine = (inflation < _COLLINEAR) & (variance * reach**2 < _FLAT**2)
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


def judge(likelihood: Likelihood, summit: Summit) -> Verdict:
    """`summit` is a single one. At a kink, it carries a subgradient and expected information."""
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
    inverse = invert(information[None])[0]
    if is_interior(likelihood, summit, inverse, free):
        covariance = inverse
        if pinned.any():
            covariance = np.zeros_like(summit.hessian)
            covariance[np.ix_(free, free)] = inverse
        logits = slice(likelihood.weights.size)
        slopes = np.exp(likelihood.weights.log(theta))[:, None] * likelihood.weights.log_jacobian(
            theta
        )
        if ((slopes @ covariance[logits, logits]) * slopes).sum(1).max() < _UNKNOWN_WEIGHT**2:
            evidence = interior_evidence(summit.gain, inverse, information)
            findings = (_on_bound(likelihood, theta, on_bound),) if on_bound.any() else ()
            return Verdict(
                BOUNDARY if findings else CONVERGED, findings, evidence, pinned, covariance
            )
    status, finding = _diagnose(likelihood, summit, free, information)
    evidence = {"negative_definite": bool(np.isfinite(inverse).all())}
    if status == NOT_CONVERGED and np.isfinite(summit.gain):
        evidence["gain_left"] = float(summit.gain)
    return Verdict(status, (finding,), evidence, pinned, None)


def _moved(likelihood: Likelihood, theta: Array, direction: Array) -> list[tuple[int, float]]:
    """The entries that a direction in theta moves, each with the sign of its change."""
    jacobian = likelihood.jacobian(theta)
    effect = jacobian @ direction / np.maximum(np.sqrt((jacobian * jacobian).sum(1)), 1e-300)
    chosen = np.flatnonzero(np.abs(effect) > 0.05 * np.abs(effect).max())
    return [(int(i), float(np.sign(effect[i]))) for i in chosen]


def _on_bound(likelihood: Likelihood, theta: Array, on_bound: Array) -> Finding:
    values, entries = likelihood.values(theta), likelihood.spec.entries
    held = [f"{entries[i].label} = {values[i]:.6g}" for i, _ in _moved(likelihood, theta, on_bound)]
    return Finding(
        "at_bound",
        f"The estimate lies on a bound that the config sets: {listed(held)}. It has no standard "
        "error there. Widen the bound, or use uncertainty.intervals: profile.",
    )


def _diagnose(
    likelihood: Likelihood, summit: Summit, free: Array, information: Array
) -> tuple[str, Finding]:
    theta, spec, reach = summit.theta, likelihood.spec, likelihood.reach
    drift = theta - likelihood.centre
    far = blocked(theta, np.zeros_like(theta), likelihood.box) & free
    bends, axes = np.linalg.eigh(information / np.outer(reach[free], reach[free]))
    weakest = np.zeros_like(theta)
    weakest[free] = axes[:, np.argmin(np.abs(bends))] / reach[free]
    if far.any():
        direction = np.where(far, np.sign(drift), 0.0)
    elif not summit.settled:
        direction = drift * free
    elif np.abs(summit.step * reach).max() >= MOVING:
        direction = summit.step
    else:
        direction = weakest
    direction = direction / np.abs(direction * reach).max() * (np.sign(direction @ drift) or 1)
    travelled = (drift * reach) @ (direction * reach) / np.linalg.norm(direction * reach)
    moved = _moved(likelihood, theta, direction)
    names = listed(spec.entries[i].label for i, _ in moved)
    vanished = np.exp(likelihood.weights.log(theta)).min() < 1e-7
    if (far.any() or travelled > _DRIFTED) and not vanished:
        return NO_MAXIMUM, _runaway(likelihood, moved)
    if spec.count > 1 and (summit.settled or summit.gain < 1e-4):
        message = (
            f"The data do not tell {spec.count} components apart: other values of {names} give "
            "the same fit, because components coincide or one is empty. Use fewer components."
        )
        return NOT_IDENTIFIED, Finding("components_not_distinct", message)
    if summit.settled and bends.min() > -1e-6 * max(bends.max(), 1):
        message = (
            f"Different values of {names} give the same likelihood. Fix one of them, simplify the "
            "model, or add data that tell them apart."
        )
        return NOT_IDENTIFIED, Finding("flat_likelihood", message)
    message = (
        f"The search for {names} ended before it could show a maximum. Try another start, the "
        "default link, or a simpler model."
    )
    return NOT_CONVERGED, Finding("search_ended", message)


def _runaway(likelihood: Likelihood, moved: list[tuple[int, float]]) -> Finding:
    entries = [(likelihood.spec.entries[i], sign) for i, sign in moved]
    ends = listed(
        f"{entry.label} runs to {_end(entry.range.upper if sign > 0 else entry.range.lower)}"
        for entry, sign in entries
    )
    if likelihood.spec.has_covariates and any(entry.index for entry, _ in entries):
        message = (
            f"The likelihood keeps rising as {ends}. Some rows are predicted perfectly "
            "(separation). Merge or drop those terms, or add a posterior, whose priors keep them "
            "finite."
        )
        return Finding("separation", message)
    message = (
        f"The likelihood keeps rising as {ends}, so there is no estimate. The values may be too "
        "few or too alike for this model. Fix or bound a parameter, or choose another family."
    )
    return Finding("runs_away", message)


def _end(limit: float) -> str:
    return {np.inf: "infinity", -np.inf: "minus infinity"}.get(limit, f"{limit:g}")
