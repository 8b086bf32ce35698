"""What a mixture's classes are like, and how sure each row's class is."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from pmle.arrays import Array
from pmle.report.separation import overall
from pmle.report.style import BAND, DATA, INK, heading, literal
from pmle.report.view import View

PROFILED_COLUMNS = 30
_LEGEND_LETTERS = 115  # that fit across a wide figure
_SURE = 0.8  # a row whose likeliest class has less is counted as in doubt


def class_legend(figure: FigureBase, view: View, in_corner: bool = False) -> None:
    """Each class with its part of the rows; by default below the figure."""
    if len(view.class_names) == 1:
        return
    labels = [f"{name} ({share:.0%})" for name, share in zip(view.class_labels, view.shares)]
    marks = [Line2D([], [], color=shade, marker="o", linewidth=0) for shade in view.colours]
    across = 1 + len(labels) // 13 if in_corner else _LEGEND_LETTERS // (max(map(len, labels)) + 5)
    figure.legend(
        marks,
        labels,
        loc="upper right" if in_corner else "outside lower center",
        bbox_to_anchor=(0.98, 0.95) if in_corner else None,
        ncols=math.ceil(len(labels) / math.ceil(len(labels) / across)),
        handletextpad=0,
        columnspacing=1,
    )


def profile_height(view: View) -> float:
    """In inches."""
    lines = len(view.shown_columns(PROFILED_COLUMNS)[0])
    return 1.3 + lines * min(0.12 + 0.06 * view.model.count, 0.55)


def _dots(axes: Axes, view: View, labels: list[str], centres: Array, reach: Array) -> None:
    """A line of the chart for each label, with a dot for each class: (classes, labels)."""
    places, count = np.arange(len(labels)), len(centres)
    axes.barh(places[::2], 1, 1, color=BAND, alpha=0.45, transform=axes.get_yaxis_transform())
    for k, (centre, own, shade) in enumerate(zip(centres, reach, view.colours)):
        at = places + 0.75 * ((k + 0.5) / count - 0.5)
        axes.hlines(at, centre - own, centre + own, color=shade, linewidth=1.2, alpha=0.7)
        axes.plot(centre, at, "o", color=shade, markersize=5 if count < 6 else 3.5)
    axes.set_yticks(places, labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def profiles(figure: FigureBase, view: View) -> None:
    axes, (columns, which) = figure.subplots(), view.shown_columns(PROFILED_COLUMNS)
    if not view.chosen:
        columns.sort(key=view.ranking.index)
    w, means, variances = view.class_moments
    mean, variance = overall(w, means, variances)
    centres, reach = (means - mean) / np.sqrt(variance), np.sqrt(variances / variance)
    axes.axvline(0, color=DATA, linewidth=0.8)
    _dots(axes, view, [view.names[c] for c in columns], centres[:, columns], reach[:, columns])
    axes.set_xlabel("class mean ± its standard deviation, with each column standardised")
    class_legend(figure, view)
    heading(figure, f"Class profiles{which}")


def uncertainty(figure: FigureBase, view: View) -> None:
    """Each row is a thin bar of its probabilities, so a rival class shows in its own colour."""
    axes, memberships = figure.subplots(), view.memberships
    assigned, largest = memberships.argmax(0), memberships.max(0)
    order, count = np.lexsort((-largest, assigned)), len(assigned)
    edges, own = np.arange(count + 1), np.arange(len(memberships))[:, None] == assigned
    rivals = np.where(own, 0, memberships)
    bottoms = np.where(own, 0, largest + rivals.cumsum(0) - rivals)
    middles, names = [], []
    for k, shade in enumerate(view.colours):
        bottom, top = bottoms[k, order], (bottoms[k] + memberships[k])[order]
        bottom, top = np.r_[bottom, bottom[-1]], np.r_[top, top[-1]]
        axes.fill_between(edges, bottom, top, step="post", color=shade, linewidth=0)
        start, size = int((assigned < k).sum()), own[k].sum()
        axes.axvline(start, color="white", linewidth=0.8)
        if size:
            middles.append(start + size / 2)
            names.append(literal(view.class_names[k], 12))
    is_crowded = np.diff(middles).min(initial=count) / count < max(map(len, names)) / 50
    axes.set_xticks(middles, names, rotation=90 * (is_crowded and max(map(len, names)) > 2))
    axes.axhline(_SURE, color=INK, linewidth=0.8, linestyle="--")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    doubtful = (largest < _SURE).mean()
    axes.set(
        title=f"Uncertainty: {doubtful:.1%} of rows are under {_SURE:.0%} sure",
        xlabel="rows by class, the surest first",
        ylabel="probability of each class",
        xlim=(0, count),
        ylim=(0, 1),
    )
