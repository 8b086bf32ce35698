import numpy as np
import pytest
from models import FAITHFUL, codes, column, family, fit, gaussians, mixture
from pytest import approx
from scipy import optimize, stats

import pmle
from pmle.solve.solver import resume
from pmle.uncertainty.assess import assess

DROP = stats.chi2(1).ppf(0.95) / 2


def by(method, **more):
    return {"uncertainty": {"intervals": method, **more}}


@pytest.mark.parametrize(
    ("model", "label", "held"),
    [
        ("laplace", "mu", lambda x: family("laplace", mu={"fixed": x})),
        ("gamma", "beta", lambda x: family("gamma", beta={"fixed": x})),
        (gaussians(2), "mu[0]", lambda x: gaussians(2, mu={"fixed": [x, None]})),
        (gaussians(2), "w[0]", lambda x: gaussians(2, w={"fixed": [x, 1 - x]})),
    ],
)
def test_holding_a_profile_limit_costs_the_critical_drop(model, label, held):
    result = fit(model, FAITHFUL[:, 0], **by("profile"))
    for end in ("lower", "upper"):
        at_limit = fit(held(result.parameters[label][end]), FAITHFUL[:, 0])
        assert result.log_likelihood - at_limit.log_likelihood == approx(DROP, abs=2e-3)


def test_an_open_ended_profile(rng):
    y = rng.binomial(10, 0.5, 100)
    result = fit("negative_binomial", y, **by("profile"))
    alpha = result.parameters["alpha"]
    at_limit = stats.nbinom.logpmf(
        y, alpha["lower"], alpha["lower"] / (alpha["lower"] + y.mean())
    ).sum()
    assert alpha["upper"] is None
    assert result.log_likelihood - at_limit == approx(DROP, abs=1e-3)
    assert "open_interval" in codes(result)


def test_a_profile_from_a_bound(rng):
    y = rng.normal(-0.3, 1, 100)
    result = fit(family("normal", mu={"bounds": [0, 5]}, sigma={"fixed": 1}), y, **by("profile"))
    upper = optimize.brentq(lambda mu: ((y - mu) ** 2 - y**2).sum() / 2 - DROP, 0, 5)
    assert (result.parameters["mu"]["lower"], result.parameters["mu"]["upper"]) == approx(
        (0, upper), abs=1e-4
    )


def test_profiling_takes_a_better_maximum(rng):
    y = np.r_[rng.normal(0, 0.3, 4), rng.normal(3, 0.3, 5)]
    best = fit(family("cauchy", beta={"fixed": 1.2}), y := y * 1.3, **by("profile"))
    state = best.state
    with np.errstate(all="ignore"):
        lesser = resume(state.model, state.observations.dataset, np.array([0.2, 1.2]))
        taken = assess(lesser, best.config, None).solution
    assert lesser.log_likelihood < best.log_likelihood - 0.1
    assert taken.log_likelihood == approx(best.log_likelihood)


def test_a_poor_wald_interval_is_flagged(rng):
    assert "wald_poor" in codes(fit("poisson", [0, 0, 1, 0], **by("wald")))
    assert "wald_poor" not in codes(fit("poisson", rng.poisson(3, 100), **by("wald")))


def test_derived_quantities_of_a_normal(rng):
    y, z = rng.normal(5, 2, 400), stats.norm.ppf(0.99)
    wanted = {"mean": True, "quantiles": [0.99], "above": [8]}
    derived = fit("normal", y, **by("wald", derived=wanted)).to_dict()["derived"]
    assert derived["mean"]["se"] == approx(y.std() / 20)
    assert derived["quantile[0.99]"]["estimate"] == approx(y.mean() + z * y.std())
    assert derived["quantile[0.99]"]["se"] == approx(y.std() / 20 * np.sqrt(1 + z * z / 2))
    assert derived["above[8]"]["estimate"] == approx(stats.norm(y.mean(), y.std()).sf(8))


