"""Plots that show where a fit departs from its data."""

import numpy as np
from matplotlib.figure import FigureBase

from pmle.arrays import Array
from pmle.report.data_plots import scatter
from pmle.report.style import BAND, DATA, INK, MODEL, Z_95, as_dates, grid, heading, literal
from pmle.report.view import View
from pmle.uncertainty.resample import product_limit

QQ_COLUMNS = 6
_MOST_CENSORING_MARKS = 300


def _band(count: int) -> tuple[Array, Array, Array, Array]:
    """Some ranks, their plotting positions, and 95% limits of a uniform order statistic."""
    from scipy.special import betaincinv

    ranks = np.unique(
        np.r_[np.arange(1, 40), np.linspace(1, count, 200).round(), count - np.arange(40)]
    )
    ranks = ranks[(ranks >= 1) & (ranks <= count)]
    low, high = (betaincinv(ranks, count + 1 - ranks, level) for level in (0.025, 0.975))
    return ranks.astype(int) - 1, (ranks - 0.5) / count, low, high


def qq(figure: FigureBase, view: View) -> None:
    """In the data's units where all rows share one distribution, else as quantile residuals."""
    from scipy.special import ndtri

    columns, which = view.shown_columns(QQ_COLUMNS)
    has_band = not view.result.intervals.cluster  # its width is that of independent rows
    for column, axes in zip(columns, grid(figure, len(columns))):
        if not len(view.seen(column)):  # a sample of the rows may miss a column's few cells
            axes.set_axis_off()
            continue
        is_whole = not view.is_censored and len(view.seen(column)) == len(view.typical)
        as_residuals = view.varies_by_row or view.is_discrete(column) or not is_whole
        seen = view.residuals(column) if as_residuals else view.seen(column)
        ranks, *levels = _band(len(seen))
        quantile = ndtri if as_residuals else view.marginal(column).quantile
        expected, low, high = quantile(np.array(levels))
        if has_band:
            axes.fill_between(expected, low, high, color=BAND, linewidth=0)
        axes.plot(expected, expected, color=MODEL, linewidth=1)
        axes.plot(expected, np.sort(seen)[ranks], ".", color=INK, markersize=3.5)
        if as_residuals:
            of = f"{literal(view.model.columns[column], 26)}\n" if len(view.names) > 1 else ""
            axes.set(xlabel="normal quantile", ylabel=f"{of}quantile residual")
        else:
            axes.set_xlabel("fitted quantile")
            view.label(axes.yaxis, column, 26)
            if view.result.model.is_date(view.model.columns[column]):
                as_dates(axes.xaxis)
    title = f"Q-Q, with a 95% pointwise band{which}" if has_band else f"Q-Q{which}"
    if len(view.names) > 1:
        heading(figure, title)
    else:
        axes.set_title(title)


def cdf(figure: FigureBase, view: View) -> None:
    """With interval censoring, the data only bound the empirical distribution from both sides."""
    axes, total, (low, high) = figure.subplots(), view.weights.sum(), view.span()
    margin = 1 if view.model.is_discrete else (high - low) / 20
    at = np.linspace(low - margin, high + margin, 600)

    def share_below(y: Array) -> Array:
        order = np.argsort(y)
        reached = np.r_[0, view.weights[order].cumsum()]
        return reached[np.searchsorted(y[order], at, "right")] / total

    most = share_below(view.y)
    least = most if view.rows.upper is None else share_below(view.rows.upper[0])
    if view.result.has_sample_size and not view.result.intervals.cluster:
        slack = np.sqrt(np.log(2 / 0.05) / (2 * total))  # Dvoretzky, Kiefer and Wolfowitz
        band = np.maximum(least - slack, 0), np.minimum(most + slack, 1)
        axes.fill_between(at, *band, color=BAND, linewidth=0, label="95% band")
    axes.fill_between(at, least, most, facecolor=DATA, edgecolor=INK, linewidth=1, label="data")
    axes.plot(at, view.below(at), color=MODEL, linewidth=1.4, label="fit")
    axes.set(title="Distribution function", ylabel="share at or below")
    view.label(axes.xaxis, 0)
    axes.legend()


def survival(figure: FigureBase, view: View) -> None:
    axes, seen = figure.subplots(), view.rows.exact[0]
    times, outlasting = product_limit(view.y, seen, view.weights)
    start = 0.0 if times[0] >= 0 else times[0] - np.ptp(times) / 20
    at = np.linspace(start, times[-1], 300)
    axes.step(
        np.r_[start, times],
        np.r_[1, outlasting],
        where="post",
        color=INK,
        linewidth=1,
        label="Kaplan-Meier",
    )
    if len(censored := view.y[~seen]) <= _MOST_CENSORING_MARKS:
        axes.plot(
            censored, outlasting[np.searchsorted(times, censored)], "|", color=INK, label="censored"
        )
    axes.plot(at, 1 - view.below(at), color=MODEL, linewidth=1.6, label="fit")
    axes.set(title="Survival", ylabel="share beyond", ylim=(0, 1.02))
    view.label(axes.xaxis, 0)
    axes.legend()


def residuals(figure: FigureBase, view: View) -> None:
    axes, rows = figure.subplots(), view.typical
    fitted = view.fitted(rows).marginal(0)
    centre, name = fitted.moments()[0], "mean"
    if not np.isfinite(centre).all():
        centre, name = fitted.quantile(np.full((1, 1), 0.5)), "median"
    axes.axhspan(-Z_95, Z_95, color=BAND, linewidth=0)
    axes.axhline(0, color=MODEL, linewidth=1)
    scatter(axes, np.broadcast_to(centre[0], len(rows)), view.residuals(), INK)
    axes.set(
        title="Residuals: 95% should lie in the band",
        xlabel=f"fitted {name}",
        ylabel="quantile residual",
    )
    if view.result.model.is_date(view.model.columns[0]):
        as_dates(axes.xaxis)
