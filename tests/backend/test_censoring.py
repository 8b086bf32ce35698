"""The PyMC model's interval probabilities, against SciPy."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytest import approx
from scipy import integrate, special, stats

from pmle.backend import graphs
from pmle.backend.censoring import log_probability
from pmle.families import FAMILIES

INF = np.inf
CASES = {
    "normal": (stats.norm, (1e6, 2.0), 1e6 + np.array([[-INF, -90], [-1, 3], [80, 81], [12, INF]])),
    "weibull": (
        lambda alpha, beta: stats.weibull_min(alpha, scale=beta),
        (0.4, 3e-9),
        [[-INF, 1e-40], [0, 1e-9], [1e-9, INF], [1e-2, INF], [-INF, INF]],
    ),
    "gamma": (
        lambda alpha, beta: stats.gamma(alpha, scale=1 / beta),
        (0.2, 0.7),
        [[0, 1e-50], [1, 2], [1, 1 + 1e-8], [300, INF]],
    ),
    "wald": (
        lambda mu, lam: stats.invgauss(mu / lam, scale=lam),
        (30.0, 0.7),
        [[0, 0.01], [0, 20], [5, 60], [40, INF], [1e5, INF]],
    ),
    "cauchy": (stats.cauchy, (1.0, 2.0), [[-INF, -1e14], [0, 5], [1e9, 1e10]]),
    "gumbel": (stats.gumbel_r, (1.0, 2.0), [[-INF, -10], [-3000, 0], [200, INF]]),
    "skew_normal": (
        lambda mu, sigma, alpha: stats.skewnorm(alpha, mu, sigma),
        (500.0, 2.0, 3.0),
        [[0, 501], [499, 504], [501, 1e30], [515, INF]],
    ),
    "beta_binomial": (
        lambda n, alpha, beta: stats.betabinom(n, alpha, beta),
        (3000.0, 0.4, 0.5),
        [[-1, 3], [5, 700], [10, INF]],
    ),
    "poisson": (stats.poisson, (370.0,), [[-INF, 0], [40, 60], [300, 340], [900, INF]]),
    "negative_binomial": (
        lambda mu, alpha: stats.nbinom(alpha, alpha / (alpha + mu)),
        (400.0, 1.5),
        [[-1, 3], [9000, INF], [9000, 9700]],
    ),
}


def expected(frozen, lower, upper):
    if hasattr(frozen.dist, "pmf"):
        counts = np.arange(max(lower + 1, 0), min(upper, 50_000) + 1)
        return special.logsumexp(frozen.logpmf(counts))
    if upper - lower < 1e-6 * abs(lower) < INF and frozen.pdf(lower) > 1e-3:
        return np.log(integrate.quad(frozen.pdf, lower, upper)[0])
    with np.errstate(all="ignore"):
        if frozen.cdf(upper) < 0.5:
            large, small = frozen.logcdf(upper), frozen.logcdf(lower)
        else:
            large, small = frozen.logsf(lower), frozen.logsf(upper)
    return large + np.log(-np.expm1(small - large))


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_near_and_far(name):
    scipys, values, intervals = CASES[name]
    family, (lower, upper) = FAMILIES[name], np.array(intervals, float).T
    with graphs.building(), np.errstate(all="ignore"):
        own = {parameter: pt.dvector() for parameter in family.parameters}
        logs = log_probability(family, pt.as_tensor(lower), pt.as_tensor(upper), own, True)
        last = list(own.values())[-1]
        function = pytensor.function([*own.values()], [logs, pytensor.grad(logs.sum(), last)])
        found, slopes = function(*(np.full(len(lower), value) for value in values))

    def exact(factor):
        frozen = scipys(*values[:-1], values[-1] * factor)
        return np.array([expected(frozen, *interval) for interval in zip(lower, upper)])

    assert found == approx(exact(1), rel=1e-8, abs=3e-7)
    differences = (exact(1 + 1e-5) - exact(1 - 1e-5)) / 2e-5
    assert slopes * values[-1] == approx(differences, rel=1e-5, abs=1e-6)
