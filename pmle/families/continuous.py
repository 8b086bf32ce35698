"""The classical continuous families, each of which can also be a prior."""

import math

import numpy as np

from pmle.arrays import Array
from pmle.families import tails
from pmle.families.family import ABOVE_ZERO, ANY_NUMBER, FROM_ZERO, SHARES, Family, Kink, Multiple
from pmle.families.links import LOG, POSITIVE, REAL
from pmle.families.sample import Sample

GUMBEL_SD = math.pi / math.sqrt(6)  # at scale 1; the logarithm of a Weibull is such a Gumbel
T4_SCALE = 1.35  # sigma over half the interquartile range, for Student's t with nu = 4

NORMAL = Family(
    "normal",
    "Normal",
    {"mu": REAL, "sigma": POSITIVE},
    ANY_NUMBER,
    "exp(−(y − mu)² / (2 sigma²)) / (sigma √(2π))",
    start=lambda s: {"mu": s.mean, "sigma": s.sd},
    moments=lambda mu, sigma: (mu, sigma**2),
    draw=lambda rng, size, mu, sigma: rng.normal(mu, sigma, size),
    location="mu",
    scale="sigma",
    quadratic=True,
    flat_from=5,
    flat_formula=("mu",),
    instead=("student_t", "gaussian_mixture"),
)

LAPLACE = Family(
    "laplace",
    "Laplace",
    {"mu": REAL, "b": POSITIVE},
    ANY_NUMBER,
    "exp(−|y − mu| / b) / (2 b)",
    start=lambda s: {"mu": s.median, "b": s.sd / math.sqrt(2)},
    moments=lambda mu, b: (mu, 2 * b**2),
    draw=lambda rng, size, mu, b: rng.laplace(mu, b, size),
    tails=lambda pt, y, mu, b: tails.two_exponentials(pt, (y - mu) / b, np.float64(1)),
    location="mu",
    scale="b",
    kink=Kink(lambda: 0.5, lambda mu, b: {("mu", "mu"): b**-2.0, ("b", "b"): b**-2.0}),
    flat_from=5,
    flat_formula=("mu",),
    instead=("student_t", "asymmetric_laplace", "gaussian_mixture"),
)

ASYMMETRIC_LAPLACE = Family(
    "asymmetric_laplace",
    "AsymmetricLaplace",
    {"kappa": POSITIVE, "mu": REAL, "b": POSITIVE},
    ANY_NUMBER,
    "b exp(−b s kappaˢ (y − mu)) / (kappa + 1/kappa), where s = sign(y − mu)",
    start=lambda s: {"kappa": 1.0, "mu": s.median, "b": math.sqrt(2) / s.sd},
    moments=lambda kappa, mu, b: (mu + (1 / kappa - kappa) / b, (kappa**2 + kappa**-2.0) / b**2),
    draw=lambda rng, size, kappa, mu, b: (
        mu + (rng.exponential(size=size) / kappa - rng.exponential(size=size) * kappa) / b
    ),
    tails=lambda pt, y, kappa, mu, b: tails.two_exponentials(pt, (y - mu) * b, kappa),
    location="mu",
    kink=Kink(
        lambda kappa: kappa**2 / (1 + kappa**2),
        lambda kappa, mu, b: {
            ("kappa", "kappa"): kappa**-2.0 + 4 / (1 + kappa**2) ** 2,
            ("kappa", "mu"): -2 * b / (1 + kappa**2),
            ("kappa", "b"): (1 / kappa - kappa) / (b * (1 + kappa**2)),
            ("mu", "mu"): b**2,
            ("b", "b"): b**-2.0,
        },
        shape=("kappa",),
        at_level=lambda level, loss: {
            "kappa": math.sqrt(level / (1 - level)),
            "b": math.sqrt(level * (1 - level)) / loss,
        },
    ),
    multimodal=True,
    contains={"laplace": {"mu": "mu", "b": Multiple(("b",), power=-1)}},
    far_shapes={"kappa": (0.1, 10.0)},
    skews=("kappa",),
    instead=("gumbel", "gaussian_mixture"),
)

