"""Fits a simple model to many small groups at once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.check import check_objective
from pmle.backend.objective import Objective, objective_for
from pmle.config.schema import Config, Derived
from pmle.data.dataset import whole
from pmle.data.observations import Observations
from pmle.data.rows import BLOCK_FLOATS, Rows
from pmle.errors import Finding
from pmle.fitting.describe import describe
from pmle.fitting.estimates import criteria, estimates, with_sandwich_errors
from pmle.fitting.single import Outcome
from pmle.model import Model
from pmle.parallel.threads import in_threads
from pmle.result.schema import Result
from pmle.solve.estimate import estimate
from pmle.solve.starts import from_moments
from pmle.status import CONVERGED
from pmle.uncertainty import auto, wald
from pmle.uncertainty.assess import method_of
from pmle.uncertainty.misfit import misfit
from pmle.uncertainty.penalty import Profiler
from pmle.uncertainty.profile import profile, unclosed
from pmle.uncertainty.quantities import Intervals, Quantities, Scales

_BATCHED_ROWS = 2000  # larger groups gain nothing from a batch
_CHECKED_ROWS = 4
_FLOATS_PER_ROW = 16  # that a Newton step keeps alive


def in_batches(
    config: Config, observations: Observations, model: Model
) -> Iterator[tuple[str, Outcome]]:
    """Only groups with an interior maximum and closed intervals; others get a fit of their own."""
    options = config.uncertainty
    is_plain = options.intervals in ("auto", "wald") and options.derived == Derived()
    if not is_plain or config.goodness or config.posterior or not _has_one_start(model):
        return
    objective = objective_for(model, observations.dataset.sample)
    small = sorted(
        (item for item in observations.members.items() if len(item[1]) <= _BATCHED_ROWS),
        key=lambda item: -len(item[1]),
    )
    batches = []
    while small:
        size = BLOCK_FLOATS // (_FLOATS_PER_ROW * len(small[0][1])) + 1
        batches.append(dict(small[:size]))
        small = small[size:]
    for results in in_threads(partial(_fit_batch, config, observations, objective), batches):
        yield from results


def _has_one_start(model: Model) -> bool:
    """Whether one smooth family's start serves, in coordinates that all the groups can share."""
    if model.is_mixture or not model.univariate or model.has_kink or not model.free_count:
        return False
    family = model.univariate[0].family
    return not (
        family.multimodal
        or family.far_shapes
        or family.support_limits
        or any(p.formula for p in model.parameters)
    )


def _padded(rows: Rows, members: list[Array]) -> Rows:
    """One data set for each group. Short ones repeat a row, with no weight."""
    lengths = np.array([len(positions) for positions in members])
    real = np.arange(lengths.max()) < lengths[:, None]
    positions = np.repeat([[own[0]] for own in members], lengths.max(), 1)
    positions[real] = np.concatenate(members)
    return Rows(
        rows.y[0, 0, positions][:, None],
        rows.weights[0, positions] * real,
        None if rows.upper is None else rows.upper[0, positions],
        {name: column[0, positions] for name, column in rows.known.items()},
    )


def _fit_batch(
    config: Config,
    observations: Observations,
    objective: Objective,
    members: dict[str, Array],
) -> list[tuple[str, Outcome]]:
    model, level = objective.model, config.uncertainty.level
    rows = _padded(observations.rows, list(members.values()))
    found = estimate(objective, objective.theta_of(from_moments(objective, rows)), whole(rows))
    clean = np.flatnonzero([verdict.status == CONVERGED for verdict in found.verdicts])
    if not len(clean):
        return []
    rows, optimum = rows.members(clean), found.optimum.take(clean)
    values, covariance, evidence = found.values[clean], found.covariance[clean], found.evidence()
    theta, totals, maximum = optimum.theta, rows.weights.sum(1), optimum.value
    se = _standard_errors(objective, theta, covariance)
    intervals = np.array(wald.limits(Scales(model.entries), values, se, level))
    gaps = check_objective(objective, theta, values, rows.take(slice(_CHECKED_ROWS)))
    poor = wald.poor_intervals(objective, theta, covariance, maximum, rows, level)
    departures = misfit(model, values, rows)
    is_auto = config.uncertainty.intervals == "auto"
    is_profiled = is_auto & (_is_given(poor) | auto.is_small(model, totals))
    is_settled = np.ones(len(clean), bool)
    if len(own := np.flatnonzero(is_profiled)):
        quantities = Quantities(model, Derived(), whole(rows))
        profiler = Profiler(quantities, objective, rows.members(own), theta[own], maximum[own])
        limits, better = profile(profiler, values[own], Intervals(*intervals[:, own]), level)
        intervals[:, own] = limits
        is_settled[own] = ~np.any(unclosed(quantities, values[own], limits), (0, 1, 3))
        is_settled[own[list(better)]] = False
    has_sandwich = is_auto & _is_given(departures) & (totals > objective.size)
    sandwich_se = np.full_like(se, np.nan)
    if len(own := np.flatnonzero(has_sandwich)):
        (meat,) = objective.score_products(theta[own], rows.members(own))
        sandwich = covariance[own] @ meat @ covariance[own]
        sandwich_se[own] = _standard_errors(objective, theta[own], sandwich)
    names, described = list(members), describe(model, observations.roles)
    by_wald = method_of(config, False)
    by_profile = replace(by_wald, method="profile")
    jacobian = objective.jacobian(theta)
    of_values = jacobian @ covariance @ np.swapaxes(jacobian, -1, -2)
    results = []
    for i in np.flatnonzero(is_settled):
        table = estimates(model.entries, (values[i], *intervals[:, i]))
        if has_sandwich[i]:
            table = with_sandwich_errors(table, model.entries, sandwich_se[i])
        result = Result(
            name=None,
            status=CONVERGED,
            findings=tuple(filter(None, (None if is_profiled[i] else poor[i], departures[i]))),
            model=described,
            **criteria(CONVERGED, maximum[i], totals[i], objective.size),
            parameters=table,
            intervals=by_profile if is_profiled[i] else by_wald,
            evidence=replace(evidence[clean[i]], pymc_gap=gaps[i]),
        )
        results.append((names[clean[i]], Outcome(result, covariance=of_values[i])))
    return results


def _is_given(findings: list[Finding | None]) -> Array:
    return np.array([finding is not None for finding in findings])


def _standard_errors(objective: Objective, theta: Array, covariance: Array) -> Array:
    jacobian = objective.jacobian(theta)
    return np.sqrt(((jacobian @ covariance) * jacobian).sum(-1))
