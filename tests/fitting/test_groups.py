"""One fit for each group."""

import pandas as pd
import pytest
from models import column, family, fit
from pytest import approx
from workloads import grouped

import pmle


@pytest.mark.parametrize("name", ["weibull", "normal", "laplace"])
def test_each_group_is_fitted_as_on_its_own(name, rng, tmp_path):
    frame = pd.concat(
        [grouped(rng), pd.DataFrame({"y": [2.0, 2.0], "site": 99})], ignore_index=True
    ).sample(frac=1, random_state=1)
    result = fit(name, frame, data={"group_by": "site"})
    assert result.status == result.groups["99"].status == "no_maximum"
    for site, rows in frame[frame["site"] < 99].groupby("site"):
        alone, own = fit(name, rows["y"]), result.groups[str(site)]
        assert own.findings == alone.findings
        assert own.bic == approx(alone.bic)
        assert column(own, "upper") == approx(column(alone, "upper"), rel=1e-4)
    loaded = pmle.load(result.save(tmp_path / "run"))
    assert loaded.summary().shape == (26, 6)
    assert loaded.predict(frame)["log_density"].sum() == approx(
        sum(g.log_likelihood or 0 for g in result.groups.values())
    )
    assert loaded.simulate(3).shape == (36, 2)
    assert loaded.groups["3"].plot("qq").axes


def test_groups_with_formulas_and_posteriors(rng, tmp_path, cli):
    frame = pd.DataFrame(
        {"y": rng.normal(size=60), "x": rng.normal(size=60), "site": ["a/b", "c"] * 30}
    )
    model = family("normal", mu={"formula": "scale(x)"})
    result = fit(model, frame, data={"group_by": "site"}, posterior={"draws": 20, "tune": 20})
    loaded = pmle.load(result.save(tmp_path / "run"))
    assert loaded.predict(frame)["log_density"].sum() == approx(result.log_likelihood)
    assert loaded.groups["c"].to_datatree().equals(result.groups["c"].to_datatree())
    assert cli("rerun", tmp_path / "run")[0] == 0
    assert cli("rerun", result.groups["c"].save(tmp_path / "c"))[0] == 0
