"""Derived quantities under the posterior, against the gamma posterior of a Poisson rate."""

import numpy as np
import pytest
from models import codes, family, fit
from pytest import approx
from scipy import stats

import pmle
from pmle.config.schema import Derived
from pmle.posterior.derived import derived_draws
from pmle.posterior.marginals import marginals_of
from pmle.uncertainty.quantities import Quantities

POSTERIOR = stats.gamma(9, scale=1 / 8)
EXPRESSIONS = {
    "none": "exp(-mu)",
    "odds": "1 / (mu - 1.1)",
    "root": "sqrt(mu - 0.9)",
    "sample": "mu",
}


@pytest.fixture(scope="module")
def counts():
    derived = {"quantiles": [0.01, 0.9], "above": [0], "expressions": EXPRESSIONS}
    posterior = {"tune": 100, "draws": 700}
    y = [0, 1, 2, 0, 1, 3, 0, 1]
    return fit("poisson", y, uncertainty={"derived": derived}, posterior=posterior)


def test_the_posterior_of_a_function_of_the_rate(counts):
    none = counts.to_dict()["posterior"]["derived"]["none"]
    assert none["mean"] == approx((8 / 9) ** 9, abs=4 * none["mcse_mean"])
    exact = np.exp(-POSTERIOR.isf([0.025, 0.975]))
    assert [none["lower"], none["upper"]] == approx(exact, abs=0.03)
    table = counts.summary()
    assert table.loc["above[0]", "posterior_mean"] == approx(1 - none["mean"])
    shift = (none["mean"] - np.exp(-1)) / table.loc["none", "se"]
    assert table.loc["none", "shift_in_se"] == approx(shift)
    assert table.loc["quantile[0.9]", "posterior_median"] == 2
    assert "none" in str(counts).split("Posterior:")[1]


def test_a_mean_that_does_not_exist_is_not_given(counts):
    derived = counts.to_dict()["posterior"]["derived"]
    assert derived["odds"]["mean"] is derived["odds"]["sd"] is None
    assert derived["odds"]["lower"] < 0 < derived["odds"]["upper"]
    assert set(derived["root"].values()) == {None}
    assert {"posterior_no_mean", "posterior_undefined"} <= set(codes(counts))
    assert counts.to_dict()["posterior"]["trusted"]


def test_the_tree_has_them_in_a_loaded_run_too(counts, tmp_path, monkeypatch):
    monkeypatch.setattr("pmle.runs.save.pictures", lambda state: [])
    drawn = counts.to_datatree().posterior
    assert drawn["none"].to_numpy() == approx(np.exp(-drawn["mu"].to_numpy()))
    assert drawn["sample_"].equals(drawn["mu"])
    exact = stats.poisson.ppf(0.9, drawn["mu"])
    assert (drawn["quantile"].sel(quantile_element="0.9") == exact).all()
    loaded = pmle.load(counts.save(tmp_path / "run"))
    assert loaded.to_datatree().posterior.equals(drawn)
    assert loaded.to_dict() == counts.to_dict()


@pytest.mark.parametrize(
    ("frozen", "has_mean", "has_sd"),
    [
        (stats.expon(), True, True),
        (stats.t(6), True, True),
        (stats.bernoulli(0.005), True, True),
        (stats.cauchy(), False, False),
        (stats.invgamma(0.8), False, False),
        (stats.lognorm(4), False, False),  # it has both, but a few draws decide them
    ],
)
def test_moments_are_given_where_the_tail_allows(frozen, has_mean, has_sd, rng):
    found = marginals_of({"x": frozen.rvs((4, 1000), random_state=rng) * 1.0}, 0.95)["x"]
    assert (found.mean is not None, found.sd is not None) == (has_mean, has_sd)
    assert found.median == approx(frozen.median(), rel=0.2, abs=0.1)


@pytest.mark.parametrize(
    ("name", "varying"),
    [("negative_binomial", "mu"), ("hurdle_gamma", "beta"), ("student_t", "mu")],
)
def test_quantiles_of_many_draws_are_those_found_by_bisection(name, varying, rng, as_in_a_fit):
    x = rng.integers(5, size=80)
    y = rng.negative_binomial(1, 1 / (2 + x))
    state = fit(family(name, **{varying: {"formula": "x"}}), {"y": y, "x": x}).state
    wanted = Derived(quantiles=[0.05, 0.5, 0.99], mean=True)
    quantities = Quantities(state.model, wanted, state.observations.dataset)
    values = state.values * rng.uniform(0.8, 1.1, (3, len(state.values)))
    found = np.column_stack(list(derived_draws(quantities, values).values()))
    assert found == approx(quantities.of(values)[:, -4:], rel=1e-6, abs=0, nan_ok=True)
