"""Fits a simple model to many small groups at once."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.check import check_against_pymc
from pmle.backend.general import GeneralLikelihood
from pmle.config.schema import Config, Uncertainty
from pmle.data.observations import Observations
from pmle.data.rows import BLOCK_FLOATS, Rows
from pmle.fitting.describe import describe
from pmle.fitting.estimates import criteria, estimates
from pmle.model import GeneralSpec, Model
from pmle.parallel.threads import in_threads
from pmle.result.schema import Evidence, IntervalMethod, Result
from pmle.solve.general import automatic_start
from pmle.solve.kinks import has_kink
from pmle.solve.matrices import invert
from pmle.solve.newton import maximise_newton
from pmle.solve.verdict import interior_evidence, is_interior
from pmle.status import CONVERGED
from pmle.uncertainty import wald
from pmle.uncertainty.assess import method_of
from pmle.uncertainty.misfit import misfit
from pmle.uncertainty.quantities import Scales

_BATCHED_ROWS = 2000  # larger groups gain nothing from a batch
_CHECKED_ROWS = 4


def in_batches(
    config: Config, observations: Observations, model: Model
) -> Iterator[tuple[str, Result]]:
    """Only groups with a clean interior maximum; the others get a fit of their own."""
    wald_only = config.uncertainty == Uncertainty(level=config.uncertainty.level)
    if not isinstance(model, GeneralSpec) or not wald_only or config.goodness or config.posterior:
        return
    by_formula = any(p.formula for p in model.parameters)
    if (
        model.is_mixture
        or by_formula
        or has_kink(model)
        or model.components[0].family.multimodal
        or not model.free_count
    ):
        return
    objective = GeneralLikelihood(model, observations.dataset.sample)
    small = sorted(
        (item for item in observations.members.items() if len(item[1]) <= _BATCHED_ROWS),
        key=lambda item: -len(item[1]),
    )
    batches = []
    while small:
        size = BLOCK_FLOATS // (16 * len(small[0][1])) + 1
        batches.append(dict(small[:size]))
        small = small[size:]
    for results in in_threads(partial(_fit_batch, config, observations, objective), batches):
        yield from results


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
    objective: GeneralLikelihood,
    members: dict[str, Array],
) -> list[tuple[str, Result]]:
    model, level = objective.model, config.uncertainty.level
    rows = _padded(observations.rows, list(members.values()))
    optimum = maximise_newton(objective, automatic_start(objective, rows), rows, most_steps=30)
    covariance = invert(-optimum.hessian)
    clean = np.flatnonzero(
        is_interior(objective, optimum, covariance, np.ones(objective.size, bool))
    )
    if not len(clean):
        return []
    rows, optimum, covariance = rows.members(clean), optimum.one(clean), covariance[clean]
    values, jacobian = objective.values(optimum.theta), objective.jacobian(optimum.theta)
    se = np.sqrt(((jacobian @ covariance) * jacobian).sum(-1))
    columns = np.stack([values, *wald.limits(Scales(model.entries), values, se, level)], 1)
    few = rows.take(slice(_CHECKED_ROWS))
    gaps = check_against_pymc(model, values, few, objective.pointwise(optimum.theta, few))
    poor = wald.poor_intervals(objective, optimum.theta, covariance, optimum.value, rows, level)
    names, totals = list(members), rows.weights.sum(1)
    described, method = (
        describe(model, observations.roles),
        IntervalMethod(**method_of(config, False)),
    )
    results = []
    for i, findings in enumerate(zip(poor, misfit(model, values, rows))):
        evidence = interior_evidence(optimum.gain[i], covariance[i], -optimum.hessian[i])
        result = Result(
            name=None,
            status=CONVERGED,
            findings=tuple(filter(None, findings)),
            model=described,
            **criteria(CONVERGED, optimum.value[i], totals[i], objective.size),
            parameters=estimates(model.entries, columns[i]),
            intervals=method,
            evidence=Evidence(**evidence, score="gradient", pymc_gap=gaps[i]),
        )
        results.append((names[clean[i]], result))
    return results
