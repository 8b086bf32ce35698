import numpy as np
import pandas as pd
import pytest
from models import codes, column, family, fit, mixture
from pytest import approx
from scipy import optimize, sparse, stats

import pmle
from pmle.config import load_config


@pytest.mark.parametrize(("size", "kappa"), [(150, 1), (3000, 1), (30_000, 1), (3000, 2)])
def test_quantile_regression_is_exact(size, kappa, rng):
    x, weights, level = (
        rng.normal(size=(size, 2)),
        rng.uniform(0.5, 2, size),
        kappa**2 / (1 + kappa**2),
    )
    y, design = x @ [1, -2] + rng.standard_t(2, size), np.c_[np.ones(size), x]
    model = family("asymmetric_laplace", kappa={"fixed": kappa}, mu={"formula": "a + b"})
    result = fit(model, {"y": y, "a": x[:, 0], "b": x[:, 1], "w": weights}, data={"weights": "w"})
    bounds = np.c_[weights * (level - 1), weights * level]
    dual = optimize.linprog(
        -y, A_eq=sparse.csr_array(design.T), b_eq=np.zeros(3), bounds=bounds, method="highs-ipm"
    )
    assert result.status == "converged"
    assert column(result)[1:4] == approx(-dual.eqlin.marginals, abs=1e-8)


def test_a_median_regression_with_many_answers_says_so():
    table = {"y": [1, 2, 4, 8, 10, 13, 17, 30], "arm": list("aaaabbbb")}
    assert "flat_top" in codes(fit(family("laplace", mu={"formula": "arm"}), table))


@pytest.mark.parametrize(
    ("link", "inverse"), [("probit", stats.norm.cdf), ("cloglog", stats.gumbel_l.cdf)]
)
def test_links(link, inverse, rng):
    x, n = rng.normal(size=200), rng.integers(1, 9, 200)
    y = rng.binomial(n, inverse(0.3 + x))
    model = family("binomial", n={"column": "n"}, p={"formula": "x", "link": link})
    best = optimize.minimize(
        lambda b: -stats.binom.logpmf(y, n, inverse(b[0] + b[1] * x)).sum(), [0, 0.5]
    )
    assert column(fit(model, {"y": y, "x": x, "n": n})) == approx(best.x, abs=1e-5)


def test_known_errors_give_the_weighted_mean(rng):
    sd = rng.uniform(1, 5, 50)
    y = rng.normal(3, sd)
    mu = fit(family("normal", sigma={"column": "sd"}), {"y": y, "sd": sd}).parameters["mu"]
    assert (mu["estimate"], mu["se"]) == approx(
        (np.average(y, weights=sd**-2), np.sum(sd**-2) ** -0.5)
    )


def test_delayed_entry(rng):
    entry = rng.uniform(0, 5, 300)
    y = entry + rng.exponential(2, 300)
    result = fit(family("exponential", truncated={"lower": "entry"}), {"y": y, "entry": entry})
    assert result.estimates["lam"] == approx(1 / np.mean(y - entry))


def test_terms_of_every_kind_and_their_encoding_on_new_rows(rng, tmp_path):
    frame = pd.DataFrame(
        {
            "x": rng.uniform(0, 6, 300),
            "body mass": rng.uniform(1, 9, 300),
            "arm": rng.choice(list("abc"), 300),
        }
    )
    frame["y"] = np.sin(frame["x"]) + np.log(frame["body mass"]) + rng.normal(0, 0.1, 300)
    formula = (
        "bs(x, df=6) + C(arm, Treatment('b')) * log(`body mass`) + poly(`body mass`, 2) + I(x > 3)"
    )
    result = fit(family("normal", mu={"formula": formula}), frame)
    whole = result.predict(frame)
    assert whole["log_density"].sum() == approx(result.log_likelihood)
    loaded = pmle.load(result.save(tmp_path / "run"))
    assert loaded.predict(frame.iloc[[7, 3]]).to_numpy() == approx(whole.iloc[[7, 3]].to_numpy())
    with pytest.raises(pmle.PmleError, match=r"row 1, column 'arm': z .* never saw.*a, b, c"):
        loaded.predict(frame.head(1).assign(arm="z"))


