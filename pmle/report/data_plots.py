"""The fitted distribution drawn over the data."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from pmle.arrays import Array
from pmle.report.style import BAND, DATA, INK, MODEL, as_dates, colour, literal
from pmle.report.view import View, some_rows

_MOST_BARS = 60
_MOST_LEVELS = 20
_MOST_POINTS = 4000
_MOST_IN_LEGEND = 6  # components


def histogram(axes: Axes, view: View, column: int, sideways: bool = False) -> None:
    """Of the cells that were seen, under the fitted density and each class's part of it."""
    if not len(view.seen(column)):  # a sample of the rows may miss a column's few cells
        return
    low, high = view.span(column)
    seen = ~np.isnan(view.rows.y[0, column])
    y, weights = view.rows.y[0, column, seen], view.weights[seen]
    count = int(np.clip(2.5 * weights.sum() ** (1 / 3), 8, _MOST_BARS))
    steps = np.diff(np.unique(y))
    step = steps.min() if len(steps) else 1.0
    # Bins are whole multiples of the data's rounding, or some would hold more values than others.
    width = (high - low) / count
    if step > (high - low) / 1000:
        width = step * max(np.round(width / step), 1)
    edges = np.arange(low - min(step, width) / 2, high + width, width)
    heights = np.histogram(y, edges, weights=weights)[0] / weights.sum() / width
    way: Literal["horizontal", "vertical"] = "horizontal" if sideways else "vertical"
    axes.stairs(heights, edges, orientation=way, fill=True, color=DATA, alpha=0.6, label="data")
    at = np.linspace(edges[0], edges[-1], 500)

    def curve(density: Array, shade: str, label: str | None, width: float) -> None:
        points = (density, at) if sideways else (at, density)
        axes.plot(*points, color=shade, linewidth=width, label=label)

    parts = view.densities(column, at)
    curve(parts.sum(0), INK if len(parts) > 1 else MODEL, "fit", 1.6)
    if len(parts) > 1:
        for part, shade, label in zip(parts, view.colours, view.class_labels):
            curve(part, shade, label if len(parts) <= _MOST_IN_LEGEND else None, 1.2)
    top = 1.08 * max(heights.max(), min(np.nanmax(parts.sum(0)), 3 * heights.max()))
    (axes.set_xlim if sideways else axes.set_ylim)(0, top)


def density(figure: FigureBase, view: View) -> None:
    axes = figure.subplots()
    histogram(axes, view, 0)
    axes.set(title="Fitted density over the data", ylabel="density")
    view.label(axes.xaxis, 0)
    axes.legend()


def mass(figure: FigureBase, view: View) -> None:
    axes, (low, high) = figure.subplots(), view.span()
    width = np.ceil((high - low + 1) / _MOST_BARS)
    edges = np.arange(max(low - 1, 0) - 0.5, high + 2 * width, width)
    middles = (edges[1:] + edges[:-1]) / 2
    observed = np.histogram(view.y, edges, weights=view.weights)[0] / view.weights.sum()
    expected = np.diff(view.below(edges))
    axes.bar(middles, observed, 0.85 * width, color=DATA, alpha=0.6, label="data")
    axes.plot(middles, expected, "o-", color=MODEL, markersize=3.5, linewidth=1, label="fit")
    if view.model.classes > 1 and not view.varies_by_row:
        parts = view.densities(0, np.round(middles))
        for part, shade, label in zip(parts, view.colours, view.class_labels):
            axes.plot(middles, part * width, color=shade, linewidth=1.2, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(title="Fitted probabilities over the data", xlabel=view.names[0], ylabel="probability")
    axes.legend()


def levels(figure: FigureBase, view: View) -> None:
    """The commonest levels, as many as can be read."""
    axes, p = figure.subplots(), view.state.values
    shown = np.argsort(-p, kind="stable")[:_MOST_LEVELS]
    rows = list(view.result.parameters.values())
    lower, upper = np.array([(rows[i].lower, rows[i].upper) for i in shown], float).T
    axes.barh(range(len(shown)), p[shown], 0.7, color=DATA, alpha=0.6)
    axes.hlines(range(len(shown)), lower, upper, color=MODEL)
    axes.set_yticks(range(len(shown)), [literal(view.model.levels[i], 20) for i in shown])
    axes.invert_yaxis()
    which = f"The {len(shown)} commonest levels" if len(shown) < len(p) else "Levels"
    intervals = ", with intervals" if view.result.has_sample_size else ""
    axes.set(title=f"{which} of {view.names[0]}{intervals}", xlabel="probability")


def scatter(axes: Axes, x: Array, y: Array, colours: str | Array) -> None:
    many = len(x) > 1000
    axes.scatter(
        x, y, 3 if many else 9, colours, alpha=0.4 if many else 0.7, linewidths=0, zorder=2
    )


def lone_covariate(view: View) -> str | None:
    roles, frame = view.state.encoder.roles, view.state.observations.table.frame
    alone = len(roles.covariates) == 1 and not roles.known and not view.is_censored
    return roles.covariates[0] if alone and frame[roles.covariates[0]].dtype == float else None


def regression(figure: FigureBase, view: View) -> None:
    axes, table, name = figure.subplots(), view.state.observations.table, lone_covariate(view)
    frame = some_rows(view.state, _MOST_POINTS)
    x = np.linspace(frame[name].min(), frame[name].max(), 100)
    line = frame.iloc[np.zeros(len(x), int)].assign(**{str(name): x})
    fitted = view.fitted(view.state.encoder.rows(table.with_frame(line))).marginal(0)
    level = view.model.fitted_quantile or 0.5
    low, middle, high = np.broadcast_to(
        fitted.quantile(np.array([[0.05], [level], [0.95]])), (3, len(x))
    )
    if not view.model.fitted_quantile:  # a quantile regression says nothing of other quantiles
        axes.fill_between(x, low, high, color=BAND, linewidth=0, label="90% of observations")
    scatter(axes, frame[name].to_numpy(), frame[view.model.columns[0]].to_numpy(), INK)
    if view.model.classes > 1 or view.model.is_discrete:
        for k, part in enumerate(fitted.parts[: view.model.count]):
            mean = np.broadcast_to(part.family.moments(**part.values())[0][0], len(x))
            axes.plot(
                x,
                mean,
                color=colour(k),
                label=f"mean of {view.class_labels[k]}" if view.model.count > 1 else "mean",
            )
    else:
        axes.plot(x, middle, color=MODEL, label="median" if level == 0.5 else f"{level:g} quantile")
    axes.set(title="Fit along the covariate", xlabel=literal(name))
    view.label(axes.yaxis, 0)
    if view.result.model.is_date(str(name)):
        as_dates(axes.xaxis)
    axes.legend()
