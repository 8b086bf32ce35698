"""Tells weights that are shares from weights that count rows."""

import math
from dataclasses import dataclass

import numpy as np

from pmle.arrays import Array

_LEAST_COUNT = 1.5  # a smaller sum rounds to one observation at most
_MOST_ROUNDING = 0.5  # how far rounded percentages may sum from 100
_STEPS = (1.0, 0.1, 0.01, 0.001)  # the roundings that are looked for
_FINER = 1e-4  # stands for any other
_MOST_ROWS = 10_000  # that shares stand for, so that a tiny one cannot make the rest vast


@dataclass(frozen=True)
class Tally:
    """Of positive weights. The tallies of a table's parts add up."""

    total: float
    rows: int
    least: float
    step: float  # that they are all rounded to

    def __add__(self, other: "Tally") -> "Tally":
        least, step = min(self.least, other.least), min(self.step, other.step)
        return Tally(self.total + other.total, self.rows + other.rows, least, step)

    @property
    def are_whole(self) -> bool:
        return self.step == 1

    @property
    def sums_like_shares(self) -> bool:
        """To 1, or less where rows were left out; or to 100, unless that is the number of rows."""
        # One rounding error has a standard deviation of 0.29 steps, so this allows over three.
        rounding = min(self.step * math.sqrt(self.rows), _MOST_ROUNDING)
        return self.total < _LEAST_COUNT or (abs(self.total - 100) <= rounding and self.rows != 100)

    @property
    def to_counts(self) -> float:
        """The factor that makes the least share one row. The solvers' rules count rows."""
        return min(1 / self.least, max(_MOST_ROWS, self.rows) / self.total)


def tally(weights: Array) -> Tally:
    def is_multiple(step: float) -> bool:
        return np.allclose(weights, np.round(weights / step) * step, rtol=1e-9, atol=0)

    step = next(filter(is_multiple, _STEPS), _FINER)
    return Tally(float(weights.sum()), len(weights), float(weights.min(initial=math.inf)), step)
