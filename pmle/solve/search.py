"""The multi-start search that every mixture gets.

A mixture's likelihood is unbounded, so the estimate is the best maximum that is neither collapsed
nor spurious. A component on a mere handful of rows is spurious unless it gains more than chance
alignments of rows ever do.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.parallel.progress import progress
from pmle.solve import partitions

_SAME = 0.02  # log-likelihoods this close count as one maximum until polished
_STARTS = (40, 300)  # the most, for the simplest mixture and for any
_ROUNDS = 12


class Peaks(NamedTuple):
    values: Array  # (runs, entries)
    height: Array  # (runs,): the log-likelihood; minus infinity for a run that collapsed
    sizes: Array  # (runs, components): effective numbers of observations

    def take(self, which: Array | Sequence[int]) -> "Peaks":
        return Peaks(*(array[which] for array in self))

    def plus(self, other: "Peaks") -> "Peaks":
        return Peaks(*map(np.concatenate, zip(self, other)))


class Climber(Protocol):
    """One kind of mixture, as the search sees it."""

    @property
    def model(self) -> Model: ...

    @property
    def margin(self) -> float:
        """The charge for each component on a handful of rows."""

    @property
    def effort(self) -> float:
        """The cost of a run for each row, relative to one component in one column."""

    def points(self, rows: Rows) -> Array: ...

    def from_partitions(self, labels: Array, rows: Rows, with_start: bool) -> Peaks: ...

    def onward(self, values: Array, rows: Rows) -> Peaks:
        """Climbs from the given values to the very top."""

    def log_joint(self, values: Array, rows: Rows) -> Array: ...


class Found(NamedTuple):
    peaks: Peaks  # distinct, the best first; none if every run collapsed
    starts: int
    reached: int
    mostly_collapsed: bool = False


def margin(model: Model) -> float:
    """What a component on a handful of rows must gain to be believed."""
    return 5.0 * (len(model.columns) + 2)


def score(climber: Climber, peaks: Peaks) -> Array:
    return peaks.height - climber.margin * (peaks.sizes < climber.model.handful).sum(1)


def _distinct(climber: Climber, peaks: Peaks, most: int, within: float = np.inf) -> Peaks:
    """The best runs, less those that end as high as a better one, or nearly so and split alike."""
    scores, shares = score(climber, peaks), np.sort(peaks.sizes) / peaks.sizes.sum(1)[:, None]
    kept: list[int] = []
    for run in np.argsort(-scores, kind="stable"):
        if len(kept) == most or not -np.inf < scores[run] >= scores.max() - within:
            break
        behind, apart = scores[kept] - scores[run], np.abs(shares[kept] - shares[run]).max(1)
        if not ((behind < _SAME / 4) | ((behind < 10 * _SAME) & (apart < 1e-3))).any():
            kept.append(int(run))
    return peaks.take(np.array(kept, int))


def _runs(climber: Climber, rows: Rows, budget: float, least: int) -> int:
    """Maxima multiply with components and columns, so small problems spend their budget on that."""
    model = climber.model
    most = np.clip(20 * (model.count - 1) * (len(model.columns) + 1), *_STARTS)
    return int(np.clip(budget / (len(rows) * climber.effort), least, most))


def _polished(climber: Climber, peaks: Peaks, rows: Rows, most: int, within: float) -> Peaks:
    """The best few at their very tops. A run can still collapse on the way; then the next serve."""
    for reach, count in ((within, most), (np.inf, 4 * most)):
        leaders = _distinct(climber, peaks, count, reach)
        if len(leaders.height):
            polished = _distinct(climber, climber.onward(leaders.values, rows), count)
            fell = not len(polished.height) or (
                (polished.sizes[0] < climber.model.handful).sum()
                > (leaders.sizes[0] < climber.model.handful).sum()
            )
            if not fell or reach == np.inf:
                return polished
    return leaders


def _improve(
    climber: Climber,
    peaks: Peaks,
    rows: Rows,
    rng: np.random.Generator,
    tries: int,
    advance: Callable[[int], object],
) -> Peaks:
    """Split-and-merge moves from the best fits, for as long as they find a better one."""
    points, weights = climber.points(rows), rows.weights[0]
    swap = len(climber.model.exchangeable) > 1
    for _ in range(_ROUNDS):
        top = score(climber, peaks).max(initial=-np.inf)
        most = max(tries // (4 * climber.model.count**2), 1)
        leaders = _distinct(climber, peaks, most, margin(climber.model)).values
        if not len(leaders):
            break
        labels = np.concatenate(
            [
                partitions.moves(rng, points, weights, climber.log_joint(values, rows), tries, swap)
                for values in leaders
            ]
        )
        moved = climber.from_partitions(labels, rows, with_start=False)
        peaks = peaks.plus(moved)
        advance(len(labels))
        if not score(climber, moved).max() > top + 10 * _SAME:
            break
    return peaks


def search(climber: Climber, sample: Rows, rng: np.random.Generator, is_sampled: bool) -> Found:
    count = climber.model.count
    if count == 1:
        only = climber.from_partitions(np.zeros((1, len(sample)), np.int8), sample, False)
        return Found(_distinct(climber, only, 1), 1, 1)
    size = max(2500, int(40 * count * climber.model.handful.max(initial=1) / 3))
    few = sample if len(sample) <= size else sample.take(rng.permutation(len(sample))[:size])
    budget = 1.5e5 if is_sampled else 5e5
    with progress("Starts") as advance:
        starts = _runs(climber, few, budget, 8)
        labels = partitions.initial(rng, climber.points(few), few.weights[0], count, starts)
        first = climber.from_partitions(labels, few, with_start=True)
        advance(len(labels))
        if mostly_collapsed := bool(np.isinf(first.height).mean() > 0.5):
            # An outlier captures a component from most starts, so try harder to keep it in a crowd.
            x = partitions.standardised(climber.points(few), few.weights[0], whiten=True)
            crowds = [
                partitions.islands(rng, x, few.weights[0], count, 0.08) for _ in range(2 * starts)
            ]
            first = first.plus(climber.from_partitions(np.array(crowds), few, with_start=False))
        peaks = _improve(climber, first, few, rng, _runs(climber, few, budget / 2, count), advance)
        top = score(climber, peaks).max()
        reached = int((np.abs(score(climber, peaks) - top) < 5 * _SAME).sum())
        starts = len(peaks.height)
        if few is sample:
            peaks = _polished(climber, peaks, sample, 6, 4.0)
        else:  # a small component may show only now
            polished = _polished(climber, peaks, sample, 3, 4.0 * count)
            tries = _runs(climber, sample, budget, count)
            peaks = _distinct(
                climber, _improve(climber, polished, sample, rng, tries, advance), 6, 4.0
            )
            if not np.isin(peaks.height, polished.height).all():
                peaks = _polished(climber, peaks, sample, 6, 4.0)
    return Found(peaks, starts, reached, mostly_collapsed)
