"""One contract for every family in the table, against SciPy."""

import numpy as np
import pytest
from models import ROOT, column, family, fit, numeric_hessian
from pytest import approx
from scipy import integrate, stats

from pmle.backend import kernels
from pmle.families import FAMILIES, listing


class Inflated:
    def __init__(self, psi, base):
        self.psi, self.base = psi, base

    def logpmf(self, y):
        return np.log((1 - self.psi) * (y == 0) + self.psi * self.base.pmf(y))

    def sf(self, y):
        return np.where(y < 0, 1, self.psi * self.base.sf(y))

    def cdf(self, y):
        return 1 - self.sf(y)

    def rvs(self, size, random_state):
        return self.base.rvs(size, random_state=random_state) * (
            random_state.random(size) < self.psi
        )

    def mean(self):
        return self.psi * self.base.mean()

    def var(self):
        return self.psi * self.base.moment(2) - self.mean() ** 2


def nbinom(mu, alpha):
    return stats.nbinom(alpha, alpha / (alpha + mu))


SCIPY = {
    "normal": (stats.norm, (1.0, 2.0)),
    "laplace": (stats.laplace, (1.0, 2.0)),
    "exponential": (lambda lam: stats.expon(scale=1 / lam), (0.4,)),
    "gamma": (lambda alpha, beta: stats.gamma(alpha, scale=1 / beta), (2.5, 0.7)),
    "log_normal": (lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)), (0.5, 0.6)),
    "weibull": (lambda alpha, beta: stats.weibull_min(alpha, scale=beta), (1.7, 3.0)),
    "beta": (stats.beta, (2.0, 3.5)),
    "student_t": (stats.t, (4.5, 1.0, 2.0)),
    "logistic": (stats.logistic, (1.0, 2.0)),
    "gumbel": (stats.gumbel_r, (1.0, 2.0)),
    "cauchy": (stats.cauchy, (1.0, 2.0)),
    "asymmetric_laplace": (
        lambda k, mu, b: stats.laplace_asymmetric(k, mu, 1 / b),
        (1.5, 1.0, 0.5),
    ),
    "poisson": (stats.poisson, (3.2,)),
    "bernoulli": (stats.bernoulli, (0.3,)),
    "binomial": (stats.binom, (12, 0.3)),
    "negative_binomial": (nbinom, (4.0, 1.5)),
    "zero_inflated_poisson": (lambda psi, mu: Inflated(psi, stats.poisson(mu)), (0.7, 4.0)),
    "zero_inflated_negative_binomial": (lambda p, *nb: Inflated(p, nbinom(*nb)), (0.7, 6.0, 3.0)),
}
every_family = pytest.mark.parametrize("name", FAMILIES)


def declared(name, **more):
    return family(name, **({"n": {"fixed": 12}} if name == "binomial" else {}), **more)


def drawn(name, rng, size=2000):
    make, truth = SCIPY[name]
    return make(*truth).rvs(size, random_state=rng).astype(float)


def log_density(name, values, y):
    frozen = SCIPY[name][0](*values)
    if name == "laplace":  # SciPy's own underflows
        frozen = stats.laplace_asymmetric(1, *values)
    return frozen.logpmf(y) if FAMILIES[name].support.whole else frozen.logpdf(y)


def assert_is_the_maximum(result, height, smooth=True):
    """`height` is an independent log-likelihood of all the parameters."""
    values, se = column(result), column(result, "se")
    free = ~np.isnan(se)

    def of_free(own):
        return height(np.place(whole := values.copy(), free, own) or whole)

    assert result.status == "converged"
    assert result.log_likelihood == approx(height(values), rel=1e-9)
    for step in np.diag(se[free]) * 0.01:
        assert (
            max(of_free(values[free] + step), of_free(values[free] - step)) < height(values) + 1e-7
        )
    if smooth:
        hessian = numeric_hessian(of_free, values[free], se[free] * 0.02)
        assert se[free] == approx(np.sqrt(np.diag(np.linalg.inv(-hessian))), rel=2e-3)


@every_family
def test_density_derivatives_and_recovery(name, rng):
    y = drawn(name, rng)
    result = fit(declared(name), y)
    assert_is_the_maximum(result, lambda v: log_density(name, v, y).sum(), not FAMILIES[name].kink)
    assert not (np.abs(column(result) - SCIPY[name][1]) > 4 * column(result, "se")).any()
    assert "misfit" not in [finding["code"] for finding in result.findings]


@pytest.mark.parametrize("name", ["laplace", "asymmetric_laplace"])
def test_a_kink_gets_the_expected_information(name, rng):
    result = fit(name, drawn(name, rng))
    values = column(result)
    y = SCIPY[name][0](*values).ppf((np.arange(400_000) + 0.5) / 400_000)
    steps = 1e-7 * np.eye(len(values))
    scores = (
        np.array(
            [log_density(name, values + s, y) - log_density(name, values - s, y) for s in steps]
        )
        / 2e-7
    )
    covariance = np.linalg.inv(scores @ scores.T / len(y) * 2000)
    assert column(result, "se") == approx(np.sqrt(np.diag(covariance)), rel=1e-3)