EXPONENTIAL = Family(
    "exponential",
    "Exponential",
    {"lam": POSITIVE},
    FROM_ZERO,
    "lam exp(−lam y)",
    start=lambda s: {"lam": 1 / np.where(s.mean > 0, s.mean, 1.0)},
    moments=lambda lam: (1 / lam, lam**-2.0),
    draw=lambda rng, size, lam: rng.exponential(1 / lam, size),
    tails=lambda pt, y, lam: tails.cumulative_hazard(pt, pt.log(lam * y)),
    rate="lam",
    flat_from=1,
    flat_formula=("lam",),
    instead=("weibull", "gamma"),
)


def _gamma_start(s: Sample) -> dict[str, Array]:
    """Minka's approximation to the estimate of the shape."""
    gap = np.log(s.mean) - s.logs.mean
    gap = np.where(gap > 1e-12, gap, (s.sd / s.mean) ** 2 / 2)
    alpha = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    return {"alpha": alpha, "beta": alpha / s.mean}


GAMMA = Family(
    "gamma",
    "Gamma",
    {"alpha": POSITIVE, "beta": POSITIVE},
    ABOVE_ZERO,
    "beta^alpha y^(alpha − 1) exp(−beta y) / Γ(alpha)",
    start=_gamma_start,
    moments=lambda alpha, beta: (alpha / beta, alpha / beta**2),
    draw=lambda rng, size, alpha, beta: rng.gamma(alpha, 1 / beta, size),
    tails=lambda pt, y, alpha, beta: tails.incomplete_gamma(pt, alpha, beta * y),
    flat_from=5,
    contains={"exponential": {"lam": "beta"}},
    instead=("log_normal", "weibull"),
)

LOG_NORMAL = Family(
    "log_normal",
    "LogNormal",
    {"mu": REAL, "sigma": POSITIVE},
    ABOVE_ZERO,
    "exp(−(ln y − mu)² / (2 sigma²)) / (y sigma √(2π))",
    start=lambda s: {"mu": s.logs.mean, "sigma": s.logs.sd},
    moments=lambda mu, sigma: (
        np.exp(mu + sigma**2 / 2),
        np.expm1(sigma**2) * np.exp(2 * mu + sigma**2),
    ),
    draw=lambda rng, size, mu, sigma: rng.lognormal(mu, sigma, size),
    location="mu",
    location_of=LOG,
    scale="sigma",
    flat_from=5,
    flat_formula=("mu",),
    instead=("gamma", "weibull"),
)


def _weibull_moments(alpha: Array, beta: Array) -> tuple[Array, Array]:
    from scipy.special import gamma

    mean = beta * gamma(1 + 1 / alpha)
    return mean, beta**2 * gamma(1 + 2 / alpha) - mean**2


WEIBULL = Family(
    "weibull",
    "Weibull",
    {"alpha": POSITIVE, "beta": POSITIVE},
    ABOVE_ZERO,
    "(alpha / beta) (y / beta)^(alpha − 1) exp(−(y / beta)^alpha)",
    start=lambda s: {
        "alpha": GUMBEL_SD / s.logs.sd,
        "beta": np.exp(s.logs.mean + np.euler_gamma * s.logs.sd / GUMBEL_SD),
    },
    moments=_weibull_moments,
    draw=lambda rng, size, alpha, beta: beta * rng.exponential(size=size) ** (1 / alpha),
    tails=lambda pt, y, alpha, beta: tails.cumulative_hazard(pt, alpha * pt.log(y / beta)),
    contains={"exponential": {"lam": Multiple(("beta",), power=-1)}},
    instead=("gamma", "log_normal"),
)


def _beta_start(s: Sample) -> dict[str, Array]:
    size = np.maximum(s.mean * (1 - s.mean) / s.sd**2 - 1, 0.1)
    return {"alpha": s.mean * size, "beta": (1 - s.mean) * size}


BETA = Family(
    "beta",
    "Beta",
    {"alpha": POSITIVE, "beta": POSITIVE},
    SHARES,
    "y^(alpha − 1) (1 − y)^(beta − 1) / B(alpha, beta)",
    start=_beta_start,
    moments=lambda alpha, beta: (
        alpha / (alpha + beta),
        alpha * beta / ((alpha + beta) ** 2 * (alpha + beta + 1)),
    ),
    draw=lambda rng, size, alpha, beta: rng.beta(alpha, beta, size),
    tails=lambda pt, y, alpha, beta: tails.incomplete_beta(pt, alpha, beta, y, 1 - y),
    flat_from=5,
    instead=("mixture",),
)

