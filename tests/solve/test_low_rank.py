"""A large mixture's verdict and errors without its Hessian, held to those of the dense route."""

import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import pmle
from pmle.backend.gaussian import low_rank
from pmle.backend.gaussian.e_step import EStep, Features, whitener
from pmle.data.rows import Rows
from pmle.model.gaussians import Gaussians
from pmle.solve import search

COLUMNS = 14


def table(apart, rows=600):
    rng = np.random.default_rng(4)
    shapes = np.eye(COLUMNS) + rng.normal(0, 0.1, (3, COLUMNS, COLUMNS))
    means = apart * np.eye(3, COLUMNS)
    x = np.concatenate(
        [rng.normal(size=(rows // 3, COLUMNS)) @ a + m for a, m in zip(shapes, means)]
    )
    return x * np.geomspace(0.1, 100, COLUMNS) + 50


def on_the_floor():
    """One class is constant in a column, and another has two columns that are nearly equal."""
    x = table(6.0)
    x[:, -3:] = np.round(np.random.default_rng(5).normal(0, 2, (len(x), 3)))
    x[:200, -1] = 3
    x[200:400, -2] = x[200:400, -3]
    return x


def both_routes(monkeypatch, x):
    monkeypatch.setattr(search, "_MOST_STARTS", (8, 8))
    model = {"family": "gaussian_mixture", "components": 3}
    config = {"model": model, "uncertainty": {"intervals": "wald"}}
    dense = pmle.fit(config, x)
    monkeypatch.setattr(low_rank, "_FROM_ENTRIES", 0)
    return dense, pmle.fit(config, x)


def errors(fit):
    return np.array([own.get("se") or 0.0 for own in fit.parameters.values()])


@pytest.mark.parametrize(
    ("x", "status"),
    [(table(4.5), "converged"), (table(40.0), "converged"), (on_the_floor(), "boundary")],
    ids=["shared rows", "no shared rows", "on the floor"],
)
def test_it_gives_what_the_dense_route_gives(monkeypatch, x, status):
    dense, fit = both_routes(monkeypatch, x)
    point, known = fit.state.solution.estimate, dense.state.solution.estimate
    assert point.deferred and not known.deferred
    assert fit.status == dense.status == status
    assert fit.findings == dense.findings
    assert fit.log_likelihood == pytest.approx(dense.log_likelihood, abs=1e-6)
    assert (np.abs(point.values - known.values) <= 1e-4 * known.standard_errors + 1e-9).all()
    assert errors(fit) == pytest.approx(errors(dense), rel=1e-3)
    assert np.sqrt(np.diag(fit.vcov.fillna(0))) == pytest.approx(errors(dense), rel=1e-4)
    assert pickle.loads(pickle.dumps(fit)).estimates == fit.estimates
    if status == "converged":
        inflation = fit.state.solution.evidence.largest_variance_inflation
        expected = dense.state.solution.evidence.largest_variance_inflation
        assert inflation == pytest.approx(expected, rel=1e-3)


def test_a_saddle_is_not_concave(monkeypatch):
    """Two copies of one component are a fixed point of EM, and no maximum."""
    monkeypatch.setattr(low_rank, "_FROM_ENTRIES", 0)
    x = table(40.0, rows=240)[:160]
    solution = pmle.fit(
        {"model": {"family": "gaussian_mixture", "components": 2}}, x
    ).state.solution
    newton = solution.estimate.objective.densities.low_rank
    twice = Gaussians(
        np.full(2, 0.5), np.array([x.mean(0)] * 2), np.array([np.cov(x.T, ddof=0)] * 2)
    )
    information = newton.at(newton.em.structure.to_values(twice), solution.dataset.blocks)
    assert np.linalg.eigvalsh(information.capacitance()).min() < 0


@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_the_e_step_in_many_columns_matches_scipy(offset):
    rng = np.random.default_rng(6)
    y, weights = rng.normal(size=(16, 300)) + offset, rng.uniform(0.5, 2, 300)
    roots = np.eye(16) + rng.normal(0, 0.1, (3, 16, 16))
    w, mu, cov = np.array([0.2, 0.3, 0.5]), rng.normal(size=(3, 16)) + offset, roots @ roots.mT
    features = Features(y.mean(1), y.std(1), correlated=True, tied=False)
    e_step = EStep(features, Gaussians(w[None], mu[None], cov[None]), whitener(cov[None], True))
    assert e_step.is_wide
    moments = e_step.over(Rows(y[None], weights[None]))
    joint = w[:, None] * [multivariate_normal(m, c).pdf(y.T) for m, c in zip(mu, cov)]
    shares, centred = joint / joint.sum(0) * weights, y - mu[..., None]
    assert moments.value[0] == pytest.approx(np.log(joint.sum(0)) @ weights, rel=1e-12)
    assert moments.second[0] == pytest.approx(centred * shares[:, None] @ centred.mT, abs=1e-7)