def test_a_derived_profile_is_the_parameters_own(rng):
    result = fit("exponential", rng.exponential(3, 12), **by("profile", derived={"mean": True}))
    assert result.to_dict()["derived"]["mean"]["upper"] == approx(
        1 / result.parameters["lam"]["lower"], rel=1e-4
    )


@pytest.mark.parametrize(
    ("name", "y"), [("normal", np.abs(FAITHFUL[:, 0] - 3) + 1), ("poisson", [1, 1, 2, 3, 5, 2, 1])]
)
def test_a_truncated_mean_matches_the_sample(name, y):
    result = fit(family(name, truncated={"lower": 1}), y, **by("wald", derived={"mean": True}))
    assert result.to_dict()["derived"]["mean"]["estimate"] == approx(np.mean(y), rel=1e-6)


def test_a_cauchy_has_no_mean(rng):
    result = fit("cauchy", rng.normal(size=50), **by("wald", derived={"mean": True}))
    assert set(result.to_dict()["derived"]["mean"].values()) == {None}


def test_the_sandwich_is_whites(rng):
    x = rng.normal(size=300)
    y, design = x + rng.normal(size=300) * np.abs(x), np.c_[np.ones(300), x]
    spread = np.linalg.pinv(design) * (y - design @ np.linalg.lstsq(design, y)[0])
    result = fit(family("normal", mu={"formula": "x"}), {"y": y, "x": x}, **by("sandwich"))
    assert column(result, "se")[:2] == approx(np.linalg.norm(spread, axis=1))


def test_the_sandwich_at_a_kink_estimates_the_density(rng):
    se = fit("laplace", rng.normal(size=50_001), **by("sandwich")).parameters["mu"]["se"]
    assert se == approx(np.sqrt(np.pi / 2 / 50_001), rel=0.05)


def test_the_sandwich_of_a_true_mixture_is_near_wald(rng):
    y = rng.normal(size=(8000, 2)) + 3 * rng.integers(2, size=(8000, 1))
    assert column(fit(gaussians(2), y, **by("sandwich")), "se") == approx(
        column(fit(gaussians(2), y), "se"), rel=0.08
    )


def test_the_bootstrap_matches_an_exact_distribution(rng):
    y = rng.exponential(2, 15)
    lam = fit("exponential", y, **by("bootstrap", resamples=9999)).parameters["lam"]
    exact = stats.invgamma(15, scale=15 / y.mean())
    assert (lam["lower"], lam["upper"]) == approx(exact.ppf([0.025, 0.975]), rel=0.025)


def test_resampled_rows_see_overdispersion(rng):
    y = rng.negative_binomial(2, 0.2, 500)
    assert fit("poisson", y, **by("bootstrap", resample="rows")).parameters["mu"]["se"] == approx(
        y.std() / 500**0.5, rel=0.08
    )
    assert fit("poisson", y, **by("bootstrap")).parameters["mu"]["se"] == approx(
        (y.mean() / 500) ** 0.5, rel=0.08
    )


def test_a_censored_bootstrap_keeps_the_censoring(rng):
    life, stop = rng.exponential(2, 400), rng.uniform(0, 2, 400)
    table = {"y": np.minimum(life, stop), "seen": life < stop}
    lam = fit("exponential", table, data={"event": "seen"}, **by("bootstrap")).parameters["lam"]
    assert lam["se"] == approx(lam["estimate"] / np.sqrt(table["seen"].sum()), rel=0.1)


def test_bootstrap_labels_follow_the_estimate(rng):
    y = np.r_[rng.normal(0, 1, 1000), rng.normal(0, 5, 1000)]
    resampled, wald = fit(gaussians(2), y, **by("bootstrap", resamples=199)), fit(gaussians(2), y)
    assert column(resampled, "se") == approx(column(wald, "se"), rel=0.25)


