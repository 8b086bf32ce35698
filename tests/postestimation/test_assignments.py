"""Labelled rows: assignments, ids, the classes of draws, and the estimates as arrays."""

import numpy as np
import pandas as pd
import pytest
from models import FAITHFUL, fit, gaussians
from pytest import approx
from scipy.stats import multivariate_normal

import pmle
from pmle.io import files
from pmle.runs import save

COLUMNS = ["eruptions", "waiting"]


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(save, "pictures", lambda state: [])


@pytest.fixture(scope="module")
def frame():
    """Shuffled, with one row that is left out and one without an id."""
    table = pd.DataFrame(FAITHFUL, columns=COLUMNS).assign(code=[f"{i:03}" for i in range(272)])
    table.loc[5, COLUMNS] = np.nan
    table.loc[7, "code"], table.loc[8, "code"] = None, "=1+1"
    return table.sample(frac=1, random_state=0)


def two_classes(table, **data):
    return fit(gaussians(2), table, data={"observed": COLUMNS, **data})


@pytest.fixture(scope="module")
def geyser(frame):
    return two_classes(frame, id="code")


def test_assignments_are_bayes_rule_on_the_arrays(geyser, frame):
    arrays, rows = geyser.to_xarray(), frame.drop(5)
    parts = zip(arrays["w"].values, arrays["mu"].values, arrays["cov"].values)
    joint = np.array([w * multivariate_normal(mu, cov).pdf(rows[COLUMNS]) for w, mu, cov in parts])
    probabilities, assigned = joint / joint.sum(0), geyser.assignments()
    names = ["code", "class", "probability[0]", "probability[1]", "uncertainty", "log_density"]
    assert list(assigned.columns) == names
    assert assigned.index.equals(rows.index)
    assert assigned["code"].fillna("").tolist() == rows["code"].fillna("").tolist()
    assert assigned["class"].tolist() == joint.argmax(0).tolist()
    assert assigned["probability[1]"].to_numpy() == approx(probabilities[1])
    assert assigned["uncertainty"].to_numpy() == approx(probabilities.min(0))
    assert assigned["log_density"].to_numpy() == approx(np.log(joint.sum(0)))
    sizes = [own["assigned"] for own in geyser.to_dict()["classes"]]
    assert sizes == np.bincount(joint.argmax(0)).tolist()


def test_a_run_keeps_the_assignments_and_their_index(geyser, tmp_path, cli):
    run = geyser.save(tmp_path / "run")
    pd.testing.assert_frame_equal(pmle.load(run).assignments(), geyser.assignments())
    written = pd.read_csv(run / "assignments.csv", dtype={"code": str})
    assert {"001", "'=1+1"} < set(written["code"])
    assert written["log_density"].sum() == approx(geyser.log_likelihood)
    assert cli("rerun", run)[0] == 0


@pytest.mark.parametrize("stream", [False, True])
def test_rows_of_a_file_are_counted_from_0(frame, tmp_path, monkeypatch, stream):
    monkeypatch.setattr(files, "_PART_BYTES", 1500)
    frame.to_csv(tmp_path / "t.csv", index=False)
    result = two_classes(tmp_path / "t.csv", stream=stream)
    expected = result.predict(pd.read_csv(tmp_path / "t.csv")).dropna()
    written = pd.read_csv(result.save(tmp_path / "run") / "assignments.csv", index_col="row")
    assert written.index.tolist() == expected.index.tolist()
    assert written["log_density"].tolist() == approx(expected["log_density"].tolist())


