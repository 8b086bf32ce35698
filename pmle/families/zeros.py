"""Families that treat zero apart: zero-inflated ones add zeros, and hurdles replace them."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from pmle.arrays import Array
from pmle.families.continuous import GAMMA, LOG_NORMAL
from pmle.families.discrete import BINOMIAL, NEGATIVE_BINOMIAL, POISSON
from pmle.families.family import COUNTS, FROM_ZERO, Family
from pmle.families.links import PROBABILITY
from pmle.families.sample import Sample

_GENUINE_ZEROS = 0.25  # the share of the zeros that a start gives to the inflated family


def _zero_inflated(
    base: Family, pymc: str, limits: Mapping[tuple[str, float], Family], instead: str
) -> Family:
    def start(s: Sample, **trials: Array) -> dict[str, Array]:
        kept = Sample(s.y, s.weights * np.where(s.y > 0, 1.0, _GENUINE_ZEROS))
        return {"psi": np.clip(kept.total / s.total, 0.05, 0.95), **base.start(kept, **trials)}

    def moments(psi: Array, **rest: Array) -> tuple[Array, Array]:
        mean, variance = base.moments(**rest)
        return psi * mean, psi * (variance + (1 - psi) * mean**2)

    return Family(
        f"zero_inflated_{base.name}",
        pymc,
        {"psi": PROBABILITY, **base.parameters},
        COUNTS,
        f"(1 − psi) [y = 0] + psi {base.formula}",
        start=start,
        moments=moments,
        draw=lambda rng, size, psi, **rest: base.draw(rng, size, **rest) * (rng.random(size) < psi),
        limits={("psi", 1.0): base, **limits},
        inflates=base,
        instead=(instead,),
    )


ZERO_INFLATED_POISSON = _zero_inflated(
    POISSON, "ZeroInflatedPoisson", {}, "zero_inflated_negative_binomial"
)
ZERO_INFLATED_NEGATIVE_BINOMIAL = _zero_inflated(
    NEGATIVE_BINOMIAL,
    "ZeroInflatedNegativeBinomial",
    {("alpha", math.inf): ZERO_INFLATED_POISSON},
    "mixture",
)
ZERO_INFLATED_BINOMIAL = _zero_inflated(BINOMIAL, "ZeroInflatedBinomial", {}, "beta_binomial")


def _hurdle(
    base: Family,
    pymc: str,
    limits: Mapping[tuple[str, float], Family | None],
    instead: str,
    chance_above_zero: Callable[..., Array | float] = lambda **values: 1.0,
    draw_above_zero: Callable[..., Array] | None = None,
) -> Family:
    def start(s: Sample) -> dict[str, Array]:
        is_positive = s.y > 0
        weights = s.weights * is_positive
        weights = weights + ~weights.any(-1, keepdims=True)  # with zeros alone, any start will do
        positives = Sample(np.where(is_positive, s.y, 1.0), weights)
        return {"psi": np.clip(s.average(is_positive), 0.01, 0.99), **base.start(positives)}

    def moments(psi: Array, **rest: Array) -> tuple[Array, Array]:
        mean, variance = base.moments(**rest)
        share = psi / chance_above_zero(**rest)
        return share * mean, share * (variance + (1 - share) * mean**2)

    def draw(rng: np.random.Generator, size: tuple[int, ...], psi: Array, **rest: Array) -> Array:
        return (draw_above_zero or base.draw)(rng, size, **rest) * (rng.random(size) < psi)

    is_count = base.support.whole
    positive = f"f(y) / (1 − f(0)), where f(y) = {base.formula}" if is_count else base.formula
    return Family(
        f"hurdle_{base.name}",
        pymc,
        {"psi": PROBABILITY, **base.parameters},
        COUNTS if is_count else FROM_ZERO,
        f"1 − psi at y = 0, and above it psi {positive}",
        start=start,
        moments=moments,
        draw=draw,
        limits={("psi", 1.0): None if is_count else base, **limits},
        hurdles=base,
        atom_at_zero=not is_count,
        instead=(instead,),
    )


# A count above zero is a process's first event, at a time below 1, and the events that follow it.
def _poisson_above_zero(rng: np.random.Generator, size: tuple[int, ...], mu: Array) -> Array:
    time = -np.log1p(rng.random(size) * np.expm1(-mu)) / mu
    return 1 + rng.poisson(mu * (1 - time), size)


def _negative_binomial_chance(mu: Array, alpha: Array) -> Array:
    return -np.expm1(-alpha * np.log1p(mu / alpha))


def _negative_binomial_above_zero(
    rng: np.random.Generator, size: tuple[int, ...], mu: Array, alpha: Array
) -> Array:
    hazard = -np.log1p(-rng.random(size) * _negative_binomial_chance(mu, alpha))
    time = alpha / mu * np.expm1(hazard / alpha)
    rate = rng.gamma(alpha + 1, 1 / (alpha / mu + time), size)
    return 1 + rng.poisson(rate * (1 - time), size)


HURDLE_POISSON = _hurdle(
    POISSON,
    "HurdlePoisson",
    {},
    "hurdle_negative_binomial",
    lambda mu: -np.expm1(-mu),
    _poisson_above_zero,
)
HURDLE_NEGATIVE_BINOMIAL = _hurdle(
    NEGATIVE_BINOMIAL,
    "HurdleNegativeBinomial",
    {("alpha", math.inf): HURDLE_POISSON},
    "mixture",
    _negative_binomial_chance,
    _negative_binomial_above_zero,
)

FAMILIES = (
    ZERO_INFLATED_POISSON,
    ZERO_INFLATED_NEGATIVE_BINOMIAL,
    ZERO_INFLATED_BINOMIAL,
    HURDLE_POISSON,
    HURDLE_NEGATIVE_BINOMIAL,
    _hurdle(GAMMA, "HurdleGamma", {}, "hurdle_log_normal"),
    _hurdle(LOG_NORMAL, "HurdleLogNormal", {}, "hurdle_gamma"),
)
