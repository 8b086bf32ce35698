"""The limits of derived quantities, against SciPy."""

import numpy as np
from pytest import approx
from scipy import optimize, stats

import pmle


def test_the_mean_of_a_small_truncated_mixture_has_its_limits_where_the_likelihood_falls():
    y = np.array([1, 1, 2, 2, 3, 1, 9, 11, 8, 12, 10, 2])
    components = [{"family": "poisson"}] * 2
    model = {"family": "mixture", "components": components, "truncated": {"lower": 1}}
    uncertainty = {"intervals": "profile", "derived": {"mean": True}}
    fit = pmle.fit({"model": model, "uncertainty": uncertainty}, y)

    def loss(mu, mean):
        """The two rates and the mean leave just one share for each component."""
        kept = -np.expm1(-mu)
        low, high = mu / kept
        shares = np.array([high - mean, mean - low]) / (high - low)
        return -np.log(stats.poisson.pmf(y[:, None], mu) / kept @ shares).sum()

    for side in ("lower", "upper"):
        limit = fit.to_dict()["derived"]["mean"][side]
        best = optimize.minimize(loss, [1.5, 10], (limit,), bounds=[(0.1, 2.5), (8.5, 20)])
        assert 2 * (fit.log_likelihood + best.fun) == approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_a_counts_quantile_over_many_rows_has_the_limits_that_draws_give():
    rng = np.random.default_rng(4)
    x = rng.normal(size=60)
    config = {
        "model": {"family": "poisson", "parameters": {"mu": {"formula": "x"}}},
        "data": {"observed": "y"},
        "uncertainty": {"intervals": "wald", "derived": {"quantiles": [0.9]}},
    }
    fit = pmle.fit(config, {"x": x, "y": rng.poisson(np.exp(5 + x / 2))})
    centre = [own["estimate"] for own in fit.parameters.values()]
    means = np.exp(rng.multivariate_normal(centre, fit.vcov, 500) @ [np.ones(60), x])
    found = fit.to_dict()["derived"]["quantile[0.9]"]
    assert found["upper"] - found["lower"] > 8
    for side, chance in (("lower", 0.025), ("upper", 0.975)):
        short, enough = (
            (stats.poisson.cdf(found[side] + step, means).mean(1) >= 0.9).mean() for step in (-2, 1)
        )
        assert short < chance < enough
