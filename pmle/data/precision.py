"""How finely each column was recorded, and the values on which its rows heap up."""

from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.families.sample import Sample

_STRAYS = 0.02  # of the rows may lie off the grid, as an imputed mean does
_COMMONEST = 8  # values, whose gaps are tried first since they are not strays
_FINEST_DIVISION = 10  # of the smallest gap between values
_SLACK, _RELATIVE_SLACK = 1e-3, 1e-5  # in steps: enough for values stored in single precision
_MIDDLE_GAPS = 1500  # enough to rule out a step before all the gaps are looked at
_ROUNDING = 8 * np.finfo(float).eps
_COARSE_RANGE, _COARSE_SPREAD = 20.5, 3.0  # in steps: marks out of 20, or small counts
_LEAST_HEAP = 3.0  # rows
_HEAPED = 4.0  # times the rows on the values beside it; a normal on the floor reaches 3.8


class Heap(NamedTuple):
    column: int
    value: float
    size: float


def tally(rows: Rows, column: int) -> tuple[Array, Array]:
    """The distinct values that were seen exactly, and their weights."""
    y, weights = rows.y[0, column], rows.weights[0]
    seen = rows.exact[0] & np.isfinite(y) & (weights > 0)
    # Rows that count once need only be sorted, which is ten times as quick as ranking them.
    values, counts = np.unique(y[seen], return_counts=True)
    weighted = seen & (weights != 1)
    places = np.searchsorted(values, y[weighted])
    once = (counts - np.bincount(places, minlength=len(values))).astype(float)
    return values, once + np.bincount(places, weights[weighted], len(values))


def recording_step(values: Array, counts: Array) -> float:
    """The spacing of the grid that the values lie on, or 0 if there is none."""
    if len(values) < 2:
        return 0.0
    gaps, rounding = np.diff(values), _ROUNDING * np.abs(values).max()
    strays = np.minimum(counts[1:], counts[:-1]) / 2  # a value off the grid spoils two gaps
    allowed = _STRAYS * counts.sum()
    common = values[counts >= np.sort(counts)[-_COMMONEST:][0]]
    middle = slice(max(len(gaps) - _MIDDLE_GAPS, 0) // 2, (len(gaps) + _MIDDLE_GAPS) // 2)
    # Within the slack, a step finer than this would divide most gaps whatever they were.
    finest = 2 * _RELATIVE_SLACK * np.median(gaps)
    for basis in (np.diff(common), gaps):
        smallest = basis[basis > rounding].min(initial=np.inf)
        if smallest == np.inf:
            continue
        for step in smallest / np.arange(1, _FINEST_DIVISION + 1):
            if step < finest or strays[middle] @ ~_divides(step, gaps[middle]) > allowed:
                continue
            on_grid = _divides(step, gaps) & ((gaps > step / 2) | (gaps <= rounding))
            if strays @ ~on_grid <= allowed and on_grid.mean() > 1 / 2:
                return float(gaps[on_grid].sum() / np.rint(gaps[on_grid] / step).sum())
    return 0.0


def _divides(step: float, gaps: Array) -> Array:
    multiples = gaps / step
    return np.abs(multiples - np.rint(multiples)) < _SLACK + _RELATIVE_SLACK * multiples


def is_coarse(rows: Rows, steps: Array) -> Array:
    """By column: is it a short scale, such as scores from 1 to 10, on which a value is a class?"""
    sample = Sample.of_seen(rows.y[0], rows.weights)
    is_short = (sample.greatest - sample.least)[:, 0] <= _COARSE_RANGE * steps
    return is_short | (sample.sd[:, 0] <= _COARSE_SPREAD * steps)


def heaps(rows: Rows, steps: Array) -> list[Heap]:
    """Values on a fine scale with far more rows than those beside them, the largest heap first."""
    found = []
    for column in np.flatnonzero(~is_coarse(rows, steps)).tolist():
        values, counts = tally(rows, column)
        if len(values) < 2 or counts.max() < _LEAST_HEAP:
            continue
        adjacent = np.diff(values) < 1.5 * steps[column]
        beside = np.r_[0, counts[:-1] * adjacent] + np.r_[counts[1:] * adjacent, 0]
        for i in np.flatnonzero((counts >= _LEAST_HEAP) & (counts >= _HEAPED * beside)):
            found.append(Heap(column, float(values[i]), float(counts[i])))
    return sorted(found, key=lambda heap: -heap.size)
