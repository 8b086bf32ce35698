from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from matplotlib import pyplot
from models import FAITHFUL, codes, column, family, fit, gaussians
from pytest import approx
from scipy import stats

import pmle
from pmle.config import load_config
from pmle.data.encoder import Encoder
from pmle.data.roles import roles_of
from pmle.model.declare import declare
from pmle.model.ordering import exchangeable
from pmle.posterior import analysis, hmc, target
from pmle.uncertainty.align import align

SHORT = {"draws": 100, "tune": 100, "chains": 2}
KICKS = {"y": [0, 1, 2, 3, 4], "n": [109, 65, 22, 3, 1]}


def test_a_full_covariance_mixture_mixes():
    sampled = fit(gaussians(2), FAITHFUL, posterior={"tune": 150, "draws": 400}).to_dict()[
        "posterior"
    ]
    assert max(own["r_hat"] for own in sampled["parameters"].values()) <= 1.01
    assert sampled["divergences"] == 0
    assert sampled["trusted"]


def test_a_covariance_against_importance_sampling(rng):
    """Checks the Jacobian: the posterior is inverse Wishart, reweighted to the stated prior."""
    y = rng.normal(size=(9, 2)) @ [[1, 0.8], [0, 1]]
    result = fit(
        gaussians(1, mu={"fixed": [[0, 0]]}), y, posterior={"tune": 200, "chains": 2, "draws": 2000}
    )
    cov = stats.invwishart(9 - 3, y.T @ y).rvs(200_000, random_state=rng)  # under a flat prior
    variances = np.einsum("nii->ni", cov)
    weights = (stats.lognorm(4, scale=y.var(0)).pdf(variances) / np.sqrt(variances)).prod(1)
    logs = np.log(result.to_datatree().posterior["cov"].to_numpy()[:, :, 0, [0, 1], [0, 1]])
    assert logs.mean((0, 1)) == approx(np.average(np.log(variances), 0, weights), abs=0.05)


def test_loo_under_frequency_weights_is_exact():
    result = fit("poisson", KICKS, data={"weights": "n"}, posterior={"tune": 200})
    y, n = np.array(KICKS["y"]), np.array(KICKS["n"])
    exact = n @ stats.nbinom.logpmf(y, y @ n + 1 - y, 199 / 200)
    tree = result.to_datatree()
    assert result.to_dict()["posterior"]["loo"]["elpd"] == approx(exact, abs=0.15)
    assert az.loo(tree).elpd == approx(exact, abs=0.15)
    assert tree.observed_data.sizes["observation"] == 200


def test_arviz_works_on_the_tree():
    trees = {k: fit(gaussians(k), FAITHFUL[:, 1], posterior=SHORT).to_datatree() for k in (1, 2)}
    assert {"w[0]", "mu[1]", "sigma[1]"} <= set(az.summary(trees[2]).index)
    assert az.compare({f"k{k}": tree for k, tree in trees.items()}).index[0] == "k2"
    az.plot_trace(trees[2])
    az.plot_ppc_dist(trees[2], num_samples=5)
    pyplot.close("all")


def test_without_sampling_the_tree_is_marked(rng):
    result = fit("normal", rng.normal(size=100))
    posterior = result.to_datatree().posterior
    assert "approximation" in posterior.attrs["source"]
    assert float(posterior["mu"].std()) == approx(result.parameters["mu"]["se"], rel=0.1)
    assert "log_likelihood" not in fit("normal", rng.normal(size=30_000)).to_datatree()


def test_a_prior_moves_the_posterior_only(rng):
    y = 1e-9 * rng.normal(3, 1, 16)
    model, prior = (
        family("normal", sigma={"fixed": 1e-9}),
        {"family": "normal", "mu": 0, "sigma": 0.25e-9},
    )
    result = fit(model, y, posterior={"tune": 200, "priors": {"mu": prior}})
    sampled = result.to_dict()["posterior"]
    assert column(result)[0] == approx(y.mean(), rel=1e-12, abs=0)
    assert sampled["parameters"]["mu"]["mean"] == approx(y.mean() / 2, abs=0.02e-9)
    assert "prior" in sampled["comparison"]["sentences"][0]


