"""The one entry to `solve`: finds a model's estimate, and checks the objective against PyMC."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.check import check_objective, checked_rows
from pmle.backend.objective import Objective, objective_for
from pmle.data.dataset import Dataset, whole
from pmle.data.rows import Rows, Totals
from pmle.errors import Finding, listed
from pmle.model import Model
from pmle.solve.estimate import estimate
from pmle.solve.mixture import resume_mixture, solve_mixture
from pmle.solve.search import STANDARD, THOROUGH, Effort
from pmle.solve.smooth import towards_all_rows
from pmle.solve.solution import Solution
from pmle.solve.starts import covering_every_row, one_family_start
from pmle.solve.window import with_window_explained
from pmle.status import NO_MAXIMUM, NOT_IDENTIFIED, USABLE


def solve(
    model: Model,
    dataset: Dataset,
    seed: int,
    effort: Effort | None = None,
    neighbours: Sequence[Solution] = (),
) -> Solution:
    """For a mixture, `effort` replaces the model's own, and `neighbours` give more starts."""
    objective = objective_for(model, dataset.sample)
    if finding := _dependent_terms(model) or _too_few_patterns(model):
        return checked(Solution(model, dataset, NOT_IDENTIFIED, (finding,)), objective)
    if finding := _support_without_width(objective):
        return checked(Solution(model, dataset, NO_MAXIMUM, (finding,)), objective)
    if _is_searched(objective):
        effort = effort or (THOROUGH if model.is_thorough else STANDARD)
        solution = solve_mixture(objective, dataset, seed, effort, neighbours)
        return checked(with_window_explained(solution), objective)
    reduced = sufficient(model, dataset)
    theta = towards_all_rows(objective, one_family_start(objective, reduced.sample), reduced)
    theta = covering_every_row(objective, theta, reduced)
    return checked(estimate(objective, theta[None], reduced).solution(dataset), objective)


def resume(model: Model, dataset: Dataset, values: Array) -> Solution:
    """The solution nearest to the given values, with no search."""
    objective = objective_for(model, dataset.sample)
    if _is_searched(objective):
        return checked(resume_mixture(objective, dataset, values), objective)
    found = estimate(objective, objective.theta_of(values)[None], dataset)
    return checked(found.solution(dataset), objective)


def _is_searched(objective: Objective) -> bool:
    """One component needs no search, but an M-step reaches its maximum at once."""
    return objective.model.classes > 1 or objective.em is not None


def checked(solution: Solution, objective: Objective) -> Solution:
    """A fit with no estimate is checked at an ordinary point of its `objective`."""
    if solution.status in USABLE:
        point = solution.estimate
        theta, values = point.theta, point.values
        objective = point.objective.at_values(values)
    else:
        theta, values = objective.centre, objective.exact_values(objective.centre[None])[0]
    rows = checked_rows(objective.model, solution.dataset.sample)
    gap = check_objective(objective, theta[None], values[None], rows)
    return replace(solution, evidence=replace(solution.evidence, pymc_gap=float(gap[0])))


def _dependent_terms(model: Model) -> Finding | None:
    formulas = [(p.name, p.formula) for p in model.parameters]
    for name, formula in (*formulas, (model.weight_name, model.mixing.formula)):
        if formula and (dependent := model.designs[formula].dependent):
            term, *others = dependent
            cause = f"is a linear combination of {listed(others)}" if others else "is always zero"
            message = (
                f"In the formula for {name}, the term {term} {cause} in these rows, so its "
                "coefficient cannot be estimated. Remove a term, or add rows that separate them."
            )
            return Finding("collinear_terms", message)
    return None


def _too_few_patterns(model: Model) -> Finding | None:
    """Categorical columns give one free share for each pattern of levels but the last."""
    if not model.parts or model.measured or model.mixing.labels or model.mixing.formula:
        return None
    patterns = math.prod(map(len, model.levels_by_column.values()))
    if model.free_count < patterns:
        return None
    message = (
        f"The columns have {patterns} patterns of levels, which can determine {patterns - 1} "
        f"parameters, and the model has {model.free_count}. Use fewer classes, or more columns."
    )
    return Finding("too_few_patterns", message)


def _support_without_width(objective: Objective) -> Finding | None:
    """Where both ends of a support are free, they can meet on a value that every row allows."""
    if len(objective.support_bounds) != 2:
        return None
    (_, greatest_lower), (least_upper, _) = objective.support_bounds.values()
    if greatest_lower < least_upper:
        return None
    message = (
        "The likelihood keeps rising as the width of the support runs to 0, because the values do "
        "not differ. Fix lower or upper, or add data."
    )
    return Finding("runs_away", message)


def _powers(centre: float, rows: Rows) -> Totals:
    deviation = rows.y[0, 0] - centre
    return rows.weights[0] @ deviation, rows.weights[0] @ (deviation * deviation)


def sufficient(model: Model, dataset: Dataset) -> Dataset:
    """Three rows with the data's mean and variance, where the likelihood depends on no more."""
    sample = dataset.sample
    is_plain = sample.upper is None and not (model.has_covariates or model.is_truncated)
    families = [component.family for component in model.univariate]
    if not (is_plain and len(families) == 1 and families[0].quadratic):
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
