"""One fit, from observations to its result."""

from dataclasses import dataclass

from pmle.config.schema import Config
from pmle.data.observations import Observations
from pmle.data.rows import Rows
from pmle.errors import Finding
from pmle.fitting import prepare
from pmle.fitting.describe import describe
from pmle.fitting.record import criteria, record, table
from pmle.parallel.progress import progress
from pmle.parallel.workers import Workers
from pmle.posterior.analysis import analyse
from pmle.posterior.requests import requested_priors
from pmle.posterior.sampler import Draws
from pmle.result.record import Json, plain
from pmle.solve.kinks import has_kink
from pmle.solve.solution import Solution
from pmle.solve.solver import solve
from pmle.status import USABLE
from pmle.uncertainty.assess import assess, method_of
from pmle.uncertainty.goodness import goodness
from pmle.uncertainty.misfit import misfit

UNSUITABLE = "unsuitable"


@dataclass(frozen=True)
class Outcome:
    result: Json
    solution: Solution | None = None
    draws: Draws | None = None


def _criteria(solution: Solution) -> Json:
    total = solution.dataset.total
    return criteria(solution.status, solution.log_likelihood, total, solution.model.free_count)


def choose(
    config: Config, observations: Observations
) -> tuple[list[prepare.Candidate], dict[int, Solution], int]:
    """Fits every candidate that suits the data. The best is the usable one with the lowest BIC."""
    candidates, solutions = prepare.candidates(config, observations), {}
    with progress("Candidates", len(candidates)) as advance:
        for number, candidate in enumerate(candidates):
            if not candidate.unsuitable:
                solutions[number] = solve(candidate.model, observations.dataset, config.seed)
            advance(1)
    return (
        candidates,
        solutions,
        min(solutions, key=lambda number: _rank(_criteria(solutions[number]))),
    )


def _rank(row: Json) -> tuple[bool, float]:
    return row["bic"] is None, row["bic"] or 0.0


def fit_one(config: Config, observations: Observations, workers: Workers) -> Outcome:
    candidates, solutions, best = choose(config, observations)
    solution, findings, extras = solutions[best], list[Finding](), Json()
    model, dataset = solution.model, observations.dataset
    method, parameters = method_of(config, has_kink(model)), table(model.entries, None)
    if solution.status in USABLE:
        assessed = assess(solution, config, workers)
        solution = solutions[best] = assessed.solution
        model, method, findings = solution.model, assessed.method, list(assessed.findings)
        rows = list(
            table(assessed.quantities.entries, (assessed.estimates, *assessed.intervals)).items()
        )
        parameters, derived = dict(rows[: len(model.entries)]), dict(rows[len(model.entries) :])
        extras |= {"derived": derived} if derived else {}
        findings += filter(None, misfit(model, solution.estimate.values[None], dataset.sample))
        if config.goodness:
            assert isinstance(dataset.blocks, Rows)
            simulations = config.goodness.simulations
            extras["goodness"], notes = goodness(
                solution.estimate, dataset.blocks, simulations, config.seed, workers
            )
            findings += notes
    if model.is_mixture:
        extras["components"] = model.count
    if len(candidates) > 1:
        extras["candidates"] = _ranking(candidates, solutions, best, dataset.total)
    draws = None
    if config.posterior:
        requests = requested_priors(
            config.posterior, model, [model, *(c.model for c in candidates)]
        )
        summary, draws, notes = analyse(solution, config, requests, parameters)
        extras |= {"posterior": summary} if summary else {}
        findings += notes
    result = record(
        config.name,
        solution.status,
        (*solution.findings, *observations.findings, *findings),
        describe(model, observations.roles, best),
        **_criteria(solution),
        parameters=parameters,
        intervals=method,
        evidence=solution.evidence,
        **extras,
    )
    return Outcome(plain(result), solution, draws)


def _ranking(
    candidates: list[prepare.Candidate], solutions: dict[int, Solution], best: int, total: float
) -> list[Json]:
    rows = []
    for number, candidate in enumerate(candidates):
        model, solution = candidate.model, solutions.get(number)
        status, reason = solution.status if solution else UNSUITABLE, candidate.unsuitable
        if solution and status not in USABLE:
            reason = solution.findings[0].message
        rows.append(
            {
                "model": model.title,
                "family": model.family_name,
                "components": model.count if model.is_mixture else None,
                "covariance": model.covariance,
                "status": status,
                "reason": reason,
                "chosen": number == best,
                **criteria(
                    status, solution.log_likelihood if solution else None, total, model.free_count
                ),
            }
        )
    return sorted(rows, key=_rank)