def test_an_edge_and_bounds_are_sampled():
    sampled = fit(family("poisson", mu={"bounds": [None, 0.2]}), [0] * 10, posterior={"tune": 200})
    exact = stats.truncexpon(2, scale=0.1)
    assert sampled.to_dict()["posterior"]["parameters"]["mu"]["mean"] == approx(
        exact.mean(), abs=0.1 * exact.std()
    )


@pytest.mark.parametrize(
    ("model", "table", "flat"),
    [
        ("normal", [1, 2, 4, 7, 8], True),
        ("normal", [1, 2, 4], False),
        ("weibull", [1, 2, 4, 7, 8], False),
        (family("bernoulli", p={"formula": "x"}), {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]}, False),
    ],
)
def test_flat_only_where_proper(model, table, flat):
    priors = fit(model, table, posterior=SHORT).to_dict()["posterior"]["priors"]
    assert {prior == "flat" for prior in priors.values()} == {flat}


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"muu": {"family": "gamma", "alpha": 1, "beta": 1}}, "Did you mean 'mu'"),
        ({"mu": {"family": "normal", "mu": 0, "sigma": 1}}, "support"),
        ({"mu": {"family": "beta", "alpha": 1, "beta": 1}}, "leaves out the estimate"),
        ({"mu": {"family": "gamma", "alpha": -1, "beta": 1}}, "outside its range"),
        ({"mu": {"family": "gamma", "alpha": 1}}, "needs beta"),
    ],
)
def test_an_impossible_prior_is_refused_before_sampling(priors, message, monkeypatch):
    monkeypatch.setattr(hmc, "sample", lambda *given: pytest.fail("it was sampled"))
    with pytest.raises(pmle.PmleError, match=message):
        fit("poisson", [2, 3, 4], posterior={"priors": priors})


def test_an_interruption_leaves_the_estimate(monkeypatch):
    def interrupt(*given):
        raise KeyboardInterrupt

    monkeypatch.setattr(hmc, "sample", interrupt)
    result = fit("poisson", [2, 3, 4], posterior={})
    assert result.estimates == approx({"mu": 3})
    assert "posterior_interrupted" in codes(result)
    grouped = fit("poisson", {"y": [2, 3], "g": [1, 2]}, data={"group_by": "g"}, posterior={})
    first, second = map(codes, grouped.groups.values())
    assert "posterior_interrupted" in set(first) - set(second)
    with pytest.raises(KeyboardInterrupt):
        pmle.experiment({"model": {"family": "poisson"}, "posterior": {}}, [2, 3])


def test_a_failing_sampler_leaves_the_estimate(monkeypatch):
    def nowhere(self, probes):
        return np.full(len(probes), np.nan), probes[:, 0], np.zeros(len(probes), bool)

    def spoil(*given):
        monkeypatch.setattr(target.Target, "at", nowhere)

    monkeypatch.setattr(analysis, "check_target", spoil)
    result = fit("poisson", [2, 3, 4], posterior={})
    assert result.estimates == approx({"mu": 3})
    assert "posterior_failed" in codes(result)


def test_a_failed_diagnostic_voids_the_comparison():
    result = fit("poisson", [2, 3, 4], posterior={"draws": 20, "tune": 20})
    assert "low_ess" in codes(result)
    assert "cannot be trusted" in str(result)
    assert "median" not in str(result)
    assert result.summary()[["shift_in_se", "width_ratio"]].isna().all(axis=None)


def test_sampling_is_seeded():
    first, again, other = (
        fit("laplace", [1, 2, 4, 7, 9], posterior=SHORT, seed=s).to_dict() for s in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("count", [2, 5])
def test_alignment_undoes_any_switch(count, rng):
    declared = load_config({"model": gaussians(count)})
    (model,) = declare(declared, Encoder(replace(roles_of(declared), observed=("y",)), {}))
    estimate = np.c_[np.full(count, 1 / count), np.zeros(count), 1 + np.arange(count)]
    draws = estimate + rng.normal(0, 0.05, (50, count, 3))
    switched = np.array([rng.permutation(draw) for draw in draws]).reshape(50, -1)
    aligned = align(
        model, switched, estimate.ravel(), np.full(3 * count, 0.05), exchangeable(model)
    )
    assert (aligned == draws.reshape(50, -1)).all()
