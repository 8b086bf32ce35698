"""Fits a simple model to many small groups at once. Each result is that of the group alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.check import check_objective
from pmle.backend.objective import Objective, objective_for
from pmle.backend.univariate.densities import UnivariateDensities
from pmle.config import formula
from pmle.config.schema import Config, Derived
from pmle.data.dataset import whole
from pmle.data.observations import Observations
from pmle.data.rows import BLOCK_FLOATS, Rows
from pmle.errors import Finding
from pmle.fitting.coefficients import with_p_values, with_ratios
from pmle.fitting.describe import describe
from pmle.fitting.estimates import criteria, estimates, with_sandwich_errors
from pmle.fitting.single import Outcome
from pmle.model import Model
from pmle.model.regressions import regressions
from pmle.parallel.threads import in_threads
from pmle.result.schema import Evidence, Result
from pmle.solve.estimate import estimate
from pmle.solve.quantile import ALL_ROWS_UP_TO
from pmle.solve.starts import from_moments
from pmle.status import CONVERGED
from pmle.uncertainty import auto, wald
from pmle.uncertainty.assess import method_of
from pmle.uncertainty.laplace import is_plain_laplace, laplace_limits
from pmle.uncertainty.misfit import misfit
from pmle.uncertainty.penalty import Profiler
from pmle.uncertainty.profile import profile, unclosed
from pmle.uncertainty.quantities import Intervals, Quantities, Scales
from pmle.uncertainty.sandwich import Sandwich
from pmle.uncertainty.terms import residual_df

_CHECKED_ROWS = 4
_FLOATS_PER_ROW = 16  # that a Newton step keeps alive
# The least spread of a group's terms over their greatest, in the whole table's coordinates. Below
# it, those would cost the group too many digits.
_INDEPENDENT = 1e-4
_SAME = 1e-7  # relative and absolute: a log-likelihood in either coordinates


def in_batches(
    config: Config, observations: Observations, model: Model
) -> Iterator[tuple[str, Outcome]]:
    """Only groups with an interior maximum and closed intervals; others get a fit of their own."""
    if not (_asks_for_little(config, observations) and _shares_one_design(model)):
        return
    objective = objective_for(model, observations.dataset.sample)
    if not _has_one_start(objective, observations.rows):
        return
    small = sorted(  # larger groups gain nothing from a batch
        (item for item in observations.members.items() if len(item[1]) <= ALL_ROWS_UP_TO),
        key=lambda item: -len(item[1]),
    )
    batches = []
    while small:
        size = BLOCK_FLOATS // (_FLOATS_PER_ROW * len(small[0][1])) + 1
        batches.append(dict(small[:size]))
        small = small[size:]
    for results in in_threads(partial(_fit_batch, config, observations, objective), batches):
        yield from results


def _asks_for_little(config: Config, observations: Observations) -> bool:
    options = config.uncertainty
    extras = config.goodness, config.posterior, config.data.cluster, options.terms
    is_plain = options.intervals in ("auto", "wald", "sandwich") and options.derived == Derived()
    return is_plain and not any(extras) and not observations.shares


def _shares_one_design(model: Model) -> bool:
    """Whether a group's terms are its rows of the whole table's, so that none learns from them."""
    if model.is_mixture or not model.univariate or not 0 < model.free_count <= wald.CHECKED_UP_TO:
        return False
    return not any(
        design.dependent or formula.inspect(text).stateful for text, design in model.designs.items()
    )


def _has_one_start(objective: Objective, rows: Rows) -> bool:
    """Whether the family's own start serves, and no row can hold the maximum on an edge."""
    model, family = objective.model, objective.model.univariate[0].family
    if objective.kinks:
        return objective.kinks.quantile_level(rows) is not None
    can_leave = any(p.formula and p.range.can_be_left_by(p.link) for p in model.parameters)
    return not (family.multimodal or family.far_shapes or family.support_limits or can_leave)


def _padded(rows: Rows, members: list[Array]) -> Rows:
    """One data set for each group. Short ones repeat a row, with no weight."""
    lengths = np.array([len(positions) for positions in members])
    real = np.arange(lengths.max()) < lengths[:, None]
    positions = np.repeat([[own[0]] for own in members], lengths.max(), 1)
    positions[real] = np.concatenate(members)
    padded = rows.gathered(positions)
    return padded.reweighted(padded.weights * real)