@pytest.mark.parametrize(
    "cells, ids",
    [
        (["7", "9007199254740993", "-99"], [7, 9007199254740993, -99]),
        (["007", "7", "NA"], ["007", "7", "NA"]),
    ],
)
def test_an_id_is_kept_as_it_was_written(cells, ids, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("who,y\n" + "".join(f"{cell},{y}\n" for cell, y in zip(cells, (1, 2, 4))))
    result = fit("normal", path, data={"id": "who", "missing": ["-99", "NA"]})
    assert result.predict(path)["who"].tolist() == ids
    path.write_text("y\n3\n")
    assert result.predict(path).columns[0] == "log_density"


def test_predict_carries_the_id_of_a_row_that_it_cannot_score(geyser, frame):
    predicted = geyser.predict(frame)
    assert predicted.loc[5, "code"] == "005" and predicted.loc[5, "class"] is pd.NA


def test_each_group_labels_its_own_rows(frame):
    table = frame.drop(5).assign(half=lambda rows: np.where(rows.index % 2, "odd", "even"))
    table.loc[0, "half"] = "alone"
    result = two_classes(table, group_by="half", id="code")
    assigned, odd = result.assignments(), result.groups["odd"]
    assert assigned.index.equals(table.index) and assigned.loc[0, "class"] is pd.NA
    pd.testing.assert_frame_equal(
        assigned.query("half == 'odd'").drop(columns="half"), odd.assignments()
    )
    assert result.to_xarray()["mu"].sel(group="odd", drop=True).equals(odd.to_xarray()["mu"])
    assert len(str(result).splitlines()) < 20


def test_assignments_keep_a_label_that_predict_ignores(frame):
    table = frame.assign(kind=np.where(frame["eruptions"] > 3, "long", "short"))
    table.loc[table.index >= 100, "kind"] = None
    table.loc[1, "kind"] = "long"  # it lasted 1.8 minutes
    result = two_classes(table, labels="kind", id="kind")
    assigned = result.assignments()
    assert assigned.loc[1, ["class", "probability[long]", "uncertainty"]].tolist() == ["long", 1, 0]
    assert assigned["class"].notna().all()
    assert assigned["log_density"].sum() == approx(result.log_likelihood)
    for rows in (table, table[COLUMNS]):
        assert result.predict(rows).loc[1, "class"] == "short"
    assert result.simulate(500).groupby("class", observed=True)["waiting"].mean().idxmax() == "long"
    assert (
        result.to_xarray()["mu"].loc["short", "waiting"] == result.estimates["mu[short, waiting]"]
    )


def test_an_outlier_is_noise_and_a_row_with_an_empty_cell_has_a_class(frame):
    table = frame.copy()
    table.loc[0, COLUMNS], table.loc[1, "waiting"] = [9.0, 20.0], np.nan
    result = fit(gaussians(2) | {"noise": True}, table, data={"observed": COLUMNS})
    assigned = result.assignments()
    assert assigned.loc[[0, 1], "class"].tolist() == ["noise", "0"]
    assert assigned["log_density"].sum() == approx(result.log_likelihood)
    noise = result.to_dict()["classes"][-1]
    assert (noise["name"], noise["share"]) == ("noise", approx(result.estimates["w[noise]"], 1e-4))


def test_a_formula_on_the_weights_gives_sizes_and_predicts_from_covariates(rng):
    treated = np.arange(200) < 100
    is_high = np.arange(200) % 10 < np.where(treated, 8, 3)
    a, b = rng.normal(size=(2, 200)) + 20 * is_high
    table = pd.DataFrame({"a": a, "b": b, "x": treated * 1.0})
    result = fit(gaussians(2, "diag", w={"formula": "x"}), table)
    assert [own["share"] for own in result.to_dict()["classes"]] == approx([0.45, 0.55])
    assert "w[1, x]" in str(result)
    predicted = result.predict({"x": [0, 1]})
    assert predicted["w[1]"].tolist() == approx([0.3, 0.8], 1e-4)
    expected = 0.2 * b[~is_high].mean() + 0.8 * b[is_high].mean()
    assert predicted["mean[b]"][1] == approx(expected, 1e-4)
    drawn = result.simulate(4000, data={"x": [1]})
    assert (drawn["class"] == 1).mean() == approx(0.8, abs=0.03)
    with pytest.raises(pmle.PmleError, match="no column 'b'"):
        result.predict(table[["a", "x"]])


def test_a_draw_comes_from_its_class(geyser):
    drawn, arrays = geyser.simulate(20_000), geyser.to_xarray()
    by_class = drawn.groupby("class", observed=True)
    assert by_class.size().to_numpy() / 20_000 == approx(arrays["w"].values, abs=0.015)
    assert by_class.mean().to_numpy() == approx(arrays["mu"].values, rel=0.01)


def test_the_classes_of_draws_overlap_as_the_components_do():
    held = gaussians(2, w={"fixed": [0.5, 0.5]}, mu={"fixed": [0, 1]}, sigma={"fixed": [1, 1]})
    drawn = fit(held, {"class": [0.1, 0.5, 1.2, 0.7]}).simulate(20_000)
    by_class = drawn.groupby("class_", observed=True)["class"]
    assert by_class.mean().tolist() == approx([0, 1], abs=0.04)
    assert by_class.std().tolist() == approx([1, 1], abs=0.04)


def test_arrays_hold_each_statistic_under_its_label(geyser):
    for statistic, number in geyser.parameters["cov[1, eruptions, waiting]"].items():
        assert geyser.to_xarray(statistic)["cov"].loc[1, "waiting", "eruptions"] == number
    with pytest.raises(pmle.PmleError, match="Give one of: estimate, se"):
        geyser.to_xarray("mean")


def test_one_family_has_arrays_but_no_classes():
    result = fit("normal", [1, 2, 6])
    assert result.to_xarray()["mu"].item() == approx(3)
    with pytest.raises(pmle.PmleError, match="Only a mixture has classes"):
        result.assignments()
