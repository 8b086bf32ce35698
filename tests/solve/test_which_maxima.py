"""Recording steps, heaps and chance alignments: which of a mixture's maxima is the estimate."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from models import gaussians, mixture
from pytensor.compile.mode import Mode
from pytest import approx
from scipy import optimize, stats

import pmle
from pmle.data.precision import recording_step
from pmle.model.covariance import NAMES
from pmle.model.model import LEAST_SPREAD
from pmle.solve import search


def fit(model, table, **sections):
    observed = {"observed": list(table)} if isinstance(table, pd.DataFrame) else {}
    data = observed | sections.pop("data", {})
    return pmle.fit({"model": model, "data": data, **sections}, table)


def findings(fitted):
    return {finding["code"]: finding["message"] for finding in fitted.to_dict()["findings"]}


def estimates(fitted):
    return {label: row["estimate"] for label, row in fitted.to_dict()["parameters"].items()}


def scores(rng):
    """Two classes on a scale from 1 to 10. The first is constant in `c`."""
    low, high = rng.normal(3, 1, (120, 3)), rng.normal(7, 1.5, (80, 3))
    low[:, 2] = 1
    return pd.DataFrame(np.clip(np.r_[low, high].round(), 1, 10), columns=list("abc"))


@pytest.mark.parametrize("step", [1, 0.1, 0.25, 2.54, 1e-9])
def test_the_step_is_found_in_any_units(step, rng):
    y = step * (1000.5 + rng.normal(0, 8, 200).round())
    for values in (y, np.r_[y, y.mean()]):  # an imputed mean does not hide it
        assert recording_step(*np.unique(values, return_counts=True)) == approx(step)
    assert recording_step(*np.unique(step * rng.normal(size=200), return_counts=True)) == 0


@pytest.mark.parametrize("form", ["diag", "full"])
def test_a_class_that_is_constant_in_a_score_lies_on_the_floor(form, rng):
    table = scores(rng)
    fitted = fit(gaussians(2, form), table)
    label, least = (
        ("sigma[0, c]", LEAST_SPREAD) if form == "diag" else ("cov[0, c, c]", 0.5 / np.pi)
    )
    assert fitted.status == "boundary" and "c (step 1)" in findings(fitted)["at_floor"]
    assert estimates(fitted)[label] == approx(least, rel=1e-4)
    assert fitted.to_dict()["parameters"]["mu[0, a]"]["se"] == approx(1 / np.sqrt(120), rel=0.2)
    units = np.array([1e3, 0.01, 2.54])
    other = fit(gaussians(2, form), (table * units).iloc[::-1, ::-1])
    assert other.log_likelihood == approx(fitted.log_likelihood - 200 * np.log(units).sum())
    assert fit(gaussians(2, form), table, data={"step": {"c": 2}}).bic > fitted.bic


@pytest.mark.parametrize("form", NAMES)
def test_no_form_goes_below_the_floor(form, rng):
    y = (rng.random((200, 2)) < 0.04) + np.repeat([[0, 0], [5, 9]], 100, 0)
    fitted = fit(gaussians(2, form), pd.DataFrame(y, columns=["a", "b"]))
    spread = next(v for label, v in estimates(fitted).items() if label.startswith(("sigma", "cov")))
    assert fitted.status == "boundary"
    assert spread == approx(LEAST_SPREAD ** (2 if form in ("full", "tied") else 1))


@pytest.mark.filterwarnings("ignore:`find_MAP` will:FutureWarning")
def test_a_floor_across_columns_against_a_general_optimiser(rng):
    a = np.r_[rng.normal(0, 3, 60), rng.normal(5, 3, 60)].round()
    y = np.c_[a, np.r_[a[:60], rng.normal(0, 3, 60).round()]]  # the first class has b = a
    fitted = fit(gaussians(2), y)

    def loss(p):
        total = 0
        for w, (mu1, mu2, l11, l21, l22) in zip((p[0], 1 - p[0]), p[1:].reshape(2, 5)):
            factor = np.array([[l11, 0], [l21, l22]])
            cov = LEAST_SPREAD**2 * np.eye(2) + factor @ factor.T
            total += w * stats.multivariate_normal([mu1, mu2], cov).pdf(y)
        return -np.log(total).sum()

    start = [0.5, 0, 0, 3, 3, 0.3, 5, 0, 3, 0, 3]
    best = optimize.minimize(loss, start, bounds=[(0.2, 0.8)] + [(None, None)] * 10, tol=1e-12)
    assert fitted.status == "boundary" and fitted.log_likelihood == approx(-best.fun, abs=1e-5)
    model = pmle.build_model({"model": gaussians(2)}, y)
    with pytensor.config.change_flags(cxx="", mode=Mode("py", "fast_compile")):
        found = pm.find_MAP(model=model, progressbar=False)
    assert found["cov"][0, 0, 1] == approx(list(estimates(fitted).values())[4], rel=1e-3)


@pytest.mark.parametrize("method", ["bootstrap", "profile", "sandwich"])
def test_intervals_respect_the_floor(method, rng):
    options = {"intervals": method, "resamples": 39}
    fitted = fit(gaussians(2), scores(rng)[["a", "c"]], uncertainty=options)
    rows = fitted.to_dict()["parameters"]
    assert rows["mu[0, a]"]["lower"] < 3 < rows["mu[0, a]"]["upper"]
    assert (rows["cov[0, c, c]"]["lower"] or 1) >= 0.999 * LEAST_SPREAD**2


@pytest.mark.parametrize("model", [gaussians(2), mixture("normal", "logistic")])
def test_a_heap_is_named_and_is_not_a_component(model, rng):
    y = np.r_[rng.normal(40, 10, 150).round(), rng.normal(90, 15, 100).round(), [50] * 90]
    fitted = fit(model, y)
    assert min(v for label, v in estimates(fitted).items() if label.startswith("s")) > 4
    assert "= 50" in findings(fitted)["heaped_values"]
    assert "rows with y = 50" in findings(fitted)["set_aside"]


def test_a_few_distant_rows_count_unless_they_line_up(rng):
    crowd = rng.normal(size=100)
    assert estimates(fit(gaussians(2), np.r_[crowd, 6, 6.7, 7.5]))["w[1]"] == approx(3 / 103, 0.01)
    lined_up = fit(gaussians(2), np.r_[crowd, 2.9, 2.903, 2.907])
    assert min(v for label, v in estimates(lined_up).items() if "sigma" in label) > 0.05
    assert "by chance" in findings(lined_up)["set_aside"]


def test_two_groups_of_fifty_rows_in_thirty_columns(rng):
    y = rng.normal(size=(100, 30)) + np.repeat([[0], [3]], 50, 0)
    assert estimates(fit(gaussians(2), y))["w[0]"] == approx(0.5)


def test_goodness_of_fit_allows_for_rounding(rng):
    def p_value(y):
        fitted = fit({"family": "normal"}, y.round(), goodness={"simulations": 99})
        return fitted.to_dict()["goodness"]["ad"]["p_value"]

    assert 0.25 < np.mean([p_value(rng.normal(5, 1.2, 300)) for _ in range(12)]) < 0.75
    assert p_value(rng.gamma(2, 1.2, 300)) == 0.01


def test_a_rare_maximum_earns_more_search_and_then_a_finding(rng, monkeypatch):
    y = np.r_[rng.normal(0, 1, 60), rng.normal(5, 1, 40)]
    easy, thorough = fit(gaussians(2), y), fit(gaussians(2) | {"search": "thorough"}, y)
    monkeypatch.setattr(search, "CONFIRMED", np.inf)
    rare = fit(gaussians(2), y)
    starts = [fitted.to_dict()["evidence"]["starts"] for fitted in (easy, rare, thorough)]
    assert 4 * starts[0] < starts[1] < starts[2] / 2
    assert "rare_maximum" not in findings(easy)
    assert "search: thorough" in findings(rare)["rare_maximum"]


def test_a_saved_run_keeps_its_steps(tmp_path, rng, as_in_a_fit):
    fitted = fit(gaussians(2), scores(rng))
    fitted.save(tmp_path / "run")
    resumed = pmle.load(tmp_path / "run").state.solution
    assert resumed.log_likelihood == approx(fitted.log_likelihood)
