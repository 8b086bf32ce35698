"""The one entry to `solve`: picks the route for a model, and checks the answer against PyMC."""

from dataclasses import replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.backend.check import check_against_pymc, checked_rows
from pmle.backend.general import GeneralLikelihood
from pmle.data.dataset import Dataset, whole
from pmle.data.rows import Rows, Totals
from pmle.errors import Finding, listed
from pmle.model import GeneralSpec, Model
from pmle.solve.finish import finish, towards_all_rows, with_notes
from pmle.solve.general import single_family
from pmle.solve.mixture import resume_mixture, solve_mixture
from pmle.solve.solution import Solution
from pmle.status import NOT_IDENTIFIED, USABLE


def solve(model: Model, dataset: Dataset, seed: int) -> Solution:
    if isinstance(model, GeneralSpec) and (finding := _dependent_terms(model)):
        return Solution(model, dataset, NOT_IDENTIFIED, (finding,))
    if isinstance(model, GeneralSpec) and model.count == 1:
        objective = GeneralLikelihood(model, dataset.sample)
        reduced = sufficient(model, dataset)
        theta = towards_all_rows(objective, single_family(objective, reduced.sample), reduced)
        solution = finish(objective, theta, reduced)
        return checked(replace(solution, dataset=dataset))
    return checked(solve_mixture(model, dataset, seed))


def resume(model: Model, dataset: Dataset, values: Array) -> Solution:
    """The solution nearest to the given values, with no search."""
    if isinstance(model, GeneralSpec) and model.count == 1:
        objective = GeneralLikelihood(model, dataset.sample)
        return checked(finish(objective, objective.theta_of(values), dataset))
    return checked(resume_mixture(model, dataset, values))


def checked(solution: Solution) -> Solution:
    if solution.status not in USABLE:
        return solution
    point, rows = solution.estimate, checked_rows(solution.model, solution.dataset.sample)
    objective = point.objective
    if isinstance(objective, GeneralLikelihood) and point.pinned.any():
        objective = objective.at_values(point.values, point.theta)
    own = objective.pointwise(point.theta[None], rows)
    gap = check_against_pymc(solution.model, point.values[None], rows, own)
    return with_notes(solution, pymc_gap=float(gap[0]))


def _dependent_terms(model: GeneralSpec) -> Finding | None:
    for p in model.parameters:
        if p.formula and (dependent := model.designs[p.formula].dependent):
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


def sufficient(model: Model, dataset: Dataset) -> Dataset:
    """Three rows with the data's mean and variance, where the likelihood depends on no more."""
    sample = dataset.sample
    plain = (
        not (model.has_covariates or model.is_truncated or model.count > 1) and sample.upper is None
    )
    if not (isinstance(model, GeneralSpec) and plain and model.components[0].family.quadratic):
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
