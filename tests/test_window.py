"""Mixtures seen through a window."""

import json

import numpy as np
import pytensor
import pytest
from models import codes, drop_checksums, family, fit, mixture, numeric_hessian
from pytensor.compile.mode import Mode
from pytest import approx
from scipy import optimize, special, stats

import pmle

RNG = np.random.default_rng(0)
WIDTH = 60
PEAK = RNG.normal(25, 2, 60)
FALLING = np.r_[stats.truncexpon(WIDTH / 30, scale=30).rvs(200, RNG), PEAK]
RISING = WIDTH * RNG.random(200) ** 0.85  # no exponential fits it better than a flat line
FLAT = np.r_[RISING, PEAK]


def windowed(lower, **parameters):
    window = {"lower": lower, "upper": lower + WIDTH}
    return mixture("normal", "exponential", **parameters) | {"truncated": window}


def peak_fit(y, lower, **sections):
    return fit(windowed(lower), {"y": y + lower}, **sections)


def numbers(result, label):
    return [result.parameters[label][key] for key in ("estimate", "se", "lower", "upper")]


def peak_share(w, mu, sigma, lam, lower, upper):
    peak = w * (stats.norm.cdf(upper, mu, sigma) - stats.norm.cdf(lower, mu, sigma))
    return peak / (peak + (1 - w) * (np.exp(-lam * lower) - np.exp(-lam * upper)))


def by_weights(point, y=FALLING + 100, lower=100, upper=160):
    """The negative log-likelihood in the population's own terms."""
    w, mu, sigma, lam = special.expit(point[0]), point[1], *np.exp(point[2:])
    peak, background = stats.norm(mu, sigma), stats.expon(scale=1 / lam)
    kept = w * np.diff(peak.cdf([lower, upper])) + (1 - w) * np.diff(background.cdf([lower, upper]))
    return -np.log((w * peak.pdf(y) + (1 - w) * background.pdf(y)) / kept).sum()


@pytest.fixture(scope="module")
def near():
    return peak_fit(FALLING, 100)


@pytest.fixture(scope="module")
def flat():
    return peak_fit(FLAT, 1e6, uncertainty={"intervals": "profile"})


def test_w_is_the_weight_in_the_population_with_its_error():
    best = optimize.minimize(by_weights, [-4, 125, 0.7, -3.4], method="Nelder-Mead", tol=1e-9)
    w = special.expit(best.x[0])
    se = np.sqrt(np.linalg.inv(numeric_hessian(by_weights, best.x, np.full(4, 1e-3)))[0, 0])
    result = peak_fit(FALLING, 100, uncertainty={"intervals": "wald"})
    ends = special.expit(best.x[0] + np.array([-1, 1]) * stats.norm.ppf(0.975) * se)
    assert result.log_likelihood == approx(-best.fun)
    assert numbers(result, "w[0]") == approx([w, se * w * (1 - w), *ends], rel=1e-3)
    share = peak_share(w, best.x[1], *np.exp(best.x[2:]), 100, 160)
    assert result.parameters["share[0]"]["estimate"] == approx(share, rel=1e-4)
    assert list(result.parameters)[:3] == ["w[0]", "share[0]", "mu[0]"]
    assert result.to_dict()["n_parameters"] == 4


def test_the_profile_of_w_falls_by_the_critical_value():
    result = peak_fit(FALLING, 100, uncertainty={"intervals": "profile"})
    logit = special.logit(result.parameters["w[0]"]["upper"])
    best = optimize.minimize(lambda rest: by_weights(np.r_[logit, rest]), [125, 0.7, -3.4])
    assert 2 * (result.log_likelihood + best.fun) == approx(stats.chi2.ppf(0.95, 1), abs=0.01)


@pytest.mark.parametrize("lower", [0, 2000, 1e6])
def test_moving_the_window_changes_nothing(near, lower):
    moved = peak_fit(FALLING, lower)
    assert moved.status == "converged"
    assert moved.log_likelihood == approx(near.log_likelihood, abs=1e-6)
    for label in ("share[0]", "sigma[0]", "lam[1]"):
        assert numbers(moved, label) == approx(numbers(near, label), rel=1e-3)
    assert (moved.parameters["w[0]"]["estimate"] is None) == (lower == 1e6)
    assert ("no_weights" in codes(moved)) == (lower == 1e6)


def flat_density(result, y):
    share, mu, sigma = (numbers(result, label)[0] for label in ("share[0]", "mu[0]", "sigma[0]"))
    return share * stats.norm.pdf(y, mu, sigma) + (1 - share) / WIDTH


def test_a_flat_background_is_a_usable_edge(flat):
    assert flat.status == "boundary"
    assert flat.log_likelihood == approx(np.log(flat_density(flat, FLAT + 1e6)).sum())
    estimate, se, lower, upper = numbers(flat, "lam[1]")
    assert (estimate, se, lower) == (0, None, 0)
    assert 0 < upper < 1 / WIDTH
    assert numbers(flat, "w[0]") == [None] * 4


