"""Searches a list of Gaussian mixtures together, to find those that can have the lowest BIC.

Every candidate starts from hierarchical trees. In each later round, candidates get starts by how
near the lead they are. Most starts are the fits of neighbours in size and form, with components
split and merged. A run that is still climbing stays for the next round.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian.e_step import EStep, whitener
from pmle.backend.mixtures import softmax
from pmle.data.dataset import Dataset
from pmle.model import Model
from pmle.model.gaussians import Gaussians, GaussianStructure
from pmle.parallel.progress import progress
from pmle.solve import em, proposals
from pmle.solve.joint_em import JointEM, Runs
from pmle.solve.search import REACHED, Given
from pmle.solve.spurious import Flaw, margin

import os
def P(n, d): return float(os.environ.get(n, d))

_TOLERANCE = P("TOL", 0.02)
_CYCLES = int(P("CYC", 3))
_HORIZON = P("HOR", 5)
_TRIES = P("TRIES", 15)
_LEAST_TRIES = P("LEAST", 100)
_REACH = (P("R0", 3), P("R1", 0.05))
_ROUND_COST = P("COST", 5000)
_ROUND_RUNS = (30, 400)
_MOST_ROUNDS = int(P("ROUNDS", 25))
_FRESH, _AS_IT_IS = P("FRESH", 0.15), P("ASIS", 0.15)
_MOST_CELLS = 20_000
_KEPT = 3
_LOOKED_AT = 1000
_CYCLES_ON_ALL_ROWS = 2


class Screened(NamedTuple):
    """One candidate."""

    log_likelihood: float  # of its best sound run, on all the rows; minus infinity if it has none
    runs: Runs
    starts: int
    reached: int

    def given(self, model: Model) -> Given:
        fits = Gaussians(*(array[:, : model.count] for array in self.runs.fits))
        return Given(GaussianStructure(model).to_values(fits), self.starts, self.reached)


def can_screen(model: Model, dataset: Dataset) -> bool:
    is_small = model.count * len(model.columns) ** 2 <= _MOST_CELLS
    is_complete = dataset.sample.upper is None and not dataset.sample.has_gaps
    is_usual = not model.is_thorough and dataset.clustered is None
    return model.is_free_gaussian and is_small and is_complete and is_usual


def screen(models: Sequence[Model], dataset: Dataset, seed: int) -> list[Screened]:
    search = _Search(models, dataset, np.random.default_rng(seed))
    with progress("Starts") as advance:
        starts = search.from_trees()
        for _ in range(_MOST_ROUNDS):
            search.run_round(starts)
            advance(len(starts.candidate))
            starts = search.proposals()
            if not len(starts.candidate) and not search.may_be_overtaken():
                break
    return search.results()


class _Search:
    def __init__(self, models: Sequence[Model], dataset: Dataset, rng: np.random.Generator) -> None:
        self.joint, self.dataset, self.rng = JointEM(models, dataset.sample), dataset, rng
        self.counts, self.margin = self.joint.counts, margin(models[0])
        free = np.array([model.free_count for model in models])
        # Half of BIC, in a sample's own units, where it also overfits by half a unit a parameter.
        scale = dataset.total / dataset.sample.weights.sum()
        self.penalty = free * (math.log(dataset.total) + scale - 1) / (2 * scale)
        self.first = np.full(len(models), -np.inf)
        self.reach = self.least_reach = (_REACH[0] + _REACH[1] * free) * max(dataset.total / scale / 300, 1) ** 0.5
        self.best = np.full(len(models), -np.inf)
        self.starts, self.reached, self.in_vain = np.zeros((3, len(models)), int)
        rows = dataset.sample
        whole = self.joint.from_partitions(rows, np.zeros((1, len(rows))), np.ones(1))
        self.spread = whole.cov[0, 0]
        self.runs = Runs.starting(np.zeros(1, int), whole).take(np.zeros(0, int))
        self.is_climbing = np.zeros(0, bool)

    def from_trees(self) -> Runs:
        counts, of_candidates = np.unique(self.counts, return_inverse=True)
        rows, labels = proposals.tree_partitions(self.rng, self.dataset.sample, counts)
        trees = len(labels)
        fits = self.joint.from_partitions(rows, np.concatenate(labels), np.tile(counts, trees))
        which = (of_candidates + len(counts) * np.arange(trees)[:, None]).ravel()
        return Runs.starting(np.tile(np.arange(len(self.counts)), trees), fits.take(which))._replace(is_tree=np.ones(len(which), bool))

    def _scores(self, runs: Runs) -> Array:
        scores = runs.log_likelihood - self.margin * (runs.flaws == Flaw.CHANCE).sum(1)
        return np.where((runs.flaws > Flaw.CHANCE).any(1), -np.inf, scores)

    def _targets(self) -> Array:
        """For each candidate, the log-likelihood that a run must be able to reach."""
        lead = (self.best - self.penalty).max()
        return np.maximum(self.best - REACHED, lead + self.penalty - P("TR", 3) * self.reach)

    def run_round(self, starts: Runs) -> None:
        moving = self.runs.take(self.is_climbing).plus(starts)
        race = em.Race(self._targets()[moving.candidate], _HORIZON)
        self.joint.advance(moving, _TOLERANCE, _CYCLES if self.starts.any() else int(P('C1', 2)), race)
        runs = self.runs.take(~self.is_climbing).plus(moving)
        has_moved = np.arange(len(runs.candidate)) >= (~self.is_climbing).sum()
        scores, before = self._scores(runs), self.best
        self.best = np.full(len(before), -np.inf)
        np.maximum.at(self.best, runs.candidate, scores)
        tried = np.bincount(starts.candidate, minlength=len(before))
        has_improved = self.best > before + P("IMP", 1.0)
        self.starts += tried
        self.rounds = getattr(self, "rounds", 0) + 1
        is_tree = runs.is_tree
        np.maximum.at(self.first, runs.candidate[is_tree], scores[is_tree])
        standing = self.best - self.penalty
        gain = np.nan_to_num(standing.max() - (self.first - self.penalty).max(), posinf=0)
        self.reach = self.least_reach + P("AD", 0.3) * max(gain, 0)
        self.in_vain = np.where(has_improved, self.in_vain * P("KEEP", 0.3), self.in_vain + tried)
        if standing.max() > (before - self.penalty).max() + P("IMP", 1.0):
            self.in_vain = self.in_vain * P("LEAD", 0.5)
        at_best = scores + _HORIZON * runs.progress
        is_climbing = has_moved & (runs.progress > _TOLERANCE)
        is_climbing &= at_best > self._targets()[runs.candidate] + 2 * REACHED * (
            scores < self.best[runs.candidate]
        )
        has_reached = has_moved & (scores > self.best[runs.candidate] - REACHED) & ~is_climbing
        self.reached[self.best > before + REACHED] = 0
        self.reached += np.bincount(runs.candidate[has_reached], minlength=len(before))
        kept = is_climbing | self._among_the_best(runs, scores)
        self.runs, self.is_climbing = runs.take(kept), is_climbing[kept]
        if os.environ.get("V"):
            b = (self.best - self.penalty).argmax()
            print(len(starts.candidate), len(moving.candidate), is_climbing.sum(), self.joint.models[b].title, -2 * (self.best - self.penalty)[b])

    def may_be_overtaken(self) -> bool:
        runs = self.runs.take(self.is_climbing)
        at_best = runs.log_likelihood + _HORIZON * runs.progress - self.penalty[runs.candidate]
        return bool((at_best > (self.best - self.penalty).max() + REACHED).any())

    def _among_the_best(self, runs: Runs, scores: Array) -> Array:
        """Each candidate's best distinct runs, and its highest one that is set aside."""
        order = np.lexsort((-scores, runs.candidate))
        candidate, ordered = runs.candidate[order], scores[order]
        is_first = np.diff(candidate, prepend=-1) != 0
        is_new = (is_first | (-np.diff(ordered, prepend=0) > REACHED)) & np.isfinite(ordered)
        ranks = np.cumsum(is_new)
        ranks -= np.maximum.accumulate(np.where(is_first, ranks - is_new, 0))
        kept = np.zeros(len(order), bool)
        kept[order] = is_new & (ranks <= _KEPT)
        is_flawed = np.isin(runs.flaws.max(1), (Flaw.CHANCE, Flaw.SPIKE))
        heights, highest = np.where(is_flawed, runs.log_likelihood, np.nan), self.best.copy()
        np.fmax.at(highest, runs.candidate, heights)
        return kept | (heights == highest[runs.candidate])

    def _nearness(self) -> Array:
        """1 for the leader. One with no sound run is judged by its neighbours of the same form."""
        standing, forms = self.best - self.penalty, self.joint.forms
        is_beside = (forms[:, None] == forms) & (np.abs(self.counts[:, None] - self.counts) == 1)
        beside = np.where(is_beside, standing, -np.inf).max(1) - self.reach
        standing = np.where(np.isfinite(standing), standing, beside)
        return np.nan_to_num(np.exp((standing - standing.max()) / self.reach))

    def proposals(self) -> Runs:
        rng, counts, nearness = self.rng, self.counts, self._nearness()
        wanted = (_TRIES * counts * nearness + _LEAST_TRIES / len(counts) * nearness ** P("PW", 0.1)) * min(len(self.spread) + P("D0", 0.5), 4) / 4
        wanted = np.where(counts > 1, np.maximum(np.round(wanted - self.in_vain), 0), 0)
        cost = wanted @ self.joint.costs
        total = wanted.sum()
        number = min(total, np.clip(total * _ROUND_COST / max(cost, 1), *_ROUND_RUNS))
        if total < P("MINR", 10):
            return self.runs.take(np.zeros(0, int))
        candidate = rng.choice(len(counts), int(number), p=wanted / total)
        parents, is_bred = self._parents(candidate)
        is_bred &= rng.random(len(candidate)) > _FRESH
        rows, size = self.dataset.sample, counts.max()
        fresh = proposals.at_random_rows(rng, rows, self.spread, counts[candidate[~is_bred]], size)
        return Runs.starting(candidate[~is_bred], fresh).plus(
            self._varied(candidate[is_bred], parents[is_bred])
        )

    def _parents(self, candidate: Array) -> tuple[Array, Array]:
        """For each start a run of its size, or of one more or fewer, and whether there is one."""
        rng, runs = self.rng, self.runs
        standing = self._scores(runs) - self.penalty[runs.candidate]
        sizes = self.counts[candidate] + rng.choice([-1, 0, 0, 1], len(candidate))
        sizes = np.where(np.isin(sizes, self.counts), sizes, self.counts[candidate])
        is_own_form = rng.random((len(candidate), 1)) < P("OWN", 0.5)
        forms = self.joint.forms
        suits = self.counts[runs.candidate] == sizes[:, None]
        suits &= ~is_own_form | (forms[runs.candidate] == forms[candidate, None])
        # Gumbel noise makes the chances fall exponentially with the distance from the best.
        noisy = standing + P("PT", 1) * self.reach[candidate, None] * rng.gumbel(size=suits.shape)
        noisy = np.column_stack([np.where(suits, noisy, -np.inf), np.full(len(suits), -np.inf)])
        return noisy.argmax(1), np.isfinite(noisy.max(1))

    def _varied(self, candidate: Array, parents: Array) -> Runs:
        rng, of_parents = self.rng, self.runs.candidate[parents]
        more = self.counts[candidate] - self.counts[of_parents]
        as_it_is = (of_parents != candidate) & (rng.random(len(more)) < P("ASIS", 0.4))
        is_moved = (more == 0) & ~as_it_is
        fits, places = self.runs.fits.take(parents), self._badly_fitted(parents)
        varied = proposals.split_and_merge(
            rng, fits, is_moved | (more < 0), is_moved | (more > 0), places
        )
        return Runs.starting(candidate, varied)

    def _badly_fitted(self, parents: Array) -> Array:
        """A row for each, whose rank by the leader's density is uniform in the logarithm."""
        if not len(parents):
            return np.empty((0, len(self.spread)))
        scores = self._scores(self.runs) - self.penalty[self.runs.candidate]
        leader, rows = self.runs.fits.take(scores.argmax(keepdims=True)), self.dataset.sample
        features = self.joint.features.__class__(self.joint.features.centre, self.joint.features.scale, True, False)
        e_step = EStep(features, leader, whitener(leader.cov, True), direct=True)
        order = np.argsort(softmax(e_step.log_joint_by_block(rows))[2][0])
        ranks = len(rows) ** self.rng.random(len(parents)) - 1
        anywhere = self.rng.integers(len(rows), size=len(parents))
        ranks = np.where(self.rng.random(len(parents)) < 0.5, ranks.astype(int), anywhere)
        return rows.y[0].T[order[ranks]]

    def results(self) -> list[Screened]:
        scores = self._scores(self.runs)
        runs = self.runs.take(np.lexsort((-scores, self.runs.candidate)))
        bounds = np.searchsorted(runs.candidate, np.arange(len(self.counts) + 1))
        is_found = np.isfinite(self.best)
        bests = runs.take(bounds[:-1][is_found])
        cycles = _CYCLES_ON_ALL_ROWS if self.dataset.is_sampled else 0
        self.joint.finish(bests, self.dataset.blocks, cycles)
        heights = np.full(len(self.counts), -np.inf)
        heights[is_found] = bests.log_likelihood
        return [
            Screened(float(height), runs.take(slice(first, last)), int(starts), int(reached))
            for height, first, last, starts, reached in zip(
                heights, bounds, bounds[1:], self.starts, self.reached
            )
        ]
