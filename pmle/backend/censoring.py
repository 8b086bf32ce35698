"""The probability of an interval in the PyMC model, from PyMC's own cdf and density.

The solver has its own tails (`graphs.log_interval`). Nothing here may use them, or the check
would compare them with themselves.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.gradient import disconnected_grad
from pytensor.graph.replace import graph_replace

from pmle.arrays import Array, Tensor
from pmle.backend import graphs, numerical
from pmle.backend.evaluator import ArrayOp
from pmle.families.family import Family
from pmle.families.links import IDENTITY, TRIALS

_LEAST_DIFFERENCE = 1e-6  # a difference of two cdfs has an error of 1e-16, so this keeps ten digits
_NEGLIGIBLE = 40.0  # the logarithm of a ratio that is lost in rounding
_MAKES_WHOLE = np.float64(2.0**600)  # times any float from 1e-160 up, with no rounding
_SUMMED_COUNTS = 500  # at each end; between them an integral gives the sum to 1e-7

# The trapezoid rule in the logarithm of the distance from an end. This step gives a normal density
# eight digits. From e^±35 on, the steps grow until they span the range of floats.
_STEP = 0.25
_EVEN = np.arange(-41.5, 41.51, _STEP)
_NODES = _EVEN + np.exp(_EVEN - 35) - np.exp(-_EVEN - 35)
_LOG_WIDTHS = np.log(_STEP * (1 + np.exp(_EVEN - 35) + np.exp(-_EVEN - 35)))


def on_rows(
    chosen: Tensor, function: Callable[..., Tensor], arguments: Sequence[Tensor], otherwise: Tensor
) -> Tensor:
    """`function` of the chosen elements of some vectors, and `otherwise` for the rest.

    A switch would evaluate the other elements too, and their infinities would spoil the gradient.
    """
    (which,) = pt.nonzero(chosen)
    return otherwise[which].set(function(*(argument[which] for argument in arguments)))


def log_sum(logs: Tensor, axis: int) -> Tensor:
    """Stable without PyTensor's rewrites, which the check does not run."""
    top = disconnected_grad(logs.max(axis, keepdims=True))
    top = pt.switch(pt.isinf(top), 0.0, top)
    return (top + pt.log(pt.exp(logs - top).sum(axis, keepdims=True))).squeeze(axis)


def log_probability(
    family: Family, lower: Tensor, upper: Tensor, parameters: Mapping[str, Tensor], far_tails: bool
) -> Tensor:
    """log P(lower < Y <= upper), for vectors of one length. Without `far_tails`, those are NaN."""
    own = [parameters[name] for name in family.parameters]
    if family.support.whole:
        lower, upper = pt.floor(lower), pt.floor(upper)

    def integral(*chosen: Tensor) -> Tensor:
        return _log_integral(family, chosen[0], chosen[1], chosen[2:])

    if not _has_cdf(family):
        return integral(lower, upper, *own)
    both = _cdf(family, pt.concatenate([lower, upper]), [pt.concatenate([p, p]) for p in own])
    difference = both[lower.shape[0] :] - both[: lower.shape[0]]
    is_accurate = difference > _LEAST_DIFFERENCE
    logs = pt.log(pt.switch(is_accurate, difference, np.nan))
    return on_rows(~is_accurate, integral, [lower, upper, *own], logs) if far_tails else logs


@cache
def _on_placeholders(
    function: Callable[..., Tensor], family: Family
) -> tuple[list[Tensor], Tensor]:
    y, *own = inputs = [pt.dvector() for _ in range(1 + len(family.parameters))]
    return inputs, function(graphs.distribution(family, dict(zip(family.parameters, own))), y)


def _applied(function: Callable[..., Tensor], family: Family, *vectors: Tensor) -> Tensor:
    """`pm.logp` or `pm.logcdf` of y and the parameters.

    PyMC infers shapes through all that lies behind its arguments, which takes seconds here.
    """
    placeholders, graph = _on_placeholders(function, family)
    arguments = [vector.astype("float64") for vector in vectors]
    return graph_replace(graph, list(zip(placeholders, arguments)), strict=False)


def _centre(distribution: Tensor, y: Tensor) -> Tensor:
    return support_point(distribution).astype("float64")


@cache
def _has_cdf(family: Family) -> bool:
    if family.numerical_tails:
        return False
    try:
        _on_placeholders(pm.logcdf, family)
    except NotImplementedError:
        return False
    return True


def _cdf(family: Family, y: Tensor, own: Sequence[Tensor]) -> Tensor:
    """Where it rounds to 0 or 1 it is a constant, since PyMC's gradient there can be NaN."""

    def cdf(y: Tensor, *own: Tensor) -> Tensor:
        return pt.exp(_applied(pm.logcdf, family, y, *own))

    before = (y < family.support.lower) | pt.eq(y, -np.inf)
    after = y >= family.support.upper
    inside = pt.switch(before | after, np.float64(family.support.inner), y)
    rough = disconnected_grad(pt.switch(before, 0.0, pt.switch(after, 1.0, cdf(inside, *own))))
    return on_rows((rough > np.exp(-_NEGLIGIBLE)) & (rough < 1), cdf, [y, *own], rough)


