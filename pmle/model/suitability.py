"""Whether a model can have produced the data at all."""

from collections.abc import Iterator
from enum import IntEnum
from functools import partial

import numpy as np

from pmle.arrays import Array
from pmle.data.clean import refuse
from pmle.data.observations import Observations, refuse_empty_columns
from pmle.data.roles import Roles
from pmle.data.rows import Rows, Totals
from pmle.errors import PmleError
from pmle.families.family import ANY_NUMBER
from pmle.families.links import TRIALS
from pmle.model.components import Univariate
from pmle.model.model import Model

LARGEST = 1e60  # second derivatives take a scale to the fourth power


class Measure(IntEnum):
    """What a likelihood measures. Only likelihoods of one kind can be ranked."""

    DENSITY = 0
    MASS_AT_ZERO = 1
    MASS = 2


def measure(model: Model, rows: Rows | None) -> Measure:
    """A mass at zero only counts where `rows` has zeros, or is not known."""
    if model.is_discrete:
        return Measure.MASS
    has_atom = any(component.family.atom_at_zero for component in model.univariate)
    if has_atom and (rows is None or ((rows.y[:, 0] == 0) & rows.exact).any()):
        return Measure.MASS_AT_ZERO
    return Measure.DENSITY


def measures(model: Model, rows: Rows | None) -> list[Measure]:
    """By column."""
    if not model.parts:
        return [measure(model, rows)] * len(model.columns)
    found = [Measure.MASS] * len(model.columns)
    for own in model.measured:
        found[own.column] = measure(own.model, rows and own.rows(rows))
    return found


def check_sizes(observations: Observations) -> None:
    for name, y in zip(observations.roles.outcomes, observations.dataset.sample.y[0]):
        largest = np.abs(y[np.isfinite(y)]).max(initial=0)
        if largest and not 1 / LARGEST < largest < LARGEST:
            raise PmleError(
                f"{observations.table.source}, column '{name}': its largest value is "
                f"{largest:.3g}, and sizes from {1 / LARGEST:g} to {LARGEST:g} can be fitted. "
                "Change its units."
            )


def check_suits(model: Model, observations: Observations) -> None:
    """Raises for the first row that the model rules out."""
    if observations.dataset.sample.has_gaps:
        _check_gaps(model, observations)
    families = model.univariate or [own.model.univariate[0] for own in model.measured]
    if not families:
        return
    roles = observations.roles
    anything_goes = all(c.family.support is ANY_NUMBER for c in families)
    if anything_goes and not model.is_truncated and not any(p.column for p in model.parameters):
        return
    if not observations.dataset.blocks.sum(partial(_count_wrong, model, roles))[0]:
        return
    for table in observations.tables():
        for column, wrong, problem in _faults(model, roles, observations.encoder.rows(table)):
            refuse(table, column, wrong[0], problem)
    raise PmleError(f"{observations.table.source} changed while it was being read. Fit it again.")


def _check_gaps(model: Model, observations: Observations) -> None:
    """Each column must be seen and, where they are correlated, each pair of them together."""
    dataset, names = observations.dataset, model.columns
    if _seen_together(dataset.sample)[0].all():
        return
    refuse_empty_columns(observations.table, observations.roles)
    if not any(entry.name == "cov" and entry.fixed is None for entry in model.entries):
        return
    for a, b in np.argwhere(dataset.blocks.sum(_seen_together, len(names))[0] == 0):
        raise PmleError(
            f"{observations.table.source}: no row has values in both '{names[a]}' and "
            f"'{names[b]}', so their covariance cannot be estimated. Leave one of them out, or "
            "use covariance: diag."
        )


def _seen_together(rows: Rows) -> Totals:
    seen = (~np.isnan(rows.y[0])).astype(float)
    return (seen @ seen.T,)


def _count_wrong(model: Model, roles: Roles, rows: Rows) -> Totals:
    return (sum(int(wrong.any()) for _, wrong, _ in _faults(model, roles, rows)),)


def _faults(model: Model, roles: Roles, rows: Rows) -> Iterator[tuple[str, Array, str]]:
    if model.parts:
        for own in model.measured:
            is_seen = ~np.isnan(rows.y[:, own.column])
            alone = _faults(own.model.reordered([0]), Roles(own.model.columns), own.rows(rows))
            yield from ((name, wrong & is_seen, problem) for name, wrong, problem in alone)
        return
    for component in model.univariate:
        for p in component.parameters:
            if p.column:
                values = rows.known[p.column]
                valid = (values > p.range.lower) & (values < p.range.upper)
                if p.range is TRIALS:
                    valid = (values >= 0) & (values == np.floor(values))
                yield p.column, ~valid, f"cannot be {p.name}, which is {p.range.words}. Correct it."
    name, y = roles.observed[0], rows.y[:, 0]
    possible = np.logical_or.reduce([_possible(c, rows) for c in model.univariate])
    family = model.univariate[0].family
    trials = [p for p in model.parameters if p.range is TRIALS]
    words = family.support.words + (f" to {trials[0].name}" if trials else "")
    what = f"{family.name}, which gives {words}" if model.count == 1 else "any component"
    yield name, ~possible, f"cannot come from {what}. Correct the value or choose another family."
    if window := model.window(rows):
        lower, upper = window
        top = y if rows.upper is None else rows.upper
        inside = (y > lower if model.is_discrete else y >= lower) & (y <= upper)
        inside = np.where(rows.exact, inside, np.maximum(y, lower) < np.minimum(top, upper))
        yield name, ~inside, "lies outside model.truncated. Remove the row or widen the limits."


def _possible(component: Univariate, rows: Rows) -> Array:
    support, y = component.family.support, rows.y[:, 0]
    highest: Array | float = support.upper
    for p in component.parameters:
        if p.range is TRIALS:
            highest = rows.known[p.column] if p.column else p.fixed or 0.0
    exact = support.holds(y) & (y <= highest)
    if rows.upper is None:
        return exact
    if support.whole:
        some = np.maximum(np.floor(y) + 1, support.lower) <= np.minimum(rows.upper, highest)
    else:
        some = (y < highest) & (rows.upper > support.lower)
    return np.where(rows.exact, exact, some)
