"""What a formula's coefficients get beyond an interval: p-values, and ratios."""

import math
import sys
from dataclasses import replace

from pmle.model import Model
from pmle.model.regressions import Regression, regressions
from pmle.result.schema import Estimate, IntervalMethod, Ratio
from pmle.solve.solution import Solution
from pmle.uncertainty import wald
from pmle.uncertainty.terms import residual_df

_LARGEST_EXPONENT = math.log(sys.float_info.max)


def with_p_values_and_ratios(
    table: dict[str, Estimate], solution: Solution, method: IntervalMethod
) -> dict[str, Estimate]:
    model, dataset = solution.model, solution.dataset
    for regression in regressions(model):
        # Wald intervals must agree with p. Beside a profile, p can allow for a small sample.
        residual = None
        if method.method == "profile" and not solution.estimate.pinned.any():
            residual = residual_df(model, dataset.sample, dataset.total, regression)
        if not solution.has_rows_at_edge:
            table = with_p_values(table, model, regression, dataset.total, residual)
        table = with_ratios(table, model, regression)
    return table


def with_p_values(
    table: dict[str, Estimate],
    model: Model,
    regression: Regression,
    total: float,
    residual: float | None,
) -> dict[str, Estimate]:
    """With `residual` degrees of freedom, they are those of Student's t."""
    table = dict(table)
    for position in regression.positions.ravel().tolist():
        label = model.entries[position].label
        own = table[label]
        if own.se and own.estimate is not None:
            statistic = own.estimate / (own.adjusted_se or own.se)
            if residual:  # as in least squares, whose variance divides by n - p and not n
                statistic *= math.sqrt(residual / total)
            table[label] = replace(own, p_value=wald.p_value(statistic, residual or own.df))
    return table


def with_ratios(
    table: dict[str, Estimate], model: Model, regression: Regression
) -> dict[str, Estimate]:
    if not regression.ratio:
        return table
    table, terms = dict(table), regression.design.written_terms
    compares = [column for term in terms if term.is_comparison for column in term.columns]
    for position in regression.positions[:, compares].ravel().tolist():
        label = model.entries[position].label
        own = table[label]
        if estimate := _exp(own.estimate):
            ratio = Ratio(estimate, _exp(own.lower), _exp(own.upper))
            table[label] = replace(own, ratio=ratio, ratio_name=regression.ratio)
    return table


def _exp(exponent: float | None) -> float | None:
    return None if exponent is None or abs(exponent) > _LARGEST_EXPONENT else math.exp(exponent)
