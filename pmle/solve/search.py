"""The multi-start search that every mixture gets.

A mixture's likelihood is unbounded, so the estimate is the best maximum that is neither collapsed
nor spurious. A component on very few rows is spurious unless it gains more than chance alignments
of rows ever do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.parallel.progress import progress
from pmle.solve import partitions
from pmle.solve.em import Runs
from pmle.solve.local import LocalSearch

# Differences in log-likelihood.
_SAME = 0.005  # runs this close found one maximum
_REACHED = 0.1
_IMPROVED = 0.2  # or this close, if their components also have the same shares to within:
_SAME_SHARES = 1e-3
_CONTENDER = 4.0

_STARTS_PER_SPLIT = 20  # for each extra component and each column
_MOST_STARTS = (40, 300)  # for the simplest mixture, and for any
_LEAST_STARTS = 8
_BUDGET, _BUDGET_ON_SAMPLE = 5e5, 1.5e5  # rows × `Densities.cost` × starts
_SEARCHED_ROWS = 2500  # or, for each component, so many times its minimum size:
_SEARCHED_MINIMUM_SIZES = 40 / 3
_ROUNDS = 12  # of split-and-merge moves
_POLISHED = 6
_SMALL_ISLANDS = 0.08  # of an equal share of the rows


class Found(NamedTuple):
    maxima: Runs  # distinct, the best first; none if every run collapsed
    starts: int
    reached: int
    mostly_collapsed: bool = False


def margin(model: Model) -> float:
    """What a component below its minimum size must gain to be believed."""
    return 5.0 * (len(model.columns) + 2)


@dataclass(frozen=True)
class Search:
    local: LocalSearch
    rng: np.random.Generator
    penalty: float  # for each component below its minimum size

    @property
    def model(self) -> Model:
        return self.local.objective.model

    def _small(self, runs: Runs) -> Array:
        return (runs.sizes < self.model.minimum_sizes).sum(1)

    def score(self, runs: Runs) -> Array:
        return runs.log_likelihood - self.penalty * self._small(runs)

    def _distinct(self, runs: Runs, most: int, within: float = np.inf) -> Runs:
        """The best runs, less those that repeat a better one."""
        scores, shares = self.score(runs), np.sort(runs.sizes) / runs.sizes.sum(1)[:, None]
        kept: list[int] = []
        for run in np.argsort(-scores, kind="stable"):
            if len(kept) == most or not -np.inf < scores[run] >= scores.max() - within:
                break
            behind = scores[kept] - scores[run]
            split_alike = np.abs(shares[kept] - shares[run]).max(1) < _SAME_SHARES
            if not ((behind < _SAME) | ((behind < _IMPROVED) & split_alike)).any():
                kept.append(int(run))
        return runs.take(np.array(kept, int))

    def _affordable(self, rows: Rows, budget: float, least: int) -> int:
        """Maxima multiply with components and columns, so small problems get more starts."""
        wanted = _STARTS_PER_SPLIT * (self.model.count - 1) * (len(self.model.columns) + 1)
        affordable = budget / (len(rows) * self.local.objective.densities.cost)
        return int(np.clip(affordable, least, np.clip(wanted, *_MOST_STARTS)))

    def _polished(self, runs: Runs, rows: Rows, most: int, within: float) -> Runs:
        """The best few at their very tops. If they collapse on the way, the next ones serve."""
        for reach, count in ((within, most), (np.inf, 4 * most)):
            leaders = self._distinct(runs, count, reach)
            if not len(leaders.values):
                continue
            polished = self._distinct(self.local.polish(leaders.values, rows), count)
            held_up = len(polished.values) and self._small(polished)[0] <= self._small(leaders)[0]
            if held_up or reach == np.inf:
                return polished
        return leaders

    def _improved(
        self, runs: Runs, rows: Rows, tries: int, advance: Callable[[int], object]
    ) -> Runs:
        """Split-and-merge moves from the best fits, for as long as they find a better one."""
        points, weights = self.local.objective.densities.clustering_space(rows), rows.weights[0]
        swap = len(self.model.exchangeable) > 1
        most = max(tries // (partitions.STYLES * self.model.count**2), 1)
        for _ in range(_ROUNDS):
            best = self.score(runs).max(initial=-np.inf)
            labels = [
                partitions.moves(
                    self.rng, points, weights, self.local.log_joint(values, rows), tries, swap
                )
                for values in self._distinct(runs, most, margin(self.model)).values
            ]
            if not labels:
                break
            moved = self.local.from_partitions(np.concatenate(labels), rows)
            runs = runs.plus(moved)
            advance(len(moved.values))
            if not self.score(moved).max() > best + _IMPROVED:
                break
        return runs

    def _first_runs(self, rows: Rows, starts: int) -> tuple[Runs, bool]:
        model, rng, weights = self.model, self.rng, rows.weights[0]
        points = self.local.objective.densities.clustering_space(rows)
        labels = partitions.initial(rng, points, weights, model.count, starts)
        if formula := next((p.formula for p in model.parameters if p.formula), None):
            labels = partitions.crossed(rng, labels, points[0], rows.designs[formula], model.count)
        if len(model.exchangeable) > 1:
            labels = partitions.with_random_roles(rng, labels, model.count)
        runs = self.local.from_partitions(labels, rows, is_first=True)
        if np.isfinite(runs.log_likelihood).mean() >= 0.5:
            return runs, False
        # An outlier captures a component from most starts, so try harder to keep it in a crowd.
        x = partitions.standardised(points, weights, whiten=True)
        crowds = [
            partitions.islands(rng, x, weights, model.count, _SMALL_ISLANDS)
            for _ in range(2 * starts)
        ]
        return runs.plus(self.local.from_partitions(np.array(crowds), rows)), True

    def run(self, sample: Rows) -> Found:
        count = self.model.count
        if count == 1:
            only = self.local.from_partitions(np.zeros((1, len(sample)), np.int8), sample)
            return Found(self._distinct(only, 1), 1, 1)
        needed = count * _SEARCHED_MINIMUM_SIZES * self.model.minimum_sizes.max(initial=1)
        size = max(_SEARCHED_ROWS, int(needed))
        few = (
            sample if len(sample) <= size else sample.take(self.rng.permutation(len(sample))[:size])
        )
        budget = _BUDGET_ON_SAMPLE if self.local.is_sampled else _BUDGET
        with progress("Starts") as advance:
            runs, mostly_collapsed = self._first_runs(
                few, self._affordable(few, budget, _LEAST_STARTS)
            )
            advance(len(runs.values))
            runs = self._improved(runs, few, self._affordable(few, budget / 2, count), advance)
            scores = self.score(runs)
            reached = int((scores > scores.max() - _REACHED).sum())
            if few is sample:
                maxima = self._polished(runs, sample, _POLISHED, _CONTENDER)
            else:  # a small component may show only on more rows
                polished = self._polished(runs, sample, _POLISHED // 2, _CONTENDER * count)
                tries = self._affordable(sample, budget, count)
                maxima = self._improved(polished, sample, tries, advance)
                maxima = self._distinct(maxima, _POLISHED, _CONTENDER)
                if not np.isin(maxima.log_likelihood, polished.log_likelihood).all():
                    maxima = self._polished(maxima, sample, _POLISHED, _CONTENDER)
        return Found(maxima, len(scores), reached, mostly_collapsed)
