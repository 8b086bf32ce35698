"""The catalogue's families at the edges of their ranges, and what each of them nests."""

import numpy as np
import pytest
from models import family, fit, said
from pytest import approx
from scipy import stats
from twins import declared, drawn

import pmle


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_an_ex_gaussian_without_a_right_tail_is_normal(unit, rng):
    y = -unit * rng.gamma(5, size=300)
    result = fit("ex_gaussian", y)
    assert (result.status, result.estimates["nu"]) == ("boundary", 0)
    assert result.log_likelihood == approx(stats.norm(y.mean(), y.std()).logpdf(y).sum())
    assert "normal" in said(result)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_rice_without_a_signal_is_rayleighs(unit, rng):
    y = unit * rng.weibull(1.6, 300)
    result = fit("rice", y)
    assert (result.status, result.estimates["nu"]) == ("boundary", 0)
    assert result.estimates["sigma"] == approx(np.sqrt(np.mean(y**2) / 2), rel=1e-6, abs=0)


def test_a_beta_binomial_without_extra_spread_points_to_the_binomial(rng):
    result = fit(declared("beta_binomial"), 3 + rng.binomial(4, 0.5, 300))
    assert result.status == "no_maximum" and "The model there is binomial" in said(result)


@pytest.mark.parametrize("seed", range(5))
def test_rounding_gives_a_skew_t_no_false_maximum(seed):
    y = np.random.default_rng(seed).gamma(3, size=300)
    assert fit("skew_student_t", y).status == "no_maximum"


@pytest.mark.parametrize("mu", [0.0, 3.14])
def test_a_mean_direction_anywhere_on_the_circle(mu, rng):
    half = rng.vonmises(0, 4, 150)
    y = np.angle(np.exp(1j * (mu + np.concatenate([half, -half]))))
    kappa = stats.vonmises.fit(y, fscale=1)[0]
    assert fit("von_mises", y).estimates == approx({"mu": mu, "kappa": kappa}, abs=1e-5)


@pytest.mark.parametrize(
    ("small", "large", "method"),
    [
        ("binomial", "beta_binomial", "bootstrap"),
        ("binomial", "zero_inflated_binomial", "bootstrap"),
        ("hurdle_poisson", "hurdle_negative_binomial", "bootstrap"),
        ("normal", "ex_gaussian", "bootstrap"),
        ("normal", "skew_normal", "chi_square"),
        ("student_t", "skew_student_t", "chi_square"),
    ],
)
def test_nested_families_are_tested_against_each_other(small, large, method, rng):
    y = drawn(large, rng, 500)
    fits = [fit(declared(name), y) for name in (small, large)]
    best = pmle.compare(*fits, simulations=19).iloc[0]
    assert best["lr_method"] == method and best["lr_p_value"] <= 0.05


def test_a_formula_on_the_location_of_an_angle(rng):
    x = rng.uniform(-1, 1, 400)
    y = rng.vonmises(3 + 0.5 * x, 8)
    slope = fit(family("von_mises", mu={"formula": "x"}), {"y": y, "x": x}).parameters["mu[x]"]
    assert slope["estimate"] == approx(0.5, abs=3 * slope["se"]) and slope["se"] < 0.05
