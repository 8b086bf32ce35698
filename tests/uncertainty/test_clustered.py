"""Clustered errors, against R's sandwich and clubSandwich, closed forms and numerical scores."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, every_kind
from models import codes, family, fit, said
from pytest import approx
from scipy import stats

import pmle
from pmle.cli import main
from pmle.uncertainty import cluster_sums

CONFIG = Path(__file__).parents[2] / "configs" / "epilepsy.yaml"
LINE = family("normal", mu={"formula": "x + arm"})
BY_ID = {"observed": "y", "cluster": "id"}


def numbers(result, name="se"):
    return np.array([own.get(name) for own in result.parameters.values()], float)


def panel(count=12, seed=0, sizes=(2, 9)):
    rng = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(count), rng.integers(*sizes, count))
    x = rng.normal(size=len(cluster))
    y = x + rng.normal(size=count)[cluster] + rng.normal(size=len(cluster))
    return pd.DataFrame({"y": y, "x": x, "arm": np.array(list("abc"))[cluster % 3], "id": cluster})


@pytest.fixture(scope="module")
def line():
    return fit(LINE, panel(), data=BY_ID, uncertainty={"terms": True})


@pytest.fixture(scope="module")
def epilepsy():
    overrides = {"model.parameters.mu.formula": "log(baseline) + treatment", "posterior": {}}
    return pmle.fit(
        CONFIG, overrides=overrides | {"goodness": {}, "uncertainty.intervals": "profile"}
    )


def test_a_poisson_regression_agrees_with_r(epilepsy):
    """vcovCL(type = "HC0") of sandwich, and coef_test(vcov = "CR2") of clubSandwich."""
    assert numbers(epilepsy) == approx([0.5676413, 0.1496057, 0.1953224], rel=1e-4)
    assert numbers(epilepsy, "adjusted_se") == approx([0.7143573, 0.1883496, 0.2230972], rel=1e-4)
    assert numbers(epilepsy, "df") == approx([13.28258, 10.56222, 24.99217], rel=1e-4)
    assert numbers(epilepsy, "p_value") == approx([0.01722643, 7.524317e-05, 0.6475243], rel=1e-3)


def test_a_term_test_agrees_with_r(line):
    """Wald_test(vcov = "CR2", test = "HTZ") of clubSandwich."""
    test = line.to_dict()["terms"]["mu[arm]"]
    assert (test["residual_df"], test["p_value"]) == approx([4.343305, 0.3997328], rel=1e-5)


@pytest.mark.parametrize("intervals", ["auto", "bootstrap"])
def test_limits_p_values_and_term_tests_agree(intervals):
    options = {"intervals": intervals, "resamples": 99, "terms": True}
    first = fit(LINE, panel(24), data=BY_ID, uncertainty=options)
    p_value = first.parameters["mu[x]"]["p_value"]
    assert first.to_dict()["terms"]["mu[x]"]["p_value"] == approx(p_value)
    level = 1 - first.parameters["mu[arm[T.b]]"]["p_value"]
    again = fit(LINE, panel(24), data=BY_ID, uncertainty=options | {"level": level})
    own = again.parameters["mu[arm[T.b]]"]
    assert min(abs(own["lower"]), abs(own["upper"])) == approx(0, abs=1e-8)


def test_equal_clusters_give_the_t_interval_of_their_means():
    table = panel(6, sizes=(4, 5))
    means = table.groupby("id")["y"].mean()
    result = fit("normal", table, data=BY_ID, uncertainty={"derived": {"mean": True}})
    ends = stats.t.interval(0.95, 5, means.mean(), means.sem())
    for own in result.parameters["mu"], result.to_dict()["derived"]["mean"]:
        assert (own["se"], own["lower"], own["upper"]) == approx((means.sem(), *ends), rel=1e-5)


def test_a_scales_upper_limit_allows_for_the_fitted_mean():
    table = panel(6, sizes=(4, 5))
    sigma = fit("normal", table, data=BY_ID).parameters["sigma"]
    unbiased = table["y"].var(ddof=0) + table.groupby("id")["y"].mean().sem() ** 2
    skew = sigma["upper"] * sigma["lower"] / sigma["estimate"] ** 2
    assert skew == approx(np.sqrt(unbiased) / sigma["estimate"], rel=1e-5)


def test_a_prediction_that_is_one_coefficient_has_its_limits(line):
    row = line.predict({"x": [0.0], "arm": ["a"]}).iloc[0]
    own = line.parameters["mu[Intercept]"]
    assert (row["mean_lower"], row["mean_upper"]) == approx((own["lower"], own["upper"]))
    rate = fit("exponential", panel().assign(y=np.exp(panel()["y"])), data=BY_ID)
    row, own = rate.predict({"y": [1.0]}).iloc[0], rate.parameters["lam"]
    assert (row["mean_lower"], row["mean_upper"]) == approx(
        (1 / own["upper"], 1 / own["lower"]), 1e-3
    )


def test_normal_draws_are_as_wide_as_the_intervals():
    result = fit(LINE, panel(count=9), data=BY_ID)
    drawn = result.to_datatree()["posterior"]["mu"].quantile([0.025, 0.975], ("chain", "draw"))
    widths = (numbers(result, "upper") - numbers(result, "lower"))[:4]
    assert np.diff(drawn, axis=0)[0] == approx(widths, rel=0.1)
    assert widths.max() > 1.3 * 2 * 1.96 * numbers(result)[widths.argmax()]


def test_the_bootstrap_draws_whole_clusters():
    table = panel(30, sizes=(8, 9))
    options = {"intervals": "bootstrap", "resample": "model", "resamples": 1999}
    result = fit("normal", table, data=BY_ID, uncertainty=options)
    expected = table.groupby("id")["y"].mean().std(ddof=0) / np.sqrt(30)
    assert result.parameters["mu"]["se"] == approx(expected, rel=0.05)
    assert "whole clusters are resampled instead" in said(result)


@every_kind
def test_each_row_twice_in_a_cluster_of_its_own_adds_nothing(kind):
    model, table, data = KINDS[kind]
    table = pd.DataFrame(table)
    if "weights" in data:
        table, data = table.loc[table.index.repeat(table["n"]), ["y"]], {}
    data = {"observed": "y"} | data
    once = fit(model, table, data=data, uncertainty={"intervals": "sandwich"})
    table = table.assign(id=np.arange(len(table)))
    twice = fit(model, pd.concat([table, table]), data=data | {"cluster": "id"})
    expected = numbers(once) * np.sqrt(len(table) / (len(table) - 1))
    # At a kink, the density is estimated in a window that narrows with the number of rows.
    tolerance = 0.3 if kind in ("kink", "median regression") else 2e-3
    assert numbers(twice) == approx(expected, rel=tolerance, nan_ok=True)


def test_latent_classes_with_a_formula_on_their_weights(rng):
    x = rng.normal(size=150)
    is_high = rng.random(150) < stats.logistic.cdf(x)
    answers = {name: 1 * (rng.random(150) < 0.15 + 0.7 * is_high) for name in "abcd"}
    table = pd.DataFrame(answers | {"x": x, "id": np.arange(150)})
    model = {"family": "latent_class", "components": 2, "parameters": {"w": {"formula": "x"}}}
    data = {"observed": list("abcd")}
    once = fit(model, table, data=data, uncertainty={"intervals": "sandwich"})
    twice = fit(model, pd.concat([table, table]), data=data | {"cluster": "id"})
    assert numbers(twice) == approx(numbers(once) * np.sqrt(150 / 149), rel=2e-3)


def test_a_component_has_the_degrees_of_freedom_of_its_own_clusters():
    table = panel(20, sizes=(5, 6))
    table["y"] += 50 * (table["id"] < 6)
    result = fit({"family": "gaussian_mixture", "components": 2}, table, data=BY_ID)
    df = [result.parameters[label]["df"] for label in ("w[0]", "mu[0]", "mu[1]")]
    assert df == approx([19, 13, 5])


def test_order_names_units_and_weights_do_not_matter(line, rng):
    table = panel()
    renamed = table.assign(id="p" + table["id"].astype(str), x=table["x"] * 1e6)
    other = fit(LINE, renamed.iloc[rng.permutation(len(table))], data=BY_ID)
    assert numbers(other, "upper") * [1, 1e6, 1, 1, 1] == approx(numbers(line, "upper"))
    table = table.assign(y=rng.poisson(2, len(table)), n=rng.integers(1, 4, len(table)))
    weighted = fit("poisson", table, data=BY_ID | {"weights": "n"})
    repeated = fit("poisson", table.loc[table.index.repeat(table["n"])], data=BY_ID)
    assert weighted.parameters["mu"] == approx(repeated.parameters["mu"])


def test_a_streamed_file_gives_the_same(tmp_path, rng):
    table = panel(50, sizes=(402, 420))
    table = table.iloc[rng.permutation(len(table))]
    first = table[table["id"] > 5][:9000]  # so the two files do not have the same clusters
    for number, part in enumerate((first, table.drop(first.index))):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    streamed = fit(LINE, str(tmp_path / "*.csv"), data=BY_ID | {"stream": True})
    assert streamed.to_dict()["intervals"]["clusters"] == 50
    assert numbers(streamed, "upper") == approx(numbers(fit(LINE, table, data=BY_ID), "upper"))


def test_rows_with_no_cluster_are_left_out(line):
    extra = pd.DataFrame({"y": [99.0], "x": [0.0], "arm": ["a"], "id": [np.nan]})
    result = fit(LINE, pd.concat([panel(), extra]), data=BY_ID)
    assert "1 in 'id'" in said(result)
    assert numbers(result) == approx(numbers(line))


def test_each_group_has_its_own_clusters():
    table = panel(18)
    grouped = fit("normal", table, data=BY_ID | {"group_by": "arm"})
    alone = fit("normal", table[table["arm"] == "b"], data=BY_ID)
    assert numbers(grouped.groups["b"], "upper") == approx(numbers(alone, "upper"))
    assert grouped.bic > grouped.groups["b"].bic and "clustered by id" in str(grouped)


@pytest.mark.parametrize("intervals", ["auto", "bootstrap"])
def test_one_cluster_gives_estimates_alone(intervals):
    options = {"intervals": intervals, "terms": True, "derived": {"mean": True}}
    result = fit(LINE, panel().assign(id=1), data=BY_ID, uncertainty=options)
    assert result.summary()[["se", "lower", "upper"]].isna().all(axis=None)
    assert result.vcov.isna().all(axis=None) and result.aic is None
    assert all(test["p_value"] is None for test in result.to_dict()["terms"].values())
    assert "one cluster" in said(result)
    assert np.isnan(result.predict({"x": [0.0], "arm": ["a"]})["mean_lower"]).all()


@pytest.mark.parametrize("most_floats", [10**7, 0])
def test_what_a_single_cluster_decides_has_no_error(most_floats, monkeypatch):
    monkeypatch.setattr(cluster_sums, "_MOST_FLOATS", most_floats)
    table = panel()
    result = fit(family("normal", mu={"formula": "x + C(id)"}), table, data=BY_ID)
    assert list(result.summary()["se"].dropna().index) == ["mu[x]", "sigma"]
    assert "too_few_clusters" in codes(result)
    x, y = (table[["x", "y"]] - table.groupby("id")[["x", "y"]].transform("mean")).T.to_numpy()
    scores = np.bincount(table["id"], x * (y - x * (x @ y) / (x @ x)))
    assert result.parameters["mu[x]"]["se"] == approx(np.sqrt(12 / 11 * scores @ scores) / (x @ x))


def test_a_term_with_too_many_coefficients_has_no_test(rng):
    table = panel(4, sizes=(30, 31)).assign(level=rng.choice(list("abcdef"), 120))
    model = family("normal", mu={"formula": "level"})
    result = fit(model, table, data=BY_ID, uncertainty={"terms": True})
    assert result.to_dict()["terms"]["mu[level]"]["p_value"] is None
    assert "too few clusters" in said(result)


def test_the_cluster_can_be_a_numeric_covariate_too():
    model = family("normal", mu={"formula": "id"})
    copied = fit(model, panel().assign(key=panel()["id"]), data=BY_ID | {"cluster": "key"})
    assert numbers(fit(model, panel(), data=BY_ID)) == approx(numbers(copied))


def test_what_needs_independent_rows_is_withheld_with_the_reason(epilepsy, line):
    found = epilepsy.to_dict()
    assert "posterior" not in found and "goodness" not in found
    assert found["intervals"]["method"] == "sandwich"
    assert codes(epilepsy).count("assumes_independence") == 3
    smaller = fit(family("normal", mu={"formula": "x"}), panel(), data=BY_ID)
    row = pmle.compare({"small": smaller, "large": line}).loc["large"]
    assert np.isnan(row["lr_p_value"]) and "clustered" in row["lr_method"]
    with pytest.raises(pmle.PmleError, match=r"differ in data\.cluster"):
        pmle.compare(line, fit(LINE, panel(), data={"observed": "y"}))


def test_copies_within_a_cluster_do_not_win_a_larger_model():
    table = panel(60, seed=3, sizes=(1, 2))
    copies = pd.concat([table] * 40)
    candidates = [family("normal", mu={"formula": text}) for text in ("x", "x + arm")]
    assert "mu[arm[T.b]]" in fit(candidates, copies, data={"observed": "y"}).parameters
    chosen = fit(candidates, copies, data=BY_ID)
    assert "mu[arm[T.b]]" not in chosen.parameters
    assert chosen.to_dict()["effective_parameters"] == approx(3 * 40, rel=0.3)


def test_a_saved_run_keeps_its_errors_and_its_report_names_no_cluster(tmp_path, capsys):
    panel().assign(id="secret" + panel()["id"].astype(str)).to_csv(tmp_path / "a.csv", index=False)
    config = {"data": BY_ID | {"path": "a.csv"}, "model": LINE}
    (tmp_path / "a.yaml").write_text(json.dumps(config))
    assert main(["fit", str(tmp_path / "a.yaml"), "--out", str(tmp_path / "run")]) == 0
    assert "clustered by id (12 clusters)" in capsys.readouterr().out
    assert "secret" not in (tmp_path / "run" / "report.html").read_text()
    loaded = pmle.load(tmp_path / "run")
    assert np.sqrt(np.diag(loaded.vcov)) == approx(numbers(loaded))
    assert len(loaded.predict({"x": [0.0], "arm": ["a"]})) == 1
