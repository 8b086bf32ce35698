"""Maxima that lie on an edge, far out, or beyond a lower one."""

import numpy as np
import pytest
from models import codes, column, family, fit, said
from pytest import approx
from scipy import optimize, special, stats

import pmle

WALD = {"uncertainty": {"intervals": "wald"}}
DOSE = np.repeat([0.0, 1, 2, 4, 8], 6)
COUNTS = {"y": np.random.default_rng(1).poisson(1.5 * DOSE), "x": DOSE}
ON_X = {"formula": "x"}


def identity(formula):
    return {"formula": formula, "link": "identity"}


def small_regression(seed, n=14):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return {"x": x, "y": 1 + 2 * x + rng.standard_t(2, n)}


def residuals_of_lines_through_two_rows(x, y):
    i, j = np.triu_indices(len(x), 1)
    residuals = y - y[i, None] - ((y[i] - y[j]) / (x[i] - x[j]))[:, None] * (x - x[i, None])
    return residuals * (np.abs(residuals) > 1e-12)


def test_a_free_kappa_finds_the_best_of_all_quantile_regressions():
    statuses = set()
    for seed in range(12):
        table = small_regression(seed, 20)
        residuals = residuals_of_lines_through_two_rows(**table)
        sides = np.sqrt([np.maximum(side * residuals, 0).mean(1) for side in (1, -1)])
        best = sides[:, sides.sum(0).argmin()]
        result = fit(family("asymmetric_laplace", mu=ON_X), table, **WALD)
        statuses.add(result.status)
        if best.min() == 0:
            assert f"kappa runs to {'infinity' if best[1] else 0}" in said(result)
        else:
            assert result.log_likelihood == approx(-20 * (1 + 2 * np.log(best.sum())))
    assert statuses == {"converged", "no_maximum"}


@pytest.mark.parametrize("seed", range(4))
def test_no_held_nu_beats_a_t_regression(seed):
    table = small_regression(seed)
    x, y = table["x"], table["y"]
    found = fit(family("student_t", mu=ON_X), table, **WALD).log_likelihood
    for nu in (0.8, 1.5, 4, 100):  # by EM, from every line through two rows
        residuals = residuals_of_lines_through_two_rows(x, y)
        variance = np.median(residuals**2, 1, keepdims=True)
        for _ in range(100):
            w = 1 / (nu + residuals**2 / variance)
            w /= w.sum(1, keepdims=True)
            dx, dy = x - (w @ x)[:, None], y - (w @ y)[:, None]
            residuals = dy - dx * ((w * dx * dy).sum(1) / (w * dx * dx).sum(1))[:, None]
            variance = (w * residuals**2).sum(1, keepdims=True)
        assert stats.t.logpdf(residuals, nu, 0, np.sqrt(variance)).sum(1).max() < found + 1e-6


@pytest.mark.parametrize(("name", "limit"), [("skew_normal", "halfnorm"), ("ex_gaussian", "expon")])
def test_no_one_sided_limit_beats_an_estimate(name, limit):
    limit, estimated = getattr(stats, limit), 0
    for seed in range(6):
        y = np.random.default_rng(seed).gumbel(size=15)
        result = fit(name, y, **WALD)
        if result.log_likelihood is not None:
            estimated += 1
            assert result.log_likelihood > limit.logpdf(y, *limit.fit(y)).sum()
    assert 0 < estimated < 6


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "zero_inflated_poisson"])
def test_rows_may_have_a_mean_of_zero(name):
    slope = COUNTS["y"].sum() / DOSE.sum()
    result = fit(family(name, mu=identity("0 + x")), COUNTS, **WALD)
    assert result.estimates["mu[x]"] == approx(slope)
    assert result.log_likelihood == approx(stats.poisson.logpmf(COUNTS["y"], slope * DOSE).sum())


def test_an_intercept_stops_where_a_mean_reaches_zero():
    y, model = COUNTS["y"], family("poisson", mu=identity("x"))
    result = fit(model, COUNTS, uncertainty={"intervals": "profile"})
    intercept, slope = result.parameters.values()
    assert (result.status, codes(result)) == ("boundary", ["rows_at_edge"])
    assert column(result) == approx([0, y.sum() / DOSE.sum()], abs=1e-7)
    assert (intercept["se"], slope["se"]) == (None, approx(np.sqrt(y.sum()) / DOSE.sum()))
    assert intercept["lower"] == approx(0, abs=1e-6)
    at_limit = optimize.minimize_scalar(
        lambda b: -stats.poisson.logpmf(y, intercept["upper"] + b * DOSE).sum(), bounds=(0.5, 3)
    )
    assert 2 * (result.log_likelihood + at_limit.fun) == approx(stats.chi2(1).ppf(0.95), abs=0.01)
    resampled = fit(model, COUNTS, uncertainty={"intervals": "bootstrap", "resamples": 99})
    assert resampled.parameters["mu[x]"]["se"] == approx(slope["se"], rel=0.25)


