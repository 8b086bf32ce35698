"""A fit's numbers in the result's terms: the table of estimates, and the information criteria."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

from pmle.arrays import Array
from pmle.model.parameters import Entry
from pmle.result.schema import Estimate
from pmle.solve.solution import Solution
from pmle.status import SCREENED_OUT, USABLE
from pmle.uncertainty.clustered import Reference


class Criteria(TypedDict):
    """The fields that a result and a candidate share."""

    log_likelihood: float | None
    n_observations: float
    n_parameters: int
    aic: float | None
    bic: float | None


def estimates(entries: Sequence[Entry], columns: Iterable[Array] | None) -> dict[str, Estimate]:
    """`columns` are the estimates, errors and limits. Without them, only fixed values show."""
    rows: Iterable[tuple] = [()] * len(entries)
    if columns is not None:
        rows = zip(*(column.tolist() for column in columns))
    return {
        entry.label: Estimate(*row) if entry.fixed is None else Estimate(entry.fixed, fixed=True)
        for entry, row in zip(entries, rows)
    }


def with_sandwich_errors(
    table: Mapping[str, Estimate], entries: Sequence[Entry], errors: Array
) -> dict[str, Estimate]:
    """`errors` has one for each entry. They go only where the model gives an error too."""
    by_label = {entry.label: error for entry, error in zip(entries, errors.tolist())}
    return {
        label: own if own.se is None else replace(own, sandwich_se=by_label[label])
        for label, own in table.items()
    }


def with_reference(
    table: dict[str, Estimate], entries: Sequence[Entry], reference: Reference
) -> dict[str, Estimate]:
    pairs = zip((entry.label for entry in entries), *(column.tolist() for column in reference))
    return table | {
        label: replace(table[label], adjusted_se=adjusted_se, df=df)
        for label, adjusted_se, df in pairs
        if table[label].se is not None
    }


def criteria(
    status: str,
    log_likelihood: float | None,
    total: float,
    free: int,
    effective: float | None = None,
) -> Criteria:
    """With clusters, `effective` takes the place of `free` in the penalties. NaN gives none."""
    aic = bic = None
    counted = free if effective is None else effective
    if status in (*USABLE, SCREENED_OUT) and log_likelihood is not None and not math.isnan(counted):
        aic = -2 * log_likelihood + 2 * counted
        bic = -2 * log_likelihood + counted * math.log(total)
    return Criteria(
        log_likelihood=log_likelihood,
        n_observations=int(total) if float(total).is_integer() else total,
        n_parameters=free,
        aic=aic,
        bic=bic,
    )


def criteria_of(solution: Solution) -> Criteria:
    total, free = solution.dataset.total, solution.model.free_count
    return criteria(solution.status, solution.log_likelihood, total, free, solution.effective_count)


def bic_of(solution: Solution) -> float:
    """Infinite if it has none, so that it ranks last."""
    bic = criteria_of(solution)["bic"]
    return math.inf if bic is None else bic
