"""Which coefficients a regression's plot shows, in what units, and their values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.data.design import BASIS_CALL
from pmle.fitting.state import FitState
from pmle.model.regressions import regressions
from pmle.report.covariates import Covariates, is_in, without_levels
from pmle.report.style import MODEL, POSTERIOR, colour, literal
from pmle.result.numbers import brief
from pmle.result.schema import Result

_MOST_ROWS, _MOST_CHOSEN_ROWS = 40, 120
_MOST_SIDE_BY_SIDE = 4  # groups; with more, each coefficient gets a panel
_MOST_PANELS = 12
_MOST_FORMULAS = 8
_USUAL_SPREAD = (0.1, 10)  # a covariate whose standard deviation is outside gets another unit


class Coefficient(NamedTuple):
    label: str
    owner: str  # its parameter, with any class
    term: str
    ratio: str  # what its exponential is called, if it is shown as that

    @property
    def scale(self) -> str:
        is_named = self.ratio.endswith(f" of {self.owner}")
        return self.ratio if is_named else f"{self.owner}: {self.ratio or 'coefficient'}"


class Series(NamedTuple):
    name: str
    colour: str
    numbers: Array  # (coefficients, 3): the estimate and its limits; NaN where there is none


@dataclass
class Coefficients:
    """Which coefficients are shown, and in what units."""

    covariates: Covariates

    @cached_property
    def slopes(self) -> list[Coefficient]:
        """Of the chosen covariates, or else all but the intercepts."""
        parts = self.covariates.parts.values()
        every = list(dict.fromkeys(own for part in parts for own in _coefficients(part)))
        if chosen := self.covariates.chosen:
            every = [own for own in every if any(is_in(name, own.term) for name in chosen)]
        return every

    @cached_property
    def candidates(self) -> list[Coefficient]:
        """A curve's coefficients mean little one by one, so they are shown only if alone."""
        return [own for own in self.slopes if not BASIS_CALL.search(own.term)] or self.slopes

    @property
    def are_panels(self) -> bool:
        return len(self.covariates.results) > _MOST_SIDE_BY_SIDE

    @cached_property
    def shown(self) -> list[Coefficient]:
        """If there are too many, those furthest from 0 for the width of their interval.

        Terms take turns, so that a factor of many levels does not crowd out the others.
        """
        most = _MOST_CHOSEN_ROWS if self.covariates.chosen else _MOST_ROWS
        most = _MOST_PANELS if self.are_panels else most
        owners = list(dict.fromkeys(own.owner for own in self.candidates))[:_MOST_FORMULAS]
        every = [own for own in self.candidates if own.owner in owners]
        numbers = np.array([_estimates(own, every) for own in self.covariates.results.values()])
        distances = np.nan_to_num(np.abs(numbers[..., 0]) / (numbers[..., 2] - numbers[..., 1]))
        furthest = np.argsort(-distances.mean(0), kind="stable")
        terms = pd.Series([own.owner + without_levels(own.term) for own in every]).iloc[furthest]
        turns = terms.groupby(terms).cumcount().sort_values(kind="stable")
        return [every[position] for position in sorted(turns.index[:most])]

    @cached_property
    def by_owner(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, own in enumerate(self.shown):
            found.setdefault(own.owner, []).append(position)
        return found

    @cached_property
    def units(self) -> Array:
        """For each coefficient, the power of ten of its term that it is shown for."""
        by_term: dict[str, float] = {}
        for name in self.covariates.names:
            spread = 0 if self.covariates.is_factor(name) else self.covariates.spread(name)
            if spread and not _USUAL_SPREAD[0] <= spread <= _USUAL_SPREAD[1]:
                unit = 10.0 ** math.floor(math.log10(spread))
                terms = (name, f"center({name})", f"center(`{name}`)")
                by_term |= dict.fromkeys(terms, unit) | {f"I({name} ** 2)": unit**2}
        factors = (own.term.split(":") for own in self.shown)
        return np.array([math.prod(by_term.get(factor, 1.0) for factor in own) for own in factors])

    def name(self, position: int, letters: int) -> str:
        term, unit = self.shown[position].term, self.units[position]
        per = "" if unit == 1 else f", per {brief(unit)}"
        if per and self.covariates.is_date(term):
            per += " days"
        if len(term) > letters:  # a level stands at the end
            term = f"{term[: letters // 2 - 1]}…{term[-letters // 2 :]}"
        return literal(term, letters + 1) + per

    @cached_property
    def series(self) -> list[Series]:
        whole, results = self.covariates.state.result, self.covariates.results
        if whole.groups:
            found = [
                Series(self.covariates.group_label(name), colour(i), _estimates(own, self.shown))
                for i, (name, own) in enumerate(results.items())
            ]
        else:
            found = [Series("MLE", MODEL, _estimates(whole, self.shown))]
        if whole.posterior and whole.posterior.trusted:
            marginals = (whole.posterior.parameters[own.label] for own in self.shown)
            numbers = np.array([(own.median, own.lower, own.upper) for own in marginals], float)
            found.append(Series("posterior median", POSTERIOR, numbers))
        return [own._replace(numbers=own.numbers * self.units[:, None]) for own in found]


def _coefficients(state: FitState) -> Iterator[Coefficient]:
    model = state.model
    for regression in regressions(model):
        for position in regression.positions.ravel():
            entry = model.entries[position]
            (term,), ratio = entry.index, regression.ratio or ""
            if ratio and (BASIS_CALL.search(term) or "Intercept" not in regression.design.terms):
                ratio = "exp(coefficient)"  # it may be a baseline, and compare nothing
            elif regression.component is None:
                ratio += f" against class {model.class_names[0]}"
            if term != "Intercept":
                yield Coefficient(entry.label, replace(entry, index=()).label, term, ratio)


def _estimates(result: Result, coefficients: Sequence[Coefficient]) -> Array:
    found = (result.parameters.get(own.label) for own in coefficients)
    rows = [(own.estimate, own.lower, own.upper) if own else (None,) * 3 for own in found]
    return np.array(rows, float).reshape(-1, 3)
