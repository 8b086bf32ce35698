"""Effects, coefficients and rootograms show the numbers that they claim to."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from models import family, fit, gaussians
from pytest import approx
from scipy import stats

import pmle
from pmle.report import figures
from pmle.report.count_plots import bins_for

COUNTS = {"observed": "y"}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=301), rng.choice(["a", "b", "$c$"], 301, p=[0.2, 0.6, 0.2])
    income, years = rng.normal(50_000, 4000, 301), rng.uniform(1, 3, 301)
    y = rng.poisson(years * np.exp(0.5 + 0.4 * x + 0.3 * (g == "a")))
    return pd.DataFrame({"y": y, "x": x, "g": g, "income": income, "years": years})


@pytest.fixture(scope="module")
def rates(table):
    mu = {"formula": "x + g + income", "offset": "log(years)"}
    return fit(family("poisson", mu=mu), table, data=COUNTS)


def texts(items):
    return [item.get_text() for item in items]


def marked(axes, label):
    return next(line for line in axes.lines if line.get_label() == label)


def test_an_effect_has_a_gap_only_where_its_formula_is_undefined(rng):
    x = np.tile(np.r_[-10:0, 1:11], 3).astype(float)
    rows = {"x": x, "y": 1 / x + rng.normal(size=len(x))}
    result = fit(family("normal", mu={"formula": "I(1 / x)"}), rows, data={"observed": "y"})
    at, mean = result.plot("effects").axes[0].lines[0].get_data()
    intercept, slope, _ = result.estimates.values()
    assert np.isnan(mean[at == 0]).tolist() == [True]
    assert mean[at != 0] == approx(intercept + slope / at[at != 0])


def test_an_effect_is_the_prediction_at_the_values_that_the_plot_names(rates, table):
    figure = rates.plot("effects")
    assert [axes.get_xlabel() for axes in figure.axes] == ["x", "g", "income"]
    income, years = table["income"].median(), table["years"].median()
    assert f"g = b; income = {income:,.0f}; years = {years:.4g}" in figure.get_supxlabel()
    x, mean = figure.axes[0].lines[0].get_data()
    b = rates.estimates
    linear = b["mu[Intercept]"] + b["mu[x]"] * x + b["mu[g[T.b]]"] + b["mu[income]"] * income
    assert mean == approx(years * np.exp(linear))
    predicted = rates.predict(pd.DataFrame({"x": x, "g": "b", "income": income, "years": years}))
    band = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert np.unique(band) == approx(np.unique(predicted[["mean_lower", "mean_upper"]]))


def test_ratios_lie_on_a_log_axis_in_units_that_can_be_read(rates):
    axes = rates.plot("coefficients").axes[0]
    assert texts(axes.get_yticklabels()) == ["x", "g[T.a]", "g[T.b]", "income, per 1,000"]
    slopes = rates.summary().iloc[1:5].mul([1, 1, 1, 1000], axis=0)
    assert marked(axes, "MLE").get_xdata() == approx(slopes["estimate"].to_numpy())
    ends = np.array(axes.collections[0].get_segments())[..., 0]
    assert ends == approx(slopes[["lower", "upper"]].to_numpy())
    ticks = np.array(texts(axes.get_xticklabels()), float)
    assert np.exp(axes.get_xticks()) == approx(ticks) and 1 in ticks


def test_covariates_can_be_chosen(rates):
    assert [axes.get_xlabel() for axes in rates.plot("effects", columns="g").axes] == ["g"]
    axes = rates.plot("coefficients", columns=["g"]).axes[0]
    assert texts(axes.get_yticklabels()) == ["g[T.a]", "g[T.b]"]
    with pytest.raises(pmle.PmleError, match=r"no formula has the covariate 'incom'.*income"):
        rates.plot("effects", columns=["incom"])
    with pytest.raises(pmle.PmleError, match="has no plot 'effects'"):
        fit("normal", [1.0, 2.0, 6.0]).plot("effects", columns=["x"])


def test_a_saved_run_has_the_plots_and_draws_them_again(rates, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "_of_data", lambda state: {})  # the others take time
    run = rates.save(tmp_path / "run")
    assert {"effects", "coefficients"} == {file.stem for file in (run / "figures").iterdir()}
    first, again = (own.plot("effects", columns="x").axes[0] for own in (rates, pmle.load(run)))
    bands = (axes.collections[0].get_paths()[0].vertices for axes in (first, again))
    assert next(bands) == approx(next(bands))


def test_weights_hold_covariates_where_repeated_rows_would(table):
    times = np.where(table["g"] == "a", 5, 1) + 3 * (table["x"] > 1)
    model = family("poisson", mu={"formula": "x + g"})
    weighted = fit(model, table.assign(n=times), data=COUNTS | {"weights": "n"})
    repeated = fit(model, table.loc[table.index.repeat(times)], data=COUNTS)
    notes = [own.plot("effects").get_supxlabel() for own in (weighted, repeated)]
    assert notes[0] == notes[1] and "g = a" in notes[0]


def test_an_interaction_has_lines_and_a_spread_has_its_own_panel(table):
    model = family("normal", mu={"formula": "x * g"}, sigma={"formula": "years"})
    result = fit(model, table, data=COUNTS)
    along_x, _, spread = result.plot("effects").axes
    assert texts(along_x.get_legend().texts) == [r"\$c\$", "a", "b"]
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in along_x.lines[:3]]
    b = result.estimates
    assert slopes == approx(b["mu[x]"] + np.array([0, b["mu[x:g[T.a]]"], b["mu[x:g[T.b]]"]]))
    years, sigma = spread.lines[0].get_data()
    assert np.log(sigma) == approx(b["sigma[Intercept]"] + b["sigma[years]"] * years)
    labels = [axes.get_xlabel() for axes in result.plot("coefficients").axes]
    assert labels == ["mu: coefficient", "ratio of sigma"]


def test_a_formula_on_the_weights_gives_a_line_for_each_class(rng):
    x = rng.normal(size=200)
    y = rng.normal(8 * (rng.random(200) < 1 / (1 + np.exp(-x))))
    result = fit(gaussians(2, w={"formula": "x"}), {"x": x, "y": y}, data=COUNTS)
    first, second = result.plot("effects").axes[0].lines[:2]
    log_odds = result.estimates["w[1, Intercept]"] + result.estimates["w[1, x]"] * first.get_xdata()
    assert np.log(second.get_ydata() / first.get_ydata()) == approx(log_odds)


def test_groups_stand_side_by_side_each_within_its_own_range(table):
    model = family("poisson", mu={"formula": "bs(x, df=3) + years"})
    result = fit(model, table, data=COUNTS | {"group_by": "g"})
    axes = result.plot("coefficients").axes[0]
    assert marked(axes, "a").get_xdata() == approx([result.groups["a"].estimates["mu[years]"]])
    x, mean = result.plot("effects").axes[0].lines[1].get_data()
    own = table.loc[table["g"] == "a", "x"]
    assert (np.isfinite(mean) == ((x >= own.min()) & (x <= own.max()))).all()


def test_a_list_of_quantiles_is_the_axis_of_each_coefficient(table):
    model = family("asymmetric_laplace", mu={"formula": "x"})
    levels = [0.9, 0.1, 0.3, 0.5, 0.7]
    result = fit(model | {"quantile": levels}, table, data={"observed": "years"})
    at, slopes = result.plot("coefficients").axes[0].lines[1].get_data()
    assert list(at) == sorted(levels)
    assert slopes == approx([result.groups[str(level)].estimates["mu[x]"] for level in at])


def test_among_many_coefficients_a_factor_does_not_crowd_out_the_rest(rng):
    g, x = np.arange(400) % 50, rng.normal(size=400)
    rows = {"y": rng.normal(10.0 * g), "g": g, "x": x}
    result = fit(family("normal", mu={"formula": "C(g) + x"}), rows, data=COUNTS)
    figure = result.plot("coefficients")
    assert "the 40 of 50" in figure.get_suptitle()
    assert texts(figure.axes[0].get_yticklabels())[-2:] == ["C(g)[T.49]", "x"]


def test_the_rootogram_hangs_every_row_from_its_expected_frequency(rates, table):
    axes, y = rates.plot("rootogram").axes[0], table["y"]
    mu = rates.predict(table)["mean"].to_numpy()
    expected = stats.poisson.pmf(np.arange(y.max() + 1)[:, None], mu).sum(1)
    expected[-1] += stats.poisson.sf(y.max(), mu).sum()
    assert marked(axes, "expected").get_ydata() ** 2 == approx(expected)
    assert [bar.get_height() ** 2 for bar in axes.containers[0]] == approx(np.bincount(y))


def test_a_right_model_of_many_rows_keeps_its_bars_near_the_band(rng):
    x = rng.normal(size=60_000)
    rows = {"x": x, "y": rng.poisson(np.exp(1 + x / 2))}
    axes = fit(family("poisson", mu={"formula": "x"}), rows, data=COUNTS).plot("rootogram").axes[0]
    assert max(abs(bar.get_y() + bar.get_height()) for bar in axes.containers[0]) < 1.6
    assert "of 60,000 observations" in axes.get_xlabel()


@pytest.mark.parametrize(
    ("mean", "shape"), [(0.01, 1), (8, 0.3), (300, 50), (1e9, 0.2), (1e12, 1e6)]
)
def test_counts_of_any_size_fall_into_a_readable_number_of_bins(mean, shape, rng):
    y = rng.poisson(rng.gamma(shape, mean / shape, 1000)).astype(float)
    bins = bins_for(y, np.ones(1000))
    assert 2 <= len(bins.starts) <= 32 and not (bins.starts % 1).any()
    assert mean < 100 or bins.tally(y).max() < 400


def test_the_posterior_check_of_counts_shows_zeros_that_the_model_lacks(rng):
    y = rng.poisson(4, 400) * (rng.random(400) < 0.7)
    result = fit("poisson", y, posterior={"chains": 2, "tune": 100, "draws": 200})
    axes = result.plot("predictive").axes[0]
    top, _, bottom = axes.patches[0].get_data()
    zeros = axes.containers[0][0]
    assert zeros.get_y() ** 2 == approx(400 * np.exp(-y.mean()), rel=0.1)
    assert zeros.get_y() + zeros.get_height() < bottom[0] < 0 < top[0]
