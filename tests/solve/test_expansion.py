"""Kinked likelihoods of more rows than a sample holds."""

import numpy as np
import pandas as pd
import pytest
from models import column, family, fit
from pytest import approx

from pmle.backend.objective import Objective
from pmle.data import dataset


@pytest.mark.parametrize(
    "model",
    [
        family("laplace", mu={"formula": "x"}, b={"formula": "x"}),
        family("laplace", mu={"formula": "x"}),
    ],
)
def test_a_few_passes_reach_the_maximum_of_all_the_rows(model, rng, monkeypatch):
    frame = pd.DataFrame({"x": rng.normal(size=6000)})
    frame["y"] = frame["x"] + rng.laplace(size=6000) * np.exp(frame["x"] / 4)
    expected = fit(model, frame, data={"observed": "y"})
    monkeypatch.setattr(dataset, "SAMPLE_ROWS", 2500)
    passes, evaluate = [], Objective.evaluate

    def counted(objective, theta, rows, order):
        passes.append(order == 2 and len(rows) == 6000)
        return evaluate(objective, theta, rows, order)

    monkeypatch.setattr(Objective, "evaluate", counted)
    found = fit(model, frame, data={"observed": "y"})
    assert sum(passes) <= 4
    assert found.log_likelihood == approx(expected.log_likelihood, abs=1e-5)
    assert column(found, "estimate") == approx(column(expected, "estimate"), abs=1e-5)
