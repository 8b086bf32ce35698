"""Interval arithmetic on a scalar graph, to prove that a condition always or never holds."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import pytensor.scalar as scalar
from pytensor.graph.basic import Constant, Variable

# Stand-ins for open ends: "above 0" starts at _TINY, and "finite" ends at _HUGE.
_TINY, _HUGE = 1e-300, 1e300


class Span(NamedTuple):
    """The least and the greatest value of an expression. Conditions are 0 or 1."""

    least: float
    greatest: float

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.least) and math.isfinite(self.greatest)


UNKNOWN = Span(-math.inf, math.inf)
ALWAYS, NEVER, MAYBE = Span(1, 1), Span(0, 0), Span(0, 1)


def finite_span(lower: float, upper: float, closed: bool = False) -> Span:
    if not closed:
        lower = math.nextafter(lower, math.inf) if lower else _TINY
        upper = math.nextafter(upper, -math.inf)
    return Span(max(lower, -_HUGE), min(upper, _HUGE))


def _at_corners(function: Callable[..., float], *spans: Span, positive: bool = False) -> Span:
    """For a function that is monotone in each argument."""
    with np.errstate(all="ignore"):
        corners = [function(*map(np.float64, corner)) for corner in product(*spans)]
    corners = np.clip(corners, _TINY if positive else -_HUGE, _HUGE).tolist()
    return Span(min(corners), max(corners))


def _product(a: Span, b: Span) -> Span:
    return _at_corners(operator.mul, a, b, positive=a.least > 0 and b.least > 0)


def _arithmetic(op: scalar.ScalarOp | None, spans: list[Span]) -> Span:
    """Of finite arguments."""
    first, last = spans[0], spans[-1]
    match op:
        case scalar.Add():
            return reduce(lambda a, b: _at_corners(operator.add, a, b), spans)
        case scalar.Sub():
            return _at_corners(operator.sub, *spans)
        case scalar.Neg():
            return _at_corners(operator.neg, first)
        case scalar.Mul():
            return reduce(_product, spans)
        case scalar.TrueDiv() | scalar.Reciprocal() if last.least > 0:
            inverse = _at_corners(np.reciprocal, last, positive=True)
            return _product(first, inverse) if len(spans) == 2 else inverse
        case scalar.Exp():
            return _at_corners(np.exp, first, positive=True)
        case scalar.Log() if first.least > 0:
            return _at_corners(np.log, first)
        case scalar.Log1p() if first.least > -1:
            return _at_corners(np.log1p, first)
        case scalar.Sqr() | scalar.Sqrt() if first.least > 0:
            return finite_span(0, math.inf)
        case scalar.Softplus():
            return finite_span(0, math.inf)
        case scalar.Sigmoid():
            return finite_span(0, 1)
    return UNKNOWN


def _below(a: Span, b: Span) -> Span:
    if a.greatest < b.least:
        return ALWAYS
    return NEVER if a.least >= b.greatest and UNKNOWN not in (a, b) else MAYBE


def _negated(condition: Span) -> Span:
    return Span(1 - condition.greatest, 1 - condition.least)


def _condition(op: scalar.ScalarOp | None, spans: list[Span]) -> Span:
    a, b = spans[0], spans[-1]
    match op:
        case scalar.LT():
            return _below(a, b)
        case scalar.GT():
            return _below(b, a)
        case scalar.GE():
            return _negated(_below(a, b))
        case scalar.LE():
            return _negated(_below(b, a))
        case scalar.EQ() if ALWAYS in (_below(a, b), _below(b, a)):
            return NEVER
        case scalar.AND() | scalar.Mul():
            return Span(min(s.least for s in spans), min(s.greatest for s in spans))
        case scalar.OR():
            return Span(max(a.least, b.least), max(a.greatest, b.greatest))
    return MAYBE


class Spans:
    """The span of any expression, given those of some variables."""

    def __init__(self, known: Mapping[Variable, Span]) -> None:
        self._known = dict(known)

    def __getitem__(self, x: Variable) -> Span:
        if x not in self._known:
            self._known[x] = self._derive(x)
        return self._known[x]

    def _derive(self, x: Variable) -> Span:
        if getattr(x.type, "ndim", None) != 0:
            return UNKNOWN
        if isinstance(x, Constant):
            return Span(float(x.data), float(x.data))
        op = getattr(x.owner.op, "scalar_op", None) if x.owner else None
        if op is None:
            return MAYBE if x.dtype == "bool" else UNKNOWN
        spans = [self[argument] for argument in x.owner.inputs]
        if x.dtype == "bool":
            return _condition(op, spans)
        return _arithmetic(op, spans) if all(span.is_finite for span in spans) else UNKNOWN
