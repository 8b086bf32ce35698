"""The short runs are exact where they give draws, and give none where they could mislead."""

import arviz as az
import numpy as np
import pytest
from models import fit
from pytest import approx
from scipy import special, stats

from pmle.posterior import hmc
from pmle.posterior.sampler import Settings
from pmle.posterior.target import Densities

DEFAULTS = Settings(chains=4, draws=1000, tune=400, target_accept=0.8)
ORIGIN, AXES = np.zeros(2), np.eye(2)


class Known:
    """A target of independent coordinates, from the log-density of one."""

    def __init__(self, log_density, origin=ORIGIN, axes=AXES):
        self.log_density, self.origin, self.axes = log_density, origin, axes

    def moved(self, z, axes):
        return Known(self.log_density, self.values(z), self.axes @ axes)

    def values(self, z):
        return self.origin + z @ self.axes.T

    probes = values

    @np.errstate(all="ignore")
    def at(self, x):
        slopes = (self.log_density(x + 1e-6) - self.log_density(x - 1e-6)) / 2e-6
        values = self.log_density(x).sum(1)
        return Densities(values, slopes @ self.axes, np.isneginf(values))


def test_a_skewed_posterior_off_centre_is_exact():
    exact = stats.loggamma(8, loc=-7, scale=4)
    target = Known(lambda x: 8 * (x + 7) / 4 - np.exp((x + 7) / 4))
    drawn = hmc.sample(target, DEFAULTS._replace(draws=10_000), 0).values
    levels = np.array([0.005, 0.05, 0.5, 0.95, 0.995])
    found = (drawn.reshape(-1, 1) < exact.ppf(levels)).mean(0)
    assert (np.abs(found - levels) < 5 * np.sqrt(levels * (1 - levels) / drawn.size)).all()


def test_a_path_that_meets_a_limit_is_only_rejected():
    with np.errstate(all="ignore"):
        drawn = hmc.sample(Known(lambda x: np.where(x > -1.5, -(x**2) / 2, -np.inf)), DEFAULTS, 0)
    exact = stats.truncnorm(-1.5, np.inf)
    assert (drawn.values.mean(), drawn.values.std()) == approx(
        (exact.mean(), exact.std()), abs=0.04
    )
    assert drawn.values.min() > -1.5


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "log_density",
    [
        pytest.param(lambda x: -1.5 * np.log1p(x**2 / 3), id="no variance"),
        pytest.param(lambda x: np.logaddexp(-(x**2) / 2, -((x - 8) ** 2) / 2), id="two modes"),
    ],
)
def test_a_heavy_tail_or_a_second_mode_gives_no_draws(log_density, seed):
    with np.errstate(all="ignore"):
        assert hmc.sample(Known(log_density), DEFAULTS, seed) is None


def test_a_poisson_regression_against_its_closed_form(rng):
    """With one factor, each level's mean has a gamma posterior."""
    level = np.repeat([0, 1], 20)
    y = rng.poisson(2 + 3 * level)
    model = {"family": "poisson", "parameters": {"mu": {"formula": "x"}}}
    result = fit(model, {"y": y, "x": level}, posterior={"draws": 999, "chains": 3})
    sampled, totals = result.to_dict()["posterior"], np.bincount(level, y)
    slope = sampled["parameters"]["mu[x]"]
    assert sampled["sampler"] == "hmc" and sampled["trusted"]
    assert slope["mean"] == approx(np.diff(special.digamma(totals))[0], abs=4 * slope["mcse_mean"])
    assert slope["sd"] == approx(np.sqrt(special.polygamma(1, totals).sum()), rel=0.06)
    tree = result.to_datatree()
    assert dict(tree.sample_stats.sizes) == {"chain": 3, "draw": 999}
    assert float(az.bfmi(tree)["energy"].min()) == approx(sampled["bfmi"])
    assert not az.diagnose(tree, show_diagnostics=False)


def test_what_the_short_runs_cannot_sample_goes_to_nuts():
    """The location of one Cauchy value has a posterior with no mean."""
    prior = {"family": "cauchy", "alpha": 0, "beta": 1000}
    model = {"family": "cauchy", "parameters": {"beta": {"fixed": 1}}}
    posterior = {"draws": 100, "tune": 50, "chains": 8, "priors": {"alpha": prior}}
    result = fit(model, [3], posterior=posterior)
    assert result.to_dict()["posterior"]["sampler"] == "nuts"