def _whitened(objective: Objective, rows: Rows) -> tuple[Rows, Array, Array]:
    """The rows with each group's terms orthonormal, as they would be in a fit of its own.

    Also gives the matrices that take a group's theta to the whole table's, and which groups have
    one. A group that lacks a level of a factor has none.
    """
    densities, is_real = objective.densities, rows.weights > 0
    assert isinstance(densities, UnivariateDensities)
    to_shared, designs = np.tile(np.eye(objective.size), (len(is_real), 1, 1)), {}
    has_every_term = np.ones(len(is_real), bool)
    for predictor in densities.predictors:
        if text := predictor.parameter.formula:
            design, terms = rows.designs[text], rows.designs[text].shape[1]
            gram = (design * (is_real / is_real.sum(1, keepdims=True))[:, None]) @ design.mT
            spreads = np.linalg.eigvalsh(gram)
            has_every_term &= spreads[:, 0] > _INDEPENDENT**2 * spreads[:, -1]
            gram[~has_every_term] = np.eye(terms)
            basis = np.linalg.inv(np.linalg.cholesky(gram)).mT
            designs[text] = basis.mT @ design
            to_shared[:, predictor.place, predictor.place] = basis
    return replace(rows, designs=designs), to_shared, has_every_term


@dataclass(frozen=True)
class _Maxima:
    """Of some groups, in the whole table's coordinates."""

    objective: Objective
    members: Array  # their positions in the batch
    rows: Rows
    theta: Array
    values: Array
    log_likelihood: Array
    covariance: Array
    findings: list[tuple[Finding, ...]]
    evidence: list[Evidence]
    poor: list[Finding | None]  # where Wald intervals are

    def of_values(self, covariance: Array) -> Array:
        jacobian = self.objective.jacobian(self.theta)
        return jacobian @ covariance @ jacobian.mT

    def sandwich(self, which: Array) -> Array:
        """Of the values. It is NaN for the other groups."""
        covariance = np.full_like(self.covariance, np.nan)
        if len(own := np.flatnonzero(which)):
            is_free, dataset = np.ones(self.objective.size, bool), whole(self.rows.members(own))
            parts = self.objective, self.theta[own], self.covariance[own], is_free, dataset
            covariance[own] = Sandwich(*parts).covariance()
        return self.of_values(covariance)

    def profile(self, which: Array, intervals: Array, level: float) -> Array:
        """Puts the limits in `intervals`, and gives which groups have all of theirs."""
        is_settled = np.ones(len(which), bool)
        own = np.flatnonzero(which)
        if not len(own):
            return is_settled
        rows, values = self.rows.members(own), self.values[own]
        if is_plain_laplace(self.objective.model, rows):
            intervals[1:, own] = laplace_limits(values, rows, level)
        else:
            quantities = Quantities(self.objective.model, Derived(), whole(rows))
            maximum = self.log_likelihood[own]
            profiler = Profiler(quantities, self.objective, rows, self.theta[own], maximum)
            limits, better = profile(profiler, values, Intervals(*intervals[:, own]), level)
            intervals[:, own] = limits
            is_settled[own] = ~np.any(unclosed(quantities, values, limits), (0, 1, 3))
            is_settled[own[list(better)]] = False
        return is_settled


