"""Everything that gets an interval: the model's parameters, then the derived quantities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.config import expression
from pmle.config.schema import Derived
from pmle.data.dataset import Dataset, whole
from pmle.data.rows import Rows
from pmle.errors import ConfigError, Finding, listed, suggest
from pmle.families.links import IDENTITY, LOG, LOGIT, POSITIVE, PROBABILITY, REAL
from pmle.model import Model
from pmle.model.parameters import Entry
from pmle.uncertainty.population import AVERAGED_ROWS, Population, representatives

_NUDGE, _ROUNDING = 0.1, 1e-14  # relative: a move of a value, and a change that is none
# Outside this range, a weight keeps too few digits for the differences that an interval takes.
_RESOLVED = (1e-100, 1 - 1e-7)
_FEW_ROWS = 50  # over which thousands of draws can be averaged in about a second

Find = Callable[[Population], Array]


class Intervals(NamedTuple):
    """One number for each quantity; NaN where there is none."""

    se: Array
    lower: Array
    upper: Array


class _Derived(NamedTuple):
    """A property of the fitted distribution, such as its mean."""

    entry: Entry
    column: int
    find: Find


class _Named(NamedTuple):
    """One of the config's expressions."""

    entry: Entry
    expression: expression.Expression
    inputs: list[int]  # each label's position among the quantities
    unknown: list[str]  # the labels that this model does not have


