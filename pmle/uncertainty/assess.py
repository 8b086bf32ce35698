"""Applies the interval method that a config asks for."""

from dataclasses import dataclass, replace

import numpy as np

from pmle.arrays import Array
from pmle.config.schema import Config, Interval
from pmle.data.rows import Rows
from pmle.errors import Finding, listed
from pmle.parallel.workers import Workers
from pmle.result.schema import IntervalMethod
from pmle.solve.solution import Solution
from pmle.solve.solver import resume
from pmle.status import CONVERGED
from pmle.uncertainty import resample, wald
from pmle.uncertainty.bootstrap import bootstrap
from pmle.uncertainty.goodness import failed_refits
from pmle.uncertainty.profile import profile
from pmle.uncertainty.quantities import Intervals, Quantities


@dataclass(frozen=True)
class Assessment:
    solution: Solution  # profiling can replace it with a better one
    quantities: Quantities
    estimates: Array
    intervals: Intervals
    method: IntervalMethod
    findings: tuple[Finding, ...]


def resampling_source(config: Config) -> str:
    """Interval censoring cannot be simulated, since the inspection times are unknown."""
    is_interval = isinstance(config.data.observed, Interval)
    return config.uncertainty.resample or ("rows" if is_interval else "model")


def method_of(config: Config, has_kink: bool) -> IntervalMethod:
    options = config.uncertainty
    information = "expected" if has_kink else "observed"
    return IntervalMethod(options.intervals, options.level, information)


def assess(solution: Solution, config: Config, workers: Workers) -> Assessment:
    options, point, dataset = config.uncertainty, solution.estimate, solution.dataset
    quantities = Quantities(solution.model, options.derived, dataset.sample, point.values)
    estimates = quantities.of(point.values[None])[0]
    method, findings = method_of(config, solution.model.has_kink), []
    if options.intervals == "sandwich":
        point = replace(point, covariance=wald.sandwich_covariance(solution))
    intervals = wald.wald(point, quantities, estimates, options.level, config.seed)
    if options.intervals == "profile":
        intervals, better = profile(solution, quantities, estimates, intervals, options.level)
        if better is not None and (improved := _improved(solution, better)):
            return assess(improved, config, workers)
        if better is not None:
            message = (
                "While profiling, a component shrank onto a few rows and lifted the likelihood, so "
                "some limits may be too wide. Try uncertainty.intervals: bootstrap."
            )
            findings.append(Finding("profile_spurious", message))
        findings += _open_ends(quantities, estimates, intervals)
    elif options.intervals == "bootstrap":
        assert isinstance(dataset.blocks, Rows)
        source = resampling_source(config)
        plan = (
            resample.from_rows(dataset.blocks)
            if source == "rows"
            else resample.from_model(point, dataset.blocks)
        )
        intervals, failed = bootstrap(
            point, quantities, plan, options.resamples, options.level, config.seed, workers
        )
        method = replace(method, resample=source, resamples=options.resamples, failed=failed)
        findings += [failed_refits(failed, options.resamples, "intervals")] if failed else []
    elif options.intervals == "wald" and solution.status == CONVERGED and _worth_checking(solution):
        maximum = np.array([solution.log_likelihood])
        poor = wald.poor_intervals(
            point.objective,
            point.theta[None],
            point.known_covariance[None],
            maximum,
            dataset.blocks,
            options.level,
        )
        findings += filter(None, poor)
    if absent := [e.label for e, value in zip(quantities.entries, estimates) if np.isnan(value)]:
        message = f"The fitted distribution has no {listed(absent)}. Ask for a quantile instead."
        findings.append(Finding("no_mean", message))
    return Assessment(solution, quantities, estimates, intervals, method, tuple(findings))


def _worth_checking(solution: Solution) -> bool:
    few = 0 < len(solution.estimate.theta) <= wald.CHECKED_UP_TO
    return few and not solution.dataset.is_sampled and not solution.model.has_kink


def _improved(solution: Solution, values: Array) -> Solution | None:
    other = resume(solution.model, solution.dataset, values)
    gain = (other.log_likelihood or -np.inf) - (solution.log_likelihood or 0.0)
    spurious = any(finding.code == "small_component" for finding in other.findings)
    if other.status != CONVERGED or gain < 1e-3 or spurious:
        return None
    message = (
        f"Profiling found a maximum {gain:.3g} higher than the search did. It is the one reported."
    )
    searched = other.searched(solution.evidence.starts, solution.evidence.starts_reaching_best)
    return searched.noting(Finding("better_maximum", message))


def _open_ends(quantities: Quantities, estimates: Array, intervals: Intervals) -> list[Finding]:
    unbounded, lost = [], []
    for entry, stepwise, estimate, *ends in zip(
        quantities.entries, quantities.stepwise, estimates, *intervals[1:]
    ):
        for side, end, edge in zip(
            ("lower", "upper"), ends, (entry.range.lower, entry.range.upper)
        ):
            if end == edge != estimate or np.isinf(end):
                unbounded.append(f"{entry.label} ({side})")
            elif np.isnan(end) and entry.fixed is None and not (stepwise or np.isnan(estimate)):
                lost.append(f"{entry.label} ({side})")
    messages = {
        "open_interval": unbounded
        and f"The likelihood never falls far enough to give a limit for {listed(unbounded)}, so "
        "the interval runs to the end of the range. More data would close it.",
        "profile_lost": lost
        and f"The profile could not be followed to a limit for {listed(lost)}. Try "
        "uncertainty.intervals: bootstrap.",
    }
    return [Finding(code, message) for code, message in messages.items() if message]
