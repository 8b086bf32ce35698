"""Does what each finding advises, as a user would, and checks that it leads somewhere."""

import copy
import re

import numpy as np
import pytest
from models import codes, family, gaussians, mixture, said

import pmle
from pmle.families import FAMILIES

RNG = np.random.default_rng(5)
X, Z = RNG.normal(size=(2, 300))
DOSE = np.repeat([0.0, 1, 2, 4], 6)
ON_X, TEN = {"formula": "x"}, {"n": {"fixed": 10}}
EVENT = {"data": {"event": "seen"}}
CLUMPED = RNG.negative_binomial(3, 0.1, 300) + 1
TWO_GROUPS = np.where(X > 0, 5, -5) + Z


def with_setting(config, name, setting):
    config = copy.deepcopy(config)
    config["model"]["parameters"][name] = setting
    return config


def with_family(config, name):
    model = config["model"]
    own = FAMILIES[name].parameters if name in FAMILIES else ()
    kept = {key: value for key, value in model["parameters"].items() if key in own}
    return config | {"model": gaussians(2) if name == "gaussian_mixture" else family(name, **kept)}


def followed(config, message):
    """One config for each change that the message asks for."""
    model = config["model"]
    if named := re.search(r"the family (\w+(?: or \w+)*)|model there is (\w+)", message):
        yield from (with_family(config, name) for name in (named[1] or named[2]).split(" or "))
    if named := re.search(r"a mixture of (\w+) components", message):
        part = family(named[1], **model["parameters"])
        yield config | {"model": mixture(part, part)}
    if named := re.search(r"component is then (\w+)", message):
        yield config | {"model": mixture(*[named[1]] * len(model["components"]))}
    if named := re.search(r"Give (\w+) a fixed value( or bounds)?", message):
        yield with_setting(config, named[1], {"fixed": 0.5})
        if named[2]:
            yield with_setting(config, named[1], {"bounds": [0.3, 3]})
    if named := re.search(r"[Gg]ive (\w+) the link (\w+)", message):
        yield with_setting(config, named[1], model["parameters"][named[1]] | {"link": named[2]})
    if named := re.search(r"a formula for (\w+)", message):
        yield with_setting(config, named[1], ON_X)
    if named := re.search(r"uncertainty\.intervals: (\w+)", message):
        yield config | {"uncertainty": {"intervals": named[1]}}
    if named := re.search(r"covariance: (\w+)", message):
        yield config | {"model": model | {"covariance": named[1]}}
    if "more components" in message:
        yield config | {"model": model | {"components": model["components"] + 1}}
    if "fewer components" in message:
        yield config | {"model": family(model["components"][0]["family"])}
    if re.search("drop those terms|Remove a term", message):
        (name,) = model["parameters"]
        yield with_setting(config, name, {"formula": "z"})
    if "Fix lower or upper" in message:
        yield with_setting(config, "lower", {"fixed": 0})
    if "Ask for a quantile" in message:
        yield config | {"uncertainty": {"derived": {"quantiles": [0.5]}}}
    if named := re.search(r"Column '(\w+)'.* Leave", message):
        yield config | {"data": {"observed": sorted({*config["data"]["observed"]} - {named[1]})}}


def case(code, model, y, sections=None, **columns):
    model = family(model) if isinstance(model, str) else model
    config = {"model": model, "uncertainty": {"intervals": "wald"}} | (sections or {})
    config["data"] = {"observed": "y"} | config.get("data", {})
    table = {"y": y, "x": X[: len(y)], "z": Z[: len(y)]} | columns
    return pytest.param(code, config, table, id=f"{code}-{model['family']}")


def observing(*names):
    return {"data": {"observed": list(names)}}


@pytest.mark.parametrize(
    ("code", "config", "table"),
    [
        case("runs_away", "weibull", [1, 2, 3, 4], EVENT, seen=[0, 0, 0, 1]),
        case("runs_away", "gamma", [3] * 5),
        case("runs_away", "uniform", [3] * 5),
        case("runs_away", "skew_normal", np.exp(Z[:12])),
        case("runs_away", family("asymmetric_laplace", mu=ON_X), np.exp(2 * Z[:12])),
        case("runs_away", family("laplace", mu=ON_X), 1 + 2 * X),
        case("runs_away", family("beta_binomial", **TEN), [4, 5, 6] * 9),
        case("separation", family("bernoulli", p={"formula": "x + z"}), X > 0),
        case("collinear_terms", family("normal", mu={"formula": "x + I(2 * x)"}), TWO_GROUPS),
        case("flat_likelihood", "cauchy", [0, 1]),
        case("rounding", "gamma", 1e6 + Z),
        case("components_not_distinct", mixture("bernoulli", "bernoulli"), Z > 0),
        case("at_bound", family("normal", mu={"bounds": [1, 2]}), Z),
        case("at_edge", "pareto", np.exp(np.abs(Z))),
        case("at_edge", "zero_inflated_negative_binomial", [4, 5, 6] * 9),
        case(
            "rows_at_edge",
            family("poisson", mu=ON_X | {"link": "identity"}),
            RNG.poisson(2 * DOSE),
            x=DOSE,
        ),
        case("misfit", "poisson", CLUMPED),
        case("misfit", "poisson", RNG.poisson(6, 300) * (X > 0)),
        case("misfit", "poisson", RNG.binomial(10, 0.8, 300)),
        case("misfit", family("binomial", **TEN), RNG.binomial(10, np.where(X > 0, 0.2, 0.8))),
        case("misfit", "exponential", np.r_[0, np.exp(2 * Z[1:])]),
        case("misfit", "gumbel", TWO_GROUPS),
        case("misfit", gaussians(1, "diag"), TWO_GROUPS, observing("y", "z")),
        case("rejected", "poisson", RNG.binomial(10, 0.8, 100), {"goodness": {"simulations": 199}}),
        case("no_mean", "cauchy", Z, {"uncertainty": {"derived": {"mean": True}}}),
        case("constant_column", gaussians(1), np.ones(300), observing("x", "y", "z")),
        case("dependent_column", gaussians(1), X + Z, observing("x", "y", "z")),
    ],
)
def test_advice_leads_to_an_estimate(code, config, table):
    messages = {f["code"]: f["message"] for f in pmle.fit(config, table).findings}
    changed = list(followed(config, messages[code]))
    assert changed, messages[code]
    for own in changed:
        assert pmle.fit(own, table).status in ("converged", "boundary"), own


def test_zero_inflation_is_advised_only_for_extra_zeros():
    for y, is_advised in ((CLUMPED, False), (CLUMPED * (X > 0), True)):
        result = pmle.fit({"model": family("poisson")}, y)
        assert "misfit" in codes(result)
        assert ("zero_inflated" in said(result)) == is_advised


def test_only_what_runs_off_is_said_to():
    table = {"y": [1, 2, 3, 40], "seen": [0, 0, 0, 1]}
    message = said(pmle.fit({"model": family("weibull"), **EVENT}, table))
    assert "alpha runs to infinity" in message
    assert "beta" not in message


def test_every_family_that_can_be_advised_exists():
    advised = {name for own in FAMILIES.values() for name in own.instead}
    assert advised <= {*FAMILIES, "mixture", "gaussian_mixture"}
