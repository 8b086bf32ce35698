"""Solves a mixture: searches, finishes the best maxima on all rows, and rejects spurious ones."""

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import component_order
from pmle.backend.objective import Objective, objective_for
from pmle.data.dataset import Dataset
from pmle.errors import Finding
from pmle.model import Model
from pmle.result.schema import Evidence
from pmle.solve.estimate import estimate
from pmle.solve.local import LocalSearch
from pmle.solve.search import Search, margin
from pmle.solve.smooth import towards_all_rows
from pmle.solve.solution import Solution
from pmle.status import NO_MAXIMUM, NOT_CONVERGED, NOT_IDENTIFIED, USABLE

_CLOSE_RIVAL = (0.01, 2.0)  # in log-likelihood: another maximum, yet nearly as good
_FINALIST = 3.0  # a sample's runner-up this close may still win on all the rows
_MOST_FINISHED = 3
_NEVER = 1e9  # a margin that no small component can gain


def solve_mixture(objective: Objective, dataset: Dataset, seed: int) -> Solution:
    model = objective.model
    best = _best(objective, dataset, seed, margin(model))
    if not (small := _small(best)):
        return best
    # The search weighed them against other maxima. They must also beat doing without.
    rest = [k for k in range(model.count) if k not in small] or [max(small, key=small.__getitem__)]
    without = objective_for(best.model.reordered(rest), dataset.sample)
    fewer = _best(without, dataset, seed, margin(model)).log_likelihood
    needed = margin(model) * (model.count - len(rest))
    if fewer is None or (best.log_likelihood or 0.0) - fewer >= needed:
        return best.noting(*_small_findings(model, small))
    if dataset.total >= model.minimum_sizes.sum():
        other = _best(objective, dataset, seed, _NEVER)
        if other.status in USABLE and not _small(other):
            return other
    return _no_maximum(model, dataset, "spurious_maxima", best.evidence.starts or 0)


def resume_mixture(objective: Objective, dataset: Dataset, values: Array) -> Solution:
    solution = _finish_in_order(objective, dataset, values)
    return solution.noting(*_small_findings(objective.model, _small(solution)))


def _best(objective: Objective, dataset: Dataset, seed: int, penalty: float) -> Solution:
    model, local = objective.model, LocalSearch(objective, dataset.is_sampled)
    search = Search(local, np.random.default_rng(seed), penalty)
    found = search.run(dataset.sample)
    if not len(found.maxima.values):
        if cause := objective.densities.cause_of_collapse(dataset.sample):
            return Solution(model, dataset, NO_MAXIMUM, (cause,))
        return _no_maximum(model, dataset, "collapsed", found.starts)
    scores = search.score(found.maxima)
    solutions: list[Solution] = []
    for values, score in zip(found.maxima.values[:_MOST_FINISHED], scores):
        undecided = all(solution.status in (NOT_CONVERGED, NO_MAXIMUM) for solution in solutions)
        if undecided or (dataset.is_sampled and score > scores[0] - _FINALIST):
            solutions.append(_finish_in_order(objective, dataset, values))
    finished = np.array([solution.log_likelihood or -np.inf for solution in solutions])
    winner = max(range(len(finished)), key=lambda i: (solutions[i].status in USABLE, finished[i]))
    if found.mostly_collapsed and solutions[winner].status == NOT_IDENTIFIED:
        # The few other runs only stalled where components coincide.
        return _no_maximum(model, dataset, "collapsed", found.starts)
    best = solutions[winner].searched(found.starts, found.reached)
    behind = finished[winner] - finished if dataset.is_sampled else scores[winner] - scores
    rivals = behind[(behind > _CLOSE_RIVAL[0]) & (behind < _CLOSE_RIVAL[1])]
    if best.status not in USABLE or not len(rivals):
        return best
    message = (
        f"Another maximum lies only {rivals.min():.2f} lower in log-likelihood. Intervals and "
        "posterior describe the best one alone, so treat the split into components with care."
    )
    return best.noting(Finding("rival_maximum", message))


def _finish_in_order(objective: Objective, dataset: Dataset, values: Array) -> Solution:
    """Finishes with the components in their reported order, which the finish itself can change."""
    if dataset.is_sampled:
        near = objective.near(values)
        values = near.values(towards_all_rows(near, near.theta_of(values), dataset))
    solution = None
    for _ in range(2):
        model = objective.model
        values = model.with_angles_wrapped(values)
        order = component_order(model, values, dataset.sample)
        if order != sorted(order):
            values = model.reordered_values(values, order)
            objective = objective_for(model.reordered(order), dataset.sample)
        elif solution:
            break
        near = objective.near(values)
        solution = estimate(near, near.theta_of(values)[None], dataset).solution(dataset)
        if solution.status not in USABLE:
            break
        values = solution.estimate.values
    assert solution
    return solution


def _small(solution: Solution) -> dict[int, float]:
    """The components below their minimum size, with their effective sizes."""
    if solution.status not in USABLE:
        return {}
    model, point, dataset = solution.model, solution.estimate, solution.dataset
    shares = np.exp(point.objective.log_weights(point.theta))
    if not model.mixing.free.all():  # a held weight says nothing of the rows
        shares = point.objective.sizes(point.theta[None], dataset.sample)[0]
    sizes = shares / shares.sum() * dataset.total
    return {int(k): float(sizes[k]) for k in np.flatnonzero(sizes < model.minimum_sizes)}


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
    how = "collapses (sigma runs to 0)" if code == "collapsed" else "rests on very few rows"
    message = (
        f"In {starts} starts, every maximum has a component that {how}. The data have an outlier, "
        f"or too few distinct values for {model.count} component(s) of this kind. Use fewer "
        "components, tie their spreads, or give sigma a lower bound."
    )
    return Solution(model, dataset, NO_MAXIMUM, (Finding(code, message),), Evidence(starts=starts))