def _maximise(objective: Objective, shared: Rows, wanted: Array, level: float) -> _Maxima | None:
    """Of the wanted groups, those with an interior maximum. Each is checked against PyMC."""
    rows, to_shared, has_every_term = _whitened(objective, shared)
    if not len(members := np.flatnonzero(wanted & has_every_term)):
        return None
    rows, shared, to_shared = rows.members(members), shared.members(members), to_shared[members]
    found = estimate(objective, objective.theta_of(from_moments(objective, rows)), whole(rows))
    theta = np.matvec(to_shared, found.optimum.theta)
    is_clean = np.isclose(
        objective.evaluate(theta, shared, 0).value, found.optimum.value, _SAME, _SAME
    )
    is_clean &= [verdict.status == CONVERGED for verdict in found.verdicts]
    if not len(clean := np.flatnonzero(is_clean)):
        return None

    rows, shared, to_shared = rows.members(clean), shared.members(clean), to_shared[clean]
    optimum, covariance, theta = found.optimum.take(clean), found.covariance[clean], theta[clean]
    values, evidence = objective.exact_values(theta), found.evidence()
    gaps = check_objective(objective, theta, values, shared.take(slice(_CHECKED_ROWS)))
    poor: list[Finding | None] = [None] * len(clean)
    if not objective.kinks:
        jacobian = objective.jacobian(theta) @ to_shared
        poor = wald.poor_intervals(
            objective, optimum.theta, covariance, optimum.value, rows, level, jacobian
        )
    return _Maxima(
        objective,
        members[clean],
        shared,
        theta,
        values,
        optimum.value,
        to_shared @ covariance @ to_shared.mT,
        [found.verdicts[i].findings for i in clean],
        [replace(evidence[i], pymc_gap=gap) for i, gap in zip(clean, gaps.tolist())],
        poor,
    )


def _fit_batch(
    config: Config, observations: Observations, objective: Objective, members: dict[str, Array]
) -> list[tuple[str, Outcome]]:
    """The intervals are chosen as `assess` would choose them."""
    model, asked, level = objective.model, config.uncertainty.intervals, config.uncertainty.level
    is_quantile = model.fitted_quantile is not None
    is_robust = asked == "sandwich" or (asked == "auto" and is_quantile)
    is_auto = asked == "auto" and not is_robust

    rows, wanted = _padded(observations.rows, list(members.values())), np.ones(len(members), bool)
    if is_auto and model.has_kink and not is_plain_laplace(model, rows):
        # Such a profile rounds the kink by each group's own spread.
        wanted &= ~auto.is_small(model, rows.weights.sum(1))
    if not (maxima := _maximise(objective, rows, wanted, level)):
        return []
    rows, values, totals = maxima.rows, maxima.values, maxima.rows.weights.sum(1)

    departures = misfit(model, values, rows)
    shows_sandwich = is_auto & _is_given(departures) & (totals > objective.size)
    sandwich = maxima.sandwich(shows_sandwich | is_robust)
    covariance = sandwich if is_robust else maxima.of_values(maxima.covariance)
    intervals = np.array(wald.limits(Scales(model.entries), values, _errors(covariance), level))
    is_profiled = is_auto & (_is_given(maxima.poor) | auto.is_small(model, totals))
    is_profiled &= auto.affords_profile(objective, (rows.weights > 0).sum(1))
    is_settled = maxima.profile(is_profiled, intervals, level)

    names, described, formulas = (
        list(members),
        describe(model, observations.roles),
        regressions(model),
    )
    unprofiled = method_of(config, model.has_kink)
    unprofiled = replace(unprofiled, method="sandwich") if is_robust else unprofiled
    profiled, results = replace(unprofiled, method="profile"), []
    for i in np.flatnonzero(is_settled).tolist():
        table, total = estimates(model.entries, (values[i], *intervals[:, i])), totals[i].item()
        for regression in formulas:
            residual = residual_df(model, rows, total, regression) if is_profiled[i] else None
            table = with_p_values(table, model, regression, total, residual)
            table = with_ratios(table, model, regression)
        if shows_sandwich[i]:
            table = with_sandwich_errors(table, model.entries, _errors(sandwich[i]))
        findings = [*maxima.findings[i], None if is_profiled[i] or is_robust else maxima.poor[i]]
        departure = departures[i]
        if is_robust and is_quantile:
            findings += auto.thin_tail(objective, total)
            departure = departure and auto.of_errors_alone(departure, model)
        result = Result(
            name=None,
            status=CONVERGED,
            findings=tuple(filter(None, (*findings, departure))),
            model=described,
            **criteria(CONVERGED, maxima.log_likelihood[i], total, objective.size),
            parameters=table,
            intervals=profiled if is_profiled[i] else unprofiled,
            evidence=maxima.evidence[i],
        )
        results.append((names[maxima.members[i]], Outcome(result, covariance=covariance[i])))
    return results


def _is_given(findings: list[Finding | None]) -> Array:
    return np.array([finding is not None for finding in findings])


def _errors(covariance: Array) -> Array:
    return np.sqrt(covariance.diagonal(0, -2, -1))
