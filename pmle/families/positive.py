"""Further families for positive numbers."""

import math

import numpy as np

from pmle.arrays import Array
from pmle.families import tails
from pmle.families.continuous import GAMMA
from pmle.families.family import ABOVE_ZERO, FROM_ZERO, Family
from pmle.families.links import POSITIVE
from pmle.families.sample import Sample

HALF_NORMAL = Family(
    "half_normal",
    "HalfNormal",
    {"sigma": POSITIVE},
    FROM_ZERO,
    "√(2/π) exp(−y² / (2 sigma²)) / sigma",
    start=lambda s: {"sigma": np.where(s.mean > 0, np.sqrt(s.average(s.y**2)), 1.0)},
    moments=lambda sigma: (sigma * math.sqrt(2 / math.pi), sigma**2 * (1 - 2 / math.pi)),
    draw=lambda rng, size, sigma: np.abs(rng.normal(0, sigma, size)),
    tails=lambda pt, y, sigma: tails.incomplete_gamma(pt, np.float64(0.5), (y / sigma) ** 2 / 2),
    scale="sigma",
    instead=("weibull", "gamma"),
)

INVERSE_GAMMA = Family(
    "inverse_gamma",
    "InverseGamma",
    {"alpha": POSITIVE, "beta": POSITIVE},
    ABOVE_ZERO,
    "beta^alpha y^(−alpha − 1) exp(−beta / y) / Γ(alpha)",
    start=lambda s: GAMMA.start(Sample(1 / s.y, s.weights)),
    moments=lambda alpha, beta: (
        np.where(alpha > 1, beta / (alpha - 1), np.nan),
        np.where(alpha > 2, beta**2 / ((alpha - 1) ** 2 * (alpha - 2)), np.nan),
    ),
    draw=lambda rng, size, alpha, beta: beta / rng.gamma(alpha, 1, size),
    tails=lambda pt, y, alpha, beta: tails.incomplete_gamma(pt, alpha, beta / y)[::-1],
    instead=("log_normal", "wald"),
)

WALD = Family(
    "wald",
    "Wald",
    {"mu": POSITIVE, "lam": POSITIVE},
    ABOVE_ZERO,
    "√(lam / (2π y³)) exp(−lam (y − mu)² / (2 mu² y))",
    start=lambda s: {"mu": s.mean, "lam": s.mean**3 / s.sd**2},
    moments=lambda mu, lam: (mu, mu**3 / lam),
    draw=lambda rng, size, mu, lam: rng.wald(mu, lam, size),
    tails=tails.inverse_gaussian,
    numerical_tails=True,  # PyMC 6.3's cdf is wrong unless lam is 1
    instead=("log_normal", "gamma"),
)

PARETO = Family(
    "pareto",
    "Pareto",
    {"alpha": POSITIVE, "m": POSITIVE},
    ABOVE_ZERO,
    "alpha m^alpha / y^(alpha + 1), from y = m up",
    # The start lies below the least value, where rounding cannot make that value impossible.
    start=lambda s: {"alpha": 1 / s.logs.sd, "m": s.least * np.exp(-s.logs.sd / 100)},
    moments=lambda alpha, m: (
        np.where(alpha > 1, alpha * m / (alpha - 1), np.nan),
        np.where(alpha > 2, alpha * m**2 / ((alpha - 1) ** 2 * (alpha - 2)), np.nan),
    ),
    draw=lambda rng, size, alpha, m: m * np.exp(rng.exponential(size=size) / alpha),
    tails=lambda pt, y, alpha, m: tails.cumulative_hazard(
        pt, pt.log(alpha * pt.log(pt.maximum(y / m, 1.0)))
    ),
    support_limits={"m": "lower"},
    instead=("log_normal", "inverse_gamma"),
)


def _rice_start(s: Sample) -> dict[str, Array]:
    """From E y² = nu² + 2 sigma² and Var y² = 4 sigma² (nu² + sigma²)."""
    squares = Sample(s.y**2, s.weights)
    signal = np.sqrt(np.maximum(1 - (squares.sd / squares.mean) ** 2, 0.1))  # nu² / E y²
    noise = np.maximum(squares.mean * (1 - signal), s.sd**2) / 2
    return {"nu": np.sqrt(signal * squares.mean), "sigma": np.sqrt(noise)}


def _rice_moments(nu: Array, sigma: Array) -> tuple[Array, Array]:
    from scipy.special import i0e, i1e

    x = (nu / sigma) ** 2 / 4
    mean = sigma * math.sqrt(math.pi / 2) * ((1 + 2 * x) * i0e(x) + 2 * x * i1e(x))
    return mean, nu**2 + 2 * sigma**2 - mean**2


RICE = Family(
    "rice",
    "Rice",
    {"nu": POSITIVE, "sigma": POSITIVE},
    ABOVE_ZERO,
    "(y / sigma²) exp(−(y² + nu²) / (2 sigma²)) I₀(y nu / sigma²)",
    start=_rice_start,
    moments=_rice_moments,
    draw=lambda rng, size, nu, sigma: np.hypot(
        rng.normal(nu, sigma, size), rng.normal(0, sigma, size)
    ),
    numerical_tails=True,
    scale="sigma",
    limits={("nu", 0.0): None},
    instead=("weibull", "gamma"),
)

FAMILIES = (HALF_NORMAL, INVERSE_GAMMA, WALD, PARETO, RICE)