def test_a_saved_flat_fit_predicts_and_simulates(flat, tmp_path):
    loaded, y = pmle.load(flat.save(tmp_path / "run")), 1e6 + np.array([1.0, 25, 59])
    assert loaded.predict({"y": y})["log_density"].tolist() == approx(np.log(flat_density(flat, y)))
    grid = 1e6 + np.linspace(0, WIDTH, 6001)
    below = np.cumsum(flat_density(flat, grid)) * WIDTH / 6000
    drawn = loaded.simulate(3000)["y"]
    assert stats.kstest(drawn, lambda y: np.interp(y, grid, below)).pvalue > 0.01


@pytest.mark.parametrize("window", [{"upper": WIDTH}, {"lower": 1e6, "upper": 1e6 + WIDTH}])
def test_a_lone_exponential_can_be_flat(window):
    result = fit(family("exponential", window), {"y": RISING + window.get("lower", 0)})
    assert (result.status, result.parameters["lam"]["estimate"]) == ("boundary", 0)
    assert result.log_likelihood == approx(-len(RISING) * np.log(WIDTH))


def test_held_weights_still_give_shares_averaged_over_the_rows():
    upper = np.where((FALLING > 40) | (np.arange(len(FALLING)) % 2), 60.0, 40.0)
    model = windowed(0, w={"fixed": [0.2, 0.8]}) | {"truncated": {"upper": "top"}}
    result = fit(model, {"y": FALLING, "top": upper}, data={"observed": "y"})
    own = (numbers(result, label)[0] for label in ("w[0]", "mu[0]", "sigma[0]", "lam[1]"))
    share, se, *_ = numbers(result, "share[0]")
    assert share == approx(peak_share(*own, 0, upper).mean())
    assert se > 0


@pytest.mark.parametrize(("y", "lower"), [(FALLING, 1e6), (FLAT, 0)], ids=["far", "flat"])
def test_weights_out_of_range_are_named_with_advice_that_works(y, lower):
    def with_formula(background, lower):
        peak = {"family": "normal", "parameters": {"mu": {"formula": "x"}}}
        model = windowed(lower) | {"components": [peak, background]}
        return fit(model, {"y": y + lower, "x": np.arange(len(y)) % 2}, data={"observed": "y"})

    background = {"family": "exponential"}
    assert codes(with_formula(background, lower)) == ["weights_out_of_range"]
    if y is FLAT:
        ends = {"lower": {"fixed": 0}, "upper": {"fixed": WIDTH}}
        background = {"family": "uniform", "parameters": ends}
    assert with_formula(background, 0).status == "converged"


def test_a_row_on_a_limit_is_no_misfit():
    assert "misfit" not in codes(peak_fit(np.r_[FALLING, 0, WIDTH], 100))


def test_the_posterior_gives_w_beside_the_shares():
    result = peak_fit(FALLING, 100, posterior={"draws": 50, "tune": 50, "chains": 2})
    sampled = result.to_datatree()["posterior"]
    mean = result.to_dict()["posterior"]["parameters"]["w[0]"]["mean"]
    assert mean == approx(sampled["w"][..., 0].mean().item())
    draws = sampled.isel(chain=0).dataset
    w, share, mu = (draws[name][:, 0].values for name in ("w", "share", "mu"))
    sigma, lam = draws["sigma"].values.ravel(), draws["lam"].values.ravel()
    assert share == approx(peak_share(w, mu, sigma, lam, 100, 160))


def test_a_run_saved_with_weights_alone_opens(near, tmp_path, monkeypatch):
    monkeypatch.setattr("pmle.runs.save.pictures", lambda state: [])  # they only take time
    file = near.save(tmp_path / "run") / "result.json"
    saved = json.loads(file.read_text())
    del saved["parameters"]["share[0]"], saved["parameters"]["share[1]"]
    file.write_text(json.dumps(saved))
    drop_checksums(file.parent)
    rows = {"y": [101.0, 125.0]}
    assert pmle.load(file.parent).predict(rows).to_numpy(float) == approx(
        near.predict(rows).to_numpy(float)
    )


@pytest.mark.filterwarnings("ignore")
def test_the_pymc_model_has_free_shares_and_gives_w(near):
    with pytensor.config.change_flags(cxx="", mode=Mode("py", "fast_compile")):
        built = pmle.build_model({"model": windowed(100)}, {"y": FALLING + 100})
        outputs = [*built.replace_rvs_by_values([built["w"]]), built.logp(jacobian=False)]
        w, logp = built.compile_fn(outputs, inputs=built.value_vars)(built.initial_point())
    assert built["share"] in built.free_RVs
    assert w[0] == approx(near.parameters["w[0]"]["estimate"])
    assert logp == approx(near.log_likelihood)
