"""Takes runs of many Gaussian candidates through EM together, and finds their flaws."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.backend.gaussian import starts
from pmle.backend.gaussian.candidates import NO_WEIGHT, Batch, CandidatesEM
from pmle.backend.gaussian.densities import FEATURES_PER_SOFTMAX
from pmle.backend.gaussian.e_step import EStep, Features, whitener
from pmle.backend.gaussian.em import GaussianEM
from pmle.backend.gaussian.filling import filled
from pmle.backend.mixtures import softmax
from pmle.data.rows import Blocks, Rows
from pmle.model import Model
from pmle.model.collapse import has_own_axes, rows_needed_by_form
from pmle.model.covariance import CODES, FORMS, FULL
from pmle.model.gaussians import Gaussians, GaussianStructure
from pmle.model.normal_settings import read_normals
from pmle.solve import em
from pmle.solve.spurious import Flaw, Screen, few_rows_for

# Rough microseconds: a step's Python, and a component's part for a row and for a cell.
_STEP_COST, _ROW_COST, _CELL_COST = 700.0, 0.004, 0.08
_MOST_CELLS = 2_000_000  # of covariances in one batch, which bounds its memory


class Runs(NamedTuple):
    """Every mixture is filled up to the most components that a candidate has."""

    candidate: Array  # (runs,)
    w: Array
    mu: Array
    cov: Array
    log_likelihood: Array  # minus infinity for a run that collapsed
    progress: Array  # what its last cycle gained
    flaws: Array  # (runs, components)

    @classmethod
    def starting(cls, candidate: Array, fits: Gaussians) -> "Runs":
        unknown = np.full(len(candidate), np.inf)
        return cls(candidate, *fits, -unknown, unknown, np.zeros(fits.w.shape, int))

    @property
    def fits(self) -> Gaussians:
        return Gaussians(self.w, self.mu, self.cov)

    def take(self, which: Array | slice) -> "Runs":
        return Runs(*(array[which] for array in self))

    def plus(self, *others: "Runs") -> "Runs":
        return Runs(*map(np.concatenate, zip(self, *others)))


class _Kind(NamedTuple):
    """What a layout must provide."""

    is_correlated: bool
    components: int
    has_floor: bool

    def fits_in(self, other: "_Kind") -> bool:
        is_smaller = self.components <= other.components
        is_simpler = self.is_correlated <= other.is_correlated
        return is_smaller and is_simpler and self.has_floor == other.has_floor


class _Layout(NamedTuple):
    steps: CandidatesEM
    screen: Screen


class JointEM:
    """`models` are mixtures of normal components with nothing held, on uncensored rows."""

    def __init__(self, models: Sequence[Model], sample: Rows) -> None:
        self.models, self.sample, columns = models, sample, len(sample.y[0])
        forms = [model.form or FULL for model in models]
        self.counts = np.array([model.count for model in models])
        self.forms = np.array([CODES.index(form.code) for form in forms])
        kinds = [
            _Kind(form.is_correlated(columns), model.count, bool(model.least_spreads.any()))
            for model, form in zip(models, forms)
        ]
        self.kinds = sorted(set(kinds))
        self.kind_numbers = np.array([self.kinds.index(kind) for kind in kinds])
        self.needed = np.array([rows_needed_by_form(form, columns) for form in forms])
        self.needed[self.counts == 1] = 0
        self.own_axes = np.array([has_own_axes(model) for model in models])
        self.features = Features.of(GaussianStructure(models[0]), sample)
        self.filled = filled(sample, self.features)  # starts need a value in every cell
        self.layout = cache(self._layout)
        self.costs = np.array([self.cost(kind) for kind in kinds])
        whole = self.from_partitions(self.filled, np.zeros((1, len(sample))), np.ones(1))
        self.spread = whole.cov[0, 0]  # the covariance of all the rows

    def cost(self, kind: _Kind) -> float:
        """Of one run's step, in microseconds."""
        columns = len(self.features.centre)
        features = columns * (columns + 3) / 2 if kind.is_correlated else 2 * columns
        of_rows = _ROW_COST * len(self.sample) * (1 + features / FEATURES_PER_SOFTMAX)
        return kind.components * (of_rows + _CELL_COST * columns**2 * (1 + kind.is_correlated))

    def _layout(self, kind: _Kind) -> _Layout:
        count, form = kind.components, FULL if kind.is_correlated else FORMS["diag"]
        alike = (own for own in self.models if own.count == count)
        like = next(own for own in alike if own.least_spreads.any() == kind.has_floor)
        model = replace(like, components=read_normals({}, count, form, like.columns, ()), form=form)
        features = replace(self.features, correlated=kind.is_correlated, tied=False)
        steps = CandidatesEM(GaussianStructure(model), features, np.float32)
        return _Layout(steps, Screen(model, self.sample))

    def from_partitions(self, rows: Rows, labels: Array, counts: Array) -> Gaussians:
        """The freest mixture for each partition of these rows."""
        largest = max(self.kinds, key=lambda kind: kind.components)
        layout = self.layout(largest._replace(is_correlated=self.kinds[-1].is_correlated)).steps
        members = labels[:, None] == np.arange(layout.structure.count)[:, None]
        steps = GaussianEM(layout.structure, layout.features)
        fits = starts.from_members(steps, members, rows, match_held=False)
        is_used = np.arange(layout.structure.count) < counts[:, None]
        return fits._replace(w=np.where(is_used, fits.w / rows.weights.sum(), NO_WEIGHT))

    def _batches(self, candidate: Array) -> Iterator[tuple[_Layout, Array]]:
        """Mixtures take a larger or freer layout where that costs less than a step of their own."""
        batches: dict[_Kind, list[Array]] = {}
        of_runs = self.kind_numbers[candidate]
        for number in np.unique(of_runs)[::-1]:
            own, kind = np.flatnonzero(of_runs == number), self.kinds[number]
            nearest = min(filter(kind.fits_in, batches), key=self.cost, default=kind)
            is_cheap = len(own) * (self.cost(nearest) - self.cost(kind)) < _STEP_COST
            batches.setdefault(nearest if is_cheap else kind, []).append(own)
        for kind, parts in batches.items():
            which = np.concatenate(parts)
            which = which[np.argsort(self.forms[candidate[which]], stable=True)]
            cells = len(which) * kind.components * len(self.features.centre) ** 2
            for part in np.array_split(which, -(-cells // _MOST_CELLS)):
                yield self.layout(kind), part

    def _prepared(
        self, runs: Runs, blocks: Blocks
    ) -> Iterator[tuple[_Layout, Array, Array, Batch]]:
        for layout, which in self._batches(runs.candidate):
            count, candidate = layout.steps.structure.count, runs.candidate[which]
            is_used = np.arange(count) < self.counts[candidate, None]
            few = few_rows_for(is_used * self.needed[candidate, None])
            fits = Gaussians(*(array[which, :count] for array in runs.fits))
            values = layout.steps.structure.to_values(fits)
            yield layout, which, values, Batch(blocks, self.forms[candidate], is_used, few)

    def advance(
        self, runs: Runs, tolerance: float, cycles: int, race: em.Race, of_interest: Array
    ) -> None:
        """In place, on the sample. A start need not have its candidate's form.

        A run that cannot reach its log-likelihood `of_interest` is dropped, as if it had collapsed.
        """
        for (steps, screen), which, values, batch in self._prepared(runs, self.sample):
            in_form = steps.step(values, batch).values
            own_race = race._replace(targets=race.targets[which])
            ended = em.run(steps, in_form, batch, tolerance, cycles, race=own_race)
            count = steps.structure.count
            for whole, own in zip(runs.fits, steps.structure.from_values(ended.values)):
                whole[which, :count] = own
            runs.log_likelihood[which], runs.progress[which] = ended.log_likelihood, ended.progress
            at_best = ended.log_likelihood + race.horizon * np.maximum(ended.progress, 0)
            is_kept = at_best > of_interest[which]
            kept, candidate = which[is_kept], runs.candidate[which[is_kept], None]
            needed = batch.is_used[is_kept] * self.needed[candidate]
            by_run = screen.by_run(needed, self.own_axes[candidate])
            runs.flaws[which] = np.where(is_kept[:, None], Flaw.NONE, Flaw.COLLAPSED)
            runs.flaws[kept, :count] = by_run.flaws(ended.values[is_kept], ended.sizes[is_kept])

    def exactly(self, runs: Runs, blocks: Blocks, cycles: int) -> Array:
        """Each run's log-likelihood on these rows, in double precision, after any more cycles."""
        found = np.empty(len(runs.candidate))
        for (steps, _), which, values, batch in self._prepared(runs, blocks):
            steps = replace(steps, dtype=np.float64)
            if cycles:
                found[which] = em.run(steps, values, batch, 0.0, cycles).log_likelihood
            else:
                found[which] = steps.expect(steps.structure.from_values(values), batch).value
        return np.fmax(found, -np.inf)

    def log_densities(self, run: Runs) -> Array:
        """Of each row of the sample, under a single run."""
        features = replace(self.features, correlated=True)
        fit = Gaussians(*(array[:, : self.counts[run.candidate[0]]] for array in run.fits))
        e_step = EStep(features, fit, whitener(fit.cov, True), direct=True)
        return softmax(e_step.log_joint_by_block(self.filled))[2][0]
