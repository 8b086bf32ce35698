"""Latent classes, against likelihoods written out with SciPy. The matrix has their combinations."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from models import CONFIGS, codes, column, fit, numeric_hessian, said
from pytest import approx
from scipy import optimize, stats

import pmle

WALD = {"intervals": "wald"}
ANSWERS = pd.read_csv(CONFIGS / "data" / "role_conflict.csv")
COUNTED = {"observed": list("abcd"), "weights": "n"}
FAMILIES = {"visits": "poisson", "mass": "gamma"}


def latent(count, columns=None, **more):
    return {"family": "latent_class", "components": count, "columns": columns, **more}


def fitted(model, table, **data):
    return fit(model, table, data={"observed": {"except": []}, **data}, uncertainty=WALD)


def patients(size=200):
    rng = np.random.default_rng(3)
    ill = rng.random(size) < 0.35
    table = pd.DataFrame(
        {
            "cough": np.where(rng.random(size) < 0.2 + 0.6 * ill, "yes", "no"),
            "visits": rng.poisson(1 + 5 * ill),
            "mass": rng.gamma(20, 1 + ill),
        }
    )
    return table.mask(rng.random(table.shape) < 0.1).dropna(how="all")


PATIENTS = patients()


@cache
def of_patients():
    return fitted(latent(2, FAMILIES), PATIENTS)


def joint(free, table=PATIENTS):
    """(classes, rows), from the first weight and each class's p(yes), mu, alpha and beta."""
    classes = []
    for w, (p, mu, alpha, beta) in zip((free[0], 1 - free[0]), free[1:].reshape(2, 4)):
        cells = [
            table.cough.map({"yes": p, "no": 1 - p}),
            stats.poisson.pmf(table.visits, mu),
            stats.gamma.pdf(table.mass, alpha, scale=1 / beta),
        ]
        classes.append(w * np.nanprod(cells, 0))
    return np.array(classes)


FREE = ["w[0]"] + [
    f"{name}[{k}, {of}]"
    for k in (0, 1)
    for name, of in (("p", "cough, yes"), ("mu", "visits"), ("alpha", "mass"), ("beta", "mass"))
]


def free_values(statistic="estimate"):
    return np.array([of_patients().parameters[label][statistic] for label in FREE])


def test_goodmans_two_classes_are_chosen_and_three_are_not_identified():
    """Goodman (1974), table 1, and his finding that the three classes' Jacobian lacks a rank."""
    result = fitted(latent([1, 2, 3, 4]), ANSWERS, **COUNTED)
    assert result.log_likelihood == approx(-504.46767, abs=1e-4)
    shares = [result.parameters[f"p[1, {item}, yes]"]["estimate"] for item in "abcd"]
    assert shares == approx([0.993, 0.940, 0.927, 0.769], abs=1e-3)
    assert result.parameters["w[1]"]["se"] == approx(0.0580926, rel=1e-3)
    rivals = {own["components"]: own for own in result.to_dict()["candidates"]}
    margins = [ANSWERS.groupby(item).n.sum() for item in "abcd"]
    assert rivals[1]["log_likelihood"] == approx(sum(n @ np.log(n / 216) for n in margins))
    assert rivals[3]["status"] == rivals[4]["status"] == "not_identified"
    assert "16 patterns" in rivals[4]["reason"]


def test_mixed_columns_with_empty_cells_reach_the_maximum_with_its_curvature():
    def log_likelihood(free):
        return np.log(joint(free).sum(0)).sum()

    result, at, se = of_patients(), free_values(), free_values("se")
    assert result.status == "converged" and result.to_dict()["n_parameters"] == 9
    assert at[0] > 0.5 and result.log_likelihood == approx(log_likelihood(at))
    slopes = optimize.approx_fprime(at, log_likelihood, 1e-6 * se)
    assert slopes * se == approx(0, abs=1e-3)
    information = -numeric_hessian(log_likelihood, at, 1e-3 * se)
    assert se == approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=1e-3)


def test_units_and_the_order_of_columns_do_not_matter():
    other = fitted(latent(2, FAMILIES), PATIENTS.assign(mass=1e6 * PATIENTS.mass).iloc[:, ::-1])
    jacobian = PATIENTS.mass.count() * np.log(1e6)
    assert other.log_likelihood + jacobian == approx(of_patients().log_likelihood)


def test_new_rows_are_scored_by_the_cells_that_they_have():
    expected, scored = joint(free_values()), of_patients().predict(PATIENTS)
    assert scored["probability[1]"].to_numpy() == approx(expected[1] / expected.sum(0))


def test_draws_have_each_columns_kind_and_the_fitted_means():
    drawn, (w, *rest) = of_patients().simulate(20_000), free_values()
    p, mu, alpha, beta = np.reshape(rest, (2, 4)).T
    assert drawn.visits.dtype.kind == "i"
    found = (drawn.cough == "yes").mean(), drawn.visits.mean(), drawn.mass.mean()
    assert found == approx(np.array([p, mu, alpha / beta]) @ [w, 1 - w], rel=0.03)
    assert drawn.visits.corr(drawn.mass) > 0.5


