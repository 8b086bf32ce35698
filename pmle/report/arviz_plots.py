"""ArviZ's own trace and predictive-check plots."""

import math

import numpy as np
import xarray
from matplotlib.figure import Figure

from pmle.report.inference_plots import shown_entries
from pmle.report.style import literal
from pmle.report.view import View

_PREDICTIVE_DRAWS, _PREDICTIVE_COLUMNS = 100, 4
_LAYOUT = {"layout": "constrained"}


def trace(view: View) -> Figure:
    from arviz_plots import plot_trace

    values, shown = view.state.draws.values, shown_entries(view)
    draws = {
        literal(view.model.entries[i].label).replace("/", "∕"): (("chain", "draw"), values[..., i])
        for i in shown
    }
    coords = {"chain": np.arange(values.shape[0]), "draw": np.arange(values.shape[1])}
    diverging = {"diverging": (("chain", "draw"), view.state.draws.statistics["diverging"])}
    groups = {
        "posterior": xarray.Dataset(draws, coords),
        "sample_stats": xarray.Dataset(diverging, coords),
    }
    size = (7.5, 0.5 + 1.5 * math.ceil(len(shown) / 2))
    plots = plot_trace(
        xarray.DataTree.from_dict(groups),
        backend="matplotlib",
        col_wrap=2,
        visuals={"trace": {"linewidth": 0.4}},
        figure_kwargs={"figsize": size, **_LAYOUT},
    )
    return plots.viz["figure"].item()


def predictive(view: View) -> Figure:
    """On the typical rows, so that it is quick at any size and right under weights."""
    from arviz_plots import plot_ppc_dist

    rows, drawn = view.typical, view.replicates(_PREDICTIVE_DRAWS)
    columns, observed, predicted = view.shown_columns(_PREDICTIVE_COLUMNS)[0], {}, {}
    for c in columns:
        name = view.names[c].replace("/", "∕") + " "  # never a dimension's name
        seen = ~np.isnan(rows.y[0, c])
        observed[name] = ("row", rows.y[0, c])
        predicted[name] = (("chain", "draw", "row"), np.where(seen, drawn[None, :, c], np.nan))
    coords = {"chain": [0], "draw": np.arange(len(drawn))}
    groups = {
        "observed_data": xarray.Dataset(observed),
        "posterior_predictive": xarray.Dataset(predicted, coords),
    }
    plots = plot_ppc_dist(
        xarray.DataTree.from_dict(groups),
        kind="ecdf" if any(map(view.is_discrete, columns)) else "kde",
        num_samples=min(40, len(drawn)),
        backend="matplotlib",
        col_wrap=2,
        figure_kwargs={"figsize": (7.5, 3.2 * math.ceil(len(columns) / 2)), **_LAYOUT},
    )
    return plots.viz["figure"].item()
