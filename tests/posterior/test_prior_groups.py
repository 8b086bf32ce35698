"""The priors in the DataTree, against SciPy, PyMC and ArviZ."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from matplotlib import pyplot
from models import family, fit, gaussians
from pytest import approx
from scipy import stats

import pmle
from pmle.backend import graphs
from pmle.backend.prior_draws import draw_priors
from pmle.model.priors import Prior
from pmle.model.variables import variables
from pmle.posterior.priors import JointPrior

Y = 1 + stats.norm.ppf(np.linspace(0.05, 0.95, 12))
PRIORS = {
    "mu": {"family": "normal", "mu": 0, "sigma": 0.3},
    "sigma": {"family": "normal", "mu": 1, "sigma": 1, "lower": 0.1, "upper": 4},
}
EXACT = {"mu": stats.norm(0, 0.3), "sigma": stats.truncnorm(-0.9, 3, 1, 1)}
SHORT = {"draws": 20, "tune": 20, "chains": 2}


@pytest.fixture(scope="module")
def pulled():
    posterior = {"draws": 700, "tune": 100, "chains": 2, "priors": PRIORS}
    return fit("normal", Y, posterior=posterior, uncertainty={"derived": {"above": [0]}})


def test_the_groups_are_those_of_the_stated_priors(pulled):
    tree = pulled.to_datatree()
    for name, exact in EXACT.items():
        assert stats.kstest(tree.prior[name][0], exact.cdf).pvalue > 0.001
        assert tree.log_prior[name].to_numpy() == approx(exact.logpdf(tree.posterior[name]))
    standard = (tree.prior_predictive["y"] - tree.prior["mu"]) / tree.prior["sigma"]
    assert stats.kstest(standard.to_numpy().ravel(), "norm").pvalue > 0.001
    assert set(tree.prior) == set(tree.posterior)
    text = pulled.to_dict()["posterior"]["priors"]["sigma"]
    assert text == "normal(mu=1, sigma=1) above 0.1 and below 4"


def test_a_truncated_prior_gives_the_posterior_of_a_grid(pulled):
    mu, sigma = np.meshgrid(np.linspace(-1, 2, 200), np.linspace(0.1, 4, 200))
    density = stats.norm.pdf(Y[:, None, None], mu, sigma).prod(0)
    density *= EXACT["mu"].pdf(mu) * EXACT["sigma"].pdf(sigma)
    for name, grid in (("mu", mu), ("sigma", sigma)):
        found = pulled.to_dict()["posterior"]["parameters"][name]
        assert found["mean"] == approx(np.average(grid, None, density), abs=4 * found["mcse_mean"])


def test_the_sensitivity_is_that_of_arviz(pulled):
    theirs, comparison = (
        az.psense(pulled.to_datatree()),
        pulled.to_dict()["posterior"]["comparison"],
    )
    for name in EXACT:
        ours = comparison["parameters"][name]["prior_sensitivity"]
        assert ours == approx(float(theirs[name]), rel=0.05)
    assert "its prior normal(mu=0, sigma=0.3) pulls it down" in comparison["sentences"][0]
    assert "the prior on mu pulls it down" in comparison["sentences"][-1]


def test_a_saved_run_keeps_the_priors(pulled, tmp_path, monkeypatch):
    monkeypatch.setattr("pmle.runs.save.pictures", lambda state: [])
    run = pulled.save(tmp_path / "run")
    fresh, loaded = pulled.to_datatree(), pmle.load(run).to_datatree()
    opened = az.from_netcdf(run / "posterior.nc")
    for group in ("prior", "log_prior", "prior_predictive"):
        assert loaded[group].equals(fresh[group]) and opened[group].equals(fresh[group])
    assert [axes.get_xlabel() for axes in pmle.load(run).plot("prior").axes] == ["mu", "sigma"]
    pyplot.close("all")
    assert "conflict" in az.psense_summary(opened).loc["mu", "diagnosis"]


def test_a_flat_prior_is_drawn_only_between_limits():
    tree = fit("normal", Y, posterior=SHORT | {"priors": {"mu": PRIORS["mu"]}}).to_datatree()
    assert list(tree.prior) == list(tree.log_prior) == ["mu"]
    assert "prior_predictive" not in tree
    assert not {"prior", "log_prior"} & set(fit("normal", Y, posterior=SHORT).to_datatree())
    drawn = fit("bernoulli", [0, 1, 1], posterior=SHORT).to_datatree().prior["p"][0]
    assert stats.kstest(drawn, "uniform").pvalue > 0.001


def test_a_rate_too_large_to_draw_from_leaves_a_gap():
    priors = {"mu": {"family": "log_normal", "mu": 0, "sigma": 20}}
    tree = fit("poisson", [2, 3, 4], posterior=SHORT | {"priors": priors}).to_datatree()
    gaps = tree.prior_predictive["y"].isnull().any("observation")
    assert gaps.any() and (gaps == (tree.prior["mu"] > 9.2e18)).all()


@pytest.mark.parametrize(
    "model",
    [
        family("student_t", mu={"formula": "x * z"}, nu={"bounds": [2, 50]}),
        gaussians(2, "tied"),
        gaussians(2, "VEV"),
    ],
)
def test_draws_in_a_batch_are_those_of_the_pymc_model(model, rng, as_in_a_fit):
    x, z = rng.normal(size=(2, 60)) + 6 * (np.arange(60) < 25)
    table = {"y": x + rng.standard_t(4, 60), "x": x, "z": z}
    data = {
        "observed": "y" if "parameters" in model and "nu" in model["parameters"] else ["x", "z"]
    }
    solution = fit(model, table, data=data).state.solution
    ours = draw_priors(solution.model, JointPrior(solution, {}).records, rng, 4000)
    built = pmle.build_model({"model": model, "data": data}, table, priors=True)
    with graphs.building():
        theirs = pm.draw(built.free_RVs, 150, random_seed=1)
    for name, drawn in zip(map(str, built.free_RVs), theirs):
        own = ours[:, variables(solution.model)[name].positions]
        assert stats.ks_2samp(own, drawn).pvalue.min() > 1e-4


def test_a_default_prior_prints_rounded():
    prior = Prior("normal", {"mu": -5.7e-18, "sigma": 2.345678}, (0,), is_default=True)
    assert prior.text == "normal(mu=0, sigma=2.35)"
    priors = fit("normal", [0.1, 0.2, -0.3], posterior=SHORT).to_dict()["posterior"]["priors"]
    assert priors["mu"].startswith("normal(mu=0, ")


def test_limits_that_leave_nothing_are_refused():
    prior = {"family": "gamma", "alpha": 2, "beta": 1, "lower": 3, "upper": 2}
    with pytest.raises(pmle.PmleError, match="nothing above 3 and below 2"):
        fit("normal", Y, posterior={"priors": {"sigma": prior}})
