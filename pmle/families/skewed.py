"""Skewed relatives of the normal distribution and of Student's t."""

import math

import numpy as np

from pmle.arrays import Array
from pmle.families import tails
from pmle.families.continuous import NORMAL, T4_SCALE
from pmle.families.family import ANY_NUMBER, Family, Multiple
from pmle.families.links import POSITIVE, REAL
from pmle.families.sample import Sample

_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)
# A start's skewness. The likelihood is flat at 0, and no skew-normal has more than 0.995.
_START_SKEWNESS = (0.05, 0.9)


def _ex_gaussian_start(s: Sample) -> dict[str, Array]:
    nu = s.sd * np.cbrt(np.clip(s.skewness, *_START_SKEWNESS) / 2)
    return {"mu": s.mean - nu, "sigma": np.sqrt(s.sd**2 - nu**2), "nu": nu}


EX_GAUSSIAN = Family(
    "ex_gaussian",
    "ExGaussian",
    {"mu": REAL, "sigma": POSITIVE, "nu": POSITIVE},
    ANY_NUMBER,
    "exp((mu − y) / nu + sigma² / (2 nu²)) Φ((y − mu) / sigma − sigma / nu) / nu",
    start=_ex_gaussian_start,
    moments=lambda mu, sigma, nu: (mu + nu, sigma**2 + nu**2),
    draw=lambda rng, size, mu, sigma, nu: rng.normal(mu, sigma, size) + rng.exponential(nu, size),
    location="mu",
    scale="sigma",
    limits={("nu", 0.0): NORMAL},
    far_shapes={"sigma": (0.03,)},
    instead=("skew_normal", "skew_student_t"),
)


def _skew_normal_start(s: Sample) -> dict[str, Array]:
    """By moments. `shift` is the distance from mu to the mean, in standard deviations."""
    skewness = np.copysign(np.clip(np.abs(s.skewness), *_START_SKEWNESS), s.skewness)
    shift = np.cbrt(2 * skewness / (4 - math.pi))
    delta = shift / np.hypot(1, shift) / _HALF_NORMAL_MEAN
    alpha = delta / np.sqrt(1 - delta**2)
    return {"mu": s.mean - shift * s.sd, "sigma": s.sd * np.hypot(1, shift), "alpha": alpha}


def _skew_normal_moments(mu: Array, sigma: Array, alpha: Array) -> tuple[Array, Array]:
    shift = _HALF_NORMAL_MEAN * alpha / np.hypot(1, alpha)
    return mu + sigma * shift, sigma**2 * (1 - shift**2)


def _skew_normal_draw(
    rng: np.random.Generator, size: tuple[int, ...], mu: Array, sigma: Array, alpha: Array
) -> Array:
    folded, plain = np.abs(rng.standard_normal(size)), rng.standard_normal(size)
    return mu + sigma * (alpha * folded + plain) / np.hypot(1, alpha)


SKEW_NORMAL = Family(
    "skew_normal",
    "SkewNormal",
    {"mu": REAL, "sigma": POSITIVE, "alpha": REAL},
    ANY_NUMBER,
    "2 φ(z) Φ(alpha z) / sigma, where z = (y − mu) / sigma",
    start=_skew_normal_start,
    moments=_skew_normal_moments,
    draw=_skew_normal_draw,
    numerical_tails=True,
    location="mu",
    scale="sigma",
    far_shapes={"alpha": (-50.0, 50.0)},
    skews=("alpha",),
    contains={"normal": {"mu": "mu", "sigma": "sigma"}},
    instead=("skew_student_t", "gaussian_mixture"),
)


def _skew_t_moments(a: Array, b: Array, mu: Array, sigma: Array) -> tuple[Array, Array]:
    """Jones and Faddy (2003)."""
    from scipy.special import poch

    mean = (a - b) * np.sqrt(a + b) / 2 * poch(a, -0.5) * poch(b, -0.5)
    square = (a + b) / 4 * ((a - b) ** 2 + a + b - 2) / ((a - 1) * (b - 1))
    lighter = np.minimum(a, b)
    return (
        np.where(lighter > 0.5, mu + sigma * mean, np.nan),
        np.where(lighter > 1, sigma**2 * (square - mean**2), np.nan),
    )


def _skew_t_draw(
    rng: np.random.Generator, size: tuple[int, ...], a: Array, b: Array, mu: Array, sigma: Array
) -> Array:
    right, left = rng.gamma(a, 1, size), rng.gamma(b, 1, size)
    return mu + sigma * np.sqrt(a + b) * (right - left) / (2 * np.sqrt(right * left))


SKEW_STUDENT_T = Family(
    "skew_student_t",
    "SkewStudentT",
    {"a": POSITIVE, "b": POSITIVE, "mu": REAL, "sigma": POSITIVE},
    ANY_NUMBER,
    "(1 + r)^(a + 1/2) (1 − r)^(b + 1/2) / (2^(a + b − 1) B(a, b) √(a + b) sigma), "
    "where r = z / √(a + b + z²) and z = (y − mu) / sigma",
    start=lambda s: {"a": 2.0, "b": 2.0, "mu": s.median, "sigma": T4_SCALE * s.half_iqr},
    moments=_skew_t_moments,
    draw=_skew_t_draw,
    tails=lambda pt, y, a, b, mu, sigma: tails.skew_student(pt, (y - mu) / sigma, a, b),
    location="mu",
    scale="sigma",
    multimodal=True,
    heavy_tails={"a": 0.5, "b": 0.5},
    contains={
        "student_t": {"nu": Multiple(("a", "b"), 0.5), "mu": "mu", "sigma": "sigma"},
        "cauchy": {"alpha": "mu", "beta": "sigma"},
    },
    levels_off=("a", "b"),
    instead=("gaussian_mixture",),
)

FAMILIES = (EX_GAUSSIAN, SKEW_NORMAL, SKEW_STUDENT_T)
