"""Families that a user registers, against SciPy."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from models import ROOT, column, family, fit, mixture
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.mode import Mode
from pytest import approx
from scipy import optimize, stats
from twins import assert_is_the_maximum

import pmle
from pmle.backend import graphs, kernels
from pmle.families import FAMILIES, registered

MANUAL = re.findall(r"```python\n(.*?)```", (ROOT / "docs/custom_families.md").read_text(), re.S)


@pytest.fixture(autouse=True, scope="module")
def manual():
    exec("\n".join(MANUAL), names := {"__name__": "manual"})
    yield names
    for name in registered():
        del FAMILIES[name]


def gev(mu, sigma, xi):
    return stats.genextreme(-xi, mu, sigma)


def rayleigh(y, s):
    return pt.log(y / s**2) - (y / s) ** 2 / 2


def test_the_manuals_example_agrees_with_scipy(manual):
    result, y = manual["fit"], manual["annual_maxima"]
    c, mu, sigma = stats.genextreme.fit(y, 0.1, loc=30, scale=8)
    assert column(result) == approx([mu, sigma, -c], abs=1e-3)
    (level,) = result.to_dict()["derived"].values()
    assert level["estimate"] == approx(gev(*column(result)).ppf(0.99), rel=1e-8)


@pytest.mark.parametrize("xi", [-0.3, 0.0, 0.4])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (0, 1e-12), (1e15, 1e9)])
def test_a_moving_support_in_any_units(xi, origin, unit, rng):
    y = gev(origin, unit, xi).rvs(400, random_state=rng)
    assert_is_the_maximum(fit("gev", y), lambda v: gev(*v).logpdf(y).sum())


@pytest.mark.parametrize("xi", [-1.3, -0.3, 0.0, 0.3, 0.7])
def test_tails_moments_and_draws_come_from_the_density(xi, rng):
    twin, values = gev(1e6, 0.5, xi), {"mu": np.float64(1e6), "sigma": 0.5, "xi": xi}
    y, own = twin.ppf([1e-30, 0.01, 0.5, 0.9, 0.999]), FAMILIES["gev"]
    with np.errstate(all="ignore"):
        (above,) = kernels.interval(own, True, False)(y, y, *values.values())
    assert np.exp(above) == approx(twin.sf(y), rel=1e-6 if xi > -1 else 1e-3)
    assert own.moments(**values) == approx(twin.stats(), rel=1e-6, nan_ok=True)
    assert stats.kstest(own.draw(rng, (20_000,), **values), twin.cdf).pvalue > 0.01


def test_a_special_case_can_be_held(rng):
    y = rng.gumbel(3, 2, 200)
    held = fit(family("gev", xi={"fixed": 0}), y)
    assert column(held, "se")[:2] == approx(column(fit("gumbel", y), "se"), rel=1e-6)


def test_a_formula_with_censoring(rng):
    x = rng.normal(size=300)
    y = gev(5 + 3 * x, 1, 0.3).rvs(random_state=rng)
    seen, y = y < 10, np.minimum(y, 10)

    def height(v):
        twin = gev(v[0] + v[1] * x, *v[2:])
        return np.where(seen, twin.logpdf(y), twin.logsf(y)).sum()

    table = {"y": y, "x": x, "seen": seen}
    result = fit(family("gev", mu={"formula": "x"}), table, data={"event": "seen"})
    assert_is_the_maximum(result, height)


@pytest.mark.parametrize("xi", [-0.4, 0.8])
@pytest.mark.parametrize("size", [500, 60_000])
def test_a_regression_starts_with_every_row_inside_the_support(xi, size, rng):
    x = rng.normal(size=size)
    y = gev(5 * x, 1, xi).rvs(random_state=rng)
    slope = fit(family("gev", mu={"formula": "x"}), {"y": y, "x": x}).parameters["mu[x]"]
    assert slope["estimate"] == approx(5, abs=4 * slope["se"])


def test_a_mixture(rng):
    y = np.concatenate([gev(0, 1, -0.2).rvs(300, random_state=rng), rng.normal(7, 1, 200)])

    def height(v):
        return np.log(v[0] * gev(*v[1:4]).pdf(y) + (1 - v[0]) * stats.norm(*v[4:]).pdf(y)).sum()

    best = optimize.minimize(lambda v: -height(v), [0.6, 0, 1, -0.2, 7, 1], method="Nelder-Mead")
    assert fit(mixture("gev", "normal"), y).log_likelihood == approx(-best.fun, abs=1e-3)


def test_intervals_and_a_posterior_agree(rng):
    y = gev(10, 2, 0.1).rvs(600, random_state=rng)
    wald = fit("gev", y, posterior={"draws": 300, "tune": 200, "chains": 2})
    estimate, se = column(wald), column(wald, "se")
    for method in ("profile", "bootstrap"):
        other = fit("gev", y, uncertainty={"intervals": method, "resamples": 199})
        assert (np.abs(column(other, "upper") - estimate - 1.96 * se) < 0.6 * se).all()
    means = [own["mean"] for own in wald.to_dict()["posterior"]["parameters"].values()]
    assert (np.abs(means - estimate) < 0.5 * se).all()


def test_the_pymc_variable_has_the_density_and_draws_in_any_units():
    variable = graphs.distribution(FAMILIES["gev"], {"mu": 1e9, "sigma": 2.0, "xi": [-0.2, 0.3]})
    twin, mode = gev(1e9, 2, np.array([-0.2, 0.3])), Mode("py", None)
    assert pm.logp(variable, 1e9 + 1).eval(mode=mode) == approx(twin.logpdf(1e9 + 1))
    assert support_point(variable).eval(mode=mode) == approx([1e9, 1e9])
    draws = pm.draw(change_dist_size(variable, (4000,), expand=True), random_seed=1, mode=mode)
    assert stats.kstest(twin.cdf(draws).ravel(), "uniform").pvalue > 0.01


def test_a_pymc_distribution(rng):
    y = stats.moyal(1e-9, 2e-9).rvs(300, random_state=rng)
    assert_is_the_maximum(fit("moyal", y), lambda v: stats.moyal(*v).logpdf(y).sum())


def test_a_family_of_counts(rng):
    def logp(y, p):
        return y * pt.log(p) - pt.log(y) - pt.log(-pt.log1p(-p))

    pmle.register_family(
        "series", logp=logp, parameters={"p": "probability"}, support="positive_counts"
    )
    y = stats.logser(0.9).rvs(300, random_state=rng)
    result = fit("series", y, uncertainty={"derived": {"mean": True, "above": [20]}})
    assert_is_the_maximum(result, lambda v: stats.logser(*v).logpmf(y).sum())
    twin = stats.logser(*column(result))
    derived = [own["estimate"] for own in result.to_dict()["derived"].values()]
    assert derived == approx([twin.mean(), twin.sf(20)])


@pytest.mark.parametrize("start", [None, {"s": 1}, lambda y: {"s": y.mean()}])
def test_registering_again_replaces_the_family_in_workers_too(start, rng):
    y, group = rng.rayleigh(3, 200), np.arange(200) % 2
    config = {"model": {"family": "again"}, "data": {"observed": "y", "group_by": "g"}}
    for factor in (1, 2):
        pmle.register_family(
            "again",
            logp=lambda y, s, factor=factor: rayleigh(y, s * factor),
            parameters={"s": "positive"},
            support="positive",
            start=start,
        )
        groups = pmle.fit(config, {"y": y, "g": group}, jobs=1 if start else 2).groups
        assert groups["1"].estimates["s"] == approx(np.sqrt(np.mean(y[1::2] ** 2) / 2) / factor)


def test_a_pickled_fit_works_in_a_new_process(manual):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).simulate(3).iloc[0, 0])"
    done = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(manual["fit"]), capture_output=True
    )
    assert float(done.stdout or "nan") == manual["fit"].simulate(3).iloc[0, 0], done.stderr


def test_a_saved_run_shows_without_its_family(manual, tmp_path, cli, monkeypatch):
    run = manual["fit"].save(tmp_path / "run")
    monkeypatch.delitem(FAMILIES, "gev")
    code, shown, _ = cli("show", run)
    assert code == 0 and "xi" in shown
    with pytest.raises(pmle.PmleError, match=r"'gev' is not known.*register_family"):
        pmle.load(run).simulate(3)


@pytest.mark.parametrize("name", ["moyall", "os.system", 3])
def test_a_config_names_only_what_is_registered(name):
    with pytest.raises(pmle.PmleError, match="'moyal'" if name == "moyall" else "is not known"):
        fit(family(name), [1.0, 2.0])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"name": "normal"}, "built in"),
        ({"name": "a.b"}, "letters, digits"),
        ({"distribution": pm.Moyal}, "either logp or distribution"),
        ({"support": "postive"}, "Did you mean 'positive'"),
        ({"parameters": {"s": "above"}}, "no range for s"),
        ({"parameters": {"w": "positive"}}, "cannot name a parameter"),
        ({"logp": lambda y, s: rayleigh(y, s) if y > 0 else 0}, "switch"),
        ({"logp": lambda y, s: -pt.log(s) - (y / s) ** 2 / 2}, "1.253, not 1"),
    ],
)
def test_a_faulty_definition_is_refused(change, complaint):
    sound = {
        "name": "own",
        "logp": rayleigh,
        "parameters": {"s": "positive"},
        "support": "positive",
    }
    with pytest.raises(pmle.PmleError, match=complaint):
        pmle.register_family(**sound | change)
    assert "own" not in FAMILIES
