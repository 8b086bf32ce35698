"""Every kind of model against every thing that can be done with a fit."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from matplotlib import pyplot
from models import FAITHFUL, column, family, fit, gaussians, mixture
from pytensor.compile.mode import Mode
from pytest import approx
from twins import declared, drawn

import pmle
from pmle.backend import check, kernels
from pmle.families import FAMILIES

RNG = np.random.default_rng(7)
X, Z = RNG.normal(size=(2, 120))
TWO = Z + 5 * (np.arange(120) % 3 == 0)
LIFE = 2 * RNG.weibull(1.5, 120)
LINE = family("normal", mu={"formula": "x"})
KINDS = {
    "weighted counts": (
        "poisson",
        {"y": [0, 1, 2, 3, 5], "n": [30, 40, 20, 8, 2]},
        {"weights": "n"},
    ),
    "kink": ("laplace", {"y": Z[:119]}, {}),
    "edge": ("negative_binomial", {"y": RNG.binomial(8, 0.5, 120)}, {}),
    "bound": (family("normal", sigma={"bounds": [2, 9]}), {"y": Z}, {}),
    "rates": (
        family("poisson", mu={"formula": "x + arm", "offset": "log(t)"}),
        {
            "y": RNG.poisson(LIFE * np.exp(X / 2)),
            "x": X,
            "arm": np.where(Z > 0, "a", "b"),
            "t": LIFE,
        },
        {},
    ),
    "median regression": (family("laplace", mu={"formula": "x"}), {"y": X + Z, "x": X}, {}),
    "censored": (
        family("gamma", beta={"formula": "x"}),
        {"y": np.minimum(LIFE, 3), "seen": LIFE < 3, "x": X},
        {"event": "seen"},
    ),
    "intervals": (
        "log_normal",
        {"a": np.floor(LIFE), "b": np.where(LIFE < 3, np.ceil(LIFE), np.nan)},
        {"observed": {"lower": "a", "upper": "b"}},
    ),
    "truncated": (family("normal", truncated={"lower": -1}), {"y": Z[Z > -1]}, {}),
    "one column": (gaussians(2, "tied", w={"fixed": [1 / 3, 2 / 3]}), {"y": TWO}, {}),
    "full": (
        gaussians(2),
        {"a": FAITHFUL[:90, 0], "b": FAITHFUL[:90, 1]},
        {"observed": ["a", "b"]},
    ),
    "spherical": (gaussians(2, "spherical"), {"a": TWO, "b": X}, {"observed": ["a", "b"]}),
    "unlike parts": (mixture("logistic", "normal"), {"y": TWO}, {}),
    "censored mixture": (
        gaussians(2, "tied"),
        {"y": np.minimum(TWO, 5.5), "seen": TWO < 5.5},
        {"event": "seen"},
    ),
    "mixed lines": (mixture(LINE, LINE), {"y": 2 * TWO + X, "x": X}, {}),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def fitted(kind, **sections):
    model, table, data = KINDS[kind]
    return fit(model, table, data=data, **sections)


@pytest.fixture
def uncompiled():
    with pytensor.config.change_flags(cxx="", mode=Mode("py", "fast_compile")):
        yield


def assert_find_map_agrees(model, table, data, slack=0.02):
    model = family(model) if isinstance(model, str) else model
    result, built = (
        fit(model, table, data=data),
        pmle.build_model({"model": model, "data": data}, table),
    )
    (start,) = built.initial_point().values()
    assert built.compile_logp(jacobian=False)(built.initial_point()) == approx(
        result.log_likelihood, abs=1e-3
    )
    if result.status == "converged":
        away = {"z": np.resize([1.0, -1.0], len(start)) * 1.5 / np.sqrt(len(start))}
        found = pm.find_MAP(model=built, initvals=away, progressbar=False, jitter=False)
        for label, own in result.parameters.items():
            name = label.partition("[")[0]
            if own["se"]:
                assert np.abs(found[name] - own["estimate"]).min() < slack * own["se"], label


@pytest.mark.filterwarnings("ignore")
@every_kind
def test_find_map_on_each_kind(kind, uncompiled):
    assert_find_map_agrees(
        *KINDS[kind], slack=0.2 if kind in ("kink", "median regression") else 0.02
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FAMILIES)
def test_find_map_on_each_family(name, rng, uncompiled):
    assert_find_map_agrees(
        declared(name), drawn(name, rng, 301), {}, slack=0.5 if FAMILIES[name].kink else 0.02
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["weighted counts", "full", "truncated"])
def test_pymcs_own_tools_work_on_the_model(kind, uncompiled):
    model, table, data = KINDS[kind]
    built = pmle.build_model(
        {"model": family(model) if isinstance(model, str) else model, "data": data}, table
    )
    start = built.initial_point()
    point = pm.find_MAP(model=built, progressbar=False, jitter=False, return_inferencedata=True)
    assert "y" in pm.compute_log_likelihood(point, model=built, progressbar=False).log_likelihood
    assert (
        "y"
        in pm.sample_posterior_predictive(
            point, model=built, progressbar=False
        ).posterior_predictive
    )
    assert built.copy().compile_logp()(start) == approx(built.compile_logp()(start))
    moved = pm.do(built, {"mu": point.posterior["mu"].to_numpy()[0, 0] + 1})
    assert moved.compile_logp()(start) < built.compile_logp()(start) - 5


def test_the_models_prior_is_flat_on_the_named_parameter(uncompiled):
    built = pmle.build_model({"model": {"family": "poisson"}}, [1, 0, 2, 1])
    both = built.compile_fn([built.logp(), *built.replace_rvs_by_values([built["mu"]])])
    logp, mu = np.array([both({"z_whitened__": [z]}) for z in np.linspace(-8, 6, 200)]).T
    assert np.average(mu, weights=np.exp(logp)) == approx(5 / 4, rel=1e-3)


@every_kind
def test_intervals_of_every_method(kind):
    wald = column(fitted(kind), "se")
    for method in ("profile", "bootstrap", "sandwich"):
        options = {
            "intervals": method,
            "resamples": 99,
            "derived": {"mean": True, "quantiles": [0.9]},
        }
        result = fitted(kind, uncertainty=options)
        width = (column(result, "upper") - column(result, "lower"))[wald > 0] / (
            3.92 * wald[wald > 0]
        )
        assert ((width > 0.45) & (width < 2)).all(), method
        for own in result.to_dict()["derived"].values():
            assert own["lower"] <= own["estimate"] <= own["upper"], method


@every_kind
def test_goodness(kind):
    if kind == "intervals":
        with pytest.raises(pmle.PmleError, match="interval censoring cannot be simulated"):
            fitted(kind, goodness={})
        return
    tests = fitted(kind, goodness={"simulations": 39}).to_dict()["goodness"]
    assert tests
    assert all(0 < own["p_value"] <= 1 for own in tests.values())


@every_kind
def test_posterior_plots_saving_and_prediction(kind, tmp_path):
    result = fitted(kind, posterior={"draws": 60, "tune": 60, "chains": 2})
    for label, own in result.to_dict()["posterior"]["parameters"].items():
        mle = result.parameters[label]
        assert mle["se"] is None or abs(own["median"] - mle["estimate"]) < 1.5 * mle["se"]
    loaded = pmle.load(result.save(tmp_path / "run"))
    assert loaded.to_dict() == result.to_dict()
    assert {file.stem for file in (tmp_path / "run" / "figures").iterdir()} == set(
        loaded.plot_kinds()
    )
    assert loaded.to_datatree().equals(result.to_datatree())
    assert len(loaded.plot().axes) >= 3
    pyplot.close("all")
    table = pd.DataFrame(KINDS[kind][1])
    weights = table.get("n", np.ones(len(table)))
    assert loaded.predict(table)["log_density"] @ weights == approx(result.log_likelihood)
    assert loaded.simulate(50).equals(result.simulate(50))
    assert not loaded.simulate(50, seed=1).equals(result.simulate(50))
    assert max(map(len, str(result).splitlines())) <= 80


@pytest.mark.parametrize("kind", ["kink", "truncated", "full", "unlike parts", "median regression"])
def test_simulated_rows_give_the_estimates_back(kind):
    result, (model, _, data) = fitted(kind), KINDS[kind]
    again = fit(model, result.simulate(30_001), data=data)
    assert (np.abs(column(again) - column(result)) < 4.5 * column(again, "se")).all()


@every_kind
def test_a_second_fit_builds_no_graph(kind):
    caches = (kernels.density, kernels.interval, check._univariate, check._multivariate)
    model, table, data = KINDS[kind]
    fit(model, table, data=data)
    before = [cache.cache_info().misses for cache in caches]
    fit(model, pd.concat([pd.DataFrame(table)] * 2), data=data)
    assert [cache.cache_info().misses for cache in caches] == before
