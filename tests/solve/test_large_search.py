"""A search on a few rows of a large table stops early only where the other rows cannot matter."""

import numpy as np
import pytest

import pmle
from pmle.data.precision import recording_step
from pmle.solve.search import Search


def fit_noting_decisions(monkeypatch, x):
    decisions, decide = [], Search._is_decided
    monkeypatch.setattr(
        Search, "_is_decided", lambda *own: decisions.append(decide(*own)) or decisions[-1]
    )
    return pmle.fit({"model": {"family": "gaussian_mixture", "components": 3}}, x), decisions


def three_clusters(rng):
    labels = rng.integers(3, size=25_000)
    return rng.normal(size=(len(labels), 2)) + np.array([[0, 0], [16, 0], [0, 40]])[labels], labels


def test_separate_clusters_are_decided_early_and_finished_exactly(monkeypatch):
    x, labels = three_clusters(np.random.default_rng(0))
    fit, decisions = fit_noting_decisions(monkeypatch, x)
    sizes = np.bincount(labels)
    log_dets = [np.linalg.slogdet(np.cov(x[labels == k].T, ddof=0))[1] for k in range(3)]
    known = sizes @ (np.log(sizes / len(x)) - np.array(log_dets) / 2 - np.log(2 * np.pi) - 1)
    assert decisions == [True]
    assert fit.log_likelihood == pytest.approx(known, abs=1e-5)


def test_a_few_distant_rows_keep_the_search_going(monkeypatch):
    rng = np.random.default_rng(1)
    x, _ = three_clusters(rng)
    x[:15] = rng.normal(size=(15, 2)) + 3000
    fit, decisions = fit_noting_decisions(monkeypatch, x)
    assert decisions == [False]
    assert min(fit.estimates[f"w[{k}]"] for k in range(3)) == pytest.approx(15 / len(x))


def test_many_unrounded_values_have_no_recording_step():
    columns = np.sort(np.random.default_rng(2).normal(size=(20, 20_000)))
    assert not any(recording_step(values, np.ones(len(values))) for values in columns)
