"""Normal components on rows with empty cells, by the fused route and row by row."""

import numpy as np
import pytest
from models import gaussians
from pytest import approx
from scipy import special, stats
from unfitted import objective_and_rows

from pmle.backend.gaussian import densities
from pmle.backend.gaussian.rowwise import RowwiseGaussians
from pmle.backend.terms import TermDensities
from pmle.model.covariance import FORMS

pytestmark = pytest.mark.usefixtures("as_in_a_fit")
STEP = 1e-4


def problem(form, rng, share=0.25):
    y = rng.normal(size=(60, 4)) @ rng.normal(size=(4, 4)) * [1, 100, 0.01, 1]
    y[rng.random(y.shape) < share] = np.nan
    names = list("abcd")
    objective, rows = objective_and_rows(
        gaussians(2, form), dict(zip(names, y.T)), {"observed": names}
    )
    rows = rows.reweighted(rng.integers(1, 4, (1, len(rows))).astype(float))
    return objective, rows, objective.centre + rng.normal(0, 0.2, (2, objective.size))


def close_to(expected, tolerance=1e-5):
    return approx(expected, abs=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("form", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("direct_up_to", [0, np.inf], ids=["features", "direct"])
def test_the_value_against_scipy_and_derivatives_against_differences(
    form, direct_up_to, rng, monkeypatch
):
    monkeypatch.setattr(densities, "_DIRECT_UP_TO", direct_up_to)
    objective, rows, thetas = problem(form, rng)
    theta = thetas[:1]
    mixture = objective.densities.structure.from_values(objective.values(theta)[0])

    def marginal(y):
        seen = ~np.isnan(y)
        logs = [
            stats.multivariate_normal.logpdf(y[seen], mu[seen], cov[seen][:, seen])
            for mu, cov in zip(mixture.mu, mixture.cov)
        ]
        return special.logsumexp(logs, b=mixture.w)

    def slopes(function):
        shifts = STEP * np.eye(objective.size)
        return (function(theta + shifts) - function(theta - shifts)) / (2 * STEP)

    expected = np.array([marginal(y) for y in rows.y[0].T])
    value, gradient, hessian = objective.evaluate(theta, rows, 2)
    assert objective.pointwise(theta, rows)[0] == approx(expected)
    assert value[0] == approx(expected @ rows.weights[0])
    assert gradient[0] == close_to(slopes(lambda t: objective.evaluate(t, rows, 0).value))
    assert hessian[0] == close_to(slopes(lambda t: objective.evaluate(t, rows, 1).gradient), 1e-4)
    scores = slopes(lambda t: objective.pointwise(t, rows))
    assert objective.scores(theta, rows)[0] == close_to(scores)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("share", [0, 0.25])
def test_row_by_row_is_the_fused_route(form, share, rng):
    objective, rows, theta = problem(form, rng, share)
    fused = objective.densities
    rowwise = RowwiseGaussians(fused.em, fused.anchor)
    at = theta, objective.log_weights(theta), rows
    for ours, expected in zip(TermDensities.sums(rowwise, *at, 2), fused.sums(*at, 2)):
        assert ours == close_to(expected, 1e-4)
    assert TermDensities.scores(rowwise, *at) == close_to(fused.scores(*at))
    values = objective.values(theta)
    memberships = special.softmax(fused.log_joint(*at), 1) * rows.weights
    stepped = fused.em.step(values, rows).values
    stepped[:, objective.model.weight_positions] = values[:, objective.model.weight_positions]
    assert rowwise.maximise(values, memberships, rows) == approx(stepped)
