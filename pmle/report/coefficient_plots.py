"""A regression's coefficients with their intervals, of one fit or of groups side by side."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from pmle.arrays import Array
from pmle.data.design import BASIS_CALL
from pmle.errors import listed
from pmle.fitting.state import FitState
from pmle.model.regressions import regressions
from pmle.report.covariates import Covariates, is_in, without_levels
from pmle.report.style import BAND, DATA, INK, MODEL, POSTERIOR, colour, grid, heading, literal
from pmle.result.numbers import brief, to_precision
from pmle.result.schema import Result

_MOST_ROWS, _MOST_CHOSEN_ROWS = 40, 120
_MOST_SIDE_BY_SIDE = 4  # groups; with more, each coefficient gets a panel
_MOST_PANELS, _MOST_NAMED_GROUPS = 12, 15
_MOST_FORMULAS = 8
_USUAL_SPREAD = (0.1, 10)  # a covariate whose standard deviation is outside gets another unit
_LARGEST_LOG = 30  # of a ratio that an axis shows
_TICK_STEPS = {
    10: (1, 1.5, 2, 3, 5, 7),
    500: (1, 2, 5),
    math.inf: (1,),
}  # by the span of the ratios
_MOST_TICKS = 9
_ROW_INCHES, _FRAME_INCHES = 0.22, 0.65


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
        days = " days" * self.covariates.is_date(term)
        if len(term) > letters:  # a level stands at the end
            term = f"{term[: letters // 2 - 1]}…{term[-letters // 2 :]}"
        return literal(term, letters + 1) + f", per {brief(unit)}{days}" * bool(unit != 1)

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

    @property
    def height(self) -> float:
        if self.are_panels:
            return 0.6 + 2.3 * math.ceil(len(self.shown) / 3)
        row = _ROW_INCHES * (1 + len(self.series)) / 2
        legend = _ROW_INCHES * (len(self.series) > 1)
        return 0.5 + legend + row * len(self.shown) + _FRAME_INCHES * len(self.by_owner)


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


def _as_ratios(axis: Axis) -> None:
    """The axis holds logarithms, and its ticks say what they are logarithms of."""
    low, high = np.exp(np.clip(axis.get_view_interval(), -_LARGEST_LOG, _LARGEST_LOG))
    if high < 2.5 * low:
        ticks = MaxNLocator(5, steps=[1, 2, 5]).tick_values(low, high)
    else:
        steps = next(steps for span, steps in _TICK_STEPS.items() if high < span * low)
        ticks = LogLocator(subs=steps, numticks=_MOST_TICKS).tick_values(low, high)
    ticks = [tick for tick in ticks if low <= tick <= high]
    axis.set_ticks(np.log(ticks), [brief(tick, 6) for tick in ticks])
    axis.set_minor_locator(NullLocator())


def _in_words(numbers: Array, is_ratio: bool) -> str:
    numbers = np.exp(numbers) if is_ratio else numbers
    known = [float(number) if np.isfinite(number) else None for number in numbers]
    if known[0] is None:
        return ""
    nearest = np.abs(numbers[1:] - numbers[0]).min()
    if not np.isfinite(nearest):
        estimate, lower, upper = (brief(number) for number in known)
    else:
        estimate, lower, upper = to_precision(known, nearest)
    return estimate if known[1:] == [None, None] else f"{estimate} ({lower} to {upper})"


def _forest(axes: Axes, table: Coefficients, positions: list[int]) -> None:
    first, rows, count = table.shown[positions[0]], np.arange(len(positions)), len(table.series)
    axes.axvline(0, color=INK, linewidth=0.8)
    for i, (name, shade, numbers) in enumerate(table.series):
        axes.plot(numbers[positions].ravel(), rows.repeat(3), alpha=0)  # sets the range
        at = rows + 0.7 * (i - (count - 1) / 2) / count
        axes.plot(numbers[positions, 0], at, "o", color=shade, markersize=4.5, label=name)
    left, right = axes.get_xlim()
    for i, (_, shade, numbers) in enumerate(table.series):
        at, (_, lower, upper) = rows + 0.7 * (i - (count - 1) / 2) / count, numbers[positions].T
        is_open = np.isnan(lower) != np.isnan(upper)
        lower = np.where(is_open & np.isnan(lower), left, lower)
        axes.hlines(at, lower, np.where(is_open & np.isnan(upper), right, upper), color=shade)
    axes.barh(rows[::2], right - left, 1, left, color=BAND, alpha=0.4, zorder=0)
    axes.set_yticks(rows, [table.name(position, 44) for position in positions])
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel(literal(first.scale, 70))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    if first.ratio:
        _as_ratios(axes.xaxis)
    if count == 1:
        words = [_in_words(own, bool(first.ratio)) for own in table.series[0].numbers[positions]]
        margin = axes.secondary_yaxis("right")
        margin.set_ticks(rows, words)
        margin.tick_params(length=0)
        margin.spines["right"].set_visible(False)


def _along_groups(axes: Axes, table: Coefficients, position: int) -> None:
    """Quantiles lie along their own scale, as in Koenker (2005). Many groups are sorted."""
    own, levels = table.shown[position], table.covariates.quantile_levels
    numbers = np.array([series.numbers[position] for series in table.series])
    is_named = len(numbers) <= _MOST_NAMED_GROUPS
    axes.axhline(0, color=INK, linewidth=0.8)
    if levels:
        estimate, lower, upper = numbers[np.argsort(levels)].T
        axes.fill_between(sorted(levels), lower, upper, color=BAND, linewidth=0)
        axes.plot(sorted(levels), estimate, "o-", color=MODEL, markersize=3)
        axes.set_xlabel("quantile")
    else:
        estimate, lower, upper = (numbers if is_named else numbers[numbers[:, 0].argsort()]).T
        axes.vlines(range(len(numbers)), lower, upper, color=DATA, linewidth=0.5 + is_named)
        axes.plot(estimate, "o", color=MODEL, markersize=4 if is_named else 1.5)
        if is_named:
            names = [literal(name, 12) for name in table.covariates.results]
            axes.set_xticks(range(len(names)), names, rotation=90 * (len("".join(names)) > 20))
        else:
            axes.set_xlabel("groups, sorted")
    axes.set_title(table.name(position, 26), fontsize=9)
    axes.set_ylabel(literal(own.scale, 28))
    if own.ratio:
        _as_ratios(axes.yaxis)


def coefficients(figure: FigureBase, table: Coefficients) -> None:
    if table.are_panels:
        for position, axes in enumerate(grid(figure, len(table.shown))):
            _along_groups(axes, table, position)
    else:
        sizes = [len(positions) for positions in table.by_owner.values()]
        cells = figure.subplots(len(sizes), squeeze=False, height_ratios=sizes)[:, 0]
        for axes, positions in zip(cells, table.by_owner.values()):
            _forest(axes, table, positions)
        if len(table.series) > 1:
            marks = [Line2D([], [], color=own.colour, marker="o") for own in table.series]
            names = [own.name for own in table.series]
            figure.legend(marks, names, loc="outside lower center", ncols=len(names))
    result, count = table.covariates.state.result, len(table.candidates)
    intervals = f", with {100 * result.intervals.level:g}% intervals" * result.has_sample_size
    which = f"; the {len(table.shown)} of {count:,} that are clearest"
    curves = ", other than of curves" * (count < len(table.slopes))
    title = f"Coefficients{curves}{intervals}" + which * (len(table.shown) < count)
    if unlike := table.covariates.with_unlike_levels():
        factors = literal(listed(unlike), 50)
        title += f"\nGroups differ in their levels of {factors}, so their baselines may differ"
    heading(figure, title)
