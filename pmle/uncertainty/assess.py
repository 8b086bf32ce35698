"""Applies the interval method that a config asks for."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pmle.arrays import Array
from pmle.backend.coordinates import FAR
from pmle.backend.spreads import held_on_floor
from pmle.config.schema import Config
from pmle.data.rows import Rows
from pmle.errors import USE_PROFILE, Finding
from pmle.parallel.workers import Workers
from pmle.result.schema import IntervalMethod
from pmle.solve import range_edges
from pmle.solve.solution import Point, Solution
from pmle.solve.solver import resume
from pmle.status import BOUNDARY, CONVERGED
from pmle.uncertainty import auto, resample, wald
from pmle.uncertainty.bootstrap import bootstrap
from pmle.uncertainty.clustered import Clustered, Reference, by_t, few_clusters
from pmle.uncertainty.laplace import is_plain_laplace, laplace_limits
from pmle.uncertainty.penalty import FitProfiler
from pmle.uncertainty.profile import profile, unclosed, unclosed_findings
from pmle.uncertainty.quantities import Intervals, Quantities
from pmle.uncertainty.refits import failed_refits
from pmle.uncertainty.sandwich import with_sandwich

_LEAST_GAIN = 1e-3  # in log-likelihood: any less is the same maximum, to the solvers' tolerances


@dataclass(frozen=True)
class Assessment:
    solution: Solution  # profiling can replace it with a better one
    quantities: Quantities
    estimates: Array
    intervals: Intervals
    method: IntervalMethod
    findings: tuple[Finding, ...] = ()
    robust: Point | None = None  # the estimate with a sandwich as its covariance, if one was used
    resampled: Array | None = None  # the covariance of a bootstrap's refits
    clustered: Clustered | None = None
    reference: Reference | None = None  # with clusters

    @property
    def covariance(self) -> Array:
        """Of the model's entries, by the method that gave their standard errors."""
        point, covariance = self.solution.estimate, self.resampled
        if covariance is None:
            covariance = (self.robust or point).covariance_of_values
        if self.reference is None:
            return covariance
        unknown = (point.standard_errors > 0) & np.isnan(self.reference.df[: len(covariance)])
        return np.where(unknown | unknown[:, None], np.nan, covariance)

    @property
    def tested_covariance(self) -> Array:
        """The one that limits and tests rest on: with clusters, it allows for their number."""
        if self.clustered is None or self.resampled is not None:
            return self.covariance
        return self.clustered.adjusted.covariance_of_values

    def using(self, intervals: Intervals, method: str) -> Self:
        for column in intervals:  # no method moves them, so none has found their limits
            column[held_on_floor(self.solution.model, self.solution.estimate.values)] = np.nan
        return replace(self, intervals=intervals, method=replace(self.method, method=method))

    def noting(self, *findings: Finding) -> Self:
        return replace(self, findings=(*self.findings, *findings))


def _resampling_source(config: Config, rows: Rows) -> str:
    """No model says when a row is inspected, or why a cell is empty, so the rows must show it."""
    is_unmodelled = config.data.has_intervals or rows.has_gaps
    return config.uncertainty.resample or ("rows" if is_unmodelled else "model")


def method_of(config: Config, has_kink: bool) -> IntervalMethod:
    """Under `auto` it is Wald, until a fit gives a reason for another."""
    options = config.uncertainty
    name = "wald" if options.intervals == "auto" else options.intervals
    if config.data.cluster and name != "bootstrap":
        name = "sandwich"
    information = "expected" if has_kink else "observed"
    return IntervalMethod(name, options.level, information, cluster=config.data.cluster)


def assess(solution: Solution, config: Config, workers: Workers) -> Assessment:
    options, point = config.uncertainty, solution.estimate
    quantities = Quantities(solution.model, options.derived, solution.dataset, point.values)
    estimates = quantities.of(point.values[None])[0]
    intervals = wald.wald(point, quantities, estimates, options.level, config.seed)
    method = method_of(config, solution.model.has_kink)
    assessed = Assessment(solution, quantities, estimates, intervals, method)
    assessed = assessed.noting(*quantities.absences(estimates))
    if solution.dataset.clustered is not None:
        return _by_clusters(assessed, config, workers)
    match options.intervals:
        case "auto":
            return _automatic(assessed, config, workers)
        case "profile":
            return _by_profile(assessed, config, workers)
        case "sandwich":
            return _by_sandwich(assessed, config)
        case "bootstrap":
            return _by_bootstrap(assessed, config, workers)
    return assessed.noting(*_parabola_check(solution, options.level))


