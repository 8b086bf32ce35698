"""A test for dropping each term of each formula, as R's drop1 makes them."""

import math
from dataclasses import replace

import numpy as np

from pmle.arrays import Array
from pmle.data.design import Term
from pmle.data.reduced import Reduction, without
from pmle.data.rows import Rows
from pmle.errors import Finding, listed
from pmle.families.links import POSITIVE
from pmle.model import Model
from pmle.model.regressions import Regression, regressions
from pmle.result.schema import IntervalMethod, TermTest
from pmle.solve.solution import Solution
from pmle.solve.solver import resume, solve
from pmle.status import USABLE
from pmle.uncertainty import auto
from pmle.uncertainty.assess import Assessment

LIKELIHOOD_RATIO, WALD = "likelihood_ratio", "wald"
_TIE = 1e-3  # a reduced fit may seem this much higher, from the solvers' tolerances
_SINGULAR = 1e-10  # the least eigenvalue of a correlation matrix that can be inverted
_LINEAR_MODELS = ("normal", "log_normal", "logit_normal")  # normal on some scale of the data


def term_tests(assessed: Assessment, seed: int) -> tuple[dict[str, TermTest], list[Finding]]:
    solution, tests = assessed.solution, {}
    is_ratio_valid = _trusts_likelihood(solution, assessed.method)
    covariance = assessed.tested_covariance
    for regression in regressions(solution.model):
        for term in regression.design.droppable_terms:
            test = _by_ratio(solution, regression, term, seed) if is_ratio_valid else None
            positions = regression.positions[:, term.columns].ravel()
            label = _label(solution.model, regression, term)
            tests[label] = test or _by_wald(assessed, covariance, positions)
    findings = []
    if is_ratio_valid and (instead := [name for name, own in tests.items() if own.test == WALD]):
        message = (
            f"There is no likelihood ratio for {listed(instead)}, since the model without the term "
            "has no coefficient left, or no maximum to compare with. Wald's test stands in, and "
            "needs a large sample."
        )
        findings.append(Finding("term_by_wald", message))
    if untested := [name for name, own in tests.items() if own.p_value is None]:
        cause = "their covariance is singular. Use fewer levels or terms, or more data"
        if assessed.clustered:
            cause = "too few clusters inform them. Use fewer levels, or more clusters"
        message = (
            f"There is no test of {listed(untested)}: the coefficients are on an edge, or {cause}."
        )
        findings.append(Finding("term_untested", message))
    return tests, findings


def _trusts_likelihood(solution: Solution, method: IntervalMethod) -> bool:
    """The ratio is chi-square only if the rows are independent and the family is right."""
    is_robust = method.method == "sandwich" or method.resample == "rows"
    return not (is_robust or method.clusters or auto.is_quantile_regression(solution))


def _label(model: Model, regression: Regression, term: Term) -> str:
    if regression.component is None:
        return f"{regression.name}[{term.name}]"
    return replace(model.entries[regression.positions[0, 0]], index=(term.name,)).label


def _by_wald(assessed: Assessment, covariance: Array, positions: Array) -> TermTest:
    from scipy.special import chdtrc, fdtrc

    errors = assessed.reference.adjusted_se if assessed.reference else assessed.intervals.se
    df, se = len(positions), errors[positions]
    correlation = covariance[np.ix_(positions, positions)] / np.outer(se, se)
    is_known = np.isfinite(correlation).all() and not assessed.solution.has_rows_at_edge
    if not is_known or np.linalg.eigvalsh(correlation)[0] < _SINGULAR:
        return TermTest(df, None, None, WALD)
    z = assessed.estimates[positions] / se
    statistic = float(z @ np.linalg.solve(correlation, z))
    if assessed.clustered is None:
        return TermTest(df, statistic, chdtrc(df, statistic), WALD)
    # Hotelling's T², as in Pustejovsky and Tipton (2018). For one coefficient it is the t test.
    wishart = assessed.clustered.df_of_entries(positions)
    residual = wishart - df + 1
    if not residual > 0:
        return TermTest(df, None, None, WALD)
    f = statistic * residual / (wishart * df)
    return TermTest(df, statistic, fdtrc(df, residual, f), WALD, residual)


