"""Which effects a regression has, and their values: one covariate moves, and the rest are held."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.backend.weights import log_weights
from pmle.config import formula
from pmle.data.rows import Rows
from pmle.errors import PmleError
from pmle.families.links import LOGIT, TRIALS
from pmle.fitting.state import FitState
from pmle.io.table import Table
from pmle.model.mixing import WEIGHT
from pmle.model.regressions import regressions
from pmle.postestimation.limits import FromEstimate
from pmle.report.covariates import Covariates, is_in
from pmle.report.style import literal

MEAN = "mean"
_LIKE_THE_MEAN = "mu"  # its effects would repeat those on the mean
_MOST_PANELS, _MOST_CHOSEN_PANELS = 9, 60
_POINTS = 60  # along a curve
_FEW_VALUES = 12  # a covariate with no more is shown at those alone
_MOST_LEVELS, _MOST_LEVELS_ALONE = 15, 50
_MOST_LINES = 5  # levels of a covariate that another interacts with
_LINE_QUANTILES = (0.1, 0.5, 0.9)  # if it is a number
_SKEWED = 20  # a positive covariate whose largest value is this many medians gets a log axis
_PROBED_ROWS = 20  # enough to see whether the mean moves with a parameter


class Effect(NamedTuple):
    covariate: str
    quantity: str  # the mean, or a parameter


class Curve(NamedTuple):
    group: str
    line: str  # a class, or the value of an interacting covariate
    numbers: Array  # (3, points): the estimate and its limits; NaN where there is none


@dataclass
class Effects:
    covariates: Covariates

    @cached_property
    def candidates(self) -> list[Effect]:
        """The means come first."""
        parts = self.covariates.parts.values()
        every = dict.fromkeys(effect for part in parts for effect in self._of_part(part))
        chosen = self.covariates.chosen or self.covariates.names
        wanted = [effect for effect in every if effect.covariate in chosen]
        return sorted(wanted, key=lambda own: (own.quantity != MEAN, chosen.index(own.covariate)))

    def _of_part(self, state: FitState) -> Iterator[Effect]:
        every = regressions(state.model)
        for own in every:
            columns = formula.inspect(own.design.formula).columns
            for quantity in _quantities(state, own.name, is_alone=len(every) == 1):
                yield from (Effect(column, quantity) for column in columns)

    @cached_property
    def shown(self) -> list[Effect]:
        """If there are too many, those of the covariates with the clearest coefficients."""
        most = _MOST_CHOSEN_PANELS if self.covariates.chosen else _MOST_PANELS
        if len(self.candidates) <= most:
            return self.candidates
        clearest = dict.fromkeys(self.covariates.names, 0.0)
        for part in self.covariates.parts.values():
            for entry in part.model.entries:
                own = part.result.parameters[entry.label]
                if entry.index and own.estimate and own.se:
                    for name in (name for name in clearest if is_in(name, entry.index[0])):
                        clearest[name] = max(clearest[name], abs(own.estimate) / own.se)
        best = sorted(self.candidates, key=lambda effect: -clearest[effect.covariate])[:most]
        return [effect for effect in self.candidates if effect in best]

    @cached_property
    def held(self) -> dict[str, object]:
        """Every column that the fit is given, at its median or its commonest level."""
        roles, covariates = self.covariates.state.observations.roles, self.covariates
        return {
            name: covariates.commonest(name)[0]
            if covariates.is_factor(name)
            else covariates.quantiles(name, [0.5])[0]
            for name in (*roles.covariates, *roles.known)
        }

    def is_logarithmic(self, name: str) -> bool:
        if self.covariates.is_factor(name) or self.covariates.is_date(name):
            return False
        least, median, largest = self.covariates.quantiles(name, [0, 0.5, 1])
        return bool(least > 0 and largest > _SKEWED * median)

    def points(self, name: str) -> Array:
        seen = self.covariates.seen(name)
        if self.covariates.is_factor(name):
            most = _MOST_LEVELS_ALONE if len(self.shown) == 1 else _MOST_LEVELS
            return seen[np.isin(seen, self.covariates.commonest(name)[:most])]
        if len(seen) <= _FEW_VALUES:
            return seen
        spaced = np.geomspace if self.is_logarithmic(name) else np.linspace
        points = spaced(seen[0], seen[-1], _POINTS)
        return points if (seen % 1).any() else np.unique(points.round())

    def partner(self, effect: Effect) -> str | None:
        """The first covariate that this one interacts with, unless groups or classes are lines."""
        parts = list(self.covariates.parts.values())
        if self.covariates.state.result.groups or parts[0].model.is_mixture:
            return None
        name, entries = effect.covariate, parts[0].model.entries
        terms = (e.index[0] for e in entries if e.index and effect.quantity in (MEAN, e.name))
        crossed = [term for term in terms if ":" in term and is_in(name, term)]
        others = (other for other in self.covariates.names if other != name)
        return next((other for other in others if any(is_in(other, t) for t in crossed)), None)

    @cached_property
    def _sources(self) -> dict[str, FromEstimate]:
        return {group: FromEstimate(part) for group, part in self.covariates.parts.items()}

    def curves(self, effect: Effect) -> list[Curve]:
        """A group whose formula cannot be evaluated at the held values has none."""
        covariates, name, partner = self.covariates, effect.covariate, self.partner(effect)
        points, lines = self.points(name), {"": self.held}
        if partner:
            values = (
                np.sort(covariates.commonest(partner)[:_MOST_LINES])
                if covariates.is_factor(partner)
                else np.unique(covariates.quantiles(partner, _LINE_QUANTILES))
            )
            lines = {covariates.worded(partner, x): self.held | {partner: x} for x in values}
        grid = pd.concat(pd.DataFrame(held | {name: points}) for held in lines.values())
        grid = grid.astype(covariates.frame.dtypes[grid.columns]).reset_index(drop=True)
        found = []
        for group, source in self._sources.items():
            for label, numbers in _predicted(source, grid, effect).items():
                by_line = zip(lines, np.split(numbers, len(lines), 1))
                found += [Curve(group, line or literal(label, 24), own) for line, own in by_line]
        return found


def _quantities(state: FitState, name: str, is_alone: bool) -> list[str]:
    """What shows a parameter's formula best: the mean if that moves with it, or itself, or both."""
    model = state.model
    has_trials = any(p.range is TRIALS and p.column for p in model.parameters)
    if model.is_mixture or model.fitted_quantile or has_trials:
        return [name]
    rows, nudged = state.observations.dataset.sample.thinned(_PROBED_ROWS), state.values.copy()
    nudged[model.places[0, name]] *= 0.9
    before, after = (distribution(model, x[None], rows).marginal(0) for x in (state.values, nudged))
    mean, moved = before.moments()[0], after.moments()[0]
    if not np.isfinite(mean).all() or np.all(mean == moved):
        return [name]
    return [MEAN] if is_alone or name == _LIKE_THE_MEAN else [MEAN, name]


