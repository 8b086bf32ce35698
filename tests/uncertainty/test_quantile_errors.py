"""A quantile regression's default errors, against their limits in closed form."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from models import codes, column, family, fit, said
from pytest import approx
from scipy import stats


def at_level(level, **parameters):
    kappa = {"fixed": float(np.sqrt(level / (1 - level)))}
    return family("asymmetric_laplace", kappa=kappa, **({"mu": {"formula": "x"}} | parameters))


def errors(result):
    return result.summary().filter(like="mu", axis=0)["se"].to_numpy(float)


def uneven(rng, n):
    x = rng.lognormal(0, 0.7, n)
    return pd.DataFrame({"x": x, "y": x + (1 + 2 * x) * rng.normal(size=n)})


@pytest.mark.parametrize(("level", "n"), [(0.1, 15_000), (0.5, 15_000), (0.9, 50_000)])
def test_errors_hold_under_uneven_normal_noise(level, n, rng):
    table = uneven(rng, n)
    design = np.c_[np.ones(n), table["x"]]
    density = stats.norm.pdf(stats.norm.ppf(level)) / (1 + 2 * design[:, 1])
    bread = np.linalg.inv((design.T * density) @ design)
    limit = np.sqrt(level * (1 - level) * np.diag(bread @ design.T @ design @ bread))
    assert errors(fit(at_level(level), table)) == approx(limit, rel=0.12)


def test_errors_hold_with_a_formula_for_the_scale(rng):
    x = rng.integers(2, size=10_000)
    model = family("laplace", mu={"formula": "x"}, b={"formula": "x"})
    result = fit(model, {"x": x, "y": (1 + 9 * x) * rng.uniform(size=len(x))})
    variances = np.array([1, 100]) / (4 * np.bincount(x))
    assert errors(result) == approx(np.sqrt(variances.cumsum()), rel=0.12)


def test_a_plain_quantile_and_its_draws():
    result = fit(at_level(0.9, mu={}), stats.expon.ppf((np.arange(10_000) + 0.5) / 10_000))
    assert errors(result) == approx([np.sqrt(0.09 / 10_000) / 0.1], rel=0.03)
    assert result.state.draws.values[..., 1].std() == approx(errors(result)[0], rel=0.1)


def test_wald_still_gives_the_models_errors(rng):
    table = uneven(rng, 200)
    model = family("laplace", mu={"formula": "x"})
    result = fit(model, table, uncertainty={"intervals": "wald"})
    design = np.c_[np.ones(200), table["x"]]
    unscaled = np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    assert errors(result) == approx(result.estimates["b"] * unscaled)


def test_units_order_and_weights_do_not_matter(rng):
    table = uneven(rng, 150).assign(n=rng.integers(1, 4, 150))
    weighted = errors(fit(at_level(0.8), table, data={"weights": "n"}))
    repeated = table.loc[table.index.repeat(table["n"]), ["x", "y"]].sample(frac=1, random_state=0)
    rescaled = errors(fit(at_level(0.8), repeated * [1e3, 1e-6]))
    assert rescaled * [1e6, 1e9] == approx(weighted, rel=1e-6)


def test_ties_and_a_level_of_one_row_leave_errors_of_the_datas_size(rng):
    table = {"x": ["a"] * 100 + ["b"] * 100 + ["c"], "y": rng.poisson(0.9, 201)}
    found = errors(fit(family("laplace", mu={"formula": "x"}), table))
    assert (found > 0.02).all()
    assert found[1] < 0.5 < found[2] < 5


def test_findings_say_what_still_holds(rng):
    assert "thin_tail" in codes(fit(at_level(0.98), uneven(rng, 100)))
    result = fit(at_level(0.9), uneven(rng, 400))
    assert codes(result) == ["misfit"]
    assert "intervals do not rest on that distribution" in said(result)


def test_prediction_and_the_plot_give_the_fitted_quantile(rng):
    table = uneven(rng, 300)
    result = fit(at_level(0.9), table)
    _, intercept, slope, _ = column(result)
    predicted = result.predict(table[["x"]])["quantile[0.9]"]
    assert predicted.to_numpy() == approx(intercept + slope * table["x"].to_numpy())
    assert (table["y"] < predicted).mean() == approx(0.9, abs=0.01)
    (line,) = result.plot("regression").axes[0].lines
    pyplot.close("all")
    assert line.get_ydata() == approx(intercept + slope * line.get_xdata())


def test_a_fit_through_every_row_has_no_sandwich_errors():
    frame = pd.DataFrame({"x": np.arange(30.0), "y": 2 * np.arange(30.0)})
    model = family("laplace", mu={"formula": "x"}, b={"fixed": 1.5})
    slope = fit(model, frame, data={"observed": "y"}).to_dict()["parameters"]["mu[x]"]
    assert slope["estimate"] == approx(2)
    assert slope["se"] is None
