"""One fit for each group. Simple models are fitted to many groups in one batch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pmle.config.schema import Config
from pmle.data.encoder import Encoder
from pmle.data.groups import split_quantile, with_quantile
from pmle.data.observations import Observations
from pmle.errors import ConfigError, Finding, PmleError, listed
from pmle.fitting import prepare
from pmle.fitting.batches import in_batches
from pmle.fitting.describe import describe, of_quantiles
from pmle.fitting.estimates import criteria, estimates
from pmle.fitting.shares import SHARES, without_sample_size
from pmle.fitting.single import Outcome, fit_one
from pmle.model import Model
from pmle.model.declare import declare
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import was_interrupted
from pmle.result.encoding import or_nan
from pmle.result.schema import Evidence, Result
from pmle.seeds import derived_seed
from pmle.status import NOT_IDENTIFIED, USABLE, WORDS
from pmle.uncertainty.assess import method_of

MAX_GROUPS = 100_000


def group_config(config: Config, name: str) -> Config:
    """The seed derives from the group's name, so neither order nor workers matter."""
    if config.quantiles:
        config = config.at_quantile(split_quantile(name)[1])
    return config.model_copy(update={"seed": derived_seed(config.seed, name), "name": None})


def group_observations(config: Config, whole: Observations, name: str) -> Observations:
    """Every quantile of a list has the same rows."""
    if not whole.roles.groups:
        return whole
    return whole.of_group(split_quantile(name)[0] if config.quantiles else name)


def _names(config: Config, observations: Observations) -> list[str]:
    names = list(observations.members) if observations.roles.groups else [""]
    count = len(names) * (len(config.quantiles) or 1)
    if count > MAX_GROUPS:
        raise ConfigError(
            ("data", "group_by"),
            f"there are {count:,} groups, and the limit is {MAX_GROUPS:,}. Merge some.",
        )
    return [with_quantile(name, level) for name in names for level in config.quantiles] or names


def fit_groups(
    config: Config, observations: Observations, workers: Workers
) -> tuple[Result, dict[str, Outcome]]:
    """The result, and what each group that was sampled needs beyond it."""
    names = _names(config, observations)
    candidates = prepare.candidates(config, observations)
    model = next(candidate.model for candidate in candidates if not candidate.unsuitable)
    outcomes = _batched(config, observations, model) if len(candidates) == 1 else {}
    whole = observations
    if observations.findings and not observations.roles.groups:  # they are said once, for all
        whole = replace(observations, findings=())
    rest = [
        (name, group_observations(config, whole, name)) for name in names if name not in outcomes
    ]
    # Streamed rows are already shared among the workers.
    outcomes |= _one_by_one(config, model, rest, Workers() if observations.is_streamed else workers)
    groups = {name: outcomes[name].result for name in names}
    status = max((group.status for group in groups.values()), key=list(WORDS).index)
    log_likelihood = None
    if status in USABLE and not config.quantiles:  # their sum would count each row several times
        log_likelihood = sum(or_nan(group.log_likelihood) for group in groups.values())
    free = sum(group.n_parameters for group in groups.values())
    effective = None
    if config.data.cluster and log_likelihood is not None:
        effective = sum(or_nan(group.effective_parameters) for group in groups.values())
    described = replace(describe(model, observations.roles), group_by=observations.roles.groups)
    if len({candidate.model.family_name for candidate in candidates}) > 1:
        described = replace(described, family="best-candidate")
    if config.quantiles:
        described = of_quantiles(described, config.quantiles)
    method = method_of(config, model.has_kink)
    if used := {group.intervals.method for group in groups.values() if group.is_usable}:
        method = replace(method, method=used.pop() if len(used) == 1 else "auto")
    result = Result(
        name=config.name,
        status=status,
        findings=(*observations.findings, *_group_findings(groups)),
        model=described,
        **criteria(status, log_likelihood, observations.dataset.total, free, effective),
        parameters={},
        intervals=method,
        evidence=Evidence(),
        effective_parameters=effective,
        groups=groups,
    )
    if observations.shares:
        result = without_sample_size(result, observations.shares, observations.roles.weights)
    return result, outcomes


def _batched(config: Config, observations: Observations, model: Model) -> dict[str, Outcome]:
    if not observations.roles.groups:
        return {}
    if not config.quantiles:
        return dict(in_batches(config, observations, model))
    outcomes = {}
    for level in config.quantiles:
        own = config.at_quantile(level)
        for name, outcome in in_batches(own, observations, *declare(own, observations.encoder)):
            outcomes[with_quantile(name, level)] = outcome
    return outcomes


def _group_findings(groups: dict[str, Result]) -> Iterator[Finding]:
    failed = [name for name, group in groups.items() if not group.is_usable]
    noted = [
        name
        for name, group in groups.items()
        if group.is_usable and any(finding.code != SHARES for finding in group.findings)
    ]
    for code, names, what in (
        ("groups_failed", failed, "have no estimate"),
        ("groups_noted", noted, "have findings"),
    ):
        if names:
            first = groups[names[0]].findings[0].message
            message = f"{len(names):,} group(s) {what}: {listed(names, 8)}. For {names[0]}: {first}"
            yield Finding(code, message)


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
        if config.quantiles:
            (model,) = declare(
                group_config(config, name), Encoder(observations.roles, model.designs)
            )
        result = Result(
            name=None,
            status=NOT_IDENTIFIED,
            findings=(Finding("group_refused", prepare.without_paths(str(error), observations)),),
            model=describe(model, observations.roles),
            **criteria(NOT_IDENTIFIED, None, len(observations.table.frame), model.free_count),
            parameters=estimates(model.reported_entries, None),
            intervals=method_of(config, model.has_kink),
            evidence=Evidence(),
        )
        return Outcome(result)
