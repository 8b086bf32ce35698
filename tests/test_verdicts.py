import numpy as np
import pytest
from models import codes, column, family, fit, gaussians, mixture, said
from pytest import approx
from scipy import stats

from pmle.families import FAMILIES

RNG = np.random.default_rng(3)
X, Z = RNG.normal(size=(2, 200))
EVENT, INTERVAL = {"event": "seen"}, {"observed": {"lower": "a", "upper": "b"}}
RARE = np.arange(200) < 5
SPREADS = [n for n, f in FAMILIES.items() if not f.support.whole and len(f.parameters) > 1]


@pytest.mark.parametrize(
    ("model", "table", "data", "status", "word"),
    [
        *((name, [0.3] * 5, {}, "no_maximum", "runs to") for name in SPREADS),
        (
            family("bernoulli", p={"formula": "x + z"}),
            {"y": X > 0, "x": X, "z": Z},
            {},
            "no_maximum",
            "p[x]",
        ),
        (
            family("bernoulli", p={"formula": "x + arm"}),
            {"y": (X > Z) | RARE, "x": X, "arm": np.where(RARE, "b", "a")},
            {},
            "no_maximum",
            "arm",
        ),
        (
            family("normal", mu={"formula": "x"}),
            {"y": 1 + 2 * X, "x": X},
            {},
            "no_maximum",
            "sigma",
        ),
        (
            family("laplace", mu={"formula": "x"}),
            {"y": 1 + 2 * X, "x": X},
            {},
            "no_maximum",
            "b runs",
        ),
        (family("normal", truncated={"lower": 0}), np.exp(Z), {}, "no_maximum", "mu"),
        ("exponential", {"y": [1, 2, 3], "seen": [0, 0, 0]}, EVENT, "no_maximum", "lam"),
        ("weibull", {"y": [1, 2, 3], "seen": [0, 0, 0]}, EVENT, "no_maximum", "beta"),
        ("normal", {"a": [0, 1, 2], "b": [3, 4, 5]}, INTERVAL, "no_maximum", "sigma"),
        ("normal", {"a": [None, 2, 2], "b": [2, None, None]}, INTERVAL, "not_identified", "sigma"),
        ("cauchy", [0, 1], {}, "not_identified", "alpha"),
        ("gamma", 1e6 + Z, {}, "not_converged", "rounding"),
        (family("poisson", mu={"fixed": 0}), [0, 1], {}, "not_converged", "fixed"),
        (mixture("bernoulli", "bernoulli"), Z > 0, {}, "not_identified", "fewer"),
        (mixture("poisson", "poisson"), RNG.binomial(10, 0.5, 300), {}, "not_identified", "fewer"),
        (mixture("normal", "normal", "normal"), [1, 2, 3] * 20, {}, "no_maximum", "fewer"),
        (gaussians(2, mu={"fixed": 0}, sigma={"fixed": 1}), Z, {}, "not_identified", "w[0]"),
        (gaussians(2), [1, 1, 2, 2], {}, "no_maximum", "fewer"),
    ],
)
def test_no_estimate_is_invented(model, table, data, status, word):
    if model == "von_mises":
        pytest.importorskip("pymc", "6.5", reason="its earlier density overflows as kappa grows")
    result = fit(model, table, data=data)
    assert result.status == status
    assert word in said(result)
    assert result.bic is None
    assert all(own["estimate"] is None or own["fixed"] for own in result.parameters.values())


@pytest.mark.parametrize(
    ("name", "y", "limit", "word"),
    [
        ("student_t", RNG.uniform(size=200), "normal", "nu"),
        ("zero_inflated_poisson", RNG.poisson(5, 100) + 1, "poisson", "psi"),
        ("zero_inflated_negative_binomial", RNG.binomial(10, 0.6, 100), "poisson", "alpha"),
        ("negative_binomial", RNG.binomial(1000, 0.02, 50_000) // 2, "poisson", "alpha"),
    ],
)
def test_a_limit_is_the_simpler_family(name, y, limit, word):
    result, simpler = (fit(own, y, uncertainty={"intervals": "wald"}) for own in (name, limit))
    assert result.status == "boundary"
    assert word in said(result)
    assert result.log_likelihood == approx(simpler.log_likelihood, abs=1e-7)
    assert result.parameters["mu"] == approx(simpler.parameters["mu"], rel=1e-6)


def test_a_bound_gives_the_constrained_maximum():
    result = fit(family("normal", mu={"bounds": [1, 2]}), Z)
    assert result.status == "boundary"
    assert column(result) == approx([1, np.sqrt(np.mean((Z - 1) ** 2))])
    assert result.parameters["mu"]["se"] is None


def test_intervals_stay_inside_bounds():
    result = fit(family("normal", sigma={"bounds": [0.1, 1.01 * Z.std()]}), Z)
    assert result.parameters["sigma"]["upper"] == 1.01 * Z.std()


def test_a_rare_level_in_a_large_table_is_neither_lost_nor_separated(rng):
    arm = np.where(np.arange(100_000) == 777, "rare", "usual")
    y = np.where(arm == "rare", 7, rng.poisson(2, 100_000))
    model = family("poisson", mu={"formula": "0 + arm"})
    assert fit(model, {"y": y, "arm": arm}).estimates["mu[arm[rare]]"] == approx(
        np.log(7), abs=1e-3
    )
    assert fit(model, {"y": y * (arm != "rare"), "arm": arm}).status == "no_maximum"


def test_far_truncation_keeps_its_digits(rng):
    y = stats.truncnorm(40, np.inf).rvs(3000, random_state=rng)
    result = fit(family("normal", truncated={"lower": 40}, sigma={"fixed": 1}), y)
    mu = result.estimates["mu"]
    assert stats.truncnorm(40 - mu, np.inf, mu).mean() == approx(y.mean(), abs=1e-6)


def test_misfit_names_a_family(rng):
    assert "negative_binomial" in said(fit("poisson", rng.negative_binomial(2, 0.3, 200)))
    assert "student_t" in said(fit("normal", rng.standard_t(2, 500)))
    assert not any("misfit" in codes(fit("poisson", rng.poisson(3, 50))) for _ in range(40))


def test_a_kink_beside_a_plateau():
    y = np.random.default_rng(4).exponential(size=40).round(2) + 0.01
    held = (family("laplace", {"lower": 0}, mu={"fixed": mu}) for mu in np.sort(y)[:15])
    best = max(fit(model, y).log_likelihood for model in held)
    assert fit(family("laplace", {"lower": 0}), y).log_likelihood == approx(best)