@dataclass(frozen=True)
class Quantities:
    """With covariates, derived quantities describe the whole population of the fitted rows.

    At the estimate they are averaged over every row. How they change from there is taken from a
    few representative rows, since intervals ask for it thousands of times.
    """

    model: Model
    wanted: Derived
    dataset: Dataset
    estimate: Array | None = None  # with it, the model's implied entries are quantities too
    of_draws: bool = False  # for thousands of values, where speed counts and no slope is taken

    @cached_property
    def implied(self) -> Array:
        """The implied entries at the estimate. They are NaN where no float can stand for them."""
        model = self.model
        if self.estimate is None or not model.implied_entries:
            return np.empty(0)
        values = self.implied_at(self.estimate[None])[0]
        if model.mixes_shares and (model.flat_components(self.estimate) or not values.all()):
            return np.full(model.count, np.nan)
        return values

    def implied_at(self, values: Array) -> Array:
        """(batch, components)"""
        population = Population(self.model, values, self._rows)
        return np.concatenate([population.implied(k) for k in range(self.model.count)], 1)

    @cached_property
    def _derived(self) -> list[_Derived]:
        model, wanted = self.model, self.wanted
        positive = all(component.support.lower == 0 for component in model.components)
        scale = POSITIVE if positive else REAL
        derived: list[tuple[Entry, int, Find]] = []
        for k, value in enumerate(self.implied):
            if _RESOLVED[0] < value < _RESOLVED[1]:
                derived.append((model.implied_entries[k], 0, partial(Population.implied, k=k)))
        for column, name in enumerate(model.columns):
            of = (name,) if len(model.columns) > 1 else ()
            if wanted.mean:
                derived.append((Entry("mean", scale, index=of), column, Population.mean))
            if wanted.sd:
                derived.append((Entry("sd", POSITIVE, index=of), column, Population.sd))
            for level in dict.fromkeys(wanted.quantiles):
                entry = Entry(
                    "quantile", REAL if model.is_discrete else scale, index=(f"{level:.15g}", *of)
                )
                derived.append((entry, column, partial(self._quantile, level)))
            for y in dict.fromkeys(wanted.above):
                entry = Entry("above", PROBABILITY, index=(f"{y:.15g}", *of))
                derived.append((entry, column, partial(Population.above, y=y)))
            for y in dict.fromkeys(wanted.below):
                entry = Entry("below", PROBABILITY, index=(f"{y:.15g}", *of))
                derived.append((entry, column, partial(Population.below, y=y)))
        return [
            _Derived(self._held_if_so(entry, column, find), column, find)
            for entry, column, find in derived
        ]

    def _held_if_so(self, entry: Entry, column: int, find: Find) -> Entry:
        """A mean or sd that no free value moves is fixed, as a normal's sd is with its sigma."""
        is_free = np.array([own.fixed is None for own in self.model.entries])
        if entry.name not in ("mean", "sd") or self.estimate is None or is_free.all():
            return entry
        if not (np.isfinite(self.estimate).all() and self.estimate[is_free].all()):
            return entry
        moved = self.estimate * (1 - np.diag(is_free)[is_free] * _NUDGE)
        values = np.vstack([self.estimate, moved])
        found = find(Population(self.model, values, self._rows, column)).ravel()
        is_held = np.allclose(found, found[0], rtol=_ROUNDING, atol=0)
        return replace(entry, fixed=float(found[0])) if is_held else entry

    @cached_property
    def _named(self) -> list[_Named]:
        """Each may use the parameters, the other derived quantities and the expressions above."""
        entries, named = [*self.model.entries, *(own.entry for own in self._derived)], []
        for name, text in self.wanted.expressions.items():
            parsed = expression.parse(text)
            places = {expression.unspaced(e.label): place for place, e in enumerate(entries)}
            found = [places.get(expression.unspaced(label)) for label in parsed.labels]
            unknown = [label for label, place in zip(parsed.labels, found) if place is None]
            inputs = [place for place in found if place is not None]
            used = [entries[place] for place in inputs]
            entries.append(Entry(name, REAL) if unknown else _entry_of(name, parsed, used))
            named.append(_Named(entries[-1], parsed, inputs, unknown))
        return named

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        derived = (own.entry for own in self._derived)
        return (*self.model.entries, *derived, *(own.entry for own in self._named))

    @cached_property
    def stepwise(self) -> Array:
        """Quantiles of counts and comparisons move in steps, so they have no standard error."""
        steps = [False] * len(self.model.entries)
        steps += [self.model.is_discrete and own.entry.name == "quantile" for own in self._derived]
        for own in self._named:
            steps.append(own.expression.has_comparison or any(steps[i] for i in own.inputs))
        return np.array(steps)

    @cached_property
    def _rows(self) -> Rows:
        return representatives(self.dataset.sample)

    @cached_property
    def _shifts(self) -> Array:
        """On each derived quantity's link scale: from the representatives to all the rows."""
        model, shifts = self.model, np.zeros(len(self._derived))
        has_many = self.dataset.is_sampled or len(self.dataset.sample) > AVERAGED_ROWS
        if self.estimate is None or not (model.has_covariates and has_many):
            return shifts
        for number, (entry, column, find) in enumerate(self._derived):
            on_few = Population(model, self.estimate[None], self._rows, column)
            on_all = replace(on_few, rows=self.dataset.blocks)
            forward = entry.range.link.forward
            shifts[number] = (forward(find(on_all)) - forward(find(on_few))).item()
        return np.where(np.isfinite(shifts), shifts, 0.0)

    def _quantile(self, level: float, population: Population) -> Array:
        from pmle.uncertainty.average_quantile import average_quantile

        if self.of_draws and self.model.has_covariates and population.rows is self._rows:
            return average_quantile(population.fitted, self._rows.weights[0], level)
        return population.quantile(level)

    def count_quantile(self, position: int) -> tuple[float, Rows, float] | None:
        """If it is a count's quantile, averaged over many rows: its level, those, and its shift."""
        entry, number = self.entries[position], position - len(self.model.entries)
        if entry.name != "quantile" or number >= len(self._derived) or len(self._rows) <= _FEW_ROWS:
            return None
        if len(self.model.columns) > 1:
            return None
        return float(entry.index[0]), self._rows, self._shifts[number]

    def of(self, values: Array, only: int | None = None) -> Array:
        """(batch, quantities), or with `only`, (batch,) for the quantity at that position."""
        count, first_named = values.shape[1], values.shape[1] + len(self._derived)
        if only is not None and only < count:
            return values[:, only]
        if count == len(self.entries):
            return values
        needed = set(range(count, len(self.entries))) if only is None else {only}
        for position, own in reversed(list(enumerate(self._named, first_named))):
            needed.update(own.inputs if position in needed else ())
        table = np.column_stack([values, np.full((len(values), len(self.entries) - count), np.nan)])
        if len(values) and (derived := needed.intersection(range(count, first_named))):
            columns = range(len(self.model.columns))
            populations = [Population(self.model, values, self._rows, own) for own in columns]
            for position in derived:
                entry, column, find = self._derived[position - count]
                found, link = find(populations[column]), entry.range.link
                if shift := self._shifts[position - count]:
                    found = link.inverse(link.forward(found) + shift)
                table[:, position, None] = found
        for position, own in enumerate(self._named, first_named):
            if position in needed and not own.unknown:
                table[:, position] = own.expression.at([table[:, i] for i in own.inputs])
        return table if only is None else table[:, only]

    def absences(self, estimates: Array) -> list[Finding]:
        """Why some quantities have no estimate."""
        first_named, findings = len(self.entries) - len(self._named), []
        absent = [e.label for e, x in zip(self.entries[:first_named], estimates) if np.isnan(x)]
        if absent:
            message = (
                f"The fitted distribution has no {listed(absent)}. Ask for a quantile instead."
            )
            findings.append(Finding("no_mean", message))
        causes = [
            f"{own.entry.name} uses {listed(own.unknown)}, which this fit does not have"
            if own.unknown
            else f"{own.entry.name} is not a finite number at the estimate"
            for own, estimate in zip(self._named, estimates[first_named:])
            if np.isnan(estimate)
        ]
        if causes:
            message = (
                f"An expression has no value: {'; '.join(causes)}. Change it in "
                "uncertainty.derived.expressions."
            )
            findings.append(Finding("no_value", message))
        return findings

    def lost_in_refits(self, by_wald: Array, by_bootstrap: Array) -> list[Finding]:
        """From the standard errors of both methods."""
        is_lost = (by_wald > 0) & np.isnan(by_bootstrap)
        count = len(self.model.entries)
        if is_lost[:count].any() or not is_lost.any():
            return []
        labels = listed(entry.label for entry, lost in zip(self.entries, is_lost) if lost)
        message = (
            f"There is no interval for {labels}: in some resamples it is not a finite number. "
            "Try uncertainty.intervals: profile."
        )
        return [Finding("no_value", message)]


