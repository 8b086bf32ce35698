"""The objective's value against SciPy, and its derivatives against differences."""

import numpy as np
import pytest
from kinds import KINDS, LIFE, TWO, X, Z
from models import family, gaussians, mixture
from pytest import approx
from scipy import stats
from unfitted import objective_and_rows

from pmle.model.covariance import CODES, FORMS, NAMES

pytestmark = pytest.mark.usefixtures("as_in_a_fit")
THREE = {"a": TWO, "b": X + TWO / 2, "c": LIFE}, {"observed": ["a", "b", "c"]}
ROUNDED = {name: np.round(column) for name, column in THREE[0].items()}
SMOOTH = ["weighted counts", "rates", "censored", "intervals", "truncated", "one column"]
SMOOTH += ["unlike parts", "censored mixture", "mixed lines"]
PARTLY_TIED = [code for code in CODES if FORMS[code].is_partly_tied]
MIXED = {"a": np.where(X > 1, np.nan, TWO), "b": np.where(Z > 1, np.nan, Z // 1 % 3), "c": X > 0}
PROBLEMS = {
    "latent classes": (
        {"family": "latent_class", "components": 3, "columns": {"a": "student_t"}},
        MIXED,
        THREE[1],
    ),
    "gamma": ("gamma", {"y": LIFE}, {}),
    "two formulas": (
        family("normal", mu={"formula": "x"}, sigma={"formula": "x"}),
        {"y": X + Z, "x": X},
        {},
    ),
    **{kind: KINDS[kind] for kind in SMOOTH},
    **{form: (gaussians(3, form), *THREE) for form in (*NAMES, *PARTLY_TIED)},
    **{f"{form} in steps": (gaussians(2, form), ROUNDED, THREE[1]) for form in ("full", "tied")},
}
every_problem = pytest.mark.parametrize("name", PROBLEMS)
STEP = 1e-4  # in unit-free coordinates


def near_the_centre(objective, rng, count=1):
    return objective.centre + rng.normal(0, 0.2, (count, objective.size))


def slopes(function, theta):
    """Central differences of a batched function at a batch of one, by coordinate."""
    shifts = STEP * np.eye(theta.shape[1])
    return (function(theta + shifts) - function(theta - shifts)) / (2 * STEP)


def close_to(expected, tolerance=1e-5):
    return approx(expected, abs=tolerance * np.abs(expected).max())


@every_problem
def test_derivatives_against_differences(name, rng):
    objective, rows = objective_and_rows(*PROBLEMS[name])
    assert objective.size == objective.model.free_count
    theta = near_the_centre(objective, rng)
    _, gradient, hessian = objective.evaluate(theta, rows, 2)
    assert gradient[0] == close_to(slopes(lambda t: objective.evaluate(t, rows, 0).value, theta))
    curvature = slopes(lambda t: objective.evaluate(t, rows, 1).gradient, theta)
    assert hessian[0] == close_to(curvature, 1e-4)
    scores = slopes(lambda t: objective.pointwise(t, rows), theta)
    assert objective.scores(theta, rows)[0] == close_to(scores)


@every_problem
def test_coordinates_map_to_values_and_back(name, rng):
    objective, _ = objective_and_rows(*PROBLEMS[name])
    theta = near_the_centre(objective, rng)
    back = objective.theta_of(objective.values(theta))
    assert objective.values(back) == approx(objective.values(theta))
    if name not in PARTLY_TIED or not FORMS[name].has_axes:  # axes may be listed in another order
        assert back == approx(theta)
    jacobian = objective.jacobian(theta[0]) @ np.eye(objective.size)  # it may be sparse
    assert jacobian == close_to(slopes(objective.values, theta).T)


@every_problem
def test_a_batch_is_its_members_one_by_one(name, rng):
    objective, rows = objective_and_rows(*PROBLEMS[name])
    theta = near_the_centre(objective, rng, 3)
    rows = rows.reweighted(rng.integers(1, 4, (3, len(rows))).astype(float))
    together = objective.evaluate(theta, rows, 2)
    assert together.value == approx(np.vecdot(objective.pointwise(theta, rows), rows.weights))
    for member in np.arange(3)[:, None]:
        alone = objective.evaluate(theta[member], rows.members(member), 2)
        for ours, expected in zip(together, alone):
            assert ours[member] == close_to(expected)


def censored_gamma(alpha, intercept, slope):
    gamma = stats.gamma(alpha, scale=np.exp(-intercept - slope * X))
    return np.where(LIFE < 3, gamma.logpdf(LIFE), gamma.logsf(3))


def logistic_and_normal(w0, mu0, s, w1, mu1, sigma):
    return np.log(w0 * stats.logistic.pdf(TWO, mu0, s) + w1 * stats.norm.pdf(TWO, mu1, sigma))


def diagonal_gaussians(*values):
    y = np.column_stack(list(THREE[0].values()))
    parts = np.reshape(values, (3, 7))
    return np.log(sum(p[0] * stats.norm.pdf(y, p[1:4], p[4:]).prod(1) for p in parts))


@pytest.mark.parametrize(
    ("name", "log_density"),
    [
        ("gamma", lambda alpha, beta: stats.gamma.logpdf(LIFE, alpha, scale=1 / beta)),
        ("two formulas", lambda a, b, c, d: stats.norm.logpdf(X + Z, a + b * X, np.exp(c + d * X))),
        ("censored", censored_gamma),
        ("unlike parts", logistic_and_normal),
        ("diag", diagonal_gaussians),
    ],
)
def test_the_value_against_scipy(name, log_density, rng):
    objective, rows = objective_and_rows(*PROBLEMS[name])
    theta = near_the_centre(objective, rng)
    expected = log_density(*objective.values(theta)[0]).sum()
    assert objective.evaluate(theta, rows, 0).value[0] == approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("model", "is_fused"),
    [
        (gaussians(2), True),
        (mixture("normal", "normal"), True),
        (mixture("normal", "logistic"), False),
        (gaussians(2) | {"truncated": {"lower": -9}}, False),
    ],
)
def test_the_fused_e_step_goes_by_the_components_and_not_by_the_models_name(model, is_fused):
    objective, _ = objective_and_rows(model, {"y": TWO})
    assert (objective.densities.em is not None) == is_fused
