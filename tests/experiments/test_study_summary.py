"""What a study's summary counts, and what it takes for the truth."""

import numpy as np
import pytest
from models import family
from pytest import approx
from scipy import stats

import pmle

EFFECT = "mu[arm[T.b]]"
ARMS = {"arm": {"levels": ["a", "b"]}, "x": {"family": "normal", "mu": 0, "sigma": 1}}


def study(model, simulate, replicates=1, grid=None, **sections):
    config = {"data": {"simulate": simulate}, "model": model, **sections}
    return pmle.experiment(config | {"experiment": {"replicates": replicates, "grid": grid or {}}})


def test_power_is_that_of_the_z_test():
    model = family("normal", mu={"formula": "x"}, sigma={"fixed": 1})
    truth = {"mu[Intercept]": 0, "mu[x]": 0}
    simulate = {"n": 16, "covariates": {"x": {"levels": [0, 1]}}, "parameters": truth}
    grid = {"data.simulate.parameters.mu[x]": [1]}
    done = study(model, simulate, 40, grid, uncertainty={"terms": True, "intervals": "wald"})
    table = done.summary().set_index("parameter")
    own, z = table.loc["mu[x]"], stats.norm.isf(0.025)  # its standard error is 1/2
    assert own["rejection"] == approx(stats.norm.sf(z - 2), abs=2.5 * own["rejection_mcse"])
    assert (own["truth"], own["width"]) == approx((1, z))
    estimates = done.fits.query("parameter == 'mu[x]'")["estimate"]
    assert own["rejection"] == (estimates.abs() > z / 2).mean()
    assert table.loc["term mu[x]", "rejection"] == own["rejection"]  # here the two tests are one
    assert done.plot().axes[0].lines[0].get_ydata() == [own["rejection"]]


def test_another_candidate_winning_is_no_failure():
    models = [family("normal"), family("laplace")]
    simulate = {"n": 20, "model": family("normal"), "parameters": {"mu": 0, "sigma": 1}}
    done = study(models, simulate, 16, uncertainty={"derived": {"mean": True}})
    table, chosen = done.summary().set_index("parameter"), done.choices().set_index("candidate")
    others = (done.fits.drop_duplicates("replicate")["fitted"] == "laplace").sum()
    assert 0 < others < 16
    assert list(table.loc["mu", ["fits", "other_model", "failed"]]) == [16 - others, others, 0]
    assert list(table.loc["mean", ["fits", "other_model", "failed"]]) == [16, 0, 0]
    assert chosen.loc["laplace", "chosen"] == others / 16
    assert "conditional on" in " ".join(str(done).split())
    clear = study(models, simulate | {"n": 2000}).choices()
    assert dict(zip(clear["candidate"], clear["chosen"])) == {"laplace": 0, "normal": 1}


@pytest.mark.parametrize(
    ("fitted", "expected"),
    [
        ({"formula": "arm + x"}, {EFFECT: 0.5, "mu[x]": 0, "ratio": np.exp(0.5)}),
        ({"formula": "arm", "link": "identity"}, {}),
        ({"formula": "0 + arm"}, {}),
    ],
)
def test_a_coefficient_has_a_truth_only_where_it_keeps_its_meaning(fitted, expected):
    true = family("poisson", mu={"formula": "arm"})
    simulate = {"n": 40, "model": true, "covariates": ARMS}
    simulate["parameters"] = {"mu[Intercept]": 1, EFFECT: 0.5}
    named = {} if fitted["formula"] == "0 + arm" else {"ratio": f"exp(`{EFFECT}`)"}
    derived = {"derived": {"mean": True, "expressions": named}}
    fits = study(family("poisson", mu=fitted), simulate, uncertainty=derived).fits
    truth = fits.set_index("parameter")["truth"].dropna().drop("mu[Intercept]", errors="ignore")
    assert truth.to_dict() == approx(expected | {"mean": np.exp([1, 1.5]).mean()})


def test_the_truth_of_listed_components_is_put_in_the_reported_order():
    model = {"family": "mixture", "components": [{"family": "poisson"}] * 2}
    table = study(model, {"n": 60, "parameters": {"w": [0.3, 0.7], "mu": [40, 2]}}).summary()
    assert list(table["truth"]) == approx([0.7, 2, 0.3, 40])
    assert list(table["bias"] / table["truth"]) == approx([0] * 4, abs=0.5)


def test_each_group_is_summarised_on_its_own():
    simulate = {"n": 40, "covariates": ARMS, "parameters": {"mu": 3}}
    config = {"data": {"simulate": simulate, "group_by": "arm"}, "model": family("poisson")}
    table = pmle.experiment(config | {"experiment": {"replicates": 2}}).summary()
    assert table[["group", "truth", "fits", "failed"]].values.tolist() == [
        ["a", 3, 2, 0],
        ["b", 3, 2, 0],
    ]


def test_a_grid_over_priors_prints_each_posterior():
    priors = [{"family": "normal", "mu": mu, "sigma": 0.01} for mu in (5, 7)]
    config = {
        "model": family("normal", sigma={"fixed": 1}),
        "posterior": {"draws": 50, "tune": 50, "chains": 2},
        "experiment": {"grid": {"posterior.priors.mu": priors}},
    }
    printed = str(pmle.experiment(config, [1.0, 2.0, 6.0])).split("\nsigma")[0]
    assert printed.count("MLE") == printed.count("3.00") == 1
    for mu in (5, 7):
        line = next(line for line in printed.splitlines() if f"normal(mu={mu}," in line)
        assert float(line.split()[-4]) == approx(mu, abs=0.01)
