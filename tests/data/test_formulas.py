"""Formulas whose columns, levels or calls could be taken for something else."""

import json

import numpy as np
import pandas as pd
import pytest
from models import column, drop_checksums, family, fit
from pytest import approx
from scipy.interpolate import BSpline
from scipy.stats import norm

import pmle
from pmle.data import expansion
from pmle.data.design import Design
from pmle.io.table import Table


def regression(formula, table, **data):
    return fit(family("normal", mu={"formula": formula}), table, data={"observed": "y", **data})


def least_squares(design, y):
    return design @ np.linalg.lstsq(design, y)[0]


def test_knots_in_any_order(rng):
    x = np.linspace(0, 10, 80)
    table = {"x": x, "y": np.sin(x) + rng.normal(size=80)}
    basis = BSpline.design_matrix(x, [0] * 4 + [2, 5, 8] + [10] * 4, 3).toarray()
    means = regression("bs(x, knots=[5, 2, 8])", table).predict(table)["mean"]
    assert means.to_numpy() == approx(least_squares(basis, table["y"]))
    with pytest.raises(pmle.PmleError, match="must lie from 0 to 10"):
        regression("bs(x, knots=[5, 12])", table)


@pytest.mark.parametrize(
    ("seen", "bounds", "period"),
    [
        (range(1, 13), "", 12),
        (range(24), "", 24),
        (range(200), ", lower_bound=0, upper_bound=365", 365),
    ],
)
def test_a_cycle_keeps_its_ends_apart(seen, bounds, period, rng):
    t = np.tile(seen, 5)
    table = {"t": t, "y": np.sin(2 * np.pi * t / period) + rng.normal(0, 0.05, len(t))}
    result = regression(f"cc(t, df=5, constraints='center'{bounds})", table)
    at = np.array([t.min(), t.max(), t.min() + period])
    first, last, next_first = result.predict({"t": at})["mean"]
    assert (first, last) == approx(np.sin(2 * np.pi * at[:2] / period), abs=0.08)
    assert next_first == approx(first)
    assert f"repeats every {period}." in result.to_dict()["model"]["description"][-1]


@pytest.mark.parametrize(
    "term",
    [
        "I(center(x) * center(x))",
        "I(scale(x) * scale(x) + 0 * scale(x))",
        "scale(center(x) * center(x))",
    ],
)
def test_a_call_twice_in_one_term(term, rng):
    x = rng.exponential(size=50)
    y = x**2 + rng.normal(size=50)
    result = regression(term, {"x": x, "y": y})
    expected = least_squares(np.c_[np.ones(50), (x - x.mean()) ** 2], y)
    assert result.predict({"x": x[:3]})["mean"].to_numpy() == approx(expected[:3])
    assert f"mu[{term}]" in result.estimates


@pytest.mark.parametrize("formula", ["g", "0 + g", "C(g, Treatment('__b'))", "C(g, Sum)"])
def test_any_text_is_a_level(formula, rng):
    levels = ["A", "__b", "__", "_column0_", "_§_§", "c_copy1_"]
    table = pd.DataFrame({"g": levels * 5, "y": rng.normal(size=30)})
    result = regression(formula, table)
    means = table.groupby("g")["y"].transform("mean")
    assert result.predict(table)["mean"].to_numpy() == approx(means.to_numpy())
    if formula == "0 + g":
        assert set(result.estimates) == {"sigma", *(f"mu[g[{level}]]" for level in levels)}


def test_a_saved_design_keeps_the_terms_that_it_was_fitted_with():
    saved = {"formula": "g", "levels": {"g": ["A", "__b", "c"]}, "state": {}, "dependent": []}
    saved |= {"terms": ["Intercept", "g[T.c]"], "basis": np.eye(2), "reach": [1, 1]}
    table = Table(pd.DataFrame({"g": ["A", "__b", "c"]}), "new rows")
    assert Design.from_json(saved).matrix(table).tolist() == [[1, 1, 1], [0, 0, 1]]


@pytest.mark.parametrize(
    ("name", "others"), [("Intercept", "1"), ("a:b", "a:b"), ("log(a)", "log(a)")]
)
def test_a_column_named_like_another_term(name, others, rng):
    a, b, own, y = rng.uniform(1, 2, (4, 30))
    result = regression(f"{others} + `{name}`", {"a": a, "b": b, name: own, "y": y})
    plain = regression(f"{others} + own", {"a": a, "b": b, "own": own, "y": y})
    assert column(result) == approx(column(plain))
    assert result.estimates[f"mu[`{name}`]"] == approx(plain.estimates["mu[own]"])


def test_a_spline_reaches_every_streamed_row(large, small_parts):
    formula = "bs(z * life, knots=[1, 3])"
    model, data = family("normal", mu={"formula": formula}), {"observed": "x"}
    streamed = fit(model, large / "t.parquet", data=data | {"stream": True})
    assert column(streamed) == approx(column(fit(model, large / "t.parquet", data=data)), abs=1e-4)


def test_a_reopened_run_encodes_its_own_rows_as_it_was_saved(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("pmle.report.figures._panels", lambda state: {})
    table = {"x": rng.normal(size=30), "y": rng.normal(size=30)}
    file = regression("center(x)", table).save(tmp_path / "run") / "designs.json"
    saved = json.loads(file.read_text())
    saved[""]["center(x)"]["state"]["center(_column0_)"]["center"] = 7.0
    file.write_text(json.dumps(saved))
    drop_checksums(file.parent)
    observations = pmle.load(file.parent).state.observations
    _, centred = observations.encoder.designs["center(x)"].raw(observations.table)
    assert centred == approx(table["x"] - 7)


@pytest.mark.parametrize("count", [40, 12_000])
def test_a_fit_expands_its_formula_once(count, rng, monkeypatch):
    expand, lengths = expansion.expand, []

    def measured(aliased, frame, state):
        lengths.append(len(frame))
        return expand(aliased, frame, state)

    monkeypatch.setattr(expansion, "expand", measured)
    x, is_b, y = rng.normal(size=count), rng.random(count) < 0.5, rng.normal(size=count)
    result = regression("x + g", {"x": x, "g": np.where(is_b, "b", "a"), "y": y})
    assert lengths == [count]
    residuals = y - least_squares(np.c_[np.ones(count), x, is_b], y)
    assert result.log_likelihood == approx(norm.logpdf(residuals, 0, residuals.std()).sum())
