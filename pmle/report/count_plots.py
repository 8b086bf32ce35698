"""The hanging rootogram (Kleiber and Zeileis, 2016): the predictive check of counts."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import EngFormatter, MaxNLocator

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.report.style import BAND, DATA, INK, MODEL, POSTERIOR
from pmle.report.view import View

_MOST_BINS, _MOST_TICKS = 30, 7
_TICK_LETTERS = 5
_MOST_ROWS = 5000  # each with a distribution of its own
_REPLICATES = 200
_BULK = 0.9  # the share of the rows that must fit into bins of one count, for these to be used
_SKEWED = 10  # counts whose upper end is this many times their median get bins that widen
_ROUND_STEPS = ((1, 1.5, 2, 3, 4, 5, 7), (1, 2, 5), (1,))  # within a power of ten, finest first


class Bins(NamedTuple):
    """By the least count in each. The first and the last are open, so that every row counts."""

    starts: Array

    @property
    def edges(self) -> Array:
        """Those between the bins."""
        return self.starts[1:] - 0.5

    def tally(self, y: Array, weights: Array | None = None) -> Array:
        return np.bincount(np.searchsorted(self.edges, y), weights, len(self.starts))


def bins_for(y: Array, weights: Array) -> Bins:
    """One count each if the bulk allows it, and otherwise between round numbers."""
    median, bulk = np.quantile(y, [0.5, _BULK], weights=weights, method="inverted_cdf")
    low, high = max(y.min() - 1, 0), y.max()
    if bulk - low < _MOST_BINS:
        return Bins(np.arange(low, np.clip(high, low + 1, low + _MOST_BINS) + 1))
    if high > _SKEWED * (median - low):
        powers = 10.0 ** np.arange(np.log10(high) + 1)
        for steps in _ROUND_STEPS:
            starts = np.unique(np.r_[0, np.outer(powers, steps).ravel().round()])
            starts = starts[np.searchsorted(starts, low, "right") - 1 :]
            if len(starts := starts[starts <= high]) <= _MOST_BINS:
                break
        if len(starts) > _MOST_TICKS:
            return Bins(starts)
    evenly = MaxNLocator(_MOST_BINS, steps=[1, 2, 5], integer=True)
    return Bins(np.array(evenly.tick_values(low, high)))


def _hang(axes: Axes, bins: Bins, observed: Array, expected: Array, shade: str) -> None:
    places, top = np.arange(len(expected)), np.sqrt(np.maximum(expected, 0))
    axes.use_sticky_edges = False
    axes.bar(places, -np.sqrt(observed), 0.85, top, color=DATA, alpha=0.8, label="observed")
    axes.plot(places, top, "o-", color=shade, markersize=3.5, linewidth=1, label="expected")
    axes.axhline(0, color=INK, linewidth=0.8)
    _label_bins(axes, bins.starts)
    axes.set_ylabel("√frequency")
    axes.legend()


def _label_bins(axes: Axes, starts: Array) -> None:
    """A single count stands under its bar, and the start of a wider bin at its left edge."""
    is_single = (np.diff(starts) == 1).all()
    step = int(np.diff(MaxNLocator(_MOST_TICKS, steps=[1, 2, 5]).tick_values(0, len(starts)))[0])
    places = np.arange(0, len(starts), max(step, 1))
    labels = [f"{start:,.0f}" for start in starts[places]]
    short = [EngFormatter(sep="")(start) for start in starts[places]]
    are_distinct = len(set(short)) == len(short)
    if are_distinct and max(map(len, short)) <= _TICK_LETTERS < max(map(len, labels)):
        labels = short
    if is_single and places[-1] == len(starts) - 1:
        labels[-1] += "+"
    turned = max(map(len, labels)) > _TICK_LETTERS + 1
    axes.set_xticks(
        places - 0.5 * (not is_single),
        labels,
        rotation=30 * turned,
        ha="right" if turned else "center",
    )


def _label_counts(axes: Axes, view: View, bins: Bins, rows: Rows) -> None:
    widening = ", in bins that widen" if np.ptp(np.diff(bins.starts)) else ""
    axes.set_xlabel(view.names[0] + widening + view.note(rows.weights.sum()))


def rootogram(figure: FigureBase, view: View) -> None:
    """Observed and expected are of the same rows, or the band would be too narrow."""
    axes, rows = figure.subplots(), view.rows
    if view.model.has_covariates and len(rows) > _MOST_ROWS:
        rows = rows.take(np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False))
    y, weights = rows.y[0, 0], rows.weights[0]
    bins = bins_for(y, weights)
    below = view.fitted(rows).marginal(0).below(bins.edges[:, None])
    at_or_below = np.broadcast_to(below, (len(bins.edges), len(rows))) @ weights
    expected = np.diff(np.r_[0, at_or_below, weights.sum()])
    # Among independent rows, a frequency's root has a standard deviation of about 1/2.
    if are_independent := not view.result.intervals.cluster:
        axes.axhspan(-1, 1, color=BAND, alpha=0.7, linewidth=0)
    _hang(axes, bins, bins.tally(y, weights), expected, MODEL)
    _label_counts(axes, view, bins, rows)
    axes.set_title(f"Rootogram: bars should end {'in the band' if are_independent else 'near 0'}")


def predictive(figure: FigureBase, view: View) -> None:
    """The band holds the ends of 95% of the bars of data sets drawn from the posterior."""
    axes, rows = figure.subplots(), view.typical
    bins = bins_for(rows.y[0, 0], rows.weights[0])
    tallies = np.array([bins.tally(y) for y in view.replicates(_REPLICATES)[:, 0]])
    expected = tallies.mean(0)
    ends = np.sqrt(expected) - np.sqrt(np.quantile(tallies, [0.025, 0.975], axis=0))
    sides = np.arange(len(expected) + 1) - 0.5
    axes.stairs(ends[0], sides, baseline=ends[1], fill=True, color=BAND, label="95% of replicates")
    _hang(axes, bins, bins.tally(rows.y[0, 0]), expected, POSTERIOR)
    _label_counts(axes, view, bins, rows)
    axes.set_title("Posterior rootogram: bars should end in the band")
