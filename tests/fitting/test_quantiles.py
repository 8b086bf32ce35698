"""`model.quantile`. The numbers are those of rq in R's quantreg 5.94, on Engel's data."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pmle
from pmle.runs import save

ENGEL = pd.read_csv(Path(__file__).parents[2] / "configs/data/engel.csv")
BY_RQ = {"0.1": (110.141574, 0.4017658), "0.9": (67.350872, 0.6862995)}


def config(quantile, **data):
    model = {"family": "asymmetric_laplace", "parameters": {"mu": {"formula": "income"}}}
    return {"data": {"observed": "foodexp", **data}, "model": model | {"quantile": quantile}}


def line(fit):
    return fit.estimates["mu[Intercept]"], fit.estimates["mu[income]"]


@pytest.fixture(scope="module")
def deciles():
    return pmle.fit(config([0.1, 0.9]), ENGEL)


def test_a_list_gives_a_group_for_each_and_no_total(deciles):
    assert list(deciles.groups) == list(BY_RQ)
    for name, fit in deciles.groups.items():
        assert line(fit) == approx(BY_RQ[name], rel=1e-6)
        assert f"mu is the {name} quantile of foodexp." in repr(fit)
    assert deciles.log_likelihood is deciles.bic is None
    assert deciles.simulate(5)["quantile"].tolist() == ["0.1"] * 5 + ["0.9"] * 5
    with pytest.raises(pmle.PmleError, match="no one likelihood"):
        pmle.compare(deciles, deciles.groups["0.1"])


def test_a_saved_list_predicts_each_quantile_and_reruns(deciles, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(save, "pictures", lambda state: [])
    loaded = pmle.load(deciles.save(tmp_path / "run"))
    for fit in (deciles, loaded, pickle.loads(pickle.dumps(loaded))):
        predicted = fit.predict({"income": [500, None]})
        for name, (intercept, slope) in BY_RQ.items():
            want = [intercept + 500 * slope, np.nan]
            assert predicted[f"quantile[{name}]"].tolist() == approx(want, rel=1e-6, nan_ok=True)
        assert "mean" not in predicted and "quantile_lower[0.9]" in predicted
    with pytest.raises(pmle.PmleError, match="its own levels"):
        loaded.predict({"income": [500]}, above=[100])
    assert cli("rerun", tmp_path / "run")[0] == 0
    one = pmle.load(loaded.groups["0.9"].save(tmp_path / "one"))
    assert one.config.model.quantile == 0.9 and one.vcov.equals(deciles.groups["0.9"].vcov)


def test_a_list_is_crossed_with_the_groups_of_the_data():
    doubled = ENGEL.assign(foodexp=2 * ENGEL.foodexp, town="b, c")
    fit = pmle.fit(
        config([0.1, 0.9], group_by="town"), pd.concat([ENGEL.assign(town="a"), doubled])
    )
    assert list(fit.groups) == ["a, 0.1", "a, 0.9", "b, c, 0.1", "b, c, 0.9"]
    predicted = fit.predict({"town": ["b, c", "a"], "income": [0, 0]})
    assert predicted["quantile[0.9]"].tolist() == approx([2 * 67.350872, 67.350872])
    with pytest.raises(pmle.PmleError, match="no group 'z'"):
        fit.predict({"town": ["z"], "income": [0]})


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"family": "laplace", "quantile": 0.9}, "for the family asymmetric_laplace"),
        (
            {
                "family": "asymmetric_laplace",
                "quantile": 0.9,
                "parameters": {"kappa": {"fixed": 3}},
            },
            "sets kappa",
        ),
        ([{"family": "asymmetric_laplace", "quantile": [0.1, 0.9]}], "has one quantile"),
        ({"family": "asymmetric_laplace", "quantile": 90}, "model.quantile"),
    ],
)
def test_a_conflict_is_refused(model, words):
    with pytest.raises(pmle.PmleError, match=words):
        pmle.fit({"model": model}, [1.0, 2.0, 4.0])
