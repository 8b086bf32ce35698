"""The likelihood-ratio test of nested fits, by chi-square or by a parametric bootstrap."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pmle.data import dataset
from pmle.data.rows import Rows
from pmle.errors import PmleError
from pmle.fitting.prepare import cannot_draw
from pmle.fitting.state import FitState
from pmle.model import Model
from pmle.model.nesting import CHI_SQUARE, nesting
from pmle.parallel.workers import Workers
from pmle.result.encoding import Json, or_nan
from pmle.seeds import Stream
from pmle.solve.solution import Solution
from pmle.solve.solver import solve
from pmle.status import NO_MAXIMUM
from pmle.uncertainty.refits import MOST_FAILED
from pmle.uncertainty.resample import Plan, from_model

_TIE = 1e-6  # simulated statistics this close to the observed one count as reaching it


def _both_rows(small: FitState, large: FitState) -> Rows | None:
    """Rows with the covariates of both fits, if they can be lined up."""
    try:
        ours, theirs = small.observations.rows, large.observations.rows
    except PmleError:
        return None
    if not (small.model.has_covariates and large.model.has_covariates):
        return ours if small.model.has_covariates else theirs
    if not np.array_equal(ours.y, theirs.y, equal_nan=True):
        return None
    shared = [
        (own[name], other[name])
        for own, other in ((ours.known, theirs.known), (ours.designs, theirs.designs))
        for name in own.keys() & other.keys()
    ]
    if not all(a.shape == b.shape and np.allclose(a, b) for a, b in shared):
        return None
    return replace(
        ours, known={**ours.known, **theirs.known}, designs={**ours.designs, **theirs.designs}
    )


def likelihood_ratio(
    large: FitState, fits: Mapping[str, FitState], simulations: int, workers: Workers
) -> Json:
    """The likelihood-ratio test against the largest other fit that is nested in this one."""
    for name, small in sorted(fits.items(), key=lambda item: -item[1].model.free_count):
        rows = _both_rows(small, large)
        method = rows and nesting(small.model, large.model, rows)
        if not rows or not method:
            continue
        return {"lr_against": name} | _test(small, large, rows, method, simulations, workers)
    return {}


def _test(
    small: FitState, large: FitState, rows: Rows, method: str, simulations: int, workers: Workers
) -> Json:
    from scipy.special import chdtrc

    gain = or_nan(large.result.log_likelihood) - or_nan(small.result.log_likelihood)
    statistic = max(2 * gain, 0.0)
    test = {"lr_statistic": statistic, "lr_method": method, "lr_p_value": math.nan}
    if large.config.data.cluster:
        reason = "none: it needs independent rows, and these are clustered"
        return test | {"lr_statistic": math.nan, "lr_method": reason}
    if method == CHI_SQUARE and small.result.status == large.result.status:
        df = large.model.free_count - small.model.free_count
        return test | {"lr_p_value": chdtrc(df, statistic)}
    if not simulations or cannot_draw(small.observations) or small.config.data.has_intervals:
        return test | {"lr_method": "none: it needs a bootstrap"}

    plan, seed = from_model(small.solution.estimate, rows), small.config.seed
    task = partial(_null_statistic, small.model, large.model, plan, seed)
    null = np.array(list(workers.map(task, range(simulations), "Likelihood-ratio test")))
    failed, reached = int(np.isnan(null).sum()), int((null >= statistic - _TIE).sum())
    if failed <= MOST_FAILED * simulations:
        test["lr_p_value"] = (1 + reached) / (1 + simulations - failed)
    return test | {"lr_method": "bootstrap", "lr_failed": failed, "lr_reached": reached}


def _null_statistic(small: Model, large: Model, plan: Plan, seed: int, number: int) -> float:
    """Both models get the full search, as they did on the real data."""
    rng = np.random.default_rng([seed, Stream.LIKELIHOOD_RATIO, number])
    drawn = dataset.from_rows(plan.draw(rng, 1), seed)
    low, high = (_supremum(solve(model, drawn, seed)) for model in (small, large))
    if low is None:
        return math.nan
    if high is None:
        # Extra components that only collapse gain nothing that the search would have reported.
        # Nor does a family that runs off towards the smaller one.
        runs_to_it = any(small.family_name in c.family.approaches for c in large.univariate)
        return 0.0 if large.count > small.count or runs_to_it else math.nan
    return max(2 * (high - low), 0.0)


def _supremum(solution: Solution) -> float | None:
    """The likelihood's supremum, which coefficients may reach only as they run off to an edge."""
    point, model = solution.point, solution.model
    runs_off = solution.status == NO_MAXIMUM and model.count == 1 and model.has_covariates
    if point is None or not runs_off:
        return solution.log_likelihood
    value = point.objective.evaluate(point.theta[None], solution.dataset.blocks, 0).value[0]
    return float(value) if np.isfinite(value) else None
