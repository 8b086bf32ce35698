"""One fit, from observations to its result."""

import math
from dataclasses import dataclass, replace

from pmle.arrays import Array
from pmle.config.schema import Config
from pmle.data.observations import Observations
from pmle.data.rows import Rows
from pmle.errors import Finding
from pmle.fitting import prepare
from pmle.fitting.classes import class_profiles
from pmle.fitting.coefficients import with_p_values_and_ratios
from pmle.fitting.describe import describe
from pmle.fitting.estimates import criteria, estimates, with_reference, with_sandwich_errors
from pmle.fitting.implied import absent_weights, without_intervals
from pmle.fitting.selection import choose, criteria_of
from pmle.fitting.shares import for_estimates_only, without_sample_size
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import BeforeSampling, analyse
from pmle.posterior.requests import requested_priors
from pmle.posterior.sampler import Draws
from pmle.posterior.weights import with_weights
from pmle.result.schema import (
    CandidateFit,
    ClassProfile,
    Estimate,
    Result,
    TermTest,
)
from pmle.solve.solution import Solution
from pmle.status import USABLE
from pmle.uncertainty.assess import assess, errors_under_misfit, method_of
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


def _rank(bic: float | None) -> float:
    return math.inf if bic is None else bic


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
    solution, dataset = solutions[best], observations.dataset
    method = method_of(config, solution.model.has_kink)
    parameters = estimates(solution.model.reported_entries, None)
    derived: dict[str, Estimate] = {}
    terms: dict[str, TermTest] = {}
    findings: list[Finding] = []
    tests = covariance = None
    classes: tuple[ClassProfile, ...] = ()
    if solution.status in USABLE:
        assessed = assess(solution, config, workers)
        solution = solutions[best] = assessed.solution
        method = assessed.method
        if not solution.model.is_mixture or len(solution.model.entries) <= _KEPT_ENTRIES:
            covariance = assessed.covariance
        derived = estimates(assessed.quantities.entries, (assessed.estimates, *assessed.intervals))
        if assessed.reference:
            derived = with_reference(derived, assessed.quantities.entries, assessed.reference)
        derived = without_intervals(assessed.quantities) | derived
        parameters = {e.label: derived.pop(e.label) for e in solution.model.reported_entries}
        parameters = with_p_values_and_ratios(parameters, solution, method)
        findings += absent_weights(assessed.quantities)
        classes = class_profiles(
            solution.model, solution.estimate.values, dataset.blocks, not observations.shares
        )
        values = solution.estimate.values[None]
        departures = misfit(solution.model, values, dataset.sample, method.clusters)
        if method.method == "sandwich" and is_quantile_regression(solution):
            departures = [of_errors_alone(own, solution.model) for own in departures if own]
        findings += [*assessed.findings, *filter(None, departures)]
        if config.uncertainty.terms:
            terms, notes = term_tests(assessed, config.seed)
            findings += notes
        if config.goodness:
            assert isinstance(dataset.blocks, Rows)
            simulations = config.goodness.simulations
            tests, notes = goodness(
                solution.estimate, dataset.blocks, simulations, config.seed, workers
            )
            findings += notes
        is_misfit = any(finding.code in ("misfit", "rejected") for finding in findings)
        if is_misfit and (errors := errors_under_misfit(assessed, config)) is not None:
            parameters = with_sandwich_errors(parameters, assessed.quantities.entries, errors)
            derived = with_sandwich_errors(derived, assessed.quantities.entries, errors)
    model = solution.model
    result = Result(
        name=config.name,
        status=solution.status,
        findings=(*solution.findings, *observations.findings, *findings),
        model=describe(model, observations.roles, best),
        **criteria_of(solution),
        parameters=parameters,
        intervals=method,
        evidence=solution.evidence,
        derived=derived,
        terms=terms,
        goodness=tests,
        components=model.count if model.is_mixture else None,
        classes=classes,
        effective_parameters=solution.effective_count,
        candidates=_ranking(candidates, solutions, best) if len(candidates) > 1 else (),
    )
    if not config.posterior:
        return Outcome(result, solution, covariance=covariance)
    requests = requested_priors(config.posterior, model, [model, *(c.model for c in candidates)])
    summary, draws, notes = analyse(solution, config, requests, result, before_sampling)
    result = replace(result, posterior=summary, findings=(*result.findings, *notes))
    return Outcome(with_weights(result, model, draws), solution, draws, covariance)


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
            if status not in USABLE:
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
    return tuple(sorted(rows, key=lambda row: _rank(row.bic)))
