"""The scaled Bessel function in von Mises' and Rice's densities, with a second derivative.

PyMC's own has a first derivative only.
"""

import math

import pytensor.scalar as scalar
import pytensor.tensor as pt
from pymc.distributions.dist_math import I0e, I1e
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import Elemwise

from pmle.arrays import Tensor

# From here on the asymptotic series is exact to rounding, and its derivatives do not cancel.
_LARGE = 500.0
_LOG_SERIES = (1 / 8, 1 / 16, 25 / 384, 13 / 128)  # of log(√(2πx) I₀(x) / eˣ), in powers of 1/x


class _OfFloats:
    """The result has the argument's type."""

    def make_node(self, x: Tensor) -> Apply:
        return Apply(self, [x], [x.type()])


class _Order0(_OfFloats, I0e):
    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list:
        (x,), (value,) = inputs, outputs
        return [cotangents[0] * (_ORDER_1(x) - scalar.sign(x) * value)]


class _Order1(_OfFloats, I1e):
    def pullback(
        self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]
    ) -> list:
        (x,), (value,) = inputs, outputs
        slope = _ORDER_0(x) - value / x - scalar.sign(x) * value
        return [cotangents[0] * scalar.switch(scalar.eq(x, 0), 0.5, slope)]


_ORDER_0, _ORDER_1 = _Order0(), _Order1()


def scaled_i0(x: Tensor) -> Tensor:
    """I₀(x) / exp(|x|)"""
    size = pt.abs(x)
    series = 0.0
    for coefficient in reversed(_LOG_SERIES):
        series = (series + coefficient) / size
    far = pt.exp(series) / pt.sqrt(2 * math.pi * size)
    return pt.switch(size < _LARGE, Elemwise(_ORDER_0)(x), far)
