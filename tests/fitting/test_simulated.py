"""What `data.simulate` draws."""

import numpy as np
import pandas as pd
import pytest
from models import CONFIGS, family
from pytest import approx
from scipy import stats

import pmle
from pmle.config import load_config
from pmle.fitting.simulated import simulated_table

ARM = {"arm": {"levels": ["placebo", "drug"]}}
BY_ARM = family("poisson", mu={"formula": "arm"})
EFFECT = {"mu[Intercept]": 1, "mu[arm[T.drug]]": 0.5}


def drawn(model, data=(), /, **simulate):
    config = {"model": model, "data": {"simulate": simulate, **dict(data)}}
    return simulated_table(load_config(config)).frame


def test_a_seed_gives_the_data_that_it_gave_in_the_first_release():
    frame = drawn(family("normal"), n=3, parameters={"mu": 3, "sigma": 2})
    assert list(frame["y"]) == approx(
        [3.144429164476752, 1.3371193611233143, 3.7183598277093655], rel=1e-12
    )
    truncated = {"family": "gaussian_mixture", "components": 2, "truncated": {"lower": 1}}
    frame = drawn(truncated, n=4, parameters={"w": [0.4, 0.6], "mu": [0, 3], "sigma": [1, 1]})
    assert list(frame["y"]) == approx([2.062562147, 2.6652353806, 3.8375282675, 4.5730274199])


@pytest.mark.parametrize("n", [24, 31])
def test_factors_are_balanced_and_crossed(n):
    factors = {"sex": {"levels": ["f", "m"]}, "dose": {"levels": [0, 5], "ratio": [2, 4]}}
    model = family("poisson", mu={"formula": "arm + sex + dose"})
    truth = EFFECT | {"mu[sex[T.m]]": 0, "mu[dose]": 0}
    frame = drawn(model, n=n, covariates=ARM | factors, parameters=truth)
    assert np.ptp(frame["arm"].value_counts()) == np.ptp(frame["sex"].value_counts()) == n % 2
    assert (frame["dose"] == 5).sum() == approx(2 * n / 3, abs=0.7)
    cells = frame[frame["dose"] == 0].value_counts(["arm", "sex"])
    assert len(cells) == 4 and np.ptp(cells) <= n % 2


def test_offsets_and_trials_follow_their_covariates():
    years = {"years": {"family": "uniform", "lower": 1, "upper": 9}}
    model = family("poisson", mu={"formula": "arm", "offset": "log(years)"})
    totals = (
        drawn(model, n=20_000, covariates=ARM | years, parameters=EFFECT)
        .groupby("arm", observed=True)
        .sum()
    )
    assert list(totals["y"] / totals["years"]) == approx(np.exp([1, 1.5]), rel=0.01)
    trials = {"m": {"levels": [5, 50], "shares": [0.8, 0.2]}}
    model = family("binomial", n={"column": "m"})
    frame = drawn(model, n=20_000, covariates=trials, parameters={"p": 0.3})
    assert (frame["m"] == 5).mean() == approx(0.8, abs=0.01)
    assert list(frame.groupby("m")["y"].mean()) == approx([1.5, 15], rel=0.02)


def test_censoring_and_gaps_have_their_chances():
    given = {"n": 20_000, "parameters": {"lam": 1}}
    censoring = {"at": 1, "random": {"family": "exponential", "lam": 0.5}}
    whole = drawn(family("exponential"), **given)
    frame = drawn(
        family("exponential"), {"event": "seen"}, censoring=censoring, missing=0.2, **given
    )
    assert frame["seen"].mean() == approx((1 - np.exp(-1.5)) / 1.5, abs=0.01)
    assert frame["y"].isna().mean() == approx(0.2, abs=0.01)
    kept = frame.dropna()
    assert kept["y"].max() == 1
    assert (kept["y"] == whole["y"][kept.index]).equals(kept["seen"] == 1)
    assert (
        stats.kstest(kept["y"][kept["y"] < 1], stats.truncexpon(1.5, scale=1 / 1.5).cdf)[1] > 0.01
    )


def test_covariates_come_from_a_file_beside_allocated_ones():
    file = CONFIGS / "data" / "penguins.csv"
    birds = pd.read_csv(file)[["sex", "mass"]].dropna()
    model = family("poisson", mu={"formula": "arm + sex + mass"})
    given = {"file": str(file), "covariates": ARM}
    given["parameters"] = EFFECT | {"mu[sex[T.male]]": 0.2, "mu[mass]": 1e-4}
    assert list(drawn(model, **given)["mass"]) == list(birds["mass"])
    fit = pmle.fit({"model": model, "data": {"simulate": given | {"n": 2000}}})
    for label, value in given["parameters"].items():
        assert fit.estimates[label] == approx(value, abs=4 * fit.parameters[label]["se"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": None}, "number of rows"),
        ({"covariates": {}}, "uses arm, which is not simulated"),
        ({"parameters": {"mu": 3}}, "mu has a formula"),
        ({"parameters": {"mu[Intercept]": 1}}, r"mu\[arm\[T.drug\]\] has no true value"),
        ({"parameters": {"mu[arm[drug]]": 1}}, r"Did you mean 'mu\[arm\[T.drug\]\]'"),
        ({"parameters": EFFECT | {"mu[Intercept]": 500}}, "scale of its link"),
        ({"covariates": {"arm": {"levels": ["a", "b"], "ratio": [1]}}}, "one for each"),
        ({"covariates": {"arm": {"family": "normal", "mu": 0}}}, "sigma has no value"),
        ({"covariates": {"arm": {"family": "poisson", "mu": -1}}}, "arm.mu: -1 is outside"),
        ({"covariates": ARM | {"y": 1}}, "cannot be a covariate"),
        ({"covariates": {"arm": "normal(0, 1)"}}, "is not a covariate"),
        ({"censoring": {"at": 3}}, "Add data.event"),
        ({"missing": {"arn": 0.1}}, "Did you mean 'arm'"),
        ({"model": family("poisson", mu={"formula": "bs(x, df=4)"})}, "no true values"),
    ],
)
def test_what_cannot_be_drawn_is_explained(change, message):
    with pytest.raises(pmle.PmleError, match=message):
        drawn(BY_ARM, **{"n": 10, "covariates": ARM, "parameters": EFFECT} | change)
