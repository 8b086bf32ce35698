"""The regression table: p-values, ratios and tests of terms."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import pmle
from pmle.runs import save

RNG = np.random.default_rng(1)
ROWS = pd.DataFrame({"x": RNG.normal(9, 1, 150), "z": RNG.normal(size=150), "g": list("abc") * 50})
ROWS["count"] = RNG.poisson(np.exp(0.15 * ROWS.x + 0.2 * (ROWS.g == "b")))
ROWS["y"] = ROWS.z / 3 + RNG.normal(size=150)
ROWS["yes"] = (ROWS.y > 0).astype(int)


def fitted(family, observed, formulas, rows=ROWS, data=None, **uncertainty):
    formulas = {"mu": formulas} if isinstance(formulas, str) else formulas
    parameters = {name: {"formula": formula} for name, formula in formulas.items()}
    config = {
        "data": {"observed": observed, **(data or {})},
        "model": {"family": family, "parameters": parameters},
        "uncertainty": {"terms": True, **uncertainty},
    }
    return pmle.fit(config, rows)


def ratio(full, reduced):
    return approx(2 * (full.log_likelihood - reduced.log_likelihood), abs=1e-4)


def statistics(fit):
    return [test["statistic"] for test in fit.terms.values()]


@pytest.fixture(scope="module")
def counts():
    return fitted("poisson", "count", "g * z + bs(x, df=3)")


def test_terms_drop_whole_and_interactions_protect_their_margins(counts):
    assert {label: own["df"] for label, own in counts.terms.items()} == {
        "mu[bs(x, df=3)]": 3,
        "mu[g:z]": 2,
    }
    reduced = (fitted("poisson", "count", f, terms=False) for f in ("g * z", "g + z + bs(x, df=3)"))
    for test, smaller in zip(counts.terms.values(), reduced):
        assert test["statistic"] == ratio(counts, smaller)
        assert test["p_value"] == approx(stats.chi2.sf(test["statistic"], test["df"]))


def test_only_slopes_and_contrasts_have_ratios(counts):
    table = counts.summary()
    assert not any("bs(" in label or "Intercept" in label for label in table.ratio.dropna().index)
    row = table.loc["mu[g[T.b]]"]
    want = np.exp(row[["estimate", "lower", "upper"]]).tolist()
    assert row[["ratio", "ratio_lower", "ratio_upper"]].tolist() == approx(want)
    assert table.p_value.tolist() == approx(2 * stats.norm.sf(abs(table.estimate / table.se)))
    assert "rate ratio" in repr(counts) and "Reference levels: g = a." in repr(counts)
    odds = fitted("bernoulli", "yes", {"p": "0 + g + z"}, terms=False).parameters
    assert [own.get("ratio_name") for own in odds.values()] == [None] * 3 + ["odds ratio"]


def test_a_linear_model_has_the_exact_f_test_and_no_ratios():
    few = ROWS[:12]
    fit = fitted("normal", "y", "g", few, intervals="wald")
    by_scipy = stats.f_oneway(*(own for _, own in few.groupby("g").y))
    assert fit.terms["mu[g]"]["p_value"] == approx(by_scipy.pvalue)
    assert "ratio" not in fit.summary() and "p_value" not in fit.parameters["sigma"]


def test_a_small_linear_model_has_the_p_value_of_least_squares():
    few = ROWS[:12]
    fit = fitted("normal", "y", "z", few, terms=False)
    assert fit.parameters["mu[z]"]["p_value"] == approx(stats.linregress(few.z, few.y).pvalue)


def test_a_formula_that_two_parameters_share_is_reduced_for_one():
    fit = fitted("normal", "y", {"mu": "z", "sigma": "z"})
    assert fit.terms["sigma[z]"]["statistic"] == ratio(fit, fitted("normal", "y", "z"))


@pytest.mark.parametrize(
    ("family", "observed", "options"),
    [
        ("poisson", "count", {"intervals": "sandwich"}),
        ("poisson", "count", {"intervals": "bootstrap", "resample": "rows", "resamples": 49}),
        ("laplace", "y", {}),
    ],
)
def test_wald_stands_in_where_the_ratio_is_not_valid(family, observed, options):
    fit = fitted(family, observed, "g + z", **options)
    labels = ["mu[g[T.b]]", "mu[g[T.c]]"]
    b, v = fit.summary().estimate[labels], fit.vcov.loc[labels, labels]
    assert fit.terms["mu[g]"]["test"] == "wald"
    assert fit.terms["mu[g]"]["statistic"] == approx(b @ np.linalg.solve(v, b))
    assert fit.terms["mu[z]"]["p_value"] == approx(fit.parameters["mu[z]"]["p_value"])


def test_wald_stands_in_where_nothing_is_left_to_fit():
    fit = fitted("poisson", "count", "0 + x")
    assert fit.terms["mu[x]"]["test"] == "wald"
    assert "term_by_wald" in [finding["code"] for finding in fit.findings]


def test_weights_units_and_order_do_not_matter():
    repeated = pd.concat([ROWS, ROWS[:40]])
    weighted = ROWS.assign(n=1 + (ROWS.index < 40), x=1e6 * ROWS.x + 1e9)[::-1]
    fit = fitted("poisson", "count", "x + g", weighted, {"weights": "n"})
    assert statistics(fit) == approx(statistics(fitted("poisson", "count", "x + g", repeated)))


def test_streamed_rows_give_the_ratio_of_two_fits(large, small_parts):
    fit = fitted("poisson", "count", "z + life", large / "t.parquet", {"stream": True})
    smaller = fitted("poisson", "count", "life", large / "t.parquet", terms=False)
    assert fit.terms["mu[z]"]["statistic"] == ratio(fit, smaller)


def test_a_term_of_the_weights_is_dropped_for_every_class():
    """With every class known, this is the G test of a two-way table."""
    rows = ROWS.assign(y=ROWS.y + 9 * (ROWS["count"] % 3), kind=ROWS["count"] % 3)
    fit = fitted("gaussian_mixture", "y", {"w": "g"}, rows, {"labels": "kind"})
    g_test = stats.chi2_contingency(pd.crosstab(rows.g, rows.kind), lambda_="log-likelihood")
    assert fit.terms["w[g]"]["df"] == 4
    assert fit.terms["w[g]"]["p_value"] == approx(g_test.pvalue, rel=1e-4)


def test_a_run_of_groups_keeps_its_tables(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(save, "pictures", lambda state: [])
    fit = fitted("poisson", "count", "x", data={"group_by": "g"})
    run = fit.save(tmp_path / "run")
    assert pmle.load(run).groups["b"].terms == fit.groups["b"].terms
    want = [own.terms["mu[x]"]["p_value"] for own in fit.groups.values()]
    assert pd.read_csv(run / "terms.csv").p_value.tolist() == approx(want)
    assert pd.read_csv(run / "parameters.csv").ratio.count() == 3
    for text in (cli("show", run)[1], (run / "report.html").read_text()):
        assert "rate ratio" in text and "likelihood ratio" in text


def test_terms_need_a_formula():
    with pytest.raises(pmle.PmleError, match="no term to test"):
        fitted("poisson", "count", {})
