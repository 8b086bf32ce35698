"""The clustering models' features, several at a time, against all that is done with a fit."""

from functools import cache

import numpy as np
import pandas as pd
import pytensor
import pytest
from models import column, fit, gaussians
from pytensor.compile.mode import Mode
from pytest import approx

import pmle


def drawn(size):
    rng = np.random.default_rng(11)
    x = rng.normal(size=size)
    k = (rng.logistic(size=size) < x).astype(int)
    a, b = rng.normal(size=(2, size)) * (1 + k / 2) + 5 * k
    table = pd.DataFrame({"a": a, "b": b + a / 2, "x": x, "visits": rng.poisson(1 + 5 * k)})
    table["vote"] = np.where(rng.random(size) < 0.25 + k / 2, "yes", "no")
    table["kind"] = pd.Series(np.where(k, "large", "small")).where(rng.random(size) < 0.3)
    wild = rng.random(size) < 0.1
    table.loc[wild, ["a", "b"]] = rng.uniform(-20, 25, (wild.sum(), 2))
    table.loc[wild, "kind"] = None
    for name in ("b", "vote"):
        table[f"{name}_gaps"] = table[name].where(rng.random(size) > 0.1)
    return table.assign(n=rng.integers(1, 3, size), site=np.arange(size) % 2)


TABLE = drawn(240)
BY_X, NOISE, LABELS = {"formula": "x"}, {"noise": True}, {"labels": "kind"}
GAPS = {"observed": ["a", "b_gaps"]}
LATENT = {
    "family": "latent_class",
    "components": 2,
    "columns": {"visits": "poisson", "a": "normal"},
}
MODELS = {
    "everything": (gaussians(2, "VEV", w=BY_X) | NOISE, GAPS | LABELS),
    "known priors": (gaussians(2, "EVI", w={"fixed": [0.45, 0.45, 0.1]}) | NOISE, GAPS),
    "latent": (
        LATENT | NOISE | {"parameters": {"w": BY_X}},
        {"observed": ["vote_gaps", "visits", "a"], **LABELS},
    ),
}
every_model = pytest.mark.parametrize("name", MODELS)
WALD = {"intervals": "wald"}


def fitted(name, table=TABLE, data=None, **sections):
    model, own = MODELS[name]
    return fit(model, table, data=own | (data or {}), **{"uncertainty": WALD, **sections})


plain = cache(fitted)


@every_model
def test_weights_are_repeated_rows_in_any_order(name):
    weighted = fitted(name, data={"weights": "n"})
    repeated = fitted(name, TABLE.loc[TABLE.index.repeat(TABLE.n)[::-1]])
    assert weighted.status == "converged"
    assert column(weighted, "se") == approx(column(repeated, "se"), rel=1e-3, nan_ok=True)
    assert weighted.log_likelihood == approx(repeated.log_likelihood)


@every_model
def test_a_group_is_a_fit_of_its_rows(name):
    group = fitted(name, data={"group_by": "site"}).groups["1"]
    assert group.log_likelihood == approx(fitted(name, TABLE[TABLE.site == 1]).log_likelihood)


@every_model
def test_streaming(name, tmp_path, small_parts):
    table = drawn(21_000)
    table.to_parquet(tmp_path / "t.parquet", row_group_size=9000)
    streamed = fitted(name, tmp_path / "t.parquet", {"stream": True})
    scored = streamed.assignments()["log_density"]
    assert streamed.status == "converged" and scored.sum() == approx(streamed.log_likelihood)


@every_model
@pytest.mark.parametrize("method", ["profile", "bootstrap", "sandwich"])
def test_every_interval_method(name, method):
    result = fitted(name, uncertainty={"intervals": method, "resamples": 59})
    se = column(plain(name), "se")
    widths = (column(result, "upper") - column(result, "lower"))[se > 0] / (3.92 * se[se > 0])
    assert ((widths > 0.4) & (widths < 2.5)).all()


@every_model
def test_the_posterior_and_a_saved_run(name, tmp_path):
    result = fitted(name, posterior={"draws": 60, "tune": 60, "chains": 2})
    for label, own in result.to_dict()["posterior"]["parameters"].items():
        assert abs(own["median"] - result.parameters[label]["estimate"]) < 1.5 * own["sd"], label
    loaded = pmle.load(result.save(tmp_path / "run"))
    assert loaded.to_dict() == result.to_dict()
    assert loaded.to_datatree().equals(result.to_datatree())
    assert loaded.assignments()["log_density"].sum() == approx(result.log_likelihood)
    assert loaded.predict(TABLE.drop(columns="kind")).equals(result.predict(TABLE))
    assert loaded.simulate(30).equals(result.simulate(30))
    assert not loaded.impute(TABLE)[MODELS[name][1]["observed"]].isna().any(axis=None)


@every_model
def test_the_pymc_model_peaks_at_the_estimate(name):
    model, data = MODELS[name]
    built = pmle.build_model({"model": model, "data": data}, TABLE)
    with pytensor.config.change_flags(cxx="", mode=Mode("py", "fast_compile")):
        logp, point = built.compile_logp(jacobian=False), built.initial_point()
    assert logp(point) == approx(plain(name).log_likelihood, abs=1e-3)
    for side in (-0.1, 0.1):
        assert logp({key: value + side for key, value in point.items()}) < logp(point)


def test_a_wider_form_with_a_formula_is_tested_against_the_narrower():
    fits = {
        "noise": fit(gaussians(2, "EVI") | NOISE, TABLE, data=GAPS | LABELS, uncertainty=WALD),
        "and x": fit(
            gaussians(2, "VVI", w=BY_X) | NOISE, TABLE, data=GAPS | LABELS, uncertainty=WALD
        ),
    }
    best = pmle.compare(fits).iloc[0]
    assert best["lr_method"] == "chi_square" and best["lr_p_value"] < 1e-4
