"""The one entry to `solve`: picks the route for a model, and checks the answer against PyMC."""

from dataclasses import replace
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.data.dataset import Dataset, whole
from pmle.data.rows import Rows, Totals
from pmle.errors import Finding, listed
from pmle.model.check import check_against_pymc, checked_rows
from pmle.model.general import GeneralLikelihood
from pmle.solve.finish import finish, towards_all_rows, with_notes
from pmle.solve.general import single_family
from pmle.solve.mixture import resume_mixture, solve_mixture
from pmle.solve.solution import Solution
from pmle.spec import GeneralSpec, Spec
from pmle.status import NOT_IDENTIFIED, USABLE


def solve(spec: Spec, dataset: Dataset, seed: int) -> Solution:
    if isinstance(spec, GeneralSpec) and (finding := _dependent_terms(spec)):
        return Solution(spec, dataset, NOT_IDENTIFIED, (finding,))
    if isinstance(spec, GeneralSpec) and spec.count == 1:
        likelihood = GeneralLikelihood(spec, dataset.sample)
        reduced = sufficient(spec, dataset)
        theta = towards_all_rows(likelihood, single_family(likelihood, reduced.sample), reduced)
        solution = finish(likelihood, theta, reduced)
        return checked(replace(solution, dataset=dataset))
    return checked(solve_mixture(spec, dataset, seed))


def resume(spec: Spec, dataset: Dataset, values: Array) -> Solution:
    """The solution nearest to the given values, with no search."""
    if isinstance(spec, GeneralSpec) and spec.count == 1:
        likelihood = GeneralLikelihood(spec, dataset.sample)
        return checked(finish(likelihood, likelihood.theta_of(values), dataset))
    return checked(resume_mixture(spec, dataset, values))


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
