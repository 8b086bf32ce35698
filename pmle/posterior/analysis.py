"""The whole posterior step of a fit."""

from collections.abc import Mapping
from typing import NamedTuple

from pmle.backend.check import Disagreement
from pmle.config.schema import Config
from pmle.errors import Finding
from pmle.posterior import diagnostics
from pmle.posterior.check import check_target
from pmle.posterior.comparison import compare, distrusted
from pmle.posterior.priors import JointPrior
from pmle.posterior.requests import Requested
from pmle.posterior.sampler import Draws, sample, whitened
from pmle.result.encoding import or_nan
from pmle.result.schema import Estimate, PosteriorSummary, Result
from pmle.solve.solution import Solution
from pmle.solve.solver import sufficient
from pmle.status import USABLE
from pmle.uncertainty.align import align

_INTERRUPTED = "posterior_interrupted"


class Sampled(NamedTuple):
    summary: PosteriorSummary | None
    draws: Draws | None
    findings: list[Finding]


def _not_sampled(code: str, message: str) -> Sampled:
    return Sampled(None, None, [Finding(code, message)])


def was_interrupted(result: Result) -> bool:
    fits = result.groups.values() or [result]
    return any(finding.code == _INTERRUPTED for fit in fits for finding in fit.findings)


def analyse(
    solution: Solution,
    config: Config,
    requests: Mapping[int, Requested],
    estimates: Mapping[str, Estimate],
) -> Sampled:
    """Whatever goes wrong in the sampler, the caller still has the estimate."""
    options, model, dataset = config.posterior, solution.model, solution.dataset
    assert options
    separated = model.count == 1 and any(
        finding.code == "separation" for finding in solution.findings
    )
    if not (solution.status in USABLE or separated) or not len(solution.estimate.theta):
        message = "The posterior was not sampled, since no free parameter has an estimate."
        return _not_sampled("posterior_skipped", message)
    point, prior = solution.estimate, JointPrior(solution, requests)
    try:
        target = whitened(point, sufficient(model, dataset).blocks, prior)
        check_target(target, dataset.sample)
        draws = sample(target, options, config.seed)
    except KeyboardInterrupt:
        message = (
            "Sampling was interrupted, so there is only the MLE. Run it again for the posterior."
        )
        return _not_sampled(_INTERRUPTED, message)
    except Disagreement as error:
        return _not_sampled("posterior_failed", f"There is only the MLE. {error}")
    except Exception as error:  # nutpie wraps whatever happened in its own errors
        message = (
            f"The sampler failed ({(str(error) or repr(error)).splitlines()[0][:150]}), so there "
            "is only the MLE. Give tighter priors, or simplify the model."
        )
        return _not_sampled("posterior_failed", message)
    if model.count > 1:
        flat = draws.values.reshape(-1, len(point.values))
        aligned = align(
            model, flat, point.values, point.standard_errors, prior.exchangeable(solution)
        )
        draws = draws._replace(values=aligned.reshape(draws.values.shape))
    marginals = diagnostics.summarise(model, draws.values, config.uncertainty.level)
    divergences, bfmi = diagnostics.sampler_health(draws)
    failures = diagnostics.failures(marginals, options.chains, divergences, bfmi)
    loo = diagnostics.loo(
        model, draws.values, dataset, point.values, or_nan(solution.log_likelihood)
    )
    asked = {model.entries[position].label for position in requests}
    per_parameter = dataset.total / len(point.theta)
    comparison = compare(estimates, marginals, prior.texts, asked, per_parameter)
    summary = PosteriorSummary(
        priors=prior.texts,
        chains=options.chains,
        draws=options.draws,
        divergences=divergences,
        bfmi=bfmi,
        parameters=marginals,
        trusted=not failures,
        loo=loo,
        comparison=distrusted(comparison) if failures else comparison,
    )
    return Sampled(summary, draws, failures + diagnostics.loo_findings(loo))