def errors_under_misfit(assessed: Assessment, config: Config) -> Array | None:
    """The sandwich errors that `auto` shows beside the model's, for each quantity."""
    is_wanted = config.uncertainty.intervals == "auto" and assessed.method.method != "sandwich"
    if is_wanted and auto.can_sandwich(assessed.solution):
        return _by_sandwich(assessed, config).intervals.se
    return None


def _automatic(by_wald: Assessment, config: Config, workers: Workers) -> Assessment:
    solution = by_wald.solution
    if auto.is_quantile_regression(solution):
        return _by_sandwich(by_wald, config)
    poor = _parabola_check(solution, config.uncertainty.level)
    is_doubtful = bool(poor) or auto.is_small(solution.model, solution.dataset.total)
    if not (is_doubtful or solution.status == BOUNDARY) or not auto.can_profile(solution):
        return by_wald.noting(*poor)
    profiled = _by_profile(by_wald, config, workers)
    if not any(own.code in ("profile_lost", "profile_spurious") for own in profiled.findings):
        return profiled
    message = (
        "Wald intervals may mislead here, and the profile likelihood could not be followed to "
        f"every limit to replace them. Try uncertainty.intervals: {_instead_of_profile(solution)}."
    )
    return by_wald.noting(Finding("wald_poor", message)) if is_doubtful else by_wald


def _by_sandwich(by_wald: Assessment, config: Config) -> Assessment:
    solution, level = by_wald.solution, config.uncertainty.level
    point = with_sandwich(solution)
    intervals = wald.wald(point, by_wald.quantities, by_wald.estimates, level, config.seed)
    findings = []
    if auto.is_quantile_regression(solution):
        findings = auto.thin_tail(point.objective, solution.dataset.total)
    return replace(by_wald, robust=point).using(intervals, method="sandwich").noting(*findings)


def _by_clusters(by_wald: Assessment, config: Config, workers: Workers) -> Assessment:
    solution, quantities, estimates = by_wald.solution, by_wald.quantities, by_wald.estimates
    options, clustered = config.uncertainty, Clustered(solution)
    intervals, reference = clustered.intervals(quantities, estimates, options.level, config.seed)
    findings = few_clusters(quantities, by_wald.intervals.se, reference, clustered.count)
    method = replace(by_wald.method, clusters=clustered.count)
    solution = _without_advice_to_profile(solution)
    solution = replace(solution, effective_count=clustered.effective_count)
    assessed = replace(
        by_wald, solution=solution, method=method, robust=clustered.reported, clustered=clustered
    )
    if options.intervals == "bootstrap" and clustered.count > 1:
        rows, df = solution.dataset.clustered, reference.df
        assert isinstance(rows, Rows)
        plan = resample.from_clusters(rows)
        assessed = _resampled(assessed, config, workers, "clusters", plan)
        # Percentiles of few clusters are too narrow, so the limits come from the resamples' spread.
        found = intervals._replace(se=np.where(quantities.stepwise, np.nan, assessed.intervals.se))
        intervals, reference = by_t(quantities, estimates, found, found.se, df, options.level)
    elif auto.is_quantile_regression(solution):
        findings += auto.thin_tail(solution.estimate.objective, solution.dataset.total)
    intervals = clustered.allowing_for_fitted_location(intervals, solution.dataset.total)
    return replace(assessed, reference=reference).using(intervals, method.method).noting(*findings)


def _without_advice_to_profile(solution: Solution) -> Solution:
    bare = (Finding(own.code, own.message.removesuffix(USE_PROFILE)) for own in solution.findings)
    return replace(solution, findings=tuple(bare))


def _instead_of_profile(solution: Solution) -> str:
    """A bootstrap draws whole rows, from memory."""
    rows = solution.dataset.blocks
    return "bootstrap" if isinstance(rows, Rows) and not (rows.weights % 1).any() else "sandwich"


def _first_steps(solution: Solution, count: int) -> Array:
    """For each quantity, if it has no standard error.

    Off a link's edge the log-likelihood falls in a line, so a limit lies at about 1 / its slope.
    """
    point, dataset, steps = solution.estimate, solution.dataset, np.ones(count)
    # A level's probability of 0 has its limit near one row's share, far from the end of the box.
    steps[solution.model.every_level.entries] = max(FAR - np.log(dataset.total), 2) / 2
    if range_edges.touches(point.objective, point.theta[None], dataset.sample)[0]:
        lengths = np.linalg.norm(np.asarray(point.objective.jacobian(point.theta)), axis=1)
        coefficients = [i for i, entry in enumerate(solution.model.entries) if entry.index]
        plain = range_edges.without_barrier(point.objective)
        slope = np.linalg.norm(plain.evaluate(point.theta[None], dataset.blocks, 1).gradient)
        steps[coefficients] = lengths[coefficients] / max(slope, np.sqrt(dataset.total))
    return steps


