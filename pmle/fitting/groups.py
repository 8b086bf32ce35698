"""One fit for each group. Simple models are fitted to many groups in one batch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.check import check_against_pymc
from pmle.backend.general import GeneralLikelihood
from pmle.config.schema import Config, Uncertainty
from pmle.data.observations import Observations
from pmle.data.rows import BLOCK_FLOATS, Rows
from pmle.errors import ConfigError, Finding, PmleError, listed
from pmle.fitting import prepare
from pmle.fitting.describe import describe
from pmle.fitting.record import criteria, record, table
from pmle.fitting.single import Outcome, fit_one
from pmle.model import GeneralSpec, Model
from pmle.parallel.threads import in_threads
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import was_interrupted
from pmle.result.record import Json, plain
from pmle.seeds import derived_seed
from pmle.solve.general import automatic_start
from pmle.solve.kinks import has_kink
from pmle.solve.matrices import invert
from pmle.solve.newton import maximise_newton
from pmle.solve.verdict import interior_evidence, is_interior
from pmle.status import CONVERGED, NOT_IDENTIFIED, USABLE, WORDS
from pmle.uncertainty import wald
from pmle.uncertainty.assess import method_of
from pmle.uncertainty.misfit import misfit
from pmle.uncertainty.quantities import Scales

MAX_GROUPS = 100_000
_BATCHED_ROWS = 2000  # larger groups gain nothing from a batch
_CHECKED_ROWS = 4


def group_config(config: Config, name: str) -> Config:
    """The seed derives from the group's name, so neither order nor workers matter."""
    return config.model_copy(update={"seed": derived_seed(config.seed, name), "name": None})


def fit_groups(
    config: Config, observations: Observations, workers: Workers
) -> tuple[Json, dict[str, Outcome]]:
    """The result, and what each group that was sampled needs beyond it."""
    members = observations.members
    if len(members) > MAX_GROUPS:
        raise ConfigError(
            ("data", "group_by"),
            f"there are {len(members):,} groups, and the limit is {MAX_GROUPS:,}. Merge some.",
        )
    candidates = prepare.candidates(config, observations)
    model = next(candidate.model for candidate in candidates if not candidate.unsuitable)
    results = dict(_in_batches(config, observations, model)) if len(candidates) == 1 else {}
    rest = [(name, observations.of_group(name)) for name in members if name not in results]
    outcomes = _one_by_one(config, model, rest, workers)
    groups = {name: results.get(name) or outcomes[name].result for name in members}
    status = max((group["status"] for group in groups.values()), key=list(WORDS).index)
    failed = [name for name, group in groups.items() if group["status"] not in USABLE]
    noted = [
        name for name, group in groups.items() if group["findings"] and group["status"] in USABLE
    ]
    findings = list(observations.findings)
    for code, names, what in (
        ("groups_failed", failed, "have no estimate"),
        ("groups_noted", noted, "have findings"),
    ):
        if names:
            first = groups[names[0]]["findings"][0]["message"]
            message = f"{len(names):,} group(s) {what}: {listed(names, 8)}. For {names[0]}: {first}"
            findings.append(Finding(code, message))
    height = None if failed else sum(group["log_likelihood"] for group in groups.values())
    free = sum(group["n_parameters"] for group in groups.values())
    described = describe(model, observations.roles) | {"group_by": list(observations.roles.groups)}
    if len({candidate.model.family_name for candidate in candidates}) > 1:
        described["family"] = "best-candidate"
    result = record(
        config.name,
        status,
        findings,
        described,
        **criteria(status, height, observations.dataset.total, free),
        parameters={},
        intervals=method_of(config, has_kink(model)),
        evidence={},
    )
    return plain(result) | {"groups": groups}, outcomes


def _one_by_one(
    config: Config, model: Model, groups: list[tuple[str, Observations]], workers: Workers
) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    fitted = workers.map(partial(_fit_group, config, model), groups, "Groups")
    for (name, _), outcome in zip(groups, fitted):
        outcomes[name] = outcome
        if was_interrupted(outcome.result):  # the other groups still get their estimates
            unsampled = config.model_copy(update={"posterior": None})
            return outcomes | _one_by_one(unsampled, model, groups[len(outcomes) :], workers)
    return outcomes


def _fit_group(config: Config, model: Model, group: tuple[str, Observations]) -> Outcome:
    name, observations = group
    try:
        return replace(fit_one(group_config(config, name), observations, Workers()), solution=None)
    except PmleError as error:  # the whole table passed its checks, so this group is too thin
        result = record(
            None,
            NOT_IDENTIFIED,
            [Finding("group_refused", str(error))],
            describe(model, observations.roles),
            **criteria(NOT_IDENTIFIED, None, len(observations.table.frame), model.free_count),
            parameters=table(model.entries, None),
            intervals=method_of(config, has_kink(model)),
            evidence={},
        )
        return Outcome(plain(result))


def _in_batches(
    config: Config, observations: Observations, model: Model
) -> Iterator[tuple[str, Json]]:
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
) -> list[tuple[str, Json]]:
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
    described, method = describe(model, observations.roles), method_of(config, False)
    results = []
    for i, findings in enumerate(zip(poor, misfit(model, values, rows))):
        evidence = interior_evidence(optimum.gain[i], covariance[i], -optimum.hessian[i])
        numbers = {
            **criteria(CONVERGED, optimum.value[i], totals[i], objective.size),
            "parameters": table(model.entries, columns[i]),
            "intervals": method,
            "evidence": evidence | {"score": "gradient", "pymc_gap": gaps[i]},
        }
        results.append(
            (
                names[clean[i]],
                record(
                    None, CONVERGED, plain([*filter(None, findings)]), described, **plain(numbers)
                ),
            )
        )
    return results
