"""The multi-start search that every mixture gets.

A round is a set of fresh starts, and then split-and-merge moves from the best of them. Rounds go on
until the best sound maximum has been reached several times over. On a large table they use few
rows, and the moves are made again on more, unless the few already decide the matter.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.distribution import distribution
from pmle.backend.mixtures import softmax
from pmle.data.rows import Rows
from pmle.model import Model
from pmle.model.collapse import rows_needed
from pmle.model.ordering import exchangeable
from pmle.parallel.progress import progress
from pmle.solve import partitions
from pmle.solve.local import LocalSearch, Maxima
from pmle.solve.solution import Solution
from pmle.solve.spurious import Flaw, Screen, margin

# Differences in log-likelihood.
_SAME = 0.005  # runs this close found one maximum
_IMPROVED = 0.2  # or this close, if their components also have the same shares to within:
_SAME_SHARES = 1e-3
REACHED = 0.3  # a run stops about this short of its top where the likelihood is flat
_CONTENDER = 4.0  # a run this far behind the best may still pass it when it is polished

_STARTS_PER_SPLIT = 20  # for each extra component and each column
_MOST_STARTS = (40, 300)  # for the simplest mixture, and for any
_LEAST_STARTS = 8
_BUDGET, _BUDGET_ON_SAMPLE = 5e5, 1.5e5  # rows × `Densities.cost` × starts
_SEARCHED_ROWS = 2500  # or, for each component, so many times the rows that it needs:
_SEARCHED_ROWS_NEEDED = 40
_PILOT_ROWS_NEEDED, _PILOT_ROUNDS = 10, 2  # in many columns, so few are tried first
_LIKE_SHARES = 5e-3  # a run whose shares are this near the best's is on its way to that maximum
_LEAST_SHOWN = 10  # rows, with fewer of which any component may go unnoticed
_TAIL = 0.01  # of the rows, at each end; the others are the bulk
_OUTLYING_RANGE = 3.0  # times the bulk's; 20,000 normal rows span 1.7 times
_OUTLYING_DROP = 10.0  # in log-density, and 2 √columns more; normal rows fall about half as far
_CLEAR_LEAD = 25.0  # in log-likelihood, beyond three standard deviations of overfitting
_MOVES = 12  # in a round, each from the best so far
CONFIRMED = 3  # times that a maximum is reached; a round's moves count as two starts
_POLISHED = 6  # runs at most: the best, and enough others to show a rival
_SMALL_ISLANDS = 0.08  # of an equal share of the rows


class Given(NamedTuple):
    """The runs of a search that has been made already."""

    values: Array  # (runs, entries): the best, and any that were set aside
    starts: int
    reached: int


class Effort(NamedTuple):
    starts: float  # relative to the standard number
    least_rounds: int
    most_rounds: int
    moves: int = _MOVES
    is_quick: bool = False  # only the starts that lead early are followed
    given: Given | None = None  # in place of any starts


# With starts from neighbours, the first two show that a candidate cannot win.
QUICK = Effort(0, 1, 1, moves=0, is_quick=True)
BRIEF = Effort(0.25, 1, 1, moves=4, is_quick=True)
STANDARD = Effort(1, 1, 5)
THOROUGH = Effort(2, 10, 40)


class Found(NamedTuple):
    maxima: Maxima  # sound and distinct, the best first; there may be none
    set_aside: Maxima  # spikes or chance alignments, the highest first
    starts: int
    reached: int
    is_rare: bool = False
    mostly_collapsed: bool = False


class _Rounds(NamedTuple):
    runs: Maxima  # every one
    screen: Screen  # of the rows that they used
    is_rare: bool  # too few of them reached the best
    mostly_collapsed: bool
    is_decided: bool = False  # more rows cannot favour another maximum


@dataclass(frozen=True)
class Search:
    local: LocalSearch
    rng: np.random.Generator
    penalty: float  # for each component that may be a chance alignment
    effort: Effort = STANDARD
    neighbours: Sequence[Solution] = ()  # fits of similar models, each of which gives starts

    @property
    def model(self) -> Model:
        return self.local.objective.model

    def score(self, runs: Maxima) -> Array:
        scores = runs.log_likelihood - self.penalty * (runs.flaws == Flaw.CHANCE).sum(1)
        return np.where((runs.flaws > Flaw.CHANCE).any(1), -np.inf, scores)

    def _points(self, rows: Rows) -> Array:
        points, form = self.local.objective.densities.clustering_space(rows), self.model.form
        if form and form.is_spherical:  # it measures distances in the columns' own units
            return partitions.in_own_units(points, rows.weights[0])
        return partitions.standardised(points, rows.weights[0], whiten=False)

    def _distinct(self, runs: Maxima, most: int, within: float = np.inf) -> Maxima:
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

    def _affordable(self, rows: Rows, share: float, least: int) -> int:
        """Maxima multiply with components and columns, so small problems get more starts."""
        budget = share * (_BUDGET_ON_SAMPLE if self.local.is_sampled else _BUDGET)
        wanted = _STARTS_PER_SPLIT * (self.model.count - 1) * (len(self.model.columns) + 1)
        affordable = budget / (len(rows) * self.local.objective.densities.cost)
        standard = np.clip(affordable, least, np.clip(wanted, *_MOST_STARTS))
        return max(int(standard * self.effort.starts), least)

    def _polished(self, runs: Maxima, screen: Screen, most: int, within: float) -> Maxima:
        """The best few at their very tops. If they show flaws on the way, the next ones serve."""
        for reach, count in ((within, most), (np.inf, 4 * most)):
            leaders = self._distinct(runs, count, reach)
            if not len(leaders.values):
                continue
            polished = self._distinct(self.local.polish(leaders.values, screen), count)
            held_up = len(polished.values) and polished.flaws[0].sum() <= leaders.flaws[0].sum()
            if held_up or reach == np.inf:
                return polished
        return leaders

    def _improved(
        self, runs: Maxima, screen: Screen, tries: int, advance: Callable[[int], object]
    ) -> Maxima:
        """Split-and-merge moves from the best fits, for as long as they find a better one."""
        rows = screen.rows
        points, weights = self._points(rows), rows.weights[0]
        swap = len(exchangeable(self.model)) > 1
        most = max(tries // (partitions.STYLES * self.model.count**2), 1)
        for _ in range(self.effort.moves):
            best = self.score(runs).max(initial=-np.inf)
            labels = [
                partitions.moves(
                    self.rng, points, weights, _log_joint(self.model, values, rows), tries, swap
                )
                for values in self._distinct(runs, most, margin(self.model)).values
            ]
            if not labels:
                break
            moved = self.local.from_partitions(np.concatenate(labels), screen)
            runs = runs.plus(moved)
            advance(len(moved.values))
            if not self.score(moved).max() > best + _IMPROVED:
                break
        return runs

    def _climbed(self, labels: Array, screen: Screen, is_first: bool = False) -> Maxima:
        if not self.effort.is_quick:
            return self.local.from_partitions(labels, screen, is_first)
        return self.local.from_leading_partitions(labels, screen, self.score, is_first)

    def _first_runs(self, screen: Screen, starts: int, is_first: bool) -> tuple[Maxima, int, bool]:
        """The runs, how many of them began afresh, and whether most of those collapsed."""
        model, rng, rows = self.model, self.rng, screen.rows
        points, weights = self._points(rows), rows.weights[0]
        labels = partitions.initial(rng, points, weights, model.count, starts)
        if formula := next((p.formula for p in model.parameters if p.formula), None):
            labels = partitions.crossed(rng, labels, points[0], rows.designs[formula], model.count)
        fresh = len(labels)
        for other in self.neighbours if is_first else ():
            log_joint = _log_joint(other.model, other.estimate.values, rows)
            resized = partitions.resized(rng, points, weights, log_joint, model.count)
            labels = np.concatenate([labels, resized])
        if len(exchangeable(model)) > 1:
            labels = partitions.with_random_roles(rng, labels, model.count)
        runs = self._climbed(labels, screen, is_first=True)
        if np.isfinite(self.score(runs)).mean() >= 0.5:
            return runs, fresh, False
        # An outlier captures a component from most starts, so try harder to keep it in a crowd.
        x = partitions.standardised(points, weights, whiten=True)
        crowds = [
            partitions.islands(rng, x, weights, model.count, _SMALL_ISLANDS) for _ in range(starts)
        ]
        return runs.plus(self._climbed(np.array(crowds), screen)), fresh, True

    def _rounds(
        self, screen: Screen, advance: Callable[[int], object], most: int | None = None
    ) -> _Rounds:
        starts = self._affordable(screen.rows, 1, _LEAST_STARTS)
        tries = self._affordable(screen.rows, 1 / 2, self.model.count)
        rounds: list[tuple[Maxima, int]] = []
        while len(rounds) < (most or self.effort.most_rounds):
            runs, fresh, mostly_collapsed = self._first_runs(screen, starts, not rounds)
            advance(len(runs.values))
            rounds.append((self._improved(runs, screen, tries, advance), fresh))
            top = max(self.score(runs).max() for runs, _ in rounds)
            reached = [(self.score(runs) > top - REACHED, fresh) for runs, fresh in rounds]
            times = sum(max(own[:fresh].sum(), 2 * own.any()) for own, fresh in reached)
            if times < CONFIRMED and self.local.is_sampled and len(rounds) == 1:
                lead, is_alike = self._lead(rounds[0][0], screen)
                times += bool(lead) and is_alike[:fresh].sum() > 1  # a clear lead counts once
            if times >= CONFIRMED and len(rounds) >= self.effort.least_rounds:
                break
        every = Maxima(*map(np.concatenate, zip(*(runs for runs, _ in rounds))))
        return _Rounds(every, screen, times < CONFIRMED and len(rounds) > 1, mostly_collapsed)

    def run(self, screen: Screen) -> Found:
        model, sample = self.model, screen.rows
        if model.count == 1 or (model.mixing.known_classes(sample) >= 0).all():
            only = self.local.from_partitions(np.zeros((1, len(sample)), np.int8), screen)
            return Found(self._distinct(only, 1), _set_aside(only), 1, 1)
        if given := self.effort.given:
            runs = self.local.at(given.values, screen)
            maxima = self._polished(runs, screen, _POLISHED, _CONTENDER)
            is_rare = given.reached < CONFIRMED
            return Found(maxima, _set_aside(runs), given.starts, given.reached, is_rare)
        with progress("Starts") as advance:
            rounds = self._explored(screen, advance)
            runs, scores = rounds.runs, self.score(rounds.runs)
            reached = int((scores > scores.max() - REACHED).sum())
            if rounds.screen is screen:
                most = 1 if self.effort.is_quick else _POLISHED
                maxima = self._polished(runs, screen, most, _CONTENDER)
            else:
                maxima, runs = self._on_more_rows(rounds, screen, advance)
        outcome = rounds.is_rare, rounds.mostly_collapsed
        return Found(maxima, _set_aside(runs), len(scores), reached, *outcome)

    def _explored(self, screen: Screen, advance: Callable[[int], object]) -> _Rounds:
        """The rounds, on as few of the rows as will do."""
        sample, needed = screen.rows, self.model.count * rows_needed(self.model).max()
        pilot, size = (
            int(min(max(_SEARCHED_ROWS, times * needed), len(sample)))
            for times in (_PILOT_ROWS_NEEDED, _SEARCHED_ROWS_NEEDED)
        )
        has_pilot = 2 * pilot <= size and self.effort == STANDARD
        if size == len(sample) and not has_pilot:
            return self._rounds(screen, advance)
        order = self.rng.permutation(len(sample))

        def on_first(rows: int, most: int | None = None) -> _Rounds:
            rounds = self._rounds(Screen(self.model, sample.take(order[:rows])), advance, most)
            return self._confirmed(rounds, advance) if self._is_decided(rounds, sample) else rounds

        if has_pilot and (rounds := on_first(pilot, _PILOT_ROUNDS)).is_decided:
            return rounds
        return self._rounds(screen, advance) if size == len(sample) else on_first(size)

    def _confirmed(self, rounds: _Rounds, advance: Callable[[int], object]) -> _Rounds:
        """Components that hold several clusters can share them out in many ways, so move again."""
        rows, scores = rounds.screen.rows, self.score(rounds.runs)
        labels = _log_joint(self.model, rounds.runs.values[scores.argmax()], rows).argmax(0)
        if partitions.are_bell_shaped(self._points(rows), rows.weights[0], labels):
            return rounds._replace(is_decided=True)
        tries = self._affordable(rows, 1, 2 * self.model.count)
        runs = self._improved(rounds.runs, rounds.screen, tries, advance)
        has_held = self.score(runs).max() < scores.max() + _CONTENDER
        return rounds._replace(runs=runs, is_decided=bool(has_held))

    def _lead(self, runs: Maxima, screen: Screen) -> tuple[float, Array]:
        """The best run's lead over every other maximum, or 0 if unclear; and the runs like it."""
        scores, shares = self.score(runs), np.sort(runs.sizes) / runs.sizes.sum(1)[:, None]
        best = scores.argmax()
        is_alike = np.abs(shares - shares[best]).max(1) < _LIKE_SHARES
        rivals = scores[np.isfinite(scores) & ~is_alike]
        is_sound = np.isfinite(scores[best]) and (runs.sizes[best] > screen.beyond_doubt).all()
        if self.effort != STANDARD or not (is_sound and len(rivals)):
            return 0.0, is_alike
        lead, chance = scores[best] - rivals.max(), _CLEAR_LEAD + 3 * np.sqrt(runs.values.shape[1])
        return lead if lead > chance else 0.0, is_alike & (scores > scores[best] - chance)

    def _is_decided(self, rounds: _Rounds, sample: Rows) -> bool:
        """Whether the best run on a few rows leads by more than the other rows could change.

        They can bring a component that was too small to show. Its rows would be among those that
        fit worst, and to win it must gain on them all that the runner-up lost. Outliers leave
        it open, since a component that has stretched to reach them hides what they cost.
        """
        runs, on_few = rounds.runs, rounds.screen
        if rounds.is_rare or not (lead := self._lead(runs, on_few)[0]):
            return False
        too_few = max(on_few.few.max(), _LEAST_SHOWN) / len(on_few.rows)
        best = runs.values[self.score(runs).argmax()]
        seen, every = (
            softmax(_log_joint(self.model, best, rows), axis=0)[2] for rows in (on_few.rows, sample)
        )
        if _has_outliers(self.local.objective.densities.clustering_space(sample), seen):
            return False
        shortfall = np.maximum(np.quantile(every, too_few) - every, 0)
        possible = np.average(shortfall, weights=sample.weights[0]) * on_few.rows.weights.sum()
        return bool(2 * possible < lead)

    def _on_more_rows(
        self, rounds: _Rounds, screen: Screen, advance: Callable[[int], object]
    ) -> tuple[Maxima, Maxima]:
        """The maxima, and every run. A small component may show only here."""
        polished = self._polished(
            rounds.runs, screen, _POLISHED // 2, _CONTENDER * self.model.count
        )
        every = polished
        if not rounds.is_decided:
            tries = self._affordable(screen.rows, 1, self.model.count)
            every = self._improved(polished, screen, tries, advance)
        maxima = self._distinct(every, _POLISHED, _CONTENDER)
        if not np.isin(maxima.log_likelihood, polished.log_likelihood).all():
            maxima = self._polished(maxima, screen, _POLISHED, _CONTENDER)
        return maxima, every


def _has_outliers(points: Array, log_densities: Array) -> bool:
    """In any dimension of `points` (dimensions, rows), or among a fit's log-densities."""
    low, high = np.quantile(
        points[:, :: len(points[0]) // len(log_densities)], [_TAIL, 1 - _TAIL], 1
    )
    drop = np.quantile(log_densities, _TAIL) - log_densities.min()
    is_far = np.ptp(points, axis=1) > _OUTLYING_RANGE * (high - low)
    return bool(is_far.any() or drop > _OUTLYING_DROP + 2 * np.sqrt(len(points)))


def _log_joint(model: Model, values: Array, rows: Rows) -> Array:
    """(components, rows)"""
    return np.concatenate(distribution(model, values[None], rows).log_joint(rows)[: model.count])


def _set_aside(runs: Maxima) -> Maxima:
    is_flawed = np.isin(runs.flaws.max(1), (Flaw.CHANCE, Flaw.SPIKE))
    flawed = runs.take(np.flatnonzero(is_flawed & np.isfinite(runs.log_likelihood)))
    return flawed.take(np.argsort(-flawed.log_likelihood))
