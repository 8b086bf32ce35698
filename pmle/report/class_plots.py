"""How likely each class is: before a row is seen, and after."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from pmle.arrays import Array
from pmle.backend.weights import log_weights
from pmle.config import formula
from pmle.report.style import INK, as_dates, grid, heading, literal
from pmle.report.view import View, some_rows
from pmle.result.numbers import percent

_LEGEND_LETTERS = 115  # that fit across a wide figure
_MOST_COVARIATES, _MOST_LEVELS = 6, 10
_POINTS, _AVERAGED_ROWS = 50, 500
_SURE = 0.8  # a row whose own class has less is counted as in doubt


def class_legend(
    figure: FigureBase, view: View, in_corner: bool = False, is_narrow: bool = False
) -> None:
    """Each class with its part of the rows; by default below the figure."""
    if len(view.class_names) == 1:
        return
    labels = [f"{name} ({percent(share)})" for name, share in zip(view.class_labels, view.shares)]
    marks = [Line2D([], [], color=shade, marker="o", linewidth=0) for shade in view.colours]
    room = _LEGEND_LETTERS // 2 if is_narrow else _LEGEND_LETTERS
    across = 1 + len(labels) // 13 if in_corner else room // (max(map(len, labels)) + 5)
    figure.legend(
        marks,
        labels,
        loc="upper right" if in_corner else "outside lower center",
        bbox_to_anchor=(0.98, 0.95) if in_corner else None,
        ncols=math.ceil(len(labels) / math.ceil(len(labels) / across)),
        handletextpad=0,
        columnspacing=1,
    )


def weight_covariates(view: View) -> list[str]:
    text = view.model.mixing.formula
    return list(formula.inspect(text).columns)[:_MOST_COVARIATES] if text else []


def _average_weights(view: View, name: str, at: Array) -> Array:
    """(classes, points): the rows' mean weights, were this covariate set to each point."""
    table, encoder = view.state.observations.table, view.state.encoder
    frame = some_rows(view.state, _AVERAGED_ROWS)
    copies = frame.iloc[np.tile(np.arange(len(frame)), len(at))]
    column = pd.Series(np.repeat(at, len(frame)), copies.index, frame[name].dtype)
    rows = encoder.rows(table.with_frame(copies.assign(**{name: column.array})))
    by_row = np.exp(log_weights(view.model, view.state.values[None], rows))[0]
    return np.average(by_row.reshape(-1, len(at), len(frame)), 2, rows.weights[0, : len(frame)])


def weights(figure: FigureBase, view: View) -> None:
    names, frame = weight_covariates(view), view.state.observations.table.frame
    for name, axes in zip(names, grid(figure, len(names))):
        is_number, seen = frame[name].dtype == float, frame[name].drop_duplicates().sort_values()
        if is_number:  # values that were seen, since a formula may treat them as levels
            at = seen.to_numpy()[np.unique(np.linspace(0, len(seen) - 1, _POINTS).astype(int))]
        else:
            at = seen.to_numpy()[:_MOST_LEVELS]
        style = "o" if not is_number else "o-" if len(at) <= _MOST_LEVELS else "-"
        for own, shade in zip(_average_weights(view, name, at), view.colours):
            axes.plot(at if is_number else range(len(at)), own, style, color=shade)
        if not is_number:
            labels = [literal(level, 12) for level in at]
            turned = sum(map(len, labels)) > 25
            axes.set_xticks(range(len(at)), labels, rotation=45 * turned)
            axes.set_xlim(-0.5, len(at) - 0.5)
        elif view.result.model.is_date(name):
            as_dates(axes.xaxis)
        axes.set(xlabel=literal(name), ylim=(-0.02, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    class_legend(figure, view, is_narrow=len(names) == 1)
    averaged = ", averaged over the other covariates" if len(names) > 1 else ""
    heading(figure, f"Class weights{averaged}")


def uncertainty(figure: FigureBase, view: View) -> None:
    """Each row is a thin bar of its probabilities, so a rival class shows in its own colour."""
    axes, memberships = figure.subplots(), view.unaided_memberships
    assigned = view.memberships.argmax(0)
    own_chance = np.take_along_axis(memberships, assigned[None], 0)[0]
    order, count = np.lexsort((-own_chance, assigned)), len(assigned)
    edges, own = np.arange(count + 1), np.arange(len(memberships))[:, None] == assigned
    rivals = np.where(own, 0, memberships)
    bottoms = np.where(own, 0, own_chance + rivals.cumsum(0) - rivals)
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
    doubtful = (own_chance < _SURE).mean()
    hidden = "; labels hidden" if view.model.mixing.labels else ""
    axes.set(
        title=f"Uncertainty: {percent(doubtful)} of rows are under {_SURE:.0%} sure",
        xlabel=f"rows by class, the surest first{hidden}",
        ylabel="probability of each class",
        xlim=(0, count),
        ylim=(0, 1),
    )
