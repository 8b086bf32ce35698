"""Each prior against SciPy: in the PyMC model, in the sampler, and in draws."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from kinds import KINDS, TWO, X, Z
from models import family, fit, gaussians
from pytest import approx
from scipy import stats

import pmle
from pmle.backend import graphs
from pmle.backend.priors import PriorDensity, prior_logp
from pmle.families.priors import DIRICHLET, PRIORS
from pmle.model.priors import CorrelationPrior, Prior, Priors, SimplexPrior

SHORT = {"draws": 100, "tune": 100, "chains": 2}
SCIPY = {
    "normal": ({"mu": 1, "sigma": 2}, stats.norm(1, 2)),
    "laplace": ({"mu": 0.3, "b": 2}, stats.laplace(0.3, 2)),
    "exponential": ({"lam": 4}, stats.expon(scale=0.25)),
    "gamma": ({"alpha": 3, "beta": 2}, stats.gamma(3, scale=0.5)),
    "log_normal": ({"mu": 1, "sigma": 2}, stats.lognorm(2, scale=np.e)),
    "weibull": ({"alpha": 3, "beta": 2}, stats.weibull_min(3, scale=2)),
    "beta": ({"alpha": 3, "beta": 2}, stats.beta(3, 2)),
    "student_t": ({"nu": 3, "mu": 1, "sigma": 2}, stats.t(3, 1, 2)),
    "logistic": ({"mu": 1, "s": 2}, stats.logistic(1, 2)),
    "gumbel": ({"mu": 1, "beta": 2}, stats.gumbel_r(1, 2)),
    "cauchy": ({"alpha": 1, "beta": 2}, stats.cauchy(1, 2)),
    "asymmetric_laplace": ({"kappa": 2, "mu": 0.3, "b": 4}, stats.laplace_asymmetric(2, 0.3, 0.25)),
    "half_normal": ({"sigma": 2}, stats.halfnorm(scale=2)),
    "half_cauchy": ({"beta": 2}, stats.halfcauchy(scale=2)),
    "inverse_gamma": ({"alpha": 3, "beta": 2}, stats.invgamma(3, scale=2)),
    "uniform": ({"lower": 0.2, "upper": 3}, stats.uniform(0.2, 2.8)),
}


def both_densities(priors, positions, values):
    """In the PyMC model and in the sampler."""
    with graphs.building():
        variable = pytensor.tensor.tensor(shape=positions.shape)
        function = pytensor.function([variable], prior_logp(priors, positions, variable))
        pymcs = np.array([function(own[positions]) for own in values])
    return pymcs, PriorDensity(priors, values.shape[1])(values)


@pytest.mark.parametrize("name", [name for name in PRIORS if name != DIRICHLET])
def test_each_prior_is_its_distribution(name):
    parameters, frozen = SCIPY[name]
    values = np.array([[9, 0.1], [9, 0.5], [9, 0.9]])
    for found in both_densities(Priors((Prior(name, parameters, (1,)),)), np.arange(2), values):
        assert found == approx(frozen.logpdf(values[:, 1]))


def test_a_prior_on_a_linear_combination(rng):
    level = Prior("normal", {"mu": 5, "sigma": 2}, (0, 1), (1.0, 40.0))
    slope = Prior("normal", {"mu": 0, "sigma": 1}, (1,))
    values = rng.normal(size=(3, 2))
    exact = stats.norm.logpdf(values @ [1, 40], 5, 2) + stats.norm.logpdf(values[:, 1])
    for found in both_densities(Priors((level, slope)), np.arange(2), values):
        assert found == approx(exact)


def test_a_dirichlet_beside_a_held_weight(rng):
    shares = rng.dirichlet([1, 1, 1], 4)
    priors = Priors(simplexes=(SimplexPrior((1, 2, 3), (0.5, 2.0, 4.0)),))
    pymcs, ours = both_densities(priors, np.arange(4), np.c_[np.full(4, 0.2), 0.8 * shares])
    assert pymcs == approx(stats.dirichlet.logpdf(shares.T, [0.5, 2, 4]))
    assert np.ptp(ours - pymcs) < 1e-12


def test_correlations_are_uniform(rng):
    """A uniform density on 3 by 3 correlation matrices is 2 / π², the inverse of their volume."""
    matrices = stats.wishart(5, np.eye(3)).rvs(4, random_state=rng)
    positions = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
    values = matrices[:, *np.triu_indices(3)]
    priors = Priors(correlations=(CorrelationPrior(positions),))
    pymcs, ours = both_densities(priors, positions, values)
    assert pymcs == approx(np.log(2 / np.pi**2) - np.log(values[:, [0, 3, 5]]).sum(1))
    assert np.ptp(ours - pymcs) < 1e-12


def test_correlations_are_drawn_uniformly(rng):
    """Each correlation of a uniform 3 by 3 matrix is Beta(1.5, 1.5) on (-1, 1)."""
    model = pmle.build_model({"model": gaussians(1)}, rng.normal(size=(40, 3)), priors=True)
    cov = pm.draw(model["cov"], 3000, random_seed=1, mode="FAST_COMPILE").reshape(-1, 3, 3)
    for a, b in zip(*np.triu_indices(3, 1)):
        correlations = cov[:, a, b] / np.sqrt(cov[:, a, a] * cov[:, b, b])
        assert stats.kstest(correlations, stats.beta(1.5, 1.5, -1, 2).cdf).pvalue > 0.001


@pytest.mark.parametrize("label", ["sigma", "sigma[0]", "sigma[1]"])
def test_a_prior_on_any_name_of_a_shared_value_applies_once(label):
    prior = {"family": "log_normal", "mu": 0.5, "sigma": 0.005}
    result = fit(gaussians(2, "tied"), TWO, posterior=SHORT | {"priors": {label: prior}})
    sampled = result.to_dict()["posterior"]
    for own in ("sigma[0]", "sigma[1]"):
        assert sampled["priors"][own] == "log_normal(mu=0.5, sigma=0.005)"
        assert sampled["parameters"][own]["mean"] == approx(np.exp(0.5), rel=0.01)
        assert sampled["parameters"][own]["sd"] == approx(0.005 * np.exp(0.5), rel=0.2)


def test_two_priors_on_one_value_are_refused():
    priors = {f"sigma[{k}]": {"family": "half_normal", "sigma": k + 1} for k in range(2)}
    with pytest.raises(pmle.PmleError, match=r"sigma\[1\] and sigma\[0\] are one value"):
        fit(gaussians(2, "tied"), TWO, posterior={"priors": priors})


def test_a_dirichlet_on_levels_is_conjugate():
    priors = {"p": {"family": "dirichlet", "a": [1, 2, 9]}}
    result = fit("categorical", {"y": list("aaaabbbc")}, posterior={"tune": 200, "priors": priors})
    means = [own["mean"] for own in result.to_dict()["posterior"]["parameters"].values()]
    assert means == approx([5 / 20, 5 / 20, 10 / 20], abs=0.01)


def prior_draws(model, table, data=None):
    built = pmle.build_model({"model": model, "data": data or {}}, table, priors=True)
    with graphs.building():
        return dict(zip(map(str, built.free_RVs), pm.draw(built.free_RVs, 500, random_seed=1)))


def test_the_default_priors_are_drawn_as_documented():
    model, table, data = KINDS["full"]
    draws, a = prior_draws(model, table, data), table["a"]
    variances = draws["cov"][:, 1, [0, 1], [0, 1]]
    correlations = draws["cov"][:, 1, 0, 1] / np.sqrt(variances.prod(1))
    for found, frozen in (
        (draws["w"][:, 0], stats.uniform()),
        (draws["mu"][:, 1, 0], stats.norm(a.mean(), 2.5 * a.std())),
        (np.sqrt(variances[:, 0]), stats.lognorm(2, scale=a.std())),
        (correlations, stats.uniform(-1, 2)),
    ):
        assert stats.kstest(found, frozen.cdf).pvalue > 0.001


def test_draws_keep_bounds_ties_and_held_values():
    draws = prior_draws(gaussians(2, "tied", mu={"fixed": [0, None], "bounds": [-1, 6]}), TWO)
    assert (draws["mu"][:, 0] == 0).all()
    assert -1 < draws["mu"][:, 1].min() < 0 and 5 < draws["mu"][:, 1].max() < 6
    assert (draws["sigma"][:, 0] == draws["sigma"][:, 1]).all()


def test_a_coefficients_default_prior_follows_its_units():
    model = family("student_t", mu={"formula": "x"})
    one, other = (prior_draws(model, {"y": X + Z, "x": unit * X})["mu"] for unit in (1, 1000))
    assert other * [1, 1000] == approx(one)


def test_a_prior_much_narrower_than_the_likelihood_is_sampled():
    weight = fit(gaussians(2), TWO).estimates["w[0]"]
    priors = {"w[0]": {"family": "uniform", "lower": weight - 2e-4, "upper": weight + 6e-4}}
    posterior = {"draws": 20, "tune": 20, "chains": 2, "priors": priors}
    draws = fit(gaussians(2), TWO, posterior=posterior).to_datatree().posterior["w"][..., 0]
    assert weight - 2e-4 <= draws.min() < draws.max() <= weight + 6e-4


def test_a_truncated_prior():
    priors = Priors((Prior("log_normal", {"mu": 0, "sigma": 2}, (0,), limits=(0.3, np.inf)),))
    values, frozen = np.array([[0.2], [0.5], [0.9]]), stats.lognorm(2)
    pymcs, ours = both_densities(priors, np.arange(1), values)
    assert pymcs[0] == ours[0] == -np.inf
    assert pymcs[1:] == approx(frozen.logpdf(values[1:, 0]) - frozen.logsf(0.3))
    assert np.ptp(ours[1:] - pymcs[1:]) < 1e-12


def test_the_default_prior_of_a_predictor_ignores_origins_and_repeats(rng):
    """Zellner's g-prior gives the predictor 2.5² n times the hat matrix as its covariance."""
    x, z, counts = rng.normal(size=30), rng.normal(size=30), rng.integers(1, 9, 30)
    x, z = x + 40, z - 7
    table = {"y": x > 40, "x": x, "z": z, "n": counts}
    draws = prior_draws(family("bernoulli", p={"formula": "x * z"}), table, {"weights": "n"})["p"]
    design = np.c_[np.ones(30), x, z, x * z]
    triangle = np.linalg.qr(design * np.sqrt(counts / counts.sum())[:, None], "r")
    assert np.cov(triangle @ draws.T) / 2.5**2 == approx(np.eye(4), abs=0.2)


def test_a_steep_slope_that_is_well_determined_is_not_shrunk(rng):
    x = rng.uniform(20, 80, 600)
    y = rng.poisson(6, 600) * (rng.random(600) < stats.logistic.cdf(0.6 * (x - 50)))
    model = family("zero_inflated_poisson", psi={"formula": "x"})
    result = fit(model, {"y": y, "x": x}, posterior={"draws": 100, "tune": 100, "chains": 2})
    mle, sampled = result.parameters["psi[x]"], result.to_dict()["posterior"]["parameters"]
    assert sampled["psi[x]"]["median"] == approx(mle["estimate"], abs=0.5 * mle["se"])


def test_a_sharp_peak_among_tied_values_keeps_its_width(rng):
    peak = rng.normal(0, 0.01, 150)
    y = np.r_[peak, rng.normal(0, 10, 150)].round(3)
    result = fit(gaussians(2), y, posterior={"draws": 100, "tune": 100, "chains": 2})
    sampled = result.to_dict()["posterior"]
    medians = [sampled["parameters"][f"sigma[{k}]"]["median"] for k in range(2)]
    assert "above" in sampled["priors"]["sigma[0]"]
    assert min(medians) == approx(peak.std(), rel=0.04)
