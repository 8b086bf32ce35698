"""The one entry to `solve`: picks the route for a model, and checks the answer against PyMC."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pmle.arrays import Array
from pmle.data.dataset import Dataset, whole
from pmle.data.rows import Rows, Totals
from pmle.errors import Finding, listed
from pmle.model.check import check_against_pymc, checked_rows
from pmle.model.general import GeneralLikelihood
from pmle.solve.finish import finish, towards_all_rows, with_notes
from pmle.solve.gaussian import GaussianClimber
from pmle.solve.general import GeneralClimber, single_family
from pmle.solve.search import Found, margin, score, search
from pmle.solve.solution import Solution
from pmle.spec import GaussianSpec, GeneralSpec, Spec
from pmle.status import NO_MAXIMUM, NOT_IDENTIFIED, USABLE

_CLOSE_RIVAL = 2.0  # in log-likelihood
_FINALIST = 3.0  # a sample's runner-up this close may still win on all the rows


def solve(spec: Spec, dataset: Dataset, seed: int) -> Solution:
    if isinstance(spec, GeneralSpec) and (finding := _dependent_terms(spec)):
        return Solution(spec, dataset, NOT_IDENTIFIED, (finding,))
    if isinstance(spec, GeneralSpec) and spec.count == 1:
        likelihood = GeneralLikelihood(spec, dataset.sample)
        reduced = sufficient(spec, dataset)
        theta = towards_all_rows(likelihood, single_family(likelihood, reduced.sample), reduced)
        solution = finish(likelihood, theta, reduced)
        return checked(replace(solution, dataset=dataset))
    return checked(_solve_mixture(_climber(spec, dataset), np.random.default_rng(seed)))


def resume(spec: Spec, dataset: Dataset, values: Array) -> Solution:
    """The solution nearest to the given values, with no search."""
    if isinstance(spec, GeneralSpec) and spec.count == 1:
        likelihood = GeneralLikelihood(spec, dataset.sample)
        return checked(finish(likelihood, likelihood.theta_of(values), dataset))
    climber = _climber(spec, dataset)
    solution = checked(_finish_in_order(climber, values))
    return (
        with_notes(solution, *_small_components(solution, climber))
        if solution.status in USABLE
        else solution
    )


def _climber(spec: Spec, dataset: Dataset) -> GaussianClimber | GeneralClimber:
    if isinstance(spec, GaussianSpec):
        return GaussianClimber(spec, dataset)
    return GeneralClimber(spec, dataset)


def checked(solution: Solution) -> Solution:
    if solution.status not in USABLE:
        return solution
    point, rows = solution.estimate, checked_rows(solution.spec, solution.dataset.sample)
    likelihood = point.likelihood
    if isinstance(likelihood, GeneralLikelihood) and point.pinned.any():
        likelihood = likelihood.at_values(point.values, point.theta)
    own = likelihood.pointwise(point.theta[None], rows)
    gap = check_against_pymc(solution.spec, point.values[None], rows, own)
    return with_notes(solution, pymc_gap=float(gap[0]))


def _dependent_terms(spec: GeneralSpec) -> Finding | None:
    for p in spec.parameters:
        if p.formula and (dependent := spec.designs[p.formula].dependent):
            term, *others = dependent
            cause = f"is a linear combination of {listed(others)}" if others else "is always zero"
            message = (
                f"In the formula for {p.name}, the term {term} {cause} in these rows, so its "
                "coefficient cannot be estimated. Remove a term, or add rows that separate them."
            )
            return Finding("collinear_terms", message)
    return None


def _powers(centre: float, rows: Rows) -> Totals:
    deviation = rows.y[0, 0] - centre
    return rows.weights[0] @ deviation, rows.weights[0] @ (deviation * deviation)


def sufficient(spec: Spec, dataset: Dataset) -> Dataset:
    """Three rows with the data's mean and variance, where the likelihood depends on no more."""
    sample = dataset.sample
    plain = (
        not (spec.has_covariates or spec.is_truncated or spec.count > 1) and sample.upper is None
    )
    if not (isinstance(spec, GeneralSpec) and plain and spec.components[0].family.quadratic):
        return dataset
    centre = float(np.average(sample.y[0, 0], weights=sample.weights[0]))
    first, second = dataset.blocks.sum(partial(_powers, centre), width=2)
    y = centre + np.array([-2, 0, 2]) * np.sqrt(second / dataset.total)
    low, _, high = y - centre  # as rounded, so that the weights can make up for it
    if len(sample) < 4 or not low < 0 < high:
        return dataset
    outer = np.array([(second - high * first) / low, (low * first - second) / high]) / (low - high)
    weights = np.array([outer[0], dataset.total - outer.sum(), outer[1]])
    return whole(Rows(y[None, None], weights[None])) if (weights > 0).all() else dataset


