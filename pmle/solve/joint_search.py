"""Searches a list of Gaussian mixtures together, to find those that can have the lowest BIC.

Every candidate starts from two hierarchical trees. In each later round, candidates get starts by
how near the lead they are. Most starts are the fits of neighbours in size and form, with components
split and merged. A run that is still rising stays for the next round.

The constants are set by judgement, and were tried on the real tables and columns that
`benchmarks/tables.py` names. Only a few were compared with other values.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.data.dataset import Dataset
from pmle.model import Model
from pmle.model.covariance import CODES, FORMS
from pmle.model.gaussians import Gaussians, GaussianStructure
from pmle.parallel.progress import progress
from pmle.solve import em, proposals
from pmle.solve.joint_em import JointEM, Runs
from pmle.solve.search import CONFIRMED, REACHED, Given
from pmle.solve.spurious import Flaw, margin

_MOST_CELLS = 20_000  # of one candidate's covariances; hundreds of larger runs would fill memory

# A run, in log-likelihood and in EM cycles.
_TOLERANCE = 0.02
_FIRST_CYCLES, _CYCLES, _CYCLES_ON_ALL_ROWS = 2, 3, 2
_HORIZON = 5.0  # cycles for which a run is trusted to keep its pace

# A candidate's `reach` is what further search may gain it, in log-likelihood.
_REACH, _REACH_PER_PARAMETER = 3.0, 0.05
_REACH_ROWS = 300  # on more, maxima lie further apart, as the root of the rows
_REACH_PER_GAIN = 0.5  # of what the lead has gained since the trees: a rugged likelihood has more
_RACED_WITHIN = 3.0  # reaches of the lead

# Starts that must bring nothing before a candidate is left alone.
_STARTS = 4  # times its components squared, for the leader; they fall by e for each reach behind it
_SHARED_STARTS, _SHARED_FALL = 120, 0.1  # for all candidates together, falling this much slower
_SHARE_BY_COLUMNS = {1: 0.375, 2: 0.625, 3: 0.875}  # of them, as few columns have fewer maxima
SHORT_LIST = 8  # candidates: one reads such a list whole, so each gets its share of those starts
_IMPROVEMENT = 1.0  # in log-likelihood, after which most of those starts are due again:
_DUE_AGAIN, _DUE_AGAIN_TO_ALL = 0.7, 0.5  # to that candidate and, if it now leads, to all

_ROUND_COST = 5000.0  # microseconds for one step of a round's runs: several times its Python
_ROUND_STARTS = (30, 400)
_FAR_PRIORITY = 0.05  # of a distant candidate's starts, against the leader's
_LEAST_STARTS, _MOST_ROUNDS = 10, 40

# Shares of the starts.
_FRESH = 0.15  # from no earlier fit
_OF_OWN_FORM = 0.5  # of the others
_UNCHANGED = 0.4  # of the fits of another form and the same size
_INSERTED = 0.6  # of the added components; the others are split off
_KEPT = 3  # fits of each candidate, to start from

_CONTAINS = np.array([[FORMS[b].is_within(FORMS[a], 2, 2) for b in CODES] for a in CODES])


class Searched(NamedTuple):
    """One candidate."""

    log_likelihood: float  # of its best sound run, on all the rows; minus infinity if it has none
    runs: Runs
    starts: int
    reached: int

    def given(self, model: Model) -> Given | None:
        if not math.isfinite(self.log_likelihood):
            return None
        fits = Gaussians(*(array[:, : model.count] for array in self.runs.fits))
        return Given(GaussianStructure(model).to_values(fits), self.starts, self.reached)


def can_join(model: Model, dataset: Dataset) -> bool:
    """With clusters, BIC needs each candidate's standard errors."""
    is_small = model.count * len(model.columns) ** 2 <= _MOST_CELLS
    has_rows = dataset.sample.upper is None and len(dataset.sample) > model.count
    is_usual = not model.is_thorough and dataset.clustered is None
    return model.is_free_gaussian and is_small and has_rows and is_usual


