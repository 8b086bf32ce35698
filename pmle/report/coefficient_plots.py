"""A regression's coefficients with their intervals, of one fit or of groups side by side."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from pmle.arrays import Array
from pmle.errors import listed
from pmle.report.coefficients import Coefficients
from pmle.report.style import (
    BAND,
    DATA,
    INK,
    MODEL,
    grid,
    grid_shape,
    heading,
    literal,
    side_by_side,
)
from pmle.result.numbers import brief, to_precision

_LARGEST_LOG = 30  # of a ratio that an axis shows
_MOST_NAMED_GROUPS = 15
# Within a power of ten, for ratios that span up to so many times.
_TICK_STEPS = {10: (1, 1.5, 2, 3, 5, 7), 500: (1, 2, 5), math.inf: (1,)}
_MOST_TICKS = 9
_ROW_INCHES, _FRAME_INCHES = 0.22, 0.65


def height(table: Coefficients) -> float:
    """In inches."""
    if table.are_panels:
        return 0.6 + 2.3 * grid_shape(len(table.shown))[0]
    row = _ROW_INCHES * (1 + len(table.series)) / 2
    legend = _ROW_INCHES if len(table.series) > 1 else 0
    return 0.5 + legend + row * len(table.shown) + _FRAME_INCHES * len(table.by_owner)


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
        at = rows + side_by_side(i, count, 0.7)
        axes.plot(numbers[positions, 0], at, "o", color=shade, markersize=4.5, label=name)
    left, right = axes.get_xlim()
    for i, (_, shade, numbers) in enumerate(table.series):
        at = rows + side_by_side(i, count, 0.7)
        _, lower, upper = numbers[positions].T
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
    count, title = len(table.candidates), "Coefficients"
    if count < len(table.slopes):
        title += ", other than of curves"
    title += table.covariates.with_intervals
    if len(table.shown) < count:
        title += f"; the {len(table.shown)} of {count:,} that are clearest"
    if unlike := table.covariates.with_unlike_levels():
        factors = literal(listed(unlike), 50)
        title += f"\nGroups differ in their levels of {factors}, so their baselines may differ"
    heading(figure, title)
