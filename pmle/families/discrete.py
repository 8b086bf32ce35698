"""The families for counts."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pmle.families import tails
from pmle.families.family import BINARY, COUNTS, Family
from pmle.families.links import POSITIVE, PROBABILITY, TRIALS
from pmle.families.sample import Sample


def _rate(s: Sample) -> Any:
    """The mean, kept off the edge at zero."""
    return np.where(s.mean > 0, s.mean, 0.5 / np.maximum(s.total, 1))


def _share(s: Sample, n: Any = 1.0) -> dict[str, Any]:
    share = s.mean / s.average(n)
    margin = 0.5 / (s.total * s.average(n) + 1)
    return {"p": np.where((share > 0) & (share < 1), share, np.clip(share, margin, 1 - margin))}


POISSON = Family(
    "poisson",
    "Poisson",
    {"mu": POSITIVE},
    COUNTS,
    "mu^y exp(−mu) / y!",
    start=lambda s: {"mu": _rate(s)},
    moments=lambda mu: (mu, mu),
    draw=lambda rng, size, mu: rng.poisson(mu, size),
    tails=lambda pt, y, mu: tails.incomplete_gamma(pt, y + 1, mu)[::-1],
    limits={("mu", 0.0): None},
    flat_from=0,
    flat_formula=("mu",),
    instead=("negative_binomial", "zero_inflated_poisson"),
)

BERNOULLI = Family(
    "bernoulli",
    "Bernoulli",
    {"p": PROBABILITY},
    BINARY,
    "p^y (1 − p)^(1 − y)",
    start=_share,
    moments=lambda p: (p, p * (1 - p)),
    draw=lambda rng, size, p: rng.random(size) < p,
    tails=lambda pt, y, p: (pt.log(1 - p), pt.log(p)),
    limits={("p", 0.0): None, ("p", 1.0): None},
    flat_from=0,
    flat_formula=("p",),
)

BINOMIAL = Family(
    "binomial",
    "Binomial",
    {"n": TRIALS, "p": PROBABILITY},
    COUNTS,
    "C(n, y) p^y (1 − p)^(n − y)",
    start=_share,
    moments=lambda n, p: (n * p, n * p * (1 - p)),
    draw=lambda rng, size, n, p: rng.binomial(np.asarray(n, np.int64), p, size),
    tails=lambda pt, y, n, p: tails.incomplete_beta(pt, n - y, y + 1, 1 - p, p),
    limits={("p", 0.0): None, ("p", 1.0): None},
    flat_from=0,
    flat_formula=("p",),
    instead=("mixture",),
)

NEGATIVE_BINOMIAL = Family(
    "negative_binomial",
    "NegativeBinomial",
    {"mu": POSITIVE, "alpha": POSITIVE},
    COUNTS,
    "C(y + alpha − 1, y) (alpha / (mu + alpha))^alpha (mu / (mu + alpha))^y",
    start=lambda s: {
        "mu": _rate(s),
        "alpha": _rate(s) / np.maximum(s.sd**2 / _rate(s) - 1, 0.1),
    },
    moments=lambda mu, alpha: (mu, mu + mu**2 / alpha),
    draw=lambda rng, size, mu, alpha: rng.poisson(rng.gamma(alpha, mu / alpha, size)),
    tails=lambda pt, y, mu, alpha: tails.incomplete_beta(
        pt, alpha, y + 1, alpha / (mu + alpha), mu / (mu + alpha)
    ),
    limits={("alpha", math.inf): POISSON, ("mu", 0.0): POISSON},
    instead=("zero_inflated_negative_binomial", "mixture"),
)


def _zero_inflated(
    base: Family, pymc: str, limits: Mapping[tuple[str, float], Family], instead: str
) -> Family:
    def start(s: Sample) -> dict[str, Any]:
        kept = Sample(s.y, s.weights * np.where(s.y > 0, 1.0, 0.25))
        return {"psi": np.clip(kept.total / s.total, 0.05, 0.95), **base.start(kept)}

    def moments(psi: Any, **rest: Any) -> tuple[Any, Any]:
        mean, variance = base.moments(**rest)
        return psi * mean, psi * (variance + (1 - psi) * mean**2)

    def both_tails(pt: Any, y: Any, psi: Any, **rest: Any) -> tails.Tails:
        assert base.tails
        return tails.with_extra_zeros(pt, psi, base.tails(pt, y, **rest))

    return Family(
        f"zero_inflated_{base.name}",
        pymc,
        {"psi": PROBABILITY, **base.parameters},
        COUNTS,
        f"(1 − psi) [y = 0] + psi {base.formula}",
        start=start,
        moments=moments,
        draw=lambda rng, size, psi, **rest: base.draw(rng, size, **rest) * (rng.random(size) < psi),
        tails=both_tails,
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

FAMILIES = (
    POISSON,
    BERNOULLI,
    BINOMIAL,
    NEGATIVE_BINOMIAL,
    ZERO_INFLATED_POISSON,
    ZERO_INFLATED_NEGATIVE_BINOMIAL,
)
