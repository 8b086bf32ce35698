"""Pointwise log-likelihoods and their derivatives, taken from PyMC once for each structure."""

import math
from functools import cache
from itertools import combinations_with_replacement

import pymc as pm
import pytensor
import pytensor.tensor as pt

from pmle.arrays import Tensor
from pmle.backend import graphs
from pmle.backend.evaluator import Evaluator
from pmle.backend.ranges import Span, finite_span
from pmle.backend.simplify import simplify
from pmle.families.family import Family
from pmle.families.links import LINKS, TRIALS
from pmle.families.priors import PRIORS


def pairs(count: int) -> list[tuple[int, int]]:
    """The order of a kernel's second derivatives."""
    return list(combinations_with_replacement(range(count), 2))


def _gradient(value: Tensor, variables: list[Tensor]) -> list[Tensor]:
    return pytensor.grad(value, variables, disconnected_inputs="ignore")


def _guaranteed(
    family: Family, y: Tensor, parameters: dict[str, Tensor], linked: dict[Tensor, Tensor]
) -> dict[Tensor, Span]:
    support = family.support
    known = {y: finite_span(support.lower, support.upper, support.closed)}
    at_an_edge = {name for name, _ in family.limits}
    for name, allowed in family.parameters.items():
        if parameters[name] in linked or (name not in at_an_edge and allowed is not TRIALS):
            known[parameters[name]] = finite_span(allowed.lower, allowed.upper)
    return known


@cache
def density(family: Family, links: tuple[str | None, ...], order: int, smoothed: bool) -> Evaluator:
    """(y, smoothing width, parameters...) -> value, first derivatives, second derivatives.

    A parameter with a link is passed, and differentiated, as its predictor. With any link, y must
    lie in `family.support`. A limit of the support that moves with the parameters is applied here.
    """
    with graphs.building():
        y, width = pt.dscalars("y", "width")
        parameters = {name: pt.dscalar(name) for name in family.parameters}
        if smoothed:
            graph = graphs.smoothed_log_density(family, y, parameters, width)
        else:
            graph = graphs.log_density(family, y, parameters)
        inputs, linked = [], {}
        for parameter, link in zip(parameters.values(), links):
            inputs.append(pt.dscalar() if link else parameter)
            if link:
                linked[parameter] = LINKS[link].graph(pt, inputs[-1])
        predictors = [variable for variable, link in zip(inputs, links) if link]
        known = _guaranteed(family, y, parameters, linked) if linked else {}
        known |= dict.fromkeys(predictors, finite_span(-math.inf, math.inf))
        outputs = [simplify(graph, linked, known, checked=family.is_registered)]
        if order >= 1 and predictors:
            first = _gradient(outputs[0], predictors)
            outputs += first
            if order == 2:
                for i, slope in enumerate(first):
                    outputs += _gradient(slope, predictors[i:])
        return Evaluator([y, width, *inputs], outputs)


@cache
def interval(family: Family, has_lower: bool, has_upper: bool) -> Evaluator:
    """(lower, upper, parameters...) -> log P(lower < Y <= upper)."""
    with graphs.building():
        lower, upper = pt.dscalars("lower", "upper")
        parameters = {name: pt.dscalar(name) for name in family.parameters}
        graph = graphs.log_interval(
            family, lower if has_lower else None, upper if has_upper else None, parameters
        )
        return Evaluator([lower, upper, *parameters.values()], [simplify(graph, {})])


@cache
def prior(name: str) -> Evaluator:
    """(value, the prior's parameters...) -> its log-density."""
    pymc_class, ranges, _ = PRIORS[name]
    with graphs.building():
        value = pt.dscalar("value")
        parameters = {name: pt.dscalar(name) for name in ranges}
        graph = pm.logp(getattr(pm, pymc_class).dist(**parameters), value)
        return Evaluator([value, *parameters.values()], [simplify(graph, {})])
