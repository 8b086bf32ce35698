"""The fitted distribution against the data."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from pmle.arrays import Array
from pmle.data.rows import unweighted
from pmle.model.distribution import Multivariate
from pmle.report.style import BAND, DATA, INK, MODEL, colour, grid, literal
from pmle.report.view import View
from pmle.uncertainty.resample import product_limit

MOST_COLUMNS = 5
_MOST_BARS = 60


def _histogram(axes: Axes, view: View, column: int, with_legend: bool) -> None:
    low, high = view.span(column)
    y, weights = view.rows.y[0, column], view.weights
    count = int(np.clip(2.5 * weights.sum() ** (1 / 3), 8, _MOST_BARS))
    steps = np.diff(np.unique(y))
    step = steps.min() if len(steps) else 1.0
    # Bins are whole multiples of the rounding in the data, or some would hold more values than others.
    width = (
        step * max(np.round((high - low) / count / step), 1)
        if step > (high - low) / 1000
        else (high - low) / count
    )
    edges = np.arange(low - min(step, width) / 2, high + width, width)
    heights = np.histogram(y, edges, weights=weights)[0] / weights.sum() / width
    axes.stairs(heights, edges, fill=True, color=DATA, alpha=0.6, label="data")
    at = np.linspace(edges[0], edges[-1], 500)
    parts = np.exp(view.fitted().marginal(column).log_joint(unweighted(at[None, None])))[:, 0]
    for k, part in enumerate(parts) if len(parts) > 1 else ():
        axes.plot(
            at,
            part,
            color=colour(k),
            linewidth=1.2,
            label=f"component {k}" if len(parts) < 7 else None,
        )
    axes.plot(
        at,
        parts.sum(0),
        color=INK if len(parts) > 1 else MODEL,
        linewidth=1.6,
        label="fit",
        zorder=1.5,
    )
    axes.set_ylim(0, 1.08 * max(heights.max(), min(np.nanmax(parts.sum(0)), 3 * heights.max())))
    if with_legend:
        axes.legend()


def density(figure: FigureBase, view: View) -> None:
    axes = figure.subplots()
    _histogram(axes, view, 0, with_legend=True)
    axes.set(title="Fitted density over the data", xlabel=view.names[0], ylabel="density")


def _tallies(view: View) -> tuple[Array, Array, Array]:
    """Bin edges, and the observed and expected number of observations in each bin."""
    low, high = view.span()
    width = np.ceil((high - low + 1) / _MOST_BARS)
    edges = np.arange(max(low - 1, 0) - 0.5, high + 2 * width, width)
    observed = np.histogram(view.y, edges, weights=view.weights)[0] / view.weights.sum()
    return edges, observed * view.dataset.total, np.diff(view.below(edges)) * view.dataset.total


def mass(figure: FigureBase, view: View) -> None:
    axes, (edges, observed, expected) = figure.subplots(), _tallies(view)
    middles, width, total = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0], view.dataset.total
    axes.bar(middles, observed / total, 0.85 * width, color=DATA, alpha=0.6, label="data")
    axes.plot(
        middles, expected / total, "o-", color=MODEL, markersize=3.5, linewidth=1, label="fit"
    )
    if view.spec.count > 1 and not view.spec.has_covariates:
        parts = np.exp(view.fitted().log_joint(unweighted(np.round(middles)[None, None])))[:, 0]
        for k, part in enumerate(parts):
            axes.plot(middles, part * width, color=colour(k), linewidth=1.2, label=f"component {k}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(title="Fitted probabilities over the data", xlabel=view.names[0], ylabel="probability")
    axes.legend()


def rootogram(figure: FigureBase, view: View) -> None:
    axes, (edges, observed, expected) = figure.subplots(), _tallies(view)
    middles, top = (edges[1:] + edges[:-1]) / 2, np.sqrt(np.maximum(expected, 0))
    axes.use_sticky_edges = False
    axes.axhspan(-1, 1, color=BAND, alpha=0.7, linewidth=0)
    axes.bar(middles, -np.sqrt(observed), 0.85 * (edges[1] - edges[0]), top, color=DATA, alpha=0.8)
    axes.plot(middles, top, "o-", color=MODEL, markersize=3.5, linewidth=1)
    axes.axhline(0, color=INK, linewidth=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(
        title="Rootogram: bars should end in the band", xlabel=view.names[0], ylabel="√frequency"
    )


def _band(count: int) -> tuple[Array, Array, Array, Array]:
    """Some ranks, their plotting positions, and pointwise 95% limits of a uniform order statistic."""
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

    count = len(view.typical)
    ranks, *levels = _band(count)
    as_residuals = view.spec.has_covariates or view.is_censored or view.spec.is_discrete
    columns = range(min(len(view.names), MOST_COLUMNS + 1))
    for column, axes in zip(columns, grid(figure, len(columns))):
        if as_residuals:
            seen, (expected, low, high) = view.residuals(column), ndtri(levels)
            axes.set(xlabel="normal quantile", ylabel="quantile residual")
        else:
            seen = view.typical.y[0, column]
            expected, low, high = view.fitted().marginal(column).quantile(np.array(levels))
            axes.set(xlabel="fitted quantile", ylabel=view.names[column])
        axes.fill_between(expected, low, high, color=BAND, linewidth=0)
        axes.plot(expected, expected, color=MODEL, linewidth=1)
        axes.plot(expected, np.sort(seen)[ranks], ".", color=INK, markersize=3.5)
        if not column:
            axes.set_title(
                "Q-Q, with a 95% pointwise band" if len(columns) == 1 else "Q-Q, 95% band"
            )


def cdf(figure: FigureBase, view: View) -> None:
    """With interval censoring, the data only bound the empirical distribution from both sides."""
    axes, total, (low, high) = figure.subplots(), view.weights.sum(), view.span()
    margin = 1 if view.spec.is_discrete else (high - low) / 20
    at = np.linspace(low - margin, high + margin, 600)

    def share_below(y: Array) -> Array:
        order = np.argsort(y)
        return (
            np.r_[0, view.weights[order].cumsum()][np.searchsorted(y[order], at, "right")] / total
        )

    most = share_below(view.y)
    least = most if view.rows.upper is None else share_below(view.rows.upper[0])
    slack = np.sqrt(np.log(2 / 0.05) / (2 * total))  # Dvoretzky, Kiefer and Wolfowitz
    axes.fill_between(
        at,
        np.maximum(least - slack, 0),
        np.minimum(most + slack, 1),
        color=BAND,
        linewidth=0,
        label="95% band",
    )
    axes.fill_between(at, least, most, facecolor=DATA, edgecolor=INK, linewidth=1, label="data")
    axes.plot(at, view.below(at), color=MODEL, linewidth=1.4, label="fit")
    axes.set(title="Distribution function", xlabel=view.names[0], ylabel="share at or below")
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
    if len(censored := view.y[~seen]) <= 300:
        axes.plot(
            censored, outlasting[np.searchsorted(times, censored)], "|", color=INK, label="censored"
        )
    axes.plot(at, 1 - view.below(at), color=MODEL, linewidth=1.6, label="fit")
    axes.set(title="Survival", xlabel=view.names[0], ylabel="share beyond", ylim=(0, 1.02))
    axes.legend()


def residuals(figure: FigureBase, view: View) -> None:
    axes, rows = figure.subplots(), view.typical
    fitted = view.fitted(rows).marginal(0)
    centre, name = fitted.moments()[0], "mean"
    if not np.isfinite(centre).all():
        centre, name = fitted.quantile(np.full((1, 1), 0.5)), "median"
    axes.axhspan(-1.96, 1.96, color=BAND, linewidth=0)
    axes.axhline(0, color=MODEL, linewidth=1)
    _scatter(axes, np.broadcast_to(centre[0], len(rows)), view.residuals(), INK)
    axes.set(
        title="Residuals: 95% should lie in the band",
        xlabel=f"fitted {name}",
        ylabel="quantile residual",
    )


def _scatter(axes: Axes, x: Array, y: Array, colours: object) -> None:
    many = len(x) > 1000
    axes.scatter(
        x, y, 3 if many else 9, colours, alpha=0.4 if many else 0.7, linewidths=0, zorder=2
    )  # type: ignore[arg-type]


def lone_covariate(view: View) -> str | None:
    roles, frame = view.workings.encoder.roles, view.workings.observations.table.frame
    alone = len(roles.covariates) == 1 and not roles.known and not view.is_censored
    return (
        roles.covariates[0]
        if alone and frame[roles.covariates[0]].dtype == float and not roles.factors
        else None
    )


def regression(figure: FigureBase, view: View) -> None:
    axes, table, name = figure.subplots(), view.workings.observations.table, lone_covariate(view)
    frame = table.frame.iloc[:: len(table.frame) // 4000 + 1]
    x = np.linspace(frame[name].min(), frame[name].max(), 100)
    line = frame.iloc[np.zeros(len(x), int)].assign(**{str(name): x})
    fitted = view.fitted(view.workings.encoder.rows(table.with_frame(line))).marginal(0)
    low, middle, high = np.broadcast_to(
        fitted.quantile(np.array([[0.05], [0.5], [0.95]])), (3, len(x))
    )
    axes.fill_between(x, low, high, color=BAND, linewidth=0, label="90% of observations")
    _scatter(axes, frame[name].to_numpy(), frame[view.spec.columns[0]].to_numpy(), INK)
    if view.spec.count > 1 or view.spec.is_discrete:
        for k, part in enumerate(fitted.parts):
            mean = np.broadcast_to(part.family.moments(**part.values())[0][0], len(x))
            axes.plot(
                x,
                mean,
                color=colour(k),
                label=f"mean of component {k}" if view.spec.count > 1 else "mean",
            )
    else:
        axes.plot(x, middle, color=MODEL, label="median")
    axes.set(title="Fit along the covariate", xlabel=literal(name), ylabel=view.names[0])
    axes.legend()


def pairs(figure: FigureBase, view: View) -> None:
    fitted, rows, size = view.fitted(), view.typical, min(len(view.names), MOST_COLUMNS)
    assert isinstance(fitted, Multivariate)
    _, means, covariances = fitted.mixture.take(0)
    colours = [colour(k) for k in np.argmax(fitted.log_joint(rows), 0)[0]]
    cells = figure.subplots(size, size, sharex="col")
    for (i, j), axes in np.ndenumerate(cells):
        if j > i:
            axes.remove()
            continue
        if i == j:
            _histogram(axes, view, i, with_legend=False)
            axes.set_yticks([])
        else:
            _scatter(axes, rows.y[0, j], rows.y[0, i], colours)
            for k, (mean, cov) in enumerate(zip(means, covariances)):
                turn = np.linspace(0, 2 * np.pi, 100)
                ring = np.linalg.cholesky(cov[np.ix_([j, i], [j, i])]) @ [
                    np.cos(turn),
                    np.sin(turn),
                ]
                axes.plot(
                    *(mean[[j, i], None] + 2.448 * ring),
                    color=colour(k),
                    linewidth=1.2,
                    label=f"component {k}",
                )
            axes.tick_params(labelleft=not j)
        axes.set(
            xlabel=view.names[j] if i == size - 1 else "",
            ylabel=view.names[i] if i and not j else "",
        )
    more = f"; the first {size} columns" if len(view.names) > size else ""
    figure.legend(
        *cells[1, 0].get_legend_handles_labels(),
        loc="upper right",
        bbox_to_anchor=(0.98, 0.92),
        ncols=1 + len(means) // 11,
    )
    figure.suptitle(
        f"Components, with 95% ellipses{more}{view.note(len(rows))}", x=0.02, ha="left", fontsize=10
    )
