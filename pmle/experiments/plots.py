"""An experiment's plots. The grid's first key runs along the axis, and the others make lines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pmle.experiments.wording import is_about_priors, setting, settings, short_key
from pmle.report.fonts import legible
from pmle.report.style import (
    DATA,
    MODEL,
    POSTERIOR,
    Z_95,
    colour,
    grid,
    grid_shape,
    literal,
    side_by_side,
    styled,
)

_MOST_PANELS = 6  # parameters
_DODGE = 0.25  # of the least step along the axis, over which the lines are set apart
_LOG_FROM = 8  # an axis whose greatest value is this many times its least is logarithmic
_LEVEL_LABELS = 30  # characters in all, beyond which an axis's labels are slanted
_SHARES = ("coverage", "rejection", "chosen")


class _Layout(NamedTuple):
    """Where each row of a table is drawn."""

    key: str
    ticks: dict[str, float]
    x: pd.Series
    lines: pd.Series  # each row's line, by its name
    legend: str


def _layout(table: pd.DataFrame, keys: Sequence[str], also: str = "method") -> _Layout:
    along = table[keys[0]].map(setting) if keys else pd.Series("", table.index)
    labels = along.unique()
    places = np.arange(len(labels), dtype=float)
    if keys and table[keys[0]].dtype.kind in "if" and np.isfinite(table[keys[0]]).all():
        places = labels.astype(float)
        if 0 < _LOG_FROM * places.min() <= places.max():
            places = np.log(places)
    others = [*keys[1:], *([also] if table[also].nunique() > 1 else [])]

    def line(row: dict[str, object]) -> str:
        is_mle = row.get("method") == "mle"  # which no prior moves
        return settings(row, [key for key in others if not (is_mle and is_about_priors(key))])

    lines = pd.Series([line(row) for row in table.to_dict("records")], table.index)
    ticks = dict(zip(labels, places))
    legend = ", ".join(map(short_key, others))
    return _Layout(short_key(keys[0]) if keys else "", ticks, along.map(ticks), lines, legend)


def _panel(axes: Axes, rows: pd.DataFrame, layout: _Layout, measure: str, error: str) -> None:
    names, places = list(layout.lines.unique()), list(layout.ticks.values())
    shades = [MODEL, POSTERIOR] if len(names) <= 2 else [colour(i) for i in range(len(names))]
    step = np.diff(np.sort(places)).min() if len(places) > 1 else 1.0
    for i, name in enumerate(names):
        own = rows[layout.lines[rows.index] == name]
        own = own.loc[layout.x[own.index].sort_values().index]
        x = layout.x[own.index] + side_by_side(i, len(names), step * _DODGE)
        y, reach = own[measure].to_numpy(float), Z_95 * np.nan_to_num(own[error].to_numpy(float))
        bars = np.minimum(reach, [y, 1 - y]) if measure in _SHARES else reach
        label = literal(name, 60)
        axes.errorbar(x, y, bars, fmt="o-", color=shades[i], markersize=4, linewidth=1, label=label)
    labels = [literal(label, 28) for label in layout.ticks]
    if sum(map(len, labels)) > _LEVEL_LABELS:
        axes.set_xticks(places, labels, rotation=30, ha="right")
    else:
        axes.set_xticks(places, labels)
    axes.set_xlabel(literal(layout.key))
    if measure in _SHARES:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if measure in ("rejection", "chosen"):
        axes.set_ylim(-0.02, 1.02)


def _mark(axes: Axes, ideal: float | None) -> None:
    if ideal is not None:
        axes.axhline(ideal, color=DATA, linewidth=0.8, linestyle="--")


def _finished(figure: Figure, layout: _Layout) -> Figure:
    names = layout.lines.unique()
    if len(names) > 1:
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(),
            loc="outside lower center",
            ncols=min(len(names), 4 if max(map(len, names)) <= 20 else 2),
            title=literal(layout.legend, 80),
        )
    return legible(figure)


def _by_parameter(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.groupby("parameter", sort=False))[:_MOST_PANELS]


def _panels(figure: Figure, count: int) -> list[Axes]:
    rows, across = grid_shape(count)
    figure.set_size_inches(min(3.4 + 2.7 * across, 8.8), 0.9 + 2.9 * rows)
    return grid(figure, count)


def power(figure: Figure, table: pd.DataFrame, keys: Sequence[str], level: float | None) -> Figure:
    layout, parts = _layout(table, keys), _by_parameter(table)
    with styled():
        for axes, (parameter, rows) in zip(_panels(figure, len(parts)), parts):
            _panel(axes, rows, layout, "rejection", "rejection_mcse")
            _mark(axes, level and 1 - level)
            axes.grid(axis="y", linewidth=0.4, alpha=0.5)
            given = "\nin the replicates that chose it" if rows["other_model"].any() else ""
            axes.set_title(f"rejection rate of {literal(parameter)}{given}")
        return _finished(figure, layout)


def performance(
    figure: Figure, table: pd.DataFrame, keys: Sequence[str], level: float | None
) -> Figure:
    table = table[table["truth"].notna()] if table["truth"].notna().any() else table
    layout, parts = _layout(table, keys), _by_parameter(table)
    ideals = {"bias": 0.0, "rmse": None, "coverage": level, "width": None}
    figure.set_size_inches(10, 0.8 + 2.1 * len(parts))
    with styled():
        cells = figure.subplots(len(parts), len(ideals), squeeze=False)
        for row, (parameter, rows) in zip(cells, parts):
            for axes, (measure, ideal) in zip(row, ideals.items()):
                _panel(axes, rows, layout, measure, f"{measure}_mcse")
                _mark(axes, ideal)
                axes.set_title(measure.replace("rmse", "RMSE"))
            row[0].set_title(f"bias of {literal(parameter, 26)}")
        return _finished(figure, layout)


def choices(figure: Figure, table: pd.DataFrame, keys: Sequence[str]) -> Figure:
    layout = _layout(table, keys, "candidate")
    with styled():
        (axes,) = _panels(figure, 1)
        _panel(axes, table, layout, "chosen", "chosen_mcse")
        axes.set_title("how often each candidate is chosen")
        return _finished(figure, layout)


def estimates(figure: Figure, table: pd.DataFrame, keys: Sequence[str]) -> Figure:
    """`table` has a row for each fit and method. Replicates are averaged."""
    table = table[table["parameter"].notna() & table["estimate"].notna()]
    if not len(table):
        figure.text(0.5, 0.5, "No fit gave an estimate.", ha="center")
        return figure
    cells = table.groupby([*keys, "parameter", "method"], sort=False, dropna=False)
    table = cells[["estimate", "se"]].mean().reset_index()
    layout, parts = _layout(table, keys), _by_parameter(table)
    with styled():
        for axes, (parameter, rows) in zip(_panels(figure, len(parts)), parts):
            _panel(axes, rows, layout, "estimate", "se")
            axes.set_title(f"estimate of {literal(parameter)}")
        return _finished(figure, layout)