def test_a_level_that_a_class_never_has_is_a_usable_boundary():
    """The classes lie far apart, so each has the binomial profile of its own rows."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "y": np.r_[rng.normal(size=60), rng.normal(50, size=40)],
            "mark": ["a"] * 20 + ["b"] * 40 + ["a"] * 40,
        }
    )
    sections = {"data": {"observed": ["y", "mark"]}, "uncertainty": {"intervals": "profile"}}
    result = fit(latent(2, {"y": "normal"}), table, **sections)
    never, always = (result.parameters[f"p[1, mark, {level}]"] for level in "ba")
    assert result.status == "boundary" and "p[1, mark, b]" in said(result)
    assert (never["estimate"], never["se"], always["estimate"], always["se"]) == (0, None, 1, None)
    limit = np.exp(-stats.chi2.ppf(0.95, 1) / 2 / 40)
    assert (always["lower"], never["upper"]) == approx((limit, 1 - limit), abs=1e-4)
    assert result.parameters["p[0, mark, a]"]["se"] == approx(np.sqrt(2 / 9 / 60))


def test_a_class_that_is_constant_in_a_score_lies_on_the_floor():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(
        {
            "score": np.r_[rng.integers(1, 7, 70), np.full(40, 10)],
            "mark": rng.choice(["a", "b"], 110),
        }
    )
    result = fitted(latent(2, {"score": "normal"}), table)
    assert result.status == "boundary" and "at_floor" in codes(result)
    assert result.parameters["sigma[1, score]"]["estimate"] == approx(1 / np.sqrt(2 * np.pi))


def test_a_spike_on_a_heap_is_not_a_class():
    rng = np.random.default_rng(4)
    y = np.r_[rng.normal(20, 4, 90), rng.normal(45, 4, 60), np.full(25, 20.0)].round(2)
    table = pd.DataFrame({"y": y, "mark": rng.choice(["a", "b"], len(y))})
    result = fitted(latent(2, {"y": "normal"}), table)
    assert "heaped_values" in codes(result) and "mark =" not in said(result)
    assert min(result.parameters[f"sigma[{k}, y]"]["estimate"] for k in (0, 1)) > 3


def test_the_zeros_of_a_hurdle_are_no_spike_and_an_edge_may_hold_in_one_class():
    """The classes lie far apart in `y`, and the second has no zeros."""
    rng = np.random.default_rng(5)
    spend = rng.lognormal(3, 1, 150).round(2) * (np.arange(150) >= 60)
    table = pd.DataFrame({"y": rng.normal(50 * (np.arange(150) >= 90)), "spend": spend})
    result = fitted(latent(2, {"y": "normal", "spend": "hurdle_log_normal"}), table)
    assert result.status == "boundary" and codes(result) == ["at_edge"]
    psi = [result.parameters[f"psi[{k}, spend]"]["estimate"] for k in (0, 1)]
    assert psi == approx([30 / 90, 1])


def test_one_class_has_each_columns_own_estimate():
    trials = {"family": "binomial", "parameters": {"n": {"fixed": 20}}}
    result = fitted(latent(1, {"visits": trials, "mass": "normal"}), PATIENTS)
    cough, visits, mass = (PATIENTS[name].dropna() for name in PATIENTS)
    p = (cough == "yes").mean()
    expected = [1, 1 - p, p, 20, visits.mean() / 20, mass.mean(), mass.std(ddof=0)]
    assert column(result) == approx(expected)


@pytest.mark.parametrize(
    "model, more, words",
    [
        (latent(2), {}, "'mass' is not listed here, so it is categorical"),
        (latent(2, FAMILIES | {"vists": "poisson"}), {}, "Did you mean 'visits'"),
        (latent(2, {"mass": "poisson"}), {}, "column 'mass'.*cannot come from poisson"),
        (latent(2, {"mass": "laplace"}), {}, "has a kink"),
        (latent(2, {"mass": "uniform"}), {}, "Hold it"),
        (latent(2, FAMILIES, covariance="diag"), {}, "does not have this"),
        (latent(None, FAMILIES), {}, "number of components"),
        (latent(2), {"data": {"observed": "cough"}}, "needs several columns"),
        (latent(2, FAMILIES), {"goodness": {}}, "no such test"),
        ([latent(2, FAMILIES), latent(2, {"mass": "gamma"})], {}, "same categorical columns"),
        ({"family": "normal", "columns": {}}, {"data": {"observed": "mass"}}, "only latent_class"),
    ],
)
def test_what_cannot_work_is_refused(model, more, words):
    with pytest.raises(pmle.PmleError, match=words):
        fit(model, PATIENTS, **{"data": {"observed": list(PATIENTS)}, **more})


def test_a_tiny_probability_stays_inside_while_others_are_zero():
    """Classes that lie far apart are as good as known, so each probability is a share."""
    table = pd.DataFrame(
        [("a", 0, 19_999), ("b", 0, 1), ("a", 100, 6000), ("c", 100, 4000)], columns=["q", "x", "n"]
    )
    table = pd.concat([table.assign(x=table.x + shift) for shift in (0.1, 0.9, 1.3, 2.6, -1.2)])
    found = fitted(latent(2, {"x": "normal"}), table, observed=["q", "x"], weights="n")
    assert found.status == "boundary"
    chances = [found.parameters[f"p[{k}, q, {level}]"]["estimate"] for k in "01" for level in "abc"]
    assert chances == approx([0.99995, 0.00005, 0, 0.6, 0, 0.4], rel=1e-5)
