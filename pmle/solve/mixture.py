"""Solves a mixture: searches, finishes the best maxima on all rows, and rejects spurious ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import component_order
from pmle.backend.objective import Objective, objective_for
from pmle.data.dataset import Dataset
from pmle.errors import Finding
from pmle.model.collapse import rows_needed
from pmle.model.ordering import reordered_values, with_angles_wrapped
from pmle.result.schema import Evidence
from pmle.solve import em, low_rank
from pmle.solve import mixture_findings as findings
from pmle.solve.estimate import estimate
from pmle.solve.local import LocalSearch
from pmle.solve.search import Effort, Found, Search
from pmle.solve.smooth import MANY_PARAMETERS, towards_all_rows
from pmle.solve.solution import Solution
from pmle.solve.spurious import Flaw, Screen, few_rows, margin
from pmle.status import NO_MAXIMUM, NOT_CONVERGED, NOT_IDENTIFIED, USABLE

_CLOSE_RIVAL = (0.01, 2.0)  # in log-likelihood: another maximum, yet nearly as good
_FINALIST = 3.0  # a sample's runner-up this close may still win on all the rows
_MOST_FINISHED = 3
_EXACT_EM = (1e-5, 30)  # tolerance and cycles
_EM_FOR_MANY = (1e-8, 100)  # likewise, so that one Hessian of many parameters suffices
_NEVER = 1e9  # a margin that no component can gain


def solve_mixture(
    objective: Objective,
    dataset: Dataset,
    seed: int,
    effort: Effort,
    neighbours: Sequence[Solution],
) -> Solution:
    model, local = objective.model, LocalSearch(objective, dataset.is_sampled)
    screen = Screen(model, dataset.sample)
    search = Search(local, np.random.default_rng(seed), margin(model), effort, neighbours)
    best = _best(search, dataset, screen)
    sizes, flaws = _screened(best, screen)
    if flaws.any() and not _beats_doing_without(search, best, sizes, flaws):
        best = _best(replace(search, penalty=_NEVER), dataset, screen)
        sizes, flaws = _screened(best, screen)
    return best.noting(*_small(best, sizes, flaws), *findings.heaped(screen))


def resume_mixture(objective: Objective, dataset: Dataset, values: Array) -> Solution:
    solution = _finish_in_order(objective, dataset, values)
    return solution.noting(
        *_small(solution, *_screened(solution, Screen(solution.model, dataset.sample)))
    )


def _beats_doing_without(search: Search, best: Solution, sizes: Array, flaws: Array) -> bool:
    """The search weighed doubtful components against other maxima, but not against none."""
    model, dataset = best.model, best.dataset
    rest = np.flatnonzero(flaws == Flaw.NONE).tolist() or [int(sizes.argmax())]
    without = objective_for(model.reordered(rest), dataset.sample)
    local, effort = LocalSearch(without, dataset.is_sampled), search.effort._replace(given=None)
    simpler = replace(search, local=local, effort=effort, neighbours=())
    fewer = _best(simpler, dataset, Screen(without.model, dataset.sample)).log_likelihood
    needed = margin(model) * (model.count - len(rest))
    return fewer is None or (best.log_likelihood or 0.0) - fewer >= needed


def _best(search: Search, dataset: Dataset, screen: Screen) -> Solution:
    objective = search.local.objective
    found = search.run(screen)
    scores = search.score(found.maxima)
    solutions: list[Solution] = []
    sound = scores > found.maxima.log_likelihood - _NEVER / 2
    for run, values in enumerate(found.maxima.values[sound]):
        undecided = all(solution.status in (NOT_CONVERGED, NO_MAXIMUM) for solution in solutions)
        is_finalist = dataset.is_sampled and scores[run] > scores[0] - _FINALIST
        if len(solutions) == _MOST_FINISHED or not (undecided or is_finalist):
            break
        solution = _finish_in_order(objective, dataset, values)
        # A run that stopped on a slope can end as a spike once it is finished.
        sound[run] = _screened(solution, screen)[1].max() <= Flaw.CHANCE
        solutions += [solution] if sound[run] else []
    found, scores = found._replace(maxima=found.maxima.take(sound)), scores[sound]
    if not solutions:
        return _no_maximum(objective, dataset, found, screen)
    finished = np.array([solution.log_likelihood or -np.inf for solution in solutions])
    winner = max(range(len(finished)), key=lambda i: (solutions[i].status in USABLE, finished[i]))
    best = solutions[winner].searched(found.starts, found.reached)
    # Where most runs collapsed, the few others only stalled where components coincide.
    stalled = found.mostly_collapsed and best.status == NOT_IDENTIFIED
    on_floor = any(finding.code == "at_floor" for finding in best.findings)
    if stalled or (on_floor and objective.densities.cause_of_collapse(dataset.sample)):
        return _no_maximum(objective, dataset, found, screen)
    if best.status not in USABLE:
        return best
    notes = findings.set_aside(found.set_aside, screen, found.maxima.log_likelihood[winner])
    if found.is_rare:
        notes.append(findings.rare(best.model, found.starts))
    behind = finished[winner] - finished if dataset.is_sampled else scores[winner] - scores
    close = np.flatnonzero((behind > _CLOSE_RIVAL[0]) & (behind < _CLOSE_RIVAL[1]))
    if len(close):
        notes.append(findings.rival(behind[close].min()))
    ordered = (_in_order(objective, dataset, values) for values in found.maxima.values[close])
    rivals = tuple(values for own, values in ordered if _same_roles(own, best))
    return replace(best, rivals=rivals).noting(*notes)


def _same_roles(objective: Objective, best: Solution) -> bool:
    """Whether values for one model's components also describe the other's."""
    ours, theirs = objective.model, best.model
    same_weights = np.array_equal(ours.mixing.held, theirs.mixing.held, equal_nan=True)
    return same_weights and ours.components == theirs.components


def _in_order(objective: Objective, dataset: Dataset, values: Array) -> tuple[Objective, Array]:
    model = objective.model
    values = with_angles_wrapped(model, values)
    order = component_order(model, values, dataset.sample)
    if order == sorted(order):
        return objective, values
    reordered = objective_for(model.reordered(order), dataset.sample)
    return reordered, reordered_values(model, values, order)


def _finish_in_order(objective: Objective, dataset: Dataset, values: Array) -> Solution:
    """Finishes with the components in their reported order, which the finish itself can change."""
    if dataset.is_sampled:
        near = objective.near(values)
        values = near.values(towards_all_rows(near, near.theta_of(values), dataset))
    elif steps := objective.em:  # it lands on a floor, which Newton's method only nears
        stepped = steps.step(values[None], dataset.blocks).values
        values = values if objective.densities.is_collapsed(stepped)[0] else stepped[0]
    steps, limits = objective.densities.exact_em, _EXACT_EM
    if steps is None and objective.size > MANY_PARAMETERS and not dataset.is_sampled:
        steps, limits = objective.em, _EM_FOR_MANY
    if steps:
        runs = em.run(steps, values[None], dataset.blocks, *limits)
        values = runs.values[0] if np.isfinite(runs.log_likelihood[0]) else values
    solution = None
    for _ in range(2):
        ordered, values = _in_order(objective, dataset, values)
        if solution and ordered is objective:
            break
        objective, near = ordered, ordered.near(values)
        solution = low_rank.solve(near, values, dataset)
        if solution is None:
            solution = estimate(near, near.theta_of(values)[None], dataset).solution(dataset)
        if solution.status not in USABLE:
            break
        values = solution.estimate.values
    assert solution
    return solution


def _screened(solution: Solution, screen: Screen) -> tuple[Array, Array]:
    """Each component's effective number of observations, and its flaw."""
    model, dataset = solution.model, solution.dataset
    if solution.status not in USABLE or not rows_needed(model).any():
        return np.full(model.count, np.inf), np.zeros(model.count, int)
    point, scale = solution.estimate, dataset.total / dataset.sample.weights.sum()
    sizes = point.objective.sizes(point.theta[None], dataset.sample)[:, : model.count]
    if dataset.is_sampled and (sizes < few_rows(model)).any():  # too few to count on a sample
        sizes = point.objective.sizes(point.theta[None], dataset.blocks)[:, : model.count] / scale
    if model.components != screen.model.components:  # unlike ones were put in another order
        screen = Screen(model, dataset.sample)
    flaws = screen.flaws(point.values[None], sizes, scale)
    return sizes[0] * scale, flaws[0]


def _small(solution: Solution, sizes: Array, flaws: Array) -> list[Finding]:
    doubtful = np.flatnonzero((sizes < few_rows(solution.model)) | (flaws > 0))
    return [findings.small(solution.model, int(k), sizes[k], flaws[k]) for k in doubtful]


def _no_maximum(objective: Objective, dataset: Dataset, found: Found, screen: Screen) -> Solution:
    if cause := objective.densities.cause_of_collapse(dataset.sample):
        return Solution(objective.model, dataset, NO_MAXIMUM, (cause,))
    finding = findings.no_sound_maximum(found.set_aside, screen, found.starts)
    return Solution(objective.model, dataset, NO_MAXIMUM, (finding,), Evidence(starts=found.starts))
