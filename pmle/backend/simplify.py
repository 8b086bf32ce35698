"""Prepares one of PyMC's scalar densities for differentiation, without changing its value.

PyTensor's general rewriter would add a quarter of a second to every first fit, and would keep the
guards that pmle has already applied to the data. Each rewrite here is an identity, and a branch
is dropped only where its condition is proved.
"""

import math
import operator
from collections.abc import Mapping
from functools import reduce

import numpy as np
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pymc.distributions.dist_math import I0e
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.math import All

from pmle.arrays import Tensor
from pmle.backend.bessel import scaled_i0
from pmle.backend.ranges import ALWAYS, NEVER, Span, Spans

_IMPOSSIBLE = pt.constant(-np.inf, dtype="float64")


def simplify(
    graph: Tensor,
    linked: Mapping[Tensor, Tensor],
    known: Mapping[Tensor, Span] | None = None,
    checked: bool = False,
) -> Tensor:
    """Puts `linked` expressions in place of parameters, and keeps logarithms accurate.

    `known` gives the ranges that the caller guarantees. If `checked`, parameters that PyMC would
    reject give minus infinity; otherwise the caller guarantees that there are none.
    """
    spans = Spans({linked.get(x, x): span for x, span in (known or {}).items()})
    rebuilt = dict(linked)
    for node in toposort([graph], blockers=list(linked)):
        inputs = [rebuilt.get(variable, variable) for variable in node.inputs]
        if isinstance(node.op, CheckAndRaise):
            valid = _all(inputs[1:]) if checked else None
            result = inputs[0] if valid is None else _switch(valid, inputs[0], _IMPOSSIBLE, spans)
        else:
            result = _rewrite(node, inputs, spans)
        outputs = node.op.make_node(*inputs).outputs if result is None else [result]
        rebuilt.update(zip(node.outputs, outputs))
    return rebuilt.get(graph, graph)


def _all(conditions: list[Tensor]) -> Tensor:
    """PyMC stacks the conditions of a check into a vector. Here they stay elementwise."""
    parts = []
    for condition in conditions:
        op = condition.owner.op if condition.owner else None
        if isinstance(op, ScalarFromTensor | All | MakeVector):
            parts.append(_all(condition.owner.inputs))
        else:
            parts.append(pt.all(condition) if pt.as_tensor(condition).ndim else condition)
    return reduce(operator.and_, parts)


def _rewrite(node: Apply, inputs: list[Tensor], spans: Spans) -> Tensor | None:
    if not all(getattr(x.type, "ndim", None) == 0 for x in inputs):
        return None
    if isinstance(node.op, Alloc) and len(inputs) == 1:  # a scalar filled with a scalar
        return inputs[0]
    match getattr(node.op, "scalar_op", None):
        case scalar.Switch():
            return _switch(inputs[0], inputs[1], inputs[2], spans)
        case scalar.Pow():
            return _power(inputs[0], inputs[1], spans)
        case scalar.Log():
            return _log(inputs[0])
        case scalar.Log1p():
            return _log_one_plus(inputs[0])
        case I0e():
            return scaled_i0(inputs[0])
    return None


def _switch(condition: Tensor, then: Tensor, otherwise: Tensor, spans: Spans) -> Tensor:
    if spans[condition] == ALWAYS:
        return then
    if spans[condition] == NEVER:
        return otherwise
    # switch(a == b, 0, (a - b) × finite) is its last branch, which has the right slope at a == b.
    equal, factors = _inside(condition, scalar.EQ), _inside(otherwise, scalar.Mul)
    if equal and factors and _equals(then, 0) and spans[otherwise].is_finite:
        for difference in (_inside(factor, scalar.Sub) for factor in factors):
            if difference and all(map(_same, difference, equal)):
                return otherwise
    return pt.switch(condition, then, otherwise)


def _power(base: Tensor, exponent: Tensor, spans: Spans) -> Tensor | None:
    if _equals(exponent, 2):
        return pt.sqr(base)
    if _equals(exponent, -2):
        return 1 / pt.sqr(base)
    if not isinstance(exponent, Constant) and spans[base].least > 0:
        return pt.exp(exponent * _log(base))  # the logarithm is then shared with the derivatives
    return None


def _log(x: Tensor) -> Tensor:
    if exponent := _inside(x, scalar.Exp):
        return exponent[0]
    if logit := _inside(x, scalar.Sigmoid):
        return -pt.softplus(-logit[0])
    if (terms := _inside(x, scalar.Add)) and len(terms) == 2 and _equals(terms[0], 1):
        return _log_one_plus(terms[1])
    if difference := _inside(x, scalar.Sub):
        if _equals(difference[0], 1):
            return _log_one_minus(difference[1])
        large, small = (_inside(term, scalar.Exp) for term in difference)
        if large and small:
            return large[0] + pt.log1mexp(small[0] - large[0])
    rest, exponents = _without_exponentials(x)
    return pt.add(pt.log(rest), *exponents) if exponents else pt.log(x)


def _without_exponentials(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """x as rest × exp(Σ exponents), so that a small factor cannot underflow inside a logarithm."""
    if exponent := _inside(x, scalar.Exp):
        return pt.constant(1.0, dtype="float64"), exponent
    if ratio := _inside(x, scalar.TrueDiv):
        rest, exponents = _without_exponentials(ratio[0])
        return rest / ratio[1], exponents
    if factors := _inside(x, scalar.Mul):
        rests, each = zip(*map(_without_exponentials, factors))
        return pt.mul(*rests), [exponent for own in each for exponent in own]
    return x, []


def _log_one_plus(x: Tensor) -> Tensor:
    if exponent := _inside(x, scalar.Exp):
        return pt.softplus(exponent[0])
    if negated := _inside(x, scalar.Neg):
        return _log_one_minus(negated[0])
    if argument := _inside(x, scalar.Erf):  # 1 + erf(z) = erfcx(-z) exp(-z²), also far below zero
        z = argument[0]
        is_low = z < 0
        scaled = pt.erfcx(pt.switch(is_low, -z, z))
        square = pt.sqr(z)
        return pt.switch(is_low, pt.log(scaled) - square, pt.log(2 - scaled * pt.exp(-square)))
    return pt.log1p(x)


def _log_one_minus(x: Tensor) -> Tensor:
    if logit := _inside(x, scalar.Sigmoid):
        return -pt.softplus(logit[0])
    if exponent := _inside(x, scalar.Exp):
        return pt.log1mexp(exponent[0])
    return pt.log1p(-x)


def _inside(x: Tensor, kind: type) -> list[Tensor]:
    """The arguments of x, if it is an operation of this kind."""
    matches = x.owner is not None and isinstance(getattr(x.owner.op, "scalar_op", None), kind)
    return x.owner.inputs if matches else []


def _equals(x: Tensor, number: float) -> bool:
    return isinstance(x, Constant) and bool(x.data == number)


def _same(a: Tensor, b: Tensor) -> bool:
    return a is b or _equals(a, b.data if isinstance(b, Constant) else math.nan)
