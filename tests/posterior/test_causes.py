"""A difference from the MLE is put down to the cause that the test built in, and to no other."""

import numpy as np
import pytest
from models import family, fit, gaussians
from scipy import stats

Z = stats.norm.ppf(np.linspace(0.005, 0.995, 100))
LINE = {"y": Z[np.random.default_rng(1).permutation(100)], "x": 5 + Z}
HELD = family("normal", mu={"formula": "x"}, sigma={"fixed": 1})
CAUSES = (
    "robust",
    "its prior",
    "the prior on",
    "default prior",
    "skewed",
    "limit",
    "parabola",
)


@pytest.mark.parametrize(
    ("model", "table", "intervals", "priors", "label", "cause"),
    [
        (family("normal", sigma={"fixed": 1}), 3 * Z, "sandwich", {}, "mu", "robust"),
        (
            HELD,
            LINE,
            "wald",
            {"mu[x]": {"family": "normal", "mu": 0.5, "sigma": 0.02}},
            "mu[x]",
            "its prior",
        ),
        (
            HELD,
            LINE,
            "wald",
            {"mu[x]": {"family": "normal", "mu": 0.5, "sigma": 0.1}},
            "mu[Intercept]",
            "the prior on",
        ),
        (
            family("normal", sigma={"fixed": 1}),
            Z,
            "wald",
            {"mu": {"family": "uniform", "lower": -0.05, "upper": 0.05}},
            "mu",
            "limit",
        ),
        ("poisson", [1, 0, 1], "profile", {}, "mu", "skewed"),
        (
            "poisson",
            [1, 0, 1],
            "profile",
            {"mu": {"family": "half_normal", "sigma": 9}},
            "mu",
            "skewed",
        ),
    ],
)
def test_the_stated_cause_is_the_real_one(model, table, intervals, priors, label, cause):
    posterior = {"draws": 600, "tune": 100, "chains": 2, "priors": priors}
    result = fit(model, table, uncertainty={"intervals": intervals}, posterior=posterior)
    sentences = result.to_dict()["posterior"]["comparison"]["sentences"]
    (sentence,) = (own for own in sentences if own.startswith(f"{label}:"))
    assert [own for own in CAUSES if own in sentence.replace("limit of its", "limit")] == [cause]


def test_tied_entries_share_one_sentence():
    priors = {"sigma": {"family": "log_normal", "mu": 0.3, "sigma": 0.05}}
    posterior = {"draws": 500, "tune": 100, "chains": 2, "priors": priors}
    result = fit(gaussians(2, "tied"), np.r_[Z, Z + 12], posterior=posterior).to_dict()
    (sentence,) = (
        own for own in result["posterior"]["comparison"]["sentences"] if "its prior" in own
    )
    assert sentence.startswith("sigma[0], sigma[1]: the posterior mean is")


def test_a_prior_that_has_won_is_blamed_for_what_it_carries_along():
    priors = {"mu[x]": {"family": "normal", "mu": 0.5, "sigma": 0.005}}
    posterior = {"priors": priors, "chains": 2, "draws": 500, "tune": 150}
    result = fit(HELD, LINE, posterior=posterior, data={"observed": "y"}).to_dict()
    (sentence,) = (s for s in result["posterior"]["comparison"]["sentences"] if "Intercept" in s)
    assert "the prior on mu[x] pulls it down" in sentence