def _by_ratio(full: Solution, regression: Regression, term: Term, seed: int) -> TermTest | None:
    """None if the reduced model has no maximum, or one that is higher than the full model's."""
    from scipy.special import chdtrc, fdtrc

    if len(term.columns) == len(regression.design.terms):  # no coefficient would be left
        return None
    reduced = _reduced_maximum(full, regression, term, seed)
    assert full.log_likelihood is not None
    if reduced is None or reduced > full.log_likelihood + _TIE:
        return None
    statistic = 2 * max(full.log_likelihood - reduced, 0.0)
    df = len(regression.positions) * len(term.columns)
    if not full.estimate.pinned.any() and (
        residual := residual_df(full.model, full.dataset.sample, full.dataset.total, regression)
    ):
        # In a normal linear model, the statistic is n log(1 + F df / residual).
        f = np.expm1(statistic / full.dataset.total) * residual / df
        return TermTest(df, statistic, fdtrc(df, residual, f), LIKELIHOOD_RATIO, residual)
    return TermTest(df, statistic, chdtrc(df, statistic), LIKELIHOOD_RATIO)


def residual_df(model: Model, rows: Rows, total: float, regression: Regression) -> float | None:
    """Where the F distribution is exact, or a small sample also has to estimate its spread."""
    residual = total - len(regression.design.terms)
    if model.is_mixture or residual <= 0:
        return None
    (component,) = model.univariate
    family = component.family
    others = [p for p in component.parameters if p.name != regression.name and p.is_free]
    spreads = [p for p in others if p.range is POSITIVE and not p.formula]
    if not spreads or regression.name == family.scale:
        return None
    is_complete = rows.upper is None and not model.is_truncated
    is_exact = family.name in _LINEAR_MODELS and is_complete
    return residual if is_exact or auto.is_small(model, total) else None


def _reduced_maximum(full: Solution, regression: Regression, term: Term, seed: int) -> float | None:
    """A component's term is dropped from that component, which a search would relabel."""
    reduction = without(regression.design, term)
    model = _reduced_model(full.model, regression, reduction)
    dataset, fits = reduction.dataset(full.dataset), []
    if model.is_mixture:
        fits.append(resume(model, dataset, _nearest_values(full, regression, term, reduction)))
    if not model.is_mixture or regression.component is None:
        fits.append(solve(model, dataset, seed))
    maxima = [fit.log_likelihood for fit in fits if fit.status in USABLE]
    return max((h for h in maxima if h is not None and math.isfinite(h)), default=None)


def _reduced_model(model: Model, regression: Regression, reduction: Reduction) -> Model:
    formula = reduction.design.formula
    model = replace(model, designs={**model.designs, formula: reduction.design})
    if regression.component is None:
        return replace(model, mixing=replace(model.mixing, formula=formula))
    components, own = list(model.components), model.univariate[regression.component]
    parameters = (
        replace(p, formula=formula) if p.name == regression.name else p for p in own.parameters
    )
    components[regression.component] = replace(own, parameters=tuple(parameters))
    return replace(model, components=tuple(components))


def _nearest_values(
    full: Solution, regression: Regression, term: Term, reduction: Reduction
) -> Array:
    """The reduced model's values whose predictor is nearest the estimate's, by least squares."""
    values = full.estimate.values.copy()
    whitened = np.linalg.solve(regression.design.basis, values[regression.positions].T)
    kept = np.delete(regression.positions, term.columns, 1)
    values[kept] = (reduction.design.basis @ reduction.axes.T @ whitened).T
    return np.delete(values, regression.positions[:, term.columns].ravel())
