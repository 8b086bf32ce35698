"""Known labels, noise and a formula on the weights, against likelihoods written out with SciPy."""

import numpy as np
import pandas as pd
import pytest
from models import codes, column, family, fit, gaussians, mixture, numeric_hessian
from pytest import approx
from scipy import special, stats

import pmle

BY_X = {"formula": "x"}


@pytest.fixture
def table(rng):
    x = rng.normal(size=200)
    is_high = rng.random(200) < special.expit(x)
    y, kind = rng.normal(size=200) + 4 * is_high, np.where(is_high, "high", "low").astype(object)
    frame = pd.DataFrame({"x": x, "y": y, "z": y + rng.normal(size=200), "kind": kind})
    frame = frame.assign(count=rng.poisson(2 + 7 * is_high), some=frame.kind.where(x > 0.5))
    frame["wild"] = np.r_[rng.uniform(-15, 20, 12), y[12:]]
    return frame


def assert_is_the_maximum(result, log_likelihood):
    """With the standard errors of its numerical Hessian."""
    at, se = column(result), column(result, "se")
    assert result.status == "converged" and log_likelihood(at) == approx(result.log_likelihood)
    slopes = [log_likelihood(at + s) - log_likelihood(at - s) for s in np.diag(1e-3 * se)]
    assert np.abs(slopes).max() < 1e-6
    information = -numeric_hessian(log_likelihood, at, 1e-2 * se)
    assert np.sqrt(np.diag(np.linalg.inv(information))) == approx(se, rel=1e-3)


def test_labels_noise_and_a_formula_together(table):
    table.loc[:11, "some"] = None
    model = gaussians(2, w=BY_X) | {"noise": True}
    result = fit(model, table, data={"observed": "wild", "labels": "some"})
    y, x, known = table.wild, table.x, table.some

    def log_likelihood(p):
        w = special.softmax([0 * x, p[2] + p[3] * x, p[6] + p[7] * x], axis=0)
        high = w[0] * stats.norm.pdf(y, p[0], p[1]) * (known != "low")
        low = w[1] * stats.norm.pdf(y, p[4], p[5]) * (known != "high")
        return np.log(high + low + w[2] / np.ptp(y) * known.isna()).sum()

    assert list(result.parameters)[2::4] == ["w[low, Intercept]", "w[noise, Intercept]"]
    assert_is_the_maximum(result, log_likelihood)


def test_a_formula_on_the_weights_of_truncated_counts(table):
    table = table[table["count"] > 0]
    model = mixture("poisson", "poisson", w=BY_X) | {"truncated": {"lower": 1}}
    result = fit(model, table, data={"observed": "count"})
    p = {label: row["estimate"] for label, row in result.parameters.items()}
    w = special.expit(p["w[1, Intercept]"] + p["w[1, x]"] * table.x)
    low, high = stats.poisson(p["mu[0]"]), stats.poisson(p["mu[1]"])
    seen = (1 - w) * low.pmf(table["count"]) + w * high.pmf(table["count"])
    kept = (1 - w) * low.sf(0) + w * high.sf(0)
    assert result.log_likelihood == approx(np.log(seen / kept).sum())


def test_with_every_label_it_is_a_classifier(table):
    data = {"observed": ["y", "z"], "labels": "kind"}
    result = fit(family("gaussian_mixture"), table, data=data)
    for kind, rows in table.groupby("kind"):
        assert result.parameters[f"w[{kind}]"]["estimate"] == approx(len(rows) / 200)
        assert result.parameters[f"mu[{kind}, z]"]["estimate"] == approx(rows.z.mean())
        assert result.parameters[f"cov[{kind}, y, z]"]["estimate"] == approx(
            rows.y.cov(rows.z, ddof=0)
        )
    assert (result.predict(table[["y", "z"]])["class"] == table.kind).mean() > 0.95


def test_a_class_that_no_label_names(table):
    table["some"] = table.some.where(table.some == "low")
    result = fit(gaussians(2), table, data={"observed": "y", "labels": "some"})
    assert result.parameters["mu[new 1]"]["estimate"] == approx(4, abs=0.3)


def test_the_bootstrap_draws_the_labels_too(table):
    data, options = (
        {"observed": "y", "labels": "kind"},
        {"intervals": "bootstrap", "resamples": 199},
    )
    result = fit(gaussians(2), table, data=data, uncertainty=options)
    assert result.parameters["w[low]"]["se"] == approx(0.5 / np.sqrt(200), rel=0.2)


def test_noise_that_is_not_needed_is_an_edge(rng):
    y = rng.binomial(1, 0.5, 200) * 30 + rng.uniform(-1, 1, (2, 200)).sum(0)
    result = fit(gaussians(2) | {"noise": True}, y)
    assert result.status == "boundary" and "at_edge" in codes(result)
    assert result.parameters["w[noise]"]["estimate"] == 0
    assert result.log_likelihood == approx(fit(gaussians(2), y).log_likelihood)


def test_one_component_beside_noise_takes_a_far_row_for_noise(rng):
    y = np.r_[rng.normal(size=(150, 2)), rng.uniform(-12, 12, (15, 2))]
    result = fit(gaussians(1) | {"noise": True}, y)
    assert result.parameters["w[noise]"]["estimate"] == approx(15 / 165, abs=0.02)
    assert list(result.predict(np.array([[0, 0], [99, 0]]))["class"]) == ["0", "noise"]


def test_the_order_of_components_does_not_depend_on_the_covariate(table):
    ours, mirrored = (
        fit(gaussians(2, w=BY_X), table.assign(y=sign * table.y), data={"observed": "y"})
        for sign in (1, -1)
    )
    slope = ours.parameters["w[1, x]"]["estimate"]
    assert slope == approx(-mirrored.parameters["w[1, x]"]["estimate"]) and slope > 0


def test_a_covariate_that_gives_the_class_away_is_separation(table):
    result = fit(gaussians(2, w={"formula": "kind"}), table, data={"observed": "y"})
    assert result.status == "no_maximum" and codes(result) == ["separation"]


def test_a_formula_is_tested_against_constant_weights(table):
    fits = [fit(gaussians(2, **w), table, data={"observed": "y"}) for w in ({}, {"w": BY_X})]
    best = pmle.compare({"constant": fits[0], "by x": fits[1]}).iloc[0]
    ratio = 2 * (fits[1].log_likelihood - fits[0].log_likelihood)
    assert best["lr_p_value"] == approx(stats.chi2.sf(ratio, 1))


@pytest.mark.parametrize(
    ("model", "data", "words"),
    [
        (family("normal"), {"labels": "kind"}, "has no classes"),
        (gaussians(1), {"labels": "kind"}, "names 2 classes"),
        (gaussians(2) | {"truncated": {"lower": -9}}, {"labels": "kind"}, "cannot be combined"),
        (mixture("normal", "laplace") | {"noise": True}, {}, "only gaussian_mixture"),
        (gaussians(2, w=BY_X | {"fixed": [0.5, 0.5]}), {}, "together with a formula"),
    ],
)
def test_what_cannot_work_is_refused(model, data, words, table):
    with pytest.raises(pmle.PmleError, match=words):
        fit(model, table, data={"observed": "y", **data})
