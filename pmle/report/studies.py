"""The plot of an experiment."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pmle.report.fonts import legible
from pmle.report.style import DATA, MODEL, POSTERIOR, Z_95, colour, literal, png, styled

_MOST_PARAMETERS = 6
_DODGE = 0.25  # of the step along the axis, over which the lines are set apart


def draw_study(figure: Figure, table: pd.DataFrame, keys: Sequence[str], level: float) -> Figure:
    """The grid's first key runs along the axis, and each setting of the others is a line."""
    known = "bias" in table
    table = table[table["parameter"].notna()]
    if not known:
        table = (
            table.groupby([*keys, "parameter"], sort=False, dropna=False)[["estimate", "se"]]
            .mean()
            .reset_index()
        )
    measures = {"bias": 0.0, "rmse": None, "coverage": level} if known else {"estimate": None}
    parameters = table["parameter"].unique()[:_MOST_PARAMETERS]
    along = table[keys[0]].astype(str) if keys else pd.Series("", table.index)
    places = {value: place for place, value in enumerate(along.unique())}
    others = [*keys[1:], *(["method"] if known and table["method"].nunique() > 1 else [])]
    series = (
        table[others].astype(str).agg(", ".join, axis=1) if others else pd.Series("", table.index)
    )
    names = list(series.unique())
    shades = [MODEL, POSTERIOR] if len(names) <= 2 else [colour(i) for i in range(len(names))]
    figure.set_size_inches(8.8 if known else 6, 0.8 + 2.1 * len(parameters))
    with styled():
        cells = figure.subplots(len(parameters), len(measures), squeeze=False)
        for row, parameter in zip(cells, parameters):
            for axes, (measure, ideal) in zip(row, measures.items()):
                for i, name in enumerate(names):
                    own = table[(table["parameter"] == parameter) & (series == name)]
                    dodge = _DODGE * (i - (len(names) - 1) / 2) / len(names)
                    x = along[own.index].map(places) + dodge
                    se = own[f"{measure}_mcse" if known else "se"].astype(float)
                    error = Z_95 * np.nan_to_num(se)
                    axes.errorbar(
                        x,
                        own[measure],
                        error,
                        fmt="o-",
                        color=shades[i],
                        markersize=4,
                        linewidth=1,
                        label=literal(name),
                    )
                if ideal is not None:
                    axes.axhline(ideal, color=DATA, linewidth=0.8, linestyle="--")
                axes.set_xticks(list(places.values()), [literal(value, 16) for value in places])
                axes.set(
                    title=f"{measure.replace('rmse', 'RMSE')} of {literal(parameter)}",
                    xlabel=literal(keys[0]) if keys else "",
                )
        if len(names) > 1:
            figure.legend(
                *cells[0, 0].get_legend_handles_labels(),
                loc="outside lower center",
                ncols=min(len(names), 4),
            )
    return legible(figure)


def study_png(table: pd.DataFrame, keys: Sequence[str], level: float) -> bytes:
    return png(draw_study(Figure(layout="constrained"), table, keys, level))
