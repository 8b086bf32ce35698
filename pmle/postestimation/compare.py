"""Ranks fits of the same data, and tests the nested ones."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from pmle.backend.distribution import distribution
from pmle.backend.mixtures import log_sum
from pmle.data import dataset
from pmle.data.rows import Rows, Totals
from pmle.errors import PmleError, listed
from pmle.fitting.prepare import cannot_draw
from pmle.fitting.state import FitState
from pmle.model import Model
from pmle.model.nesting import CHI_SQUARE, nesting
from pmle.model.suitability import Measure, measures
from pmle.parallel.workers import Workers
from pmle.postestimation.loo import loo_columns
from pmle.result.encoding import Json, or_nan
from pmle.solve.solution import Solution
from pmle.solve.solver import solve
from pmle.status import NO_MAXIMUM
from pmle.uncertainty.bootstrap import MOST_FAILED
from pmle.uncertainty.resample import Plan, from_model

_SAME_DATA = 1e-11  # how far rounding can move a fingerprint, relatively
_TIE = 1e-6  # simulated statistics this close to the observed one count as reaching it


def compare(fits: Mapping[str, FitState], simulations: int, workers: Workers) -> pd.DataFrame:
    if of_shares := [name for name, fit in fits.items() if not fit.result.has_sample_size]:
        raise PmleError(
            f"The weights of {listed(of_shares)} are shares, and criteria and tests need counts. "
            "Multiply each share by the number of observations, and fit again."
        )
    if of_lists := [name for name, fit in fits.items() if fit.result.model.quantiles]:
        raise PmleError(
            f"A list of quantiles has no one likelihood, so {listed(of_lists)} cannot be ranked. "
            "Compare fits of one quantile, such as those in fit.groups."
        )
    (first, reference), *others = fits.items()
    for name, fit in others:
        if not np.allclose(fit.fingerprint, reference.fingerprint, rtol=_SAME_DATA, atol=0):
            raise PmleError(
                f"{first} and {name} are fits of different data, so their likelihoods cannot be "
                "compared. Fit the same observed values, with the same rows left out."
            )
    if len({fit.config.data.cluster for fit in fits.values()}) > 1:
        raise PmleError(
            "The fits differ in data.cluster, so their criteria count parameters differently. "
            "Give all of them the same."
        )
    if len({_measure(fit) for fit in fits.values()}) > 1:
        raise PmleError(
            "A density cannot be ranked against a probability mass. Compare families for counts "
            "with each other, hurdles with each other, and continuous families with each other."
        )
    usable = {n: fit for n, fit in fits.items() if fit.result.is_usable and not fit.result.groups}
    rows = {
        name: _row(fit) | (_test(fit, usable, simulations, workers) if name in usable else {})
        for name, fit in fits.items()
    }
    for name, columns in loo_columns(fits).items():
        rows[name] |= columns
    table = pd.DataFrame.from_dict(rows, "index").rename_axis("fit")
    for criterion in ("aic", "bic"):
        table[criterion] = table[criterion].astype(float)
        table[f"delta_{criterion}"] = table[criterion] - table[criterion].min()
        support = np.exp(-table[f"delta_{criterion}"] / 2)
        table[f"{criterion}_weight"] = support / support.sum()
    return table.sort_values("bic", kind="stable")


def _measure(fit: FitState) -> tuple[Measure, ...]:
    model = next(iter(fit.parts().values())).model
    rows = fit.observations.dataset.sample if fit.source.is_at_hand else None
    return tuple(measures(model, rows))


def _row(fit: FitState) -> Json:
    result = fit.result
    row: Json = {
        "model": result.model.title,
        "status": result.status,
        "log_likelihood": result.log_likelihood,
        "n_parameters": result.n_parameters,
        "aic": result.aic,
        "bic": result.bic,
    }
    row["icl"] = math.nan if result.bic is None else result.bic + 2 * _entropy(fit)
    return row


def _entropy(fit: FitState) -> float:
    """How unsure the split into components is."""
    if fit.result.groups:
        return sum(_entropy(fit.group(name)) for name in fit.result.groups)
    if fit.model.count == 1:
        return 0.0
    try:
        blocks = fit.observations.dataset.blocks
    except PmleError:  # a run saved without its data
        return math.nan
    return float(blocks.sum(partial(_block_entropy, fit.model, fit.values), 4 * fit.model.count)[0])


def _block_entropy(model: Model, values: np.ndarray, rows: Rows) -> Totals:
    shares = log_sum(distribution(model, values[None], rows).log_joint(rows))[1]
    return (-np.nansum(shares * np.log(shares), 0)[0] @ rows.weights[0],)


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
        (a[k], b[k])
        for a, b in ((ours.known, theirs.known), (ours.designs, theirs.designs))
        for k in a
        if k in b
    ]
    if not all(a.shape == b.shape and np.allclose(a, b) for a, b in shared):
        return None
    return replace(
        ours, known={**ours.known, **theirs.known}, designs={**ours.designs, **theirs.designs}
    )


def _test(
    large: FitState, fits: Mapping[str, FitState], simulations: int, workers: Workers
) -> Json:
    """The likelihood-ratio test against the largest other fit that is nested in this one."""
    for name, small in sorted(fits.items(), key=lambda item: -item[1].model.free_count):
        rows = _both_rows(small, large)
        method = rows and nesting(small.model, large.model, rows)
        if not rows or not method:
            continue
        gain = or_nan(large.result.log_likelihood) - or_nan(small.result.log_likelihood)
        statistic = max(2 * gain, 0.0)
        test = {"lr_against": name, "lr_statistic": statistic, "lr_method": method}
        if large.config.data.cluster:
            reason = "none: it needs independent rows, and these are clustered"
            return test | {"lr_method": reason, "lr_statistic": math.nan, "lr_p_value": math.nan}
        if method == CHI_SQUARE and small.result.status == large.result.status:
            from scipy.special import chdtrc

            return test | {
                "lr_p_value": chdtrc(large.model.free_count - small.model.free_count, statistic)
            }
        if not simulations or cannot_draw(small.observations) or small.config.data.has_intervals:
            return test | {"lr_method": "none: it needs a bootstrap", "lr_p_value": math.nan}
        plan, seed = from_model(small.solution.estimate, rows), small.config.seed
        task = partial(_null_statistic, small.model, large.model, plan, seed)
        null = np.array(list(workers.map(task, range(simulations), "Likelihood-ratio test")))
        failed = int(np.isnan(null).sum())
        reached = int((null >= statistic - _TIE).sum())
        p_value = (1 + reached) / (1 + simulations - failed)
        p_value = p_value if failed <= MOST_FAILED * simulations else math.nan
        return test | {
            "lr_method": "bootstrap",
            "lr_p_value": p_value,
            "lr_failed": failed,
            "lr_reached": reached,
        }
    return {}


def _null_statistic(small: Model, large: Model, plan: Plan, seed: int, number: int) -> float:
    """Both models get the full search, as they did on the real data."""
    drawn = dataset.from_rows(plan.draw(np.random.default_rng([seed, 7, number]), 1), seed)
    low, high = (_height(solve(model, drawn, seed)) for model in (small, large))
    if low is None:
        return math.nan
    if high is None:
        # Extra components that only collapse gain nothing that the search would have reported.
        # Nor does a family that runs off towards the smaller one.
        runs_to_it = any(small.family_name in c.family.approaches for c in large.univariate)
        return 0.0 if large.count > small.count or runs_to_it else math.nan
    return max(2 * (high - low), 0.0)


def _height(solution: Solution) -> float | None:
    """The likelihood's supremum, which coefficients may reach only as they run off to an edge."""
    point, model = solution.point, solution.model
    runs_off = solution.status == NO_MAXIMUM and model.count == 1 and model.has_covariates
    if point is None or not runs_off:
        return solution.log_likelihood
    value = point.objective.evaluate(point.theta[None], solution.dataset.blocks, 0).value[0]
    return float(value) if np.isfinite(value) else None
