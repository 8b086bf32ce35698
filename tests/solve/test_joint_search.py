"""A list of Gaussian mixtures searched together, against each one fitted alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import fit, gaussians
from pytest import approx
from scipy.stats import multivariate_normal

import pmle
from pmle.backend.gaussian.candidates import NO_WEIGHT
from pmle.backend.objective import objective_for
from pmle.fitting import prepare
from pmle.model.gaussians import Gaussians
from pmle.parallel.threads import numerics
from pmle.parallel.workers import Workers
from pmle.solve import proposals
from pmle.solve.joint_search import search_together

FAITHFUL = pd.read_csv(Path(__file__).parents[2] / "configs/data/faithful.csv")
FAITHFUL = FAITHFUL[["eruptions", "waiting"]]
EVERY = gaussians([1, 2, 3, 4], "all")


@pytest.fixture(scope="module")
def chosen():
    return fit(EVERY, FAITHFUL, data={"observed": list(FAITHFUL)})


def test_the_winner_is_finished_and_checked_and_the_rest_are_marked(chosen):
    result = chosen.to_dict()
    winner, *others = result["candidates"]
    assert (winner["model"], winner["status"]) == ("gaussian_mixture, 3 EEE", "converged")
    assert result["bic"] == approx(2314.296, abs=0.002)  # mclust's EM, run to its end
    assert result["evidence"]["pymc_gap"] < 1e-9
    assert {own["status"] for own in others} == {"screened_out"}
    assert "could not win" in " ".join(str(chosen).split())


@pytest.mark.parametrize("form", ["VII", "EVI", "VEE", "VVE", "EEV", "VVV"])
def test_a_screened_candidate_is_just_below_its_fit_alone(chosen, form):
    listed = {own["model"]: own for own in chosen.to_dict()["candidates"]}
    alone = fit(gaussians(2, form), FAITHFUL, data={"observed": list(FAITHFUL)}).to_dict()
    screened = listed[alone["model"]["title"]]
    assert screened["n_parameters"] == alone["n_parameters"]
    assert -1e-3 < alone["log_likelihood"] - screened["log_likelihood"] < 0.5


def test_every_run_has_its_form_its_floor_and_its_log_likelihood():
    table = FAITHFUL.round()  # so that some classes lie on the floor
    config = pmle.Config(**{"data": {"observed": list(table)}, "model": gaussians([2, 4], "all")})
    with numerics():
        observations = prepare.read(config, table, Workers())
        models = [own.model for own in prepare.candidates(config, observations)]
        for model, found in zip(models, search_together(models, observations.dataset, 0)):
            if not (given := found.given(model)):
                continue
            w, mu, cov = (array[0, : model.count] for array in found.runs.fits)
            density = sum(
                w[k] * multivariate_normal(mu[k], cov[k]).pdf(table) for k in range(len(w))
            )
            assert np.log(density).sum() == approx(found.log_likelihood, abs=1e-3), model.title
            assert np.linalg.eigvalsh(cov).min() > (1 - 1e-6) / (2 * np.pi), model.title
            in_form = objective_for(model, observations.dataset.sample).em.feasible(
                given.values[:1]
            )
            assert in_form == approx(given.values[:1], rel=1e-3, abs=1e-3), model.title


def test_units_and_row_order_do_not_matter():
    model, waits = gaussians(list(range(1, 7)), "all"), FAITHFUL.waiting.to_numpy(float)
    plain, changed = (fit(model, y).to_dict() for y in (waits, 1e6 + waits[::-1] / 64))
    assert changed["model"]["title"] == plain["model"]["title"]
    assert changed["log_likelihood"] == approx(plain["log_likelihood"] + len(waits) * np.log(64))


def test_a_short_list_has_a_verdict_on_every_line():
    result = fit(gaussians([1, 2, 3, 4, 5]), FAITHFUL.waiting.to_numpy(float)).to_dict()
    assert "screened_out" not in {own["status"] for own in result["candidates"]}


def test_a_short_list_searches_even_its_hopeless_candidates():
    birds = pd.read_csv(Path(__file__).parents[2] / "configs/data/penguins.csv")
    data = {"observed": {"except": ["species", "sex"]}, "id": "bird"}
    listed = fit(gaussians([3, 4], ["tied", "diag"]), birds, data=data).to_dict()["candidates"]
    (found,) = (own for own in listed if own["model"] == "gaussian_mixture, 4 diag")
    alone = fit(gaussians(4, "diag"), birds, data=data)
    assert found["log_likelihood"] == approx(alone.log_likelihood, abs=1e-3)


def test_a_list_is_ranked_on_all_the_rows_and_not_on_its_sample(rng):
    y = np.r_[rng.normal(0, 1, 20_000), rng.normal(3, 1, 10_000)]
    result = fit(gaussians([1, 2, 3, 4, 5], "all"), y).to_dict()
    assert result["model"]["title"] == "gaussian_mixture, 2 tied"
    assert all(0 <= own["bic"] - result["bic"] < 150 for own in result["candidates"][:8])


def test_empty_cells_give_the_winner_that_a_fit_alone_does(rng):
    table, data = FAITHFUL.mask(rng.random(FAITHFUL.shape) < 0.05), {"observed": list(FAITHFUL)}
    result = fit(gaussians([2, 3, 4], ["EEE", "VVI", "VVV"]), table, data=data).to_dict()
    alone = fit(gaussians(3, "EEE"), table, data=data).to_dict()
    assert result["model"]["title"] == alone["model"]["title"]
    assert result["log_likelihood"] == approx(alone["log_likelihood"], abs=1e-4)


def test_a_list_without_any_estimate_gives_each_reason():
    result = fit(gaussians([2, 3, 4, 5, 6], "all"), np.ones(40)).to_dict()
    assert {own["cause"] for own in result["candidates"]} == {"constant_column"}


def test_merging_keeps_the_mean_and_the_covariance(rng):
    roots = rng.normal(size=(20, 3, 2, 2))
    fits = Gaussians(rng.dirichlet([2, 2, 2], 20), rng.normal(size=(20, 3, 2)), roots @ roots.mT)
    everyone, nothing = np.ones(20, bool), Gaussians(*(array[:0, 0] for array in fits))
    merged = proposals.split_and_merge(rng, fits, everyone, ~everyone, nothing)

    def moments(w, mu, cov):
        second = np.einsum("bk,bkij->bij", w, cov + mu[..., None] * mu[..., None, :])
        return np.c_[np.einsum("bk,bki->bi", w, mu), second.reshape(20, -1)]

    assert (merged.w[:, 2] == NO_WEIGHT).all()
    assert moments(*merged) == approx(moments(*fits))


def test_weights_in_the_millions_leave_the_estimate_as_it_is():
    data = {"observed": list(FAITHFUL), "weights": "n"}
    plain = fit(gaussians(2), FAITHFUL, data={"observed": list(FAITHFUL)})
    heavy = fit(gaussians(2), FAITHFUL.assign(n=10**7), data=data)
    assert heavy.log_likelihood == approx(10**7 * plain.log_likelihood)


def test_columns_of_zeros_and_ones_have_an_estimate_on_the_floor():
    table = (FAITHFUL.median() < FAITHFUL).assign(odd=FAITHFUL.waiting % 2).astype(float)
    result = fit(gaussians([2, 3], ["EII", "VII", "EEE"]), table, data={"observed": list(table)})
    assert result.status == "boundary"