def test_weights_place_knots_as_repeats_do(rng):
    frame = pd.DataFrame(
        {"x": rng.normal(size=80), "y": rng.normal(size=80), "w": rng.integers(1, 5, 80)}
    )
    model = family("normal", mu={"formula": "bs(x, df=6)"})
    repeated = fit(model, frame.loc[frame.index.repeat(frame["w"]), ["x", "y"]])
    assert column(fit(model, frame, data={"weights": "w"})) == approx(column(repeated))


def test_lines_that_cross(rng):
    x = rng.normal(size=300)
    y = np.where(rng.random(300) < 0.5, 2 * x, -2 * x) + rng.normal(0, 0.3, 300)
    line = family("normal", mu={"formula": "x"})
    estimates = fit(mixture(line, line), {"y": y, "x": x}).estimates
    assert sorted([estimates["mu[0, x]"], estimates["mu[1, x]"]]) == approx([-2, 2], abs=0.1)


@pytest.mark.parametrize(
    "formula",
    [
        "I(__import__('os').getpid())",
        "np.log(x)",
        "{(x).__class__}",
        "I([i for i in x])",
        "I((lambda: x)())",
        "log(x, out=x)",
        "I(x[0])",
        "I(x * 9**9**9)",
        "I('a' * 999999999999)",
        "bs(x, df=100000000)",
        "Q('x')",
        "I(x == dir())",
        "(a + b + c + d + e + f + g + h)**12",
        "y ~ x",
        "I((x > 0) + (z > 0))",
        "I(x^2)",
        "x + x^2",
        "x +",
    ],
)
def test_a_formula_is_not_code(formula):
    with pytest.raises(pmle.PmleError, match="formula"):
        load_config({"model": family("normal", mu={"formula": formula})})


@pytest.mark.parametrize(
    ("x", "formula", "message"),
    [
        ([1, 0, 3], "log(x)", "row 2, column 'x': 0 makes"),
        (["1", "n.d.", "3"], "x", "'n.d.' is not a number"),
    ],
)
def test_a_bad_covariate_is_named(x, formula, message):
    with pytest.raises(pmle.PmleError, match=message):
        fit(family("normal", mu={"formula": formula}), {"y": [1, 2, 4], "x": x})


def test_densities_are_not_ranked_against_masses(rng):
    ranked = fit(
        [family("normal"), family("poisson"), family("beta")], rng.poisson(4, 100)
    ).to_dict()
    statuses = {own["family"]: own["status"] for own in ranked["candidates"]}
    assert statuses == {"poisson": "converged", "normal": "unsuitable", "beta": "unsuitable"}


@pytest.mark.parametrize("names", [("CD4+", "CD4-"), ("a", "class"), ("scale", "Sepal.Length")])
def test_a_columns_name_does_not_matter(names, rng):
    y, a, b = rng.normal(size=(3, 40)) * [[1], [5], [50]]
    plain = fit(family("normal", mu={"formula": "scale(a) + scale(b)"}), {"y": y, "a": a, "b": b})
    formula = "scale(`{}`) + scale(`{}`)".format(*names)
    odd = fit(family("normal", mu={"formula": formula}), {"y": y, **dict(zip(names, (a, b)))})
    assert column(odd) == approx(column(plain))
    assert names[1] in list(odd.parameters)[2]


def test_a_mean_is_predicted_without_the_outcome():
    result = fit(family("normal", mu={"formula": "x"}), {"y": [0, 1.5, 1.5, 3], "x": [0, 1, 2, 3]})
    predicted = result.predict({"x": [1.5], "y": [None]})
    assert predicted.iloc[0, :2].tolist() == approx([np.nan, 1.5], nan_ok=True)
