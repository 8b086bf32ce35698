"""What a declared model reports and counts, which models it is nested in, and its M-steps."""

import numpy as np
import pytest
from kinds import LIFE, TWO, X
from models import family, gaussians, mixture
from pytest import approx
from unfitted import models_and_rows

from pmle.model.mixing import Mixing
from pmle.model.nesting import BOOTSTRAP, CHI_SQUARE, nesting
from pmle.model.ordering import reordered_values

TABLE = {"y": LIFE, "x": X, "z": TWO}
NORMAL = family("normal")
ON_X, STRAIGHT = {"formula": "x"}, {"formula": "x", "link": "identity"}
HELD = {"fixed": [0.3, 0.7]}


def declared(model, *columns):
    return models_and_rows(model, TABLE, {"observed": list(columns or "y")})[0][0]


def rate(**lam):
    return family("exponential", lam=lam)


def line(formula):
    return family("normal", mu={"formula": formula})


@pytest.mark.parametrize(
    ("model", "labels", "free"),
    [
        (NORMAL, "mu sigma", 2),
        (family("normal", sigma={"fixed": 2}), "mu sigma", 1),
        (line("x + z"), "mu[Intercept] mu[x] mu[z] sigma", 4),
        (mixture("exponential", "normal"), "w[0] lam[0] w[1] mu[1] sigma[1]", 4),
        (gaussians(2, "tied"), "w[0] mu[0] sigma[0] w[1] mu[1] sigma[1]", 4),
        (gaussians(2, w={"fixed": [0.3, 0.7]}), "w[0] mu[0] sigma[0] w[1] mu[1] sigma[1]", 4),
    ],
)
def test_entries_and_the_number_that_are_free(model, labels, free):
    model = declared(model)
    assert [entry.label for entry in model.entries] == labels.split()
    assert model.free_count == free


@pytest.mark.parametrize(
    ("form", "spreads"), [("full", 24), ("tied", 6), ("diag", 12), ("spherical", 4)]
)
def test_the_free_count_of_four_components_in_three_columns(form, spreads):
    weights, means = 3, 12
    assert declared(gaussians(4, form), *"xyz").free_count == weights + means + spreads


def test_a_tied_covariance_repeats_the_first_components():
    model = declared(gaussians(2, "tied"), "x", "y")
    sources = [model.entries[position].label for position in model.sources]
    shared = {e.label: source for e, source in zip(model.entries, sources) if e.shared}
    assert shared == {f"cov[1, {cell}]": f"cov[0, {cell}]" for cell in ("x, x", "x, y", "y, y")}


def test_reordering_moves_components_held_weights_and_values_together():
    model = declared(mixture("exponential", "normal", w={"fixed": [0.3, 0.7]}))
    swapped = model.reordered([1, 0])
    values = reordered_values(model, np.array([0.3, 1, 0.7, 2, 3]), [1, 0])
    by_label = dict(zip((entry.label for entry in swapped.entries), values))
    assert by_label == {"w[0]": 0.7, "mu[0]": 2, "sigma[0]": 3, "w[1]": 0.3, "lam[1]": 1}
    assert swapped.mixing.held.tolist() == [0.7, 0.3] and swapped.order == (1, 0)


@pytest.mark.parametrize(
    ("small", "large", "columns", "test"),
    [
        (family("normal", mu={"fixed": 0}), NORMAL, "y", CHI_SQUARE),
        (NORMAL, line("x"), "y", CHI_SQUARE),
        (line("x"), line("x + z"), "y", CHI_SQUARE),
        (line("x"), line("z + I(z**2)"), "y", None),
        (family("exponential"), family("gamma"), "y", CHI_SQUARE),
        (family("exponential"), NORMAL, "y", None),
        (NORMAL, family("student_t"), "y", BOOTSTRAP),
        (NORMAL, gaussians(2), "y", BOOTSTRAP),
        (gaussians(2, "tied"), gaussians(2), "xy", CHI_SQUARE),
        (gaussians(2, "spherical"), gaussians(2, "diag"), "xy", CHI_SQUARE),
        (gaussians(2, "spherical"), gaussians(2, "tied"), "xy", None),
        (gaussians(1), gaussians(2, "tied"), "xy", BOOTSTRAP),
        # A Weibull's beta is 1 / lam, and a gamma's is lam.
        (rate(offset="x"), family("weibull", beta={"offset": "x"}), "y", None),
        (rate(offset="x"), family("weibull", beta={"offset": "-x"}), "y", CHI_SQUARE),
        (rate(offset="x"), family("gamma", beta={"offset": "x"}), "y", CHI_SQUARE),
        (rate(formula="x"), family("weibull", beta={"formula": "x"}), "y", CHI_SQUARE),
        (rate(**STRAIGHT), family("weibull", beta=STRAIGHT), "y", None),
        (rate(fixed=4), family("weibull", beta={"fixed": 0.25}), "y", CHI_SQUARE),
        (rate(fixed=4), family("weibull", beta={"fixed": 4}), "y", None),
        (rate(bounds=[2, 9]), family("weibull", beta={"bounds": [2, 9]}), "y", None),
        (rate(bounds=[2, 9]), family("weibull", beta={"bounds": [0.1, 1]}), "y", CHI_SQUARE),
        (rate(), family("weibull", alpha={"offset": "x"}), "y", None),
        (rate(offset="x"), rate(formula="x"), "y", CHI_SQUARE),
        (rate(formula="I(x > 0)", link="identity"), rate(formula="I(x > 0) + x"), "y", CHI_SQUARE),
        (
            family("laplace", b={"fixed": 2}),
            family("asymmetric_laplace", b={"fixed": 2}),
            "y",
            None,
        ),
        (family("normal", mu={"fixed": 0}), line("0 + x"), "y", CHI_SQUARE),
        (family("normal", mu={"fixed": 1}), line("0 + x"), "y", None),
        (family("student_t"), family("skew_student_t"), "y", CHI_SQUARE),
        (family("student_t", nu=ON_X), family("skew_student_t", a=ON_X), "y", None),
        (family("student_t", nu=ON_X), family("skew_student_t", a=ON_X, b=ON_X), "y", CHI_SQUARE),
        (mixture("exponential", "gamma"), mixture("gamma", "weibull"), "y", CHI_SQUARE),
        (
            mixture("exponential", "normal", w=HELD),
            mixture("gamma", "normal", w=HELD),
            "y",
            CHI_SQUARE,
        ),
        (mixture("exponential", "normal", w=HELD), mixture("normal", "gamma", w=HELD), "y", None),
    ],
)
def test_nesting(small, large, columns, test):
    (small, large), rows = models_and_rows([small, large], TABLE, {"observed": list(columns)})
    assert small.free_count < large.free_count
    assert nesting(small, large, rows) == test
    assert nesting(large, small, rows) is None


def test_free_weights_share_what_the_held_ones_leave():
    mixing = Mixing(np.array([np.nan, 0.2, np.nan]), np.full(3, np.nan))
    assert mixing.estimate(np.array([10.0, 500.0, 30.0])) == approx([0.2, 0.2, 0.6])
    assert mixing.free_count == 1
