"""Kinked likelihoods of more rows than a sample holds."""

import numpy as np
import pandas as pd
import pytest
from models import column, family, fit
from pytest import approx

from pmle.data import dataset
from pmle.solve import nonsmooth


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
    smoothed, by_smoothing = [], nonsmooth.by_smoothing

    def spy(objective, theta, rows, finest, blocks=None, **more):
        smoothed.append(len(blocks or rows))
        return by_smoothing(objective, theta, rows, finest, blocks, **more)

    monkeypatch.setattr(nonsmooth, "by_smoothing", spy)
    found = fit(model, frame, data={"observed": "y"})
    assert max(smoothed) < 3000
    assert found.log_likelihood == approx(expected.log_likelihood, abs=1e-5)
    assert column(found, "estimate") == approx(column(expected, "estimate"), abs=1e-5)
