"""Holds the solver's likelihood to the PyMC model, in value and in slope.

The model is the one that `build_model` gives, with its parameters and data as inputs. PyTensor
itself runs it, uncompiled, so the two sides share only PyMC's definition of each density.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_remove_check_parameter
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import (
    MergeOptimizer,
    SequentialGraphRewriter,
    in2out,
    node_rewriter,
)

from pmle.arrays import Array, Tensor
from pmle.backend import graphs
from pmle.backend.objective import Objective
from pmle.backend.observed import observe
from pmle.backend.pymc_model import free_variable
from pmle.backend.structure import Structure, formulas, row_data, structure_of, unwhitened
from pmle.data.rows import Rows
from pmle.families.family import SHARES
from pmle.families.links import PROBABILITY
from pmle.model import Model
from pmle.model.priors import Priors
from pmle.model.variables import variables

CHECKED_ROWS = 32
_CHECKED_VECTORS = 8  # PyMC's uncompiled graph solves for them one at a time
VALUE_TOLERANCE = 1e-6  # relative to 1 + the size of a row's log-likelihood
SLOPE_TOLERANCE = 1e-4  # relative to the sum of the sizes of the rows' slopes
# In theta: how far from the estimate the slope is taken, and the step of its differences. The first
# pair nearly always agrees. The others avoid a kink, an edge or an overflow that it met by chance.
_TRIALS = ((0.03, 1e-5), (-0.01, 1e-4), (1e-4, 1e-6))
_NUDGES = (1 + 1e-15, 1 - 1e-15, 1 + 1e-14)  # a few units in the last place
_ROUNDING_MARGIN = 30
_SUBNORMAL = (-746, -700)  # logarithms whose exponential keeps few digits
_ROUNDED_CHANCE = -15.0  # below this logarithm, PyMC's 1 - p may have lost the digits to compare
_RUNNING = threading.Lock()  # a PyTensor function keeps its work in itself


class Disagreement(RuntimeError):
    """A fast route does not give PyMC's answer."""


def disagreement(model: Model, route: str, gap: float, what: str) -> Disagreement:
    return Disagreement(
        f"The {route} and the PyMC model disagree by {gap:.3g} in {what} for {model.title}. "
        "This is a fault in pmle; please report it with the config."
    )