def _by_profile(by_wald: Assessment, config: Config, workers: Workers) -> Assessment:
    solution, quantities, estimates = by_wald.solution, by_wald.quantities, by_wald.estimates
    rows, level = solution.dataset.blocks, config.uncertainty.level
    has_derived = len(estimates) > len(solution.model.entries)
    if isinstance(rows, Rows) and is_plain_laplace(solution.model, rows) and not has_derived:
        lower, upper = laplace_limits(estimates[None], rows, level)[:, 0]
        return by_wald.using(Intervals(by_wald.intervals.se, lower, upper), method="profile")
    as_batch = Intervals(*np.array(by_wald.intervals)[:, None])
    profiler = FitProfiler(solution, quantities)
    steps = _first_steps(solution, len(estimates))
    is_asked_for = config.uncertainty.intervals != "auto"
    found, better = profile(profiler, estimates[None], as_batch, level, steps, is_asked_for)
    if better and (improved := _improved(solution, better[0])):
        return assess(improved, config, workers)
    intervals = Intervals(*np.array(found)[:, 0])
    solution = _without_advice_to_profile(solution)
    assessed = replace(by_wald, solution=solution).using(intervals, method="profile")
    instead = _instead_of_profile(solution)
    if better:
        message = (
            "While profiling, a component shrank onto a few rows and lifted the likelihood, so "
            f"some limits may be too wide. Try uncertainty.intervals: {instead}."
        )
        assessed = assessed.noting(Finding("profile_spurious", message))
    is_open, is_lost = unclosed(quantities, estimates, intervals)
    return assessed.noting(*unclosed_findings(quantities, is_open, is_lost, instead))


def _by_bootstrap(by_wald: Assessment, config: Config, workers: Workers) -> Assessment:
    point, rows = by_wald.solution.estimate, by_wald.solution.dataset.blocks
    assert isinstance(rows, Rows)
    source = _resampling_source(config, rows)
    plan = resample.from_rows(rows) if source == "rows" else resample.from_model(point, rows)
    return _resampled(by_wald, config, workers, source, plan)


def _resampled(
    by_wald: Assessment,
    config: Config,
    workers: Workers,
    source: str,
    plan: resample.Plan,
) -> Assessment:
    point, options = by_wald.solution.estimate, config.uncertainty
    intervals, covariance, failed = bootstrap(
        point, by_wald.quantities, plan, options.resamples, options.level, config.seed, workers
    )
    method = replace(by_wald.method, resample=source, resamples=options.resamples, failed=failed)
    findings = [failed_refits(failed, options.resamples, "intervals")] if failed else []
    findings += by_wald.quantities.lost_in_refits(by_wald.intervals.se, intervals.se)
    resampled = replace(by_wald, intervals=intervals, method=method, resampled=covariance)
    return resampled.noting(*findings)


def _parabola_check(solution: Solution, level: float) -> list[Finding]:
    if solution.status != CONVERGED or not _worth_checking(solution):
        return []
    point, maximum = solution.estimate, np.array([solution.log_likelihood])
    theta, covariance = point.theta[None], point.known_covariance[None]
    (poor,) = wald.poor_intervals(
        point.objective, theta, covariance, maximum, solution.dataset.blocks, level
    )
    return [poor] if poor else []


def _worth_checking(solution: Solution) -> bool:
    few = 0 < len(solution.estimate.theta) <= wald.CHECKED_UP_TO
    return few and not solution.dataset.is_sampled and not solution.model.has_kink


def _improved(solution: Solution, values: Array) -> Solution | None:
    other = resume(solution.model, solution.dataset, values)
    gain = (other.log_likelihood or -np.inf) - (solution.log_likelihood or 0.0)
    spurious = any(finding.code == "small_component" for finding in other.findings)
    if other.status != CONVERGED or gain < _LEAST_GAIN or spurious:
        return None
    message = (
        f"Profiling found a maximum {gain:.3g} higher than the search did. It is the one reported."
    )
    searched = other.searched(solution.evidence.starts, solution.evidence.starts_reaching_best)
    heaps = (finding for finding in solution.findings if finding.code == "heaped_values")
    return searched.noting(*heaps, Finding("better_maximum", message))
