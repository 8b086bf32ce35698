"""A saved run keeps the meaning that its columns had."""

import pandas as pd
import pytest
from models import ROOT
from pytest import approx

import pmle

# Saved by the first release, which took dates and percentages for factors. Without its report.
FACTORS = ROOT / "tests" / "saved_runs" / "dates_as_factors"


def test_the_saved_columns_keep_their_units(rng, tmp_path, cli):
    rows = pd.DataFrame(
        {
            "price": [f"${value:.2f}" for value in rng.normal(50, 5, 20)],
            "rise": [f"{value}%" for value in rng.integers(1, 200, 20)],
            "day": pd.date_range("2024-01-01", periods=20).strftime("%d/%m/%Y"),
        }
    )
    model = {"family": "normal", "parameters": {"mu": {"formula": "rise + day"}}}
    fit = pmle.fit({"model": model}, rows)
    run = fit.save(tmp_path / "run")
    assert "reproduces exactly" in cli("rerun", run)[1]
    again = pmle.fit(run / "config.yaml")
    pd.testing.assert_frame_equal(again.predict(rows[:3]), fit.predict(rows[:3]))
    pd.testing.assert_frame_equal(fit.predict(run / "data.parquet"), fit.predict(rows))


@pytest.mark.parametrize("stored", [False, True])
def test_dates_that_a_released_run_took_for_a_factor_stay_one(stored, tmp_path, cli):
    rows, saved = pd.read_parquet(FACTORS / "data.parquet"), pmle.load(FACTORS)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    dated = rows.assign(day=pd.to_datetime(rows["day"].astype(object)))
    predicted = saved.predict(dated if stored else tmp_path / "rows.csv")
    assert predicted["log_density"].sum() == approx(saved.log_likelihood)
    assert cli("rerun", FACTORS, *([] if stored else ["--data", tmp_path / "rows.csv"]))[0] == 0
