"""LOO differences against `az.compare`."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from models import family, fit
from pytest import approx

import pmle
from pmle.postestimation import datatree, loo

RNG = np.random.default_rng(4)
X = RNG.integers(4, size=120)
TABLE = pd.DataFrame({"y": RNG.poisson(np.exp(0.25 * X)), "x": X})
POSTERIOR = {"tune": 100, "draws": 500, "chains": 2}
SLOPE = family("poisson", mu={"formula": "x"})


@pytest.fixture(scope="module")
def fits():
    models = {"level": "poisson", "slope": SLOPE}
    data = {"observed": "y"}
    return {name: fit(own, TABLE, data=data, posterior=POSTERIOR) for name, own in models.items()}


@pytest.fixture(scope="module")
def theirs(fits):
    trees = {name: own.to_datatree() for name, own in fits.items()}
    return az.compare(trees, round_to="none").loc["level"]


def test_the_difference_and_its_error(fits, theirs):
    ours = pmle.compare(fits)
    assert ours.loc["level", "elpd_diff"] == approx(-abs(theirs["elpd_diff"]), abs=0.02)
    assert ours.loc["level", "elpd_diff_se"] == approx(theirs["dse"], rel=0.002)
    assert ours.loc["slope", "elpd_diff"] == ours.loc["slope", "elpd_diff_se"] == 0


def test_tallied_rows_in_another_order_are_paired(fits, theirs):
    tally = TABLE.value_counts().rename("n").reset_index()
    slope = fit(SLOPE, tally, data={"observed": "y", "weights": "n"}, posterior=POSTERIOR)
    ours = pmle.compare({"level": fits["level"], "slope": slope})
    assert ours.loc["level", "elpd_diff_se"] == approx(theirs["dse"], rel=0.02)


def test_a_sample_of_rows_gives_the_same_error(fits, theirs, monkeypatch):
    monkeypatch.setattr(loo, "LOO_ROWS", 30)
    assert pmle.compare(fits).loc["level", "elpd_diff_se"] == approx(theirs["dse"], rel=0.03)


def test_draws_that_cannot_be_trusted_have_no_loo(fits):
    short = fit("poisson", TABLE["y"], posterior={"tune": 20, "draws": 20})
    assert np.isnan(pmle.compare(fits | {"short": short}).loc["short", "elpd_loo"])


def test_saved_runs_by_arviz_and_by_the_command(fits, theirs, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(datatree, "_SMALL", 1000)
    monkeypatch.setattr("pmle.runs.save.pictures", lambda state: [])
    runs = [own.save(tmp_path / name) for name, own in fits.items()]
    opened = az.from_netcdf(runs[0] / "posterior.nc")
    assert "posterior_predictive" not in opened
    assert az.loo(opened).elpd == approx(theirs["elpd"], abs=0.01)
    assert f"{theirs['dse']:.2f}" in cli("compare", *runs)[1]
