"""Gaussian mixtures on tables with empty cells, from the table to everything done with a fit."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from models import ROOT, codes, column, family, fit, gaussians
from pytest import approx
from scipy import stats
from unfitted import models_and_rows

import pmle
from pmle.runs import save
from pmle.solve.spurious import Flaw, Screen

RNG = np.random.default_rng(3)
IS_LONG = np.arange(120) % 3 > 0
WHOLE = pd.DataFrame(
    RNG.normal(size=(120, 2)) @ [[0.3, 2], [0, 4]] + [2, 50] + np.outer(IS_LONG, [2.2, 30]),
    columns=["a", "b"],
)
TABLE = WHOLE.mask(RNG.choice(6, (120, 1)) == np.arange(2))
BOTH = {"observed": ["a", "b"]}


@pytest.fixture(scope="module")
def two():
    return fit(gaussians(2), TABLE, data=BOTH)


def seen_if_small(count):
    """Missing at random, but not completely: b is empty wherever a is large."""
    a, noise = np.random.default_rng(5).normal(size=(2, count))
    return pd.DataFrame({"a": a, "b": np.where(a < 0.3, 2 * a + noise, np.nan)})


def test_a_monotone_pattern_has_the_closed_form_of_anderson_1957():
    table = seen_if_small(600)
    result, seen = fit(gaussians(1), table, data=BOTH), table.dropna()
    slope, intercept = np.polyfit(seen["a"], seen["b"], 1)
    line = intercept + slope * table["a"]
    expected = {
        "mu[0, a]": table["a"].mean(),
        "mu[0, b]": line.mean(),
        "cov[0, a, b]": slope * table["a"].var(ddof=0),
        "cov[0, b, b]": line.var(ddof=0) + (table["b"] - line).var(ddof=0),
    }
    assert {label: result.estimates[label] for label in expected} == approx(expected, 1e-5)
    assert result.impute(table)["b"].to_numpy() == approx(table["b"].fillna(line), abs=1e-5)
    assert codes(result) == ["incomplete_rows"]  # the seen cells of b are far from its marginal


def test_goodness_allows_for_cells_that_are_missing_at_random_and_still_finds_misfit():
    table, asked = seen_if_small(300), {"data": BOTH, "goodness": {"simulations": 39}}
    assert fit(gaussians(1), table, **asked).to_dict()["goodness"]["ad"]["p_value"] > 0.1
    skewed = fit(gaussians(1), table.assign(b=np.exp(table["b"])), **asked)
    assert skewed.to_dict()["goodness"]["ad"]["p_value"] == 1 / 40
    assert "misfit" in codes(skewed)


def test_every_row_gets_a_class_and_each_gap_its_conditional_mean(two):
    rows = pd.DataFrame({"note": list("xyz"), "A": [3.1, 2.0, None], "b": [None, 50, None]})
    at = two.estimates
    odds, means = [], []
    for k in range(2):
        mean, variance = at[f"mu[{k}, a]"], at[f"cov[{k}, a, a]"]
        odds.append(at[f"w[{k}]"] * stats.norm.pdf(3.1, mean, np.sqrt(variance)))
        means.append(at[f"mu[{k}, b]"] + at[f"cov[{k}, a, b]"] / variance * (3.1 - mean))
    scored, filled = two.predict(rows), two.impute(rows)
    assert scored["log_density"][0] == approx(np.log(sum(odds)))
    assert scored["probability[1]"][0] == approx(odds[1] / sum(odds))
    assert scored["class"].isna().tolist() == [False, False, True]
    overall = sum(at[f"w[{k}]"] * at[f"mu[{k}, b]"] for k in range(2))
    assert filled["b"].tolist() == approx([np.average(means, weights=odds), 50, overall])
    assert list(filled) == list(rows)
    assert rows["b"].isna().sum() == 2
    assert two.assignments()["class"].notna().sum() == len(TABLE)


def test_a_gap_is_filled_from_its_rows_group_label_or_covariates():
    table = TABLE.assign(kind=np.where(IS_LONG, "long", "short"))
    by_kind = table["b"].fillna(table.groupby("kind")["b"].transform("mean")).to_numpy()
    for count, role in ((1, "group_by"), (2, "labels")):
        result = fit(gaussians(count, "diag"), table, data=BOTH | {role: "kind"})
        assert result.impute(table)["b"].to_numpy() == approx(by_kind, 1e-5)
    assert result.impute(TABLE).notna().all(axis=None)
    line = fit(family("normal", mu={"formula": "kind"}), table, data={"observed": "b"})
    assert line.impute(table)["b"].to_numpy() == approx(by_kind, 1e-5)


def test_a_level_is_filled_as_the_table_writes_it():
    table = pd.DataFrame({"y": pd.array([3, 7, 7, None], "Int64")})
    result = fit("categorical", table)
    assert result.impute(table).equals(table.fillna(7))
    assert result.impute(table[3:]).equals(table[3:].fillna(7))


def test_weights_units_order_and_streaming_do_not_matter(two, tmp_path):
    counts = RNG.integers(1, 4, len(TABLE))
    weighted = fit(gaussians(2), TABLE.assign(n=counts), data=BOTH | {"weights": "n"})
    TABLE.loc[TABLE.index.repeat(counts)][::-1].to_csv(tmp_path / "rows.csv", index=False)
    streamed = fit(gaussians(2), tmp_path / "rows.csv", data=BOTH | {"stream": True})
    for name in ("estimate", "se"):
        assert column(streamed, name) == approx(column(weighted, name), 1e-3)
    rescaled = fit(gaussians(2), TABLE * [1e-6, 1e6], data=BOTH)
    surplus = TABLE["b"].count() - TABLE["a"].count()
    assert rescaled.log_likelihood + surplus * np.log(1e6) == approx(two.log_likelihood)


def test_one_gap_that_the_search_never_sees(tmp_path):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(60_000, 2)), columns=["a", "b"])
    table.loc[7, "b"] = np.nan
    table.to_parquet(tmp_path / "rows.parquet")
    result = fit(gaussians(1, "diag"), tmp_path / "rows.parquet", data=BOTH | {"stream": True})
    logs = stats.norm.logpdf(table, table.mean(), table.std(ddof=0))
    assert result.log_likelihood == approx(np.nansum(logs), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ({"intervals": "profile"}, None),
        ({"intervals": "sandwich"}, None),
        ({"intervals": "bootstrap"}, "rows"),
        ({"intervals": "bootstrap", "resample": "model"}, "model"),
    ],
)
def test_each_interval_method_is_near_wald(two, options, source):
    result = fit(gaussians(2), TABLE, data=BOTH, uncertainty=options | {"resamples": 99})
    width = (column(result, "upper") - column(result, "lower")) / (3.92 * column(two, "se"))
    assert ((width > 0.6) & (width < 1.6)).all()
    assert result.to_dict()["intervals"].get("resample") == source


@pytest.mark.parametrize("form", ["full", "diag"])
def test_the_pymc_model_has_the_fits_likelihood_and_draws_whole_rows(form):
    config = {"data": BOTH, "model": gaussians(2, form)}
    model, result = pmle.build_model(config, TABLE), pmle.fit(config, TABLE)
    logp = model.compile_logp(jacobian=False, mode="FAST_COMPILE")(model.initial_point())
    assert logp == approx(result.log_likelihood)
    assert np.isnan(model["y_data"].get_value()).sum() == TABLE.isna().sum(axis=None)
    arrays = result.to_xarray()
    held = pm.do(model, {rv.name: arrays[rv.name].to_numpy() for rv in model.free_RVs})
    drawn = pm.draw(held["y"], mode="FAST_COMPILE", random_seed=1)
    assert drawn.mean(0) == approx(WHOLE.mean().to_numpy(), rel=0.15)


def test_the_posterior_is_near_the_estimate():
    sampling = {"draws": 60, "tune": 60, "chains": 2}
    result = fit(gaussians(1), seen_if_small(150), data=BOTH, posterior=sampling)
    for label, own in result.to_dict()["posterior"]["parameters"].items():
        assert abs(own["median"] - result.estimates[label]) < result.parameters[label]["se"]
    assert np.isfinite(result.to_datatree()["log_likelihood"]["y"]).all()


def test_compare_tests_nested_fits_and_refuses_other_rows(two):
    diagonal = fit(gaussians(2, "diag"), TABLE, data=BOTH)
    gain = 2 * (two.log_likelihood - diagonal.log_likelihood)
    assert pmle.compare([two, diagonal])["lr_p_value"].max() == approx(stats.chi2.sf(gain, 2))
    with pytest.raises(pmle.PmleError, match="same"):
        pmle.compare([two, fit(gaussians(2), TABLE, data=BOTH | {"incomplete": "drop"})])


def test_a_run_keeps_its_gaps(two, tmp_path, monkeypatch):
    monkeypatch.setattr(save, "pictures", lambda state: [])
    loaded = pmle.load(two.save(tmp_path / "run"))
    assert loaded.impute(TABLE).equals(two.impute(TABLE))
    assert len(loaded.assignments()) == len(TABLE)


def test_a_run_of_the_first_release_still_drops_incomplete_rows():
    loaded = pmle.load(ROOT / "tests" / "saved_runs" / "incomplete_dropped")
    assert loaded.state.config.data.incomplete == "drop"
    assert len(loaded.assignments()) == 27  # of 30
    assert loaded.predict({"a": [0, 0], "b": [0, None]})["class"].isna().tolist() == [False, True]


def test_columns_that_are_never_seen_together_have_no_covariance():
    table = WHOLE.assign(a=WHOLE["a"].where(IS_LONG), b=WHOLE["b"].mask(IS_LONG), kind=IS_LONG)
    with pytest.raises(pmle.PmleError, match="no row has values in both 'a' and 'b'"):
        fit(gaussians(1), table, data=BOTH)
    assert fit(gaussians(1, ["full", "diag"]), table, data=BOTH).status == "converged"
    groups = fit(gaussians(1, "diag"), table, data=BOTH | {"group_by": "kind"}).groups
    assert [codes(own) for own in groups.values()] == [["group_refused"]] * 2


@pytest.mark.parametrize(("complete", "flaw"), [(2, "COLLAPSED"), (6, "CHANCE"), (40, "NONE")])
def test_a_large_narrow_component_needs_rows_that_show_its_narrow_direction(complete, flaw, rng):
    y = rng.normal(size=(2, 200))
    y[1, :100] = y[0, :100]
    y[:, 100:] += 20
    y[1, complete:100] = np.nan
    (model,), rows = models_and_rows(gaussians(2), dict(zip("ab", y)), BOTH)
    values = np.array([[0.5, 0, 0, 1, 0.9999, 1, 0.5, 20, 20, 1, 0, 1]])
    found = Screen(model, rows).flaws(values, np.full((1, 2), 100.0))
    assert found.tolist() == [[Flaw[flaw], Flaw.NONE]]
