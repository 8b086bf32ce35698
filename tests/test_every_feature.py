"""Every kind of model against every thing that can be done with a fit."""

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, every_kind, fitted
from matplotlib import pyplot
from models import column, fit
from pytest import approx

import pmle
from pmle.backend import check, kernels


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
        if mle["se"] is not None:
            assert abs(own["median"] - mle["estimate"]) < 1.5 * max(mle["se"], own["sd"])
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
    drawn = result.simulate(30_001).drop(columns="class", errors="ignore")
    again = fit(model, drawn, data=data)
    assert (np.abs(column(again) - column(result)) < 4.5 * column(again, "se")).all()


@every_kind
def test_a_second_fit_builds_no_graph(kind):
    caches = (kernels.density, kernels.interval, check._likelihood)
    model, table, data = KINDS[kind]
    fit(model, table, data=data)
    before = [cache.cache_info().misses for cache in caches]
    fit(model, pd.concat([pd.DataFrame(table)] * 2), data=data)
    assert [cache.cache_info().misses for cache in caches] == before
