"""Where chains start, the retry, and what is left when sampling goes wrong."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from kinds import TWO
from models import codes, fit, gaussians, said
from pytest import approx
from scipy import stats

from pmle.fitting import single
from pmle.posterior import diagnostics, hmc, nuts, target

SHORT = {"draws": 300, "tune": 100, "chains": 2}


@pytest.fixture
def only_nuts(monkeypatch):
    monkeypatch.setattr(hmc, "sample", lambda *given: None)


def spoil_runs(monkeypatch, count):
    """The first `count` runs get a divergence. Returns the settings of every run."""
    honest, runs = nuts.sample, []

    def sample(targets, settings, seed):
        runs.append(settings)
        draws = honest(targets, settings, seed)
        draws.statistics["diverging"][0, 0] = len(runs) <= count
        return draws

    monkeypatch.setattr(nuts, "sample", sample)
    return runs


@pytest.mark.parametrize("failing", [1, 2])
def test_a_failed_diagnostic_earns_one_stronger_run(failing, monkeypatch, only_nuts):
    runs = spoil_runs(monkeypatch, failing)
    result = fit("poisson", [12, 13, 14], posterior=SHORT | {"draws": 400})
    first, second = runs
    sampled = result.to_dict()["posterior"]
    assert second.tune > first.tune and second.target_accept > first.target_accept
    assert sampled["retried"]
    assert sampled["trusted"] == (failing == 1) == ("divergences" not in codes(result))
    assert ("comparison" in result.plot_kinds()) == sampled["trusted"]
    assert result.to_datatree().posterior.sizes["draw"] == 400


def test_a_chain_starts_at_a_rival_maximum(monkeypatch):
    """Two components for three equal groups: the middle one can join either side."""
    group = stats.norm.ppf(np.linspace(0.01, 0.99, 60))
    y, honest = np.r_[group - 20, group, group + 20.1], single.analyse

    def with_mirror_image(solution, *rest):
        rival = solution.estimate.values.reshape(2, 3)[::-1] * [1, -1, 1]
        return honest(replace(solution, rivals=(rival.ravel(),)), *rest)

    monkeypatch.setattr(single, "analyse", with_mirror_image)
    result = fit(gaussians(2), y, posterior={"draws": 50, "tune": 50, "chains": 2})
    assert not result.to_dict()["posterior"]["trusted"]
    assert "began at rival maxima" in said(result)
    centres = result.to_datatree().posterior["mu"].mean(("draw", "component"))
    assert sorted(centres.to_numpy()) == approx([-5, 5], abs=1)


def test_the_limit_of_a_prior_is_no_divergence():
    estimate = fit(gaussians(2), TWO).parameters["w[0]"]
    lower = estimate["estimate"] - estimate["se"] / 2
    priors = {"w[0]": {"family": "uniform", "lower": lower, "upper": 1}}
    posterior = {"draws": 100, "tune": 100, "chains": 2, "priors": priors}
    sampled = fit(gaussians(2), TWO, posterior=posterior).to_dict()["posterior"]
    exact = stats.truncnorm(-0.5, np.inf, estimate["estimate"], estimate["se"])
    assert sampled["divergences"] == 0
    assert sampled["parameters"]["w[0]"]["mean"] == approx(exact.mean(), abs=0.5 * exact.std())


@pytest.mark.parametrize(
    ("posterior", "code"),
    [
        ({"draws": 10, "chains": 2, "tune": 10}, "low_ess"),
        ({"draws": 10**6, "chains": 64}, "posterior_skipped"),
    ],
)
def test_the_estimate_survives_too_few_draws_and_too_many(posterior, code):
    result = fit("poisson", [2, 3, 4], posterior=posterior)
    assert result.estimates == approx({"mu": 3})
    assert code in codes(result)


@pytest.mark.parametrize("error", [MemoryError, ValueError])
def test_the_estimate_survives_a_failure_after_sampling(error, monkeypatch):
    def fail(*given):
        raise error

    monkeypatch.setattr(diagnostics, "loo", fail)
    result = fit("poisson", [2, 3, 4], posterior={"draws": 20, "tune": 20})
    assert result.estimates == approx({"mu": 3})
    assert "posterior_failed" in codes(result)


def test_an_interruption_stops_every_chain(monkeypatch, only_nuts):
    honest, calls, threads = target.Target.at, iter(range(200, -1, -1)), threading.active_count()

    def at(self, probes):
        if not next(calls):
            raise KeyboardInterrupt
        return honest(self, probes)

    monkeypatch.setattr(target.Target, "at", at)
    assert "posterior_interrupted" in codes(fit("poisson", [2, 3, 4], posterior={}))
    assert threading.active_count() <= threads


@pytest.mark.parametrize("grouping", ["", ", group_by: g"])
def test_the_command_prints_the_estimate_before_it_samples(grouping, tmp_path, cli, monkeypatch):
    def sample(*given):
        print("SAMPLING")
        raise MemoryError

    monkeypatch.setattr(hmc, "sample", sample)
    (tmp_path / "y.csv").write_text("y,g\n2,a\n3,a\n4,a\n")
    config = tmp_path / "fit.yaml"
    config.write_text(f"data: {{path: y.csv, observed: y{grouping}}}\nmodel: {{family: poisson}}")
    code, out, _ = cli("fit", config, "--posterior")
    before, after = out.split("SAMPLING")
    assert code == 0
    assert "std. error" in before and "std. error" not in after
    assert "memory" in after
