"""The pictures of a clustering, read back from their figures."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from models import family, fit, gaussians
from pytest import approx
from scipy import linalg

import pmle
from pmle.model.gaussians import Gaussians
from pmle.report import figures
from pmle.report.separation import discriminant

NAMES = list("abcdefgh")


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def table():
    """Only g and h tell the classes apart, and a is in by far the largest units."""
    y = np.random.default_rng(0).normal(size=(150, 8))
    y[:50, 7] += 9
    y[100:, 6] += 4
    return pd.DataFrame(y * [1000, 1, 1, 1, 1, 1, 1, 0.01], columns=NAMES)


@pytest.fixture(scope="module")
def clustering(table):
    return fit(gaussians(3, "tied"), table, data={"observed": NAMES})


def texts(labels):
    return [label.get_text() for label in labels]


def random_mixture(rng, count, columns=4):
    roots = rng.normal(size=(count, columns, 2 * columns))
    w, mu = rng.dirichlet([5] * count), rng.normal(0, 3, (count, columns))
    return Gaussians(w, mu, roots @ roots.mT)


def test_the_directions_are_fishers(rng):
    w, mu, cov = mixture = random_mixture(rng, 4)
    ratios, vectors = linalg.eigh(np.cov(mu.T, aweights=w, ddof=0), np.average(cov, 0, w))
    found = discriminant(mixture)
    assert np.abs(found.directions) == approx(np.abs(vectors.T[:-3:-1]))
    assert found.shares == approx(ratios[:-3:-1] / ratios.sum())


@pytest.mark.parametrize(("count", "is_tied"), [(2, False), (2, True), (5, False)])
def test_units_do_not_move_the_projection(count, is_tied, rng):
    w, mu, cov = random_mixture(rng, count)
    cov = cov[[0] * count] if is_tied else cov
    unit, y = np.array([1e-6, 1, 30, 1e8]), rng.normal(size=(10, 4))
    rescaled = discriminant(Gaussians(w, (mu + 5) * unit, cov * np.outer(unit, unit)))
    points = discriminant(Gaussians(w, mu, cov)).of(y.T)
    assert np.abs(rescaled.of(((y + 5) * unit).T)) == approx(np.abs(points))


def test_two_classes_are_also_shown_where_their_spreads_differ():
    cov = np.array([np.eye(3), np.diag([1.0, 1.0, 7.0])])
    found = discriminant(Gaussians(np.full(2, 0.5), np.array([[0, 0, 0], [3.0, 0, 0]]), cov))
    assert np.abs(found.directions) == approx(np.array([[1, 0, 0], [0, 0, 0.5]]))
    assert found.shares == approx([1, 0])


def test_the_pictures_find_the_columns_that_matter(clustering):
    points, bars = clustering.plot("projection").axes
    assert len(points.collections[0].get_offsets()) == 150
    assert texts(bars.get_yticklabels())[0] == "h"
    assert {"g", "h"} <= {axes.get_xlabel() for axes in clustering.plot("pairs").axes}
    assert texts(clustering.plot("profiles").axes[0].get_yticklabels())[:2] == ["h", "g"]


def test_profiles_are_the_standardised_class_means(clustering, table):
    (axes,) = clustering.plot("profiles", columns=["h", "a"]).axes
    for k, dots in enumerate(axes.lines[-3:]):
        means = [clustering.parameters[f"mu[{k}, {name}]"]["estimate"] for name in "ha"]
        own = table[["h", "a"]]
        assert dots.get_xdata() == approx(((means - own.mean()) / own.std(ddof=0)).values, abs=1e-4)


def test_uncertainty_counts_the_rows_in_doubt(clustering, table):
    doubtful = (clustering.predict(table).filter(like="probability").max(axis=1) < 0.8).mean()
    assert doubtful > 0
    assert f": {doubtful:.0%} of rows" in clustering.plot("uncertainty").axes[0].get_title("left")


def test_pairs_on_chosen_columns(clustering, table):
    axes = clustering.plot("pairs", columns=["h", "b"]).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("h", "b")
    assert sorted(axes.collections[0].get_offsets().tolist()) == sorted(
        table[["h", "b"]].values.tolist()
    )


@pytest.mark.parametrize(
    ("kind", "columns", "words"),
    [
        ("pairs", ["a", "B"], "no column 'B'. Did you mean 'b'"),
        ("pairs", "a", "takes 2 to 10, and got 1"),
        ("uncertainty", ["a"], "pairs, profiles, qq"),
    ],
)
def test_wrong_columns_are_refused(kind, columns, words, clustering):
    with pytest.raises(pmle.PmleError, match=words):
        clustering.plot(kind, columns=columns)


def test_the_report_leads_with_a_picture_and_folds_long_tables(clustering, tmp_path, monkeypatch):
    panels = figures._panels(clustering.state)
    monkeypatch.setattr(figures, "_panels", lambda state: dict(list(panels.items())[:1]))
    page = (clustering.save(tmp_path / "run") / "report.html").read_text(encoding="utf-8")
    assert page.index('id="verdict"') < page.index("two combinations") < page.index("<table")
    unfolded = re.sub(r"<details>.*?</details>", "", page, flags=re.DOTALL)
    assert "cov[0, a, h]" in page and "cov[0, a, h]" not in unfolded


def test_the_table_of_candidates_holds_their_bic(table):
    forms = ["EII", "VII", "EEI", "VVI", "EEE"]
    result = fit(gaussians([1, 2], forms), table[::3], data={"observed": ["g", "b"]})
    _, axes = result.plot("criteria").axes
    rows, candidates = texts(axes.get_yticklabels()), result.to_dict()["candidates"]
    shown = {text.get_position(): float(text.get_text()) for text in axes.texts}
    assert len(shown) == len(candidates) == 10
    for own in candidates:
        cell = own["components"] - 1, rows.index(own["covariance"])
        assert shown[cell] == approx(own["bic"] - result.bic, abs=0.5)


@pytest.fixture(scope="module")
def untidy(table):
    """With empty cells, some labels, a covariate and three outliers."""
    rng, kind = np.random.default_rng(1), np.repeat(["$x", "y", "y"], 50)
    cells = table[["f", "g", "h"]].mask(
        np.eye(3, dtype=bool)[np.arange(150) % 3] & (table[["b"]] > 1).values
    )
    cells.iloc[[7, 70, 140]] = [[30, 5, 0], [-30, 25, 0.2], [0, -30, -0.2]]
    return cells.assign(
        kind=pd.Series(kind).mask(np.arange(150) % 3 > 0),
        x=(kind == "y") + rng.normal(size=150),
        big=np.where(table["g"] > 1, "yes", "no"),
    )


def test_labels_noise_empty_cells_and_a_formula_together(untidy):
    model = gaussians(2, "tied", w={"formula": "x"}) | {"noise": True}
    result = fit(model, untidy, data={"observed": ["f", "g", "h"], "labels": "kind"})
    figure = result.plot("projection")
    whole, hollow = (own.get_offsets() for own in figure.axes[0].collections)
    assert (len(whole), len(hollow)) == (len(untidy[["f", "g", "h"]].dropna()), 150 - len(whole))
    assert np.isfinite(hollow.filled(np.nan)).all()
    assert texts(figure.legends[0].texts) == [r"\$x (33%)", "y (65%)", "noise (2%)"]
    first, second, noise = result.plot("weights").axes[0].lines
    x, numbers = first.get_xdata(), result.parameters
    log_odds = numbers["w[y, Intercept]"]["estimate"] + numbers["w[y, x]"]["estimate"] * x
    assert np.log(second.get_ydata() / first.get_ydata()) == approx(log_odds)
    assert first.get_ydata() + second.get_ydata() + noise.get_ydata() == approx(1)
    for kind in ("pairs", "qq"):
        lines = [line for axes in result.plot(kind).axes for line in axes.lines]
        assert lines and all(np.isfinite(line.get_xydata()).all() for line in lines)


def test_the_profiles_of_latent_classes_are_their_chances(untidy):
    model = {"family": "latent_class", "components": 2, "columns": {"h": "normal"}}
    result = fit(model, untidy[8:70], data={"observed": ["big", "kind", "h"]})
    _, levels = result.plot("profiles").axes
    assert texts(levels.get_yticklabels()) == ["kind: y", "big: yes"]
    for k, dots in enumerate(levels.lines):
        labels = f"p[{k}, kind, y]", f"p[{k}, big, yes]"
        assert dots.get_xdata() == approx([result.parameters[own]["estimate"] for own in labels])
    assert [axes.get_ylabel() for axes in result.plot("qq").axes] == ["h\nquantile residual"]


def test_the_fitted_cdf_averages_over_rows_that_alternate(rng):
    x = np.tile([0.0, 1.0], 200)
    table = pd.DataFrame({"x": x, "y": rng.normal(20 * x)})
    result = fit(family("normal", mu={"formula": "x"}), table, data={"observed": "y"})
    (line,) = result.plot("cdf").axes[0].lines
    assert np.interp(10, *line.get_data()) == approx(0.5, abs=0.01)


def test_dates_are_shown_as_dates(rng):
    days = pd.Timestamp("2021-07-01") + pd.to_timedelta(rng.normal(0, 400, 60).round(), "D")
    table = pd.DataFrame({"day": days, "y": rng.normal(size=60)})
    alone = fit("normal", table[["day"]])
    along = fit(family("normal", mu={"formula": "day"}), table, data={"observed": "y"})
    for result, kind in ((alone, "density"), (alone, "qq"), (alone, "cdf"), (along, "regression")):
        assert "2021" in texts(result.plot(kind).axes[0].get_xticklabels())
