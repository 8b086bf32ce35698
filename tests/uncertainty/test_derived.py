"""The standard deviation, lower tails and expressions, against closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import pmle

RNG = np.random.default_rng(15)
COUNTS = RNG.poisson(1.5, 80)
ARMS = pd.DataFrame({"arm": np.tile(list("abc"), 30), "y": RNG.poisson(np.tile([2, 4, 5], 30))})
BY_ARM = {"family": "poisson", "parameters": {"mu": {"formula": "arm"}}}


def fit(model, table, intervals="wald", data=None, **derived):
    model = {"family": model} if isinstance(model, str) else model
    uncertainty = {"intervals": intervals, "resamples": 39, "derived": derived}
    return pmle.fit(
        {"data": data or {}, "model": model, "uncertainty": uncertainty}, table
    ).state.result


def of_arms(table=ARMS, model=BY_ARM, data=None, **derived):
    return fit(model, table, data={"observed": "y", **(data or {})}, **derived)


@pytest.mark.parametrize("method", ["wald", "profile", "sandwich", "bootstrap", "auto"])
def test_a_monotone_function_of_one_parameter_has_its_limits(method):
    result = fit("poisson", COUNTS, method, sd=True, below=[0], expressions={"none": "exp(-mu)"})
    mu, none, sd = result.parameters["mu"], result.derived["none"], result.derived["sd"]
    assert none.estimate == approx(np.exp(-COUNTS.mean()))
    assert (sd.estimate, sd.lower, sd.upper) == approx(
        np.sqrt([mu.estimate, mu.lower, mu.upper]), rel=1e-4
    )
    slack = 1e-4 if method in ("profile", "bootstrap") else 0.02  # Wald's is on the logit scale
    for own in (none, result.derived["below[0]"]):
        assert (own.lower, own.upper) == approx(np.exp([-mu.upper, -mu.lower]), rel=slack)


def test_a_contrast_and_a_ratio_have_the_errors_of_poisson_totals():
    expressions = {"gap": "`mu[arm[T.c]]` - mu[arm[T.b]]", "ratio": "exp(gap)", "cv": "sd / mean"}
    derived = of_arms(mean=True, sd=True, expressions=expressions).derived
    totals, means = ARMS.groupby("arm").y.sum(), ARMS.groupby("arm").y.mean()
    gap, se = np.log(totals.c / totals.b), np.sqrt(1 / totals.c + 1 / totals.b)
    assert (derived["gap"].estimate, derived["gap"].se) == approx((gap, se), rel=1e-4)
    assert derived["ratio"].lower == approx(np.exp(gap - 1.959964 * se), rel=1e-4)
    assert derived["cv"].estimate == approx(
        np.sqrt(means.mean() + means.var(ddof=0)) / means.mean()
    )


@pytest.mark.parametrize(
    ("family", "twin", "window", "held"),
    [
        ("normal", stats.norm(1, 2), (0, 3), {"mu": 1, "sigma": 2}),
        ("poisson", stats.poisson(2), (1, None), {"mu": 2}),
        ("cauchy", stats.cauchy(), (-2, 9), {"alpha": 0, "beta": 1}),
        ("student_t", stats.t(2.5), (0, None), {"nu": 2.5, "mu": 0, "sigma": 1}),
    ],
)
def test_the_sd_includes_truncation(family, twin, window, held):
    lower, upper = window
    held = {name: {"fixed": value} for name, value in held.items()}
    model = {"family": family, "parameters": held, "truncated": {"lower": lower, "upper": upper}}
    result = fit(model, [1, 2, 2, 3], sd=True)
    ends = {"lb": lower, "ub": upper, "conditional": True}
    variance = twin.expect(lambda y: y**2, **ends) - twin.expect(lambda y: y, **ends) ** 2
    assert result.derived["sd"].estimate == approx(np.sqrt(variance), rel=1e-4)


def test_a_normal_mixture_has_the_sd_of_its_sample():
    y = np.r_[RNG.normal(0, 1, 80), RNG.normal(6, 2, 60)]
    model = {"family": "gaussian_mixture", "components": 2}
    result = fit(model, y, sd=True, expressions={"gap": "mu[1] - mu[0]", "apart": "gap > 1"})
    assert result.derived["sd"].estimate == approx(y.std(), rel=1e-5)
    assert result.derived["gap"].lower < 6 < result.derived["gap"].upper
    assert (result.derived["apart"].estimate, result.derived["apart"].se) == (1, None)


@pytest.mark.parametrize("window", [{}, {"truncated": {"lower": -50}}])
def test_what_does_not_exist_is_null_with_a_finding(window):
    model = {"family": "student_t", "parameters": {"nu": {"fixed": 1.5}}, **window}
    expressions = {"bad": "log(-sigma)", "held": "2 * nu"}
    result = fit(model, RNG.normal(size=60), mean=True, sd=True, expressions=expressions)
    missing = [name for name, own in result.derived.items() if own.estimate is None]
    assert missing == ["sd", "bad"]
    assert (result.derived["held"].estimate, result.derived["held"].fixed) == (3, True)
    assert {"no_mean", "no_value"} <= {finding.code for finding in result.findings}


def test_a_group_or_a_candidate_may_lack_a_label():
    table = pd.concat([ARMS.assign(site="x"), ARMS[ARMS.arm != "c"].assign(site="z")])
    ratio = {"ratio": "exp(mu[arm[T.c]])"}
    groups = of_arms(table, data={"group_by": "site"}, expressions=ratio).groups
    means = ARMS.groupby("arm").y.mean()
    assert groups["x"].derived["ratio"].estimate == approx(means.c / means.a)
    assert groups["z"].derived["ratio"].estimate is None
    chosen = of_arms(model=[{"family": "poisson"}, BY_ARM], expressions={"twice": "2 * mu"})
    assert "twice uses mu, which this fit does not have" in str(chosen.findings)


def test_an_sd_that_is_held_has_no_interval():
    model = {"family": "normal", "parameters": {"sigma": {"fixed": 2}}}
    derived = fit(model, COUNTS, "profile", mean=True, sd=True).derived
    assert (derived["sd"].estimate, derived["sd"].fixed, derived["sd"].lower) == (2, True, None)
    assert derived["mean"].se == approx(2 / np.sqrt(len(COUNTS)))


def test_a_value_that_some_resamples_lack_has_no_interval():
    root = {"root": f"sqrt(mu - {COUNTS.mean() - 0.01})"}
    result = fit("poisson", COUNTS, "bootstrap", expressions=root)
    assert (result.derived["root"].estimate, result.derived["root"].lower) == (approx(0.1), None)
    assert "no_value" in [finding.code for finding in result.findings]


def test_levels_have_expressions():
    result = fit("categorical", ["a"] * 30 + ["b"] * 20, expressions={"odds": "p[a] / p[b]"})
    assert result.derived["odds"].se == approx(1.5 * np.sqrt(1 / 30 + 1 / 20), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x", "`mu[arm[T.d]]`", r"expressions.x: the fit has no 'mu\[arm\[T.d\]\]'. Did you mean"),
        ("x", "2 * sd", "ask for it too"),
        ("x", "x + 1", "has no 'x'"),
        ("mu", "mu[Intercept]", "another name"),
        ("a b", "mu", "cannot name an expression"),
        ("x", "__import__('os').getcwd()", "not allowed"),
        ("x", "mu.real", "not allowed"),
        ("x", "scale(mu)", r"'scale\(mu\)' is not allowed"),
        ("x", "mu ^ 2", r"written \*\*"),
        ("x", "`mu", "not closed"),
        ("x", "9 ** 9 ** 9", "uses no estimate"),
        ("x", "-" * 1500 + "mu", "expression"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_expression_is_named(name, text, message):
    with pytest.raises(pmle.PmleError, match=message):
        of_arms(expressions={name: text})


@pytest.mark.parametrize("size", [6000, 30_000])
def test_with_covariates_every_row_counts(size):
    rng = np.random.default_rng(size)
    table = pd.DataFrame({"arm": np.resize(list("abc"), size), "x": rng.standard_t(3, size)})
    table["y"] = 5 * table.x + 9 * (table.arm == "a") + rng.normal(size=size)
    model = {"family": "normal", "parameters": {"mu": {"formula": "arm + x"}}}
    result = of_arms(table, model, mean=True, sd=True, above=[4], quantiles=[0.9])
    design = np.c_[pd.get_dummies(table.arm).astype(float), table.x]
    means = design @ np.linalg.lstsq(design, table.y)[0]
    by_row = stats.norm(means, (table.y - means).std(ddof=0))
    derived = result.derived
    assert derived["mean"].estimate == approx(table.y.mean(), abs=1e-5)
    assert derived["mean"].se == approx(by_row.std()[0] / np.sqrt(size), rel=0.01)
    assert derived["sd"].estimate == approx(table.y.std(ddof=0), rel=1e-5)
    assert derived["above[4]"].estimate == approx(by_row.sf(4).mean(), abs=1e-5)
    assert by_row.cdf(derived["quantile[0.9]"].estimate).mean() == approx(0.9, abs=1e-5)
