"""What a family does not declare, computed from PyMC's density: its tails, moments and draws."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from pmle.arrays import Array
from pmle.backend import kernels
from pmle.backend.evaluator import ArrayOp
from pmle.backend.quadrature import DIVERGES, MASS_TOLERANCE, Continuous, LogDensity, log_total
from pmle.families.family import Family
from pmle.families.links import TRIALS

_AT_ONCE = 256  # distributions or values in one step, so that their nodes stay in the cache
_FIRST_COUNTS, _MOST_COUNTS = 64, 2**20  # the shortest and the longest table of an unbounded count
_TABLE_CELLS = 2**22  # probabilities in memory at once
_NEGLIGIBLE = 1e-30  # a table ends where its second half holds less than this


def log_density(family: Family) -> LogDensity:
    """(y, parameters...) -> log-density, for any y."""
    kernel = kernels.density(family, (None,) * len(family.parameters), 0, False)
    return lambda y, *values: kernel(y, None, *values)[0]


class _TooLong(Exception):
    """Fewer distributions must be tabulated at once."""


class Discrete:
    """A table of probabilities for each element of the parameters."""

    def __init__(self, family: Family, values: Sequence[Array]) -> None:
        support, density = family.support, log_density(family)
        trials = [x for x, allowed in zip(values, family.parameters.values()) if allowed is TRIALS]
        longest = int(trials[0].max()) + 1 if trials else _MOST_COUNTS
        length = longest if trials else _FIRST_COUNTS
        while True:
            if length * len(values[0]) > _TABLE_CELLS and len(values[0]) > 1:
                raise _TooLong
            self.y = support.lower + np.arange(length)[:, None] + np.zeros(len(values[0]))
            self.logs = np.where(support.holds(self.y), density(self.y, *values), -np.inf)
            self.mass = np.exp(log_total(self.logs))
            is_empty = np.exp(log_total(self.logs[length // 2 :])) < _NEGLIGIBLE
            self._is_complete = is_empty | bool(trials)
            unfinished = ~self._is_complete | (self.mass < 1 - MASS_TOLERANCE)
            if length >= longest or not (unfinished & np.isfinite(self.mass)).any():
                break
            length *= 4
        self._is_sound = np.abs(self.mass - 1) < MASS_TOLERANCE

    def log_odds(self, y: Array, which: Array) -> Array:
        rest = np.where(self._is_complete, -np.inf, np.log(np.maximum(1 - self.mass, 0)))
        below = np.logaddexp.accumulate(self.logs)
        above = np.logaddexp.accumulate(np.vstack([rest, self.logs[:0:-1]]))[::-1]
        position = np.nan_to_num(y - self.y[0, 0])
        place = np.clip(position, 0, len(self.y) - 1).astype(int), which
        odds = np.where(position < len(self.y), below[place] - above[place], np.inf)
        return np.where(self._is_sound[which], odds, np.nan)

    def moments(self) -> tuple[Array, Array]:
        """NaN where the table's second half still adds to a moment."""
        sums = []
        for power in (1, 2):
            terms = np.exp(self.logs) * self.y**power
            settled = terms[len(terms) // 2 :].sum(0) < DIVERGES * terms.sum(0)
            exists = self._is_sound & (settled | self._is_complete)
            sums.append(np.where(exists, terms.sum(0), np.nan))
        return sums[0], sums[1] - sums[0] ** 2

    def quantiles(self, levels: Array, which: Array) -> Array:
        cumulative = np.nan_to_num(np.cumsum(np.exp(self.logs), 0) / self.mass)
        shifted = (cumulative + np.arange(len(self.mass))).T.ravel()
        position = np.searchsorted(shifted, levels + which) - which * len(self.y)
        return np.where(self._is_sound[which], self.y[0, 0] + np.maximum(position, 0), np.nan)


@lru_cache(maxsize=8)  # the search for a quantile asks about the same distributions many times
def _tabulated(family: Family, packed: bytes) -> Continuous | Discrete:
    values = list(np.frombuffer(packed).reshape(len(family.parameters), -1))
    if family.support.whole:
        return Discrete(family, values)
    return Continuous(log_density(family), family.support, values)


type Question = Callable[[Continuous | Discrete, Array, Array], Array]


def _ask(family: Family, question: Question, at: Array, values: Sequence[Array]) -> Array:
    """`question(distributions, at, which)` for each cell, tabulating each distribution once."""
    spread = np.array(np.broadcast_arrays(*values), float)
    distinct, which = np.unique(spread.reshape(len(values), -1), axis=1, return_inverse=True)
    at, which = np.broadcast_arrays(at, which.reshape(spread.shape[1:]))
    answers = np.empty(at.shape)
    first, count = 0, _AT_ONCE
    with np.errstate(all="ignore"):
        while first < distinct.shape[1]:
            try:
                some = _tabulated(family, distinct[:, first : first + count].tobytes())
            except _TooLong:
                count = max(count // 4, 1)
                continue
            cells = (which >= first) & (which < first + count)
            answers[cells] = question(some, at[cells], which[cells] - first)
            first += count
    return answers


def _log_odds(distributions: Continuous | Discrete, y: Array, which: Array) -> Array:
    if isinstance(distributions, Discrete):
        return distributions.log_odds(y, which)
    pieces = [slice(start, start + _AT_ONCE) for start in range(0, len(y), _AT_ONCE)]
    return np.concatenate([y[:0], *(distributions.log_odds(y[p], which[p]) for p in pieces)])


def total_mass(family: Family, values: Sequence[Array]) -> Array:
    return _ask(family, lambda some, _, which: some.mass[which], np.zeros(()), values)


def landmark(family: Family, name: str, values: Sequence[Array]) -> Array:
    """The "mode", or the "lower" or "upper" end of the support."""

    def find(some: Continuous | Discrete, _: Array, chosen: Array) -> Array:
        if isinstance(some, Continuous):
            return getattr(some, name)[chosen]
        if name == "mode":
            return some.y[some.logs.argmax(0), 0][chosen]
        return np.full(chosen.shape, getattr(family.support, name))

    return _ask(family, find, np.zeros(()), values)


def moments(family: Family, values: Sequence[Array]) -> tuple[Array, Array]:
    def moment(some: Continuous | Discrete, order: Array, which: Array) -> Array:
        return np.array(some.moments())[order, which]

    orders = np.arange(2).reshape(2, *[1] * max(map(np.ndim, values)))
    mean, variance = _ask(family, moment, orders, values)
    return mean, variance


def draw(
    family: Family, rng: np.random.Generator, shape: tuple[int, ...], values: Sequence[Array]
) -> Array:
    return _ask(family, lambda some, u, which: some.quantiles(u, which), rng.random(shape), values)


class LogOdds(ArrayOp):
    """(y, parameters...) -> log P(Y <= y) − log P(Y > y), which keeps the digits of both tails."""

    __props__ = ("family",)

    def __init__(self, family: Family) -> None:
        self.family = family

    def __str__(self) -> str:
        return f"LogOdds{{{self.family.name}}}"

    def on_arrays(self, *inputs: Array) -> Array:
        return _ask(self.family, _log_odds, inputs[0], inputs[1:])
