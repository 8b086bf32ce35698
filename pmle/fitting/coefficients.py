"""What a formula's coefficients get beyond an interval: p-values, and ratios."""

import math
import sys
from dataclasses import replace

from pmle.model.regressions import regressions
from pmle.result.schema import Estimate, IntervalMethod, Ratio
from pmle.solve.solution import Solution
from pmle.uncertainty import wald
from pmle.uncertainty.terms import residual_df

_LARGEST_EXPONENT = math.log(sys.float_info.max)


def with_p_values_and_ratios(
    table: dict[str, Estimate], solution: Solution, method: IntervalMethod
) -> dict[str, Estimate]:
    table, entries = dict(table), solution.model.entries
    for regression in regressions(solution.model):
        compares = [
            column
            for term in regression.design.written_terms
            if term.is_comparison
            for column in term.columns
        ]
        # Wald intervals must agree with p. Beside a profile, p can allow for a small sample.
        residual = residual_df(solution, regression) if method.method == "profile" else None
        for position in regression.positions.ravel():
            own = table[entries[position].label]
            if own.se and own.estimate is not None and not solution.has_rows_at_edge:
                statistic = own.estimate / (own.adjusted_se or own.se)
                if residual:  # as in least squares, whose variance divides by n - p and not n
                    statistic *= math.sqrt(residual / solution.dataset.total)
                p_value = wald.p_value(statistic, residual or own.df)
                table[entries[position].label] = replace(own, p_value=p_value)
        for position in regression.positions[:, compares].ravel():
            label = entries[position].label
            own = table[label]
            if regression.ratio and (estimate := _exp(own.estimate)):
                ratio = Ratio(estimate, _exp(own.lower), _exp(own.upper))
                table[label] = replace(own, ratio=ratio, ratio_name=regression.ratio)
    return table


def _exp(exponent: float | None) -> float | None:
    return None if exponent is None or abs(exponent) > _LARGEST_EXPONENT else math.exp(exponent)