def _predicted(source: FromEstimate, grid: pd.DataFrame, effect: Effect) -> dict[str, Array]:
    """By class, (3, rows). A group is not extended beyond its own levels or range."""
    state, name = source.state, effect.covariate
    table = state.observations.table
    seen = table.frame[name]
    if not state.name:
        inside = np.ones(len(grid), bool)
    elif seen.dtype == float:
        inside = grid[name].between(seen.min(), seen.max()).to_numpy(copy=True)
    else:
        inside = grid[name].isin(seen.unique()).to_numpy(copy=True)
    try:
        inside[inside] = _is_defined(state, table.with_frame(grid[inside]))
        rows = state.encoder.rows(table.with_frame(grid[inside]))
    except PmleError:  # a group lacks a level that is held
        return {}
    if not inside.any():
        return {}
    found = {}
    for label, numbers in _by_class(source, rows, effect.quantity).items():
        found[label] = np.full((3, len(grid)), np.nan)
        found[label][:, inside] = numbers
    return found


def _is_defined(state: FitState, table: Table) -> Array:
    """A formula such as 1 / x may have no value between those that were seen."""
    terms = [term for design in state.encoder.designs.values() for term in design.raw(table)]
    return np.isfinite(terms).all(0)


def _by_class(source: FromEstimate, rows: Rows, quantity: str) -> dict[str, Array]:
    model = source.state.model
    if quantity == MEAN:
        return {"": source.mean(0, rows)}
    if quantity == WEIGHT and model.mixing.formula:
        return {name: _weight(source, rows, k) for k, name in enumerate(model.class_names)}
    return {
        model.class_names[k] if model.is_mixture else "": source.parameter(k, p, rows)
        for k, component in enumerate(model.univariate)
        for p in component.parameters
        if p.name == quantity
    }


def _weight(source: FromEstimate, rows: Rows, k: int) -> Array:
    def at(values: Array) -> Array:
        return np.exp(log_weights(source.state.model, values, rows)[:, k])

    return source.by_differences(at, at(source.values)[0], LOGIT, rows)