@every_family
def test_weights_and_row_order_do_not_matter(name, rng):
    y, times = drawn(name, rng, 300), rng.integers(0, 4, 300)
    weighted = fit(declared(name), {"y": y, "times": times}, data={"weights": "times"})
    repeated = fit(declared(name), rng.permutation(np.repeat(y, times)))
    assert weighted.bic == approx(repeated.bic, rel=1e-10)
    for field in ("estimate", "se"):
        assert column(weighted, field) == approx(column(repeated, field), rel=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    "name", [n for n, f in FAMILIES.items() if f.support.upper > 1 and not f.support.whole]
)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(name, unit, rng):
    y = drawn(name, rng, 301)
    assert fit(name, y * unit).log_likelihood + 301 * np.log(unit) == approx(
        fit(name, y).log_likelihood, abs=1e-6
    )


@every_family
def test_moments_and_draws(name):
    make, truth = SCIPY[name]
    frozen, values = make(*truth), dict(zip(FAMILIES[name].parameters, map(np.float64, truth)))
    assert np.array(FAMILIES[name].moments(**values)) == approx(
        [frozen.mean(), frozen.var()], nan_ok=True
    )
    y = FAMILIES[name].draw(np.random.default_rng(1), 20_000, **values).astype(float)
    at = np.quantile(y, np.linspace(0.02, 0.98, 20), method="nearest")
    assert (y <= at[:, None]).mean(1) == approx(frozen.cdf(at), abs=0.012)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "bernoulli"])
def test_censoring_truncation_and_weights_together(name, rng):
    y = drawn(name, rng, 3000)
    least, low, high, top = np.quantile(y, [0.03, 0.6, 0.8, 0.93], method="nearest")
    y = y[y >= least]
    lower = np.where(y > top, top, np.where((y > low) & (y <= high), low, y))
    upper = np.where(y > top, np.nan, np.where((y > low) & (y <= high), high, y))
    times, exact = rng.integers(1, 3, len(y)), lower == upper
    data = {"observed": {"lower": "a", "upper": "b"}, "weights": "w"}
    result = fit(
        declared(name, truncated={"lower": least}), {"a": lower, "b": upper, "w": times}, data=data
    )

    def height(values):
        frozen = SCIPY[name][0](*values)
        hidden = frozen.sf(lower[~exact]) - np.nan_to_num(frozen.sf(upper[~exact]))
        kept = frozen.sf(least - FAMILIES[name].support.whole)
        seen = log_density(name, values, y[exact])
        return seen @ times[exact] + np.log(hidden) @ times[~exact] - times.sum() * np.log(kept)

    assert_is_the_maximum(result, height, not FAMILIES[name].kink)


@pytest.mark.parametrize(
    ("name", "values", "y", "side", "scale"),
    [
        ("normal", (1, 2), 200.0, 1, 0.02),
        ("laplace", (1, 2), 5000.0, 1, 2),
        ("asymmetric_laplace", (1.5, 1, 0.5), -5000.0, -1, 3),
        ("exponential", (0.4,), 1e4, 1, 2.5),
        ("gamma", (2.5, 0.7), 5000.0, 1, 1.4),
        ("gamma", (900, 1), 100.0, -1, 0.125),
        ("weibull", (1.7, 3), 500.0, 1, 0.05),
        ("beta", (600, 700), 0.97, 1, 4e-5),
        ("student_t", (900, 0, 1), 100.0, 1, 0.12),
        ("logistic", (1, 2), 5000.0, 1, 2),
        ("gumbel", (1, 2), 5000.0, 1, 2),
        ("poisson", (3.2,), 900.0, 1, None),
        ("poisson", (5000,), 900.0, -1, None),
        ("binomial", (5000, 0.3), 4000.0, 1, None),
        ("negative_binomial", (4, 1.5), 9000.0, 1, None),
    ],
)
def test_tails_where_the_probability_underflows(name, values, y, side, scale):
    at = log_density(name, values, y)
    if scale is None:
        beyond = y + np.arange(1, 500) if side > 0 else y - np.arange(500)
        ratio = np.exp(log_density(name, values, beyond) - at).sum()
    else:
        ratio = (
            scale
            * integrate.quad(
                lambda t: np.exp(log_density(name, values, y + side * scale * t) - at), 0, 60
            )[0]
        )
    with np.errstate(all="ignore"):
        (got,) = kernels.interval(FAMILIES[name], side > 0, side < 0)(
            *map(np.float64, (y, y, *values))
        )
    assert got < -700
    assert got == approx(at + np.log(ratio), abs=1e-6)


@every_family
def test_a_formula_of_one_factor_fits_each_level_on_its_own(name, rng):
    y = drawn(name, rng, 1202)
    level = np.arange(len(y)) % 2
    formulas = {p: {"formula": "C(level)"} for p in FAMILIES[name].parameters if p != "n"}
    joint = fit(declared(name, **formulas), {"y": y, "level": level})
    apart = sum(fit(declared(name), y[level == own]).log_likelihood for own in (0, 1))
    # With a free kappa the likelihood has a small peak at every row, and either may be found.
    assert joint.log_likelihood == approx(apart, abs=0.1 if name == "asymmetric_laplace" else 1e-5)


@every_family
def test_many_rows_give_the_maximum_too(name, rng):
    y = drawn(name, rng, 60_001)
    result = fit(declared(name), y)
    if name == "asymmetric_laplace":
        assert result.log_likelihood == approx(log_density(name, column(result), y).sum())
    else:
        assert_is_the_maximum(result, lambda v: log_density(name, v, y).sum(), smooth=False)


def test_the_manual_lists_the_table():
    manual = (ROOT / "docs" / "models.md").read_text()
    for name, parameters, support in listing():
        assert f"| `{name}` | {parameters} | {support} |" in manual
