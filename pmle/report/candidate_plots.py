"""The candidates, by BIC."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from pmle.arrays import Array
from pmle.report.style import DATA, MODEL, colour, heading, literal
from pmle.report.view import View
from pmle.result.encoding import or_nan
from pmle.result.numbers import count
from pmle.result.schema import CandidateFit, Result

_COLOURED_FORMS = 4
_DECISIVE = 10  # a difference in BIC (Kass and Raftery, 1995); beyond it the scale is logarithmic
_MOST_BARS = 15
_MOST_NUMBERED_COUNTS = 12  # of components; with more, a cell is too narrow for its number


def _is_grid(candidates: Sequence[CandidateFit]) -> bool:
    """Whether a form and a number of components say which candidate is meant."""
    places = {(c.covariance, c.components) for c in candidates}
    return len(places) == len(candidates) and all(c.components for c in candidates)


def has_many_forms(result: Result) -> bool:
    forms = {c.covariance for c in result.candidates}
    return _is_grid(result.candidates) and len(forms) > _COLOURED_FORMS


def _bars(axes: Axes, candidates: Sequence[CandidateFit]) -> None:
    ranked = [c for c in candidates if c.bic is not None]
    shown = ranked[:_MOST_BARS]
    gaps = [or_nan(c.bic) - or_nan(shown[0].bic) for c in shown]
    axes.bar_label(axes.barh(range(len(gaps)), gaps, 0.6, color=DATA), fmt="%.1f", padding=3)
    axes.set_yticks(range(len(gaps)), [literal(c.model, 30) for c in shown])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    title = f"The best {len(shown)} of {len(ranked)}" if shown != ranked else "Candidates"
    axes.set(title=title, xlabel="BIC above the best")


def _lines(axes: Axes, forms: list[str], counts: list[int], gaps: Array) -> None:
    """The best forms are coloured. A line has a gap where a candidate has no estimate."""
    for number, (form, own) in enumerate(zip(forms, gaps)):
        if number < _COLOURED_FORMS:
            axes.plot(
                counts, own, "o-", color=colour(number), markersize=4, label=form, zorder=9 - number
            )
        else:
            label = "others" if number == _COLOURED_FORMS else None
            axes.plot(counts, own, ".-", color=DATA, linewidth=0.6, zorder=1, label=label)
    axes.set_yscale("symlog", linthresh=_DECISIVE)
    axes.set_ylim(-1, 1.5 * max(np.nanmax(gaps), _DECISIVE))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="components", ylabel="BIC above the best")
    if any(forms):
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), handlelength=1, borderaxespad=0)


def _table(axes: Axes, forms: list[str], counts: list[int], gaps: Array, failed: Array) -> None:
    shade = np.log1p(gaps) / np.log1p(max(np.nanmax(gaps), 1))
    axes.imshow(shade, cmap="Blues_r", vmin=-0.7, vmax=0.85, aspect="auto")
    for (i, j), gap in np.ndenumerate(gaps):
        if failed[i, j] or (np.isfinite(gap) and len(counts) <= _MOST_NUMBERED_COUNTS):
            words = f"{gap / 1000:.0f}k" if gap >= 10_000 else f"{gap:.{int(0 < gap < 10)}f}"
            axes.text(
                j,
                i,
                "×" if failed[i, j] else words,
                color="black",
                fontsize=7,
                ha="center",
                va="center",
                in_layout=False,
            )
    axes.set_xticks(range(len(counts)), map(str, counts))
    axes.set_yticks(range(len(forms)), forms)
    axes.tick_params(length=0, labelsize=8)
    axes.spines[:].set_visible(False)
    axes.set_xlabel("components")
    key = "; × has no estimate" if failed.any() else ""
    axes.set_title(f"BIC above the best{key}", fontsize=9)


def criteria(figure: FigureBase, view: View) -> None:
    candidates = view.result.candidates  # the best first
    if not _is_grid(candidates):
        return _bars(figure.subplots(), candidates)
    forms = list(dict.fromkeys(c.covariance or "" for c in candidates))
    counts = sorted({c.components or 0 for c in candidates})
    bic = np.full((len(forms), len(counts)), np.nan)
    failed = np.zeros(bic.shape, bool)
    for c in candidates:
        cell = forms.index(c.covariance or ""), counts.index(c.components or 0)
        bic[cell], failed[cell] = or_nan(c.bic), c.bic is None
        if c.chosen:
            row, column = cell
    gaps = bic - np.nanmin(bic)
    title = f"BIC chooses {count(counts[column], 'component')}"
    title += f", {forms[row]}" if forms[row] else ""
    if has_many_forms(view.result):
        axes, table = figure.subplots(1, 2, width_ratios=(1, 1.2))
        _table(table, forms, counts, gaps, failed)
        corner = column - 0.5, row - 0.5
        table.add_patch(Rectangle(corner, 1, 1, fill=False, color=MODEL, lw=2, clip_on=False))
        heading(figure, title)
    else:
        axes = figure.subplots()
        axes.set_title(title)
    _lines(axes, forms, counts, gaps)
    axes.plot(counts[column], gaps[row, column], "o", color=MODEL, markersize=11, fillstyle="none")