def _finish_in_order(climber: Any, values: Array) -> Solution:
    """Finishes with the components in their reported order, which the finish itself can change."""
    solution = None
    if climber.dataset.is_sampled:
        likelihood = climber.likelihood(climber.spec, values)
        values = likelihood.values(
            towards_all_rows(likelihood, likelihood.theta_of(values), climber.dataset)
        )
    for _ in range(2):
        spec, keys = climber.spec, climber.sort_keys(values)
        order = list(range(spec.count))
        for group in spec.sorting_groups:
            for place, k in zip(group, sorted(group, key=lambda k: tuple(keys[k]))):
                order[place] = k
        if solution and order == sorted(order):
            break
        components = np.array([entry.component for entry in spec.entries])
        values = np.concatenate([values[components == k] for k in order])
        climber = (
            type(climber)(spec.reordered(order), climber.dataset)
            if order != sorted(order)
            else climber
        )
        likelihood = climber.likelihood(climber.spec, values)
        solution = finish(likelihood, likelihood.theta_of(values), climber.dataset)
        if solution.status not in USABLE:
            break
        values = solution.estimate.values
    assert solution
    return solution


def _solve_mixture(climber: GaussianClimber | GeneralClimber, rng: np.random.Generator) -> Solution:
    spec, dataset = climber.spec, climber.dataset
    if spec.count == 1:
        one = climber.from_partitions(
            np.zeros((1, len(dataset.sample)), np.int8), dataset.sample, False
        )
        found = Found(one.take(np.flatnonzero(np.isfinite(one.height))), 1, 1)
    else:
        found = search(climber, dataset.sample, rng, dataset.is_sampled)
    peaks = found.peaks
    if found.spurious or not len(peaks.height):
        finding = climber.why_collapsed() or _only_collapsed(spec, found)
        return Solution(spec, dataset, NO_MAXIMUM, (finding,), {"starts": found.starts})
    behind = score(climber, peaks)[0] - score(climber, peaks)
    finalists = np.flatnonzero(behind < _FINALIST)[:3] if dataset.is_sampled else [0]
    solutions = [_finish_in_order(climber, peaks.values[i]) for i in finalists]
    best = max(solutions, key=lambda s: (s.status in USABLE, s.log_likelihood or -np.inf))
    best = with_notes(best, starts=found.starts, starts_reaching_best=found.reached)
    if best.status not in USABLE:
        return best
    if dataset.is_sampled:
        behind = np.array(
            [(best.log_likelihood or 0) - (s.log_likelihood or -np.inf) for s in solutions]
        )
    rivals = behind[(behind > 0.01) & (behind < _CLOSE_RIVAL)]
    return with_notes(
        best, *_small_components(best, climber), *([_rival(rivals.min())] if len(rivals) else [])
    )


def _only_collapsed(spec: Spec, found: Found) -> Finding:
    how = "rests on a handful of rows" if found.spurious else "collapses (sigma runs to 0)"
    message = (
        f"From each of {found.starts} starts, a component {how}. The data have an outlier, or too "
        f"few distinct values for {spec.count} component(s) of this kind. Use fewer components, "
        "tie their spreads, or give sigma a lower bound."
    )
    return Finding("spurious_maxima" if found.spurious else "collapsed", message)


def _small_components(
    solution: Solution, climber: GaussianClimber | GeneralClimber
) -> list[Finding]:
    weights = np.exp(solution.estimate.likelihood.weights.log(solution.estimate.theta))
    sizes = weights * solution.dataset.total
    handful = climber.handful[[climber.spec.order.index(k) for k in solution.spec.order]]
    return [
        Finding(
            "small_component",
            f"Component {k} is small: it rests on about {sizes[k]:.1f} observations. It is kept "
            f"because it gains over {margin(solution.spec):g} in log-likelihood. Look at those "
            "rows, and treat its standard errors as rough.",
        )
        for k in np.flatnonzero(sizes < handful)
    ]


def _rival(gap: float) -> Finding:
    return Finding(
        "rival_maximum",
        f"Another maximum lies only {gap:.2f} lower in log-likelihood. Intervals and posterior "
        "describe the best one alone, so treat the split into components with care.",
    )
