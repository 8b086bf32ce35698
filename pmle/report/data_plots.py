"""The fitted distribution drawn over the data."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from pmle.arrays import Array
from pmle.backend.distribution import Multivariate
from pmle.data.rows import unweighted
from pmle.report.style import BAND, DATA, INK, MODEL, colour, literal
from pmle.report.view import View

MOST_COLUMNS = 5
_MOST_BARS = 60
_MOST_LEVELS = 20
_MOST_IN_LEGEND = 6  # components
_ELLIPSE_RADIUS = 2.448  # holds 95% of a bivariate normal: √(-2 ln 0.05)


def _histogram(axes: Axes, view: View, column: int, with_legend: bool) -> None:
    low, high = view.span(column)
    y, weights = view.rows.y[0, column], view.weights
    count = int(np.clip(2.5 * weights.sum() ** (1 / 3), 8, _MOST_BARS))
    steps = np.diff(np.unique(y))
    step = steps.min() if len(steps) else 1.0
    # Bins are whole multiples of the data's rounding, or some would hold more values than others.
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
    if len(parts) > 1:
        for k, part in enumerate(parts):
            label = f"component {k}" if len(parts) <= _MOST_IN_LEGEND else None
            axes.plot(at, part, color=colour(k), linewidth=1.2, label=label)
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
    if view.model.count > 1 and not view.model.has_covariates:
        parts = np.exp(view.fitted().log_joint(unweighted(np.round(middles)[None, None])))[:, 0]
        for k, part in enumerate(parts):
            axes.plot(middles, part * width, color=colour(k), linewidth=1.2, label=f"component {k}")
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


def scatter(axes: Axes, x: Array, y: Array, colours: str | list[str]) -> None:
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
    frame = table.frame.iloc[:: len(table.frame) // 4000 + 1]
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
    if view.model.count > 1 or view.model.is_discrete:
        for k, part in enumerate(fitted.parts):
            mean = np.broadcast_to(part.family.moments(**part.values())[0][0], len(x))
            axes.plot(
                x,
                mean,
                color=colour(k),
                label=f"mean of component {k}" if view.model.count > 1 else "mean",
            )
    else:
        axes.plot(x, middle, color=MODEL, label="median" if level == 0.5 else f"{level:g} quantile")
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
            scatter(axes, rows.y[0, j], rows.y[0, i], colours)
            for k, (mean, cov) in enumerate(zip(means, covariances)):
                turn = np.linspace(0, 2 * np.pi, 100)
                ring = np.linalg.cholesky(cov[np.ix_([j, i], [j, i])]) @ [
                    np.cos(turn),
                    np.sin(turn),
                ]
                axes.plot(
                    *(mean[[j, i], None] + _ELLIPSE_RADIUS * ring),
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
