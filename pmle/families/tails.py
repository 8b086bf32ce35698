"""log P(Y <= y) and log P(Y > y) as PyTensor graphs that keep their digits far out.

PyMC derives most upper tails as 1 - cdf, which is zero from 1e-16 on. Each function here takes
`pytensor.tensor` first, so that declaring a family imports nothing heavy, and may assume that
y lies inside the support.
"""

import math
from types import ModuleType

from pmle.arrays import Tensor

Tails = tuple[Tensor, Tensor]
_UNDERFLOW = 1e-250  # safely above 1e-308, where floats begin to lose digits
_FRACTION_STEPS = 4  # few, since a continued fraction is only used that far out


def _either_side(pt: ModuleType, is_lower: Tensor, log_small: Tensor) -> Tails:
    """Both tails from the smaller one."""
    log_large = pt.log1p(-pt.exp(log_small))
    return pt.switch(is_lower, log_small, log_large), pt.switch(is_lower, log_large, log_small)


def _continued_fraction(numerators: list[Tensor]) -> Tensor:
    """The continued fraction 1 + a1 / (1 + a2 / (1 + ...))."""
    value = 1.0
    for numerator in reversed(numerators):
        value = 1 + numerator / value
    return value


def _log_tail(pt: ModuleType, probability: Tensor, log_front: Tensor, fraction: Tensor) -> Tensor:
    """log `probability` or, where that underflows, the same from its continued fraction."""
    far = log_front - pt.log(pt.maximum(fraction, _UNDERFLOW))
    return pt.switch(probability > _UNDERFLOW, pt.log(pt.maximum(probability, _UNDERFLOW)), far)


def incomplete_gamma(pt: ModuleType, a: Tensor, x: Tensor) -> Tails:
    front = a * pt.log(x) - x - pt.gammaln(a)
    below, above = [], []
    excess = pt.maximum(x - a, 0.0)
    for m in range(1, _FRACTION_STEPS + 1):
        below += [-(a + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1))]
        below += [m * x / ((a + 2 * m - 1) * (a + 2 * m))]
        above += [m * (a - m) / ((excess + 2 * m - 1) * (excess + 2 * m + 1))]
    return (
        _log_tail(pt, pt.gammainc(a, x), front - pt.log(a), _continued_fraction(below)),
        _log_tail(pt, pt.gammaincc(a, x), front - pt.log(excess + 1), _continued_fraction(above)),
    )


def _log_incomplete_beta(pt: ModuleType, a: Tensor, b: Tensor, x: Tensor, rest: Tensor) -> Tensor:
    log_beta = pt.gammaln(a) + pt.gammaln(b) - pt.gammaln(a + b)
    front = a * pt.log(x) + b * pt.log(rest) - pt.log(a) - log_beta
    terms = []
    for m in range(_FRACTION_STEPS):
        terms += [-(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))]
        terms += [(m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))]
    return _log_tail(pt, pt.betainc(a, b, x), front, _continued_fraction(terms))


def incomplete_beta(pt: ModuleType, a: Tensor, b: Tensor, x: Tensor, rest: Tensor) -> Tails:
    """`rest` is 1 - x, which callers can compute without cancellation."""
    return _log_incomplete_beta(pt, a, b, x, rest), _log_incomplete_beta(pt, b, a, rest, x)


def cumulative_hazard(pt: ModuleType, log_hazard: Tensor) -> Tails:
    hazard = pt.exp(log_hazard)
    near = pt.log(-pt.expm1(-pt.maximum(hazard, _UNDERFLOW)))
    return pt.switch(hazard > _UNDERFLOW, near, log_hazard), -hazard


def two_exponentials(pt: ModuleType, distance: Tensor, kappa: Tensor) -> Tails:
    is_lower = distance < 0
    log_share = pt.switch(is_lower, 2 * pt.log(kappa), 0.0) - pt.log1p(kappa * kappa)
    decay = pt.switch(is_lower, distance / kappa, -distance * kappa)
    return _either_side(pt, is_lower, log_share + decay)


def normal(pt: ModuleType, z: Tensor) -> Tails:
    is_lower = z < 0
    scaled = pt.erfcx(pt.switch(is_lower, -z, z) / math.sqrt(2))
    return _either_side(pt, is_lower, pt.log(scaled / 2) - z * z / 2)


def inverse_gaussian(pt: ModuleType, y: Tensor, mu: Tensor, lam: Tensor) -> Tails:
    """Shuster's (1968) Φ(a) + exp(2 lam / mu) Φ(-b), whose terms share the factor exp(-a² / 2)."""
    root = pt.sqrt(lam / y)
    a, b = root * (y / mu - 1), root * (y / mu + 1)
    is_lower = a < 0
    first = pt.erfcx(pt.switch(is_lower, -a, a) / math.sqrt(2))
    second = pt.erfcx(b / math.sqrt(2))
    scaled = pt.maximum(pt.switch(is_lower, first + second, first - second), _UNDERFLOW)
    return _either_side(pt, is_lower, pt.log(scaled / 2) - a * a / 2)


def student(pt: ModuleType, t: Tensor, nu: Tensor) -> Tails:
    square = pt.maximum(t * t, _UNDERFLOW)
    x, rest = nu / (nu + square), square / (nu + square)
    # Near the centre x rounds to 1, so the mass between -t and t is the accurate quantity.
    central = pt.log1p(-pt.betainc(0.5, nu / 2, pt.minimum(rest, 1 / (nu + 1))))
    outer = _log_incomplete_beta(pt, nu / 2, 0.5, pt.minimum(x, nu / (nu + 1)), rest)
    return _either_side(pt, t < 0, pt.switch(square < 1, central, outer) - math.log(2))


def skew_student(pt: ModuleType, t: Tensor, a: Tensor, b: Tensor) -> Tails:
    """Jones and Faddy's: (1 + t / √(a + b + t²)) / 2 has a beta distribution."""
    root = pt.sqrt(a + b + t * t)
    small = (a + b) / (2 * root * (root + pt.abs(t)))
    x, rest = pt.switch(t < 0, small, 1 - small), pt.switch(t < 0, 1 - small, small)
    return incomplete_beta(pt, a, b, x, rest)


def cauchy(pt: ModuleType, z: Tensor) -> Tails:
    return pt.log(pt.arctan2(1.0, -z) / math.pi), pt.log(pt.arctan2(1.0, z) / math.pi)
