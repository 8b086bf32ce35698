"""A model and its rows -> the `pm.Model` whose MAP, under flat priors, is the MLE."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm

from pmle.arrays import Array, Tensor
from pmle.backend import graphs
from pmle.backend.coordinates import Box, Unbounded
from pmle.backend.objective import Objective
from pmle.backend.observed import implied_weights, observe
from pmle.backend.priors import prior_draw, prior_logp, prior_names
from pmle.backend.spreads import held_on_floor
from pmle.backend.structure import Y, formulas, row_data, structure_of
from pmle.backend.transforms import standardised
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.model.mixing import WEIGHT
from pmle.model.priors import Priors
from pmle.model.variables import variables

OBSERVATION = "observation"
_PROBE = 0.05  # standard errors: short enough to be linear, long enough to outlast rounding


class Start(NamedTuple):
    """Where the model starts, in an objective's coordinates."""

    objective: Objective
    theta: Array
    axes: Array  # a square root of theta's covariance
    bounds: Box
    clearance: float  # how far the start keeps from them


def pymc_model(start: Start, rows: Rows, designs: Mapping[str, Array], priors: Priors) -> pm.Model:
    """`designs` holds each formula's (rows, terms)."""
    objective, unbounded = start.objective, Unbounded(start.bounds)
    model = objective.model
    thetas = np.vstack([start.theta, np.clip(start.theta + _PROBE * start.axes.T, *start.bounds)])
    thetas = unbounded.theta(unbounded.free(thetas, start.clearance))[0]
    values = objective.exact_values(thetas)
    limits = _limits(objective, thetas[0], start.bounds)
    every = variables(model, held=True)
    with graphs.building(), pm.Model(model=None) as built:
        named = _add_data(model, rows, designs)
        for name, variable in every.items():
            built.add_coords(variable.coords)
            positions = variable.positions
            is_held = all(model.entries[position].fixed is not None for position in positions.flat)
            if is_held or positions.flat[0] in held_on_floor(model, values[0]):
                held = np.asarray(values[0, positions])
                named[name] = pm.Data(name, held, dims=tuple(variable.coords), shape=held.shape)
            else:
                transform = standardised(model, positions, limits, values[0], values[1:], _PROBE)
                draw = partial(prior_draw, model, priors, positions, limits, values[0])
                named[name] = free_variable(
                    name,
                    positions,
                    values[0],
                    priors,
                    dims=tuple(variable.coords) or None,
                    default_transform=transform,
                    dist=None if draw() is None else partial(_sized, draw),
                )
        dims = built.named_vars_to_dims[Y]
        structure = structure_of(model, every, values[:1], rows)
        y = observe(structure, named, tuple(dims))
        if model.mixes_shares:
            pm.Deterministic(WEIGHT, implied_weights(structure, named), dims="component")
        if (rows.weights != 1).any():  # the observed variable counts each row once
            weights = pm.Data("weights", rows.weights[0], dims=OBSERVATION)
            pm.Potential("repeats", (weights - 1) @ pm.logp(y, built.rvs_to_values[y]))
    return built


def free_variable(
    name: str, positions: Array, start: Array, priors: Priors, **options: object
) -> Tensor:
    """Adds a parameter to the current model. `options` are those of `pm.CustomDist`.

    PyMC's own classes would start at the prior's centre, and an `initval` rules out `pm.do`.
    """
    core = f"({','.join('abc'[: positions.ndim])})"
    return pm.CustomDist(
        name,
        np.asarray(start[positions]),
        logp=partial(_logp, priors, positions),
        support_point=lambda rv, size, start: start,
        signature=f"{core}->{core}",
        class_name="_".join(prior_names(priors, positions)),
        dtype="float64",
        **options,
    )


def _sized(draw: Callable[[], Tensor], start: Tensor, size: Tensor) -> Tensor:
    return draw()


def _logp(priors: Priors, positions: Array, value: Tensor, start: Tensor) -> Tensor:
    return prior_logp(priors, positions, value)


def _add_data(model: Model, rows: Rows, designs: Mapping[str, Array]) -> dict[str, Tensor]:
    built = pm.modelcontext(None)
    built.add_coord(OBSERVATION, range(len(rows)))
    if len(model.columns) > 1:
        built.add_coord("column", model.columns)
    named = {}
    for name, (array,) in row_data(model, rows).items():
        if len(array) == len(rows):
            dims = (OBSERVATION, "column")[: array.ndim]
            named[name] = pm.Data(name, np.where(np.isnan(array), 0, array), dims=dims)
            named[name].set_value(array)  # `pm.Data` itself refuses the NaN of an empty cell
        else:
            named[name] = pm.Data(name, np.asarray(array[0], float))
    for name, formula in formulas(model).items():
        built.add_coord(f"{name}_term", model.designs[formula].terms)
        dims = (OBSERVATION, f"{name}_term")
        named[f"{name}_design"] = pm.Data(f"{name}_design", designs[formula], dims=dims)
    return named


def _limits(objective: Objective, theta: Array, bounds: Box) -> Array:
    """(2, entries): each entry's range, narrowed by the bounds on its coordinate of theta."""
    entries = objective.model.entries
    limits = np.array([(entry.range.lower, entry.range.upper) for entry in entries]).T
    here = objective.values(theta)
    is_scalar = np.array([entry.name != "cov" for entry in entries])  # a matrix has its own floor
    for side, bound in enumerate(bounds):
        for j in np.flatnonzero(np.isfinite(bound)):
            there = objective.values(np.where(np.arange(len(theta)) == j, bound, theta))
            moved = (there != here) & is_scalar
            limits[side, moved] = there[moved]
    return limits
