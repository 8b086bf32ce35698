"""Families with a limit on each side: for shares, for angles, and the uniform."""

import math

import numpy as np

from pmle.arrays import Array
from pmle.families import tails
from pmle.families.continuous import BETA, GUMBEL_SD, NORMAL
from pmle.families.family import ANGLES, ANY_NUMBER, SHARES, Family
from pmle.families.links import LOGIT, POSITIVE, REAL
from pmle.families.sample import Sample

_ANGLE_NODES = 96  # Gauss-Legendre nodes on each arc of a von Mises distribution
_NORMAL_REACH = 9.0  # standard deviations, beyond which a normal density adds nothing to a sum
_NORMAL_NODES = 721  # a trapezoid rule with these resolves a logit-normal's sigma up to 30

UNIFORM = Family(
    "uniform",
    "Uniform",
    {"lower": REAL, "upper": REAL},
    ANY_NUMBER,
    "1 / (upper − lower), from y = lower to upper",
    start=lambda s: {"lower": s.least - s.sd / 100, "upper": s.greatest + s.sd / 100},
    moments=lambda lower, upper: ((lower + upper) / 2, (upper - lower) ** 2 / 12),
    draw=lambda rng, size, lower, upper: rng.uniform(lower, upper, size),
    support_limits={"lower": "lower", "upper": "upper"},
    instead=("normal", "mixture"),
)


def _von_mises_start(s: Sample) -> dict[str, Array]:
    """The mean direction, and Banerjee's approximation to the estimate of kappa."""
    cosine, sine = s.average(np.cos(s.y)), s.average(np.sin(s.y))
    length = np.clip(np.hypot(cosine, sine), 0.01, 1 - 1e-12)
    return {"mu": np.arctan2(sine, cosine), "kappa": length * (2 - length**2) / (1 - length**2)}


def _von_mises_moments(mu: Array, kappa: Array) -> tuple[Array, Array]:
    """Of the angle as a number from −π to π, by quadrature on each side of where it wraps."""
    centre = (np.asarray(mu)[..., None] + math.pi) % (2 * math.pi) - math.pi
    kappa = np.asarray(kappa)[..., None]
    reach = np.minimum(math.pi, 2 * _NORMAL_REACH / np.sqrt(kappa))
    side = np.where(centre < 0, -1.0, 1.0)
    wraps_at = np.minimum(math.pi - np.abs(centre), reach)
    nodes, weights = np.polynomial.legendre.leggauss(_ANGLE_NODES)
    sums = np.zeros(())
    for first, last, turn in ((-reach, wraps_at, 0.0), (wraps_at, reach, 2 * math.pi)):
        angle = first + (last - first) * (nodes + 1) / 2
        mass = np.exp(kappa * (np.cos(angle) - 1)) * weights * (last - first)
        sums = sums + np.array([(mass * (angle - turn) ** power).sum(-1) for power in range(3)])
    shift, square = sums[1:] / sums[0]
    return centre[..., 0] + side[..., 0] * shift, square - shift**2


VON_MISES = Family(
    "von_mises",
    "VonMises",
    {"mu": REAL, "kappa": POSITIVE},
    ANGLES,
    "exp(kappa cos(y − mu)) / (2π I₀(kappa))",
    start=_von_mises_start,
    moments=_von_mises_moments,
    draw=lambda rng, size, mu, kappa: rng.vonmises(mu, kappa, size),
    numerical_tails=True,
    location="mu",
    periodic="mu",
    instead=("mixture",),
)


def _logit_normal_moments(mu: Array, sigma: Array) -> tuple[Array, Array]:
    z = np.linspace(-_NORMAL_REACH, _NORMAL_REACH, _NORMAL_NODES)
    weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    mean = variance = np.zeros(())
    for at, weight in zip(z, weights):
        mean = mean + weight * LOGIT.inverse(mu + sigma * at)
    for at, weight in zip(z, weights):
        variance = variance + weight * (LOGIT.inverse(mu + sigma * at) - mean) ** 2
    return mean, variance


LOGIT_NORMAL = Family(
    "logit_normal",
    "LogitNormal",
    {"mu": REAL, "sigma": POSITIVE},
    SHARES,
    "exp(−(logit y − mu)² / (2 sigma²)) / (y (1 − y) sigma √(2π))",
    start=lambda s: NORMAL.start(Sample(LOGIT.forward(s.y), s.weights)),
    moments=_logit_normal_moments,
    draw=lambda rng, size, mu, sigma: LOGIT.inverse(rng.normal(mu, sigma, size)),
    tails=lambda pt, y, mu, sigma: tails.normal(pt, (pt.log(y / (1 - y)) - mu) / sigma),
    location="mu",
    location_of=LOGIT,
    scale="sigma",
    flat_from=5,
    flat_formula=("mu",),
    instead=("beta", "mixture"),
)


def _kumaraswamy_start(s: Sample) -> dict[str, Array]:
    """a from the spread of log y, as for a Weibull, and b at its maximum given a."""
    a = np.minimum(BETA.start(s)["alpha"], GUMBEL_SD / s.logs.sd)
    return {"a": a, "b": -1 / s.average(np.log1p(-(s.y**a)))}


def _kumaraswamy_moments(a: Array, b: Array) -> tuple[Array, Array]:
    from scipy.special import beta

    mean = b * beta(1 + 1 / a, b)
    return mean, b * beta(1 + 2 / a, b) - mean**2


KUMARASWAMY = Family(
    "kumaraswamy",
    "Kumaraswamy",
    {"a": POSITIVE, "b": POSITIVE},
    SHARES,
    "a b y^(a − 1) (1 − y^a)^(b − 1)",
    start=_kumaraswamy_start,
    moments=_kumaraswamy_moments,
    draw=lambda rng, size, a, b: (-np.expm1(-rng.exponential(size=size) / b)) ** (1 / a),
    tails=lambda pt, y, a, b: tails.cumulative_hazard(pt, pt.log(-b * pt.log1mexp(a * pt.log(y)))),
    instead=("beta", "logit_normal"),
)

FAMILIES = (UNIFORM, VON_MISES, LOGIT_NORMAL, KUMARASWAMY)
