"""Grids and simulation studies."""

import numpy as np
import pytest
from models import gaussians
from pytest import approx
from workloads import STUDY

import pmle
from pmle.experiments import cells


def test_an_experiment_against_theory():
    overrides = {"experiment": {"replicates": 500}, "uncertainty.intervals": "wald"}
    study = pmle.experiment(STUDY, overrides=overrides)
    mu, sigma = study.summary().to_dict("records")
    assert mu["rmse"] == approx(2 / np.sqrt(10), abs=3 * mu["rmse_mcse"])
    assert mu["coverage"] == approx(0.904, abs=3 * mu["coverage_mcse"])  # P(|t₉| < 1.96 √0.9)
    assert sigma["bias"] == approx(2 * (0.92275 - 1), abs=3 * sigma["bias_mcse"])
    # The mean of 2 × 1.96 × the MLE of sigma / √10
    assert mu["width"] == approx(3.92 * 2 * 0.92275 / np.sqrt(10), abs=3 * mu["width_mcse"])
    assert len(study.plot().axes) == 8


def test_a_mixtures_truth_is_put_in_the_reported_order():
    truth = {"w": [0.3, 0.7], "mu": [8, 0], "sigma": [1, 2]}
    config = {
        "data": {"simulate": {"n": 300, "parameters": truth}},
        "model": gaussians(2),
        "posterior": {"draws": 20, "tune": 20},
    }
    table = pmle.experiment(config | {"experiment": {"replicates": 2}}).summary()
    assert list(table["truth"][::2]) == approx([0.7, 0, 2, 0.3, 8, 1])
    assert set(table["method"]) == {"mle", "posterior"}
    assert table["rmse"].max() < 0.5


def test_a_grid_over_models_on_given_data(rng):
    config = {
        "model": {"family": "normal"},
        "experiment": {"grid": {"model": [{"family": name} for name in ("normal", "gamma")]}},
    }
    study = pmle.experiment(config, rng.normal(size=50))
    assert list(study.summary()["status"]) == ["converged", "converged", "refused"]
    assert "cannot come from gamma" in " ".join(str(study).split())
    assert len(study.plot().axes) == 2


def test_an_interrupted_experiment_repeats_nothing(tmp_path, monkeypatch):
    whole, honest, done = pmle.experiment(STUDY), cells._task, []

    def counted(data, task):
        if len(done) == 5:
            done.append("interrupted")
            raise KeyboardInterrupt
        done.append(task)
        return honest(data, task)

    monkeypatch.setattr(cells, "_task", counted)
    with pytest.raises(KeyboardInterrupt):
        pmle.experiment(STUDY, out=tmp_path)
    with (tmp_path / "fits.jsonl").open("a") as journal:
        journal.write('["torn')
    assert "5 of 12 fits are done" in str(pmle.load(tmp_path))
    assert pmle.experiment(STUDY, out=tmp_path).fits.equals(whole.fits)
    assert len(done) == 12 + 1
    with pytest.raises(pmle.PmleError, match="other settings"):
        pmle.experiment(STUDY | {"seed": 1}, out=tmp_path)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"seed": list(range(200)), "data.simulate.n": list(range(1, 200))}, "too many"),
        ({"model.famly": ["normal"]}, "Did you mean 'family'"),
    ],
)
def test_a_bad_grid_is_refused_before_it_starts(grid, message, tmp_path):
    with pytest.raises(pmle.PmleError, match=message):
        pmle.experiment(STUDY | {"experiment": {"grid": grid}}, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