def test_a_log_link_stops_where_a_probability_reaches_one():
    y = np.random.default_rng(2).binomial(5, DOSE / 8)
    model = family("binomial", n={"fixed": 5}, p=ON_X | {"link": "log"})
    result = fit(model, {"y": y, "x": DOSE}, **WALD)
    best = optimize.minimize_scalar(
        lambda b: -stats.binom.logpmf(y, 5, np.exp(b * (DOSE - 8))).sum(), bounds=(0.01, 2)
    )
    assert result.status == "boundary"
    assert result.log_likelihood == approx(-best.fun)


@pytest.mark.parametrize("name", ["poisson", "zero_inflated_poisson", "hurdle_poisson"])
def test_rows_with_no_exposure_say_nothing(name):
    model = family(name, mu={"offset": "log(x / 10)"})
    result = fit(model, COUNTS, **WALD)
    without = fit(model, {key: values[DOSE > 0] for key, values in COUNTS.items()}, **WALD)
    assert "no_exposure" in codes(result)
    assert result.bic == approx(without.bic)
    with pytest.raises(pmle.PmleError, match=r"row 1, column 'y'.*no exposure"):
        fit(model, COUNTS | {"y": COUNTS["y"] + 1})


def test_no_exposure_predicts_no_count():
    result = fit(family("poisson", mu={"offset": "log(x)"}), COUNTS)
    assert (result.predict({"x": [0], "y": [0]}).to_numpy() == 0).all()


def test_rows_with_no_trials_hide_no_overdispersion(rng):
    n = 20 * rng.integers(0, 2, 100)
    table = {"y": rng.binomial(n, rng.beta(2, 2, 100)), "n": n}
    model = family("binomial", n={"column": "n"})
    without = fit(model, {key: values[n > 0] for key, values in table.items()}, **WALD)
    assert "overdispersed" in said(without)
    assert said(fit(model, table, **WALD)) == said(without)


@pytest.mark.parametrize(("name", "chance"), [("bernoulli", "p"), ("hurdle_poisson", "psi")])
def test_a_zero_keeps_its_density_where_a_probability_rounds_to_one(name, chance, rng):
    x = rng.normal(size=100)
    y = (rng.random(100) < special.expit(x)) * (1 if name == "bernoulli" else rng.poisson(3, 100))
    result = fit(family(name, **{chance: ON_X}), {"y": y, "x": x}, **WALD)
    log_odds = column(result)[:2] @ [1, 200]
    assert result.predict({"x": [200], "y": [0]})["log_density"][0] == approx(-log_odds)


@pytest.mark.parametrize("name", ["zero_inflated_poisson", "hurdle_poisson"])
def test_an_interval_far_below_the_mean_is_not_lost_among_the_zeros(name):
    from pmle.backend import kernels
    from pmle.families import FAMILIES

    with np.errstate(all="ignore"):
        (found,) = kernels.interval(FAMILIES[name], True, True)(*np.array([40, 60, 0.6, 430]))
    far = special.logsumexp(stats.poisson.logpmf(np.arange(41, 61), 430))
    assert found == approx(np.log(0.6) + far)


def test_a_profile_leaves_two_edges_at_once():
    y = 100 * np.array([0, 1, 50, 99, 100])
    model = family("binomial", n={"fixed": 10_000}, p=identity("x"))
    result = fit(model, {"y": y, "x": range(5)}, uncertainty={"intervals": "profile"})
    slope = result.parameters["p[x]"]
    assert (slope["estimate"], slope["upper"]) == approx((0.25, 0.25))
    chances = 0.5 + slope["lower"] * np.arange(-2, 3)  # by symmetry
    drop = result.log_likelihood - stats.binom.logpmf(y, 10_000, chances).sum()
    assert 2 * drop == approx(stats.chi2(1).ppf(0.95), abs=0.01)
