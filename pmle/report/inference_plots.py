"""Plots of the estimates: likelihood curves, groups, and MLE against posterior."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from pmle.config.schema import Derived
from pmle.report.style import BAND, DATA, INK, MODEL, POSTERIOR, grid, heading, literal
from pmle.report.view import View
from pmle.result.encoding import or_nan
from pmle.result.schema import Estimate, Result
from pmle.uncertainty.penalty import FitProfiler
from pmle.uncertainty.quantities import Quantities
from pmle.uncertainty.wald import critical

MOST_PANELS = 6
_PROFILED_WORK = 300_000  # rows × parameters; beyond this the curve is a parabola to the eye
_PROFILED_PARAMETERS = 80
_NAMED_GROUPS = 30


def shown_entries(view: View) -> list[int]:
    entries = enumerate(view.model.entries)
    free = [i for i, entry in entries if entry.fixed is None and not entry.shared]
    return free[:MOST_PANELS]


def profiled_entries(view: View) -> list[int]:
    """A profile of several columns is slow, and a few of their many entries must do."""
    return shown_entries(view)[: MOST_PANELS if len(view.names) == 1 else MOST_PANELS // 2]


def likelihood(figure: FigureBase, view: View) -> None:
    solution, shown = view.state.solution, profiled_entries(view)
    profiler = FitProfiler(solution, Quantities(view.model, Derived(), solution.dataset))
    errors, z = solution.estimate.standard_errors, critical(view.result.intervals.level)
    profiled = (
        not view.dataset.is_sampled
        and len(view.rows) * len(errors) <= _PROFILED_WORK
        and len(errors) < _PROFILED_PARAMETERS
    )
    for position, axes in zip(shown, grid(figure, len(shown))):
        entry, estimate = view.model.entries[position], view.state.values[position]
        link, numbers = entry.range.link, view.result.parameters[entry.label]
        centre = link.forward(estimate)
        ends = link.forward(np.array([numbers.lower, numbers.upper], float))
        if errors[position] > 0:
            unit = errors[position] / entry.range.slope(estimate)
            low, high = np.where(np.isfinite(ends), ends - centre, [-z * unit, z * unit])
            at = centre + 1.4 * np.r_[np.linspace(low, 0, 20), np.linspace(0, high, 20)]
            drop = ((at - centre) / unit) ** 2 / 2
        else:  # at an edge, so around an ordinary value instead
            objective = solution.estimate.objective
            ordinary = link.forward(objective.values(objective.centre)[position])
            unit, at, drop = 1.0, ordinary + np.linspace(-5, 4, 61), np.full(61, np.nan)
        if profiled:
            _, at, drop, _ = profiler.curve(position, at, unit)
        drop = np.where(drop < 3 * z * z, drop, np.nan)
        axes.plot(link.inverse(at), -drop, color=INK, linewidth=1.4)
        if np.isfinite(estimate):
            axes.plot(estimate, 0, "o", color=MODEL, markersize=5)
        left, right = axes.get_xlim()
        if numbers.lower is not None or numbers.upper is not None:
            lower = left if numbers.lower is None else numbers.lower
            upper = right if numbers.upper is None else numbers.upper
            axes.axvspan(lower, upper, color=BAND, linewidth=0, zorder=0)
        axes.axhline(-z * z / 2, color=DATA, linewidth=0.8, linestyle="--")
        axes.set(xlabel=literal(entry.label), ylim=(-1.4 * z * z, 0.1 * z * z), xlim=(left, right))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    kind = "Profile log-likelihood" if profiled else "Log-likelihood (quadratic approximation)"
    heading(figure, f"{kind}, less its maximum; the interval is shaded")


def by_parameter(result: Result) -> dict[str, list[tuple[str, Estimate]]]:
    found = defaultdict(list)
    for name, group in result.usable_groups.items():
        for label, numbers in group.parameters.items():
            if numbers.estimate is not None and not numbers.fixed:
                found[label].append((name, numbers))
    return dict(list(found.items())[:MOST_PANELS])


def groups(figure: FigureBase, result: Result) -> None:
    """A few groups are named, in their own order; many are sorted by their estimate."""
    panels, named = by_parameter(result), len(result.groups) <= _NAMED_GROUPS
    for axes, (label, rows) in zip(grid(figure, len(panels)), panels.items()):
        rows = rows if named else sorted(rows, key=lambda row: or_nan(row[1].estimate))
        numbers = [(own.estimate, own.lower, own.upper) for _, own in rows]
        estimate, lower, upper = np.array(numbers, float).T
        axes.hlines(range(len(rows)), lower, upper, color=DATA, linewidth=1.5 if named else 0.4)
        axes.plot(estimate, range(len(rows)), "o", color=MODEL, markersize=4 if named else 1)
        if named:
            axes.set_yticks(range(len(rows)), [literal(name, 20) for name, _ in rows])
            axes.invert_yaxis()
        axes.set(xlabel=literal(label), ylabel="" if named else "groups, sorted")
    heading(figure, "Estimates and intervals by group")


def comparison(figure: FigureBase, view: View) -> None:
    assert view.result.posterior
    shown, sampled = shown_entries(view), view.result.posterior.parameters
    for position, axes in zip(shown, grid(figure, len(shown))):
        label, draws = view.model.entries[position].label, view.state.draws.values[..., position]
        mle, post = view.result.parameters[label], sampled[label]
        heights, edges = np.histogram(draws, 40, tuple(np.quantile(draws, [0.001, 0.995])))
        axes.stairs(heights / heights.max(), edges, fill=True, color=POSTERIOR, alpha=0.25)
        for height, centre, ends, shade, name in (
            (-0.12, post.mean, (post.lower, post.upper), POSTERIOR, "posterior mean"),
            (-0.26, mle.estimate, (mle.lower, mle.upper), MODEL, "MLE"),
        ):
            axes.plot(np.array(ends, float), [height] * 2, color=shade, linewidth=2)
            axes.plot(or_nan(centre), height, "o", color=shade, markersize=5, label=name)
        median = or_nan(post.median)
        axes.plot(median, -0.12, "|", color=POSTERIOR, markersize=10, label="posterior median")
        axes.set(xlabel=literal(label), yticks=[], ylim=(-0.36, 1.05))
        axes.spines["left"].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    heading(figure, "MLE against posterior, with their intervals")
