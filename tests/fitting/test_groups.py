"""One fit for each group."""

import numpy as np
import pandas as pd
import pytest
from models import column, family, fit
from pytest import approx
from workloads import grouped

import pmle
from pmle.fitting import groups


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


@pytest.mark.parametrize(
    "model",
    [
        family("laplace", mu={"formula": "x + kind"}),
        family("laplace", mu={"formula": "kind"}),  # many coefficients fit equally well
        family("asymmetric_laplace", mu={"formula": "x"}) | {"quantile": [0.1, 0.75]},
        family("poisson", mu={"formula": "x + kind", "offset": "log(time)"}),
        family("normal", mu={"formula": "x + kind"}),
    ],
)
def test_regressions_in_a_batch_are_those_of_each_group_alone(model, rng, monkeypatch):
    site = np.repeat([0, 1, 2], [16, 70, 24])
    frame = pd.DataFrame({"site": site, "x": rng.normal(20 * site), "time": 1 + rng.random(110)})
    frame["kind"] = np.where(site == 2, "b", ["a", "b"] * 55)  # the last site lacks a level
    frame["y"] = rng.negative_binomial(2, 0.2, 110) + 3 * site
    batched, real = {}, groups._batched
    monkeypatch.setattr(groups, "_batched", lambda *given: batched.update(real(*given)) or {})
    alone = fit(model, frame, data={"observed": "y", "group_by": "site"}).groups
    assert {name[0] for name in batched} == set("012" if "quantile" in model else "01")
    for name, outcome in batched.items():
        ours, theirs = outcome.result.to_dict(), alone[name].to_dict()
        for key in ("status", "findings", "model", "intervals"):
            assert ours[key] == theirs[key]
        assert ours["bic"] == approx(theirs["bic"])
        is_free = outcome.covariance.diagonal() > 0
        covariance = outcome.covariance[np.ix_(is_free, is_free)]
        assert covariance == approx(alone[name].vcov.to_numpy(), rel=1e-3, abs=1e-9)
        for label, own in theirs["parameters"].items():
            assert ours["parameters"][label].keys() == own.keys()
            for key in (key for key in own if isinstance(own[key], float)):
                assert ours["parameters"][label][key] == approx(own[key], rel=1e-3, abs=1e-9)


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
