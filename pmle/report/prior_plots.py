"""Each parameter's prior against its posterior."""

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from pmle.families.links import POSITIVE
from pmle.report.inference_plots import MOST_PANELS
from pmle.report.style import DATA, MODEL, POSTERIOR, grid, heading, literal
from pmle.report.view import View

_BINS = 24
_SHOWN = (0.005, 0.995), (0.001, 0.999)  # quantiles of the prior, and of the posterior
_LOGARITHMIC = 300  # a positive parameter's range, as a ratio, from which its axis is so


def entries_with_priors(view: View) -> list[int]:
    """Of those with a proper prior, the ones that are most sensitive to the priors."""
    if not (sampled := view.result.posterior) or not sampled.trusted:
        return []
    if (drawn := view.prior_values) is None:
        return []
    sensitivity = {
        i: sampled.comparison.parameters[entry.label].prior_sensitivity or 0.0
        for i, entry in enumerate(view.model.entries)
        if entry.fixed is None and not entry.shared and not np.isnan(drawn[:, i]).any()
    }
    return sorted(sorted(sensitivity, key=lambda i: -sensitivity[i])[:MOST_PANELS])


def prior(figure: FigureBase, view: View) -> None:
    assert view.prior_values is not None
    shown = entries_with_priors(view)
    for position, axes in zip(shown, grid(figure, len(shown))):
        entry = view.model.entries[position]
        both = view.prior_values[:, position], view.state.draws.values[..., position]
        ends = np.array([np.quantile(draws, levels) for draws, levels in zip(both, _SHOWN)])
        is_log = entry.range is POSITIVE and ends.max() > _LOGARITHMIC * ends.min() > 0
        spaced = np.geomspace if is_log else np.linspace
        ends[0] = ends.min(), ends.max()
        for draws, (low, high), shade, name in zip(
            both, ends, (DATA, POSTERIOR), ("prior", "posterior")
        ):
            heights, edges = np.histogram(draws, spaced(low, high, _BINS + 1))
            axes.stairs(
                heights / heights.max(), edges, fill=True, color=shade, alpha=0.55, label=name
            )
        estimate = view.state.values[position]
        axes.plot(estimate, -0.07, "^", color=MODEL, markersize=5, label="MLE")
        axes.set(xlabel=literal(entry.label), yticks=[], ylim=(-0.14, 1.05))
        axes.spines["left"].set_visible(False)
        if is_log:
            axes.set_xscale("log")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(4))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    heading(figure, "Prior against posterior, each scaled to its own peak")
