import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pmle
from pmle.runs import save

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(5, 1, 120), "g": list("ab") * 60})
ROWS["y"] = RNG.negative_binomial(2, 2 / (2 + np.exp(0.3 * ROWS.x)))
POISSON = {"family": "poisson", "parameters": {"mu": {"formula": "x"}}}


def fitted(intervals, model=POISSON, **data):
    uncertainty = {"intervals": intervals, "resamples": 99}
    config = {"data": {"observed": "y", **data}, "model": model, "uncertainty": uncertainty}
    return pmle.fit(config, ROWS)


def agrees_with_errors(fit):
    return np.diag(fit.vcov) ** 0.5 == approx(fit.summary().se[fit.vcov.index].to_numpy())


def test_a_poisson_regression_has_the_closed_forms():
    by_model, x = fitted("wald"), np.c_[np.ones(len(ROWS)), ROWS.x]
    mean = np.exp(x @ list(by_model.estimates.values()))
    bread, scores = np.linalg.inv(x.T * mean @ x), x.T * (ROWS.y.to_numpy() - mean)
    assert list(by_model.vcov) == list(by_model.vcov.index) == ["mu[Intercept]", "mu[x]"]
    assert by_model.vcov.to_numpy() == approx(bread, rel=1e-3)
    assert fitted("sandwich").vcov.to_numpy() == approx(bread @ scores @ scores.T @ bread, rel=1e-3)


def test_draws_have_the_bootstraps_covariance():
    fit = fitted("bootstrap")
    assert agrees_with_errors(fit)
    assert np.cov(fit.state.draws.values.reshape(-1, 2).T) == approx(fit.vcov.to_numpy(), rel=0.15)


def test_groups_have_their_own_also_when_fitted_in_a_batch():
    for fit in (
        fitted("bootstrap", group_by="g"),
        fitted("wald", {"family": "normal"}, group_by="g"),
    ):
        assert all(map(agrees_with_errors, pickle.loads(pickle.dumps(fit)).groups.values()))
    with pytest.raises(pmle.PmleError, match="has groups"):
        _ = fit.vcov


def test_a_run_without_its_data_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr(save, "MAX_SAVED_CELLS", 0)
    monkeypatch.setattr(save, "pictures", lambda state: [])
    fit = fitted("sandwich", group_by="g")
    assert pmle.load(fit.save(tmp_path / "run")).groups["b"].vcov.equals(fit.groups["b"].vcov)