def _entry_of(name: str, parsed: expression.Expression, used: list[Entry]) -> Entry:
    """An expression's interval is on the log or logit scale if its form keeps it in that range."""
    held = [np.array(entry.fixed) for entry in used if entry.fixed is not None]
    if len(held) == len(used) and np.isfinite(value := parsed.at(held)):
        return Entry(name, REAL, fixed=float(value))
    lower, upper = parsed.bounds([(entry.range.lower, entry.range.upper) for entry in used])
    if (lower, upper) == (0, 1):
        return Entry(name, PROBABILITY)
    return Entry(name, POSITIVE if lower >= 0 else REAL, bounds=(lower, upper))


def check_labels(wanted: Derived, models: Sequence[Model], rows: Rows) -> None:
    """Refuses a name that is taken, and an expression that no candidate can give."""
    if wanted == Derived():
        return
    at = ("uncertainty", "derived")
    each = [Quantities(model, wanted, whole(rows)) for model in models]
    for own in each:
        parameters = {entry.name for entry in own.model.reported_entries}
        derived = {quantity.entry.name for quantity in own._derived}
        if name := min(parameters & derived, default=None):
            raise ConfigError(at, f"{name} is a parameter of this model already. Remove it here.")
        if name := min(wanted.expressions.keys() & (parameters | derived), default=None):
            problem = f"the fit reports {name} already. Give the expression another name."
            raise ConfigError((*at, "expressions", name), problem)
    for number, name in enumerate(wanted.expressions):
        # Which implied weights have an interval is known only after the fit.
        lacking = [
            [x for x in own._named[number].unknown if x not in _implied_labels(own.model)]
            for own in each
        ]
        if all(lacking):
            nearest = min(range(len(each)), key=lambda k: len(lacking[k]))
            label, later = lacking[nearest][0], len(wanted.expressions) - number
            known = [entry.label for entry in each[nearest].entries[:-later]]
            problem = f"the fit has no '{label}'. {suggest(label, known, 'labels')}"
            if label.partition("[")[0] in ("mean", "sd", "quantile", "above", "below"):
                problem += " To use a derived quantity, ask for it too."
            raise ConfigError((*at, "expressions", name), problem)


def _implied_labels(model: Model) -> list[str]:
    return [entry.label for entry in model.implied_entries]


@dataclass(frozen=True)
class Scales:
    """The link scale of each quantity, on which intervals are symmetric and stay in range."""

    entries: tuple[Entry, ...]

    @cached_property
    def _kinds(self) -> list[tuple[Array, Entry]]:
        links = np.array([entry.range.link.name for entry in self.entries])
        masks = (links == link.name for link in (IDENTITY, LOG, LOGIT))
        return [(mask, self.entries[int(mask.argmax())]) for mask in masks if mask.any()]

    def _each(self, array: Array, function: Callable[[Entry], Callable[[Array], Array]]) -> Array:
        result = np.empty_like(array)
        for mask, entry in self._kinds:
            result[..., mask] = function(entry)(array[..., mask])
        return result

    def forward(self, values: Array) -> Array:
        return self._each(values, lambda entry: entry.range.link.forward)

    def slope(self, values: Array) -> Array:
        return self._each(values, lambda entry: entry.range.slope)

    def inverse(self, linear: Array) -> Array:
        """Within the user's bounds."""
        bounds = np.array([entry.limits for entry in self.entries]).T
        return np.clip(self._each(linear, lambda entry: entry.range.link.inverse), *bounds)