def _held(x: Tensor) -> Tensor:
    """The same value with no gradient. PyMC 6.3 rewrites `disconnected_grad` away, but not this."""
    return pt.floor(x * _MAKES_WHOLE) / _MAKES_WHOLE


def _log_integral(family: Family, lower: Tensor, upper: Tensor, own: Sequence[Tensor]) -> Tensor:
    """Integrates or sums the density outwards from the point nearest to its centre."""
    held = dict(zip(family.parameters, map(_held, own)))
    first, last = _within_support(family, lower, upper, held)
    if not _has_cdf(family):
        centre, least, most = (
            Landmark(family, name)(*held.values()) for name in ("mode", "lower", "upper")
        )
        first, last = pt.maximum(first, least), pt.minimum(last, most)
    else:  # the interval is narrow or in a tail, so a rough centre will do
        centre = _applied(_centre, family, first, *held.values())
        centre = pt.switch(pt.isinf(centre) | pt.isnan(centre), 0.0, centre)
    start = pt.clip(centre, first, last)
    unit = abs(start) + abs(centre)
    if family.scale and family.location_of is IDENTITY:
        unit = unit + held[family.scale]
    unit = pt.switch(unit > 0, unit, 1.0)
    if family.support.whole:
        sides = [_counts(start, last, 1, unit), _counts(start - 1, first, -1, unit)]
    else:
        sides = [_nodes(start, last, 1, unit), _nodes(start, first, -1, unit)]
    nodes, log_widths = (pt.concatenate(arrays, axis=1) for arrays in zip(*sides))

    def term(y: Tensor, log_width: Tensor, *own: Tensor) -> Tensor:
        return _applied(pm.logp, family, y, *own) + log_width

    cells = [nodes, log_widths, *(pt.broadcast_to(p[:, None], nodes.shape) for p in own)]
    cells = [array.ravel() for array in cells]
    rough = disconnected_grad(term(*cells)).reshape(nodes.shape)
    rough = pt.switch(rough < np.inf, rough, -np.inf)
    matters = rough > rough.max(1, keepdims=True) - _NEGLIGIBLE
    terms = on_rows(matters.ravel(), term, cells, pt.full_like(cells[0], -np.inf, "float64"))
    return log_sum(terms.reshape(nodes.shape), 1)


def _within_support(
    family: Family, lower: Tensor, upper: Tensor, parameters: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """The first and the last possible value of an interval."""
    first = pt.maximum(lower + 1 if family.support.whole else lower, family.support.lower)
    last = pt.minimum(upper, family.support.upper)
    for name, allowed in family.parameters.items():
        if family.support_limits.get(name) == "lower":
            first = pt.maximum(first, parameters[name])
        elif family.support_limits.get(name) == "upper" or allowed is TRIALS:
            last = pt.minimum(last, parameters[name])
    return first, last


def _nodes(start: Tensor, end: Tensor, side: int, unit: Tensor) -> tuple[Tensor, Tensor]:
    """(rows, nodes): the points and log-weights of a quadrature from `start` to `end`."""
    start, end, unit = start[:, None], end[:, None], unit[:, None]
    length = pt.maximum(side * (end - start), 0.0)
    # distance = unit × e^node at first; it then closes in on a finite end as a logistic curve does.
    log_free = pt.log(pt.minimum(unit, length)) + _NODES
    log_odds = log_free - pt.log(length)
    log_distance = log_free - pt.softplus(log_odds)
    from_start = start + side * pt.exp(log_distance)
    from_end = end - side * length * pt.sigmoid(-log_odds)
    nodes = pt.switch(log_odds < 0, from_start, from_end)  # the nearer end keeps more digits
    return nodes, log_distance - pt.softplus(log_odds) + _LOG_WIDTHS


def _counts(start: Tensor, end: Tensor, side: int, unit: Tensor) -> tuple[Tensor, Tensor]:
    """As `_nodes`, for a sum over the whole numbers from `start` to `end`, both included."""
    steps, length = np.arange(_SUMMED_COUNTS, dtype=float), side * (end - start)[:, None]
    is_first = steps <= length
    is_last = (length - steps >= _SUMMED_COUNTS) & ~pt.isinf(length)
    summed = side * (_SUMMED_COUNTS - 0.5)
    between, log_widths = _nodes(start + summed, end - summed, side, unit)
    nodes = [start[:, None] + side * steps, end[:, None] - side * steps, between]
    logs = [pt.log(counted.astype("float64")) for counted in (is_first, is_last)]
    return pt.concatenate(nodes, axis=1), pt.concatenate([*logs, log_widths], axis=1)


class Landmark(ArrayOp):
    """The mode, or an end of the support. It only places nodes, so it has no gradient."""

    __props__ = ("family", "which")

    def __init__(self, family: Family, which: str) -> None:
        self.family, self.which = family, which

    def __str__(self) -> str:
        return f"Landmark{{{self.family.name}, {self.which}}}"

    def on_arrays(self, *inputs: Array) -> Array:
        return numerical.landmark(self.family, self.which, inputs)

    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list[Tensor]:
        return [pt.zeros_like(tensor) for tensor in inputs]
