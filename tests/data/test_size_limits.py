"""The limits on a formula's coefficients and on a mixture's free values."""

import numpy as np
import pandas as pd
import pytest
from models import family, fit, gaussians

import pmle
from pmle.data import design, expansion
from pmle.data.observations import observe
from pmle.io.table import Table
from pmle.model import declare


def crossed(rng, levels, rows):
    factors = {
        name: [f"{name}{i % n}" for i in rng.permutation(rows)] for name, n in levels.items()
    }
    return pd.DataFrame(factors | dict(zip("xyz", rng.normal(size=(3, rows)))))


@pytest.mark.parametrize(
    "text",
    [
        *("a*b", "a:b", "0 + a:b", "a + a:b + b:c", "a*b*c", "(a + b + c + x)**2", "x:a + z:a:b"),
        *("C(a, Sum):b", "I(a):b", "I(a == 'a1'):b", "single*a*b", "2:x + a", "a/b"),
        *("bs(x, df=5)*a", "cr(x, df=4):cc(z, df=3)", "poly(x, 3):a + bs(z, knots=[0, 0.1])"),
        *("I(center(x) * center(x)):a", "0 + bs(scale(x), df=4):b + log(abs(z))"),
    ],
)
def test_the_limit_is_on_the_very_columns_that_formulaic_makes(text, rng, monkeypatch):
    frame = crossed(rng, {"a": 3, "b": 4, "c": 5, "single": 1}, 60)
    table = Table(frame, "the data")
    levels = design.factor_levels(text, table)
    whole = design._expand(text, table, levels, {}).matrix
    monkeypatch.setattr(design, "MAX_COLUMNS", whole.shape[1])
    assert np.allclose(design.encoding(text, table, levels)[0].raw(table), whole.T)
    monkeypatch.setattr(design, "MAX_COLUMNS", whole.shape[1] - 1)
    with pytest.raises(pmle.PmleError, match="coefficients"):
        design.encoding(text, table, levels)


@pytest.mark.parametrize("text", ["a*b", "a:b", "bs(x, df=50):bs(z, df=50)", "a:poly(x, 40)"])
def test_too_many_coefficients_are_refused_before_they_are_formed(text, rng, monkeypatch):
    expand, widths = expansion.expand, [0]

    def measured(*arguments):
        expanded = expand(*arguments)
        widths.append(expanded.matrix.shape[1])
        return expanded

    monkeypatch.setattr(expansion, "expand", measured)
    table = crossed(rng, {"a": 62, "b": 62}, 500)
    with pytest.raises(pmle.PmleError, match="over 2,000 coefficients"):
        fit(family("normal", mu={"formula": text}), table, data={"observed": "y"})
    assert max(widths) <= 50


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_a_mixture_is_limited_by_its_free_values(covariance, rng, monkeypatch):
    rows = rng.normal(size=(90, 3)) + 9 * (np.arange(90) % 2)[:, None]
    table = pd.DataFrame(rows, columns=list("xyz"))
    free = {"full": 19, "tied": 13, "diag": 13, "spherical": 9}[covariance]
    monkeypatch.setattr(declare, "MAX_PARAMETERS", free)
    model, data = gaussians(2, covariance), {"observed": list("xyz")}
    assert fit(model, table, data=data).to_dict()["n_parameters"] == free
    monkeypatch.setattr(declare, "MAX_PARAMETERS", free - 1)
    with pytest.raises(pmle.PmleError, match="free values"):
        fit(model, table, data=data)


def test_ten_tied_components_in_61_columns_are_allowed_and_fifty_are_not(rng):
    table = pd.DataFrame(rng.normal(size=(200, 61))).add_prefix("x")

    def declared(count):
        config = pmle.Config(model=gaussians(count, "tied"), data={"observed": list(table)})
        return declare.declare(config, observe(config, table).encoder)[0]

    assert declared(10).free_count == 2510
    with pytest.raises(pmle.PmleError, match="too much memory"):
        declared(50)
