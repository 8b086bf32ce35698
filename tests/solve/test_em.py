"""EM steps and their acceleration, against the textbook's formulas."""

import numpy as np
import pytest
from models import FAITHFUL, gaussians
from pytest import approx
from scipy import stats
from unfitted import objective_and_rows

from pmle.model.covariance import NAMES
from pmle.model.gaussians import Gaussians, GaussianStructure
from pmle.solve import em

pytestmark = pytest.mark.usefixtures("as_in_a_fit")
every_form = pytest.mark.parametrize("form", NAMES)
TABLE = {"a": FAITHFUL[:, 0], "b": FAITHFUL[:, 1]}
# Spherical and equal, so that they are of every form.
STARTS = Gaussians(
    np.array([[0.5, 0.5], [0.2, 0.8], [0.9, 0.1]]),
    np.array([[[2, 60], [4, 70]], [[3, 50], [3.5, 85]], [[4, 75], [1, 45]]], float),
    np.tile(30 * np.eye(2), (3, 2, 1, 1)),
)


def problem(form, count=2, **parameters):
    model = gaussians(count, form, **parameters)
    objective, rows = objective_and_rows(model, TABLE, {"observed": ["a", "b"], "step": 0})
    return objective.densities.em, GaussianStructure(objective.model), rows


def textbook_step(mixture, form):
    """The next mixture, and the log-likelihood of this one."""
    joint = np.array([w * stats.multivariate_normal.pdf(FAITHFUL, *p) for w, *p in zip(*mixture)])
    shares = joint / joint.sum(0)
    w = shares.mean(1)
    mu = np.array([np.average(FAITHFUL, 0, share) for share in shares])
    own = [np.cov(FAITHFUL.T, aweights=share, ddof=0) for share in shares]
    cov = {
        "full": own,
        "tied": [np.average(own, 0, w)] * len(w),
        "diag": [np.diag(np.diag(c)) for c in own],
        "spherical": [np.trace(c) / 2 * np.eye(2) for c in own],
    }[form]
    return Gaussians(w, mu, np.array(cov)), np.log(joint.sum(0)).sum()


@every_form
def test_a_step_is_the_textbooks(form):
    steps, structure, rows = problem(form)
    stepped = steps.step(structure.to_values(STARTS), rows)
    for member in range(3):
        expected, log_likelihood = textbook_step(STARTS.take(member), form)
        assert stepped.values[member] == approx(structure.to_values(expected), rel=1e-6)
        assert stepped.log_likelihood[member] == approx(log_likelihood)
        assert stepped.sizes[member] == approx(len(FAITHFUL) * expected.w)


def test_one_component_reaches_the_sample_moments_in_one_step():
    steps, structure, rows = problem("full", count=1)
    start = Gaussians(np.ones((1, 1)), np.zeros((1, 1, 2)), np.eye(2)[None, None])
    reached = structure.from_values(steps.step(structure.to_values(start), rows).values)
    assert reached.mu[0, 0] == approx(FAITHFUL.mean(0))
    assert reached.cov[0, 0] == approx(np.cov(FAITHFUL.T, ddof=0))


@every_form
@pytest.mark.parametrize("held", [{}, {"w": {"fixed": [0.3, 0.7]}}], ids=["free", "held"])
def test_neither_a_step_nor_a_cycle_lowers_the_likelihood(form, held):
    steps, structure, rows = problem(form, **held)
    start = values = steps.step(structure.to_values(STARTS), rows).values
    plain = []
    for _ in range(12):
        values, log_likelihood, _ = steps.step(values, rows)
        plain.append(log_likelihood)
    accelerated = [em.run(steps, start, rows, 0, cycles).log_likelihood for cycles in range(1, 6)]
    for path in map(np.array, (plain, accelerated)):
        assert np.diff(path, axis=0).min() > -1e-9
        assert (path[-1] > path[0]).all()


def test_an_extrapolation_that_lands_lower_is_not_taken(monkeypatch):
    steps, structure, rows = problem("full")
    starts = plain = structure.to_values(STARTS)
    for _ in range(4):
        plain = steps.step(plain, rows).values
    monkeypatch.setattr(em, "_extrapolate", lambda *_: starts)
    assert em.run(steps, starts, rows, 0, 2).values == approx(plain)


@every_form
def test_a_run_ends_at_a_fixed_point(form):
    steps, structure, rows = problem(form)
    runs = em.run(steps, structure.to_values(STARTS), rows, 1e-11, 200)
    assert runs.converged.all()
    for values, reported in zip(runs.values, runs.log_likelihood):
        again, log_likelihood = textbook_step(structure.from_values(values), form)
        assert structure.to_values(again) == approx(values, rel=1e-5)
        assert reported == approx(log_likelihood, abs=1e-7)


def test_members_do_not_affect_each_other_even_when_one_collapses():
    steps, structure, rows = problem("full")
    starts = structure.to_values(STARTS)
    spike = Gaussians(*map(np.copy, STARTS.take(0)))
    spike.mu[0], spike.cov[0] = FAITHFUL[0], 1e-8 * np.eye(2)
    together = em.run(steps, np.vstack([starts, structure.to_values(spike)]), rows, 1e-3, 20)
    assert together.log_likelihood[3] == -np.inf and not together.converged[3]
    for start, values in zip(starts, together.values):
        assert em.run(steps, start[None], rows, 1e-3, 20).values[0] == approx(values)


def test_each_member_can_have_its_own_weights(rng):
    steps, structure, rows = problem("full")
    starts = structure.to_values(STARTS)
    counts = rng.poisson(1, (3, len(rows))).astype(float)
    together = em.run(steps, starts, rows.reweighted(counts), 1e-9, 100)
    for start, own, values in zip(starts, counts, together.values):
        repeated = rows.take(np.repeat(np.arange(len(rows)), own.astype(int)))
        repeated = repeated.reweighted(np.ones((1, len(repeated))))
        assert em.run(steps, start[None], repeated, 1e-9, 100).values[0] == approx(values, rel=1e-5)