def test_failed_refits_are_counted():
    table = {"y": [0, 0, 0, 1, 0, 1, 1, 1], "x": np.arange(8.0)}
    result = fit(family("bernoulli", p={"formula": "x"}), table, **by("bootstrap", resamples=199))
    assert result.to_dict()["intervals"]["failed"] > 40
    assert "refits_failed" in codes(result)
    assert result.parameters["p[x]"]["lower"] is None


def test_goodness_against_scipy(rng):
    y = rng.standard_t(12, 150)
    tests = fit("normal", y, goodness={"simulations": 3999}).to_dict()["goodness"]
    for name in ("ks", "cvm", "ad"):
        # SciPy would take sigma with n - 1, so it gets the statistic here and not the p-value.
        known = {"loc": y.mean(), "scale": y.std()}
        theirs = stats.goodness_of_fit(
            stats.norm, y, known_params=known, statistic=name, n_mc_samples=9, rng=1
        )
        assert tests[name]["statistic"] == approx(theirs.statistic)
        refitted = stats.goodness_of_fit(stats.norm, y, statistic=name, n_mc_samples=3999, rng=1)
        assert tests[name]["p_value"] == approx(refitted.pvalue, abs=0.06)


def test_goodness_of_counts(rng):
    y = rng.poisson(rng.gamma(60, 0.1, 400))
    tests = fit("poisson", y, goodness={"simulations": 3999}).to_dict()["goodness"]
    tail = stats.chi2(399).sf(400 * y.var() / y.mean())
    assert tests["dispersion"]["p_value"] == approx(2 * min(tail, 1 - tail), abs=0.04)
    assert "rejected" in codes(fit("poisson", rng.negative_binomial(2, 0.3, 200), goodness={}))


def test_the_chi_square_likelihood_ratio(rng):
    table = {"y": rng.normal(size=80), "x": rng.normal(size=80), "z": rng.normal(size=80)}
    fits = {
        f: fit(family("normal", mu={"formula": f}), table, data={"observed": "y"})
        for f in ("x", "x + z", "I(z * z)")
    }
    ranked = pmle.compare(fits)
    statistic = 2 * (fits["x + z"].log_likelihood - fits["x"].log_likelihood)
    assert ranked.loc["x + z", "lr_against"] == "x"
    assert ranked.loc["x + z", "lr_p_value"] == approx(stats.chi2(1).sf(statistic))
    assert ranked["lr_against"].count() == 1
    assert ranked["aic_weight"].sum() == approx(1)


def test_a_boundary_halves_the_p_value(rng):
    y = rng.poisson(rng.gamma(40, 0.1, 200))
    row = pmle.compare(
        {"nb": fit("negative_binomial", y), "poisson": fit("poisson", y)}, simulations=299
    ).loc["nb"]
    assert row["lr_method"] == "bootstrap"
    assert row["lr_p_value"] == approx(stats.chi2(1).sf(row["lr_statistic"]) / 2, abs=0.06)


def test_a_component_count_is_tested_by_bootstrap():
    one, two = fit("normal", FAITHFUL[:, 1]), fit(gaussians(2), FAITHFUL[:, 1])
    best = pmle.compare(one, two, simulations=19).iloc[0]
    shares = two.predict(FAITHFUL[:, 1]).filter(like="probability").to_numpy()
    assert (best["lr_method"], best["lr_p_value"]) == ("bootstrap", 0.05)
    assert best["icl"] == approx(two.bic + 2 * stats.entropy(shares, axis=1).sum())


def test_only_like_is_compared_with_like(rng):
    y = rng.poisson(4, 100)
    values, times = np.unique(y, return_counts=True)
    tallied = fit("poisson", {"y": values, "n": times}, data={"weights": "n"})
    assert pmle.compare(fit("poisson", y), tallied)["delta_bic"].max() < 1e-9
    with pytest.raises(pmle.PmleError, match="different data"):
        pmle.compare(tallied, fit("poisson", np.r_[y[1:], y[0] + 1]))
    with pytest.raises(pmle.PmleError, match="density"):
        pmle.compare(tallied, fit(mixture("normal"), y))