def search_together(models: Sequence[Model], dataset: Dataset, seed: int) -> list[Searched]:
    search = _Search(models, dataset, np.random.default_rng(seed))
    with progress("Starts") as advance:
        for _ in range(_MOST_ROUNDS):
            starts = search.next_starts()
            if not (len(starts.candidate) or search.may_be_overtaken()):
                break
            search.run_round(starts)
            advance(len(starts.candidate))
    return search.results()


class _Search:
    """Arrays are by candidate, except for those beside `runs`."""

    def __init__(self, models: Sequence[Model], dataset: Dataset, rng: np.random.Generator) -> None:
        self.joint, self.dataset, self.rng = JointEM(models, dataset.sample), dataset, rng
        self.counts, self.margin = self.joint.counts, margin(models[0])
        self.is_short = len(models) <= SHORT_LIST
        free = np.array([model.free_count for model in models])
        # Half of BIC's penalty. A sample stands for `scale` times its rows, and overfits as well.
        size = dataset.sample.weights.sum()
        scale = dataset.total / size
        self.penalty = free * (math.log(dataset.total) + scale - 1) / (2 * scale)
        more_rows = max(size / _REACH_ROWS, 1)
        self.least_reach = (_REACH + _REACH_PER_PARAMETER * free) * math.sqrt(more_rows)
        self.best = np.full(len(models), -np.inf)  # each one's highest score
        self.first_lead = -np.inf
        forms = self.joint.forms
        self.contains = _CONTAINS[forms[:, None], forms] & (self.counts[:, None] >= self.counts)
        self.starts, self.reached = np.zeros((2, len(models)), int)
        self.in_vain = np.zeros(len(models))  # starts since the last improvement
        self.trees = self._from_trees()
        self.runs, self.is_rising = self.trees.take(slice(0)), np.zeros(0, bool)

    @property
    def lead(self) -> float:
        return (self.best - self.penalty).max()

    @property
    def reach(self) -> Array:
        gain = self.lead - self.first_lead if np.isfinite(self.first_lead) else 0.0
        return self.least_reach + _REACH_PER_GAIN * max(gain, 0.0)

    def _scores(self, runs: Runs) -> Array:
        scores = runs.log_likelihood - self.margin * (runs.flaws == Flaw.CHANCE).sum(1)
        return np.where((runs.flaws > Flaw.CHANCE).any(1), -np.inf, scores)

    def _standings(self) -> Array:
        """Each run's score less its penalty, by which runs of different candidates compare."""
        return self._scores(self.runs) - self.penalty[self.runs.candidate]

    def _targets(self) -> Array:
        """The log-likelihood that a run must be able to reach, to be worth its steps."""
        if self.is_short:
            return self.best - REACHED
        contending = self.lead + self.penalty - _RACED_WITHIN * self.reach
        return np.maximum(self.best - REACHED, contending)

    def may_be_overtaken(self) -> bool:
        at_best = self._standings() + _HORIZON * self.runs.progress
        return bool((at_best[self.is_rising] > self.lead + REACHED).any())

    def run_round(self, starts: Runs) -> None:
        resting = self.runs.take(~self.is_rising)
        moving = self.runs.take(self.is_rising).plus(starts)
        race = em.Race(self._targets()[moving.candidate], _HORIZON)
        cycles = _CYCLES if self.starts.any() else _FIRST_CYCLES
        of_interest = (self.best - self.reach)[moving.candidate]
        self.joint.advance(moving, _TOLERANCE, cycles, race, of_interest)

        runs, before = resting.plus(moving), self.best
        scores, self.best = self._scores(runs), np.full(len(before), -np.inf)
        np.maximum.at(self.best, runs.candidate, scores)
        self._count(starts, before)

        behind = self.best[runs.candidate] - scores
        has_moved = np.arange(len(scores)) >= len(resting.candidate)
        # To go on, a run must be able to pass its candidate's best, and not only to meet it.
        aim = self._targets()[runs.candidate] + 2 * REACHED * (behind > 0)
        is_rising = has_moved & (runs.progress > _TOLERANCE)
        is_rising &= scores + _HORIZON * runs.progress > aim
        np.add.at(self.reached, runs.candidate[has_moved & ~is_rising & (behind < REACHED)], 1)
        kept = is_rising | _leading(runs.candidate, scores) | _highest_set_aside(runs, self.best)
        self.runs, self.is_rising = runs.take(kept), is_rising[kept]

    def _count(self, starts: Runs, before: Array) -> None:
        """`before` is each candidate's best before the round."""
        tried = np.bincount(starts.candidate, minlength=len(before))
        self.starts += tried
        self.reached[self.best > before + REACHED] = 0
        has_improved = self.best > before + _IMPROVEMENT
        self.in_vain = np.where(has_improved, (1 - _DUE_AGAIN) * self.in_vain, self.in_vain + tried)
        if self.lead > (before - self.penalty).max() + _IMPROVEMENT:
            self.in_vain *= 1 - _DUE_AGAIN_TO_ALL
        if not np.isfinite(self.first_lead):
            self.first_lead = self.lead

    def _nearness(self, reach: Array) -> Array:
        """1 for the leader. A candidate can fit as well as any that it contains."""
        standing = np.where(self.contains, self.best, -np.inf).max(1) - self.penalty
        return np.nan_to_num(np.exp((standing - self.lead) / reach))

    def _due(self) -> Array:
        """How many more starts each candidate should get."""
        nearness = self._nearness(self.reach)
        wanted = _STARTS * self.counts**2 * nearness
        wanted += _SHARED_STARTS / len(wanted) * (1 if self.is_short else nearness**_SHARED_FALL)
        wanted *= _SHARE_BY_COLUMNS.get(len(self.joint.spread), 1.0)
        leader = (self.best - self.penalty).argmax()
        if self.counts[leader] > 1 and self.reached[leader] < CONFIRMED:
            wanted *= 2
        return np.where(self.counts > 1, np.maximum(np.round(wanted - self.in_vain), 0), 0)

    def next_starts(self) -> Runs:
        if not self.starts.any():
            return self.trees
        rng, due = self.rng, self._due()
        if (total := due.sum()) < _LEAST_STARTS:
            return self.trees.take(slice(0))
        affordable = np.clip(_ROUND_COST * total / (due @ self.joint.costs), *_ROUND_STARTS)
        # However far the reach, the nearest candidates are served first.
        waiting = np.repeat(np.arange(len(due)), due.astype(int))
        priority = (self._nearness(self.least_reach) + _FAR_PRIORITY)[waiting]
        candidate = waiting[np.argsort(rng.exponential(size=len(waiting)) / priority)]
        candidate = rng.permutation(candidate[: int(affordable)])
        parents, has_parent = self._parents(candidate)
        is_fresh = ~has_parent | (rng.random(len(candidate)) < _FRESH)
        rows, counts = self.joint.filled, self.counts[candidate[is_fresh]]
        fits = proposals.at_random_rows(rng, rows, self.joint.spread, counts, self.counts.max())
        fresh = Runs.starting(candidate[is_fresh], fits)
        if is_fresh.all():
            return fresh
        return fresh.plus(self._varied(candidate[~is_fresh], parents[~is_fresh]))

    def _from_trees(self) -> Runs:
        counts, of_candidates = np.unique(self.counts, return_inverse=True)
        rows, labels = proposals.tree_partitions(self.rng, self.joint.filled, counts)
        trees = len(labels)
        fits = self.joint.from_partitions(rows, np.concatenate(labels), np.tile(counts, trees))
        which = (of_candidates + len(counts) * np.arange(trees)[:, None]).ravel()
        return Runs.starting(np.tile(np.arange(len(self.counts)), trees), fits.take(which))

    def _parents(self, candidate: Array) -> tuple[Array, Array]:
        """For each start, a run of its size or of one more or fewer, and whether there is one."""
        rng, forms, of_runs = self.rng, self.joint.forms, self.runs.candidate
        sizes = self.counts[candidate] + rng.choice([-1, 0, 0, 1], len(candidate))
        sizes = np.where(np.isin(sizes, self.counts), sizes, self.counts[candidate])
        any_form = rng.random((len(candidate), 1)) > _OF_OWN_FORM
        suits = self.counts[of_runs] == sizes[:, None]
        suits &= any_form | (forms[of_runs] == forms[candidate, None])
        # With Gumbel noise, a run's chance falls by e for each reach behind the best.
        least, most = self.least_reach[candidate, None], self.reach[candidate, None]
        reach = least * (most / least) ** rng.random(least.shape)
        noisy = self._standings() + reach * rng.gumbel(size=suits.shape)
        noisy = np.column_stack([np.where(suits, noisy, -np.inf), np.full(len(suits), -np.inf)])
        return noisy.argmax(1), np.isfinite(noisy.max(1))

    def _varied(self, candidate: Array, parents: Array) -> Runs:
        rng, rows, of_parents = self.rng, self.joint.filled, self.runs.candidate[parents]
        more = self.counts[candidate] - self.counts[of_parents]
        is_unchanged = (of_parents != candidate) & (rng.random(len(more)) < _UNCHANGED)
        is_moved = (more == 0) & ~is_unchanged
        merges, adds = is_moved | (more < 0), is_moved | (more > 0)
        leader = self.runs.take(self._standings().argmax(keepdims=True))
        number, count = rng.binomial(adds.sum(), _INSERTED), self.counts[leader.candidate[0]]
        inserted = proposals.insertions(rng, rows, self.joint.log_densities(leader), number, count)
        fits = proposals.split_and_merge(rng, self.runs.fits.take(parents), merges, adds, inserted)
        return Runs.starting(candidate, fits)

    def results(self) -> list[Searched]:
        runs = self.runs.take(np.lexsort((-self._scores(self.runs), self.runs.candidate)))
        ends = np.searchsorted(runs.candidate, np.arange(len(self.counts) + 1))
        is_found = np.isfinite(self.best)
        best_runs = runs.take(ends[:-1][is_found])
        cycles = _CYCLES_ON_ALL_ROWS if self.dataset.is_sampled else 0
        log_likelihoods = np.full(len(self.counts), -np.inf)
        log_likelihoods[is_found] = self.joint.exactly(best_runs, self.dataset.blocks, cycles)
        return [
            Searched(log_likelihood, runs.take(slice(first, last)), starts, max(reached, 1))
            for log_likelihood, first, last, starts, reached in zip(
                log_likelihoods.tolist(),
                ends,
                ends[1:],
                self.starts.tolist(),
                self.reached.tolist(),
            )
        ]


def _leading(candidate: Array, scores: Array) -> Array:
    """Which runs are among their candidate's best, and repeat no better one."""
    order = np.lexsort((-scores, candidate))
    is_first = np.diff(candidate[order], prepend=-1) != 0
    is_apart = -np.diff(scores[order], prepend=0) > REACHED
    is_new = (is_first | is_apart) & np.isfinite(scores[order])
    so_far = np.cumsum(is_new)
    of_earlier_candidates = np.maximum.accumulate(np.where(is_first, so_far - is_new, 0))
    is_leading = np.empty(len(order), bool)
    is_leading[order] = is_new & (so_far - of_earlier_candidates <= _KEPT)
    return is_leading


def _highest_set_aside(runs: Runs, best: Array) -> Array:
    """For each candidate, the spike or chance alignment that most exceeds its best, if any does."""
    is_flawed = np.isin(runs.flaws.max(1), (Flaw.CHANCE, Flaw.SPIKE))
    heights, highest = np.where(is_flawed, runs.log_likelihood, np.nan), best.copy()
    np.fmax.at(highest, runs.candidate, heights)
    return heights == highest[runs.candidate]
