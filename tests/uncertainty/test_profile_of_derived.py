"""The profile of a derived quantity, against SciPy's constrained maximum."""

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
