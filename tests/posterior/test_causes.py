"""A difference from the MLE is put down to the cause that the test built in, and to no other."""

import numpy as np
import pytest
from models import family, fit
from scipy import stats

Z = stats.norm.ppf(np.linspace(0.005, 0.995, 100))
LINE = {"y": Z[np.random.default_rng(1).permutation(100)], "x": 5 + Z}
HELD = family("normal", mu={"formula": "x"}, sigma={"fixed": 1})
CAUSES = (
    "robust",
    "its prior normal",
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
            "its prior normal",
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
    ],
)
def test_the_stated_cause_is_the_real_one(model, table, intervals, priors, label, cause):
    posterior = {"draws": 600, "tune": 100, "chains": 2, "priors": priors}
    result = fit(model, table, uncertainty={"intervals": intervals}, posterior=posterior)
    sentences = result.to_dict()["posterior"]["comparison"]["sentences"]
    (sentence,) = (own for own in sentences if own.startswith(f"{label}:"))
    assert [own for own in CAUSES if own in sentence] == [cause]
