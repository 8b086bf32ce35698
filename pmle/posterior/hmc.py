"""Hamiltonian Monte Carlo in many short runs at once, for a posterior that is close to normal.

A gradient costs mostly Python's overhead, which a batch pays once. So each chain is made of
several independent runs, laid end to end (Margossian and others, 2024), and all runs move in
step. Short runs are only sound if they forget their start within a few draws. Where they do not,
or where they meet a far tail, there are no draws from here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pmle.arrays import Array
from pmle.parallel.progress import progress
from pmle.posterior.sampler import Draws, Settings
from pmle.posterior.target import Target

_RUNS = 64  # over all chains; by then Python's overhead is a small part of a batch (measured)
_LEAST_RUNS = 16  # fewer gain little on NUTS, and make too few draws to show a heavy tail
_LEAST_TUNE, _LEAST_DRAWS = 25, 50  # of a run: 6 and 12 times the longest memory allowed
_MOST_PROBES = 4_000_000  # numbers in the probes of a batch: 32 MB for each copy
# A path of π/2 takes a standard normal to an independent draw. One a little longer makes draws
# antithetic, as those of NUTS are.
_PATH_LENGTHS = (0.5 * math.pi, 0.75 * math.pi)
_FIRST_STEPS, _MOST_STEPS = 3, 16  # of a path: smooth posteriors take 1 to 4, and kinks more
_SPARE_STEPS = 0.4  # matters for paths of one step, whose rejections gather in the tails
_TEMPERATURE = 3.0  # at 3 the runs find the second modes that NUTS does, but not at 2 (measured)
_DIVERGENT = 1000.0  # the error in energy, as in Stan and nutpie
_DRAWS_PER_COORDINATE = 10  # that an estimate of their covariance needs
_STUCK = 1e-8  # a variance, of positions or slopes, that is 1 for a standard normal
_LEAST_ACCEPTANCE = 0.6  # below it, repeated draws alone about use up the efficiency
_LEAST_EFFICIENCY = 0.25  # effective draws for each draw: a memory of 4 draws
_MOST_THINNING = 6  # a longer memory is that of a stuck run, or of a second mode
_MOST_GRADIENTS = 64  # for a kept draw, as with NUTS
_FAR = 10.0  # standard deviations; 4,000 draws from an exponential tail seldom reach it


class _Runs(NamedTuple):
    """Where each run stands."""

    z: Array  # (runs, size)
    log_posterior: Array
    slopes: Array

    def where(self, which: Array, other: "_Runs") -> "_Runs":
        return _Runs(*(np.where(which, own.T, rest.T).T for own, rest in zip(self, other)))


class _Trace(NamedTuple):
    """Each is (runs, draws, ...)."""

    z: Array
    slopes: Array
    energy: Array
    acceptance_rate: Array
    met_limit: Array  # of a prior
    diverging: Array
    step_size: Array


def sample(target: Target, settings: Settings, seed: int) -> Draws | None:
    """None unless there are many runs, and they forget their past within a few draws."""
    rng, size = np.random.default_rng(seed), len(target.origin)
    most = min(_RUNS, _MOST_PROBES // size**2) // settings.chains
    per_chain = min(most, settings.tune // _LEAST_TUNE, settings.draws // _LEAST_DRAWS)
    if per_chain * settings.chains < _LEAST_RUNS:
        return None
    tune, length = math.ceil(settings.tune / per_chain), math.ceil(settings.draws / per_chain)
    # A rejection repeats a draw, which NUTS seldom does, so half as many are allowed.
    accept = (1 + settings.target_accept) / 2
    with progress("Sampling") as advance:
        sampler = _Sampler(target, settings.chains * per_chain, accept, rng, advance)
        if sampler.warm_up(tune) < _LEAST_ACCEPTANCE:
            return None
        trace = sampler.draw(length)
        efficiency = _efficiency(trace)
        aim = 2 * _LEAST_EFFICIENCY  # for a second, thinned stretch: room for a noisy estimate
        most_thinning = min(_MOST_THINNING, _MOST_GRADIENTS // sampler.steps)
        if aim / most_thinning <= efficiency < _LEAST_EFFICIENCY:
            sampler.whiten(trace)
            trace = sampler.draw(length, math.ceil(aim / efficiency))
            efficiency = _efficiency(trace)
    if not efficiency >= _LEAST_EFFICIENCY:
        return None

    def by_chain(array: Array) -> Array:
        return array.reshape(settings.chains, -1, *array.shape[2:])[:, : settings.draws]

    names = ("diverging", "energy", "step_size", "acceptance_rate")
    statistics = {name: by_chain(getattr(trace, name)) for name in names}
    statistics["n_steps"] = np.full((settings.chains, settings.draws), sampler.steps)
    return Draws(sampler.target.values(by_chain(trace.z)), statistics)


def _efficiency(trace: _Trace) -> float:
    """Effective draws for each draw, at worst, or 0 after a divergence or a far draw.

    It is that of each coordinate, and of its distance from its mean.
    """
    from arviz_stats.base import array_stats as stats

    standard = (trace.z - trace.z.mean((0, 1))) / trace.z.std((0, 1))
    if trace.diverging.any() or not np.abs(standard).max() < _FAR:
        return 0.0
    both = np.moveaxis(np.concatenate([standard, np.abs(standard)], -1), -1, 0)
    return float(stats.ess(both.reshape(len(both), 1, -1), method="mean", relative=True).min())


class _Sampler:
    def __init__(
        self,
        target: Target,
        count: int,
        accept: float,
        rng: np.random.Generator,
        advance: Callable[[int], object],
    ) -> None:
        self.target, self.accept, self.rng, self.advance = target, accept, rng, advance
        self._steps = float(_FIRST_STEPS)
        z = rng.standard_normal((count, len(target.origin)))
        self.runs, _ = self._at(z)
        if not (is_allowed := np.isfinite(self.runs.log_posterior)).all():
            self.runs, _ = self._at(z * is_allowed[:, None])

    @property
    def steps(self) -> int:
        return math.ceil(self._steps)

    def warm_up(self, length: int) -> float:
        """Adapts the steps and the coordinates, and returns the acceptance rate with them.

        The first third is heated, so that runs cross into any other mode nearby. One that stays
        there spoils the efficiency.
        """
        heated, settling = length // 3, length // 8
        for _ in range(heated):
            self._transition(_TEMPERATURE)
        self.draw(settling, adapts=True)
        self.whiten(self.draw(length - heated - 2 * settling, adapts=True))
        return float(self.draw(settling, adapts=True).acceptance_rate.mean())

    def whiten(self, trace: _Trace) -> None:
        """Until positions and slopes have one covariance, as nutpie does: exact for a normal."""
        size = trace.z.shape[-1]
        z, slopes = trace.z.reshape(-1, size), trace.slopes.reshape(-1, size)
        if len(z) < _DRAWS_PER_COORDINATE * size:
            return
        variances, directions = np.linalg.eigh(np.cov(z.T).reshape(size, size))
        root = directions * np.sqrt(variances)
        if not (np.isfinite(slopes).all() and variances.min() > _STUCK):
            return
        squares, directions = np.linalg.eigh(np.cov((slopes @ root).T).reshape(size, size))
        if squares.min() < _STUCK:
            return
        axes = root @ directions / squares**0.25
        centre = z.mean(0) + axes @ axes.T @ slopes.mean(0)
        self.target = self.target.moved(centre, axes)
        self.runs, _ = self._at(np.linalg.solve(axes, (self.runs.z - centre).T).T)

    def draw(self, length: int, thinning: int = 1, adapts: bool = False) -> _Trace:
        kept = []
        for _ in range(length):
            made = [self._transition() for _ in range(thinning)]
            kept.append(made[-1]._replace(diverging=np.any([own.diverging for own in made], 0)))
            if adapts:
                self._adapt(made[-1])
        return _Trace(*(np.stack(column, 1) for column in zip(*kept)))

    def _adapt(self, last: _Trace) -> None:
        """Rejections fall as the square of the steps. It moves half the way, to damp noise."""
        rejections = (1 - last.acceptance_rate) * ~last.met_limit  # no step avoids a limit
        excess = rejections.mean() / (1 - self.accept)
        needed = self.steps * math.sqrt(excess) + _SPARE_STEPS
        self._steps = min((self._steps + needed) / 2, _MOST_STEPS)

    def _transition(self, temperature: float = 1.0) -> _Trace:
        """One draw of each run, from the posterior to the power of 1 / temperature."""
        start, count = self.runs, len(self.runs.z)
        momentum = self.rng.normal(0, math.sqrt(temperature), start.z.shape)
        step_size = self.rng.uniform(*_PATH_LENGTHS, count) / self.steps
        end, end_momentum, met_limit = self._path(momentum, step_size[:, None])
        before = np.vecdot(momentum, momentum) / 2 - start.log_posterior
        after = np.vecdot(end_momentum, end_momentum) / 2 - end.log_posterior
        error = np.nan_to_num(after - before, nan=np.inf)
        rate = np.exp(-np.maximum(error, 0) / temperature)
        is_accepted = self.rng.random(count) < rate
        self.runs = end.where(is_accepted, start)
        self.advance(count)
        energy = np.where(is_accepted, after, before)
        diverging = (error > _DIVERGENT) & ~met_limit
        return _Trace(self.runs.z, self.runs.slopes, energy, rate, met_limit, diverging, step_size)

    def _path(self, momentum: Array, step_size: Array) -> tuple[_Runs, Array, Array]:
        """Its end, the momentum there, and whether it met the limit of a prior.

        These are leapfrog steps with tan(h/2) for h/2 and sin h for h. They are as reversible and
        keep volumes too, and they follow a standard normal with no error, however long they are.
        """
        kick, drift = np.tan(step_size / 2), np.sin(step_size)
        runs, met_limit = self.runs, np.zeros(len(momentum), bool)
        for _ in range(self.steps):
            momentum = momentum + kick * runs.slopes
            # A momentum that is not finite stays so, and its path is rejected.
            z = runs.z + drift * momentum
            runs, is_excluded = self._at(np.where(np.isfinite(z), z, 0))
            momentum = momentum + kick * runs.slopes
            met_limit |= is_excluded
        return runs, momentum, met_limit

    def _at(self, z: Array) -> tuple[_Runs, Array]:
        log_posterior, slopes, is_excluded = self.target.at(self.target.probes(z))
        is_finite = np.isfinite(log_posterior) & np.isfinite(slopes).all(1)
        return _Runs(z, np.where(is_finite, log_posterior, -np.inf), slopes), is_excluded
