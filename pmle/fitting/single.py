"""One fit, from observations to its result."""

import math
from dataclasses import dataclass, replace

from pmle.arrays import Array
from pmle.config.schema import Config
from pmle.data.observations import Observations
from pmle.data.rows import Rows
from pmle.fitting import prepare
from pmle.fitting.classes import class_profiles
from pmle.fitting.coefficients import with_p_values_and_ratios
from pmle.fitting.describe import describe
from pmle.fitting.estimates import (
    criteria,
    criteria_of,
    estimates,
    with_reference,
    with_sandwich_errors,
)
from pmle.fitting.implied import absent_weights, without_intervals
from pmle.fitting.selection import choose
from pmle.fitting.shares import for_estimates_only, without_sample_size
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import BeforeSampling, analyse
from pmle.posterior.requests import requested_priors
from pmle.posterior.sampler import Draws
from pmle.posterior.weights import with_weights
from pmle.result.schema import (
    CandidateFit,
    Result,
)
from pmle.solve.solution import Solution
from pmle.status import USABLE
from pmle.uncertainty.assess import Assessment, assess, errors_under_misfit, method_of
from pmle.uncertainty.auto import is_quantile_regression, of_errors_alone
from pmle.uncertainty.goodness import goodness
from pmle.uncertainty.misfit import misfit
from pmle.uncertainty.terms import term_tests

UNSUITABLE = "unsuitable"
_KEPT_ENTRIES = 500  # a larger mixture's covariance takes megabytes, so it waits until it is needed


@dataclass(frozen=True)
class Outcome:
    result: Result
    solution: Solution | None = None
    draws: Draws | None = None
    covariance: Array | None = None


def fit_one(
    config: Config,
    observations: Observations,
    workers: Workers,
    before_sampling: BeforeSampling = None,
) -> Outcome:
    if not (shares := observations.shares):
        return _fit_counts(config, observations, workers, before_sampling)
    outcome = _fit_counts(for_estimates_only(config), observations, workers)
    result = without_sample_size(outcome.result, shares, observations.roles.weights)
    return replace(outcome, result=result, covariance=None)


def _fit_counts(
    config: Config,
    observations: Observations,
    workers: Workers,
    before_sampling: BeforeSampling = None,
) -> Outcome:
    candidates, solutions, best = choose(config, observations)
    assessed = covariance = None
    if solutions[best].status in USABLE:
        assessed = assess(solutions[best], config, workers)
        solutions[best] = assessed.solution
    solution = solutions[best]
    model = solution.model
    result = Result(
        name=config.name,
        status=solution.status,
        findings=(*solution.findings, *observations.findings),
        model=describe(model, observations.roles, best),
        **criteria_of(solution),
        parameters=estimates(model.reported_entries, None),
        intervals=method_of(config, model.has_kink),
        evidence=solution.evidence,
        components=model.count if model.is_mixture else None,
        effective_parameters=solution.effective_count,
        candidates=_ranking(candidates, solutions, best) if len(candidates) > 1 else (),
    )
    if assessed:
        result = _with_estimates(result, assessed, observations)
        result = _with_checks(result, assessed, config, observations, workers)
        if not model.is_mixture or len(model.entries) <= _KEPT_ENTRIES:
            covariance = assessed.covariance
    if not config.posterior:
        return Outcome(result, solution, covariance=covariance)
    requests = requested_priors(config.posterior, model, [model, *(c.model for c in candidates)])
    summary, draws, notes = analyse(solution, config, requests, result, before_sampling)
    result = replace(result, posterior=summary, findings=(*result.findings, *notes))
    return Outcome(with_weights(result, model, draws), solution, draws, covariance)


def _with_estimates(result: Result, assessed: Assessment, observations: Observations) -> Result:
    solution, quantities = assessed.solution, assessed.quantities
    table = estimates(quantities.entries, (assessed.estimates, *assessed.intervals))
    if assessed.reference:
        table = with_reference(table, quantities.entries, assessed.reference)
    table = without_intervals(quantities) | table
    parameters = {entry.label: table.pop(entry.label) for entry in solution.model.reported_entries}
    blocks, values = observations.dataset.blocks, solution.estimate.values
    return replace(
        result,
        findings=(*result.findings, *absent_weights(quantities), *assessed.findings),
        parameters=with_p_values_and_ratios(parameters, solution, assessed.method),
        derived=table,
        intervals=assessed.method,
        classes=class_profiles(solution.model, values, blocks, not observations.shares),
    )


def _with_checks(
    result: Result,
    assessed: Assessment,
    config: Config,
    observations: Observations,
    workers: Workers,
) -> Result:
    """The look for misfit, the tests that were asked for, and sandwich errors under misfit."""
    solution, method, dataset = assessed.solution, assessed.method, observations.dataset
    model, point, findings = solution.model, solution.estimate, list(result.findings)
    (departure,) = misfit(model, point.values[None], dataset.sample, method.clusters)
    if departure:
        is_robust = method.method == "sandwich" and is_quantile_regression(solution)
        findings.append(of_errors_alone(departure, model) if is_robust else departure)
    if config.uncertainty.terms:
        terms, notes = term_tests(assessed, config.seed)
        result = replace(result, terms=terms)
        findings += notes
    if config.goodness:
        assert isinstance(dataset.blocks, Rows)
        simulations = config.goodness.simulations
        tests, notes = goodness(point, dataset.blocks, simulations, config.seed, workers)
        result = replace(result, goodness=tests)
        findings += notes
    is_misfit = any(finding.code in ("misfit", "rejected") for finding in findings)
    if is_misfit and (errors := errors_under_misfit(assessed, config)) is not None:
        entries = assessed.quantities.entries
        result = replace(
            result,
            parameters=with_sandwich_errors(result.parameters, entries, errors),
            derived=with_sandwich_errors(result.derived, entries, errors),
        )
    return replace(result, findings=tuple(findings))


def _ranking(
    candidates: list[prepare.Candidate], solutions: dict[int, Solution], best: int
) -> tuple[CandidateFit, ...]:
    rows, total = [], solutions[best].dataset.total
    for number, candidate in enumerate(candidates):
        model = candidate.model
        status, reason, log_likelihood, cause = UNSUITABLE, candidate.unsuitable, None, None
        effective = None
        if solution := solutions.get(number):
            effective = solution.effective_count
            status, log_likelihood = solution.status, solution.log_likelihood
            if status not in USABLE and solution.findings:
                cause, reason = solution.findings[0]
        rows.append(
            CandidateFit(
                model=model.title,
                family=model.family_name,
                components=model.count if model.is_mixture else None,
                covariance=model.covariance,
                status=status,
                reason=reason,
                cause=cause,
                chosen=number == best,
                **criteria(status, log_likelihood, total, model.free_count, effective),
            )
        )
    return tuple(sorted(rows, key=lambda row: math.inf if row.bic is None else row.bic))
