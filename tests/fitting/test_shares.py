"""Weights that are shares give the estimates of the counts behind them, and nothing more."""

import numpy as np
import pandas as pd
import pytest
from models import codes, column, family, fit, gaussians
from pytest import approx
from scipy import stats

import pmle

Y = np.arange(10.0, 40.0)
COUNTS = np.round(300 * stats.norm.pdf(Y, 20, 2) + 200 * stats.norm.pdf(Y, 29, 3))
DATA = {"observed": "y", "weights": "n"}


def scaled(total):
    return {"y": Y, "n": COUNTS / COUNTS.sum() * total}


@pytest.mark.parametrize("total", [1, 0.9, 100])
@pytest.mark.parametrize("model", [family("laplace"), gaussians(2)])
def test_shares_give_estimates_alone(model, total):
    counted = fit(model, {"y": Y, "n": COUNTS}, data=DATA)
    asked = {"uncertainty": {"intervals": "bootstrap"}, "goodness": {}, "posterior": {}}
    result = fit(model, scaled(total), data=DATA, **asked)
    assert column(result) == approx(column(counted), rel=1e-6)
    assert result.log_likelihood == approx(counted.log_likelihood * total / COUNTS.sum())
    assert result.summary()[["se", "lower", "upper"]].isna().all(axis=None)
    assert (result.aic, result.bic) == (None, None)
    assert not {"goodness", "posterior"} & set(result.to_dict())
    assert "weights_are_shares" in codes(result)
    assert [kind for kind in result.plot_kinds() if kind != "uncertainty"] == ["density", "cdf"]


@pytest.mark.parametrize(
    ("weights", "are_shares"),
    [
        ([0.33, 0.33, 0.33], True),
        ([33.3, 33.3, 33.3], True),
        ([30, 30, 40], False),
        ([0.5, 1.5, 2.5], False),
        ([0.5, 1.5] * 50, False),
    ],
)
def test_which_weights_are_shares(weights, are_shares):
    result = fit("normal", {"y": np.arange(len(weights)), "n": weights}, data=DATA)
    assert (result.bic is None) == are_shares


@pytest.mark.parametrize("totals", [(1, 1), (0.3, 0.7), (30, 70), (100, 100)])
def test_shares_of_the_table_or_of_each_group(totals):
    table = pd.concat(pd.DataFrame(scaled(total)).assign(g=g) for g, total in zip("ab", totals))
    result = fit("normal", table, data=DATA | {"group_by": "g"})
    assert result.summary()["se"].isna().all() and result.bic is None
    assert result.groups["b"].estimates["mu"] == approx(np.average(Y, weights=COUNTS))
    assert result.log_likelihood == approx(result.predict(table)["log_density"] @ table["n"])
    assert list(codes(result)) == ["weights_are_shares"]


def test_shares_place_knots_as_their_counts_do():
    model, extra = family("normal", mu={"formula": "bs(x, df=5)"}), {"x": np.sqrt(Y) + Y % 3}
    counted = fit(model, {"y": Y, "n": COUNTS} | extra, data=DATA)
    assert column(fit(model, scaled(1) | extra, data=DATA)) == approx(column(counted))


def test_streamed_shares(rng, tmp_path):
    y, weights = rng.normal(size=25_000), rng.dirichlet(np.ones(25_000))
    pd.DataFrame({"y": y, "n": weights}).to_parquet(tmp_path / "t.parquet")
    result = fit("normal", tmp_path / "t.parquet", data=DATA | {"stream": True})
    assert result.estimates["mu"] == approx(weights @ y) and result.bic is None


def test_what_needs_a_sample_size_is_refused():
    best = fit([family("normal"), family("gamma")], scaled(1), data=DATA)
    heights = [candidate["log_likelihood"] for candidate in best.to_dict()["candidates"]]
    assert best.log_likelihood == heights[0] > heights[1]
    for attempt in (
        lambda: fit(gaussians([1, 2]), scaled(1), data=DATA),
        lambda: pmle.compare(best, best),
        lambda: pmle.build_model({"model": family("normal"), "data": DATA}, scaled(1), priors=True),
        best.to_datatree,
        best.simulate,
    ):
        with pytest.raises(pmle.PmleError, match="are shares"):
            attempt()
