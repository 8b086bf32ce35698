"""One contract for every family in the table, against SciPy."""

import numpy as np
import pytest
from models import ROOT, column, fit
from pytest import approx
from scipy import integrate
from twins import SCIPY, assert_is_the_maximum, declared, drawn, log_density

from pmle.backend import kernels
from pmle.families import FAMILIES, listing

every_family = pytest.mark.parametrize("name", FAMILIES)
# A limit of the support is estimated by an extreme of the data, which no formula can give.
FIXED_SUPPORT = [name for name, family in FAMILIES.items() if not family.support_limits]


def assert_fits_the_twin(name, result, y, smooth):
    limits = FAMILIES[name].support_limits
    for parameter, side in limits.items():
        assert result.estimates[parameter] == (y.min() if side == "lower" else y.max())
    status = "boundary" if limits else "converged"
    assert_is_the_maximum(result, lambda v: log_density(name, v, y).sum(), smooth, status)


@every_family
def test_density_derivatives_and_recovery(name, rng):
    y = drawn(name, rng)
    result = fit(declared(name), y)
    assert_fits_the_twin(name, result, y, smooth=not FAMILIES[name].kink)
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
    "name", [n for n, f in FAMILIES.items() if f.support.upper == np.inf and not f.support.whole]
)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(name, unit, rng):
    y = drawn(name, rng, 301)
    assert fit(name, y * unit).log_likelihood + np.count_nonzero(y) * np.log(unit) == approx(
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


@every_family
def test_both_tails_anywhere(name, rng):
    make, truth = SCIPY[name]
    y, values = drawn(name, rng, 50), np.array(truth, float)
    far = np.array([-np.inf, -1e150, -1e30, 1e30, 1e150, np.inf])
    lower, upper = (kernels.interval(FAMILIES[name], side, not side) for side in (False, True))
    assert lower.is_numpy and upper.is_numpy
    with np.errstate(all="ignore"):
        assert np.exp(lower(y, y, *values)[0]) == approx(make(*truth).cdf(y), rel=1e-8)
        assert np.exp(upper(y, y, *values)[0]) == approx(make(*truth).sf(y), rel=1e-8)
        assert np.exp(lower(far, far, *values)[0]) == approx(1.0 * (far > 0))
        assert np.exp(upper(far, far, *values)[0]) == approx(1.0 * (far < 0))


@pytest.mark.parametrize("name", [name for name in FIXED_SUPPORT if name != "bernoulli"])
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
        kept = frozen.sf(least - (FAMILIES[name].support.whole or least == 0))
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
        ("skew_normal", (1, 2, -3), 60.0, 1, 0.007),
        ("half_normal", (2,), 200.0, 1, 0.02),
        ("inverse_gamma", (3.5, 2), 0.001, -1, 5e-7),
        ("geometric", (0.2,), 9000.0, 1, None),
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


@pytest.mark.parametrize("name", FIXED_SUPPORT)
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
        assert_fits_the_twin(name, result, y, smooth=False)


def test_the_manual_lists_the_table():
    manual = (ROOT / "docs" / "models.md").read_text()
    for name, parameters, support in listing():
        assert f"| `{name}` | {parameters} | {support} |" in manual
