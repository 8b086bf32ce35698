"""Fits a simple model to many small groups at once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.check import check_objective
from pmle.backend.objective import Objective, objective_for
from pmle.config.schema import Config, Uncertainty
from pmle.data.dataset import whole
from pmle.data.observations import Observations
from pmle.data.rows import BLOCK_FLOATS, Rows
from pmle.fitting.describe import describe
from pmle.fitting.estimates import criteria, estimates
from pmle.model import Model
from pmle.parallel.threads import in_threads
from pmle.result.schema import Result
from pmle.solve.estimate import estimate
from pmle.solve.starts import from_moments
from pmle.status import CONVERGED
from pmle.uncertainty import wald
from pmle.uncertainty.assess import method_of
from pmle.uncertainty.misfit import misfit
from pmle.uncertainty.quantities import Scales

_BATCHED_ROWS = 2000  # larger groups gain nothing from a batch
_CHECKED_ROWS = 4
_FLOATS_PER_ROW = 16  # that a Newton step keeps alive


def in_batches(
    config: Config, observations: Observations, model: Model
) -> Iterator[tuple[str, Result]]:
    """Only groups with a clean interior maximum; the others get a fit of their own."""
    wald_only = config.uncertainty == Uncertainty(level=config.uncertainty.level)
    if not wald_only or config.goodness or config.posterior or not _has_one_start(model):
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
) -> list[tuple[str, Result]]:
    model, level = objective.model, config.uncertainty.level
    rows = _padded(observations.rows, list(members.values()))
    found = estimate(objective, objective.theta_of(from_moments(objective, rows)), whole(rows))
    clean = np.flatnonzero([verdict.status == CONVERGED for verdict in found.verdicts])
    if not len(clean):
        return []
    rows, optimum = rows.members(clean), found.optimum.take(clean)
    values, covariance, evidence = found.values[clean], found.covariance[clean], found.evidence()
    jacobian = objective.jacobian(optimum.theta)
    se = np.sqrt(((jacobian @ covariance) * jacobian).sum(-1))
    columns = np.stack([values, *wald.limits(Scales(model.entries), values, se, level)], 1)
    few = rows.take(slice(_CHECKED_ROWS))
    gaps = check_objective(objective, optimum.theta, values, few)
    poor = wald.poor_intervals(objective, optimum.theta, covariance, optimum.value, rows, level)
    names, totals = list(members), rows.weights.sum(1)
    described, method = describe(model, observations.roles), method_of(config, False)
    results = []
    for i, findings in enumerate(zip(poor, misfit(model, values, rows))):
        result = Result(
            name=None,
            status=CONVERGED,
            findings=tuple(filter(None, findings)),
            model=described,
            **criteria(CONVERGED, optimum.value[i], totals[i], objective.size),
            parameters=estimates(model.entries, columns[i]),
            intervals=method,
            evidence=replace(evidence[clean[i]], pymc_gap=gaps[i]),
        )
        results.append((names[clean[i]], result))
    return results
