"""The families for counts."""

import math

import numpy as np

from pmle.arrays import Array
from pmle.families import tails
from pmle.families.family import BINARY, COUNTS, COUNTS_FROM_ONE, Family
from pmle.families.links import POSITIVE, PROBABILITY, TRIALS
from pmle.families.sample import Sample

_SUMMED_TERMS = 1000  # of a discrete Weibull's moments; an integral gives the rest


def _rate(s: Sample) -> Array:
    """The mean, kept off the edge at zero."""
    return np.where(s.mean > 0, s.mean, 0.5 / np.maximum(s.total, 1))


def _share(s: Sample, n: Array | float = 1.0) -> dict[str, Array]:
    """The share of successes, kept half a trial off the edges."""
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
    instead=("beta_binomial", "mixture"),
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


def _beta_binomial_start(s: Sample, n: Array) -> dict[str, Array]:
    """By moments, from the correlation between two trials of one row."""
    p = _share(s, n)["p"]
    excess = s.average((s.y - n * p) ** 2) / (p * (1 - p)) - s.average(n)
    correlation = np.clip(excess / np.maximum(s.average(n * (n - 1)), 1), 0.01, 0.9)
    size = 1 / correlation - 1
    return {"alpha": p * size, "beta": (1 - p) * size}


def _beta_binomial_moments(n: Array, alpha: Array, beta: Array) -> tuple[Array, Array]:
    size = alpha + beta
    return n * alpha / size, n * alpha * beta * (size + n) / (size**2 * (size + 1))


BETA_BINOMIAL = Family(
    "beta_binomial",
    "BetaBinomial",
    {"n": TRIALS, "alpha": POSITIVE, "beta": POSITIVE},
    COUNTS,
    "C(n, y) B(y + alpha, n − y + beta) / B(alpha, beta)",
    start=_beta_binomial_start,
    moments=_beta_binomial_moments,
    draw=lambda rng, size, n, alpha, beta: BINOMIAL.draw(rng, size, n, rng.beta(alpha, beta, size)),
    numerical_tails=True,
    approaches={"binomial": {"n": "n", "p": "alpha"}},
    levels_off=("alpha", "beta"),
    instead=("zero_inflated_binomial", "mixture"),
)

GEOMETRIC = Family(
    "geometric",
    "Geometric",
    {"p": PROBABILITY},
    COUNTS_FROM_ONE,
    "p (1 − p)^(y − 1)",
    start=lambda s: {"p": 1 / (1 + _rate(Sample(s.y - 1, s.weights)))},
    moments=lambda p: (1 / p, (1 - p) / p**2),
    draw=lambda rng, size, p: rng.geometric(p, size),
    tails=lambda pt, y, p: tails.cumulative_hazard(pt, pt.log(-y * pt.log1p(-p))),
    limits={("p", 1.0): None},
    flat_from=0,
    instead=("discrete_weibull", "negative_binomial"),
)


def _discrete_weibull_start(s: Sample) -> dict[str, Array]:
    """The geometric case."""
    return {"q": _rate(s) / (1 + _rate(s)), "beta": np.ones_like(s.mean)}


def _discrete_weibull_moments(q: Array, beta: Array) -> tuple[Array, Array]:
    """E Y = Σ P(Y >= k) and E Y² = Σ (2k − 1) P(Y >= k), over k from 1."""
    from scipy.special import gamma, gammaincc

    rate = -np.log(q)

    def beyond(power: int) -> Array:
        """∫ k^(power − 1) P(Y >= k), past the summed terms."""
        shape, hazard = power / beta, rate * (_SUMMED_TERMS + 0.5) ** beta
        return gamma(shape) * gammaincc(shape, hazard) / (beta * rate**shape)

    mean, square = beyond(1), 2 * beyond(2) - beyond(1)
    for k in range(1, _SUMMED_TERMS + 1):
        reached = np.exp(-rate * float(k) ** beta)
        mean, square = mean + reached, square + (2 * k - 1) * reached
        if not reached.any():
            break
    return mean, square - mean**2


DISCRETE_WEIBULL = Family(
    "discrete_weibull",
    "DiscreteWeibull",
    {"q": PROBABILITY, "beta": POSITIVE},
    COUNTS,
    "q^(y^beta) − q^((y + 1)^beta)",
    start=_discrete_weibull_start,
    moments=_discrete_weibull_moments,
    draw=lambda rng, size, q, beta: np.floor(
        (rng.exponential(size=size) / -np.log(q)) ** (1 / beta)
    ),
    tails=lambda pt, y, q, beta: tails.cumulative_hazard(
        pt, pt.log(-pt.log(q)) + beta * pt.log1p(y)
    ),
    instead=("negative_binomial", "mixture"),
)

FAMILIES = (
    POISSON,
    BERNOULLI,
    BINOMIAL,
    NEGATIVE_BINOMIAL,
    BETA_BINOMIAL,
    GEOMETRIC,
    DISCRETE_WEIBULL,
)
