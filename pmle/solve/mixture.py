"""Solves a mixture: searches, finishes the best maxima on all rows, and rejects spurious ones."""

from typing import Any

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.backend.jets import log_sum
from pmle.data.dataset import Dataset
from pmle.errors import Finding
from pmle.model import GaussianSpec, Model
from pmle.model.entry import in_component_order
from pmle.solve.finish import finish, towards_all_rows, with_notes
from pmle.solve.gaussian import GaussianClimber
from pmle.solve.general import GeneralClimber
from pmle.solve.search import margin, score, search
from pmle.solve.solution import Solution
from pmle.status import NO_MAXIMUM, NOT_CONVERGED, NOT_IDENTIFIED, USABLE

_CLOSE_RIVAL = 2.0  # in log-likelihood
_FINALIST = 3.0  # a sample's runner-up this close may still win on all the rows
_NEVER = 1e9  # a margin that no small component can gain


def _climber(model: Model, dataset: Dataset) -> Any:
    if isinstance(model, GaussianSpec):
        return GaussianClimber(model, dataset)
    return GeneralClimber(model, dataset)


def solve_mixture(model: Model, dataset: Dataset, seed: int) -> Solution:
    best = _best(_climber(model, dataset), seed)
    if not (small := _small(best)):
        return best
    # The search weighed them against other maxima. They must also beat doing without.
    rest = [k for k in range(model.count) if k not in small] or [max(small, key=small.__getitem__)]
    fewer = _best(_climber(best.model.reordered(rest), dataset), seed).log_likelihood
    needed = margin(model) * (model.count - len(rest))
    if fewer is None or (best.log_likelihood or 0.0) - fewer >= needed:
        return with_notes(best, *_small_findings(model, small))
    if dataset.total >= model.handful.sum():
        strict = _climber(model, dataset)
        strict.margin = _NEVER
        other = _best(strict, seed)
        if other.status in USABLE and not _small(other):
            return other
    return _no_maximum(model, dataset, "spurious_maxima", best.evidence["starts"])


def resume_mixture(model: Model, dataset: Dataset, values: Array) -> Solution:
    solution = _finish_in_order(_climber(model, dataset), values)
    return with_notes(solution, *_small_findings(model, _small(solution)))


def _best(climber: Any, seed: int) -> Solution:
    model, dataset = climber.model, climber.dataset
    found = search(climber, dataset.sample, np.random.default_rng(seed), dataset.is_sampled)
    if not len(found.peaks.height):
        if cause := climber.why_collapsed():
            return Solution(model, dataset, NO_MAXIMUM, (cause,))
        return _no_maximum(model, dataset, "collapsed", found.starts)
    behind = score(climber, found.peaks)[0] - score(climber, found.peaks)
    solutions: list[Solution] = []
    for values, gap in zip(found.peaks.values[:3], behind):
        undecided = all(solution.status in (NOT_CONVERGED, NO_MAXIMUM) for solution in solutions)
        if undecided or (dataset.is_sampled and gap < _FINALIST):
            solutions.append(_finish_in_order(climber, values))
    heights = np.array([solution.log_likelihood or -np.inf for solution in solutions])
    winner = max(range(len(heights)), key=lambda i: (solutions[i].status in USABLE, heights[i]))
    if found.mostly_collapsed and solutions[winner].status == NOT_IDENTIFIED:
        # The few other runs only stalled where components coincide.
        return _no_maximum(model, dataset, "collapsed", found.starts)
    best = with_notes(solutions[winner], starts=found.starts, starts_reaching_best=found.reached)
    behind = heights[winner] - heights if dataset.is_sampled else behind - behind[winner]
    rivals = behind[(behind > 0.01) & (behind < _CLOSE_RIVAL)]
    if best.status not in USABLE or not len(rivals):
        return best
    message = (
        f"Another maximum lies only {rivals.min():.2f} lower in log-likelihood. Intervals and "
        "posterior describe the best one alone, so treat the split into components with care."
    )
    return with_notes(best, Finding("rival_maximum", message))


def _finish_in_order(climber: Any, values: Array) -> Solution:
    """Finishes with the components in their reported order, which the finish itself can change."""
    dataset, solution = climber.dataset, None
    if dataset.is_sampled:
        objective = climber.objective(values)
        values = objective.values(towards_all_rows(objective, objective.theta_of(values), dataset))
    for _ in range(2):
        model, keys = climber.model, climber.sort_keys(values)
        order = list(range(model.count))
        for group in model.sorting_groups:
            for place, k in zip(group, sorted(group, key=lambda k: tuple(keys[k]))):
                order[place] = k
        if order != sorted(order):
            values = in_component_order(model.entries, values, order)
            climber = _climber(model.reordered(order), dataset)
        elif solution:
            break
        objective = climber.objective(values)
        solution = finish(objective, objective.theta_of(values), dataset)
        if solution.status not in USABLE:
            break
        values = solution.estimate.values
    assert solution
    return solution


def _small(solution: Solution) -> dict[int, float]:
    """The components that rest on a handful of observations, with their effective sizes."""
    if solution.status not in USABLE:
        return {}
    model, point, rows = solution.model, solution.estimate, solution.dataset.sample
    sizes = np.exp(point.objective.weights.log(point.theta)) * solution.dataset.total
    if not np.all(point.objective.weights.free):  # a held weight says nothing of the rows
        shares = log_sum(distribution(model, point.values[None], rows).log_joint(rows))[1]
        sizes = (
            np.concatenate(shares) @ rows.weights[0] * solution.dataset.total / rows.weights.sum()
        )
    return {int(k): float(sizes[k]) for k in np.flatnonzero(sizes < model.handful)}


def _small_findings(model: Model, small: dict[int, float]) -> list[Finding]:
    return [
        Finding(
            "small_component",
            f"Component {k} is small: it rests on about {size:.1f} observations. It is kept "
            f"because it gains over {margin(model):g} in log-likelihood. Look at those rows, and "
            "treat its standard errors as rough.",
        )
        for k, size in small.items()
    ]


def _no_maximum(model: Model, dataset: Dataset, code: str, starts: int) -> Solution:
    how = "collapses (sigma runs to 0)" if code == "collapsed" else "rests on a handful of rows"
    message = (
        f"In {starts} starts, every maximum has a component that {how}. The data have an outlier, "
        f"or too few distinct values for {model.count} component(s) of this kind. Use fewer "
        "components, tie their spreads, or give sigma a lower bound."
    )
    return Solution(model, dataset, NO_MAXIMUM, (Finding(code, message),), {"starts": starts})
