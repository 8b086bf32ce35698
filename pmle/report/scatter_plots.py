"""Rows of several columns as points, coloured by class."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from pmle.arrays import Array
from pmle.report.class_plots import class_legend
from pmle.report.data_plots import histogram, scatter
from pmle.report.separation import discriminant
from pmle.report.style import DATA, INK, heading, literal
from pmle.report.view import View

_PAIRED_COLUMNS, MOST_PAIRED_COLUMNS = 5, 10  # by default, and when they are chosen
_CORRELATED_COLUMNS = 12
_ELLIPSE_RADIUS = 2.448  # holds 95% of a bivariate normal: √(-2 ln 0.05)
_TURN = np.linspace(0, 2 * np.pi, 100)


def _ellipses(axes: Axes, view: View, means: Array, covariances: Array) -> None:
    rings = np.linalg.cholesky(covariances) @ np.array([np.cos(_TURN), np.sin(_TURN)])
    for mean, ring, shade in zip(means, rings, view.colours):
        axes.plot(*(mean[:, None] + _ELLIPSE_RADIUS * ring), color=shade, linewidth=1.2)


def _row_colours(view: View) -> Array:
    from matplotlib.colors import to_rgba_array

    return to_rgba_array(view.colours)[view.memberships.argmax(0)]


def _pair(axes: Axes, view: View, across: int, up: int) -> None:
    """A row with either cell empty has no point."""
    y, mixture, both = view.typical.y[0], view.gaussians, [across, up]
    scatter(axes, y[across], y[up], _row_colours(view))
    _ellipses(axes, view, mixture.mu[:, both], mixture.cov[:, both][:, :, both])


def _two_columns(figure: FigureBase, view: View, across: int, up: int) -> None:
    cells = figure.add_gridspec(2, 2, width_ratios=(6, 1), height_ratios=(1, 4))
    axes = figure.add_subplot(cells[1, 0])
    _pair(axes, view, across, up)
    top = figure.add_subplot(cells[0, 0], sharex=axes)
    side = figure.add_subplot(cells[1, 1], sharey=axes)
    histogram(top, view, across)
    histogram(side, view, up, sideways=True)
    top.set_axis_off()
    side.set_axis_off()
    view.label(axes.xaxis, across)
    view.label(axes.yaxis, up)


def _extent(view: View, column: int) -> tuple[float, float]:
    """Limits for an axis that hold every point and ellipse."""
    mu, reach = view.gaussians.mu, _ELLIPSE_RADIUS * np.sqrt(view.gaussians.variances)
    shown = np.r_[view.typical.y[0, column], (mu - reach)[:, column], (mu + reach)[:, column]]
    low, high = np.nanmin(shown), np.nanmax(shown)
    return low - (high - low) / 25, high + (high - low) / 25


def _triangle(figure: FigureBase, view: View, columns: list[int]) -> None:
    size = len(columns)
    cells = figure.add_gridspec(size, size)
    for j, across in enumerate(columns):
        axes = top = figure.add_subplot(cells[j, j], yticks=[])
        histogram(top, view, across)
        top.spines["left"].set_visible(False)
        top.xaxis.set_major_locator(MaxNLocator(3))
        for i in range(j + 1, size):
            axes.tick_params(bottom=False, labelbottom=False)
            axes = figure.add_subplot(cells[i, j], sharex=top)
            _pair(axes, view, across, columns[i])
            axes.set_ylim(_extent(view, columns[i]))
            if j:
                axes.set_yticks([])
            else:
                axes.yaxis.set_major_locator(MaxNLocator(4))
                view.label(axes.yaxis, columns[i], 100 // size)
        top.set_xlim(_extent(view, across))
        view.label(axes.xaxis, across, 100 // size)


def pairs(figure: FigureBase, view: View) -> None:
    columns, which = view.shown_columns(_PAIRED_COLUMNS)
    if len(columns) == 2:
        _two_columns(figure, view, *columns)
        class_legend(figure, view)
    else:
        _triangle(figure, view, columns)
        class_legend(figure, view, in_corner=True)
    heading(figure, f"Classes, with 95% ellipses{which}{view.note(len(view.typical))}")


def _correlations(axes: Axes, view: View, points: Array) -> None:
    """Half of the columns are those that go most with the first direction."""
    correlations = np.nan_to_num(np.corrcoef(points, view.filled)[:2, 2:])
    first, second = np.argsort(-np.abs(correlations), 1, kind="stable").tolist()
    shown = list(dict.fromkeys(first[: _CORRELATED_COLUMNS // 2] + second))[:_CORRELATED_COLUMNS]
    shown.sort(key=first.index)
    for number, (shift, shade) in enumerate([(-0.19, INK), (0.19, DATA)]):
        places, own = np.arange(len(shown)) + shift, correlations[number, shown]
        axes.barh(places, own, 0.38, color=shade, label=f"direction {number + 1}")
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_yticks(range(len(shown)), [literal(view.model.columns[c], 22) for c in shown])
    axes.tick_params(left=False, labelsize=8)
    axes.spines["left"].set_visible(False)
    axes.set(xlim=(-1, 1), xticks=(-1, 0, 1), xlabel="correlation", ylim=(len(shown) - 0.4, -0.6))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)


def projection(figure: FigureBase, view: View) -> None:
    mixture, (axes, side) = view.gaussians, figure.subplots(1, 2, width_ratios=(4.5, 1))
    found = discriminant(mixture)
    points, means = found.of(view.filled), found.of(mixture.mu.T).T
    colours, whole = _row_colours(view), ~np.isnan(view.typical.y[0]).any(0)
    scatter(axes, points[0, whole], points[1, whole], colours[whole])
    covariances = found.directions @ mixture.cov @ found.directions.T
    _ellipses(axes, view, means, covariances)
    if not whole.all():
        x, y = points[:, ~whole]
        axes.scatter(x, y, s=12, facecolors="none", edgecolors=colours[~whole], linewidths=0.6)
        axes.set_title("Hollow points have empty cells, set to their expected values", fontsize=8)
    for number, (axis, share) in enumerate(zip((axes.xaxis, axes.yaxis), found.shares), 1):
        apart = f": {share:.0%} of the variance between classes" if share else ""
        axis.set_label_text(f"direction {number}{apart}")
    _correlations(side, view, points)
    tops = means + _ELLIPSE_RADIUS * covariances[:, 1] / np.sqrt(covariances[:, 1, 1:])
    for name, (x, y), shade in zip(view.class_names, tops, view.colours):
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": shade, "alpha": 0.85}
        axes.text(x, y, literal(name, 14), ha="center", va="center", fontsize=8, bbox=box)
    class_legend(figure, view)
    note = view.note(len(view.typical))
    heading(figure, f"The view that best separates the classes, with 95% ellipses{note}")
