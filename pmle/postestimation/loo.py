"""Differences in LOO between fits, with standard errors from their differences row by row."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.data.rows import Rows
from pmle.errors import PmleError
from pmle.fitting.state import FitState
from pmle.posterior.diagnostics import LOO_ROWS, pointwise_loo
from pmle.result.encoding import Json, or_nan

_SAME_LIKELIHOOD = 1e-7  # relatively: rows that give a fit its own log-likelihood are its rows


class _Paired(NamedTuple):
    """The same observations in the same order, each with one fit's covariates."""

    ours: Rows
    best: Rows


def loo_columns(fits: Mapping[str, FitState]) -> dict[str, Json]:
    """By name, for each fit with a posterior: its LOO, and how far that lies below the best."""
    sampled = {name: own for name, fit in fits.items() if (own := fit.result.posterior)}
    loos = {name: own.loo for name, own in sampled.items() if own.trusted and own.loo.elpd}
    columns: dict[str, Json] = {name: {"elpd_loo": math.nan} for name in sampled}
    best = max(loos, key=lambda name: or_nan(loos[name].elpd), default="")
    computed: dict[str, tuple[Rows, Array]] = {}
    for name, loo in loos.items():
        columns[name] = {"elpd_loo": loo.elpd, "elpd_loo_se": loo.se}
        if len(loos) > 1:
            columns[name] |= {
                "elpd_diff": or_nan(loo.elpd) - or_nan(loos[best].elpd),
                "elpd_diff_se": 0.0 if name == best else _error(fits, name, best, computed),
            }
        columns[name]["pareto_k_high"] = loo.pareto_k_high
    return columns


def _error(
    fits: Mapping[str, FitState], name: str, best: str, computed: dict[str, tuple[Rows, Array]]
) -> float:
    """NaN if the rows cannot be paired. `computed` keeps each fit's last rows and their LOO.

    On many rows, every row's difference at the MLEs stands in, and a sample of rows corrects it
    (Magnusson and others, 2020). The error then includes that of sampling rows.
    """
    if not (paired := _paired(fits[name], fits[best])):
        return math.nan
    loos = []
    for own, rows in zip((name, best), paired):
        if own not in computed or computed[own][0] is not rows:
            fit, thinned = fits[own], rows.thinned(LOO_ROWS)
            computed[own] = rows, pointwise_loo(fit.model, fit.draws.values, thinned).elpd
        loos.append(computed[own][1])
    exact, total = loos[0] - loos[1], fits[name].result.n_observations
    weights = paired.ours.thinned(LOO_ROWS).weights[0]
    is_whole = len(exact) == len(paired.ours) and math.isclose(weights.sum(), total)
    if is_whole or not (fits[name].result.is_usable and fits[best].result.is_usable):
        return math.sqrt(total * _variance(exact, weights))
    rough = _at_estimate(fits[name], paired.ours) - _at_estimate(fits[best], paired.best)
    thinned_rough = rough[:: math.ceil(len(rough) / LOO_ROWS)]
    variance = _variance(rough, paired.ours.weights[0])
    variance += _variance(exact, weights) - _variance(thinned_rough, weights)
    of_sampling = (total / weights.sum() - 1) * _variance(exact - thinned_rough, weights)
    return math.sqrt(total * (variance + of_sampling)) if variance > 0 else math.nan


def _variance(values: Array, weights: Array) -> float:
    return float(np.average((values - np.average(values, weights=weights)) ** 2, weights=weights))


def _at_estimate(fit: FitState, rows: Rows) -> Array:
    return distribution(fit.model, fit.values[None], rows).log_density(rows)[0]


def _paired(ours: FitState, best: FitState) -> _Paired | None:
    try:
        samples = [fit.observations.dataset.sample for fit in (ours, best)]
    except PmleError:  # a run saved without its data
        return None
    if not any(rows.designs or rows.known for rows in samples):
        return _Paired(samples[1], samples[1])
    if ours.observations.is_streamed or best.observations.is_streamed:
        return _Paired(*samples) if _are_alike(*samples) else None
    if orders := _common_order(ours, best):
        if np.array_equal(orders[0], orders[1]):
            return _Paired(ours.observations.rows, best.observations.rows)
        return _Paired(
            ours.observations.rows.take(orders[0]), best.observations.rows.take(orders[1])
        )
    if rows := _on_table_of(best, ours):
        return _Paired(rows, best.observations.rows)
    if rows := _on_table_of(ours, best):
        return _Paired(ours.observations.rows, rows)
    return None


def _are_alike(a: Rows, b: Rows) -> bool:
    return np.array_equal(a.y, b.y, equal_nan=True) and np.array_equal(a.weights, b.weights)


def _common_order(ours: FitState, best: FitState) -> list[Array] | None:
    """The rows as they stand if the tables agree, or sorted if what both hold tells them apart."""
    frames = [fit.observations.table.frame for fit in (ours, best)]
    rows = [fit.observations.rows for fit in (ours, best)]
    common = [name for name in frames[0] if name in frames[1]]
    keys = [frame[common].reset_index(drop=True) for frame in frames]
    if _are_alike(*rows) and keys[0].equals(keys[1]):
        return [np.arange(len(rows[0]))] * 2
    if not common or keys[0].duplicated().any():
        return None
    orders = [key.sort_values(common).index.to_numpy() for key in keys]
    return orders if _are_alike(*(own.take(order) for own, order in zip(rows, orders))) else None


def _on_table_of(host: FitState, guest: FitState) -> Rows | None:
    """The guest's rows from the host's table, if that has all its covariates."""
    table, roles = host.observations.table, guest.encoder.roles
    needed = (*roles.observed, *roles.covariates, *roles.known)
    if not guest.result.is_usable or any(name not in table.frame for name in needed):
        return None
    try:
        rows = guest.encoder.rows(table).reweighted(host.observations.rows.weights)
    except PmleError:
        return None
    found, own = rows.weights[0] @ _at_estimate(guest, rows), or_nan(guest.result.log_likelihood)
    return rows if math.isclose(found, own, rel_tol=_SAME_LIKELIHOOD) else None
