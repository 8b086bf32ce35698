"""What the default intervals choose."""

import numpy as np
import pandas as pd
import pytest
from models import codes, column, fit, said
from pytest import approx
from scipy import optimize, stats

import pmle

WALD = {"uncertainty": {"intervals": "wald"}}


def method(result):
    return result.to_dict()["intervals"]["method"]


def test_a_small_sample_gets_the_profile_and_keeps_its_errors(rng):
    y = rng.normal(size=20)
    result = fit("normal", y)
    half = y.std() * np.sqrt(np.expm1(stats.chi2(1).ppf(0.95) / 20))
    assert method(result) == "profile"
    assert result.parameters["mu"]["upper"] == approx(y.mean() + half, abs=1e-4)
    assert result.parameters["mu"]["se"] == approx(y.std() / np.sqrt(20))
    assert fit("normal", y, **WALD).parameters["mu"]["upper"] == approx(
        y.mean() + stats.norm.ppf(0.975) * y.std() / np.sqrt(20)
    )


def test_a_large_sample_gets_wald(rng):
    y = rng.gamma(3, size=300)
    assert fit("gamma", y).to_dict() == fit("gamma", y, **WALD).to_dict()


def test_rare_events_get_the_profile_in_place_of_a_warning():
    result = fit("poisson", [1] + [0] * 499)
    upper = optimize.brentq(lambda m: 2 * (m - 1 - np.log(m)) - stats.chi2(1).ppf(0.95), 1, 20)
    assert codes(result) == []
    assert result.parameters["mu"]["upper"] == approx(upper / 500, rel=1e-3)


def test_an_estimate_at_an_edge_gets_an_interval():
    result = fit("bernoulli", np.zeros(200))
    assert "intervals: profile" not in said(result)
    assert "intervals: profile" in said(fit("bernoulli", np.zeros(200), **WALD))
    p = result.parameters["p"]
    upper = -np.expm1(-stats.chi2(1).ppf(0.95) / 400)
    assert (p["lower"], p["upper"]) == approx((0, upper), rel=1e-3)


def test_the_end_of_a_support_is_not_profiled_unasked(rng):
    assert method(fit("uniform", rng.uniform(size=20))) == "wald"


def test_misfit_puts_sandwich_errors_beside_the_models(rng, tmp_path):
    y = rng.negative_binomial(2, 0.2, 500)
    result = fit("poisson", y, uncertainty={"derived": {"mean": True}})
    mu = result.parameters["mu"]
    assert (mu["se"], mu["sandwich_se"]) == approx(np.sqrt([y.mean() / 500, y.var() / 500]))
    assert result.summary()["sandwich_se"].tolist() == approx([mu["sandwich_se"]] * 2)
    assert "std. error   sandwich" in str(result)
    assert pmle.load(result.save(tmp_path / "run")).parameters == result.parameters
    assert "sandwich_se" not in fit("poisson", y, **WALD).parameters["mu"]
    assert "sandwich_se" not in fit("poisson", rng.poisson(8, 500)).parameters["mu"]


@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
def test_batched_groups_choose_as_they_would_alone(name, rng):
    samples = [rng.poisson(rng.gamma(k, 6 / k, n)) for n in (8, 25, 300) for k in (1, 50)]
    frame = pd.concat(pd.DataFrame({"y": y, "site": site}) for site, y in enumerate(samples))
    result = fit(name, frame, data={"group_by": "site"})
    assert method(result) == "auto"
    for own, y in zip(result.groups.values(), samples):
        alone = fit(name, y)
        assert (method(own), codes(own)) == (method(alone), codes(alone))
        assert own.summary().to_numpy(float) == approx(
            alone.summary().to_numpy(float), rel=1e-3, nan_ok=True
        )
    assert np.isfinite(column(result.groups["0"], "lower")).all()


def test_a_profile_that_levels_off_has_no_limit_where_the_arithmetic_gives_out():
    y = np.random.default_rng(2).gamma(1.3, size=20)
    result = fit({"family": "normal", "truncated": {"lower": 0}}, y)
    exponential = stats.expon.logpdf(y, scale=y.mean()).sum()  # the limit as sigma grows
    assert 2 * (result.log_likelihood - exponential) < stats.chi2.ppf(0.95, 1)
    assert result.to_dict()["parameters"]["sigma"]["upper"] is None
    assert "open_interval" in codes(result)


def test_a_mixtures_limit_reaches_a_peak_that_lies_off_its_own_path():
    rng = np.random.default_rng(14)
    y = np.r_[rng.normal(0, 1, 25), rng.normal(3.5, 1, 15)]
    result = fit({"family": "gaussian_mixture", "components": 2}, y)
    w = result.parameters["w[1]"]["lower"]

    def drop(free):
        densities = stats.norm.pdf(y[:, None], free[:2], np.exp(free[2:]))
        return result.log_likelihood - np.log(densities @ [1 - w, w]).sum()

    starts = [[1, mu, 0.5, log_sigma] for mu in (3, 4, 5) for log_sigma in (-1.5, -0.5)]
    least = min(optimize.minimize(drop, start).fun for start in starts)
    assert method(result) == "profile"
    assert 2 * least == approx(stats.chi2.ppf(0.95, 1), abs=0.01)