STUDENT_T = Family(
    "student_t",
    "StudentT",
    {"nu": POSITIVE, "mu": REAL, "sigma": POSITIVE},
    ANY_NUMBER,
    "(1 + (y − mu)² / (nu sigma²))^(−(nu + 1) / 2) / (sigma √nu B(1/2, nu/2))",
    start=lambda s: {"nu": 4.0, "mu": s.median, "sigma": T4_SCALE * s.half_iqr},
    moments=lambda nu, mu, sigma: (
        np.where(nu > 1, mu, np.nan),
        np.where(nu > 2, sigma**2 * nu / (nu - 2), np.nan),
    ),
    draw=lambda rng, size, nu, mu, sigma: mu + sigma * rng.standard_t(nu, size),
    tails=lambda pt, y, nu, mu, sigma: tails.student(pt, (y - mu) / sigma, nu),
    location="mu",
    scale="sigma",
    limits={("nu", math.inf): NORMAL},
    multimodal=True,
    far_shapes={"nu": (1.0, 100.0)},
    heavy_tails={"nu": 1.0},
    contains={"cauchy": {"alpha": "mu", "beta": "sigma"}},
    instead=("asymmetric_laplace", "gaussian_mixture"),
)

LOGISTIC = Family(
    "logistic",
    "Logistic",
    {"mu": REAL, "s": POSITIVE},
    ANY_NUMBER,
    "exp(−z) / (s (1 + exp(−z))²), where z = (y − mu) / s",
    start=lambda s: {"mu": s.mean, "s": s.sd * math.sqrt(3) / math.pi},
    moments=lambda mu, s: (mu, (math.pi * s) ** 2 / 3),
    draw=lambda rng, size, mu, s: rng.logistic(mu, s, size),
    tails=lambda pt, y, mu, s: (-pt.softplus((mu - y) / s), -pt.softplus((y - mu) / s)),
    location="mu",
    scale="s",
    flat_from=5,
    flat_formula=("mu",),
    instead=("student_t", "gaussian_mixture"),
)


def _gumbel_start(s: Sample) -> dict[str, Array]:
    # The lower tail is so thin that one low value would overflow a start from moments alone.
    beta = np.maximum(s.sd / GUMBEL_SD, (s.mean - s.least) / 8)
    return {"mu": s.mean - np.euler_gamma * beta, "beta": beta}


GUMBEL = Family(
    "gumbel",
    "Gumbel",
    {"mu": REAL, "beta": POSITIVE},
    ANY_NUMBER,
    "exp(−z − exp(−z)) / beta, where z = (y − mu) / beta",
    start=_gumbel_start,
    moments=lambda mu, beta: (mu + np.euler_gamma * beta, (GUMBEL_SD * beta) ** 2),
    draw=lambda rng, size, mu, beta: rng.gumbel(mu, beta, size),
    tails=lambda pt, y, mu, beta: tails.cumulative_hazard(pt, (mu - y) / beta)[::-1],
    location="mu",
    scale="beta",
    flat_from=5,
    flat_formula=("mu",),
    instead=("normal", "log_normal"),
)

CAUCHY = Family(
    "cauchy",
    "Cauchy",
    {"alpha": REAL, "beta": POSITIVE},
    ANY_NUMBER,
    "1 / (π beta (1 + (y − alpha)² / beta²))",
    start=lambda s: {"alpha": s.median, "beta": s.half_iqr},
    moments=lambda alpha, beta: (alpha * np.nan, beta * np.nan),
    draw=lambda rng, size, alpha, beta: alpha + beta * rng.standard_cauchy(size),
    tails=lambda pt, y, alpha, beta: tails.cauchy(pt, (y - alpha) / beta),
    location="alpha",
    scale="beta",
    multimodal=True,
    heavy_tails={},
    instead=("student_t",),
)

FAMILIES = (
    NORMAL,
    LAPLACE,
    EXPONENTIAL,
    GAMMA,
    LOG_NORMAL,
    WEIBULL,
    BETA,
    STUDENT_T,
    LOGISTIC,
    GUMBEL,
    CAUCHY,
    ASYMMETRIC_LAPLACE,
)
