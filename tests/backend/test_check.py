"""Corrupts each fast route in turn, and expects the check against PyMC to notice."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
import pytest
from kinds import LIFE, TWO, X, Z, fitted
from models import codes, family, fit, gaussians, said
from pytest import approx
from scipy import stats

from pmle.backend import graphs, kernels
from pmle.backend.check import Disagreement
from pmle.backend.gaussian.e_step import EStep
from pmle.backend.objective import Objective
from pmle.backend.priors import PriorDensity
from pmle.families.links import LINKS

SHORT = {"draws": 50, "tune": 50, "chains": 2}


@pytest.fixture
def corrupt(monkeypatch):
    """Replaces what a function returns. No kernel outlives the test."""

    def forget():
        for kernel in (kernels.density, kernels.interval):
            kernel.cache_clear()

    def wrap(owner, name, change):
        honest = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **more: change(honest(*given, **more)))

    forget()
    yield wrap
    forget()


def test_a_density(corrupt):
    corrupt(graphs, "log_density", lambda logp: logp * 1.0001)
    with pytest.raises(Disagreement, match="a row's log-likelihood for gamma"):
        fit("gamma", LIFE)
    with pytest.raises(Disagreement):
        fit("gamma", {"y": LIFE, "g": X > 0}, data={"group_by": "g"})


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (family("bernoulli", p={"formula": "x"}), {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]}),
        (family("normal", mu={"formula": "x + z"}), {"y": Z, "x": X, "z": 2 * X}),
        ("normal", [3.0] * 5),
    ],
)
def test_a_fit_with_no_estimate(model, table, corrupt):
    corrupt(graphs, "log_density", lambda logp: logp + 0.001)
    with pytest.raises(Disagreement):
        fit(model, table)


@pytest.mark.parametrize("kind", ["censored", "intervals", "truncated", "censored mixture"])
def test_a_tail(kind, corrupt):
    corrupt(graphs, "log_tails", lambda tails: tuple(1.001 * tail for tail in tails))
    with pytest.raises(Disagreement):
        fitted(kind)


def test_a_tail_beyond_the_reach_of_pymcs_cdf(corrupt):
    model = family("weibull", truncated={"lower": 50}, alpha={"fixed": 1})
    assert fit(model, 50 + LIFE / 4).to_dict()["evidence"]["pymc_gap"] < 1e-8
    kernels.interval.cache_clear()
    corrupt(graphs, "log_tails", lambda tails: [pt.switch(t < -40, t - 0.001, t) for t in tails])
    with pytest.raises(Disagreement):
        fit(model, 50 + LIFE / 4)


@pytest.mark.parametrize("kind", ["one column", "full", "spherical"])
def test_the_e_step(kind, corrupt):
    corrupt(EStep, "moments", lambda sums: sums._replace(second=sums.second * 1.01))
    with pytest.raises(Disagreement, match="sum or slope"):
        fitted(kind)


def test_a_slope_alone(corrupt):
    corrupt(Objective, "evaluate", lambda sums: sums._replace(gradient=sums.gradient * 1.01))
    with pytest.raises(Disagreement, match="sum or slope"):
        fit("poisson", [1, 4, 2, 0, 3])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_link(link, corrupt, monkeypatch):
    honest = LINKS[link]
    wrong = replace(honest, graph=lambda pt, x: honest.graph(pt, 1.001 * x))
    monkeypatch.setitem(LINKS, link, wrong)
    with pytest.raises(Disagreement):
        fit(family("bernoulli", p={"formula": "x", "link": link}), {"y": X + Z > 0, "x": X})


@pytest.mark.parametrize("route", [(PriorDensity, "__call__"), (Objective, "log_volume")])
def test_a_prior_or_its_jacobian(route, corrupt):
    corrupt(*route, lambda log: 1.05 * log)
    result = fit(gaussians(2), TWO, posterior=SHORT)
    assert "posterior_failed" in codes(result)
    assert "The sampler and the PyMC model disagree" in said(result)
    assert result.status == "converged"


@pytest.mark.parametrize("name", ["normal", "laplace", "gumbel", "student_t"])
@pytest.mark.parametrize(("shift", "unit"), [(1e12, 1), (0, 1e-30), (-1e30, 1e21)])
def test_rounding_raises_no_alarm(name, shift, unit):
    table = {"y": shift + unit * np.minimum(Z, 1), "seen": Z < 1}
    result = fit(name, table, data={"event": "seen"})
    assert result.to_dict()["evidence"]["pymc_gap"] < 0.01


def test_a_share_next_to_one_raises_no_alarm():
    y = np.array([1e-14, 0.2, 0.4, 0.5, 0.9, 0.99, 1 - 1e-14])
    result = fit("kumaraswamy", y)
    a, b = result.estimates.values()
    exact = np.log(a * b) + (a - 1) * np.log(y) + (b - 1) * np.log(-np.expm1(a * np.log(y)))
    assert result.log_likelihood == approx(exact.sum())


def test_the_short_tail_of_a_skew_normal_raises_no_alarm():
    y = np.r_[-1.5, np.abs(Z)]
    result = fit(
        family("skew_normal", alpha={"fixed": 5}, sigma={"fixed": 1}, mu={"bounds": [0, 1]}), y
    )
    exact = stats.skewnorm(5, result.estimates["mu"]).logpdf(y)
    assert result.log_likelihood == approx(exact.sum())


def test_a_posterior_with_no_estimate(corrupt):
    corrupt(PriorDensity, "__call__", lambda log: 1.05 * log)
    normal = {"family": "normal", "mu": 0, "sigma": 2}
    posterior = SHORT | {"priors": {"p[Intercept]": normal, "p[x]": normal}}
    table = {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]}
    result = fit(family("bernoulli", p={"formula": "x"}), table, posterior=posterior)
    assert result.status == "no_maximum"
    assert "The sampler and the PyMC model disagree" in said(result)


def test_a_posterior_between_narrow_limits(corrupt):
    weight = fit(gaussians(2), TWO).estimates["w[0]"]
    priors = {"w[0]": {"family": "uniform", "lower": weight - 2e-4, "upper": weight + 6e-4}}
    corrupt(PriorDensity, "__call__", lambda log: 1.05 * log)
    result = fit(gaussians(2), TWO, posterior=SHORT | {"priors": priors})
    assert "The sampler and the PyMC model disagree" in said(result)
