"""Likelihood-ratio tests at the edge of a range, and p-values that are only bounds."""

import numpy as np
from models import family, fit

import pmle
from pmle.result.comparison import comparison
from pmle.result.document import as_text
from pmle.result.encoding import plain as as_json


def test_zero_inflation_with_a_formula_gets_a_p_value(rng):
    x = rng.normal(size=200)
    table = {"x": x, "y": rng.poisson(np.exp(1 + x / 2)) * (rng.random(200) < 0.7)}
    on_x = {"formula": "x"}
    plain = fit(family("poisson", mu=on_x), table)
    inflated = fit(family("zero_inflated_poisson", mu=on_x, psi=on_x), table)
    ranked = pmle.compare({"plain": plain, "inflated": inflated}, simulations=19)
    row = ranked.loc["inflated"]
    assert (row["lr_p_value"], row["lr_failed"], row["lr_reached"]) == (0.05, 0, 0)
    assert "p ≤ 0.05 (bootstrap)" in printed(ranked)


def printed(ranked):
    return as_text(comparison(as_json(ranked.reset_index().to_dict("records"))))


def test_a_term_on_one_row_of_many_spoils_the_nesting(rng):
    y, x, z = rng.normal(size=(3, 12_000))
    table = {"y": y, "x": x, "z": z, "rare": 1.0 * (np.arange(len(y)) == 1)}
    formulas = ("rare", "x + z")
    fits = {
        f: fit(family("normal", mu={"formula": f}), table, data={"observed": "y"}) for f in formulas
    }
    assert "lr_against" not in pmle.compare(fits)


def test_only_a_goodness_p_value_at_its_floor_is_a_bound(rng):
    options = {"goodness": {"simulations": 19}}
    assert repr(fit("poisson", rng.geometric(0.1, 200), **options)).count("≤ 0.") == 2
    assert "≤" not in repr(fit("poisson", rng.poisson(4, 200), **options))


def test_slight_zero_inflation_with_a_formula_gets_goodness_p_values():
    rng = np.random.default_rng(1)
    x = rng.normal(size=200)
    table, on_x = {"x": x, "y": rng.poisson(np.exp(0.5 + 0.4 * x))}, {"formula": "x"}
    model = family("zero_inflated_poisson", mu=on_x, psi=on_x)
    tests = fit(model, table, goodness={"simulations": 39}).to_dict()["goodness"]
    assert [own["simulations"] for own in tests.values()] == [39, 39]
    assert all(own["p_value"] > 0.025 for own in tests.values())
