"""What each class is like, column by column."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import PercentFormatter

from pmle.arrays import Array
from pmle.report.class_plots import class_legend
from pmle.report.style import BAND, DATA, heading, literal, side_by_side
from pmle.report.view import View

_MOST_LINES = 40  # unless the columns were chosen
_MOST_LEVELS = 8  # of one column: those whose chances differ most


class _Line(NamedTuple):
    """A column of numbers, or one level of a categorical column."""

    column: int
    label: str
    centres: Array  # by class
    spreads: Array


def _lines_of(view: View, column: int) -> list[_Line]:
    own, name = view.profiles[column], view.model.columns[column]
    if column in view.numeric:
        centres = (own.means - own.mean) / np.sqrt(own.variance)
        spreads = np.sqrt(own.variances / own.variance)
        return [_Line(column, literal(name), centres[:, 0], spreads[:, 0])]
    levels = view.levels[name]
    shown = sorted(np.lexsort((-own.mean, -own.between))[:_MOST_LEVELS].tolist())
    return [
        _Line(column, f"{literal(name, 24)}: {literal(levels[i], 20)}", own.means[:, i], 0 * own.w)
        for i in ([1] if len(levels) == 2 else shown)  # of two levels, the second says all
    ]


def _lines(view: View) -> list[_Line]:
    lines: list[_Line] = []
    for column in view.chosen or view.ranked(range(len(view.names))):
        lines += _lines_of(view, column)
        if len(lines) >= _MOST_LINES and not view.chosen:
            break
    return lines


def height(view: View) -> float:
    """In inches."""
    lines = _lines(view)
    panels = len({line.column in view.numeric for line in lines})
    return 0.8 + 0.6 * panels + len(lines) * min(0.1 + 0.05 * view.model.count, 0.5)


def _dots(axes: Axes, view: View, lines: list[_Line]) -> None:
    """Every other column is shaded."""
    columns, labels, centres, spreads = zip(*lines)
    places, count = np.arange(len(lines)), view.model.count
    shaded = np.cumsum(np.diff(columns, prepend=-1) != 0) % 2 == 1
    axes.barh(places[shaded], 1, 1, color=BAND, alpha=0.45, transform=axes.get_yaxis_transform())
    for k, (centre, spread) in enumerate(zip(np.transpose(centres), np.transpose(spreads))):
        at, shade = places + side_by_side(k, count, 0.75), view.colours[k]
        axes.hlines(at, centre - spread, centre + spread, color=shade, linewidth=1.2, alpha=0.7)
        axes.plot(centre, at, "o", color=shade, markersize=5 if count < 6 else 3.5)
    axes.set_yticks(places, labels)
    axes.set_ylim(len(lines) - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def profiles(figure: FigureBase, view: View) -> None:
    lines = _lines(view)
    numbers = [line for line in lines if line.column in view.numeric]
    levels = [line for line in lines if line.column not in view.numeric]
    sizes = [len(own) for own in (numbers, levels) if own]
    panels = figure.subplots(len(sizes), squeeze=False, height_ratios=sizes)[:, 0]
    if numbers:
        panels[0].axvline(0, color=DATA, linewidth=0.8)
        _dots(panels[0], view, numbers)
        panels[0].set_xlabel("class mean ± its standard deviation, with each column standardised")
    if levels:
        _dots(panels[-1], view, levels)
        panels[-1].set(xlabel="chance of the level within the class", xlim=(-0.02, 1.02))
        panels[-1].xaxis.set_major_formatter(PercentFormatter(1))
    shown, count = len({line.column for line in lines}), len(view.names)
    which = ""
    if shown < count and not view.chosen:
        which = f"; {shown} of {count} columns"
        if view.model.count > 1:
            which += ", those that differ most"
    class_legend(figure, view)
    heading(figure, f"Class profiles{which}")
