"""The whole posterior step of a fit."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from pmle.backend.check import Disagreement
from pmle.backend.spreads import held_on_floor
from pmle.config.schema import Config
from pmle.errors import Finding
from pmle.posterior import diagnostics, hmc, nuts
from pmle.posterior.causes import Causes
from pmle.posterior.check import check_target
from pmle.posterior.comparison import compare, no_comparison
from pmle.posterior.derived import derived_draws
from pmle.posterior.marginals import marginals_of, summarise, withheld
from pmle.posterior.priors import JointPrior, check_supports
from pmle.posterior.requests import Requested
from pmle.posterior.sampler import Draws, Settings
from pmle.posterior.target import Target, whitened
from pmle.result.encoding import or_nan
from pmle.result.schema import Marginal, PosteriorSummary, Result
from pmle.solve.solution import Solution
from pmle.solve.solver import sufficient
from pmle.status import USABLE
from pmle.uncertainty.align import align
from pmle.uncertainty.quantities import Quantities

MAX_NUMBERS = 250_000_000  # that the draws may take: 2 GB
_NUMBERS_PER_DRAW = 20  # nutpie's statistics
_LONGER = 3  # how many times as long the chains of the retry are
_CAREFUL_ACCEPT = 0.95  # the usual first remedy for divergences, as in Stan's and PyMC's guides
_INTERRUPTED = "posterior_interrupted"

BeforeSampling = Callable[[Result], object] | None  # is given the estimate, if a posterior follows


class Sampled(NamedTuple):
    summary: PosteriorSummary | None
    draws: Draws | None
    findings: list[Finding]


class _Attempt(NamedTuple):
    draws: Draws
    marginals: dict[str, Marginal]
    failures: list[Finding]
    is_retry: bool = False


def _not_sampled(code: str, message: str) -> Sampled:
    return Sampled(None, None, [Finding(code, message)])


def was_interrupted(result: Result) -> bool:
    fits = result.groups.values() or [result]
    return any(finding.code == _INTERRUPTED for fit in fits for finding in fit.findings)


def analyse(
    solution: Solution,
    config: Config,
    requests: Mapping[int, Requested],
    result: Result,
    before_sampling: BeforeSampling = None,
) -> Sampled:
    """Whatever goes wrong from the sampler on, the caller still has `result`, the estimate."""
    options, model = config.posterior, solution.model
    assert options
    separated = model.count == 1 and any(
        finding.code == "separation" for finding in solution.findings
    )
    if not (solution.status in USABLE or separated) or not len(solution.estimate.theta):
        message = "The posterior was not sampled, since no free parameter has an estimate."
        return _not_sampled("posterior_skipped", message)
    if held_on_floor(model, solution.estimate.values).size:
        message = (
            "The posterior was not sampled, since the covariances are held on the recording "
            "step's floor. Use full, tied, diag or spherical, or fewer components."
        )
        return _not_sampled("posterior_skipped", message)
    most = MAX_NUMBERS // (len(model.entries) + _NUMBERS_PER_DRAW)
    if (asked := options.chains * (options.tune + options.draws)) > most:
        message = (
            f"The posterior was not sampled: {asked:,} draws, with warm-up, were asked for, and "
            f"the limit for this model is {most:,}. Lower posterior.draws, tune or chains."
        )
        return _not_sampled("posterior_skipped", message)
    check_supports(solution, requests)
    if before_sampling:
        before_sampling(result)
    try:
        prior = JointPrior(solution, requests)
        return _sampled(solution, config, prior, result, most // asked)
    except KeyboardInterrupt:
        message = (
            "Sampling was interrupted, so there is only the MLE. Run it again for the posterior."
        )
        return _not_sampled(_INTERRUPTED, message)
    except Disagreement as error:
        return _not_sampled("posterior_failed", f"There is only the MLE. {error}")
    except MemoryError:
        message = "Sampling ran out of memory, so there is only the MLE. Lower posterior.draws."
        return _not_sampled("posterior_failed", message)
    except Exception as error:  # nutpie wraps whatever happened in its own errors
        message = (
            f"The sampler failed ({(str(error) or repr(error)).splitlines()[0][:150]}), so there "
            "is only the MLE. Give tighter priors, or simplify the model."
        )
        return _not_sampled("posterior_failed", message)


def _sampled(
    solution: Solution, config: Config, prior: JointPrior, result: Result, room: int
) -> Sampled:
    """`room` is how many times the draws that were asked for would fit in memory."""
    model, point, dataset = solution.model, solution.estimate, solution.dataset
    options = config.posterior
    assert options
    settings = Settings(options.chains, options.draws, options.tune, options.target_accept)
    draws, marginals, failures, is_retry = _best_attempt(
        solution, prior, settings, config.seed, result.intervals.level, room >= _LONGER
    )
    divergences, bfmi = diagnostics.sampler_health(draws)
    loo = diagnostics.loo(
        model, draws.values, dataset, point.values, or_nan(solution.log_likelihood)
    )
    quantities = Quantities(model, config.uncertainty.derived, dataset, point.values)
    by_label = derived_draws(quantities, draws.values)
    draws = draws._replace(derived=by_label, prior=prior.records)
    derived = marginals_of(by_label, result.intervals.level)
    every = marginals | derived
    if failures:
        comparison = no_comparison(every)
    else:
        comparison = compare(result, every, Causes(solution, result, prior, draws, quantities))
    summary = PosteriorSummary(
        priors=prior.texts,
        chains=options.chains,
        draws=options.draws,
        divergences=divergences,
        bfmi=bfmi,
        parameters=marginals,
        trusted=not failures,
        loo=loo,
        comparison=comparison,
        sampler=draws.sampler,
        retried=is_retry,
        derived=derived,
    )
    return Sampled(summary, draws, failures or [*withheld(every), *diagnostics.loo_findings(loo)])


def _best_attempt(
    solution: Solution,
    prior: JointPrior,
    settings: Settings,
    seed: int,
    level: float,
    can_be_longer: bool,
) -> _Attempt:
    """HMC, NUTS and then stronger NUTS, until the draws pass or are too few to."""
    targets = _targets(solution, prior, settings.chains)
    has_rivals = targets[-1] is not targets[0]
    can_pass = settings.draws > diagnostics.ESS_PER_CHAIN

    def judged(draws: Draws, settings: Settings) -> _Attempt:
        draws = _aligned(draws, solution, prior)
        marginals = summarise(solution.model, draws.values, level)
        failures = diagnostics.failures(marginals, draws, settings, has_rivals)
        return _Attempt(draws, marginals, failures)

    # Short runs cannot weigh one maximum against another.
    if not has_rivals and (draws := hmc.sample(targets[0], settings, seed)):
        attempt = judged(draws, settings)
        if not attempt.failures:
            return attempt
    attempt = judged(nuts.sample(targets, settings, seed), settings)
    if not (attempt.failures and can_pass and can_be_longer):
        return attempt
    settings = _stronger(settings, bool(attempt.draws.statistics["diverging"].any()))
    return judged(nuts.sample(targets, settings, seed + 1), settings)._replace(is_retry=True)


def _targets(solution: Solution, prior: JointPrior, chains: int) -> list[Target]:
    """One for each chain. Up to half of them start at close rival maxima."""
    point, blocks = solution.estimate, sufficient(solution.model, solution.dataset).blocks
    best = whitened(point, blocks, prior)
    check_target(best, solution.dataset.sample)
    allowed = [own for own in solution.rivals if np.isfinite(prior.log_density(own[None])).all()]
    rivals = [whitened(point, blocks, prior, own) for own in allowed[: chains // 2]]
    return [best] * (chains - len(rivals)) + rivals


def _stronger(settings: Settings, has_diverged: bool) -> Settings:
    """Longer chains, thinned to the draws asked for. Smaller steps only help with divergences."""
    return settings._replace(
        tune=_LONGER * settings.tune,
        thinning=_LONGER,
        target_accept=max(settings.target_accept, _CAREFUL_ACCEPT if has_diverged else 0),
    )


def _aligned(draws: Draws, solution: Solution, prior: JointPrior) -> Draws:
    model, point = solution.model, solution.estimate
    if model.count == 1:
        return draws
    flat = draws.values.reshape(-1, len(point.values))
    aligned = align(model, flat, point.values, point.standard_errors, prior.exchangeable(solution))
    return draws._replace(values=aligned.reshape(draws.values.shape))
