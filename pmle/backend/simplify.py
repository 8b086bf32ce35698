"""Prepares one of PyMC's scalar densities for differentiation.

PyTensor's general rewriter would add a quarter of a second to every first fit, and would keep the
guards that pmle has already applied to the data.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.scalar as scalar
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise

Tensor = Any


def simplify(graph: Tensor, linked: Mapping[Tensor, Tensor]) -> Tensor:
    """Puts `linked` expressions in place of parameters, and keeps logarithms accurate.

    With anything linked, the observations must lie in the support: those guards go, as do the
    special cases for an edge of a linked parameter, which would give wrong derivatives.
    """
    rebuilt = dict(linked)
    for node in toposort([graph], blockers=list(linked)):
        inputs = [rebuilt.get(variable, variable) for variable in node.inputs]
        rebuilt[node.outputs[0]] = _rewrite(node, inputs, set(linked))
    return rebuilt.get(graph, graph)


def _rewrite(node: Any, inputs: list[Tensor], unguarded: set[Tensor]) -> Tensor:
    op = getattr(node.op, "scalar_op", None)
    if isinstance(node.op, CheckAndRaise):
        return inputs[0]
    if isinstance(op, scalar.Switch) and unguarded:
        if _equals(inputs[2], -np.inf):
            return inputs[1]
        if _equals(inputs[1], -np.inf) or unguarded & set(ancestors([node.inputs[0]])):
            return inputs[2]
    if isinstance(op, scalar.Pow):
        if _equals(inputs[1], 2):
            return pt.sqr(inputs[0])
        if _equals(inputs[1], -2):
            return 1 / pt.sqr(inputs[0])
        if not isinstance(inputs[1], Constant):  # the logarithm is then shared with the derivatives
            return pt.exp(inputs[1] * _log(inputs[0]))
    if isinstance(op, scalar.Log):
        return _log(inputs[0])
    if isinstance(op, scalar.Log1p) and (exponent := _inside(inputs[0], scalar.Exp)):
        return pt.softplus(exponent[0])
    return node.op(*inputs)


def _log(x: Tensor) -> Tensor:
    if exponent := _inside(x, scalar.Exp):
        return exponent[0]
    if logit := _inside(x, scalar.Sigmoid):
        return -pt.softplus(-logit[0])
    difference = _inside(x, scalar.Sub)
    is_complement = difference and _equals(difference[0], 1)
    if is_complement and (logit := _inside(difference[1], scalar.Sigmoid)):
        return -pt.softplus(logit[0])
    return pt.log(x)


def _inside(x: Tensor, kind: type) -> list[Tensor]:
    """The arguments of x, if it is an operation of this kind."""
    matches = x.owner is not None and isinstance(getattr(x.owner.op, "scalar_op", None), kind)
    return x.owner.inputs if matches else []


def _equals(x: Tensor, number: float) -> bool:
    return isinstance(x, Constant) and bool(x.data == number)
