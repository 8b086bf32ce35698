"""Says why an optimum is not a maximum, and which parameters are involved."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.objective import Objective
from pmle.errors import Finding, listed
from pmle.model import Model
from pmle.model.parameters import Entry
from pmle.solve.newton import MOVING, Optimum
from pmle.solve.smooth import RAN_OFF
from pmle.status import NO_MAXIMUM, NOT_CONVERGED, NOT_IDENTIFIED

NOISY = 0.01  # rounding in the log-likelihood that would spoil a comparison
_INVOLVED = 0.05  # of the largest change among the entries
_FAR_OUT = RAN_OFF / 2  # from an ordinary point, for a parameter to be named as running off
_CERTAIN = (-1e-6, 1e-12)  # the log-likelihood once every observation has become a certainty
_VANISHED = 1e-7  # a weight
_STALLED = 1e-4  # the gain left on a ridge, where Newton's method creeps
_FLAT = 1e-4  # an upward curvature, against the largest downward one, that still counts as none


def moved(objective: Objective, theta: Array, direction: Array) -> list[tuple[int, float]]:
    """The entries that a direction in theta moves, each with the sign of its change."""
    jacobian = objective.jacobian(theta)
    lengths = np.maximum(np.sqrt((jacobian * jacobian).sum(1)), np.finfo(float).tiny)
    effect = jacobian @ direction / lengths
    chosen = np.flatnonzero(np.abs(effect) > _INVOLVED * np.abs(effect).max())
    return [(int(i), float(np.sign(effect[i]))) for i in chosen]


def diagnose(
    objective: Objective, optimum: Optimum, free: Array, rounding: float
) -> tuple[str, Finding]:
    if not np.isfinite(optimum.value):
        message = (
            "The likelihood is zero or undefined at every start that was tried. Check the fixed "
            "values, bounds and links against the data."
        )
        return NOT_CONVERGED, Finding("no_start", message)
    theta, model, reach = optimum.theta, objective.model, objective.reach
    drift = theta - objective.centre
    outside = objective.box.touches(theta) & free
    is_certain = _CERTAIN[0] < optimum.value <= _CERTAIN[1]
    information = -optimum.hessian[np.ix_(free, free)] / np.outer(reach[free], reach[free])
    curvatures, axes = np.linalg.eigh(information)
    direction = np.zeros_like(theta)
    if outside.any():
        direction[outside] = np.sign(drift[outside])
    elif (is_certain or not optimum.converged) and (drift * free).any():
        direction = drift * free
    elif np.abs(optimum.step * reach).max() >= MOVING:
        direction = optimum.step
    else:
        direction[free] = axes[:, np.argmin(np.abs(curvatures))] / reach[free]
    direction = direction * (np.sign(direction @ drift) or 1)
    travelled = (drift * reach) @ (direction * reach) / np.linalg.norm(direction * reach)
    involved = moved(objective, theta, direction)
    names = listed(model.entries[i].label for i, _ in involved)
    has_vanished = np.exp(objective.log_weights(theta)).min() < _VANISHED
    if (outside.any() or is_certain or travelled > RAN_OFF) and not has_vanished:
        return NO_MAXIMUM, _runaway(objective, _far_out(objective, theta, outside, involved))
    if rounding > NOISY:
        message = (
            f"At these extreme values of {names}, rounding hides the maximum. The data are very "
            "narrow against their size: subtract a constant from them, or use the family normal."
        )
        return NOT_CONVERGED, Finding("rounding", message)
    if model.count > 1 and (optimum.converged or optimum.gain < _STALLED):
        message = (
            f"The data do not tell {model.count} components apart: other values of {names} give "
            "the same fit, because components coincide or one is empty. Use fewer components."
        )
        return NOT_IDENTIFIED, Finding("components_not_distinct", message)
    if optimum.converged and curvatures.min() > -_FLAT * max(curvatures.max(), 1):
        remedy = _holding(model, [model.entries[i] for i, _ in involved], bounds=False)
        message = (
            f"Different values of {names} give the same likelihood. {remedy}, or add data that "
            "tell them apart."
        )
        return NOT_IDENTIFIED, Finding("flat_likelihood", message)
    remedy = _holding(model, [model.entries[i] for i, _ in involved])
    if linked := [p for p in model.parameters if p.link is not p.range.link]:
        remedy = f"Give {linked[0].name} the link {linked[0].range.link.name}"
    message = f"The search for {names} ended before it could show a maximum. {remedy}."
    return NOT_CONVERGED, Finding("search_ended", message)


def _far_out(
    objective: Objective, theta: Array, outside: Array, involved: list[tuple[int, float]]
) -> list[tuple[int, float]]:
    """Those of the parameters that have left ordinary values. The rest settle as they go."""
    is_far = outside | (np.abs(theta - objective.centre) * objective.reach > _FAR_OUT)
    reads_far = abs(objective.jacobian(theta)) @ is_far.astype(float) > 0
    return [(i, sign) for i, sign in involved if reads_far[i]] or involved


def _holding(model: Model, entries: list[Entry], bounds: bool = True) -> str:
    """How the config can hold one of these values. A coefficient takes no setting of its own."""
    by_formula = {p.name for p in model.parameters if p.formula}
    plain = [entry for entry in entries if entry.name not in by_formula] or entries
    if not plain:
        return "Simplify the model"
    name = plain[0].name
    if name in by_formula:
        return f"Give {name} a fixed value in place of its formula"
    takes_bounds = bounds and name not in ("w", "cov")
    return f"Give {name} a fixed value{' or bounds' if takes_bounds else ''}"


def _runaway(objective: Objective, involved: list[tuple[int, float]]) -> Finding:
    entries = [(objective.model.entries[i], sign) for i, sign in involved]
    ends = listed(
        f"{entry.label} runs to {_end(entry.range.upper if sign > 0 else entry.range.lower)}"
        for entry, sign in entries
    )
    model = objective.model
    by_formula = {p.name for p in model.parameters if p.formula}
    by_formula |= {model.weight_name} if model.mixing.formula else set()
    terms = [e for e, _ in entries if e.name in by_formula and e.index != ("Intercept",)]
    only_coefficients = all(entry.name in by_formula for entry, _ in entries)
    if terms and only_coefficients and not model.is_truncated:
        remedy = "Merge or drop those terms"
        if model.count == 1:
            remedy += ", or add a posterior, whose priors keep them finite"
        message = (
            f"The likelihood keeps rising as {ends}. For some rows, that takes {terms[0].name} to "
            f"the end of its range (separation). {remedy}."
        )
        return Finding("separation", message)
    names, all_grow = tuple(e.name for e, _ in entries), all(sign > 0 for _, sign in entries)
    for family in (component.family for component in model.univariate):
        if family.approaches and all_grow and names == family.levels_off:
            message = (
                f"The likelihood keeps rising as {ends}. The model there is "
                f"{listed(family.approaches)}. Fit that."
            )
            return Finding("runs_away", message)
    cause = "The values may be too few or too alike for this model."
    shapes = {name for component in model.univariate for name in component.family.skews}
    running = sorted((entry for entry, _ in entries), key=lambda entry: entry.name not in shapes)
    if only_coefficients:  # under truncation they run off together with the spread
        running += [e for e in model.entries if e.fixed is None and e.name not in by_formula]
    if running and running[0].name in shapes:
        location = model.univariate[running[0].component or 0].family.location
        cause = f"In that limit no value lies on one side of {location}."
    message = (
        f"The likelihood keeps rising as {ends}, so there is no estimate. {cause} "
        f"{_holding(model, running)}."
    )
    return Finding("runs_away", message)


def _end(limit: float) -> str:
    return {np.inf: "infinity", -np.inf: "minus infinity"}.get(limit, f"{limit:g}")