def checked_rows(model: Model, sample: Rows) -> Rows:
    """Evenly spaced rows, from the first to the last. If any rows have gaps, some of these do."""
    most = CHECKED_ROWS if len(model.columns) == 1 else _CHECKED_VECTORS
    if len(sample) <= most:
        return sample
    chosen = np.linspace(0, len(sample) - 1, most).astype(int)
    if sample.has_gaps:
        incomplete = np.flatnonzero(np.isnan(sample.y[0]).any(0))
        chosen[1::2] = incomplete[np.linspace(0, len(incomplete) - 1, most // 2).astype(int)]
    return sample.take(chosen)


def check_objective(objective: Objective, theta: Array, values: Array, rows: Rows) -> Array:
    """Raises unless a batch of fits agrees with the PyMC model, and returns each one's gap.

    `theta` is (batch, size). `values` (batch, entries) are the same points as they are reported,
    exactly on any edge at which the objective holds them. `rows` are a few rows, of one data set
    or of one for each fit. A gap is the largest difference in one row's log-likelihood.
    """
    model = objective.model
    with np.errstate(all="ignore"):
        ours = objective.pointwise(theta, rows)
        line = _line(objective, theta, values, *_TRIALS[0])
        theirs = pymc_pointwise(model, np.concatenate([values[None], line.values]), rows)
        gaps = _check_values(model, values, rows, ours, theirs[0])
        if objective.size:
            _check_slopes(objective, theta, values, rows, line, theirs[1:])
    return gaps


@node_rewriter([pt.log])
def _log_near_one(fgraph: FunctionGraph, node: Apply) -> list[Tensor] | None:
    """log(1 + erf z) and log(1 − x) as a compiled model has them, with all their digits."""
    inner = node.inputs[0].owner
    if not inner or inner.op not in (pt.add, pt.sub) or len(inner.inputs) != 2:
        return None
    one, other = inner.inputs
    constant = pt.get_underlying_scalar_constant_value(one, raise_not_constant=False)
    if isinstance(constant, Variable) or constant != 1 or other.type != node.outputs[0].type:
        return None
    if inner.op == pt.sub:
        return [pt.log1p(-other)]
    is_erf = other.owner and other.owner.op == pt.erf
    return [pt.log(pt.erfc(-other.owner.inputs[0]))] if is_erf else None


def _uncompiled(inputs: list[Tensor], output: Tensor) -> Callable[..., Array]:
    rewrites = SequentialGraphRewriter(
        in2out(local_remove_check_parameter, _log_near_one), MergeOptimizer()
    )
    return pytensor.function(
        inputs, output, mode=Mode("py", rewrites), on_unused_input="ignore", trust_input=True
    )


@cache
def _likelihood(
    structure: Structure, shapes: tuple[tuple[str, tuple[int | None, ...]], ...]
) -> Callable[..., Array]:
    with graphs.building(), pm.Model(model=None) as built:
        named = {name: pt.tensor(name, shape=shape, dtype="float64") for name, shape in shapes}
        y = observe(structure, named)
        return _uncompiled(list(named.values()), pm.logp(y, built.rvs_to_values[y]))


def pymc_pointwise(model: Model, values: Array, rows: Rows) -> Array:
    """Each row's log-likelihood in the PyMC model: (points, batch, entries) -> (..., rows)."""
    points, batch, _ = values.shape
    flat = values.reshape(points * batch, -1)
    every = variables(model, held=True)
    inputs, shapes = [], []
    for name, variable in every.items():
        inputs.append(flat[:, None, variable.positions])
        shapes.append((name, (None, 1, *[None] * variable.positions.ndim)))
    for name, array in row_data(model, rows).items():
        full = np.empty((points, batch, len(rows), *array.shape[2:]))
        full[:] = array
        inputs.append(full.reshape(points * batch, *full.shape[2:]))
        shapes.append((name, (None,) * array.ndim))
    designs = unwhitened(model, rows)
    for name, formula in formulas(model).items():
        design = designs[formula]
        inputs.append(design if design.ndim == 2 else np.tile(design, (points, 1, 1)))
        shapes.append((f"{name}_design", (None,) * design.ndim))
    structure = structure_of(model, every, flat, rows)
    with _RUNNING:
        # Far tails are rare, and are most of the graph.
        logp = _likelihood(structure._replace(has_far_tails=False), tuple(shapes))(*inputs)
        if (structure.is_censored or structure.is_truncated) and np.isnan(logp).any():
            logp = _likelihood(structure, tuple(shapes))(*inputs)
    return logp.reshape(points, batch, len(rows))


def pymc_log_prior(model: Model, priors: Priors, values: Array) -> Array:
    """The log-prior in the PyMC model: (points, entries) -> (points,)."""
    named = variables(model)
    with graphs.building(), pm.Model(model=None) as built:
        for name, variable in named.items():
            free_variable(name, variable.positions, values[0], priors)
        terms = [pm.logp(rv, built.rvs_to_values[rv]) for rv in built.free_RVs]
        function = _uncompiled(built.value_vars, pt.add(*terms))
        return np.array(
            [function(*(np.asarray(own[v.positions]) for v in named.values())) for own in values]
        )


def comparable(model: Model, theirs: Array) -> Array:
    """Without its rewrites, PyMC's graph underflows in a mixture, and rounds a chance to 1."""
    usable = np.isfinite(theirs) & ((theirs < _SUBNORMAL[0]) | (theirs > _SUBNORMAL[1]))
    if any(p.formula and p.range is PROBABILITY for p in model.parameters):
        usable &= theirs > _ROUNDED_CHANCE
    return usable


def rounding(model: Model, values: Array, rows: Rows, theirs: Array) -> Array:
    """How far rounding in the parameters can move a row, for each fit: (batch, 1)."""
    moved = np.zeros(theirs.shape)
    for nudge in _NUDGES:
        for which in (0, 1):  # in turn, since a nudge to all coefficients can cancel
            chosen = (np.arange(values.shape[-1]) % 2 == which) & ~np.isin(values, (0, 1))
            change = pymc_pointwise(model, np.where(chosen, values * nudge, values), rows) - theirs
            moved = np.fmax(moved, np.where(np.isfinite(change), np.abs(change), 0))
    if rows.upper is None and all(component.support is SHARES for component in model.components):
        # A share close to 1 has few digits of its distance from 1.
        change = pymc_pointwise(model, values, replace(rows, y=rows.y * min(_NUDGES))) - theirs
        moved = np.fmax(moved, np.where(np.isfinite(change), np.abs(change), 0))
    return _ROUNDING_MARGIN * moved.max((0, 2))[:, None]


def _check_values(model: Model, values: Array, rows: Rows, ours: Array, theirs: Array) -> Array:
    is_excused = ~comparable(model, theirs) & ~(ours > _ROUNDED_CHANCE + 1)
    # A few rows without a likelihood give a fit with no estimate, whose verdict says so.
    is_excused |= ~np.isfinite(ours) & np.isfinite(ours).any(-1, keepdims=True)
    gaps = np.where(is_excused | (theirs == ours), 0.0, np.abs(theirs - ours))
    allowed = VALUE_TOLERANCE * (1 + np.abs(np.where(np.isfinite(ours), ours, 0)))
    if not (gaps <= allowed).all():
        allowed = allowed + rounding(model, values[None], rows, theirs[None])
    if not (gaps <= allowed).all():
        raise disagreement(model, "solver", gaps.max(), "a row's log-likelihood")
    return gaps.max(-1)


class _Line(NamedTuple):
    """Three points, a step apart, a little off the estimate."""

    middle: Array  # (batch, size)
    direction: Array  # (batch, size)
    step: float
    values: Array  # (3, batch, entries)


@cache
def slanted(size: int) -> Array:
    """A direction along which every coordinate moves, each at a rate of its own."""
    rng = np.random.default_rng(size)
    return rng.uniform(0.5, 1, size) * rng.choice([-1, 1], size) / np.sqrt(max(size, 1))


def _line(objective: Objective, theta: Array, values: Array, offset: float, step: float) -> _Line:
    lower, upper = objective.box
    direction = slanted(theta.shape[1]) / objective.reach * np.sign(offset)
    room = 2 * abs(offset) * np.abs(direction)
    can_rise, can_fall = theta + room <= upper, theta - room >= lower
    fits, reverse_fits = np.where(direction > 0, (can_rise, can_fall), (can_fall, can_rise))
    direction = np.where(fits, direction, np.where(reverse_fits, -direction, 0.0))
    middle = theta + abs(offset) * direction
    thetas = np.concatenate([middle - step * direction, middle, middle + step * direction, theta])
    moved = objective.values(thetas).reshape(4, *values.shape)
    # An entry that does not move keeps its reported value, which may be exactly on an edge.
    return _Line(middle, direction, step, np.where(moved[:3] == moved[3], values, moved[:3]))


def _check_slopes(
    objective: Objective, theta: Array, values: Array, rows: Rows, line: _Line, theirs: Array
) -> None:
    model = objective.model
    excess = _excess(objective, rows, line, theirs, 0.0)
    for offset, step in _TRIALS:
        if (excess <= 0).all():
            return
        line = _line(objective, theta, values, offset, step)
        theirs = pymc_pointwise(model, line.values, rows)
        noise = rounding(model, line.values, rows, theirs)
        excess = np.fmin(excess, _excess(objective, rows, line, theirs, noise))
    if not (excess <= 0).all():
        raise disagreement(model, "solver", excess.max(), "the log-likelihood's sum or slope")


def _excess(
    objective: Objective, rows: Rows, line: _Line, theirs: Array, noise: Array | float
) -> Array:
    """By how much the solver's sum or slope misses PyMC's, beyond what is allowed: (batch,)."""
    usable = comparable(objective.model, theirs).all(0)
    theirs = np.where(usable, theirs, 0.0)
    # Near the estimate the rows' slopes cancel, which would hide an error. Uneven weights stop it.
    rows = rows.reweighted(rows.weights * usable * np.where(theirs[2] > theirs[0], 1.0, 0.5))
    sums = objective.evaluate(line.middle, rows, 1)
    if not np.isfinite(sums.value).all():
        usable &= np.isfinite(objective.pointwise(line.middle, rows))
    slope = np.vecdot(sums.gradient, line.direction)
    sizes = 1 + np.abs(theirs[1])
    sum_gap = np.abs(sums.value - np.vecdot(theirs[1], rows.weights))
    sum_excess = sum_gap - np.vecdot(VALUE_TOLERANCE * sizes + noise, rows.weights)
    slope_excess = beyond_differences(slope, theirs, rows.weights, line.step, noise)
    excess = np.maximum(sum_excess, slope_excess)
    # A row that has no likelihood on the line spoils the solver's sums, even with no weight.
    return np.where(~np.isfinite(excess) & ~usable.all(-1), 0.0, excess)


def beyond_differences(
    slope: Array, terms: Array, weights: Array, step: float, noise: Array | float
) -> Array:
    """How far `slope` lies outside the backward and forward differences of a weighted sum.

    `terms` is (3, ..., terms). Between the two differences lies the true slope, even at a kink.
    """
    backward, forward = (terms[1] - terms[0]) / step, (terms[2] - terms[1]) / step
    central = np.vecdot(backward + forward, weights) / 2
    allowed = np.abs(forward - backward) / 2 + SLOPE_TOLERANCE * np.abs(forward)
    allowed = allowed + (noise + 4 * np.spacing(1 + np.abs(terms[1]))) / step
    return np.abs(slope - central) - np.vecdot(allowed, weights)
