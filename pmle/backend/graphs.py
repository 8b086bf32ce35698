"""PyMC's graphs for a family: its distribution, density and interval probabilities."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from pmle.arrays import Tensor
from pmle.families.family import Family
from pmle.families.links import TRIALS
from pmle.quiet import quiet

_LOCK = threading.RLock()  # PyTensor's settings are global


@contextmanager
def building() -> Iterator[None]:
    """Graphs built here never reach a C compiler, and the user's own settings come back after."""
    settings = pytensor.config.change_flags(cxx="", floatX="float64", mode="FAST_COMPILE")
    with _LOCK, settings, quiet():
        yield


def distribution(family: Family, parameters: Mapping[str, Tensor]) -> Tensor:
    """The family as an unnamed PyMC random variable."""
    make = getattr(pm, family.pymc).dist if isinstance(family.pymc, str) else family.pymc
    return make(**{name: parameters[name] for name in family.parameters})


def _log_add(a: Tensor, b: Tensor) -> Tensor:
    """log(exp a + exp b), where either may be minus infinity."""
    large, small = pt.switch(a > b, a, b), pt.switch(a > b, b, a)
    return pt.switch(pt.eq(small, -np.inf), large, large + pt.softplus(small - large))


def log_density(family: Family, y: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
    """Elementwise throughout, which PyMC's own zero-inflated and hurdle mixtures are not."""
    base = family.inflates or family.hurdles
    if base is None:
        return pm.logp(distribution(family, parameters), y)
    psi, is_zero = parameters["psi"], pt.eq(y, 0)
    at_zero, above_zero = pt.log(1 - psi), pt.log(psi)
    if base.support.whole:
        base_at_zero = log_density(base, pt.constant(0.0, dtype="float64"), parameters)
        if family.inflates:
            at_zero = _log_add(at_zero, above_zero + base_at_zero)
        else:
            above_zero -= pt.log1mexp(base_at_zero)
    else:
        y = pt.switch(is_zero, np.float64(base.support.inner), y)
    return pt.switch(is_zero, at_zero, above_zero + log_density(base, y, parameters))


def smoothed_log_density(
    family: Family, y: Tensor, parameters: Mapping[str, Tensor], width: Tensor
) -> Tensor:
    """A kinked density with |y - location| replaced by √((y - location)² + width²)."""
    assert family.location
    centred = {**parameters, family.location: pt.constant(0.0, dtype="float64")}
    offset = pt.dscalar()
    centred_logp = log_density(family, offset, centred)
    slope = pytensor.grad(centred_logp, offset)
    peak, right, left = (
        graph_replace(graph, {offset: pt.constant(at, dtype="float64")})
        for graph, at in ((centred_logp, 0.0), (slope, 1.0), (slope, -1.0))
    )
    residual = y - parameters[family.location]
    distance = pt.sqrt(pt.sqr(residual) + pt.sqr(width))
    return peak + (right + left) / 2 * residual + (right - left) / 2 * distance


def _tails_inside(family: Family, y: Tensor, own: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    if family.tails:
        return family.tails(pt, y, **own)
    if family.numerical_tails:
        from pmle.backend.numerical import LogOdds  # it evaluates this module's densities

        log_odds = LogOdds(family)(y, *own.values())
        return -pt.softplus(-log_odds), -pt.softplus(log_odds)
    variable = distribution(family, own)
    return pm.logcdf(variable, y), pm.logccdf(variable, y)


def log_tails(family: Family, y: Tensor, parameters: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """log P(Y <= y) and log P(Y > y) for any y, infinite ones too."""
    support = family.support
    own = {name: parameters[name] for name in family.parameters}
    trials = [own[name] for name, allowed in family.parameters.items() if allowed is TRIALS]
    y = pt.floor(y) if support.whole else y
    before = y < support.lower if support.whole or family.atom_at_zero else y <= support.lower
    after = y >= (trials[0] if trials else support.upper)
    inside = pt.switch(before | after, np.float64(support.inner), y)
    below, above = _tails_inside(family, inside, own)
    return (
        pt.switch(before, -np.inf, pt.switch(after, 0.0, below)),
        pt.switch(before, 0.0, pt.switch(after, -np.inf, above)),
    )


def _log_interval_with_zeros(
    family: Family,
    base: Family,
    lower: Tensor | None,
    upper: Tensor | None,
    parameters: Mapping[str, Tensor],
) -> Tensor:
    """The zeros are added last, since a small probability would be lost in a cdf that has them."""
    psi, zero = parameters["psi"], pt.constant(0.0, dtype="float64")
    of_zeros = pt.log(1 - psi)
    if lower is not None:
        of_zeros = pt.switch(lower < 0, of_zeros, -np.inf)
    if upper is not None:
        of_zeros = pt.switch(upper >= 0, of_zeros, -np.inf)
    if family.hurdles and base.support.whole:
        lower = zero if lower is None else pt.maximum(lower, zero)
        of_base = log_interval(base, lower, upper, parameters)
        of_base -= log_interval(base, zero, None, parameters)
    else:
        of_base = log_interval(base, lower, upper, parameters)
    return _log_add(of_zeros, pt.log(psi) + of_base)


def log_interval(
    family: Family, lower: Tensor | None, upper: Tensor | None, parameters: Mapping[str, Tensor]
) -> Tensor:
    """log P(lower < Y <= upper), as a difference within whichever tail is smaller."""
    if base := family.inflates or family.hurdles:
        return _log_interval_with_zeros(family, base, lower, upper, parameters)
    if lower is None:
        return log_tails(family, upper, parameters)[0]
    below_lower, above_lower = log_tails(family, lower, parameters)
    if upper is None:
        return above_lower
    below_upper, above_upper = log_tails(family, upper, parameters)
    from_below = below_upper < above_lower
    large = pt.switch(from_below, below_upper, above_lower)
    small = pt.switch(from_below, below_lower, above_upper)
    return pt.switch(small < large, large + pt.log(-pt.expm1(small - large)), -np.inf)
