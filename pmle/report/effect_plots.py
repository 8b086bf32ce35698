"""Effect displays (Fox, 2003): the fit along each covariate, with its interval."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pmle.arrays import Array
from pmle.report.effects import MEAN, Curve, Effect, Effects
from pmle.report.style import (
    DATA,
    INK,
    MODEL,
    as_dates,
    colour,
    grid,
    grid_shape,
    heading,
    literal,
    side_by_side,
)

_MOST_MARKS = 300  # of a rug
_NOTE_LETTERS, _NOTE_LINES = 135, 4
_TICK_LETTERS = 90  # that fit side by side across a wide figure
_WIDEST_BAND = 2  # times the range of the curves, beyond which a band runs off the axes


def height(table: Effects) -> float:
    rows, _ = grid_shape(len(table.shown))
    return 3.8 if rows == 1 else 0.9 + 2.5 * rows


def _quantity_name(table: Effects, effect: Effect) -> str:
    model = next(iter(table.covariates.parts.values())).model
    observed = literal(model.columns[0], 22)
    if effect.quantity == MEAN:
        return f"mean of {observed}"
    if model.fitted_quantile and effect.quantity == model.univariate[0].family.location:
        if table.covariates.state.result.model.quantiles:
            return f"quantile of {observed}"
        return f"{model.fitted_quantile:g} quantile of {observed}"
    return literal(effect.quantity)


def _limit_height(axes: Axes, curves: list[Curve]) -> None:
    """A few very wide intervals, as of a level with no events, must not flatten the rest."""
    estimates, lower, upper = np.concatenate([curve.numbers for curve in curves], 1)
    low, high = np.nanmin(estimates), np.nanmax(estimates)
    reach = _WIDEST_BAND * max(high - low, np.nan_to_num(np.nanmedian(upper - lower)))
    bottom, top = axes.get_ylim()
    if 0 < reach < np.inf:
        axes.set_ylim(max(bottom, low - reach), min(top, high + reach))


def _label_levels(axes: Axes, table: Effects, name: str, points: Array) -> None:
    labels = [table.covariates.worded(name, level, 14) for level in points]
    _, across = grid_shape(len(table.shown))
    if len(labels) * (max(map(len, labels)) + 1) > _TICK_LETTERS / across:
        axes.set_xticks(range(len(points)), labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(range(len(points)), labels)
    axes.set_xlim(-0.5, len(points) - 0.5)
    if (count := table.covariates.frame[name].nunique()) > len(points):
        axes.set_xlabel(f"{literal(name, 18)}: the {len(points)} commonest of {count}")


def _label_numbers(axes: Axes, table: Effects, name: str, points: Array) -> None:
    seen = table.covariates.seen(name)
    marks = seen[:: math.ceil(len(seen) / _MOST_MARKS)]
    along_foot = axes.get_xaxis_transform()
    axes.plot(
        marks, np.full(len(marks), 0.015), "|", color=DATA, markersize=5, transform=along_foot
    )
    if table.covariates.is_date(name):
        as_dates(axes.xaxis)
    elif table.is_logarithmic(name):
        axes.set_xscale("log")
    else:
        axes.xaxis.set_major_locator(
            MaxNLocator(4, steps=[1, 2, 5], integer=not (points % 1).any())
        )


def _panel(axes: Axes, table: Effects, effect: Effect) -> None:
    name, curves = effect.covariate, table.curves(effect)
    axes.set(xlabel=literal(name, 34), ylabel=_quantity_name(table, effect))
    if not any(np.isfinite(curve.numbers[0]).any() for curve in curves):
        axes.text(0.5, 0.5, "the formula is undefined\nat the held values", ha="center", color=INK)
        axes.set(xticks=[], yticks=[])
        return
    points, groups = table.points(name), list(table.covariates.parts)
    lines = list(dict.fromkeys(curve.line for curve in curves))
    are_levels = table.covariates.is_factor(name) or len(points) <= 2
    for i, (group, line, (estimate, lower, upper)) in enumerate(curves):
        shade = colour(groups.index(group) if len(groups) > 1 else lines.index(line))
        shade = shade if len(curves) > 1 or len(groups) > 1 else MODEL
        if are_levels:
            at = np.arange(len(points)) + side_by_side(i, len(curves), 0.6)
            axes.vlines(at, lower, upper, color=shade)
            axes.plot(at, estimate, "o", color=shade, markersize=4, label=line)
        else:
            axes.fill_between(points, lower, upper, color=shade, alpha=0.18, linewidth=0)
            axes.plot(points, estimate, color=shade, label=line)
    _limit_height(axes, curves)
    if len(lines) > 1 and len(groups) == 1:
        partner = table.partner(effect)
        marks = axes.lines[: len(lines)]
        title = literal(partner, 20) if partner else "class"
        axes.legend(marks, lines, title=title, title_fontsize=8, labelspacing=0.2)
    if are_levels:
        _label_levels(axes, table, name, points)
    else:
        _label_numbers(axes, table, name, points)


def _held_in_words(table: Effects) -> str:
    """A column is left out if every panel moves it."""
    moved = [{own.covariate, table.partner(own)} for own in table.shown]
    held = {name: x for name, x in table.held.items() if not all(name in own for own in moved)}
    if not held:
        return ""
    values = (
        f"{literal(name, 24)} = {table.covariates.worded(name, x)}" for name, x in held.items()
    )
    rule = "Other covariates are held at their median or commonest level"
    lines = textwrap.wrap(f"{rule}: {'; '.join(values)}", _NOTE_LETTERS)
    return "\n".join(lines) if len(lines) <= _NOTE_LINES else rule


def effects(figure: FigureBase, table: Effects) -> None:
    covariates, result = table.covariates, table.covariates.state.result
    for effect, axes in zip(table.shown, grid(figure, len(table.shown))):
        _panel(axes, table, effect)
    if result.groups:
        marks = [Line2D([], [], color=colour(i)) for i in range(len(covariates.parts))]
        labels = [covariates.group_label(name) for name in covariates.parts]
        figure.legend(marks, labels, loc="outside right center")
    title = f"Effects{covariates.with_intervals}"
    if len(table.shown) < len(table.candidates):
        title += f"; the {len(table.shown)} clearest of {len(table.candidates):,}"
    if len(covariates.parts) < len(result.groups):
        title += f"; {len(covariates.parts)} of {len(result.groups):,} groups"
    heading(figure, title)
    if note := _held_in_words(table):
        figure.supxlabel(note, x=0.02, ha="left", fontsize=8, color=INK)
